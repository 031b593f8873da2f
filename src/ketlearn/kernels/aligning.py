"""Centred kernel-target alignment, and the training of a kernel's weights by it."""

from typing import Any

import numpy as np

from ketlearn.circuit.arguments import NamingFaults, SlopeError
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.errors import KetlearnError
from ketlearn.simulate.overlaps.tiles import Back, Overlaps
from ketlearn.training import minimize, steppers
from ketlearn.training.plan import Plan
from ketlearn.training.problem import Problem, Rows

CONSTANT = 1e-14  # centred entries this small are rounding


def target_columns(y: Any, n_rows: int) -> np.ndarray:
    """One column for each class; or, for continuous or 2-D targets, their own columns."""
    y = np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != n_rows:
        raise KetlearnError(
            f"Alignment needs a target for each of the {n_rows} rows, but y has shape {y.shape}."
        )
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise KetlearnError("y holds NaN or infinite values.")
    if (y == y[0]).all():
        raise KetlearnError("Alignment needs at least two classes or values, but y holds only one class.")
    if y.ndim == 2 or (y.dtype.kind == "f" and (y % 1).any()):
        return y.reshape(n_rows, -1).astype(float)
    classes, codes = np.unique(y, return_inverse=True)
    return (codes[:, None] == np.arange(len(classes))).astype(float)


def alignment_and_slope(gram: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """The cosine between the centred Gram matrix and that of the targets, and its gradient by the former."""
    means, targets = gram.mean(axis=0), targets - targets.mean(axis=0)
    centred = gram - (means - means.mean())
    centred -= means[:, None]
    size, target_size = np.sqrt(np.einsum("ij,ij->", centred, centred)), np.linalg.norm(targets.T @ targets)
    if size <= CONSTANT * len(gram) or not target_size:
        return 0.0, np.zeros_like(gram)
    slope = (targets / (size * target_size)) @ targets.T
    value = float(np.einsum("ij,ij->", slope, centred))
    centred *= value / size**2
    slope -= centred
    return value, slope


class Alignment(Problem):
    """The loss is 1 less the alignment."""

    def __init__(self, circuit: Circuit, overlaps: Overlaps, X: np.ndarray, targets: np.ndarray) -> None:
        self.circuit, self.overlaps, self.X, self.targets, self.n_rows = circuit, overlaps, X, targets, len(X)

    def _forward(self, parameters: np.ndarray, rows: Rows) -> tuple[float, np.ndarray, Back]:
        chosen = slice(None) if rows is None else rows
        with NamingFaults(self.circuit, self.X, parameters):
            gram, back = self.overlaps.vjp(self.X[chosen], np.array(parameters))
        return *alignment_and_slope(gram, self.targets[chosen]), back

    def loss(self, parameters: np.ndarray, rows: Rows) -> float:
        return 1 - self._forward(parameters, rows)[0]

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
        value, slope, back = self._forward(parameters, rows)
        with NamingFaults(self.circuit, self.X, parameters):
            gradient = -back(slope)
            if not np.isfinite(gradient).all():
                raise SlopeError("The gradient of the alignment is not finite.", (ON_WEIGHTS,))
        return 1 - value, gradient


def aligning_plan(optimizer: str, learning_rate: float, steps: int, batch_size: int, n_rows: int) -> Plan:
    """An epoch is one step. Past `batch_size` rows, a step draws its own."""
    name = minimize.optimizer_name(optimizer)
    if name not in (known := ("adam", "gd", "spsa", *minimize.METHODS)):
        raise KetlearnError(f"optimizer must be one of {', '.join(known)}; not {optimizer!r}.")
    return Plan(
        name,
        steps,
        lambda epochs, steps: learning_rate,
        batch_size=batch_size if n_rows > batch_size and steppers.is_stepper(name) else None,
        order=lambda rng, n_rows: rng.choice(n_rows, batch_size, replace=False),
    )

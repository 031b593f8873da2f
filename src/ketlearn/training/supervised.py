"""Fitting a circuit's outputs to targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ketlearn.backends.function import Function
from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import LOSSES, Objective, loss_and_cotangent
from ketlearn.simulate.recording import Replay
from ketlearn.training.epochs import RecordedEpoch
from ketlearn.training.problem import Evaluated, Problem, Rows, runs

# (scores, targets) -> each row's loss, and its derivative by that row's scores.
LossFunction: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]

WORK_PER_CALL = 2**28  # gates times amplitudes times rows: some tenths of a second
MOST_RECORDED_TARGETS = 2**14
MOST_METRIC_ENTRIES = 2**22  # held at once, over rows


@dataclass(eq=False)
class CircuitProblem(Problem):
    """The weighted mean of a built-in loss. Its parameters are the flat weights, then a `(2, columns)` head.

    A score is `head[0] * output + head[1]`. `targets` is `(rows, columns)`. `row_weights` count against
    `mean_weight`, by default their own mean, and never against that of one batch, which would cancel them.
    """

    function: Function
    X: np.ndarray
    targets: np.ndarray
    row_weights: np.ndarray
    train_head: bool
    mean_weight: float | None = None
    loss_name: str = "square"

    def __post_init__(self) -> None:
        circuit = self.function.circuit
        self.n_rows, self.n_weights, self.rng = len(self.X), circuit.n_weights, self.function.runner.rng
        self.shares = self.row_weights / (self.n_rows * (self.mean_weight or self.row_weights.mean()))
        self.n_fixed = 0 if self.train_head else 2 * self.targets.shape[1]
        work = len(circuit.operations) * 2 ** min(circuit.n_qubits, 12)
        self.rows_per_call = max(WORK_PER_CALL // max(work, 256), 32)
        self._epochs: dict[tuple[int, int, bool, bool], RecordedEpoch] = {}

    def _split(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return parameters[: self.n_weights], parameters[self.n_weights :].reshape(2, -1)

    def _batch(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if rows is None:
            return self.X, self.targets, self.shares
        return self.X[rows], self.targets[rows], self.shares[rows] * (self.n_rows / len(rows))

    def _joined(self, *parts: np.ndarray) -> np.ndarray:
        gradient = np.concatenate(parts, axis=None)
        gradient[len(gradient) - self.n_fixed :] = 0
        return gradient

    def loss(self, parameters: np.ndarray, rows: Rows) -> float:
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        outputs = self.function.runner.forward(X, weights)
        return loss_and_cotangent(outputs, Objective(LOSSES[self.loss_name], targets, shares, head))[0]

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> Evaluated:
        if rows is None and (replay := self._recorded_loss):
            self._recorded_parameters[:] = parameters
            if (totals := replay.run()) is not None:
                return totals.item(-1), self._joined(totals[:-1])
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        objective = Objective(LOSSES[self.loss_name], targets, shares, head)
        loss, by_weights, by_head = self.function.objective(X, weights, objective)
        return loss, self._joined(by_weights, by_head)

    @cached_property
    def _recorded_loss(self) -> Replay | None:
        """On all rows. Not on so many that they might be run in blocks, whose sums would round otherwise."""
        if self.targets.size > MOST_RECORDED_TARGETS:
            return None
        own = self._recorded_parameters = np.zeros(self.n_weights + 2 * self.targets.shape[1])
        return self.function.runner.record_loss(self.X, own[: self.n_weights], self._objective(own))

    def metric(self, parameters: np.ndarray, rows: Rows) -> np.ndarray:
        X, _, shares = self._batch(rows)
        weights = self._split(parameters)[0].reshape(self.function.circuit.weight_shape)
        length = max(MOST_METRIC_ENTRIES // max(self.n_weights, 1) ** 2, 1)
        require(32 * self.n_weights**2, f"Natural gradient on {self.n_weights:,} weights")
        total = np.zeros((self.n_weights, self.n_weights))
        for part in runs(np.arange(len(X)), length):
            total += np.einsum("r,rij->ij", shares[part], self.function.metric_tensor(X[part], weights))
        return total

    def descend(self, order: np.ndarray, batch_size: int, descent: Descent) -> list[float]:
        form = len(order), int(batch_size), descent.adam, descent.train_head
        if form not in self._epochs:
            objective = self._objective(descent.parameters)
            self._epochs[form] = RecordedEpoch(self.function.runner, self.X, objective, *form[:2], descent)
        return (
            self._epochs[form].descend(order, descent)
            or self.function.descend(
                self.X, self._objective(descent.parameters), order, batch_size, descent
            ).tolist()
        )

    def _objective(self, parameters: np.ndarray) -> Objective:
        return Objective(LOSSES[self.loss_name], self.targets, self.shares, self._split(parameters)[1])


@dataclass(eq=False, kw_only=True)
class CustomLossProblem(CircuitProblem):
    """The same with a loss written in Python.

    It sees `units[0] * score + units[1]` and the targets, both shaped like the readout's output.
    """

    loss_function: LossFunction
    units: tuple[Any, Any]

    def _scored(self, scores: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> Evaluated:
        """The weighted loss, and its derivative by each score."""
        shape, (stretch, shift) = (len(scores), *self.function.output_shape), self.units
        answer = self.loss_function((stretch * scores + shift).reshape(shape), targets.reshape(shape).copy())
        if not isinstance(answer, (tuple, list)) or len(answer) != 2:
            raise KetlearnError(
                "A callable loss must return a pair: the losses, and their derivative by the scores."
            )
        losses, slopes = (np.asarray(part, dtype=float) for part in answer)
        if slopes.shape != shape or losses.shape not in (shape[:1], shape):
            raise KetlearnError(
                f"A callable loss must return one loss a row, {shape[:1]}, and a derivative shaped like "
                f"the scores, {shape}; it returned {losses.shape} and {slopes.shape}."
            )
        slopes = stretch * slopes.reshape(scores.shape)
        return float(np.sum(shares[:, None] * losses.reshape(len(scores), -1))), shares[:, None] * slopes

    def loss(self, parameters: np.ndarray, rows: Rows) -> float:
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        return self._scored(head[0] * self.function.runner.forward(X, weights) + head[1], targets, shares)[0]

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> Evaluated:
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        outputs, pull = self.function.runner.vjp(X, weights, ON_WEIGHTS)
        loss, slopes = self._scored(head[0] * outputs + head[1], targets, shares)
        by_head = np.array([(slopes * outputs).sum(axis=0), slopes.sum(axis=0)])
        return loss, self._joined(pull(slopes * head[0])[1], by_head)

    descend = Problem.descend

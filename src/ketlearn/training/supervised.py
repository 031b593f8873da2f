"""Fitting a circuit's outputs to targets."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ketlearn.backends.function import Function
from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import LOSSES, Objective, loss_and_cotangent
from ketlearn.training.problem import Problem, Rows, runs

# (scores, targets) -> each row's loss, and its derivative by that row's scores.
LossFunction: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]

WORK_PER_CALL = 2**28  # gates times amplitudes times rows: some tenths of a second
MOST_METRIC_ENTRIES = 2**22  # held at once, over rows


class CircuitProblem(Problem):
    """The weighted mean of a built-in loss. Its parameters are the flat weights, then a `(2, columns)` head.

    A score is `head[0] * output + head[1]`. `targets` is `(rows, columns)`. `row_weights` count against
    `mean_weight`, by default their own mean, and never against that of one batch, which would cancel them.
    """

    def __init__(
        self,
        function: Function,
        X: np.ndarray,
        targets: np.ndarray,
        row_weights: np.ndarray,
        loss: str,
        train_head: bool,
        mean_weight: float | None = None,
    ) -> None:
        self.function, self.X, self.targets, self.loss_code = function, X, targets, LOSSES[loss]
        self.row_weights = row_weights / (len(X) * (mean_weight or row_weights.mean()))
        self.n_rows, self.n_weights = len(X), function.circuit.n_weights
        self.n_fixed = 0 if train_head else 2 * targets.shape[1]
        self.rng = function.runner.rng
        work = len(function.circuit.operations) * 2 ** min(function.circuit.n_qubits, 12)
        self.rows_per_call = max(WORK_PER_CALL // max(work, 256), 32)

    def _split(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return parameters[: self.n_weights], parameters[self.n_weights :].reshape(2, -1)

    def _batch(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if rows is None:
            return self.X, self.targets, self.row_weights
        return self.X[rows], self.targets[rows], self.row_weights[rows] * (self.n_rows / len(rows))

    def _joined(self, by_weights: np.ndarray, by_head: np.ndarray) -> np.ndarray:
        gradient = np.concatenate([by_weights, by_head.ravel()])
        gradient[len(gradient) - self.n_fixed :] = 0
        return gradient

    def loss(self, parameters: np.ndarray, rows: Rows) -> float:
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        outputs = self.function.runner.forward(X, weights)
        return loss_and_cotangent(outputs, Objective(self.loss_code, targets, shares, head))[0]

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        loss, by_weights, by_head = self.function.objective(
            X, weights, Objective(self.loss_code, targets, shares, head)
        )
        return loss, self._joined(by_weights, by_head)

    def metric(self, parameters: np.ndarray, rows: Rows) -> np.ndarray:
        X, _, shares = self._batch(rows)
        weights = self._split(parameters)[0].reshape(self.function.circuit.weight_shape)
        length = max(MOST_METRIC_ENTRIES // max(self.n_weights, 1) ** 2, 1)
        require(32 * self.n_weights**2, f"Natural gradient on {self.n_weights:,} weights")
        total = np.zeros((self.n_weights, self.n_weights))
        for part in runs(np.arange(len(X)), length):
            total += np.einsum("r,rij->ij", shares[part], self.function.metric_tensor(X[part], weights))
        return total

    def descend(self, order: np.ndarray, batch_size: int, descent: Descent) -> float:
        objective = Objective(
            self.loss_code, self.targets, self.row_weights, self._split(descent.parameters)[1]
        )
        losses = self.function.descend(self.X, objective, order, batch_size, descent).tolist()
        return sum(losses) / len(losses)


class CustomLossProblem(CircuitProblem):
    """The same with a loss written in Python.

    It sees `units[0] * score + units[1]` and the targets, both shaped like the readout's output.
    """

    def __init__(
        self,
        function: Function,
        X: np.ndarray,
        targets: np.ndarray,
        row_weights: np.ndarray,
        loss: LossFunction,
        train_head: bool,
        units: tuple[Any, Any] = (1.0, 0.0),
        mean_weight: float | None = None,
    ) -> None:
        super().__init__(function, X, targets, row_weights, "square", train_head, mean_weight)
        self.loss_function, (self.stretch, self.shift) = loss, units

    def _scored(
        self, scores: np.ndarray, targets: np.ndarray, shares: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The weighted loss, and its derivative by each score."""
        shape = (len(scores), *self.function.output_shape)
        answer = self.loss_function(
            (self.stretch * scores + self.shift).reshape(shape), targets.reshape(shape).copy()
        )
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
        slopes = self.stretch * slopes.reshape(scores.shape)
        return float(np.sum(shares[:, None] * losses.reshape(len(scores), -1))), shares[:, None] * slopes

    def loss(self, parameters: np.ndarray, rows: Rows) -> float:
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        return self._scored(head[0] * self.function.runner.forward(X, weights) + head[1], targets, shares)[0]

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
        (weights, head), (X, targets, shares) = self._split(parameters), self._batch(rows)
        outputs, pull = self.function.runner.vjp(X, weights, ON_WEIGHTS)
        loss, slopes = self._scored(head[0] * outputs + head[1], targets, shares)
        by_head = np.array([(slopes * outputs).sum(axis=0), slopes.sum(axis=0)])
        return loss, self._joined(pull(slopes * head[0])[1], by_head)

    descend = Problem.descend

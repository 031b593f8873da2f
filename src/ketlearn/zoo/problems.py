"""The zoo's training problems, which tell the loss of each step that they take."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from ketlearn.backends.function import Function
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import Objective
from ketlearn.training.problem import Problem, Rows, runs
from ketlearn.training.supervised import CircuitProblem


class SteppedProblem(Problem):
    @abstractmethod
    def batch_losses(self, order: np.ndarray, batch_size: int, descent: Descent) -> np.ndarray:
        """Take one step for each batch of `order`, and return their losses."""


class FusedLoss(CircuitProblem, SteppedProblem):
    """`frozen` lists the parameters of the head that stay as they are."""

    def __init__(
        self, function: Function, X: np.ndarray, targets: np.ndarray, loss: str, frozen: np.ndarray
    ) -> None:
        super().__init__(function, X, targets, np.ones(len(X)), loss, len(frozen) < 2 * targets.shape[1])
        self.frozen = frozen

    def batch_losses(self, order: np.ndarray, batch_size: int, descent: Descent) -> np.ndarray:
        head = descent.parameters[self.n_weights :].reshape(2, -1)
        objective = Objective(self.loss_code, self.targets, self.row_weights, head)
        # The compiled epoch trains a whole head or none, but Adam never moves what has an infinite mean square.
        squares = len(descent.parameters) + self.frozen
        descent.moments[squares] = np.inf
        losses = self.function.descend(self.X, objective, order, batch_size, descent)
        descent.moments[squares] = 0
        return losses


class BatchLoss(SteppedProblem):
    """A function from the parameters, a batch of rows and their targets to the loss and its gradient."""

    def __init__(
        self, function: Callable[..., tuple[float, np.ndarray]], X: np.ndarray, y: np.ndarray
    ) -> None:
        self.function, self.X, self.y, self.n_rows = function, X, y, len(X)

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
        chosen = slice(None) if rows is None else rows
        return self.function(parameters, self.X[chosen], self.y[chosen])

    def batch_losses(self, order: np.ndarray, batch_size: int, descent: Descent) -> np.ndarray:
        losses = np.empty(len(order) // batch_size)
        for k, (X, y) in enumerate(
            zip(*(runs(part[order], batch_size) for part in (self.X, self.y)), strict=True)
        ):
            losses[k], gradient = self.function(descent.parameters, X, y)
            descent.step(gradient)
        return losses


def logistic_loss(logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean cross-entropy with labels 0 and 1, and its derivative by each logit."""
    softplus = np.logaddexp(0, logits)
    return float(softplus.sum() - y @ logits) / len(y), (np.exp(logits - softplus) - y) / len(y)

"""The zoo's training problems."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ketlearn.simulate.descent import Descent
from ketlearn.training.problem import Evaluated, Problem, Rows, runs
from ketlearn.training.supervised import CircuitProblem


@dataclass(eq=False, kw_only=True)
class FusedLoss(CircuitProblem):
    """`frozen` lists the parameters of the head that stay as they are."""

    frozen: np.ndarray

    def descend(self, order: np.ndarray, batch_size: int, descent: Descent) -> list[float]:
        # The compiled epoch trains a whole head or none, but Adam never moves what has an infinite mean square.
        squares = len(descent.parameters) + self.frozen
        descent.moments[squares] = np.inf
        losses = super().descend(order, batch_size, descent)
        descent.moments[squares] = 0
        return losses


class BatchLoss(Problem):
    """A function from the parameters, a batch of rows and their targets to the loss and its gradient."""

    def __init__(self, function: Callable[..., Evaluated], X: np.ndarray, y: np.ndarray) -> None:
        self.function, self.X, self.y, self.n_rows = function, X, y, len(X)

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> Evaluated:
        chosen = slice(None) if rows is None else rows
        return self.function(parameters, self.X[chosen], self.y[chosen])

    def descend(self, order: np.ndarray, batch_size: int, descent: Descent) -> list[float]:
        losses = []
        for X, y in zip(runs(self.X[order], batch_size), runs(self.y[order], batch_size), strict=True):
            loss, gradient = self.function(descent.parameters, X, y)
            descent.step(gradient)
            losses.append(loss)
        return losses


def logistic_loss(logits: np.ndarray, y: np.ndarray) -> Evaluated:
    """The mean cross-entropy with labels 0 and 1, and its derivative by each logit."""
    softplus = np.logaddexp(0, logits)
    return float(softplus.sum() - y @ logits) / len(y), (np.exp(logits - softplus) - y) / len(y)

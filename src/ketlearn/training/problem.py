"""What the training loop minimises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from ketlearn.errors import KetlearnError
from ketlearn.simulate.descent import Descent

Rows: TypeAlias = np.ndarray | None  # row numbers, or None for all rows
Evaluated: TypeAlias = tuple[float, np.ndarray]  # a loss and its gradient
Gradient: TypeAlias = Callable[[np.ndarray, Rows], Evaluated]


class DivergedError(KetlearnError):
    """The loss or the parameters became NaN or infinite."""


class Problem(ABC):
    """A loss over rows, as a function of flat parameters. Only `loss_and_gradient` must be written."""

    n_rows: int
    n_fixed: int = 0  # trailing parameters that are not trained; their gradient is zero
    rows_per_call: int = 1024  # how many rows `descend` gets at once, so that Ctrl-C is seen soon
    rng: np.random.Generator | None = None  # the problem's own noise, which checkpoints store

    @abstractmethod
    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> Evaluated:
        """The mean loss of these rows, and its gradient."""

    def loss(self, parameters: np.ndarray, rows: Rows) -> float:
        return self.loss_and_gradient(parameters, rows)[0]

    def metric(self, parameters: np.ndarray, rows: Rows) -> np.ndarray:
        """The metric tensor of the leading parameters, averaged over rows; the others get the identity."""
        raise KetlearnError("This model has no metric tensor, so optimizer='natural' cannot train it.")

    def descend(self, order: np.ndarray, batch_size: int, descent: Descent) -> list[float]:
        """Take one step for each batch of `order`, and return their losses."""
        return step_through(self.loss_and_gradient, order, batch_size, descent)


def runs(order: np.ndarray, length: int) -> Iterable[np.ndarray]:
    if 0 < len(order) <= length:
        return (order,)
    return (order[start : start + length] for start in range(0, len(order), length))


def step_through(gradient_of: Gradient, order: np.ndarray, batch_size: int, descent: Descent) -> list[float]:
    """`Problem.descend` from Python, along any estimate of the gradient."""
    losses = []
    for rows in runs(order, batch_size):
        loss, gradient = gradient_of(descent.parameters, rows)
        descent.step(gradient)
        losses.append(loss)
    return losses

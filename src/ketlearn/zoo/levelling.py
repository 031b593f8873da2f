"""The paper's way to train, on the shared loop: Adam on random batches until the loss levels off."""

import math

import numpy as np

from ketlearn.engine.descent import Descent
from ketlearn.engine.jit import entry
from ketlearn.training.problem import Problem, Rows, runs


@entry(_nrt=False)
def first_level(losses: np.ndarray, first: int, last: int, window: int) -> int:
    """The least count of steps, from `first` to `last`, after which the loss is level; or 0.

    It is level when the means of the last two windows differ by at most half the later one's standard error.
    """
    for count in range(max(first, 2 * window + 2), last + 1):
        recent = earlier = spread = 0.0
        for k in range(count - window, count):
            recent += losses[k]
            earlier += losses[k - window]
        for k in range(count - window, count):
            spread += (losses[k] - recent / window) ** 2
        if abs(recent - earlier) <= math.sqrt(spread) / 2:
            return count
    return 0


class UntilLevel(Problem):
    """Another problem, which keeps every step's loss and takes no step after the one that makes it level."""

    def __init__(self, problem: Problem, most_steps: int, window: int | None) -> None:
        self.problem, self.most_steps, self.window = problem, most_steps, window
        self.n_rows, self.n_fixed, self.rng = problem.n_rows, problem.n_fixed, problem.rng
        self.rows_per_call = problem.rows_per_call
        self.losses: list[float] = []
        self.level = False

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
        return self.problem.loss_and_gradient(parameters, rows)

    def descend(self, order: np.ndarray, batch_size: int, descent: Descent) -> float:
        for rows in runs(order, batch_size):
            if self.level or len(self.losses) == self.most_steps:
                break
            self.losses.append(self.problem.descend(rows, batch_size, descent))
            if self.window is not None and len(self.losses) >= (needed := 2 * self.window + 2):
                self.level = bool(first_level(np.array(self.losses[-needed:]), needed, needed, self.window))
        return self.losses[-1]

"""The paper's way to train, on the shared loop: Adam on random batches until the loss levels off."""

import math

import numpy as np

from ketlearn.runtime.jit import entry
from ketlearn.simulate.descent import Descent
from ketlearn.training.problem import Problem, Rows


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
    """Another problem, which adds each step's loss to `kept` and takes no step after the one that makes it level."""

    def __init__(self, problem: Problem, most_steps: int, window: int | None, kept: list[float]) -> None:
        self.problem, self.most_steps, self.window = problem, most_steps, window
        self.n_rows, self.n_fixed, self.rng = problem.n_rows, problem.n_fixed, problem.rng
        self.rows_per_call = problem.rows_per_call
        self.kept, self.n_steps, self.level, self._losses = kept, len(kept), False, np.array(kept, float)

    def is_level(self, epoch_losses: list[float]) -> bool:
        return self.level

    def loss_and_gradient(self, parameters: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
        return self.problem.loss_and_gradient(parameters, rows)

    def descend(self, order: np.ndarray, batch_size: int, descent: Descent) -> list[float]:
        first = self.n_steps
        if not self.level and first < self.most_steps:
            before = descent.parameters.copy(), descent.moments.copy()
            allowed = order[: (self.most_steps - first) * batch_size]
            losses = self.problem.descend(allowed, batch_size, descent)
            self.n_steps = last = first + len(losses)
            if last > len(self._losses):
                self._losses = np.resize(self._losses, 2 * last)
            self._losses[first:last] = losses
            if self.window is not None and (count := first_level(self._losses, first + 1, last, self.window)):
                self.n_steps, self.level = count, True
                if count < last:  # steps run in blocks, so this one is taken again as far as the rule allows
                    descent.parameters[:], descent.moments[:] = before
                    self.problem.descend(order[: (count - first) * batch_size], batch_size, descent)
            self.kept += self._losses[first : self.n_steps].tolist()
        return self.kept[-1:]

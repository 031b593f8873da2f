"""Gradient descent and Adam, compiled so that a whole epoch of small batches needs no Python."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ketlearn.runtime.jit import entry

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8  # Kingma and Ba's values


class Descent(NamedTuple):
    """An optimiser's state, changed in place. `moments` holds Adam's two averages, then its count of steps."""

    parameters: np.ndarray
    moments: np.ndarray
    learning_rate: np.ndarray  # one number, which a recorded epoch reads afresh
    adam: bool
    train_head: bool

    @classmethod
    def start(
        cls, parameters: np.ndarray, learning_rate: float, adam: bool = True, train_head: bool = True
    ) -> Descent:
        moments = np.zeros(2 * len(parameters) + 1)
        return cls(parameters, moments, np.array([learning_rate], float), bool(adam), bool(train_head))

    def step(self, gradient: np.ndarray) -> None:
        take_step(
            self.parameters,
            self.moments,
            self.learning_rate.item(),
            self.adam,
            np.require(gradient, float, ["C", "W"]),
        )


class Epoch(NamedTuple):
    """One step of `descent` for each batch of the rows in `order`, whose loss goes in `losses`."""

    order: np.ndarray
    batch_size: int
    descent: Descent
    losses: np.ndarray


@entry(_nrt=False, forceinline=True)  # kernels call it too
def take_step(
    parameters: np.ndarray, moments: np.ndarray, rate: float, adam: bool, gradient: np.ndarray
) -> None:
    """Move the leading parameters, as many as the gradient has entries."""
    if not adam:
        for k in range(len(gradient)):
            parameters[k] -= rate * gradient[k]
        return
    moments[-1] += 1
    means, squares = moments[: len(parameters)], moments[len(parameters) :]
    stride, spread = rate / (1 - MEAN_DECAY ** moments[-1]), 1 / (1 - SQUARE_DECAY ** moments[-1])
    for k in range(len(gradient)):
        means[k] = MEAN_DECAY * means[k] + (1 - MEAN_DECAY) * gradient[k]
        squares[k] = SQUARE_DECAY * squares[k] + (1 - SQUARE_DECAY) * gradient[k] * gradient[k]
        parameters[k] -= stride * means[k] / (math.sqrt(spread * squares[k]) + EPSILON)

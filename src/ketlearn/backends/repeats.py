"""A training loop asks for the same loss on arrays of the same shapes, so its call is recorded and replayed.

The checks of shapes and types then hold already. Whatever is amiss goes back to the function, which names it.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from threading import Lock
from typing import Any

import numpy as np

from ketlearn.circuit.checks import is_finite
from ketlearn.runtime.threads import share
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.recording import LossRecording
from ketlearn.simulate.runner import Runner

MOST_NUMBERS = 2**15  # of arguments, which each call copies
MOST_FORMS = 4  # an epoch has two sizes of batch, and validation a third
CALLS_BEFORE_RECORDING = 8  # recording takes about as long as so many short calls

Shapes = tuple[tuple[int, ...], ...]  # of a call's inputs, weights and targets


class Repeats:
    """A call's form is all that its checks and its plan depend on, other than the numbers."""

    def __init__(self) -> None:
        self.recorded: dict[Hashable, RecordedLoss] = {}
        self._counts: dict[Hashable, int] = {}

    def note(self, form: Hashable, runner: Runner, shapes: Shapes, objective: Objective) -> None:
        """Count a call that has passed its checks."""
        if form not in self._counts and len(self._counts) >= MOST_FORMS:
            self.recorded, self._counts = {}, {}
        count = self._counts[form] = self._counts.get(form, 0) + 1
        if (
            count != CALLS_BEFORE_RECORDING
            or (ends := np.cumsum([*map(math.prod, shapes)]))[-1] > MOST_NUMBERS
        ):
            return
        numbers = np.zeros(ends[-1])  # in one array, for one check
        inputs, weights, targets = arguments = list(map(np.reshape, np.split(numbers, ends[:-1]), shapes))
        objective = objective._replace(targets=targets.reshape(objective.targets.shape))
        if recording := runner.record_loss(inputs, weights.reshape(-1), objective):
            self.recorded[form] = RecordedLoss(numbers, arguments, recording)

    def __reduce__(self) -> tuple[Any, ...]:
        return Repeats, ()  # a recording holds addresses, so a copy starts afresh


class RecordedLoss:
    def __init__(self, numbers: np.ndarray, arguments: list[np.ndarray], recording: LossRecording) -> None:
        self._numbers, self._arguments, self._in_use = numbers, arguments, Lock()
        self._replay, self._totals = recording
        self._sum = self._totals[0] if len(self._totals) == 1 else np.empty(self._totals.shape[1])
        self._gradient = self._sum[: arguments[1].size].reshape(arguments[1].shape)

    def replay(
        self, inputs: np.ndarray, weights: np.ndarray, y: np.ndarray
    ) -> tuple[float, np.ndarray] | None:
        """The loss and its gradient. None if a number is not finite, or another thread is using the arrays."""
        if not self._in_use.acquire(False):
            return None
        try:
            own_inputs, own_weights, own_y = self._arguments
            own_inputs[...], own_weights[...], own_y[...] = inputs, weights, y
            if not is_finite(self._numbers):
                return None
            calls, _, zeroed, faults = self._replay
            for array in zeroed:
                array.fill(0)
            share(calls)
            if faults.item():
                return None
            if len(self._totals) > 1:
                np.add.reduce(self._totals, out=self._sum)
            return self._sum.item(-1), self._gradient.copy()
        finally:
            self._in_use.release()

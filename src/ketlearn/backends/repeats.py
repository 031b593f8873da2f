"""A loop makes the same short call on arrays of the same shapes, so the call is recorded and replayed.

The checks of shapes and types then hold already. Whatever is amiss goes back to the function, which names it.
"""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any

import numpy as np

from ketlearn.circuit.checks import is_finite
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.recording import Recording, Replay
from ketlearn.simulate.runner import Pull, Runner

MOST_NUMBERS = 50_000  # of arguments and outputs, which each call copies
MOST_STATE_BYTES = 2**22  # of all rows, which a recording may keep
MOST_FORMS = 6  # training and validation may each have two sizes of batch
CALLS_BEFORE_RECORDING = 8  # recording takes about as long as so many short calls

Arrays = tuple[np.ndarray, ...]  # the inputs, the weights and any targets


class Repeats:
    """A call's form is all that its checks and its plan depend on, other than the numbers."""

    def __init__(self) -> None:
        self.recorded: dict[Hashable, _Recorded] = {}
        self._counts: dict[Hashable, int] = {}

    def note(
        self, form: Hashable, runner: Runner, arrays: Arrays, goal: Objective | int, n_outputs: int
    ) -> None:
        """Count a call that has passed its checks. Its goal is a loss, or else the `wrt` of its pullback."""
        if form is None:
            return
        if form not in self._counts and len(self._counts) >= MOST_FORMS:
            self.recorded, self._counts = {}, {}
        count = self._counts[form] = self._counts.get(form, 0) + 1
        # Again at each doubling, since a kept pullback, a fork or Ctrl-C may leave a recording in use for good.
        is_due = count >= CALLS_BEFORE_RECORDING and count.bit_count() == 1
        if not is_due or any(array.dtype.kind not in "biuf" for array in arrays):
            return
        ends = np.cumsum([array.size for array in arrays])
        if ends[-1] + n_outputs > MOST_NUMBERS or len(arrays[0]) * runner.state_bytes > MOST_STATE_BYTES:
            return
        numbers = np.zeros(ends[-1])  # in one array, for one check
        own = tuple(map(np.reshape, np.split(numbers, ends[:-1]), map(np.shape, arrays)))
        inputs, weights = own[0], own[1].reshape(-1)
        if isinstance(goal, Objective):
            objective = goal._replace(targets=own[2].reshape(goal.targets.shape))
            if replay := runner.record_loss(inputs, weights, objective):
                self.recorded[form] = _Loss(numbers, own, replay)
        elif recording := runner.record(inputs[None], weights[None], goal):
            self.recorded[form] = _Outputs(
                numbers, own, recording, lambda: runner.vjp(inputs, weights, goal)[1]
            )


class _Recorded(ABC):
    def __init__(self, numbers: np.ndarray, arguments: Arrays, first: Replay) -> None:
        self.numbers, self.arguments, self.first, self.in_use = numbers, arguments, first, Lock()
        self.borrower: weakref.ref[Pull] | None = None  # while it lives, the arguments and states must stay

    def replay(self, *arrays: np.ndarray) -> Any:
        """None if the recording is in use, or if a number is not finite."""
        if not self.in_use.acquire(False):
            return None
        try:
            if self.borrower and self.borrower():
                return None
            for own, given in zip(self.arguments, arrays):  # noqa: B905 (a keyword doubles the time of zip)
                own[...] = given
            totals = self.first.run() if is_finite(self.numbers) else None
            return None if totals is None else self._result(totals)
        finally:
            self.in_use.release()

    @abstractmethod
    def _result(self, totals: np.ndarray) -> tuple[Any, Any]: ...


class _Loss(_Recorded):
    def _result(self, totals: np.ndarray) -> tuple[float, np.ndarray]:
        weights = self.arguments[1]
        return totals.item(-1), totals[: weights.size].reshape(weights.shape)


class _Outputs(_Recorded):
    def __init__(
        self, numbers: np.ndarray, arguments: Arrays, recording: Recording, afresh: Callable[[], Pull]
    ) -> None:
        super().__init__(numbers, arguments, recording.forward)
        self.recording, self.afresh = recording, afresh

    def _result(self, totals: np.ndarray) -> tuple[np.ndarray, Pull]:
        pull = self._pull  # a new object at each lookup
        self.borrower = weakref.ref(pull)
        return self.recording.outputs[0].copy(), pull

    def _pull(self, cotangent: np.ndarray) -> tuple[np.ndarray, ...]:
        recording = self.recording
        if self.in_use.acquire(False):
            try:
                recording.cotangent[0] = cotangent
                totals, by_inputs = recording.backward.run(), recording.by_inputs[0].copy()
            finally:
                self.in_use.release()
            if totals is not None and is_finite(totals) and is_finite(by_inputs):
                return by_inputs, totals[:-1]
        return self.afresh()(cotangent)

"""What a way of simulating tells the planner: what it can do, what that would cost, or why not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs, State
from ketlearn.errors import LimitError
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Runner

if TYPE_CHECKING:
    from ketlearn.simulate.overlaps.tiles import Factor

LEAST_WIDE_QUBITS = 12

Plan: TypeAlias = Callable[[Request], Runner]


class Executable(Runner):
    """One method's way to answer one request."""

    name: str
    idea = ""  # how it works, for a reader who is new to simulation
    bits: int | None = None  # the qubits of its widest state vector, if it has one
    differentiable = True
    polynomial = False  # whether its cost does not grow exponentially with the width
    shares_weights = False  # whether it needs one set of weights for all rows
    may_give_up = (
        False  # whether some rows can raise `TooEntangledError`, which sends them to the next cheapest
    )

    @abstractmethod
    def cost(self, rows: int) -> float:
        """Rough processor cycles for a forward pass."""

    def gradient_cost(self, rows: int) -> float:
        return 4 * self.cost(rows)

    def shortcut(self) -> str:
        return self.name if self.polynomial else ""

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.may_give_up:  # then the values, and so the error, are another method's
            self.forward(inputs, weights)
        return super().error(inputs, weights)


class Postponed(LimitError):
    """A method's answer where planning pays only for work that would otherwise take over `cycles`."""

    def __init__(self, cycles: float, plan: Callable[[], Sequence[Executable]]) -> None:
        super().__init__(f"It is tried only for work of over {cycles:.2g} cycles.")
        self.cycles, self._plan = cycles, plan

    @cached_property
    def ways(self) -> Sequence[Executable]:
        try:
            return self._plan()
        except LimitError:
            return []


class Method(ABC):
    """A way of simulating. The planner asks it only what its attributes say that it covers."""

    name: str
    option = ""  # the value of a kernel's `method=` that forces it
    readouts: tuple[type, ...] = (tuple, Probs, State)  # a tuple holds observables
    noise: tuple[bool, ...] = (False,)  # whether it takes requests with noise, without, or both
    dynamic = False  # whether it takes measurements, resets and channels; the others get `request.deferred`
    dense = False  # whether it takes dense gates whole; the others need them as rotations
    device = "cpu"
    draws = False  # whether it can draw shots without listing their probabilities
    truncates = False  # whether it heeds a kernel's `max_bond=`

    @abstractmethod
    def plan(self, request: Request, rivals: Sequence[Executable]) -> Sequence[Executable]:
        """Its ways to answer. Raises `LimitError` with the reason if it has none, or none to beat `rivals`."""

    def factors(
        self, request: Request, parts: list[Circuit], plan: Plan
    ) -> tuple[list[Factor], list[Circuit]]:
        """For `Overlap`: factors for the unconnected parts where it beats state vectors, and the other parts."""
        return [], parts

    def obstacle(self, request: Request) -> str:
        """Why it does not cover this request, if it does not."""
        if not request.device.startswith(self.device):
            return f"It is not covered on a {'GPU' if self.device == 'cpu' else 'CPU'}."
        if (noisy := request.channels is not None) not in self.noise:
            return "It does not cover noise." if noisy else "There is no noise."
        if not isinstance(request.readout, self.readouts):
            return "It does not give this kind of readout."
        if request.draws and not self.draws:
            return "It draws no single shots."
        method, max_bond = request.wish
        if method not in ("auto", self.option) or (method == "auto" and max_bond and not self.truncates):
            return "The kernel's method= or max_bond= rules it out."
        return ""


def is_small_part(bits: int | None, width: int) -> bool:
    """Whether a state of so many bits spares most of the cost of a wide circuit."""
    return bits is not None and max(2 * bits, LEAST_WIDE_QUBITS) <= width


def narrowest(rivals: Sequence[Executable], least: int = 0) -> float:
    """The bits of the smallest state vector among them. Under `least`, planning another method would not pay."""
    bits = min((rival.bits for rival in rivals if rival.bits is not None), default=float("inf"))
    if bits < least:
        raise LimitError(f"A state vector of {bits} qubits is cheap enough already.")
    return bits

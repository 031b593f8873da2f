"""One run of a chain, and the two kinds of part that take it: links, and sources of their numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS
from ketlearn.simulate.structure import union

Array: TypeAlias = np.ndarray
Back: TypeAlias = Callable[[Array], Array]  # the cotangent of a link's result -> that of its state
Spread: TypeAlias = Callable[[Array], None]  # the cotangent of a source's value -> added to the gradients
CYCLES_PER_LINK = 20_000


class Source(ABC):
    """An array that follows from the symbols. Its first axis has one entry, or one for each row."""

    depends = 0
    sources: Sequence[Source] = ()  # that it is made from
    size, row_cycles = 0, 0.0  # its numbers and its cost, for one row

    @abstractmethod
    def make(self, call: Call) -> tuple[Array, Spread]: ...

    def cost(self, rows: int) -> float:
        return CYCLES_PER_LINK + self.row_cycles * (rows if self.depends & ON_INPUTS else 1)


class Link(ABC):
    """A linear map on states shaped `(branches, rows, amplitudes)`. It leaves its argument unchanged."""

    name = ""  # for `explain`, after a count
    sources: Sequence[Source] = ()
    cycles = 0.0  # for one state
    size = 0  # the numbers that it holds for one row, beside its states

    @property
    def depends(self) -> int:
        return union(source.depends for source in self.sources)

    @abstractmethod
    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        """Without `through`, nothing reads what the `Back` returns."""

    def cost(self, states: int) -> float:
        return CYCLES_PER_LINK + states * self.cycles


class Call:
    """Each source is made once, and its gradient is spread once, however many links use it."""

    def __init__(self, inputs: Array, weights: Array, wrt: int, columns: int) -> None:
        self.inputs, self.weights, self.wrt = inputs, weights, wrt
        self.outputs = np.zeros((len(inputs), columns))
        self._made: dict[Source, tuple[Array, Spread]] = {}

    def value(self, source: Source) -> Array:
        if source not in self._made:
            self._made[source] = source.make(self)
        return self._made[source][0]

    def wants(self, part: Source | Link) -> bool:
        return bool(part.depends & self.wrt)

    def add(self, source: Source, cotangent: Array) -> None:
        self._owed[source] = self._owed[source] + cotangent if source in self._owed else cotangent

    def pull(self, back: Back, cotangent: Array, last: Array) -> tuple[Array, Array]:
        """The gradients, for a cotangent of the outputs and one of the `last` state."""
        self.cotangent, self._owed = cotangent, dict[Source, Array]()
        self.by_inputs = np.zeros_like(self.inputs) if self.wrt & ON_INPUTS else np.empty(0)
        self.by_weights = np.zeros(self.weights.shape)
        back(last)
        for source, (_, spread) in reversed(self._made.items()):  # each was made after those that it uses
            if source in self._owed:
                spread(self._owed.pop(source))
        return self.by_inputs, self.by_weights


def run(links: Sequence[Link], state: Array, call: Call, through: bool) -> tuple[Array, Back]:
    """Links in order. The pullback stops at the first that a wanted symbol reaches."""
    backs = []
    for link in links:
        state, back = link.apply(state, call, through)
        if through := through or call.wants(link):
            backs.append(back)
        del back  # it holds the state before

    def back_all(cotangent: Array) -> Array:
        for each in reversed(backs):
            cotangent = each(cotangent)
        return cotangent

    return state, back_all

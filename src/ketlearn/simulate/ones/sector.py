"""The basis states that have so many ones, and the lists of them on which each action works."""

from collections.abc import Iterable, Sequence
from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.steps import members
from ketlearn.runtime.memory import require
from ketlearn.simulate.ones.finding import PHASE, Action

MOST_PRUNED_ENTRIES = 2**24
WORK_PER_CALL = 2**22  # entries of lists; a few hundredths of a second
ENTRY = np.dtype(
    [("kind", "i8"), ("first", "i8"), ("second", "i8"), ("count", "i8"), ("slot", "i8"), ("share", "f8")]
)


class Program(NamedTuple):
    """An entry acts on `count` pairs of states, listed from `first` and from `second`; a phase's are the same.

    Its `slot` is a move's angle or a reading's column. The entries are cut into runs that each take one call.
    """

    sector: "Sector"
    lists: np.ndarray
    moves: list[np.ndarray]
    readings: list[np.ndarray]
    constants: np.ndarray  # added to the columns
    outcomes: np.ndarray  # for probabilities, each state's column


class Sector:
    """States are in the order of their masks. So two patterns of some qubits list the rest in the same order."""

    def __init__(self, qubits: Sequence[int], ones: int) -> None:
        self.place, self.size = {q: k for k, q in enumerate(qubits)}, comb(len(qubits), ones)
        self.bytes = np.zeros((-(-len(qubits) // 8), 1), np.uint8)
        for count in range(1, ones + 1):
            tops = range(count - 1, len(qubits) - ones + count)
            lower = [self.bytes[:, : comb(top, count - 1)] for top in tops]
            self.bytes, at = np.hstack(lower), 0
            for top, block in zip(tops, lower, strict=True):
                self.bytes[top // 8, at : (at := at + block.shape[1])] |= 1 << top % 8

    def parity(self, mask: int, states: np.ndarray | slice = slice(None)) -> np.ndarray:
        by_byte: dict[int, int] = {}
        for place in map(self.place.__getitem__, members(mask)):
            by_byte[place // 8] = by_byte.get(place // 8, 0) | 1 << place % 8
        folded = np.zeros_like(self.bytes[0, states])
        for byte, bits in by_byte.items():
            folded ^= self.bytes[byte, states] & bits
        return (np.bitwise_count(folded) & 1).view(bool)

    def where(self, parities: Iterable[tuple[int, int]]) -> np.ndarray:
        kept = np.ones(self.size, bool)
        for mask, value in parities:
            kept &= self.parity(mask) == bool(value)
        return np.flatnonzero(kept).astype(np.uint32)

    def pieces(self, action: Action) -> tuple[float, list[tuple[np.ndarray, np.ndarray, float]]]:
        """An action as a multiple of the identity, and lists of pairs with their shares."""
        if action.kind == PHASE and not action.within:
            rare = int(2 * np.count_nonzero(self.parity(action.z)) <= self.size)
            states, sign = self.where([(action.z, rare)]), 2.0 * rare - 1
            return sign, [(states, states, -2 * sign)]
        found = []
        for odd in (0, 1) if action.z else (0,):
            first, second = (
                self.where(
                    [*action.within, (action.z, odd), *((1 << q, on >> q & 1) for q in members(action.x))]
                )
                for on in (action.pattern, action.pattern ^ action.x)
            )
            found.append((first, second, 1.0 - 2 * odd))
        return 0.0, found


def position(ones: Iterable[int]) -> int:
    """Where the state with ones at these places, lowest first, is in its sector."""
    return sum(comb(place, count) for count, place in enumerate(ones, 1))


def assemble(
    sector: Sector,
    start: int | None,
    moves: Sequence[Action],
    readings: Sequence[tuple[Action, int, float]],
    outcome_bits: Sequence[tuple[int, int]],
    columns: int,
) -> Program:
    """From a known `start`, a move leaves out the states that cannot have been reached yet."""
    pieces, reached = cache(sector.pieces), np.full(sector.size, start is None)
    reached[start or 0] = True
    lists: dict[int, tuple[int, np.ndarray]] = {}
    length = 0

    def entry(kind: int, first: np.ndarray, second: np.ndarray, slot: int, share: float) -> tuple[float, ...]:
        nonlocal length
        if length < MOST_PRUNED_ENTRIES and (live := reached[first] | reached[second]).sum() < 0.8 * len(
            first
        ):
            first = first[live]
            second = first if kind == PHASE else second[live]
        for states in first, second:
            if id(states) not in lists:
                lists[id(states)], length = (length, states), length + len(states)
        require(12 * length, "The lists of states that its gates join")
        return kind, lists[id(first)][0], lists[id(second)][0], len(first), slot, share

    moved, read, constants = [], [], np.zeros(0 if outcome_bits else columns)
    for slot, action in enumerate(moves):
        for first, second, share in pieces(action)[1]:
            moved.append(entry(action.kind, first, second, slot, np.sign(share)))
            if length < MOST_PRUNED_ENTRIES:
                reached[first] = reached[second] = reached[first] | reached[second]
    for action, column, coefficient in readings:
        constant, own = pieces(action)
        constants[column] += coefficient * constant
        read += [entry(action.kind, a, b, column, coefficient * share) for a, b, share in own]
    outcomes = np.zeros(sector.size if outcome_bits else 0, np.int64)
    for mask, flipped in outcome_bits:
        outcomes = 2 * outcomes + (sector.parity(mask) ^ bool(flipped))
    joined = np.concatenate([np.empty(0, np.uint32), *(states for _, states in lists.values())])
    return Program(sector, joined, _calls(moved), _calls(read), constants, outcomes)


def _calls(entries: list[tuple[float, ...]]) -> list[np.ndarray]:
    table = np.array([each for each in entries if each[3]], ENTRY)
    return np.split(table, 1 + np.flatnonzero(np.diff(np.cumsum(table["count"]) // WORK_PER_CALL)))

"""A readout as entries of the states.

Once a qubit has met its last gate, its digit need only tell apart the operators that are read on it.
The map onto those is one more transfer matrix, and readout error is part of it. A qubit that is read only by
itself is read there and then, and leaves: so a bit from every round of a long circuit costs no more than one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.paulis import digit
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term
from ketlearn.simulate.density.route import Route
from ketlearn.simulate.noisy import Placed, misreading
from ketlearn.simulate.structure import union

# What can be read on one qubit, as sums of Paulis: I, X, Y, Z, then the projectors on 0 and on 1.
_OPERATORS = np.vstack([np.eye(4), [[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]]])
_ZERO, _ONE = 4, 5

Terms = Sequence[tuple[int, Term]]  # each with its column


class Picks(NamedTuple):
    """Column `columns[k]` gains `coefficients[k]` times entry `entries[k]` of a state.

    State s, the one after s stops, has the picks from `firsts[s]` up to `firsts[s + 1]`.
    """

    firsts: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    coefficients: np.ndarray


class Reading:
    """`operators[q]` lists what the digit of each measured qubit ends up standing for.

    `sizes` counts those that later states keep: only I, for a qubit that is read `early`.
    """

    def __init__(self, read: Terms | Probs) -> None:
        self.read, self.early = read, set[int]()
        if isinstance(read, Probs):
            self.operators = {q: [_ZERO, _ONE] for q in read.qubits or ()}
            return
        named: dict[int, list[int]] = defaultdict(list)
        for _, term in read:
            for q in members(term.support):
                named[q].append(_operator(term, q))
        self.operators = {}
        for q, operators in sorted(named.items()):
            needed = sorted({*operators, *[0] * (len(operators) < len(read))})
            self.operators[q] = needed if len(needed) <= 4 else [0, 1, 2, 3]
        joint = union(term.support for _, term in read if term.support.bit_count() > 1)
        self.early = {q for q in named if not joint >> q & 1} if len(named) > 1 else set()

    @property
    def sizes(self) -> dict[int, int]:
        return {q: 1 if q in self.early else len(operators) for q, operators in self.operators.items()}

    def channels(self, misreads: Mapping[int, tuple[float, float]]) -> list[Placed]:
        placed = []
        for q, operators in self.operators.items():
            transfer = np.zeros((4, 4))
            transfer[: len(operators)] = _OPERATORS[operators] @ misreading(*misreads.get(q, (0.0, 0.0)))
            placed.append(Placed((q,), transfer))
        return placed

    def picks(self, route: Route) -> Picks:
        last, every = len(route.stops), np.arange(len(route.stops) + 2)
        strides = {q: stride for q, (_, stride) in route.last_digits.items()}
        if isinstance(self.read, Probs):
            entries = offsets([(2, strides[q]) for q in self.operators])
            return Picks(
                (every > last) * len(entries), np.arange(len(entries)), entries, np.ones(len(entries))
            )
        ends = {q: k for k, stop in enumerate(route.stops, 1) for q in stop.block.qubits}
        for q in self.early:  # a block writes its own digits last
            strides[q] = 4 ** route.stops[ends[q] - 1].block.qubits[::-1].index(q)
        shares: dict[tuple[int, int, int], float] = defaultdict(float)
        for column, term in self.read:
            qubits = members(term.support)  # any other has I as its first entry
            state = ends[qubits[0]] if qubits and qubits[0] in self.early else last
            for chosen in product(*(self._entries(_operator(term, q), q, strides.get(q, 0)) for q in qubits)):
                entry = sum(offset for offset, _ in chosen)
                shares[state, column, entry] += term.coefficient * prod(share for _, share in chosen)
        places = sorted(shares, key=lambda place: place[0])
        states, columns, entries = np.array(places, np.int64).reshape(-1, 3).T.copy()
        return Picks(
            np.searchsorted(states, every), columns, entries, np.array([shares[p] for p in places], float)
        )

    def _entries(self, operator: int, qubit: int, stride: int) -> list[tuple[int, float]]:
        if operator in self.operators[qubit]:
            return [(stride * self.operators[qubit].index(operator), 1.0)]
        return [(stride * k, share) for k, share in enumerate(_OPERATORS[operator].tolist()) if share]


def qubits_read(read: Terms | Probs) -> int:
    return mask_of(read.qubits or ()) if isinstance(read, Probs) else union(term.support for _, term in read)


def _operator(term: Term, qubit: int) -> int:
    return _ZERO + (term.ones >> qubit & 1) if term.projected >> qubit & 1 else digit(term.x, term.z, qubit)


def offsets(digits: Sequence[tuple[int, int]]) -> np.ndarray:
    """The position of every combination of these (size, stride) digits, the last running fastest."""
    positions = np.zeros(1, np.int64)
    for size, stride in digits:
        positions = (positions[:, None] + stride * np.arange(size)).ravel()
    return positions

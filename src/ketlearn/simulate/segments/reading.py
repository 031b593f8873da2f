"""Links that add to the outputs, and leave the state as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term
from ketlearn.simulate.segments.call import Array, Back, Call, Link
from ketlearn.simulate.statevector.compile.program import ON_START
from ketlearn.simulate.statevector.compile.readers import Expectations, Parities, Reader
from ketlearn.simulate.statevector.cones import is_wide_projector
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import union

QUBITS = (1 << FIRST_BIT) - 1
MOST_DENSE_SHARES = 2**14


class Tap(NamedTuple):
    """What is read at one point: terms, each with its column, or else the probabilities of `outcomes`."""

    terms: Sequence[tuple[int, Term]] = ()
    outcomes: Sequence[int] = ()

    @property
    def wires(self) -> tuple[int, ...]:
        return (*self.outcomes, *members(union(term.support for _, term in self.terms)))


class Shares:
    """How much of each of some numbers goes to each column. Of a complex product, the real part goes."""

    def __init__(self, count: int, numbers: Any, columns: Any, shares: Any) -> None:
        self.columns, places = np.unique(columns, return_inverse=True)
        matrix = sparse.csr_array((shares, (numbers, places)), (count, len(self.columns)))
        self.matrix = matrix.toarray() if count * len(self.columns) <= MOST_DENSE_SHARES else matrix

    def read(self, numbers: Array, call: Call) -> None:
        call.outputs[:, self.columns] += (numbers @ self.matrix).real

    def pull(self, call: Call) -> Array:
        return np.asarray(call.cotangent[:, self.columns] @ self.matrix.T).conj()


def diagonal(term: Term, index: Array, qubits: Sequence[int]) -> Array:
    """The term's sign and projector at each index of these qubits, the first the high bit. Bits are left out."""
    z, projected, ones = (_among(mask, qubits) for mask in (term.z, term.projected, term.ones))
    return (1.0 - 2 * (np.bitwise_count(index & z) & 1)) * (index & projected == ones)


def _among(mask: int, qubits: Sequence[int]) -> int:
    return sum(1 << k for k, q in enumerate(reversed(qubits)) if mask >> q & 1)


def _by_branch(term: Term, records: Sequence[int]) -> Array:
    """Its coefficient in each branch, whose record has a 1 on each wire that read 1."""
    z, projected = term.z & ~QUBITS, term.projected & ~QUBITS
    signs = [(-1) ** (r & z).bit_count() * (not (r ^ term.ones) & projected) for r in records]
    return float(term.coefficient) * np.array(signs)


def _outcome_columns(
    outcomes: Sequence[int], index: Array, qubits: Sequence[int], records: Sequence[int]
) -> Array:
    """The column of each branch and each index of these qubits."""
    columns = np.array([_among(record & ~QUBITS, outcomes) for record in records])[:, None] + 0 * index
    for k, q in enumerate(reversed(outcomes)):
        columns |= (index >> qubits[::-1].index(q) & 1) << k if q < FIRST_BIT else 0
    return columns


class PureReading(Link):
    """The engine reads each branch, within the projector on `fixed` qubits that all its terms share."""

    def __init__(self, tap: Tap, axes: Sequence[int], records: Sequence[int], fixed: Term) -> None:
        self.place = (..., *(fixed.ones >> q & 1 if fixed.projected >> q & 1 else slice(None) for q in axes))
        axes, branches = [q for q in axes if not fixed.projected >> q & 1], np.arange(len(records))[:, None]
        reader: Reader
        if tap.terms:
            free, places = QUBITS & ~fixed.projected, dict[Term, int]()
            listed = [
                (places.setdefault(Term(1.0, x, z), len(places)), column, share * _by_branch(term, records))
                for column, term in tap.terms
                for share, x, z, _, _ in Term(
                    1.0, term.x, term.z & free, term.projected & free, term.ones & free
                ).paulis()
            ]
            # The engine takes the identity to be 1, but in a branch it is the squared norm.
            self.norm, reader = places.get(Term(1.0)), Expectations([Observable((each,)) for each in places])
            numbers, columns, shares = (np.array(each).T for each in zip(*listed, strict=True))
            numbers, columns = np.broadcast_arrays(branches * len(places) + numbers, columns)
        else:
            qubits = [q for q in tap.outcomes if q < FIRST_BIT]
            self.norm = None if qubits else 0
            reader, index = Parities([1 << q for q in qubits], 1 << len(qubits)), np.arange(1 << len(qubits))
            columns = _outcome_columns(tap.outcomes, index, qubits, records)
            numbers, shares = branches * len(index) + index, np.ones(columns.shape)
        only_norm = self.norm is not None and reader.columns == 1
        self.program = None if only_norm else StateVector([], reader, float, axes)
        self.shares = Shares(len(records) * reader.columns, numbers.ravel(), columns.ravel(), shares.ravel())
        self.cycles = (10 + reader.columns * bool(tap.terms) / 2) * 2 ** len(axes)

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        lead = state.shape[:2]
        wide, count = (*lead, *[2] * (len(self.place) - 1)), lead[0] * lead[1]
        starts = np.ascontiguousarray(state.reshape(wide)[self.place]).reshape(count, -1)
        if self.program is None:
            numbers = np.empty((count, 1))
        else:
            numbers, pull = self.program.vjp(np.empty((count, 0)), np.empty(0), ON_START * through, starts)
        if self.norm is not None:
            numbers[:, self.norm] = np.vecdot(starts, starts).real
        self.shares.read(numbers.reshape(*lead, -1).swapaxes(0, 1).reshape(lead[1], -1), call)

        def back(cotangent: Array) -> Array:
            by_numbers = (
                self.shares.pull(call).reshape(lead[1], lead[0], -1).swapaxes(0, 1).reshape(count, -1)
            )
            by_starts: Any = 0
            if self.norm is not None:
                by_starts = 2 * by_numbers[:, self.norm, None] * starts
                by_numbers[:, self.norm] = 0
            if self.program is not None:
                by_starts = pull(by_numbers)[2] if self.norm is None else by_starts + pull(by_numbers)[2]
            if not cotangent.size and by_starts.size == state.size:
                return by_starts.reshape(state.shape)
            result = cotangent.copy() if cotangent.size else np.zeros_like(state)
            own = result.reshape(wide)[self.place]
            own += by_starts.reshape(own.shape)
            return result

        return state, back


def pure_readings(tap: Tap, axes: Sequence[int], records: Sequence[int]) -> list[Link]:
    """One for each wide projector, which would be too many Pauli strings, and one for the rest."""
    groups: dict[Term, list[tuple[int, Term]]] = {}
    for column, term in tap.terms:
        own = Term(1.0, projected=term.projected & QUBITS, ones=term.ones & QUBITS)
        groups.setdefault(own if is_wide_projector(own) else Term(1.0), []).append((column, term))
    taps = {fixed: Tap(terms) for fixed, terms in groups.items()} or {Term(1.0): tap}
    return [PureReading(each, axes, records, fixed) for fixed, each in taps.items()]


class MixedReading(Link):
    """Entries of each branch's density matrix. `mirror` takes a qubit's axis to that of its conjugate."""

    def __init__(self, tap: Tap, axes: Sequence[int], records: Sequence[int], mirror: int) -> None:
        qubits = [axis for axis in axes if axis < mirror]
        index, branches = np.arange(1 << len(qubits)), np.arange(len(records))[:, None]
        bits = index[:, None] >> np.arange(len(qubits))[::-1] & 1
        left, right = (
            bits @ np.array([_among(mask_of([q + k]), axes) for q in qubits], int) for k in (0, mirror)
        )
        parts = []
        for column, term in tap.terms:
            factors = 1j ** ((term.x & term.z).bit_count() % 4) * diagonal(term, index, qubits)
            entries = left + right[index ^ _among(term.x, qubits)]
            parts.append(np.broadcast_arrays(entries, column, _by_branch(term, records)[:, None] * factors))
        if not tap.terms:
            columns = _outcome_columns(tap.outcomes, index, qubits, records)
            parts.append(np.broadcast_arrays(left + right, columns, 1.0))
        entries, columns, shares = (np.hstack(each) for each in zip(*parts, strict=True))
        self.entries, places = np.unique(entries[0], return_inverse=True)
        numbers = branches * len(self.entries) + places
        self.shares = Shares(
            len(records) * len(self.entries), numbers.ravel(), columns.ravel(), shares.ravel()
        )
        self.cycles = 10 * entries.shape[1]

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        shape = state.shape
        self.shares.read(state[:, :, self.entries].swapaxes(0, 1).reshape(shape[1], -1), call)

        def back(cotangent: Array) -> Array:
            result = cotangent.copy() if cotangent.size else np.zeros(shape, complex)
            result[:, :, self.entries] += (
                self.shares.pull(call).reshape(shape[1], shape[0], -1).swapaxes(0, 1)
            )
            return result

        return state, back

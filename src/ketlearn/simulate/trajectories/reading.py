"""What each trajectory is asked for, and how that becomes the outputs, with readout errors applied exactly."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np
from scipy.sparse import coo_array

from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.steps import mask_of, members, subsets
from ketlearn.circuit.terms import Term
from ketlearn.errors import LimitError
from ketlearn.simulate.noisy import Measured

MOST_LOPSIDED_QUBITS = 12


class Reading:
    """A trajectory gives the value of each of `terms`, or else the probabilities of `wires`.

    A column is its constant plus what `mixed` makes of those, which varies over its range at most.
    """

    def __init__(self, readout: Measured, misreads: Mapping[int, tuple[float, float]]) -> None:
        self.wires = readout.qubits or () if isinstance(readout, Probs) else ()
        self._confusions = [
            (axis, np.array([[1 - p01, p10], [p01, 1 - p10]]))
            for axis, (p01, p10) in enumerate(misreads.get(wire, (0, 0)) for wire in self.wires)
            if p01 or p10
        ]
        columns = () if isinstance(readout, Probs) else readout
        places: dict[Term, int] = {}
        entries, self.constants = [], np.zeros(len(columns) or 1)
        for column, observable in enumerate(columns):
            for share, term in (each for true in observable.terms for each in _misread(true, misreads)):
                if term.support:
                    entries.append((share, column, places.setdefault(term, len(places))))
                else:
                    self.constants[column] += share
        if not entries and not self.wires:
            raise LimitError("The readout is a constant.")
        self.terms, self.size = list(places), len(places) or 1 << len(self.wires)
        shares, *indices = zip(*(entries or [(1.0, 0, 0)]), strict=True)
        self._matrix = coo_array((shares, indices), (len(self.constants), len(places) or 1)).tocsr()
        self.ranges = abs(self._matrix) @ np.array([2 if t.x | t.z else 1 for t in self.terms] or [1])

    def mixed(self, values: np.ndarray) -> np.ndarray:
        return self._confused(values, False) if self.wires else np.asarray(self._matrix @ values.T).T

    def pulled(self, cotangent: np.ndarray) -> np.ndarray:
        """The transpose of `mixed`, for one row."""
        return (
            self._confused(cotangent[None], True)[0] if self.wires else np.asarray(cotangent @ self._matrix)
        )

    def _confused(self, chances: np.ndarray, transposed: bool) -> np.ndarray:
        for axis, matrix in self._confusions:
            halves = chances.reshape(len(chances) << axis, 2, -1)
            chances = ((matrix.T if transposed else matrix) @ halves).reshape(chances.shape)
        return chances


def _misread(term: Term, misreads: Mapping[int, tuple[float, float]]) -> Iterator[tuple[float, Term]]:
    """On each qubit, what is read is a multiple of the true factor, plus a constant."""
    scales, shifts = {}, {}
    for q in misreads.keys() & members(term.support):
        p01, p10 = misreads[q]
        scales[q] = 1 - p01 - p10
        shifts[q] = (p01 if term.ones >> q & 1 else p10) if term.projected >> q & 1 else p10 - p01
    if (lopsided := mask_of(q for q in shifts if shifts[q])).bit_count() > MOST_LOPSIDED_QUBITS:
        raise LimitError(
            f"Readout errors would split a term on over {MOST_LOPSIDED_QUBITS} qubits too often."
        )
    for lost in subsets(lopsided):
        share = float(term.coefficient) * prod((shifts if lost >> q & 1 else scales)[q] for q in scales)
        yield share, Term(1.0, *(mask & ~lost for mask in term[1:]))

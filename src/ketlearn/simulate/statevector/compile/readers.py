"""The three ways in which the routines read a state."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ketlearn.circuit.observables import Observable


class Expectations(NamedTuple):
    """A column for each observable. Projectors are expanded, so they should be narrow."""

    observables: Sequence[Observable]

    @property
    def columns(self) -> int:
        return len(self.observables)


class Parities(NamedTuple):
    """The probability of each outcome of some Z strings, the first as the high bit.

    Outcome `k ^ offset` goes to column k, and only the first `columns` are kept.
    """

    strings: Sequence[int]
    columns: int
    offset: int = 0


class Amplitudes(NamedTuple):
    """The state of these qubits, the first as the high bit. No other qubit may have left |0>."""

    qubits: Sequence[int]

    @property
    def columns(self) -> int:
        return 1 << len(self.qubits)


Reader: TypeAlias = Expectations | Parities | Amplitudes

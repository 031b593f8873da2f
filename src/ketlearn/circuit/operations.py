"""One gate placed on qubits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import Angle, substitute
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.steps import Step, mask_of, turn, with_controls
from ketlearn.circuit.synthesis import unitary_steps
from ketlearn.errors import KetlearnError

# Operations of any width, which therefore have no row in the gate table.
PAULI_ROT, UNITARY, AMPLITUDES = "pauli_rot", "unitary", "amplitudes"


class Operation(NamedTuple):
    """A gate of the table, or one of PAULI_ROT (with `word`), UNITARY (with `matrix`) and AMPLITUDES.

    It acts where all of `controls` read 1. The angles of AMPLITUDES are the unnormalised amplitudes.
    """

    name: str
    angles: tuple[Angle, ...]
    qubits: tuple[int, ...]
    controls: tuple[int, ...] = ()
    word: str = ""
    matrix: np.ndarray | None = None

    def steps(self) -> Sequence[Step]:
        """The exact decomposition into turns and flips with at most one control."""
        if self.name == PAULI_ROT:
            plain: list[Step] = [turn(self.word, self.angles[0], self.qubits)]
        elif self.matrix is not None:
            plain = unitary_steps(self.matrix, self.qubits)
        elif self.name == AMPLITUDES:
            raise KetlearnError("amplitudes() prepares a state directly and has no gates of its own.")
        elif self.angles:
            plain = GATES[self.name].steps(self.qubits, *self.angles)
        else:
            return _fixed_steps(self.name, self.qubits, self.controls)
        return with_controls(plain, mask_of(self.controls)) if self.controls else plain

    def inverse(self) -> Operation:
        if self.name == PAULI_ROT:
            return self._replace(angles=(-self.angles[0],))
        if self.matrix is not None:
            return self._replace(matrix=self.matrix.conj().T)
        if self.name == AMPLITUDES:
            raise KetlearnError("amplitudes() prepares a state from |0...0> and has no inverse.")
        gate = GATES[self.name]
        return self._replace(name=gate.inverse or gate.name, angles=gate.inverse_angles(*self.angles))

    def __str__(self) -> str:
        controls = f" controlled by {list(self.controls)}" if self.controls else ""
        return f"{self.name} on qubits {list(self.qubits)}{controls}"


@lru_cache(maxsize=4096)
def _fixed_steps(name: str, qubits: tuple[int, ...], controls: tuple[int, ...]) -> tuple[Step, ...]:
    return tuple(with_controls(GATES[name].steps(qubits), mask_of(controls)))


def angles_of(operations: Iterable[Operation]) -> list[Angle]:
    return [angle for operation in operations for angle in operation.angles]


def with_angles(operations: Iterable[Operation], angles: Iterable[Angle]) -> list[Operation]:
    """The same operations with new angles, given in the order of `angles_of`."""
    supply = iter(angles)
    return [op._replace(angles=tuple(next(supply) for _ in op.angles)) for op in operations]


def rebound(
    operations: Sequence[Operation], inputs: Sequence[Angle], weights: Sequence[Angle]
) -> list[Operation]:
    """The same operations with other angles in place of their symbols."""
    return with_angles(operations, substitute(angles_of(operations), inputs, weights))

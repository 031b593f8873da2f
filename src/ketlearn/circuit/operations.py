"""One gate, measurement or channel, placed on qubits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from ketlearn.circuit import matrices
from ketlearn.circuit.conditions import Condition
from ketlearn.circuit.expressions import INPUT, WEIGHT, Angle, Expression, apply, dependence, fold, symbol
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.paulis import sum_of_strings
from ketlearn.circuit.steps import Step, Turn, mask_of, members, turn, with_controls
from ketlearn.circuit.synthesis import evolution_steps, multiplexed, unitary_steps
from ketlearn.errors import KetlearnError, LimitError

# Operations of any width, or that are not gates, which therefore have no row in the gate table.
PAULI_ROT, AMPLITUDES = "pauli_rot", "amplitudes"
DENSE = UNITARY, TRAINED_UNITARY, DIAGONAL, EVOLVE = "unitary", "trained_unitary", "diagonal", "evolve"
NOT_UNITARY = MEASURE, RESET, CHANNEL = "measure", "reset", "channel"
MOST_LOWERED_QUBITS = 8


class Operation(NamedTuple):
    """It acts where all of `controls` read 1, if its `condition` holds. Beside the gates of the table:

    - PAULI_ROT turns about `word`. The `angles` of AMPLITUDES are the unnormalised amplitudes.
    - UNITARY has a constant `matrix`, or else `entries()` lists each one's real and imaginary part.
    - TRAINED_UNITARY is exp(-i H), where `matrices.generator_of` makes H from its `entries()`.
    - DIAGONAL multiplies basis state k by exp(i `angles[k]`).
    - EVOLVE is exp(-i `angles[0]` H). H is `matrix`, or sums the strings in `word` times the other angles.
    - MEASURE writes the wire `bit`, which is 0 where it does not act. A `word` is the only outcome to keep.
    - CHANNEL has a constant transfer `matrix`, or else `word` names a family and its one angle is the strength.
    """

    name: str
    angles: tuple[Angle, ...]
    qubits: tuple[int, ...]
    controls: tuple[int, ...] = ()
    word: str = ""
    matrix: np.ndarray | None = None
    condition: Condition | None = None
    bit: int | None = None

    @property
    def is_dynamic(self) -> bool:
        return self.name in NOT_UNITARY or self.condition is not None

    @property
    def wires(self) -> tuple[int, ...]:
        """Its controls and qubits, then the bits that it reads and writes."""
        read = () if self.condition is None else self.condition.wires
        return self.controls + self.qubits + read + (() if self.bit is None else (self.bit,))

    @property
    def run(self) -> tuple[Expression, Expression] | None:
        """Where a matrix's entries are symbols in a row, `angles` holds just the first and the last."""
        return self.angles if self.name in (UNITARY, TRAINED_UNITARY) and len(self.angles) == 2 else None  # type: ignore[return-value]

    def entries(self) -> tuple[Angle, ...]:
        """Its angles, with a `run` written out."""
        return self.angles if self.run is None else matrices.whole_run(*self.run)

    def steps(self) -> Sequence[Step]:
        """The exact decomposition into turns and flips with at most one control, whatever its condition."""
        if self.name in GATES:
            if not self.angles:
                return _fixed_steps(self.name, self.qubits, self.controls)
            plain = GATES[self.name].steps(self.qubits, *self.angles)
        elif self.name == PAULI_ROT:
            plain = [turn(self.word, self.angles[0], self.qubits)]
        elif self.name == AMPLITUDES:
            raise KetlearnError("amplitudes() prepares a state directly and has no gates of its own.")
        elif obstacle := self.obstacle_to_steps():
            raise LimitError(obstacle)
        elif self.name == DIAGONAL:
            plain = [*multiplexed(0, 0, -2 * np.array(self.angles), self.qubits)]
        elif self.name == EVOLVE:
            plain = evolution_steps(self.hamiltonian(), self.angles[0], self.qubits)
        else:
            assert self.matrix is not None
            plain = unitary_steps(self.matrix, self.qubits)
        return with_controls(plain, mask_of(self.controls)) if self.controls else plain

    def rotations(self) -> float:
        """About how many steps a dense gate has."""
        return 2.0 ** min(len(self.qubits) if self.name == DIAGONAL else 2 * len(self.qubits) + 1, 100)

    def obstacle_to_steps(self) -> str:
        """Why it cannot be written as turns and flips, if so."""
        if self.name in NOT_UNITARY:
            return f"{self} is not a gate."
        if self.name not in DENSE or self.name == DIAGONAL:
            return ""
        if any(map(dependence, self.angles[self.name == EVOLVE :])):
            return f"{self} has no exact form in rotations while its matrix holds symbols; bind() them first."
        if len(self.qubits) > MOST_LOWERED_QUBITS:
            return f"{self} is too wide to write as rotations; the limit is {MOST_LOWERED_QUBITS} qubits."
        return ""

    def hamiltonian(self) -> np.ndarray:
        """For EVOLVE with constant coefficients."""
        return (
            sum_of_strings(self.word.split(), np.array(self.angles[1:]))
            if self.matrix is None
            else self.matrix
        )

    def inverse(self) -> Operation:
        if self.name == AMPLITUDES:
            raise KetlearnError("amplitudes() prepares a state from |0...0> and has no inverse.")
        if self.is_dynamic:
            raise KetlearnError(
                f"A circuit with measurements, resets or channels has no inverse: it holds {self}."
            )
        if self.name in GATES:
            gate = GATES[self.name]
            return self._replace(name=gate.inverse or gate.name, angles=gate.inverse_angles(*self.angles))
        if self.name == EVOLVE:
            return self._replace(angles=(-self.angles[0], *self.angles[1:]))
        if self.name != UNITARY:
            return self._replace(angles=tuple(-angle for angle in self.entries()))
        if self.matrix is not None:
            return self._replace(matrix=self.matrix.conj().T)
        parts = np.array(self.entries(), object).reshape(2 ** len(self.qubits), -1, 2)
        return self._replace(angles=tuple((parts.swapaxes(0, 1) * [1, -1]).flat))

    def __str__(self) -> str:
        controls = f" controlled by {list(self.controls)}" if self.controls else ""
        condition = "" if self.condition is None else f" when {self.condition}"
        return f"{self.name} on qubits {list(self.qubits)}{controls}{condition}"


@lru_cache(maxsize=4096)
def _fixed_steps(name: str, qubits: tuple[int, ...], controls: tuple[int, ...]) -> tuple[Step, ...]:
    return tuple(with_controls(GATES[name].steps(qubits), mask_of(controls)))


def operation_for(step: Step) -> Operation:
    if not isinstance(step, Turn):
        return Operation("cnot" if step.controls else "x", (), (*members(step.controls), step.target))
    word, qubits = step.spelt()
    return Operation(PAULI_ROT, (step.angle,), qubits, word=word)


def angles_of(operations: Iterable[Operation]) -> list[Angle]:
    return [angle for operation in operations for angle in operation.angles]


def check_written_out(operations: Iterable[Operation]) -> None:
    matrices.check_runs(op.run for op in operations if op.name in DENSE and op.run is not None)


def written_out(operations: Sequence[Operation]) -> list[Operation]:
    """The same operations with every symbol that they use among their angles."""
    check_written_out(operations)
    return [op if op.run is None else op._replace(angles=op.entries()) for op in operations]


def with_angles(operations: Iterable[Operation], angles: Iterable[Angle]) -> list[Operation]:
    """The same operations with new angles, given in the order of `angles_of`."""
    supply = iter(angles)
    return [
        Operation(op.name, tuple(islice(supply, len(op.angles))), *op[2:]) if op.angles else op
        for op in operations
    ]


class Renumbered(NamedTuple):
    """A circuit's symbols from `start` on. None is made until it is asked for, so a `run` stays one."""

    start: int
    owner: int


def rebound(
    operations: Sequence[Operation],
    inputs: Sequence[Angle] | Renumbered,
    weights: Sequence[Angle] | Renumbered,
) -> list[Operation]:
    """The same operations with other angles in place of their symbols."""
    supplies = {INPUT: inputs, WEIGHT: weights}

    def stand_in(leaf: Expression) -> Angle:
        if isinstance(supply := supplies[leaf.op], Renumbered):
            return symbol(leaf.op, supply.start + leaf.index, supply.owner)
        return supply[leaf.index]

    result = with_angles(operations, fold(angles_of(operations), stand_in, apply))
    for k, op in enumerate(operations):
        if (
            op.name in DENSE
            and op.run is not None
            and not isinstance(supply := supplies[op.run[0].op], Renumbered)
        ):
            result[k] = op._replace(angles=tuple(supply[op.run[0].index : op.run[1].index + 1]))
    return result

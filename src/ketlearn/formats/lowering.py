"""Rewriting a circuit into the gates that a format or a device has."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from math import pi, remainder

import numpy as np

from ketlearn.circuit.checks import MOST_OPERATIONS
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle, Expression
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import (
    AMPLITUDES,
    CHANNEL,
    MEASURE,
    NOT_UNITARY,
    PAULI_ROT,
    RESET,
    UNITARY,
    Operation,
)
from ketlearn.circuit.steps import Flip, Step, Turn, members
from ketlearn.circuit.synthesis import NEGLIGIBLE_ANGLE, multiplexed
from ketlearn.errors import KetlearnError, LimitError

_CONTROLLED = {(gate.base, gate.n_controls): gate.name for gate in GATES.values() if gate.base}
_ROTATIONS = {"X": "rx", "Y": "ry", "Z": "rz"}
_ONTO_Z = {"X": ("ry", -pi / 2), "Y": ("rx", pi / 2)}
POSTSELECT = "postselect"
_NOUNS = {
    MEASURE: "mid-circuit measurement",
    RESET: "reset",
    CHANNEL: "noise channels",
    POSTSELECT: "postselection",
}


def lower(
    circuit: Circuit, names: Collection[str], controllable: Collection[str] = (), user: str = "This format"
) -> Circuit:
    """The same circuit, global phase included, in the operations called `names`.

    `names` holds at least rx, ry, rz and one of cnot and cz. It may hold any other operation (unitary then means
    a constant one) and POSTSELECT; what is not a gate and is not among them, `user` is said to lack.
    Only the operations in `controllable` keep `controls`, and each part of an operation keeps its condition.
    An uncontrolled gphase may always appear, with no condition: a format without a global phase leaves it out.
    """
    target = _Target(frozenset(names) | {"gphase"}, frozenset(controllable))
    operations, phase = [], 0.0
    for original in circuit.operations:
        kind = POSTSELECT if original.name == MEASURE and original.word else original.name
        if original.name in NOT_UNITARY and kind not in target.names:
            raise KetlearnError(f"{user} has no {_NOUNS[kind]}, but the circuit holds {original}.")
        condition = original.condition
        for op in target.rewrite(original if condition is None else original._replace(condition=None)):
            is_global = op.name == "gphase" and not op.controls
            if condition is not None:  # a phase of one branch cannot be seen
                operations += [] if is_global else [op._replace(condition=condition)]
            elif is_global and not isinstance(op.angles[0], Expression):
                phase = remainder(phase + op.angles[0], 2 * pi)
            else:
                operations.append(op)
        if len(operations) > MOST_OPERATIONS:
            raise LimitError(f"In this gate set the circuit needs more than {MOST_OPERATIONS:,} gates.")
    if abs(phase) > NEGLIGIBLE_ANGLE:
        operations.append(Operation("gphase", (phase,), ()))
    return circuit.copy(operations)


def turn_operation(step: Turn) -> Operation:
    """A turn as a pauli_rot, or as a gphase where it is on no qubit."""
    word, qubits = step.spelt()
    if not qubits:
        return Operation("gphase", (-step.angle / 2,), ())
    return Operation(PAULI_ROT, (step.angle,), qubits, word=word)


def preparation(op: Operation) -> list[Operation]:
    """AMPLITUDES as turns, which need not come first on their qubits."""
    return list(map(turn_operation, _preparation(op.angles, op.qubits)))


class _Target:
    def __init__(self, names: frozenset[str], controllable: frozenset[str]) -> None:
        self.names, self.controllable = names, controllable & names

    def rewrite(self, op: Operation) -> Iterable[Operation]:
        for form in () if op.name == UNITARY and op.matrix is None else _forms(op):
            if form.name in (self.controllable if form.controls else self.names):
                return [form]
        if op.name == AMPLITUDES:
            return self._from_steps(_preparation(op.angles, op.qubits))
        if op.controls and "cnot" in self.names and self.controllable >= {"x", *_ROTATIONS.values()}:
            parts = list(self._from_steps(op._replace(controls=()).steps()))
            if len(parts) != 1 or parts[0].name != op.name:
                return [new for part in parts for new in self.rewrite(part._replace(controls=op.controls))]
        return self._from_steps(op.steps())

    def _from_steps(self, steps: Iterable[Step]) -> Iterator[Operation]:
        for step in steps:
            yield from self._flip(step) if isinstance(step, Flip) else self._turn(step)

    def _flip(self, step: Flip) -> list[Operation]:
        target, pair = (step.target,), (*members(step.controls), step.target)
        if not step.controls:
            if "x" in self.names:
                return [Operation("x", (), target)]
            return [Operation("rx", (pi,), target), Operation("gphase", (pi / 2,), ())]
        if "cnot" in self.names:
            return [Operation("cnot", (), pair)]
        change = Operation("h", (), target) if "h" in self.names else Operation("ry", (-pi / 2,), target)
        return [change, Operation("cz", (), pair), change.inverse()]

    def _turn(self, step: Turn) -> list[Operation]:
        op = turn_operation(step)
        if len(op.word) == 1:
            return [Operation(_ROTATIONS[op.word], op.angles, op.qubits)]
        if op.name in self.names:
            return [op]
        # Turn each axis onto Z, and gather the parity on the last qubit.
        before = [
            Operation(_ONTO_Z[letter][0], (_ONTO_Z[letter][1],), (q,))
            for letter, q in zip(op.word, op.qubits, strict=True)
            if letter != "Z"
        ]
        before += [part for q in op.qubits[:-1] for part in self._flip(Flip(1 << q, op.qubits[-1]))]
        after = [part.inverse() for part in reversed(before)]
        return [*before, Operation("rz", op.angles, op.qubits[-1:]), *after]


def _forms(op: Operation) -> Iterator[Operation]:
    """The ways to write one operation as one gate, by moving qubits between `controls` and `qubits`."""
    gate = GATES.get(op.name)
    if not op.controls:
        yield op
    if gate and gate.base:
        count = gate.n_controls
        op = Operation(gate.base, op.angles, op.qubits[count:], op.controls + op.qubits[:count])
    bases = [op]
    if op.name == "gphase" and op.controls:
        bases.insert(0, Operation("phase", op.angles, op.controls[-1:], op.controls[:-1]))
    for base in bases:
        if name := _CONTROLLED.get((base.name, len(base.controls))):
            yield Operation(name, base.angles, base.controls + base.qubits)
        yield base
        if base.controls and (name := _CONTROLLED.get((base.name, 1))):
            yield Operation(name, base.angles, base.controls[-1:] + base.qubits, base.controls[:-1])


def _preparation(values: Sequence[Angle], qubits: Sequence[int]) -> list[Turn]:
    """Y turns that take |0...0> to these real amplitudes, splitting each norm between two halves."""
    if any(isinstance(value, Expression) for value in values):
        raise KetlearnError("amplitudes() of symbols has no fixed gates; bind() them to numbers first.")
    width = max((len(values) - 1).bit_length(), 1)
    qubits = qubits[-width:]  # the others hold only the zero padding
    level = np.zeros(2**width)
    level[: len(values)] = values
    if not level.any():
        raise KetlearnError("amplitudes: all of the values are zero.")
    steps: list[Turn] = []
    for k in reversed(range(width)):
        low, high, bit = level[::2], level[1::2], 1 << qubits[k]
        steps[:0] = multiplexed(bit, bit, 2 * np.arctan2(high, low), qubits[:k])
        level = np.hypot(low, high)
    return steps

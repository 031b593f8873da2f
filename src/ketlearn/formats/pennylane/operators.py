"""Parts as a circuit's operations. The reader, the device and `jit` share this."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from math import pi
from operator import and_
from typing import TypeAlias

import numpy as np
import pennylane as qml

from ketlearn.circuit import operations
from ketlearn.circuit.channels import Channel
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import ALWAYS, FIRST_BIT, NEVER, Condition
from ketlearn.circuit.expressions import Expression
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.lowering import BASIS, IDLE, PHASE, TEMPLATE, Lowering
from ketlearn.formats.pennylane.observables import MATRIX, hermitian_part, observable
from ketlearn.formats.pennylane.parts import Form, Part, TruthTable, as_angles

Placed: TypeAlias = tuple[
    Form, Sequence[np.ndarray]
]  # with its numbers as `as_angles` gives them, for one row


def placed(parts: Iterable[Part]) -> list[Placed]:
    """For parts that hold constants or symbols."""
    found: list[Placed] = [(form, list(map(as_angles, data, form.roles))) for form, data in parts]
    for form, angles in found:
        if any(
            array.ndim != role.ndim + role.is_complex for array, role in zip(angles, form.roles, strict=True)
        ):
            name = form.setting[0].__name__ if form.kind == TEMPLATE else form.kind
            raise KetlearnError(f"{name} has a batch of parameters; write the circuit for one row.")
    return found


def translate(parts: Iterable[Placed], circuit: Circuit, places: Mapping[Hashable, int]) -> None:
    """Add them to a circuit, whose qubit for each wire is in `places`."""
    for form, angles in parts:
        start = len(circuit.operations)
        _add(form, angles, circuit, places)
        added = circuit.operations[start:]
        if form.inverted:
            added = [op.inverse() for op in reversed(added)]
        if form.controls:
            controls = tuple(places[wire] for wire, _ in form.controls)
            flips = [operations.Operation("x", (), (places[w],)) for w, value in form.controls if not value]
            added = [*flips, *(op._replace(controls=controls + op.controls) for op in added), *flips]
        if (condition := reduce(and_, map(_condition, form.conditions), ALWAYS)) != ALWAYS:
            added = [op._replace(condition=condition) for op in added if condition != NEVER]
        circuit.operations[start:] = added


def _add(form: Form, angles: Sequence[np.ndarray], circuit: Circuit, places: Mapping[Hashable, int]) -> None:
    qubits, values = tuple(places[wire] for wire in form.wires), [array[()] for array in angles]
    match form.kind:
        case operations.PAULI_ROT:
            circuit.pauli_rot(values[0], form.setting, qubits)
        case operations.AMPLITUDES:
            circuit.amplitudes(values[0], qubits)
        case operations.DIAGONAL:
            circuit.diagonal(values[0], qubits)
        case operations.UNITARY if angles[0].dtype == object:
            circuit.add(form.kind, angles[0].flat, qubits)
        case operations.UNITARY:
            circuit.unitary(angles[0].view(complex)[..., 0], qubits)
        case operations.EVOLVE if form.setting.kind != MATRIX:
            circuit.evolve(observable(form.setting, angles[1:], places), values[0])
        case operations.EVOLVE if angles[1].dtype == object:
            circuit.add(operations.TRAINED_UNITARY, (angles[1].sum(-1) * angles[0]).flat, qubits)
        case operations.EVOLVE:
            circuit.evolve(hermitian_part(angles[1]), values[0], qubits)
        case operations.MEASURE:
            circuit.measure(qubits, *form.setting)
        case operations.CHANNEL if values:
            strength = values[0] * (4 / 3 if form.setting == "depolarizing" else 1)
            circuit.channel(getattr(Channel, form.setting)(strength), qubits)
        case operations.CHANNEL:
            circuit.channel(form.setting, qubits)
        case kind if kind == PHASE:
            circuit.gphase(-values[0])
        case kind if kind == BASIS:
            for bit, qubit in zip(values[0], qubits, strict=True):
                if isinstance(bit, Expression):
                    circuit.rx(pi * bit, qubit).gphase(pi / 2 * bit)
                elif bit:
                    circuit.x(qubit)
        case kind if kind == TEMPLATE:
            template, settings = form.setting
            settings = {} if template is qml.QFT else dict(settings)  # which does not take its own
            ops = template.compute_decomposition(*values, wires=qml.wires.Wires(form.wires), **settings)
            translate(placed(Lowering(ops).parts), circuit, places)
        case kind if kind != IDLE:
            circuit.add(kind, values, qubits)


def _condition(table: TruthTable) -> Condition:
    """A case for each string that satisfies it or, if they are fewer, for each term of its polynomial."""
    wires = [FIRST_BIT + bit for bit in table[0]]
    strings = np.array(table[1]).reshape((2,) * len(wires))
    terms = reduce(lambda array, axis: np.logical_xor.accumulate(array, axis), range(len(wires)), strings)
    by_terms = terms.sum() <= strings.sum()
    cases = (
        tuple(sorted((wire, bit) for wire, bit in zip(wires, bits, strict=True) if bit or not by_terms))
        for bits in np.argwhere(terms if by_terms else strings).tolist()
    )
    return Condition(tuple(sorted(cases)))

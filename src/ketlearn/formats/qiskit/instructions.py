"""The operations that Qiskit and ketlearn both have. In Qiskit's matrices, the first qubit is the low bit."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import pi
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, library
from qiskit.quantum_info import PTM, Kraus, SparseObservable, SparsePauliOp
from qiskit.synthesis import MatrixExponential

from ketlearn.circuit import matrices
from ketlearn.circuit.channels import Channel
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.evolution import evolutions
from ketlearn.circuit.expressions import Angle, dependence
from ketlearn.circuit.gates import GATES, gates_by_name
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import (
    AMPLITUDES,
    CHANNEL,
    DIAGONAL,
    EVOLVE,
    NOT_UNITARY,
    PAULI_ROT,
    RESET,
    UNITARY,
    Operation,
)
from ketlearn.circuit.placing import checked
from ketlearn.circuit.steps import turn
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.formats.builder import Builder
from ketlearn.formats.lowering import lower
from ketlearn.formats.qiskit.angles import read_angle

STANDARD_GATES = {name: gate.base_class for name, gate in library.get_standard_gate_name_mapping().items()}
_GATE_NAMES = {name: gate.name for name, gate in gates_by_name("qiskit").items()}
_CONTROLLABLE = ("x", "phase")  # Qiskit has these with any number of controls, even of a free parameter
_SIGNS_OF_YY = {"xx_plus_yy": 1, "xx_minus_yy": -1}


def read_operations(
    op: Any, name: str | None, qubits: tuple[int, ...], symbols: Mapping[Parameter, Angle], builder: Builder
) -> Iterable[Operation] | None:
    """An instruction as our own operations, if there are such. `name` is given for Qiskit's standard gates."""
    angle = partial(read_angle, symbols=symbols)
    if name in _GATE_NAMES:
        return [Operation(_GATE_NAMES[name], tuple(map(angle, op.params)), qubits)]
    if name == "rzx":
        return [Operation(PAULI_ROT, (angle(op.params[0]),), qubits, word="ZX")]
    if name in _SIGNS_OF_YY:
        return _exchange(_SIGNS_OF_YY[name], angle(op.params[0]), angle(op.params[1]), qubits)
    if isinstance(op, library.UnitaryGate):
        return [unitary(op, qubits)]
    if isinstance(op, library.DiagonalGate):
        return [Operation(DIAGONAL, tuple(np.angle(op.params).tolist()), qubits[::-1])]
    if isinstance(op, library.HamiltonianGate):
        return [checked(Operation(EVOLVE, (angle(op.params[1]),), qubits[::-1], matrix=op.params[0]))]
    if isinstance(op, library.PauliEvolutionGate):
        return evolutions(_hamiltonian(op.operator, qubits, builder), angle(op.time))
    if op.name == "kraus" and op.params:
        channel = Channel.kraus(op.params)
        return [Operation(CHANNEL, (), qubits[::-1], word=channel.name, matrix=np.array(channel.transfer))]
    if type(op).__name__ == "ParameterizedInitialize" and op.is_parameterized():  # raw_feature_vector's
        builder.reset(qubits)
        return [Operation(AMPLITUDES, tuple(map(angle, op.params)), qubits[::-1])]
    return None


def unitary(gate: Any, qubits: tuple[int, ...]) -> Operation:
    matrices.side_of(len(qubits), gate.name)
    return Operation(UNITARY, (), qubits[::-1], matrix=matrices.unitary(gate.to_matrix(), len(qubits)))


def _exchange(sign: int, angle: Angle, axis: Angle, qubits: tuple[int, ...]) -> list[Operation]:
    """A turn about XX + YY or XX - YY, with the first qubit's axes turned about Z."""
    turns = [Operation("rxx", (angle / 2,), qubits), Operation("ryy", (sign * angle / 2,), qubits)]
    change = Operation("rz", (sign * axis,), qubits[:1])
    return [change, *turns, change.inverse()] if dependence(axis) or axis else turns


def _hamiltonian(operator: Any, qubits: Sequence[int], builder: Builder) -> Observable:
    terms = []
    for part in operator if isinstance(operator, list) else [operator]:
        if isinstance(part, SparseObservable):  # each projector doubles a term's Pauli strings
            builder.spend(sum(2 ** sum(c not in "XYZ" for c in word) for word, _, _ in part.to_sparse_list()))
            part = part.as_paulis()
        for word, places, share in part.to_sparse_list():
            x, z, _ = turn(word, 0.0, [qubits[k] for k in places])
            terms.append(Term(read_angle(complex(share), {}), x, z))
    return Observable(tuple(terms))


def in_qiskits_gates(circuit: Circuit) -> list[Operation]:
    """Its operations, as those that `write_instruction` takes, measurements and global phases."""
    names = [*_GATE_NAMES.values(), "givens", UNITARY, *NOT_UNITARY]
    operations = []
    for op in circuit.operations:  # Qiskit's matrices and coefficients are numbers
        is_symbolic = op.name in (DIAGONAL, EVOLVE) and any(map(dependence, op.angles[op.name == EVOLVE :]))
        operations += lower(circuit.copy([op]), names, _CONTROLLABLE).operations if is_symbolic else [op]
    return lower(circuit.copy(operations), [*names, DIAGONAL, EVOLVE], _CONTROLLABLE, "Qiskit").operations


def write_instruction(op: Operation) -> tuple[Any, Sequence[int]]:
    """The instruction and its qubits, for an operation whose angles are already Qiskit's."""
    if op.name == "givens":
        return library.XXPlusYYGate(op.angles[0], -pi / 2), op.qubits
    if op.name in GATES or op.name == RESET:
        gate = STANDARD_GATES[RESET if op.name == RESET else GATES[op.name].formats["qiskit"]](*op.angles)
        gate = gate.control(len(op.controls), annotated=False) if op.controls else gate
        return gate, op.controls + op.qubits
    return _dense(op), op.qubits[::-1]


def _dense(op: Operation) -> Any:
    if op.name == UNITARY:
        return library.UnitaryGate(op.matrix, check_input=False)
    if op.name == DIAGONAL:
        return library.DiagonalGate(np.exp(1j * np.array(op.angles)))
    if op.name == EVOLVE and op.matrix is not None:
        return library.HamiltonianGate((op.matrix + op.matrix.conj().T) / 2, op.angles[0])
    if op.name == EVOLVE:  # by default, Qiskit would compile it as one Trotter step
        hamiltonian = SparsePauliOp(op.word.split(), op.angles[1:])
        return library.PauliEvolutionGate(hamiltonian, op.angles[0], synthesis=MatrixExponential())
    if op.matrix is None:
        raise KetlearnError(f"Qiskit has no channel whose strength varies, as in {op}; bind() it first.")
    return Kraus(PTM(op.matrix)).to_instruction()

"""A circuit as a PennyLane quantum function."""

from collections.abc import Sequence
from functools import cache, partial, reduce
from operator import and_, xor
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.ops.qubit.special_unitary import pauli_basis_matrices

from ketlearn.circuit import operations
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT, Condition
from ketlearn.circuit.expressions import INPUT, Expression, apply, fold
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import MEASURE, RESET, Operation, angles_of, with_angles
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.pennylane.lowering import CHANNELS
from ketlearn.formats.spelling import ARITHMETIC

MOST_TRAINED_QUBITS = 5  # PennyLane tabulates no wider Pauli basis


def to_pennylane(circuit: Circuit) -> "QuantumFunction":
    """A function of `(inputs, weights)` that applies the circuit's gates inside a QNode."""
    for op in circuit.operations:
        if op.name in (MEASURE, RESET) and op.condition is not None:
            raise KetlearnError(f"PennyLane cannot measure or reset under a condition, as in {op}.")
        if op.name == operations.CHANNEL and op.matrix is None and len(op.qubits) > 1:
            raise KetlearnError(
                f"PennyLane has no channel like {op} whose strength may vary; bind() it first."
            )
        if op.name == operations.TRAINED_UNITARY and len(op.qubits) > MOST_TRAINED_QUBITS:
            raise LimitError(f"{op} is too wide for PennyLane's SpecialUnitary; bind() its weights first.")
    return QuantumFunction(circuit.copy())


class QuantumFunction:
    """Applies a circuit to wires 0 to n - 1. Any of PennyLane's interfaces can differentiate it."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.shapes = {"inputs": (circuit.n_inputs,), "weights": circuit.weight_shape}
        self.shapes = {name: shape for name, shape in self.shapes.items() if 0 not in shape}
        self.__name__ = "circuit"  # PennyLane's transforms copy a function's name

    def __call__(self, inputs: Any = None, weights: Any = None) -> list[Any] | None:
        """`inputs` is one row, or `(rows, features)` to broadcast; `weights` has the declared shape.

        Where the circuit measures, it returns PennyLane's value for each bit.
        """
        circuit = self.circuit
        inputs, weights = (_tensor(values) for values in (inputs, weights))
        if (shape := qml.math.shape(inputs))[-1:] != (circuit.n_inputs,) and circuit.n_inputs:
            raise KetlearnError(f"The circuit has {circuit.n_inputs} inputs, but got shape {shape}.")
        if (shape := qml.math.shape(weights)) not in (circuit.weight_shape, (circuit.n_weights,)):
            raise KetlearnError(f"The weights must have shape {circuit.weight_shape}, not {shape}.")
        flat = qml.math.reshape(weights, (circuit.n_weights,))

        def leaf(symbol: Expression) -> Any:
            return inputs[..., symbol.index] if symbol.op == INPUT else flat[symbol.index]

        def run(first: Expression, last: Expression) -> Any:
            return (inputs if first.op == INPUT else flat)[..., first.index : last.index + 1]

        filled = with_angles(circuit.operations, fold(angles_of(circuit.operations), leaf, _calculate))
        waiting = [
            own if op.run is None else own._replace(angles=(run(*op.run),))
            for op, own in zip(circuit.operations, filled, strict=True)
        ][::-1]
        bits: list[Any] = []
        while waiting:
            op = waiting.pop()
            if op.name == MEASURE:
                reset = bool(waiting) and (waiting[-1].name, waiting[-1].qubits) == (RESET, op.qubits)
                bits.append(qml.measure(op.qubits[0], reset, int(op.word) if op.word else None))
                del waiting[len(waiting) - reset :]
            elif op.name == RESET:
                qml.measure(op.qubits[0], reset=True)
            else:
                qml.cond(True if op.condition is None else _holds(op.condition, bits), partial(_apply, op))()
        return bits or None


def _holds(condition: Condition, bits: Sequence[Any]) -> Any:
    cases = [[bits[wire - FIRST_BIT] == value for wire, value in case] for case in condition.cases]
    joined = [reduce(and_, case) for case in cases if case]
    if not joined:
        return bool(cases)
    return ~reduce(xor, joined) if len(joined) < len(cases) else reduce(xor, joined)


def _apply(op: Operation) -> None:
    (qml.ctrl(_operator, op.controls) if op.controls else _operator)(op)


def _tensor(values: Any) -> Any:
    if values is None:
        return qml.math.zeros(0)
    return qml.math.array(values) if isinstance(values, (list, tuple)) else values


def _calculate(name: str, *operands: Any) -> Any:
    if name in ARITHMETIC:
        return ARITHMETIC[name](*_alike(operands))
    if isinstance(operands[0], Expression):
        return apply(name, *operands)
    return getattr(qml.math, name)(*operands)


def _alike(values: Sequence[Any]) -> Sequence[Any]:
    """NumPy inputs may meet torch weights, which do not mix by themselves."""
    if qml.math.get_interface(*values) != "torch":
        return values
    return [v if isinstance(v, float) else qml.math.asarray(v, like="torch") for v in values]


def _stacked(angles: Sequence[Any]) -> Any:
    """On a last axis, after the rows if any of them has rows."""
    zero = np.zeros(max(map(qml.math.shape, angles)))
    if zero.ndim or qml.math.get_interface(*angles) == "torch":  # torch would round a float to float32
        angles = [_calculate("add", angle, zero) for angle in angles]
    return qml.math.stack(angles, axis=-1)


def _entries(angles: Sequence[Any]) -> Any:
    """A matrix's. Those of a run come as one array."""
    return angles[0] if len(angles) == 1 else _stacked(angles)


def _operator(op: Operation) -> Any:
    angles, side = op.angles, 2 ** len(op.qubits)
    match op.name:
        case "gphase":
            return qml.GlobalPhase(-angles[0])
        case operations.PAULI_ROT if op.word.strip("I"):
            return qml.PauliRot(angles[0], op.word, op.qubits)
        case operations.PAULI_ROT:
            return qml.GlobalPhase(angles[0] / 2)
        case operations.AMPLITUDES:
            return qml.AmplitudeEmbedding(_stacked(angles), op.qubits, pad_with=0.0)
        case operations.UNITARY if op.matrix is not None:
            return qml.QubitUnitary(op.matrix, op.qubits)
        case operations.UNITARY:
            parts = _entries(angles)
            entries = parts[..., ::2] + 1j * parts[..., 1::2]
            return qml.QubitUnitary(qml.math.reshape(entries, (*parts.shape[:-1], side, side)), op.qubits)
        case operations.TRAINED_UNITARY:
            places, signs = _pauli_entries(len(op.qubits))
            shares = qml.math.sum(
                _calculate("multiply", _entries(angles)[..., places], signs / side), axis=-1
            )
            return qml.GlobalPhase(shares[..., 0]), qml.SpecialUnitary(-shares[..., 1:], op.qubits)
        case operations.DIAGONAL:
            real, imaginary = (_stacked([_calculate(f, angle) for angle in angles]) for f in ("cos", "sin"))
            return qml.DiagonalQubitUnitary(real + 1j * imaginary, op.qubits)
        case operations.EVOLVE if op.matrix is not None:
            return qml.evolve(qml.Hermitian(op.matrix, op.qubits), angles[0])
        case operations.EVOLVE:
            with qml.QueuingManager.stop_recording():
                words = [qml.pauli.PauliWord(dict(zip(op.qubits, w, strict=True))) for w in op.word.split()]
                energy = qml.sum(*map(qml.s_prod, angles[1:], (word.operation() for word in words)))
            return qml.evolve(energy, angles[0])
        case operations.CHANNEL if op.matrix is not None:
            return qml.QubitChannel(_kraus(op.matrix, len(op.qubits)), op.qubits)
        case operations.CHANNEL:
            kind = next(kind for kind, family in CHANNELS.items() if family == op.word)
            return kind(angles[0] * (3 / 4 if op.word == "depolarizing" else 1), op.qubits)
    gate = GATES[op.name]
    if gate.inverse and not gate.formats["pennylane"].isidentifier():
        return qml.adjoint(_operator(op._replace(name=gate.inverse)))
    return getattr(qml, gate.formats["pennylane"])(*angles, wires=op.qubits)


def _paulis(n_qubits: int) -> np.ndarray:
    return np.array([np.eye(2**n_qubits), *pauli_basis_matrices(n_qubits)])


@cache
def _pauli_entries(n_qubits: int) -> tuple[np.ndarray, np.ndarray]:
    """For each string, where its flat matrix is not zero, and the real plus the imaginary part there."""
    paulis = _paulis(n_qubits).reshape(4**n_qubits, -1)
    places = np.nonzero(paulis)[1].reshape(len(paulis), -1)
    return places, np.take_along_axis(paulis.real + paulis.imag, places, 1)


def _kraus(transfer: np.ndarray, n_qubits: int) -> list[np.ndarray]:
    paulis, side = _paulis(n_qubits), 2**n_qubits
    choi = np.einsum("ij,iab,jdc->acbd", transfer, paulis, paulis, optimize=True).reshape(side**2, -1) / side
    values, vectors = np.linalg.eigh(choi)
    return list((vectors * np.sqrt(abs(values))).T[values > 1e-14].reshape(-1, side, side))

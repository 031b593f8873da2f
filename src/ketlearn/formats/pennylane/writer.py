"""A circuit as a PennyLane quantum function."""

from collections.abc import Sequence
from typing import Any

import pennylane as qml

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import INPUT, Expression, apply, fold
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import AMPLITUDES, PAULI_ROT, UNITARY, Operation, angles_of, with_angles
from ketlearn.errors import KetlearnError
from ketlearn.formats.spelling import ARITHMETIC


def to_pennylane(circuit: Circuit) -> "QuantumFunction":
    """A function of `(inputs, weights)` that applies the circuit's gates inside a QNode."""
    return QuantumFunction(circuit.copy())


class QuantumFunction:
    """Applies a circuit to wires 0 to n - 1. Any of PennyLane's interfaces can differentiate it."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.shapes = {"inputs": (circuit.n_inputs,), "weights": circuit.weight_shape}
        self.shapes = {name: shape for name, shape in self.shapes.items() if 0 not in shape}
        self.__name__ = "circuit"  # PennyLane's transforms copy a function's name

    def __call__(self, inputs: Any = None, weights: Any = None) -> None:
        """`inputs` is one row, or `(rows, features)` to broadcast; `weights` has the declared shape."""
        circuit = self.circuit
        inputs, weights = (_tensor(values) for values in (inputs, weights))
        if (shape := qml.math.shape(inputs))[-1:] != (circuit.n_inputs,) and circuit.n_inputs:
            raise KetlearnError(f"The circuit has {circuit.n_inputs} inputs, but got shape {shape}.")
        if (shape := qml.math.shape(weights)) not in (circuit.weight_shape, (circuit.n_weights,)):
            raise KetlearnError(f"The weights must have shape {circuit.weight_shape}, not {shape}.")
        flat = qml.math.reshape(weights, (circuit.n_weights,))

        def leaf(symbol: Expression) -> Any:
            return inputs[..., symbol.index] if symbol.op == INPUT else flat[symbol.index]

        for op in with_angles(circuit.operations, fold(angles_of(circuit.operations), leaf, _calculate)):
            gate = _operator(op, op.angles)
            if op.controls:
                qml.ctrl(gate, op.controls)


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


def _operator(op: Operation, angles: Sequence[Any]) -> Any:
    if op.name == "gphase":
        return qml.GlobalPhase(-angles[0])
    if op.name == PAULI_ROT:
        if op.word.strip("I"):
            return qml.PauliRot(angles[0], op.word, op.qubits)
        return qml.GlobalPhase(angles[0] / 2)
    if op.name == UNITARY:
        return qml.QubitUnitary(op.matrix, op.qubits)
    if op.name == AMPLITUDES:
        zero = qml.math.zeros(max(map(qml.math.shape, angles)))
        state = qml.math.stack([_calculate("add", a, zero) if zero.ndim else a for a in angles], axis=-1)
        return qml.AmplitudeEmbedding(state, op.qubits, pad_with=0.0)
    gate = GATES[op.name]
    if gate.inverse and not gate.formats["pennylane"].isidentifier():
        return qml.adjoint(_operator(op._replace(name=gate.inverse), angles))
    return getattr(qml, gate.formats["pennylane"])(*angles, wires=op.qubits)

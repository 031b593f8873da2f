"""PennyLane's operators as gates. The reader and the device share this."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import autoray
import numpy as np
import pennylane as qml
from pennylane.exceptions import DecompositionUndefinedError

from ketlearn.circuit.checks import MOST_MATRIX_QUBITS
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Expression
from ketlearn.circuit.gates import gates_by_name
from ketlearn.circuit.operations import PAULI_ROT, UNITARY
from ketlearn.errors import KetlearnError

# PennyLane asks autoray which library an angle belongs to. NumPy's functions work on symbols.
autoray.register_backend(Expression, "numpy")

GATE_NAMES = {
    getattr(qml, name): gate.name for name, gate in gates_by_name("pennylane").items() if name.isidentifier()
}
IDLE = (qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot)


class Translator:
    """Adds operators to a circuit, whose qubit for each wire is in `places`."""

    def __init__(self, circuit: Circuit, places: Mapping[Hashable, int]) -> None:
        self.circuit, self.places = circuit, places

    def add(self, op: Any, data: Sequence[Any] | None = None, controls: tuple[int, ...] = ()) -> None:
        """Add one operator, with `data` in place of its own parameters if given."""
        kind, circuit = type(op), self.circuit
        values = op.data if data is None else data
        if kind in IDLE:
            return
        if kind is qml.GlobalPhase:
            circuit.add("gphase", [-_angle(values[0], op)], (), controls)
        elif kind in GATE_NAMES:
            circuit.add(GATE_NAMES[kind], [_angle(v, op) for v in values], self._qubits(op.wires), controls)
        elif kind in (qml.PauliRot, qml.MultiRZ):
            word = op.hyperparameters.get("pauli_word", "Z" * len(op.wires))
            circuit.add(PAULI_ROT, [_angle(values[0], op)], self._qubits(op.wires), controls, word=word)
        elif kind is qml.QubitUnitary and len(op.wires) <= MOST_MATRIX_QUBITS:
            matrix = as_numpy(values[0]) if op.has_matrix else op.sparse_matrix().toarray()
            circuit.add(UNITARY, (), self._qubits(op.wires), controls, matrix=matrix)
        elif isinstance(op, qml.StatePrep) and not controls and self._can_prepare(op, values[0]):
            circuit.amplitudes(as_numpy(values[0]), self._qubits(op.wires))
        elif isinstance(op, qml.ops.Adjoint) and not isinstance(op.base, qml.StatePrep):
            start = len(circuit.operations)
            self.add(op.base, data, controls)
            circuit.operations[start:] = [gate.inverse() for gate in reversed(circuit.operations[start:])]
        elif isinstance(op, qml.ops.Controlled):
            self._add_controlled(op, data, controls)
        elif isinstance(op, (qml.ops.MidMeasure, qml.ops.Conditional)):
            raise KetlearnError(
                f"{op.name} is a mid-circuit measurement or depends on one, so this is not a fixed circuit. "
                "Apply qml.defer_measurements first."
            )
        else:
            for part in _parts(op, data):
                self.add(part, None, controls)

    def _qubits(self, wires: Any) -> tuple[int, ...]:
        return tuple(self.places[wire] for wire in wires)

    def _can_prepare(self, op: Any, state: Any) -> bool:
        if op.is_sparse or np.iscomplexobj(as_numpy(state)):
            return False
        used = {q for gate in self.circuit.operations for q in gate.qubits + gate.controls}
        return used.isdisjoint(self._qubits(op.wires))

    def _add_controlled(self, op: Any, data: Sequence[Any] | None, controls: tuple[int, ...]) -> None:
        added = self._qubits(op.control_wires)
        on_zero = [q for q, value in zip(added, op.control_values, strict=True) if not value]
        for q in on_zero:
            self.circuit.x(q)
        self.add(op.base, data, controls + added)
        for q in on_zero:
            self.circuit.x(q)


def decomposition(op: Any) -> Sequence[Any]:
    """PennyLane's own decomposition of an operator or, where it has none, its matrix."""
    with qml.QueuingManager.stop_recording():
        try:
            return op.decomposition()
        except DecompositionUndefinedError:
            if not op.has_matrix:
                raise
            return [qml.QubitUnitary(op.matrix(), op.wires)]


def wire_order(tape: Any, labels: Sequence[Sequence[Hashable]] = ()) -> list[Hashable]:
    """As on `default.qubit`: by number where the wires are 0 to n - 1, and otherwise by first use.

    `labels` lists each operator's wires, if they are at hand: PennyLane is slow to give them.
    """
    used = dict.fromkeys(chain.from_iterable(labels or (op.wires.labels for op in tape.operations)))
    every = used | dict.fromkeys(wire for measurement in tape.measurements for wire in measurement.wires)
    numbered = used.keys() == set(range(len(used))) and every.keys() == set(range(len(every)))
    return list(range(len(every)) if numbered else every)


def _parts(op: Any, data: Sequence[Any] | None) -> Sequence[Any]:
    if data is not None:
        return op.compute_decomposition(*data, wires=op.wires, **op.hyperparameters)
    try:
        return decomposition(op)
    except DecompositionUndefinedError as error:
        raise KetlearnError(f"{op.name} has neither a decomposition nor a unitary matrix.") from error


def as_numpy(value: Any) -> np.ndarray:
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)


def _angle(value: Any, op: Any) -> Any:
    array = as_numpy(value)
    if array.ndim:
        raise KetlearnError(f"{op.name} has a batch of angles; write the circuit for one row.")
    return array.item()

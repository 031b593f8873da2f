"""The circuit that a device is asked to run, and where on the device it goes."""

from collections.abc import Sequence
from typing import Any

from qiskit.transpiler import Target

from ketlearn.backends.hardware.preparation import add_preparation
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import dependence
from ketlearn.circuit.operations import AMPLITUDES, Operation
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.steps import members
from ketlearn.simulate.density.noisy import Measured
from ketlearn.simulate.structure import axes
from ketlearn.transforms.measurement import measured_terms


def read_and_turned(readout: Measured) -> tuple[list[int], list[int]]:
    """The qubits that are measured, and those of them that may need a change of basis first."""
    if isinstance(readout, Probs):
        return list(readout.qubits or ()), []
    x, z = axes(measured_terms(readout))
    return members(x | z), members(x)


def varying_starts(turns: Circuit) -> list[Operation]:
    return [op for op in turns.operations if _is_varying_start(op)]


def _is_varying_start(op: Operation) -> bool:
    return op.name == AMPLITUDES and bool(dependence(op.angles[0]))


def measuring(turns: Circuit, measured: Sequence[int], turned: Sequence[int], phases: bool) -> Circuit:
    """A circuit from `split_angles`, in gates alone. Classical bit k holds `measured[k]`.

    Its weights are the preparations' angles, the circuit's, then a change of basis for each `turned` qubit.
    """
    circuit = Circuit(turns.n_qubits)
    for op in varying_starts(turns):
        add_preparation(circuit, op.qubits, len(op.angles), phases)
    rest = turns.copy(op for op in turns.operations if not _is_varying_start(op))
    circuit.append(rest, inputs=[0.0] * turns.n_inputs)
    for q in turned:
        about_z, about_y = circuit.weights(2)
        circuit.rz(about_z, q).ry(about_y, q)
    circuit.measured = list(measured)
    return circuit


def working(target: Any) -> Any:
    """The target without its dead links, which Qiskit's router would use like any other.

    A calibration marks a dead gate with an error of 1. A link is also dead if a gate on one of its qubits is.
    """
    broken = {
        frozenset(qubits)
        for name in target.operation_names
        for qubits, properties in target[name].items()
        if qubits and (getattr(properties, "error", None) or 0) >= 1
    }
    links = {qubits for qubits in target.qargs or () if qubits and len(qubits) > 1}
    dead = {link for link in links if broken & {frozenset(link), *(frozenset([q]) for q in link)}}
    if not dead or dead == links:  # with no better link to choose, the run shows what the device does
        return target
    kept = Target(num_qubits=target.num_qubits, dt=target.dt, qubit_properties=target.qubit_properties)
    for name in target.operation_names:
        operation = target.operation_from_name(name)
        places = {qubits: properties for qubits, properties in target[name].items() if qubits not in dead}
        if places:
            kept.add_instruction(operation, None if isinstance(operation, type) else places, name)
    return kept

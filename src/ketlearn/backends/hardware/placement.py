"""The circuit that a device is asked to run, and where on the device it goes."""

from collections.abc import Collection, Sequence
from typing import Any

from qiskit import transpile
from qiskit.transpiler import Target

from ketlearn.backends.hardware.preparation import add_preparation
from ketlearn.backends.hardware.providers import is_ibms, is_ionqs
from ketlearn.circuit import matrices
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import dependence
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, DENSE, EVOLVE, MEASURE, RESET, UNITARY, Operation
from ketlearn.circuit.readouts import Probs, Resolved
from ketlearn.circuit.steps import members
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.simulate.noisy import Measured
from ketlearn.simulate.request import Request
from ketlearn.simulate.structure import axes
from ketlearn.transforms.measurement import measured_terms, refuse_state

FEEDBACK, MEASURING_FEEDBACK = "if_else", "measure_if"


def abilities(device: Any) -> set[str]:
    """Which of MEASURE (before the end), RESET, FEEDBACK and MEASURING_FEEDBACK a device has.

    A target lists no measurement in particular as mid-circuit, but with either of the others it has one.
    IonQ's lists a reset for all machines, though few have it, and IBM's allow only gates in a branch.
    """
    found = {RESET, FEEDBACK}.intersection(device.target.operation_names)
    if FEEDBACK in found and not is_ibms(device):
        found.add(MEASURING_FEEDBACK)
    if FEEDBACK not in found and is_ionqs(device):
        return set()
    return found | {MEASURE} if found else found


def device_request(
    circuit: Circuit, readout: Resolved, able: Collection[str], width: int | None, device: str
) -> Request:
    """`as_it_runs`, for a device that is not simulated: it has no channels, and gives no state."""
    if channel := next((op for op in circuit.operations if op.name == CHANNEL), None):
        raise KetlearnError(
            f"{device} cannot apply a noise channel, but the circuit holds {channel.word} on qubits "
            f"{list(channel.qubits)}. Run it on a Simulator."
        )
    return as_it_runs(Request(circuit, refuse_state(readout)), able, width, device)


def as_it_runs(request: Request, able: Collection[str], width: int | None, device: str) -> Request:
    """The request as a device with these `abilities` and so many qubits takes it: if need be, deferred."""
    circuit, exact = request.circuit, [_exact(op, device) for op in request.circuit.operations]
    request = request.about(circuit.copy(exact), request.readout)
    if width is not None and circuit.n_qubits > width:
        raise LimitError(f"The circuit has {circuit.n_qubits} qubits, but {device} has {width}.")
    needed = {op.name for op in exact if op.name in (MEASURE, RESET)} | {
        MEASURING_FEEDBACK if op.name in (MEASURE, RESET) else FEEDBACK
        for op in exact
        if op.condition is not None
    }
    if not (
        lacking := [words for ability, words in _WORDS.items() if ability in needed and ability not in able]
    ):
        return request
    lacks = f"{device} has no {' or '.join(lacking)}"
    try:
        deferred = request.deferred
    except LimitError as refusal:
        raise LimitError(f"{lacks}, and the circuit cannot be deferred. {refusal}") from None
    if width is not None and deferred.circuit.n_qubits > width:
        raise LimitError(
            f"{lacks}. With its measurements deferred to the end, the circuit needs "
            f"{deferred.circuit.n_qubits} qubits, but there are {width}."
        )
    plain = deferred.circuit.copy()
    plain.n_bits, plain.measured = 0, []
    return deferred.about(plain, deferred.readout)


_WORDS = {
    MEASURE: "mid-circuit measurement",
    RESET: "reset",
    FEEDBACK: "feedback (if_else)",
    MEASURING_FEEDBACK: "measurement or reset within when()",
}


def _exact(op: Operation, device: str) -> Operation:
    """A fixed evolution becomes its matrix, for which Qiskit finds fewer gates."""
    if op.name in DENSE and (obstacle := op.obstacle_to_steps()):
        raise KetlearnError(f"The circuit cannot be put in the gates of {device}: {obstacle}")
    if op.name != EVOLVE or dependence(op.angles[0]):
        return op
    matrix = matrices.exponential(op.angles[0] * op.hamiltonian())
    return op._replace(name=UNITARY, angles=(), word="", matrix=matrix)


def read_and_turned(readout: Measured) -> tuple[list[int], list[int]]:
    """The wires that are read, and those of them that may need a change of basis first."""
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


def transpiled(logical: Any, **options: Any) -> Any:
    """Qiskit's `transpile`, which does not look within branches as it places the qubits or checks their links.

    So those are settled first, on a circuit that takes every branch.
    """
    if logical.has_control_flow_op():
        flat = logical.copy_empty_like()
        for each in logical.data:
            for block in each.operation.blocks if each.is_control_flow() else ():
                flat.barrier(each.qubits)  # or the gates of two branches could cancel
                flat.compose(block, each.qubits, each.clbits, inplace=True)
                flat.barrier(each.qubits)
            if not each.is_control_flow():
                flat.append(each)
        if layout := transpile(flat, **options).layout:
            options["initial_layout"] = layout.initial_index_layout(filter_ancillas=True)
    return transpile(logical, **options)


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

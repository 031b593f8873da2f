"""A circuit in a device's own gates, which are what its calibration describes."""

from typing import Any

from qiskit import transpile
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import Target, TranspilerError

from ketlearn.backends.angles import split_angles
from ketlearn.backends.noise.model import Wiring, gate_name
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import AMPLITUDES, UNITARY, Operation
from ketlearn.circuit.readouts import Observable, Probs, Term
from ketlearn.circuit.steps import mask_of, members
from ketlearn.engine.density.noisy import Measured
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.qiskit.angles import read_angle
from ketlearn.formats.qiskit.writer import to_qiskit


def routed(circuit: Circuit, readout: Measured, wiring: Wiring) -> tuple[Circuit, list[str], Measured]:
    """The native circuit over the same symbols, the name of each of its gates, and its readout."""
    n = circuit.n_qubits
    if n > wiring.n_qubits:
        raise LimitError(
            f"The circuit has {n} qubits, but the noise of {wiring.name} covers {wiring.n_qubits}."
        )
    operations = [op for op in circuit.operations if op.name == AMPLITUDES]
    names = [AMPLITUDES] * len(operations)
    split = split_angles(circuit.copy(op for op in circuit.operations if op.name != AMPLITUDES), False)
    split.circuit.measured = []
    native = _transpiled(to_qiskit(split.circuit), wiring)
    symbols = {parameter: split.angles[parameter.index] for parameter in native.parameters}
    for instruction in native.data:
        name, qubits = (
            gate_name(instruction.name),
            tuple(native.find_bit(q).index for q in instruction.qubits),
        )
        names.append(name)
        if name in GATES:
            operations.append(
                Operation(name, tuple(read_angle(a, symbols) for a in instruction.params), qubits)
            )
        elif instruction.is_parameterized():
            raise KetlearnError(f"The gate {name} of {wiring.name} cannot be simulated with a varying angle.")
        else:
            side = 2 ** len(qubits)  # Qiskit's first qubit is the low bit
            matrix = instruction.matrix.reshape((2,) * 2 * len(qubits)).T.reshape(side, side).T
            operations.append(Operation(UNITARY, (), qubits, matrix=matrix))
    places = native.layout.final_index_layout() if native.layout else list(range(n))
    return circuit.copy(operations), names, _moved(readout, places)


def _moved(readout: Measured, places: list[int]) -> Measured:
    if isinstance(readout, Probs):
        return Probs([places[q] for q in readout.qubits or ()])

    def term(old: Term) -> Term:
        return Term(old.coefficient, *(mask_of(places[q] for q in members(mask)) for mask in old[1:]))

    return tuple(Observable(tuple(map(term, column.terms))) for column in readout)


def _transpiled(logical: Any, wiring: Wiring) -> Any:
    n, standard = logical.num_qubits, get_standard_gate_name_mapping()
    target = Target(num_qubits=n)
    for name, places in wiring.gates:
        if within := [qubits for qubits in places if qubits and max(qubits) < n]:
            target.add_instruction(standard[name], dict.fromkeys(within))
    try:
        return transpile(
            logical, target=target, initial_layout=list(range(n)), optimization_level=0, seed_transpiler=0
        )
    except TranspilerError as error:
        raise KetlearnError(
            f"The circuit cannot be translated for the first {n} of these qubits of {wiring.name}. "
            "Choose connected ones with NoiseModel.from_qiskit(backend, qubits=...)."
        ) from error

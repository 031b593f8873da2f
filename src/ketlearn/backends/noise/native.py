"""A circuit in a device's own gates, which are what its calibration describes."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from math import pi
from typing import Any

from qiskit import transpile
from qiskit.circuit import IfElseOp, Instruction
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import InstructionProperties, Target, TranspilerError

from ketlearn.backends.hardware.placement import measuring, read_and_turned
from ketlearn.backends.noise.rules import Wiring, gate_name
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import AMPLITUDES, UNITARY, Operation
from ketlearn.circuit.readouts import Observable, Probs, Term
from ketlearn.circuit.steps import mask_of, members
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.qiskit.angles import read_angle
from ketlearn.formats.qiskit.writer import to_qiskit
from ketlearn.simulate.density.noisy import Measured
from ketlearn.transforms.angles import split_angles

# Native gates that the gate table lacks, as one of its own up to a global phase.
_STAND_INS: dict[str, Callable[..., tuple[str, tuple[Angle, ...]]]] = {
    "u1": lambda turn: ("phase", (turn,)),
    "u2": lambda last, first: ("u3", (pi / 2, last, first)),
    "r": lambda turn, axis: ("u3", (turn, axis - pi / 2, pi / 2 - axis)),
}


def best_qubits(circuit: Circuit, readout: Measured, wiring: Wiring) -> list[int]:
    """Where `QiskitBackend` would start the circuit's qubits; then any others that it needs to join them."""
    _check_width(circuit, wiring)
    found: dict[str, dict[tuple[int, ...], Any]] = defaultdict(dict)
    for name, qubits, error in wiring.errors:
        found[name][qubits] = InstructionProperties(error=error)
    asked = measuring(split_angles(circuit, False).circuit, *read_and_turned(readout), phases=False)
    try:
        native = transpile(
            to_qiskit(asked), target=_target(wiring.n_qubits, found), optimization_level=2, seed_transpiler=0
        )
    except TranspilerError as error:
        raise KetlearnError(f"The circuit cannot be transpiled for {wiring.name}: {error.message}") from error
    starts = native.layout.initial_index_layout(True) if native.layout else range(circuit.n_qubits)
    used = sorted({native.find_bit(q).index for instruction in native.data for q in instruction.qubits})
    return list(dict.fromkeys([*starts, *used]))


def _check_width(circuit: Circuit, wiring: Wiring) -> None:
    if circuit.n_qubits > wiring.n_qubits:
        raise LimitError(
            f"The circuit has {circuit.n_qubits} qubits, but the noise of {wiring.name} covers {wiring.n_qubits}."
        )


def routed(circuit: Circuit, readout: Measured, wiring: Wiring) -> tuple[Circuit, list[str], Measured]:
    """The native circuit over the same symbols, the name of each of its gates, and its readout."""
    _check_width(circuit, wiring)
    operations = [op for op in circuit.operations if op.name == AMPLITUDES]
    names = [AMPLITUDES] * len(operations)
    split = split_angles(circuit.copy(op for op in circuit.operations if op.name != AMPLITUDES), False)
    split.circuit.measured = []
    native = _transpiled(to_qiskit(split.circuit), wiring)
    symbols = {parameter: split.angles[parameter.index] for parameter in native.parameters}
    for instruction in native.data:
        name = gate_name(instruction.name)
        qubits = tuple(native.find_bit(q).index for q in instruction.qubits)
        names.append(name)
        if name in GATES or name in _STAND_INS:
            angles = tuple(read_angle(a, symbols) for a in instruction.params)
            gate = (name, angles) if name in GATES else _STAND_INS[name](*angles)
            operations.append(Operation(*gate, qubits))
        elif instruction.is_parameterized():
            raise KetlearnError(f"The gate {name} of {wiring.name} cannot be simulated with a varying angle.")
        else:
            side = 2 ** len(qubits)  # Qiskit's first qubit is the low bit
            matrix = instruction.matrix.reshape((2,) * 2 * len(qubits)).T.reshape(side, side).T
            operations.append(Operation(UNITARY, (), qubits, matrix=matrix))
    places = native.layout.final_index_layout() if native.layout else list(range(circuit.n_qubits))
    translated = circuit.copy(operations)
    translated.n_qubits = native.num_qubits
    return translated, names, _moved(readout, places)


def _moved(readout: Measured, places: list[int]) -> Measured:
    if isinstance(readout, Probs):
        return Probs([places[q] for q in readout.qubits or ()])

    def term(old: Term) -> Term:
        return Term(old.coefficient, *(mask_of(places[q] for q in members(mask)) for mask in old[1:]))

    return tuple(Observable(tuple(map(term, column.terms))) for column in readout)


def _target(n_qubits: int, instructions: dict[str, dict[tuple[int, ...], Any]]) -> Any:
    target, standard = Target(num_qubits=n_qubits), get_standard_gate_name_mapping()
    for name, places in instructions.items():
        if () in places:
            target.add_instruction(standard.get(name, IfElseOp), name=name)
        elif places:
            other = Instruction(name, len(next(iter(places))), 0, [])  # never used, but its errors count
            target.add_instruction(standard.get(name, other), places)
    return target


def _transpiled(logical: Any, wiring: Wiring) -> Any:
    """On the circuit's own qubits if their links suffice, and otherwise with the help of the rest."""
    starts = list(range(logical.num_qubits))
    for width in sorted({len(starts), wiring.n_qubits}):
        within = {name: dict.fromkeys(q for q in places if max(q) < width) for name, places in wiring.gates}
        with suppress(TranspilerError):
            target = _target(width, within)
            return transpile(
                logical, target=target, initial_layout=starts, optimization_level=0, seed_transpiler=0
            )
    raise KetlearnError(
        f"The circuit cannot be translated for these qubits of {wiring.name}. Choose ones that are connected "
        "by working links, or leave out qubits= in NoiseModel.from_qiskit."
    )

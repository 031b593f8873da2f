"""A circuit in a device's own gates, which are what its calibration describes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from math import pi
from typing import Any

from qiskit.circuit import Barrier, IfElseOp, Instruction
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import InstructionProperties, Target, TranspilerError

from ketlearn.backends.hardware.placement import FEEDBACK, as_it_runs, measuring, read_and_turned, transpiled
from ketlearn.backends.noise.rules import Wiring, gate_name
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT, Condition, bit_on
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, MEASURE, RESET, UNITARY, Operation
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.builder import Builder
from ketlearn.formats.qiskit.angles import read_angle
from ketlearn.formats.qiskit.classical import Memory
from ketlearn.formats.qiskit.instructions import write_instruction
from ketlearn.formats.qiskit.writer import to_qiskit
from ketlearn.simulate.noisy import Measured
from ketlearn.simulate.request import Request
from ketlearn.transforms.angles import split_angles
from ketlearn.transforms.measurement import refuse_state

# Native gates that the gate table lacks, as one of its own up to a global phase.
_STAND_INS: dict[str, Callable[..., tuple[str, tuple[Angle, ...]]]] = {
    "u1": lambda turn: ("phase", (turn,)),
    "u2": lambda last, first: ("u3", (pi / 2, last, first)),
    "r": lambda turn, axis: ("u3", (turn, axis - pi / 2, pi / 2 - axis)),
}


def best_qubits(circuit: Circuit, readout: Measured, wiring: Wiring) -> list[int]:
    """Where `QiskitBackend` would start the circuit's qubits; then any others that it needs to join them."""
    circuit, readout = _as_it_runs(circuit, readout, wiring)
    circuit = circuit.copy(op for op in circuit.operations if op.name != CHANNEL)
    asked = measuring(split_angles(circuit, False).circuit, *read_and_turned(readout), phases=False)
    return as_sent(asked, wiring)[1]


def as_sent(circuit: Circuit, wiring: Wiring, **options: Any) -> tuple[Any, list[int]]:
    """A circuit from `measuring`, transpiled as `QiskitBackend` does by default; and its `best_qubits`."""
    found: dict[str, dict[tuple[int, ...], Any]] = defaultdict(dict)
    for name, qubits, error in wiring.errors:
        found[name][qubits] = InstructionProperties(error=error)
    options |= {"target": _target(wiring.n_qubits, found), "optimization_level": 2, "seed_transpiler": 0}
    try:
        native = transpiled(to_qiskit(circuit), **options)
    except TranspilerError as error:
        raise KetlearnError(f"The circuit cannot be transpiled for {wiring.name}: {error.message}") from error
    starts = native.layout.initial_index_layout(True) if native.layout else range(circuit.n_qubits)
    used = sorted({native.find_bit(q).index for instruction in native.data for q in instruction.qubits})
    return native, list(dict.fromkeys([*starts, *used]))


def _as_it_runs(circuit: Circuit, readout: Measured, wiring: Wiring) -> tuple[Circuit, Measured]:
    if circuit.n_qubits > wiring.n_qubits:
        raise LimitError(
            f"The circuit has {circuit.n_qubits} qubits, but the noise of {wiring.name} covers {wiring.n_qubits}."
        )
    able = [name for name, _ in wiring.gates]
    request = as_it_runs(Request(circuit, readout), able, wiring.n_qubits, wiring.name)
    return request.circuit, refuse_state(request.readout)


def routed(circuit: Circuit, readout: Measured, wiring: Wiring) -> tuple[Circuit, list[str], Measured]:
    """The native circuit over the same symbols, the name of each of its operations, and its readout."""
    circuit, readout = _as_it_runs(circuit, readout, wiring)
    starts = [op for op in circuit.operations if op.name == AMPLITUDES]
    rest, channels = _set_aside(circuit.copy(op for op in circuit.operations if op.name != AMPLITUDES))
    split = split_angles(rest, False)
    split.circuit.measured = []
    native = _on_fewest_qubits(to_qiskit(split.circuit, _instruction), wiring)
    reader = NativeReader(
        {parameter: split.angles[parameter.index] for parameter in native.parameters},
        channels,
        wiring.name,
        circuit.n_bits,
    )
    reader.add(native, range(native.num_qubits), range(native.num_clbits), None)
    ends = native.layout.final_index_layout() if native.layout else range(circuit.n_qubits)
    places = dict(enumerate(ends)) | {FIRST_BIT + k: bit.bit for k, bit in enumerate(reader.memory.bits)}
    translated = circuit.copy(starts + reader.operations)
    translated.n_qubits = native.num_qubits
    return translated, [AMPLITUDES] * len(starts) + reader.names, moved(readout, places)


def _set_aside(circuit: Circuit) -> tuple[Circuit, list[Operation]]:
    """The circuit with only its number in place of each channel, and the channels."""
    numbers = count()
    marked = (
        op._replace(angles=(), word=str(next(numbers))) if op.name == CHANNEL else op
        for op in circuit.operations
    )
    return circuit.copy(marked), [op for op in circuit.operations if op.name == CHANNEL]


def _instruction(op: Operation) -> tuple[Any, Sequence[int]]:
    """A channel goes through the transpiler as a barrier, which needs no link and follows its qubits."""
    return (
        (Barrier(len(op.qubits), label=op.word), op.qubits) if op.name == CHANNEL else write_instruction(op)
    )


class NativeReader:
    """A transpiled circuit as `operations`, one for each instruction, with the `names` that rules know them by."""

    def __init__(
        self, symbols: dict[Any, Angle], channels: list[Operation], device: str, n_bits: int
    ) -> None:
        self.symbols, self.channels, self.device = symbols, channels, device
        self.memory, self.new_bits = Memory(Builder(), [False] * n_bits), count(FIRST_BIT)
        self.operations: list[Operation] = []
        self.names: list[str] = []

    def add(
        self, native: Any, qubits: Sequence[int], clbits: Sequence[int], condition: Condition | None
    ) -> None:
        places = dict(zip([*native.qubits, *native.clbits], [*qubits, *clbits], strict=True))
        for each in native.data:
            qubits, clbits = (tuple(places[wire] for wire in own) for own in (each.qubits, each.clbits))
            if each.is_control_flow():
                holds = self.memory.condition(each.operation.condition, places)
                for block, own in zip(each.operation.blocks, (holds, ~holds), strict=False):
                    self.add(block, qubits, clbits, own)
            elif each.name != "barrier" or (each.label or "").isdecimal():
                name = CHANNEL if each.name == "barrier" else gate_name(each.name)
                self.names.append(name)
                self.operations.append(
                    self._operation(name, each, qubits, clbits)._replace(condition=condition)
                )

    def _operation(self, name: str, each: Any, qubits: tuple[int, ...], clbits: Sequence[int]) -> Operation:
        if name == CHANNEL:
            return self.channels[int(each.label)]._replace(qubits=qubits)
        if name == MEASURE:  # the transpiler may have changed their order
            self.memory.bits[clbits[0]] = bit_on(bit := next(self.new_bits))
            return Operation(MEASURE, (), qubits, bit=bit)
        if name in GATES or name in _STAND_INS or name == RESET:
            angles = tuple(read_angle(angle, self.symbols) for angle in each.params)
            return Operation(*(_STAND_INS[name](*angles) if name in _STAND_INS else (name, angles)), qubits)
        if each.is_parameterized():
            raise KetlearnError(f"The gate {name} of {self.device} cannot be simulated with a varying angle.")
        side = 2 ** len(qubits)  # Qiskit's first qubit is the low bit
        matrix = each.matrix.reshape((2,) * 2 * len(qubits)).T.reshape(side, side).T
        return Operation(UNITARY, (), qubits, matrix=matrix)


def moved(readout: Measured, places: Mapping[int, int]) -> Measured:
    """The same readout on other wires."""
    if isinstance(readout, Probs):
        return Probs.on(places[q] for q in readout.qubits or ())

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


def _on_fewest_qubits(logical: Any, wiring: Wiring) -> Any:
    """On the circuit's own qubits if their links suffice, and otherwise with the help of the rest."""
    starts = list(range(logical.num_qubits))
    for width in sorted({len(starts), wiring.n_qubits}):
        each = [(q,) for q in range(width)]
        within = {name: dict.fromkeys(q for q in places if max(q) < width) for name, places in wiring.gates}
        if not {MEASURE, RESET, FEEDBACK}.isdisjoint(logical.count_ops()):
            within |= {MEASURE: dict.fromkeys(each), RESET: dict.fromkeys(each), FEEDBACK: {(): None}}
        with suppress(TranspilerError):
            target = _target(width, within)
            return transpiled(
                logical, target=target, initial_layout=starts, optimization_level=0, seed_transpiler=0
            )
    raise KetlearnError(
        f"The circuit cannot be translated for these qubits of {wiring.name}. Choose ones that are connected "
        "by working links, or leave out qubits= in NoiseModel.from_qiskit."
    )

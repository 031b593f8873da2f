"""Writing a Qiskit circuit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any

from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit

from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.expressions import INPUT, WEIGHT
from ketlearn.circuit.operations import MEASURE, Operation, angles_of, with_angles
from ketlearn.formats.qiskit.angles import write_angles
from ketlearn.formats.qiskit.classical import write_condition
from ketlearn.formats.qiskit.instructions import in_qiskits_gates, write_instruction
from ketlearn.formats.qiskit.ordering import METADATA_KEY

Writer = Callable[[Operation], tuple[Any, Sequence[int]]]


def to_qiskit(circuit: Circuit, instruction: Writer = write_instruction) -> QuantumCircuit:
    """A Qiskit circuit with one `ParameterVector` (flat) or `Parameter` for each block of symbols.

    `qc.parameters` sorts by name; `qc.metadata["ketlearn"]` lists the inputs and the weights in order.
    Classical bit k holds `classical_wires(circuit)[k]`.
    """
    operations = in_qiskits_gates(circuit)
    shapes: dict[str, dict[str, list[int]]] = {"inputs": {}, "weights": {}}
    parameters = {
        INPUT: _declare(circuit.input_blocks, shapes["inputs"], shapes["weights"]),
        WEIGHT: _declare(circuit.weight_blocks, shapes["weights"], shapes["inputs"]),
    }
    angles = write_angles(angles_of(operations), lambda s: parameters[s.op][s.index])
    wires = classical_wires(circuit)
    qc = QuantumCircuit(circuit.n_qubits, len(wires), metadata={METADATA_KEY: shapes})
    clbits = dict(zip(wires, qc.clbits, strict=True))
    runs = groupby(with_angles(operations, angles), lambda op: op.condition)
    opposite = otherwise = None
    for condition, run in runs:
        if condition is None:
            block: Any = nullcontext()
        else:
            block = otherwise if condition == opposite else qc.if_test(write_condition(condition, clbits))
        with block as otherwise:
            _append(qc, run, clbits, instruction)
        opposite = None if condition is None or otherwise is None else ~condition
    for wire in circuit.measured:
        if wire < FIRST_BIT:
            qc.measure(wire, clbits[wire])
    return qc


def classical_wires(circuit: Circuit) -> list[int]:
    """What the circuit lists as `measured`, then its other bits."""
    return list(dict.fromkeys([*circuit.measured, *range(FIRST_BIT, FIRST_BIT + circuit.n_bits)]))


def _append(
    qc: QuantumCircuit, operations: Iterable[Operation], clbits: Mapping[Any, Any], instruction: Writer
) -> None:
    for op in operations:
        if op.name == "gphase":
            qc.global_phase += op.angles[0]
        elif op.name == MEASURE:
            qc.measure(op.qubits[0], clbits[op.bit])
        else:
            qc.append(*instruction(op), copy=False)


def _declare(
    blocks: Sequence[Block], shapes: dict[str, list[int]], others: dict[str, Any]
) -> list[Parameter]:
    """Neighbouring blocks of one name are one vector; any other repeat of a name gets a suffix."""
    parameters: list[Parameter] = []
    for wanted, run in groupby(blocks, lambda block: block.name):
        group, name = list(run), wanted
        while name in shapes or name in others:
            name += "_"
        size = sum(block.size for block in group)
        shapes[name] = list(group[0].shape) if len(group) == 1 else [size]
        parameters += ParameterVector(name, size) if shapes[name] else [Parameter(name)]
    return parameters

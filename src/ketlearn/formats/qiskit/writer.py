"""Writing a Qiskit circuit."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.circuit.library import UnitaryGate, get_standard_gate_name_mapping

from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.expressions import INPUT, WEIGHT
from ketlearn.circuit.gates import GATES, gates_by_name
from ketlearn.circuit.operations import UNITARY, angles_of, with_angles
from ketlearn.formats.lowering import lower
from ketlearn.formats.qiskit.angles import write_angles
from ketlearn.formats.qiskit.ordering import METADATA_KEY

STANDARD_GATES = {name: gate.base_class for name, gate in get_standard_gate_name_mapping().items()}
_CONTROLLABLE = ("x", "phase")  # Qiskit has these with any number of controls, even of a free parameter


def to_qiskit(circuit: Circuit) -> QuantumCircuit:
    """A Qiskit circuit with one `ParameterVector` (flat) or `Parameter` for each block of symbols.

    `qc.parameters` sorts by name; `qc.metadata["ketlearn"]` lists the inputs and the weights in order.
    The k-th measured qubit goes to classical bit k.
    """
    names = [UNITARY, *(gate.name for gate in gates_by_name("qiskit").values())]
    operations = lower(circuit, names, _CONTROLLABLE).operations
    shapes: dict[str, dict[str, list[int]]] = {"inputs": {}, "weights": {}}
    parameters = {
        INPUT: _declare(circuit.input_blocks, shapes["inputs"], shapes["weights"]),
        WEIGHT: _declare(circuit.weight_blocks, shapes["weights"], shapes["inputs"]),
    }
    angles = write_angles(angles_of(operations), lambda s: parameters[s.op][s.index])
    qc = QuantumCircuit(circuit.n_qubits, len(circuit.measured), metadata={METADATA_KEY: shapes})
    for op in with_angles(operations, angles):
        if op.name == UNITARY:
            qc.append(UnitaryGate(op.matrix), op.qubits[::-1])
        elif op.name == "gphase":
            qc.global_phase += op.angles[0]
        else:
            gate = STANDARD_GATES[GATES[op.name].formats["qiskit"]](*op.angles)
            gate = gate.control(len(op.controls), annotated=False) if op.controls else gate
            qc.append(gate, op.controls + op.qubits, copy=False)
    for bit, q in enumerate(circuit.measured):
        qc.measure(q, bit)
    return qc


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

"""Reading a Qiskit circuit."""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from math import prod
from typing import Any

from qiskit import transpile
from qiskit.circuit import (
    AnnotatedOperation,
    BoxOp,
    ControlFlowOp,
    ControlledGate,
    ControlModifier,
    ForLoopOp,
    InverseModifier,
    Parameter,
    QuantumCircuit,
)
from qiskit.circuit.library import UGate, UnitaryGate
from qiskit.exceptions import QiskitError

from ketlearn.circuit import checks, matrices
from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.gates import gates_by_name
from ketlearn.circuit.operations import UNITARY, Operation
from ketlearn.errors import KetlearnError
from ketlearn.formats.builder import STEPS_PER_GATE, Builder
from ketlearn.formats.modifiers import controlled, inverted, powered
from ketlearn.formats.qiskit.angles import read_angle
from ketlearn.formats.qiskit.ordering import METADATA_KEY, arrange
from ketlearn.formats.qiskit.writer import STANDARD_GATES
from ketlearn.formats.source import Source

_GATE_NAMES = {name: gate.name for name, gate in gates_by_name("qiskit").items()}


def from_qiskit(qc: QuantumCircuit, inputs: Any = None, weights: Any = None) -> Circuit:
    """The work of `ketlearn.from_qiskit`, which describes the arguments."""
    if not isinstance(qc, QuantumCircuit):
        raise KetlearnError(f"Expected a Qiskit QuantumCircuit, not {type(qc).__name__}.")
    if not qc.num_qubits:
        raise KetlearnError("The Qiskit circuit has no qubits.")
    features, trained = arrange(qc, inputs, weights)
    builder, symbols = Builder(), {}
    for group in features + trained:
        parameter = builder.parameters.declare(group.name, group.length is not None)
        if group.length:  # elements that no gate uses keep their place
            builder.parameters.symbol(parameter, group.length - 1)
        symbols.update({p: builder.parameters.symbol(parameter, k) for k, p in group.members.items()})
    builder.spend(-STEPS_PER_GATE * len(qc.data))  # only expansion counts towards the limit
    _QiskitReader(builder, dict(symbols)).circuit(qc, builder.allocate(qc.num_qubits))
    circuit = builder.finish(Source(""), [group.name for group in features])

    shapes = (qc.metadata or {}).get(METADATA_KEY, {}).get("weights", {})
    for k, block in enumerate(circuit.weight_blocks):
        if block.name in shapes and prod(shapes[block.name]) == block.size:
            circuit.weight_blocks[k] = Block(block.name, tuple(shapes[block.name]))
    return circuit


class _QiskitReader:
    def __init__(self, builder: Builder, symbols: MutableMapping[Parameter, Angle]) -> None:
        self.builder, self.symbols = builder, symbols

    def circuit(self, qc: QuantumCircuit, qubits: Sequence[int]) -> None:
        places = dict(zip(qc.qubits, qubits, strict=True))
        for instruction in qc.data:
            self.instruction(instruction.operation, tuple(places[q] for q in instruction.qubits))
        phase = read_angle(qc.global_phase, self.symbols)
        if not isinstance(phase, float) or phase:
            self.builder.add([Operation("gphase", (phase,), ())])

    def instruction(self, op: Any, qubits: tuple[int, ...]) -> None:
        builder = self.builder
        # Anyone may call their own gate "h"; an open control changes the name.
        name = op.name if getattr(op, "base_class", None) is STANDARD_GATES.get(op.name, op) else None
        if name in _GATE_NAMES:
            angles = tuple(read_angle(p, self.symbols) for p in op.params)
            builder.add([Operation(_GATE_NAMES[name], angles, qubits)])
        elif name == "measure":
            builder.measure(qubits)
        elif name == "reset":
            builder.reset(qubits)
        elif name in ("id", "delay") or op.name == "barrier":
            pass
        elif isinstance(op, UnitaryGate) and len(qubits) <= checks.MOST_MATRIX_QUBITS:
            matrix = matrices.unitary(op.to_matrix(), len(qubits))
            builder.add([Operation(UNITARY, (), qubits[::-1], matrix=matrix)])
        elif isinstance(op, ControlledGate) and _is_plainly_controlled(op):
            self._modified(op.base_gate, [ControlModifier(op.num_ctrl_qubits, op.ctrl_state)], qubits)
        elif isinstance(op, AnnotatedOperation):
            self._modified(op.base_op, op.modifiers, qubits)
        elif isinstance(op, ControlFlowOp):
            self._control_flow(op, qubits)
        else:
            builder.call(lambda: self.circuit(_decomposed(op), qubits))

    def _modified(self, base: Any, modifiers: Sequence[Any], qubits: tuple[int, ...]) -> None:
        """Each modifier wraps those before it, so the last one's controls are the first qubits."""
        free = len(qubits) - base.num_qubits
        operations = self.builder.capture(lambda: self.instruction(base, qubits[free:]))
        for modifier in modifiers:
            if isinstance(modifier, ControlModifier):
                count, free = modifier.num_ctrl_qubits, free - modifier.num_ctrl_qubits
                fire_on = [modifier.ctrl_state >> k & 1 for k in range(count)]
                operations = list(controlled(operations, qubits[free : free + count], fire_on))
            elif isinstance(modifier, InverseModifier):
                operations = inverted(operations)
            else:
                operations = powered(operations, modifier.power, self.builder)
        self.builder.add(operations)

    def _control_flow(self, op: ControlFlowOp, qubits: tuple[int, ...]) -> None:
        if isinstance(op, BoxOp):
            self.circuit(op.body, qubits)
            return
        if not isinstance(op, ForLoopOp) or not isinstance(op.params[0], (range, tuple)):
            raise KetlearnError(f"{op.name} depends on classical bits, so this is not a fixed circuit.")
        indices, counter, body = op.params
        for index in indices:
            self.builder.spend(STEPS_PER_GATE)
            _QiskitReader(self.builder, ChainMap({counter: float(index)}, self.symbols)).circuit(body, qubits)


def _is_plainly_controlled(op: ControlledGate) -> bool:
    """Whether `base_gate` tells all. It may lack spare qubits, the phase of CU, or values bound since."""
    base = op.base_gate
    known = isinstance(base, UnitaryGate) or base.base_class is STANDARD_GATES.get(base.name)
    return known and not isinstance(base, UGate) and op.num_qubits == op.num_ctrl_qubits + base.num_qubits


def _decomposed(op: Any) -> QuantumCircuit:
    """A gate's definition or, for one that is only described (a Clifford, a permutation), its synthesis."""
    if getattr(op, "definition", None) is not None:
        return op.definition
    try:
        alone = QuantumCircuit(op.num_qubits)
        alone.append(op, alone.qubits)
        synthesised = transpile(
            alone, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False
        )
    except QiskitError as error:
        raise KetlearnError(f"Qiskit has no decomposition of {op.name} into gates.") from error
    if op.name in synthesised.count_ops():
        raise KetlearnError(f"{op.name} is not a gate, so this is not a fixed circuit.")
    return synthesised

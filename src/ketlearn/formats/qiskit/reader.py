"""Reading a Qiskit circuit."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from functools import partial
from math import prod
from typing import Any

from qiskit import transpile
from qiskit.circuit import (
    CASE_DEFAULT,
    AnnotatedOperation,
    BoxOp,
    BreakLoopOp,
    ContinueLoopOp,
    ControlFlowOp,
    ControlledGate,
    ControlModifier,
    ForLoopOp,
    Gate,
    IfElseOp,
    InverseModifier,
    Parameter,
    QuantumCircuit,
    Store,
    SwitchCaseOp,
    WhileLoopOp,
)
from qiskit.circuit.library import UGate, UnitaryGate
from qiskit.exceptions import QiskitError

from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.conditions import ALWAYS, NEVER, Condition
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.operations import Operation
from ketlearn.errors import KetlearnError
from ketlearn.formats.builder import STEPS_PER_GATE, Builder
from ketlearn.formats.modifiers import controlled, inverted, powered
from ketlearn.formats.outcomes import Bit, as_bit, as_condition, is_measured
from ketlearn.formats.qiskit.angles import read_angle
from ketlearn.formats.qiskit.classical import Memory
from ketlearn.formats.qiskit.instructions import STANDARD_GATES, read_operations, unitary
from ketlearn.formats.qiskit.ordering import METADATA_KEY, arrange
from ketlearn.formats.source import Source

_ENDLESS = (
    "A while_loop that a measurement ends has no bound on its gates. "
    "Use a for_loop with the most passes that you allow, and break_loop."
)


def from_qiskit(qc: QuantumCircuit, inputs: Any = None, weights: Any = None) -> Circuit:
    """The work of `ketlearn.from_qiskit`, which describes the arguments."""
    if not isinstance(qc, QuantumCircuit):
        raise KetlearnError(f"Expected a Qiskit QuantumCircuit, not {type(qc).__name__}.")
    if not qc.num_qubits:
        raise KetlearnError("The Qiskit circuit has no qubits.")
    if unknown := [each.name for each in (*qc.iter_input_vars(), *qc.iter_captured_vars())]:
        raise KetlearnError(
            f"The classical variable {unknown[0]} has no value; use a Parameter for an input."
        )
    features, trained = arrange(qc, inputs, weights)
    builder, symbols = Builder(), {}
    for group in features + trained:
        parameter = builder.parameters.declare(group.name, group.length is not None)
        if group.length:  # elements that no gate uses keep their place
            builder.parameters.symbol(parameter, group.length - 1)
        symbols.update({p: builder.parameters.symbol(parameter, k) for k, p in group.members.items()})
    builder.spend(-STEPS_PER_GATE * len(qc.data))  # only expansion counts towards the limit
    memory = Memory(builder, [False] * qc.num_clbits)
    reader = _QiskitReader(builder, dict(symbols), memory)
    reader.circuit(qc, builder.allocate(qc.num_qubits), range(qc.num_clbits))
    circuit = builder.finish(Source(""), [group.name for group in features], memory.bits)

    shapes = (qc.metadata or {}).get(METADATA_KEY, {}).get("weights", {})
    for k, block in enumerate(circuit.weight_blocks):
        if block.name in shapes and prod(shapes[block.name]) == block.size:
            circuit.weight_blocks[k] = Block(block.name, tuple(shapes[block.name]))
    return circuit


class _QiskitReader:
    """For the whole program, or one pass through a loop. `left` says where a statement has cut that short."""

    def __init__(self, builder: Builder, symbols: MutableMapping[Parameter, Angle], memory: Memory) -> None:
        self.builder, self.symbols, self.memory = builder, symbols, memory
        self.left: dict[str, Bit] = {"break_loop": False, "continue_loop": False}

    def circuit(self, qc: QuantumCircuit, qubits: Sequence[int], clbits: Sequence[int] = ()) -> None:
        places = dict(zip([*qc.qubits, *qc.clbits], [*qubits, *clbits], strict=True))
        self.memory.declare(qc.iter_declared_vars())
        for each in qc.data:
            on, into = (tuple(places[wire] for wire in own) for own in (each.qubits, each.clbits))
            self._unless(self.left.values(), partial(self.instruction, each.operation, on, into, places))
        phase = read_angle(qc.global_phase, self.symbols)
        if not isinstance(phase, float) or phase:
            self.builder.add([Operation("gphase", (phase,), ())])

    def _unless(self, reasons: Iterable[Bit], body: Callable[[], None]) -> None:
        going = ALWAYS
        for reason in reasons:
            going = going if reason is False else going & as_condition(as_bit(~as_condition(reason)))
        if going is ALWAYS:
            body()
        else:
            self._branches([(going, body)])

    def _branches(self, arms: Iterable[tuple[Condition, Callable[[], None]]]) -> None:
        possible = [(bit, body) for condition, body in arms if (bit := as_bit(condition)) is not False]
        if possible and possible[0][0] is True:
            possible[0][1]()
        else:
            self.builder.branches((as_condition(bit), body) for bit, body in possible)

    def instruction(
        self, op: Any, qubits: tuple[int, ...], clbits: tuple[int, ...] = (), places: Any = None
    ) -> None:
        """`places` has the position of each classical bit of the circuit that holds it."""
        builder = self.builder
        # Anyone may call their own gate "h"; an open control changes the name.
        name = op.name if getattr(op, "base_class", None) is STANDARD_GATES.get(op.name, op) else None
        if (operations := read_operations(op, name, qubits, self.symbols, builder)) is not None:
            builder.add(operations)
        elif name == "measure":
            builder.write(self.memory.bits, clbits[0], *builder.measure(qubits))
        elif name == "reset":
            builder.reset(qubits)
        elif name in ("id", "delay") or op.name == "barrier":
            pass
        elif isinstance(op, ControlledGate) and _is_plainly_controlled(op):
            self._modified(op.base_gate, [ControlModifier(op.num_ctrl_qubits, op.ctrl_state)], qubits)
        elif isinstance(op, AnnotatedOperation):
            self._modified(op.base_op, op.modifiers, qubits)
        elif isinstance(op, Store):
            self.memory.store(op.lvalue, self.memory.value(op.rvalue, places), places)
        elif isinstance(op, BreakLoopOp | ContinueLoopOp):
            builder.write(self.left, op.name, True)
        elif isinstance(op, ControlFlowOp):
            builder.call(lambda: self._control_flow(op, qubits, clbits, places))
        elif (definition := _decomposed(op)) is not None:
            builder.call(lambda: self.circuit(definition, qubits, clbits))
        elif isinstance(op, Gate) and hasattr(op, "__array__") and not op.is_parameterized():
            builder.add([unitary(op, qubits)])
        else:
            raise KetlearnError(f"Qiskit has no decomposition of {op.name} into gates.")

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

    def _control_flow(self, op: Any, qubits: Sequence[int], clbits: Sequence[int], places: Any) -> None:
        blocks = [partial(self.circuit, block, qubits, clbits) for block in op.blocks]
        if isinstance(op, BoxOp):
            blocks[0]()
        elif isinstance(op, IfElseOp):
            holds = self.memory.condition(op.condition, places)
            self._branches(zip((holds, ~holds), blocks, strict=False))
        elif isinstance(op, SwitchCaseOp):
            arms, taken = [], NEVER
            for values, _ in op.cases_specifier():
                before = taken
                for value in values:
                    is_rest = value is CASE_DEFAULT
                    taken = ALWAYS if is_rest else taken ^ self.memory.condition((op.target, value), places)
                arms.append(before ^ taken)
            self._branches(zip(arms, blocks, strict=True))
        elif isinstance(op, ForLoopOp | WhileLoopOp):
            self._loop(op, qubits, clbits, places)
        else:
            raise KetlearnError(f"ketlearn does not read Qiskit's {op.name}.")

    def _loop(self, op: Any, qubits: Sequence[int], clbits: Sequence[int], places: Any) -> None:
        counter = op.params[1] if isinstance(op, ForLoopOp) else None
        ended: Bit = False
        for index in self._passes(op, places):
            self.builder.spend(STEPS_PER_GATE)
            once = _QiskitReader(self.builder, ChainMap({counter: float(index)}, self.symbols), self.memory)
            self.memory.variables[counter] = index
            self._unless([ended], partial(once.circuit, op.blocks[0], qubits, clbits))
            ended = as_bit(as_condition(ended) ^ as_condition(once.left["break_loop"]))
            if ended is True:
                break
            if isinstance(op, WhileLoopOp) and is_measured(ended):
                raise KetlearnError(_ENDLESS)

    def _passes(self, op: Any, places: Any) -> Iterable[int]:
        if isinstance(op, ForLoopOp):
            yield from op.params[0]
            return
        while (going := as_bit(self.memory.condition(op.condition, places))) is not False:
            if going is not True:
                raise KetlearnError(_ENDLESS)
            yield 0


def _is_plainly_controlled(op: ControlledGate) -> bool:
    """Whether `base_gate` tells all. It may lack spare qubits, the phase of CU, or values bound since."""
    base = op.base_gate
    known = isinstance(base, UnitaryGate) or base.base_class is STANDARD_GATES.get(base.name)
    return known and not isinstance(base, UGate) and op.num_qubits == op.num_ctrl_qubits + base.num_qubits


def _decomposed(op: Any) -> QuantumCircuit | None:
    """A gate's definition or, for one that is only described (a Clifford, a permutation), its synthesis."""
    try:
        if (definition := getattr(op, "definition", None)) is not None:
            return definition
    except Exception as error:  # each class defines itself, and fails in its own way
        raise KetlearnError(f"Qiskit cannot define {op.name} in gates: {error}") from error
    try:
        alone = QuantumCircuit(op.num_qubits, op.num_clbits)
        alone.append(op, alone.qubits, alone.clbits)
        synthesised = transpile(
            alone, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False
        )
    except QiskitError:
        return None
    return None if op.name in synthesised.count_ops() else synthesised

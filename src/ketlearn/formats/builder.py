"""What every reader builds its circuit with: the limits, and the branches that measurements steer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from ketlearn.circuit import checks
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import ALWAYS, FIRST_BIT, NEVER, Condition, bit_on
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.gates import GATES, gates_by_name
from ketlearn.circuit.operations import AMPLITUDES, MEASURE, NOT_UNITARY, RESET, Operation, rebound
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats import outcomes
from ketlearn.formats.lowering import preparation
from ketlearn.formats.measurements import with_results
from ketlearn.formats.outcomes import Bit, Outcome, as_bit, as_condition, is_measured
from ketlearn.formats.parameters import InputNames, Parameters
from ketlearn.formats.source import Source
from ketlearn.formats.values import Array, as_bool

T = TypeVar("T")
_Journal = dict[tuple[int, Any], tuple[Any, Any, Any]]  # what a branch overwrote: cells, key and old value

MOST_STEPS = 2_500_000
STEPS_PER_CHARACTER = 4  # so that a program without loops or calls never runs out
STEPS_PER_GATE = 5
EARNING_GATES, STEPS_EARNED = 100_000, 25  # a loop that yields gates may run longer than one that does not
MOST_CALL_DEPTH = 1000
_CALLS_PER_STACK, _STEPS_PER_STACK = 20, 200


class Definition(NamedTuple):
    """A gate as a program sees it. `expand(angles, qubits)` gives its operations."""

    n_angles: int
    n_qubits: int
    expand: Callable[[tuple[Angle, ...], tuple[int, ...]], list[Operation]]

    def check(self, name: str, n_angles: int, n_qubits: int, n_controls: int = 0) -> None:
        if (n_angles, n_qubits) != (self.n_angles, self.n_qubits + n_controls):
            raise KetlearnError(
                f"{name} takes {self.n_angles} angle(s) and {self.n_qubits + n_controls} qubit(s) here, "
                f"not {n_angles} and {n_qubits}."
            )


def table_gate(name: str, *fixed: float, n_controls: int = 0) -> Definition:
    """A gate of the table, with its first angles `fixed`, behind `n_controls` control qubits."""
    return Definition(
        GATES[name].n_angles - len(fixed),
        GATES[name].n_qubits + n_controls,
        lambda angles, q: [Operation(name, fixed + angles, q[n_controls:], q[:n_controls])],
    )


def table_gates(language: str) -> dict[str, Definition]:
    """The table's gates under a format's names."""
    return {name: table_gate(gate.name) for name, gate in gates_by_name(language).items()}


class Builder:
    """Collects a program's operations and measurements while it runs.

    It `is_dynamic` once anything depends on a measurement, or a used qubit is reset.
    """

    def __init__(self) -> None:
        self.parameters = Parameters()
        self.n_qubits = 0
        self.is_dynamic = False
        self._operations: list[Operation] = []
        self._measured: dict[int, None] = {}
        self._bits: dict[int, Condition] = {}  # each measurement's wire, and where it acts
        self._condition = ALWAYS
        self._journal: _Journal | None = None
        self._used: set[int] = set()
        self._steps_left = MOST_STEPS
        self._call_depth = self._captures = 0

    @property
    def is_steered(self) -> bool:
        """Whether measurements decide if the program gets to where it is now."""
        return self._condition is not ALWAYS

    def allow_for(self, source: Source) -> None:
        self._steps_left += STEPS_PER_CHARACTER * len(source.text)

    def spend(self, steps: int) -> None:
        """Count work before it is done."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise LimitError(
                f"Unrolling the program takes more than the limit of {MOST_STEPS:,} steps. "
                "Is a loop endless, or a size huge?"
            )

    def call(self, body: Callable[[], T]) -> T:
        """Run a procedure's body one level deeper."""
        if self._call_depth >= MOST_CALL_DEPTH:
            raise LimitError(f"Calls may nest {MOST_CALL_DEPTH:,} deep at most. Is the recursion endless?")
        self._call_depth += 1
        try:
            if self._call_depth % _CALLS_PER_STACK:
                return body()
            # A new thread has a new stack; raising Python's recursion limit would affect the whole process.
            self.spend(_STEPS_PER_STACK)
            with ThreadPoolExecutor(1) as fresh_stack:
                return fresh_stack.submit(body).result()
        finally:
            self._call_depth -= 1

    def allocate(self, count: int) -> range:
        """The next `count` qubits."""
        first = self.n_qubits
        self.reach(first + count - 1)
        return range(first, first + count)

    def reach(self, qubit: int) -> int:
        """Widen the circuit to hold a numbered qubit."""
        if qubit >= checks.MOST_QUBITS:
            raise LimitError(f"A circuit may have {checks.MOST_QUBITS:,} qubits at most.")
        self.n_qubits = max(self.n_qubits, qubit + 1)
        return qubit

    def add(self, operations: Iterable[Operation]) -> None:
        for op in operations:
            qubits = op.controls + op.qubits
            self.spend(STEPS_PER_GATE + len(op.controls))
            require_distinct(qubits)
            if op.name in NOT_UNITARY:
                self._require_plain(f"A {op.name}")
            if op.name == AMPLITUDES and (self.is_steered or not self._used.isdisjoint(qubits)):
                self.add(preparation(op))
            else:
                if not self._captures and len(self._operations) < EARNING_GATES:
                    self._steps_left += STEPS_EARNED
                self.is_dynamic |= not self._measured.keys().isdisjoint(qubits)
                self._append(op)

    def _append(self, op: Operation) -> None:
        if self.is_steered:
            with self.when(ALWAYS if op.condition is None else op.condition):
                if not self._condition.cases:
                    return
                op = op._replace(condition=self._condition)
        if len(self._operations) >= checks.MOST_OPERATIONS:
            raise LimitError(f"A circuit may have {checks.MOST_OPERATIONS:,} gates at most.")
        self.is_dynamic |= op.condition is not None
        self._used.update(op.controls, op.qubits)
        self._operations.append(op)

    def capture(self, body: Callable[[], Any]) -> list[Operation]:
        """The operations that `body` adds, kept out of the circuit so that they can be modified."""
        outer = self._operations, self._condition
        self._operations, self._condition = [], ALWAYS
        self._captures += 1
        try:
            body()
            return self._operations
        finally:
            self._operations, self._condition = outer
            self._captures -= 1

    def measure(self, qubits: Sequence[int]) -> list[Condition]:
        """Each qubit's new bit."""
        self._require_plain("A measurement")
        self.spend(len(qubits))
        if not self._condition.cases:
            return [NEVER] * len(qubits)
        wires = range(FIRST_BIT + len(self._bits), FIRST_BIT + len(self._bits) + len(qubits))
        for q, wire in zip(qubits, wires, strict=True):
            self._append(Operation(MEASURE, (), (q,), bit=wire))
            self._measured[q], self._bits[wire] = None, self._condition
        return list(map(bit_on, wires))

    def reset(self, qubits: Sequence[int]) -> None:
        """An untouched qubit needs none."""
        self._require_plain("A reset")
        self.spend(len(qubits))
        for q in filter(self._used.__contains__, qubits):
            self._append(Operation(RESET, (), (q,)))
            self.is_dynamic = True

    def _require_plain(self, what: str) -> None:
        if self._captures:
            raise KetlearnError(f"{what} is not unitary and cannot be part of a gate or a quantum branch.")

    def decided(self, value: Any) -> Bit:
        """Whether a value is true, or else the condition for it."""
        if isinstance(value, Outcome):
            value = outcomes.combined("!=", value, 0, lambda _, a, b: as_bool(a), self.spend)
        if isinstance(value, Outcome):
            return next((as_bit(where) for where, holds in value.pieces(self.spend) if holds), False)
        return as_bit(value) if isinstance(value, Condition) else as_bool(value)

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        """What is added within acts only where the condition holds."""
        outer = self._condition
        self.spend(outcomes.size(outer) * len(condition.cases))
        if condition.cases != ALWAYS.cases:
            self._condition = as_condition(as_bit(outer & condition))
        try:
            yield
        finally:
            self._condition = outer

    def write(self, cells: Any, key: Any, value: Any) -> None:
        """`cells[key] = value`, for a classical variable, which a branch may set."""
        if self._journal is not None:
            self._journal.setdefault((id(cells), key), (cells, key, cells[key]))
        cells[key] = value

    def branches(self, arms: Iterable[tuple[Condition, Callable[[], T]]]) -> list[T]:
        """Run each body where its condition holds, which no two do at once, and give their results.

        Each starts from the same variables. What they `write` then depends on the conditions.
        """
        outer, results, changes = self._journal, [], []
        for condition, body in arms:
            journal: _Journal = {}
            self._journal = journal
            with self.when(condition):
                results.append(body())
            for cells, key, old in journal.values():
                changes.append((condition, cells, key, cells[key]))
                cells[key] = old
        self._journal = outer
        self.is_dynamic |= bool(changes)
        for condition, cells, key, new in changes:
            self.write(cells, key, self.chosen(condition, new, cells[key]))
        return results

    def chosen(self, condition: Condition, new: Any, old: Any) -> Any:
        """The value that is `new` where the condition holds, and `old` elsewhere."""
        if isinstance(new, Array) and isinstance(old, Array) and len(new) == len(old):
            pairs = zip(new.items(), old.items(), strict=True)
            return Array.of(new.kind, [self.chosen(condition, *pair) for pair in pairs])
        if not (isinstance(new, Bit) and isinstance(old, Bit)):
            return new if new is old else Outcome(lambda holds, a, b: a if holds else b, condition, new, old)
        new, old = as_condition(new), as_condition(old)
        self.spend(outcomes.size(condition) * outcomes.size(new, old))
        # A measurement gives 0 where it does not act.
        is_within = new.bit is not None and as_bit(self._bits[new.bit] & ~condition) is False
        return as_bit((new if is_within else condition & new) ^ (~condition & old))

    def finish(self, source: Source, inputs: InputNames, results: Iterable[Any] = ()) -> Circuit:
        """`results` are the classical bits' last values. They are what a dynamic program measures."""
        if not self.n_qubits:
            raise source.error(0, "The program has no qubits.")
        with source.at(len(source.text.rstrip())):
            wires = self._recorded(results) if self.is_dynamic else []
            circuit = Circuit(self.n_qubits)
        symbols = self.parameters.declare_in(circuit, inputs)
        operations = rebound(self._operations, (), symbols) if symbols else self._operations
        if self.is_dynamic:
            with source.at(len(source.text.rstrip())):
                return with_results(circuit, operations, wires or list(self._bits))
        circuit.measured = list(self._measured)
        return circuit.copy(op for op in operations if op.name != MEASURE)

    def _recorded(self, results: Iterable[Any]) -> list[int]:
        """A bit for each result that rests on measurements, in their order. A computed one takes a spare qubit."""
        bits = [bit for value in filter(is_measured, results) if is_measured(bit := self.decided(value))]
        wires: dict[int, None] = {}
        spare: Sequence[int] = ()
        for bit in sorted(map(as_condition, bits), key=lambda bit: (bit.wires[-1], bit.bit is None)):
            if bit.bit is None or bit.bit in wires:
                spare = spare or self.allocate(1)
                self.reset(spare)
                self._append(Operation("x", (), tuple(spare), condition=bit))
                (bit,) = self.measure(spare)
            wires[bit.wires[0]] = None
        return list(wires)


def require_distinct(qubits: Sequence[int]) -> None:
    if len(qubits) > 1 and len(set(qubits)) < len(qubits):
        raise KetlearnError("One gate cannot use a qubit twice.")

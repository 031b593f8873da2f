"""What every reader builds its circuit with: the limits, and the rules that keep a circuit fixed."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from ketlearn.circuit import checks
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.gates import GATES, gates_by_name
from ketlearn.circuit.operations import Operation, rebound
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.parameters import InputNames, Parameters
from ketlearn.formats.source import Source
from ketlearn.formats.values import OUTCOME, as_bool, mismatch

T = TypeVar("T")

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
    """Collects a program's operations and measurements while it runs."""

    def __init__(self) -> None:
        self.parameters = Parameters()
        self.n_qubits = 0
        self._operations: list[Operation] = []
        self._measured: dict[int, None] = {}
        self._used: set[int] = set()
        self._steps_left = MOST_STEPS
        self._call_depth = self._captures = self._effects = 0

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
        self._effects += 1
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
            if self._measured and (late := [q for q in qubits if q in self._measured]):
                raise KetlearnError(
                    f"A gate after a measurement of qubit {late[0]} cannot be part of a fixed circuit."
                )
            if len(self._operations) >= checks.MOST_OPERATIONS:
                raise LimitError(f"A circuit may have {checks.MOST_OPERATIONS:,} gates at most.")
            if not self._captures and len(self._operations) < EARNING_GATES:
                self._steps_left += STEPS_EARNED
            self._used.update(qubits)
            self._operations.append(op)

    def capture(self, body: Callable[[], Any]) -> list[Operation]:
        """The operations that `body` adds, kept out of the circuit so that they can be modified."""
        outer, self._operations = self._operations, []
        self._captures += 1
        try:
            body()
            return self._operations
        finally:
            self._operations = outer
            self._captures -= 1

    def measure(self, qubits: Sequence[int]) -> None:
        self._require_plain("A measurement")
        self.spend(len(qubits))
        self._effects += 1
        self._measured.update(dict.fromkeys(qubits))

    def logical(self, is_or: bool, left: Any, right: Callable[[], Any]) -> Any:
        """`&&` or `||`, which looks at its right side only where it must."""
        if left is OUTCOME:
            before = self._effects, len(self._operations)
            right()
            if (self._effects, len(self._operations)) != before:  # whether this runs rests on the outcome
                raise mismatch("a condition", left)
            return left
        if as_bool(left) == is_or:
            return is_or
        value = right()
        return value if value is OUTCOME else as_bool(value)

    def reset(self, qubits: Sequence[int]) -> None:
        """Only an untouched qubit can be reset, which changes nothing."""
        self._require_plain("A reset")
        self.spend(len(qubits))
        for q in qubits:
            if q in self._used or q in self._measured:
                raise KetlearnError(f"A reset of qubit {q} after its use cannot be part of a fixed circuit.")

    def _require_plain(self, what: str) -> None:
        if self._captures:
            raise KetlearnError(f"{what} is not unitary and cannot be part of a gate or a quantum branch.")

    def finish(self, source: Source, inputs: InputNames) -> Circuit:
        if not self.n_qubits:
            raise source.error(0, "The program has no qubits.")
        circuit = Circuit(self.n_qubits)
        symbols = self.parameters.declare_in(circuit, inputs)
        circuit.measured = list(self._measured)
        return circuit.copy(rebound(self._operations, (), symbols) if symbols else self._operations)


def require_distinct(qubits: Sequence[int]) -> None:
    if len(qubits) > 1 and len(set(qubits)) < len(qubits):
        raise KetlearnError("One gate cannot use a qubit twice.")

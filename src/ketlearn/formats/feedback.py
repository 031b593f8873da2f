"""What the writers share for circuits that measure midway."""

from collections.abc import Callable

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT, Case, Condition
from ketlearn.circuit.operations import MEASURE, Operation
from ketlearn.formats.outcomes import simplest


def with_last_measurements(circuit: Circuit) -> list[Operation]:
    """Its operations, and a measurement with no bit for each qubit of `measured`.

    That comes before the next bit of `measured` where it can, since a reader lists them in order of time.
    """
    operations, end = circuit.operations, len(circuit.operations)
    last_use = {q: k for k, op in enumerate(operations) for q in op.controls + op.qubits}
    written = {op.bit: k for k, op in enumerate(operations)}
    waiting: dict[int, list[Operation]] = {}
    place = end
    for wire in reversed(circuit.measured):
        if wire >= FIRST_BIT:
            place = written[wire]
        else:
            before = place if last_use.get(wire, -1) < place else end
            waiting.setdefault(before, []).insert(0, Operation(MEASURE, (), (wire,)))
    return [each for k, op in enumerate(operations) for each in (*waiting.get(k, ()), op)] + waiting.get(
        end, []
    )


def exclusive_cases(condition: Condition, most: int) -> list[Case] | None:
    """Cases of which one holds where the condition does, and none elsewhere. None if it takes over `most`."""
    found: list[Case] = []
    pending: list[tuple[Case, Condition]] = [((), simplest(condition.cases))]
    for _ in range(4 * most):
        if not pending:
            return found if len(found) <= most else None
        known, rest = pending.pop()
        if len(rest.cases) < 2:
            found += [known + case for case in rest.cases]
            continue
        wire = rest.wires[0]
        for value in (1, 0):
            fitting = (case for case in rest.cases if (wire, 1 - value) not in case)
            left = simplest(tuple(pair for pair in case if pair[0] != wire) for case in fitting)
            pending.append(((*known, (wire, value)), left))
    return None


def as_expression(condition: Condition, name: Callable[[int], str]) -> str:
    """In the signs that isQ and OpenQASM 3 share. `name` spells a bit's wire."""
    parts = [" && ".join("!" * (1 - v) + name(w) for w, v in case) or "true" for case in condition.cases]
    while len(parts) > 1:  # by pairs, so that it nests no deeper than it must
        pairs = (parts[k : k + 2] for k in range(0, len(parts), 2))
        parts = [
            " != ".join(f"({part})" if " " in part and pair[1:] else part for part in pair) for pair in pairs
        ]
    return parts[0] if parts else "false"

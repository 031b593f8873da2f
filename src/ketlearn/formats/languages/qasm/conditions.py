"""Writing measured bits and conditions in the forms that each version, and Qiskit's parser of it, take."""

from collections.abc import Sequence
from itertools import product

from ketlearn.circuit import checks
from ketlearn.circuit.conditions import FIRST_BIT, Condition
from ketlearn.circuit.operations import Operation
from ketlearn.errors import LimitError
from ketlearn.formats.feedback import as_expression, exclusive_cases
from ketlearn.formats.outcomes import number_of
from ketlearn.formats.spelling import Spelling

MOST_COPIES = 256  # of a gate, one under each case of its condition
MOST_NESTED = 12


class Bits:
    """Version 3 has one register, and tests a bit at a time in nested blocks."""

    def __init__(self, operations: Sequence[Operation], spelling: Spelling) -> None:
        groups = self._groups(operations)
        names = ["m"] if len(groups) == 1 else [f"m{k}" for k in range(len(groups))]
        self.registers = {spelling.unused(name): group for name, group in zip(names, groups, strict=True)}
        self.places = {w: (name, k) for name, group in self.registers.items() for k, w in enumerate(group)}

    def _groups(self, operations: Sequence[Operation]) -> list[list[int]]:
        wires = [op.bit for op in operations if op.bit is not None]
        return [wires] if wires else []

    def name(self, wire: int) -> str:
        return "{}[{}]".format(*self.places[wire])

    def under(self, condition: Condition, lines: Sequence[str], n_measured: int) -> list[str]:
        """The lines, acting only where the condition holds. `n_measured` bits are written before them."""
        cases = exclusive_cases(condition, MOST_COPIES)
        if cases is None or any(len(case) > MOST_NESTED for case in cases):
            return _nested([as_expression(condition, self.name)], lines)
        checks.gate_count(len(cases) * len(lines))
        tests = (["!" * (1 - value) + self.name(wire) for wire, value in case] for case in cases)
        return [line for each in tests for line in _nested(each, lines)]


def _nested(tests: Sequence[str], lines: Sequence[str]) -> list[str]:
    for test in reversed(tests):
        lines = [f"if ({test}) {{", *("    " + line for line in lines), "}"]
    return list(lines)


class WholeRegisters(Bits):
    """Version 2 compares a whole register with a number. So the bits of each condition share a register."""

    def _groups(self, operations: Sequence[Operation]) -> list[list[int]]:
        groups = {op.bit: {op.bit} for op in operations if op.bit is not None}
        for condition in {op.condition for op in operations if op.condition is not None}:
            joined = set().union(*{id(groups[w]): groups[w] for w in condition.wires}.values())
            groups.update(dict.fromkeys(joined, joined))
        return sorted(map(sorted, {id(group): group for group in groups.values()}.values()))

    def under(self, condition: Condition, lines: Sequence[str], n_measured: int) -> list[str]:
        if not condition.wires:
            return list(lines) * len(condition.cases)
        register = self.places[condition.wires[0]][0]
        cases = exclusive_cases(condition, MOST_COPIES)
        live = [wire for wire in self.registers[register] if wire < FIRST_BIT + n_measured]
        if cases is None or (count := sum(2 ** (len(live) - len(case)) for case in cases)) > MOST_COPIES:
            raise LimitError(
                f"OpenQASM 2 can only compare a register with a number, and the condition {condition!r:.80} "
                f"takes more than {MOST_COPIES} comparisons. Write version 3."
            )
        checks.gate_count(count * len(lines))
        choices = ([[known[w]] if w in known else [0, 1] for w in live] for known in map(dict, cases))
        numbers = sorted(number_of(bits) for choice in choices for bits in product(*choice))
        return [f"if ({register} == {number}) {line}" for number in numbers for line in lines]

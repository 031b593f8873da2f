"""Values that rest on measurements, and so are not known when a program is read.

A Boolean is a `Condition` for as long as it can be. Any other is an `Outcome`, which is worked out for each
result of its measurements only if a gate comes to depend on it.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, TypeAlias

from ketlearn.circuit.conditions import ALWAYS, MOST_CASES, NEVER, Case, Condition
from ketlearn.errors import LimitError

Spend: TypeAlias = Callable[[int], None]
Bit: TypeAlias = bool | Condition
_MOST_MERGED = 32  # bits in a case; merging only tidies, and costs the square of this
_BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


class Outcome:
    """`function` of `operands`, some of which rest on measurements."""

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self._function, self._operands = function, operands
        self._pieces: list[tuple[Condition, Any]] = []

    def pieces(self, spend: Spend) -> list[tuple[Condition, Any]]:
        """Each value that it may take, after the condition for it."""
        if not self._pieces:
            found: dict[Any, tuple[list[Case], Any]] = {}
            for where, given in combinations(self._operands, spend):
                value = self._function(*given)
                key = (type(value), value) if isinstance(value, int | float) else id(value)
                found.setdefault(key, ([], value))[0].extend(where.cases)
            self._pieces = [(simplest(cases), value) for cases, value in found.values()]
        return self._pieces


class Digits(Outcome):
    """A whole number whose bits, the lowest first, are known one by one. So it may be of any width."""

    def __init__(self, bits: Sequence[Any]) -> None:
        super().__init__(lambda *given: number_of(given), *bits)
        self.bits = list(bits)


def is_measured(value: Any) -> bool:
    return isinstance(value, Condition | Outcome)


def number_of(bits: Sequence[Any]) -> Any:
    """The number with these bits, the lowest first."""
    if any(map(is_measured, bits)):
        return Digits(bits)
    return int("0" + "".join("01"[bit] for bit in reversed(bits)), 2)


def lifted(function: Callable[..., Any], *operands: Any) -> Any:
    return Outcome(function, *operands) if any(map(is_measured, operands)) else function(*operands)


def combinations(values: Sequence[Any], spend: Spend) -> list[tuple[Condition, tuple[Any, ...]]]:
    """Each way that the values may turn out together, after the condition for it."""
    rows = [(ALWAYS, tuple(values))]
    for k, value in enumerate(values):
        if is_measured(value):
            pieces = value.pieces(spend) if isinstance(value, Outcome) else [(value, True), (~value, False)]
            spend(size(*(each for each, _ in rows)) * sum(len(each.cases) for each, _ in pieces))
            spend(len(rows) * len(values) // 16)
            rows = [
                (both, (*given[:k], piece, *given[k + 1 :]))
                for where, given in rows
                for there, piece in pieces
                if (both := simplest((where & there).cases)).cases
            ]
            if len(rows) > MOST_CASES:
                raise LimitError(f"A value may depend on measurements in {MOST_CASES:,} ways at most.")
    return rows


def size(*conditions: Condition) -> int:
    """About the steps of a program that it takes to go through them."""
    return sum(1 + len(case) // 4 for condition in conditions for case in condition.cases)


def simplest(cases: Iterable[Case]) -> Condition:
    """The exclusive or of the cases, where each two that differ in one bit have become one."""
    kept: set[Case] = set()
    for case in sorted(cases, key=len):
        while case not in kept and (pair := kept and len(case) <= _MOST_MERGED and _partner(case, kept)):
            kept.remove(pair[0])
            case = pair[1]
        kept ^= {case}
    return Condition(tuple(sorted(kept)))


def _partner(case: Case, others: set[Case]) -> tuple[Case, Case] | None:
    """Of a bit being 0, being 1 and being either, the exclusive or of two is the third."""
    for k, (wire, value) in enumerate(case):
        opposite, either = (*case[:k], (wire, 1 - value), *case[k + 1 :]), case[:k] + case[k + 1 :]
        if opposite in others or either in others:
            return (opposite, either) if opposite in others else (either, opposite)
    return None


def as_condition(bit: Bit) -> Condition:
    return bit if isinstance(bit, Condition) else ALWAYS if bit else NEVER


def as_bit(condition: Condition) -> Bit:
    condition = simplest(condition.cases)
    return condition if condition.wires else bool(condition.cases)


def combined(sign: str, a: Any, b: Any, plain: Callable[[str, Any, Any], Any], spend: Spend) -> Any:
    """`plain(sign, a, b)`, where either side may rest on measurements."""
    if not (is_measured(a) or is_measured(b)):
        return plain(sign, a, b)
    if isinstance(a, Digits) and sign in ("<<", ">>") and type(b) is int and 0 <= b <= len(a.bits):
        spend(len(a.bits) // 4)
        return number_of([False] * b + a.bits if sign == "<<" else a.bits[b:])
    left, right = _conditions(a), _conditions(b)
    if left and right and sign in ("==", "!=", *_BITWISE):
        pairs = list(zip_longest(left, right, fillvalue=NEVER))
        spend(sum(1 + size(x) * size(y) for x, y in pairs))
        with suppress(LimitError):  # no fault, unless a gate comes to depend on it
            if sign in _BITWISE:
                bits = [as_bit(_BITWISE[sign](x, y)) for x, y in pairs]
                return bits[0] if isinstance(a, Bit) and isinstance(b, Bit) else number_of(bits)
            same = _all([simplest((*x.cases, *y.cases, ())) for x, y in pairs], spend)
            return as_bit(same if sign == "==" else ~same)
    return Outcome(partial(plain, sign), a, b)


def _conditions(value: Any) -> list[Condition]:
    """The condition for each of its bits; none if they are not known one by one."""
    if type(value) is int and value >= 0:
        return [ALWAYS if digit == "1" else NEVER for digit in f"{value:b}"[::-1]]
    bits = value.bits if isinstance(value, Digits) else [value]
    return list(map(as_condition, bits)) if all(isinstance(bit, Bit) for bit in bits) else []


def _all(conditions: Sequence[Condition], spend: Spend) -> Condition:
    if not (half := len(conditions) // 2):
        return conditions[0]
    first, second = _all(conditions[:half], spend), _all(conditions[half:], spend)
    spend(min(size(first) * len(second.cases), 4 * MOST_CASES))
    return first & second

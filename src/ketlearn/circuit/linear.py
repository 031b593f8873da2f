"""Angles as weighted sums of a few parts, so that those which are equal or cancel can be told."""

from collections.abc import Hashable, Iterable
from typing import TypeAlias

import numpy as np

from ketlearn.circuit.expressions import Angle, Expression, walk
from ketlearn.circuit.terms import ROUNDING

Form: TypeAlias = dict[int, float]  # the share of each part, by its number
ONE = 0  # the part that is the number 1
MOST_PARTS = 16  # a longer sum becomes one part, so that reading it stays linear in its length


def summed(forms: Iterable[tuple[float, Form]]) -> Form:
    """A weighted sum, less the parts that cancel."""
    total: Form = {}
    sizes: Form = {}
    for factor, form in forms:
        for part, share in form.items():
            total[part] = total.get(part, 0.0) + factor * share
            sizes[part] = sizes.get(part, 0.0) + abs(factor * share)
    return {part: share for part, share in total.items() if not abs(share) <= ROUNDING * sizes[part] < np.inf}


class Parts:
    """Symbols, and the expressions that are not sums. Those that are written alike get one number."""

    def __init__(self) -> None:
        self.parts: list[Angle] = [1.0]
        self._numbers: dict[Hashable, int] = {}
        self._forms: dict[int, tuple[Expression, Form]] = {}  # the node keeps its id its own

    def form(self, angle: Angle) -> Form:
        if not isinstance(angle, Expression):
            return {ONE: angle} if angle else {}
        if id(angle) not in self._forms:
            for node in walk([angle]):
                if id(node) not in self._forms:
                    self._forms[id(node)] = node, self._read(node)
        return self._forms[id(angle)][1]

    def angle(self, form: Form) -> Angle:
        return sum((share * self.parts[part] for part, share in form.items()), 0.0)

    def _read(self, node: Expression) -> Form:
        forms = [self.form(operand) for operand in node.operands]
        if node.op in ("add", "subtract", "negative") and sum(map(len, forms)) <= MOST_PARTS:
            signs = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}[node.op]
            return summed(zip(signs, forms, strict=True))
        if node.op == "divide" and forms[1].keys() == {ONE}:
            return summed([(1 / forms[1][ONE], forms[0])])
        if node.op == "multiply":
            for factor, other in forms, forms[::-1]:
                if factor.keys() == {ONE}:
                    return summed([(factor[ONE], other)])
            if len(forms[0]) == len(forms[1]) == 1:
                (a, first), (b, second) = sorted(item for form in forms for item in form.items())
                return {self._number((a, b), self.parts[a] * self.parts[b]): first * second}
        return {self._number((node.op, node.index, *(frozenset(form.items()) for form in forms)), node): 1.0}

    def _number(self, key: Hashable, part: Angle) -> int:
        if (number := self._numbers.setdefault(key, len(self.parts))) == len(self.parts):
            self.parts.append(part)
        return number

"""Angles as weighted sums of a few parts, which can be compared exactly and evaluated all at once."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ketlearn.circuit.evaluation import evaluate, pull_back
from ketlearn.circuit.expressions import INPUT, WEIGHT, Angle, Expression, walk
from ketlearn.circuit.terms import ROUNDING
from ketlearn.errors import NotFiniteError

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


class LinearAngles:
    """`evaluate` and `pull_back` for many angles, with no Python for those that are sums of symbols."""

    def __init__(self, parts: Parts, forms: Sequence[Form]) -> None:
        from scipy.sparse import csr_array

        used = {part: parts.parts[part] for form in forms for part in form}
        kinds = {part: a.op if isinstance(a, Expression) else "" for part, a in used.items()}
        of_inputs, of_weights = ([part for part in used if kinds[part] == kind] for kind in (INPUT, WEIGHT))
        others = [part for part in used if kinds[part] not in (INPUT, WEIGHT)]
        self._inputs, self._weights = (
            np.array([used[part].index for part in own], np.int64)  # type: ignore[union-attr]
            for own in (of_inputs, of_weights)
        )
        self._others = [used[part] for part in others]
        place = {part: k for k, part in enumerate([*of_inputs, *of_weights, *others])}
        shares = np.array([share for form in forms for share in form.values()], float)
        places = np.array([place[part] for form in forms for part in form], np.int64)
        starts = np.cumsum([0, *map(len, forms)])
        self._matrix = csr_array((shares, places, starts), shape=(len(forms), len(place)))
        self._transposed = self._matrix.T

    @classmethod
    def of(cls, angles: Iterable[Angle]) -> "LinearAngles":
        return cls(parts := Parts(), [parts.form(angle) for angle in angles])

    def values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`(rows, angles)`. Raises `NotFiniteError`."""
        own = np.broadcast_to(weights[..., self._weights], (len(inputs), len(self._weights)))
        parts = np.hstack([inputs.real[:, self._inputs], own, evaluate(self._others, inputs.real, weights)])
        if not np.isfinite(values := np.asarray(self._matrix @ parts.T).T).all():
            raise NotFiniteError("An angle is not finite.")
        return values

    def pull(
        self, inputs: np.ndarray, weights: np.ndarray, slopes: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the derivatives by `values`, those by the inputs and the weights."""
        ends = np.cumsum([len(self._inputs), len(self._weights)])
        of_inputs, of_weights, others = np.split((self._transposed @ slopes.T).T, ends, axis=1)
        by_inputs, by_weights = pull_back(self._others, inputs.real, weights, others, wrt)
        by_inputs[:, self._inputs] += of_inputs
        by_weights[..., self._weights] += of_weights if weights.ndim == 2 else of_weights.sum(axis=0)
        return by_inputs, by_weights

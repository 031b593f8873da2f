"""Many angles, prepared for repeated evaluation."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ketlearn.circuit.evaluation import mended
from ketlearn.circuit.expressions import (
    INPUT,
    ON_INPUTS,
    ON_WEIGHTS,
    OPERATORS,
    WEIGHT,
    Angle,
    Expression,
    fold,
    gradient,
)
from ketlearn.errors import NotFiniteError

NUMBER = "number"


class Formulas:
    """Gives what `evaluation.evaluate` does, with one NumPy call for all like operators of equal depth.

    Preparing costs about as much as `evaluate` itself, so this is for angles that are evaluated many times.
    """

    def __init__(
        self, angles: Sequence[Angle], slopes: Sequence[Angle] = (), by: Sequence[Expression] | int = 0
    ) -> None:
        """`slopes` follow the angles. They are derivatives, `by` a symbol each, or by these kinds of them."""
        self._angles, self._slopes, self._by = (
            angles,
            slopes,
            [by] * len(slopes) if isinstance(by, int) else by,
        )
        slots: dict[tuple[Any, ...], tuple[int, int]] = {}  # equal subexpressions share a slot
        groups: dict[tuple[int, str], list[tuple[Any, ...]]] = defaultdict(list)

        def place(depth: int, op: str, *arguments: Any) -> tuple[int, int]:
            key = (op, *arguments)
            if key not in slots:
                groups[depth, op].append((len(slots), *arguments))
                slots[key] = len(slots), depth
            return slots[key]

        def combine(op: str, *operands: tuple[int, int]) -> tuple[int, int]:
            positions, depths = zip(*operands, strict=True)
            return place(1 + max(depths), op, *positions)

        results = fold(
            [*angles, *slopes], lambda s: place(0, s.op, s.index), combine, lambda v: place(0, NUMBER, v)
        )
        self.size = len(slots)
        self._results = np.array([slot for slot, _ in results], int)
        self._steps: list[tuple[Any, ...]] = [
            (op, *map(np.array, zip(*groups[depth, op], strict=True))) for depth, op in sorted(groups)
        ]

    def __call__(
        self, inputs: np.ndarray, weights: np.ndarray, before_mending: Callable[[], None] = lambda: None
    ) -> np.ndarray:
        """The `(rows, angles)` values, for flat weights or one set a row."""
        table = np.empty((self.size, len(inputs)), inputs.dtype)
        with np.errstate(all="ignore"):
            for op, slots, *arguments in self._steps:
                if op == NUMBER:
                    table[slots] = arguments[0][:, None]
                elif op in (INPUT, WEIGHT):
                    table[slots] = np.atleast_2d(inputs if op == INPUT else weights).T[arguments[0]]
                else:
                    table[slots] = OPERATORS[op].ufunc(*(table[operands] for operands in arguments))
        values, count = table[self._results].T, len(self._angles)
        if not np.isfinite(values).all():
            before_mending()
            mended(values[:, :count], self._angles, inputs, weights)
            mended(values[:, count:], self._slopes, inputs, weights, self._by)
        return values


class ChainRule:
    """Carries cotangents of some angles back to the symbols of one `kind`: ON_INPUTS or ON_WEIGHTS.

    Each link joins an angle, which `owners` numbers, to one of its symbols. `slopes` gives their derivatives.
    """

    def __init__(self, angles: Sequence[Angle], kind: int) -> None:
        every = ((k, *link) for k, angle in enumerate(angles) for link in gradient(angle))
        links = sorted((link for link in every if link[1].depends & kind), key=lambda link: link[1].index)
        self.owners, symbols = np.array([k for k, _, _ in links], int), [s for _, s, _ in links]
        self.slopes = Formulas([], [slope for _, _, slope in links], symbols)
        self._places, self._firsts = np.unique(np.array([s.index for s in symbols], int), return_index=True)

    def add_to(self, total: np.ndarray, by_links: np.ndarray) -> None:
        """Add `(rows, links)` products of cotangent and slope to a gradient, which all rows may share."""
        parts = np.add.reduceat(by_links, self._firsts, axis=1)
        total[..., self._places] += parts if total.ndim == 2 else parts.sum(axis=0)


class Angles:
    """The values of some angles for many calls, and their pullback."""

    def __init__(self, angles: Sequence[Angle]) -> None:
        self._angles, self._formulas, self._rules = angles, Formulas(angles), dict[int, ChainRule]()

    def values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`(rows, angles)`. Raises `NotFiniteError`."""
        if not np.isfinite(values := self._formulas(inputs.real, weights)).all():
            raise NotFiniteError("An angle is not finite.")
        return values

    def pull(
        self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        totals = {ON_INPUTS: np.zeros(inputs.shape), ON_WEIGHTS: np.zeros(weights.shape)}
        for kind in (kind for kind in totals if kind & wrt):
            rule = self._rules[kind] = self._rules.get(kind) or ChainRule(self._angles, kind)
            if len(rule.owners):
                with np.errstate(invalid="ignore"):  # an infinite slope gives NaN, which the guard looks into
                    rule.add_to(totals[kind], rule.slopes(inputs.real, weights) * cotangent[:, rule.owners])
        return totals[ON_INPUTS], totals[ON_WEIGHTS]

"""Angles and slopes that double precision loses on the way, found again with thousands of bits.

`log(1 + exp(800))` overflows, the slope of `arccos(tanh(30))` rounds to 0 / 0, and that of `sqrt(w * x)` by w
is infinity times 0 where x is 0. The first two need only range and precision. The last is a limit.
"""

import math
import operator
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpmath import MPContext

from ketlearn.circuit.expressions import INPUT, ON_INPUTS, ON_WEIGHTS, Angle, Expression, walk

_MP = MPContext()
_MP.prec, _MP.trap_complex = 2400, True
_NUDGES = _MP.ldexp(1, -250), _MP.ldexp(1, -500)  # their fourth powers still show beside 1
_LARGE = 1e4
_MOST_BITS = 3000  # an exponent or angle longer than this is as good as infinite, and too slow to reduce

Symbol = tuple[str, int]
By = Expression | int  # what a derivative is taken by: one symbol, or ON_INPUTS, ON_WEIGHTS or both
Point = dict[Symbol, Any]


def _capped(a: Any) -> Any:
    return a * _MP.inf if _MP.mag(a) > _MOST_BITS else a


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / b if b else a * _MP.inf,
    "negative": operator.neg,
    "power": lambda a, b: a ** _capped(b) if a or b >= 0 else _MP.inf,
    "sin": lambda a: _MP.sin(_capped(a)),
    "cos": lambda a: _MP.cos(_capped(a)),
    "tan": lambda a: _MP.tan(_capped(a)),
    "arcsin": _MP.asin,
    "arccos": _MP.acos,
    "arctan": _MP.atan,
    "tanh": lambda a: _MP.tanh(_capped(a)),
    "exp": lambda a: _MP.exp(_capped(a)),
    "log": _MP.ln,
    "sqrt": _MP.sqrt,
    "absolute": abs,
    "sign": _MP.sign,
}
# A zero that outlasts a nudge is flat, so it cancels even an infinity.
_WHEN_NUDGED = _FUNCTIONS | {"multiply": lambda a, b: a * b if a and b else _MP.zero}


def mend(
    values: np.ndarray,
    angles: Sequence[Angle],
    inputs: np.ndarray,
    weights: np.ndarray,
    by: Sequence[By] | None = None,
) -> None:
    """Replace what is not finite among `(rows, angles)` values, and stop after one that truly is not.

    With `by`, the angles are derivatives, and may be limits.
    """
    lost, groups = ~np.isfinite(values), defaultdict(list)
    if by is not None:
        values[lost] = np.nan  # NumPy warns of an infinity times 0
    for k in np.flatnonzero(
        lost.any(axis=0)
    ).tolist():  # those lost in the same rows are likely to share their nodes
        groups[lost[:, k].tobytes()].append(k)
    sets = np.broadcast_to(weights, (len(inputs), weights.shape[-1]))
    for columns in groups.values():
        own, known = _Angles([angles[k] for k in columns]), dict[tuple[float, ...], np.ndarray]()
        for row in np.flatnonzero(lost[:, columns[0]]):
            numbers = tuple(float((inputs if op == INPUT else sets)[row, k].real) for op, k in own.symbols)
            if numbers not in known:
                point = dict(zip(own.symbols, map(_MP.mpf, numbers), strict=True))
                known[numbers] = own.at(point) if by is None else own.slopes(point, [by[k] for k in columns])
            values[row, columns] = known[numbers]
            if not np.isfinite(known[numbers]).all():
                return


def _is_among(symbol: Symbol, by: By) -> bool:
    if isinstance(by, Expression):
        return symbol == (by.op, by.index)
    return bool(by & (ON_INPUTS if symbol[0] == INPUT else ON_WEIGHTS))


class _Angles:
    def __init__(self, angles: Sequence[Angle]) -> None:
        self.angles, self.nodes = angles, walk(angles)
        self.symbols = sorted({(node.op, node.index) for node in self.nodes if not node.operands})

    def at(self, point: Point, functions: dict[str, Callable[..., Any]] = _FUNCTIONS) -> np.ndarray:
        done: dict[int, Any] = {}

        def value(angle: Angle) -> Any:
            return done[id(angle)] if isinstance(angle, Expression) else _MP.mpf(angle)

        for node in self.nodes:
            try:
                operands = map(value, node.operands)
                done[id(node)] = (
                    functions[node.op](*operands) if node.operands else point[node.op, node.index]
                )
            except ValueError:  # outside the function's domain
                done[id(node)] = _MP.nan
        return np.array([float(value(angle)) for angle in self.angles])

    def slopes(self, point: Point, by: Sequence[By]) -> np.ndarray:
        found = plain = self.at(point)
        if not np.isfinite(plain).all():
            found = np.where(np.isfinite(plain), plain, self._limits(point, self.symbols))
        for k in np.flatnonzero(~np.isfinite(found)).tolist():
            moving = [symbol for symbol in self.symbols if _is_among(symbol, by[k])]
            found[k] = _Angles([self.angles[k]])._limits(point, moving)[0]
            if not math.isfinite(found[k]):
                break
        if (large := np.abs(found) > _LARGE).any():  # it may be within rounding of an infinite one
            beside = self.at({s: v * (1 - _MP.ldexp(k + 1, -50)) for k, (s, v) in enumerate(point.items())})
            found[large & np.isfinite(plain) & ~np.isclose(beside, found, rtol=1e-3)] = np.nan
        return found

    def _limits(self, point: Point, moving: Sequence[Symbol]) -> np.ndarray:
        """What each angle nears as these symbols return to the point; NaN if it grows, or depends on the way.

        A side outside the domain does not count. At a kink it is the mean of both sides, as for `abs`.
        """
        shares, found = random.Random(0), []
        for nudge in _NUDGES:
            steps = {s: nudge * shares.uniform(1, 2) * (-point[s] or 1) for s in moving}
            sides = (point | {s: point[s] + side * steps[s] for s in moving} for side in (1, -1))
            found.append([self.at(side, _WHEN_NUDGED) for side in sides])
        sizes, counts = np.nansum(np.abs(found), axis=1), (~np.isnan(found)).sum(axis=1)
        with np.errstate(all="ignore"):
            far, near = np.nansum(found, axis=1) / counts
            vanishing = (1000 * sizes[1] < sizes[0]) & (sizes[0] < 1) & (counts[1] > 0)
            steady = (abs(near - far) <= 1e-14 * sizes[1]) & (sizes[1] <= 4 * sizes[0]) & (sizes[0] < np.inf)
        return np.where(vanishing, 0.0, np.where(steady, near, np.nan))

"""A circuit's derivative along directions, as a function that can be differentiated in its turn."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from ketlearn.circuit import expressions
from ketlearn.circuit.arguments import SlopeError, check_angles, check_slopes
from ketlearn.circuit.expressions import INPUT, ON_INPUTS, ON_WEIGHTS, WEIGHT, Angle, Expression, symbol
from ketlearn.circuit.formulas import Formulas
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.runtime.memory import require
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.structure import union
from ketlearn.transforms.partials import Partials, factor_matrix

MOST_PARTIALS = 200_000

# The coefficient of each partial derivative, which is keyed by the coordinates that it is taken by.
Series = dict[tuple[int, ...], Angle]


class Tangent:
    """The output, differentiated once for each of `directions` (ON_INPUTS, ON_WEIGHTS or both).

    Each step appends its direction to the row of inputs: first an entry for every input so far, if they
    move, then one for every weight, if they do. The chain rule is applied to the angles symbolically,
    once; a call evaluates its coefficients and sums shifted runs.
    """

    def __init__(self, request: Request, plan: Plan, directions: Sequence[int]) -> None:
        circuit = request.circuit
        self._circuit, self._directions = circuit, tuple(directions)
        self._moving = union(directions)
        self._partials = Partials(request, plan, self._moving)
        self._n_inputs, self._n_weights = circuit.n_inputs, circuit.n_weights
        # The direction's symbols belong to no circuit, so the circuit's own are swapped for such ones.
        self._coordinates = expressions.substitute(
            self._partials.coordinates,
            _symbols(INPUT, 0, self._n_inputs),
            _symbols(WEIGHT, 0, self._n_weights),
        )
        series: Series = {(): 1.0}
        for wrt in directions:
            series = self._differentiated(series, wrt)
        self._coefficients = list(series.values())
        self._stencil = self._partials.stencil(list(series))
        self._factors = factor_matrix(self._stencil, len(series))
        self._spread = self._factors.T.tocsr()
        self._formulas = Formulas(self._coordinates, self._coefficients, self._moving)

    def _differentiated(self, series: Series, wrt: int) -> Series:
        direction = {}
        for kind, flag, count in ((INPUT, ON_INPUTS, self._n_inputs), (WEIGHT, ON_WEIGHTS, self._n_weights)):
            if wrt & flag:
                direction[kind] = _symbols(INPUT, self._n_inputs, count)
                self._n_inputs += count
        rates = _rates([*self._coordinates, *series.values()], direction)
        moving = [(k, rate) for k, rate in enumerate(rates[: len(self._coordinates)]) if rate is not None]
        if len(series) * len(moving) > MOST_PARTIALS:
            raise LimitError(
                f"This derivative has {len(series) * len(moving):,} terms; the limit is {MOST_PARTIALS:,}. "
                "Take fewer of the derivatives by the weights, or use a smaller circuit."
            )
        result: Series = {}
        for (taken, coefficient), own in zip(series.items(), rates[len(self._coordinates) :], strict=True):
            if own is not None:
                result[taken] = result.get(taken, 0.0) + own
            for k, rate in moving:
                longer = tuple(sorted((*taken, k)))
                result[longer] = result.get(longer, 0.0) + coefficient * rate
        return result

    def _prepared(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's coordinates, and the share of each shifted run in its result."""
        if self._moving & ON_INPUTS and np.iscomplexobj(inputs):
            raise KetlearnError(
                "Second and forward-mode derivatives by complex inputs are not supported; detach the inputs."
            )
        per_row = 2 * (self._formulas.size + sum(self._factors.shape) + self._partials.columns)
        require(8 * per_row * len(inputs), f"A higher derivative of {len(inputs):,} rows")
        points, coefficients = np.hsplit(self._formulas(inputs, weights), [len(self._coordinates)])
        if not np.isfinite(points).all():
            check_angles(self._circuit, inputs, weights)
        elif not np.isfinite(coefficients).all() and np.isfinite(inputs).all():
            check_slopes(self._circuit, inputs, weights, self._directions)
            _require_finite(coefficients)
        return points, self._spread @ coefficients.real.T

    def values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The derivative, `(rows, columns)`, for flat weights or one set a row."""
        points, shares = self._prepared(inputs, weights)
        total: np.ndarray = np.zeros((len(inputs), self._partials.columns), self._partials.dtype)
        for shifts, rows, moved in self._partials.batches(points, self._stencil):
            total[rows] += np.einsum("sr,src->rc", shares[shifts, rows], self._partials.values(moved))
        return total

    def gradients(
        self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cotangent of `values` carried back to the inputs and the weights; zero outside `wrt`."""
        points, shares = self._prepared(inputs, weights)
        by_points, by_shares = np.zeros_like(points), np.zeros(shares.shape)
        for shifts, rows, moved in self._partials.batches(points, self._stencil):
            weighting = shares[shifts, rows, None] * cotangent[rows]
            outputs, gradients = self._partials.values_and_gradients(moved, weighting)
            self._partials.clear_strengths(gradients, self._stencil, shifts)
            by_points[rows] += gradients.sum(0)
            by_shares[shifts, rows] = np.einsum("rc,src->sr", cotangent[rows].conj(), outputs).real
        extended = np.hstack([inputs, by_points, (self._factors @ by_shares).T])
        by_inputs, by_weights = np.zeros_like(inputs), np.zeros((len(inputs), self._n_weights))
        # Where a cotangent is 0, a limit would hide an infinite slope.
        check = partial(check_slopes, self._circuit, inputs, weights, (*self._directions, wrt))
        if wrt & ON_INPUTS:
            by_inputs = self._chain_rule[INPUT](extended, weights, check)
        if wrt & ON_WEIGHTS:
            by_weights = self._chain_rule[WEIGHT](extended, weights, check).real
        if np.isfinite(extended).all():
            _require_finite(by_inputs, by_weights)
        return by_inputs, by_weights if weights.ndim == 2 else by_weights.sum(0)

    @cached_property
    def _chain_rule(self) -> dict[str, Formulas]:
        """Each symbol's gradient, in terms of the coordinates' and coefficients', which follow the inputs.

        One reverse pass over their weighted sum visits a shared subexpression once, where a pass for each
        would take quadratic time.
        """
        parts = self._coordinates + self._coefficients
        cotangents = _symbols(INPUT, self._n_inputs, len(parts))
        total = sum(cotangent * part for cotangent, part in zip(cotangents, parts, strict=True))
        slopes = {(leaf.op, leaf.index): slope for leaf, slope in expressions.gradient(total)}
        kinds = (INPUT, ON_INPUTS, self._n_inputs), (WEIGHT, ON_WEIGHTS, self._n_weights)
        return {
            kind: Formulas([], [slopes.get((kind, k), 0.0) for k in range(count)], self._moving | flag)
            for kind, flag, count in kinds
        }


def _require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise SlopeError("This higher derivative has no finite value at these inputs and weights.")


def _symbols(kind: str, start: int, count: int) -> list[Expression]:
    return [symbol(kind, start + k) for k in range(count)]


def _rates(angles: Sequence[Angle], direction: dict[str, list[Expression]]) -> list[Angle | None]:
    """How fast each angle changes as the symbols move along `direction`; None where it does not."""
    rates: dict[int, Angle] = {}
    for node in expressions.walk(angles):
        if node.op in direction:
            rates[id(node)] = direction[node.op][node.index]
        elif any(id(operand) in rates for operand in node.operands):
            slopes = expressions.OPERATORS[node.op].slopes(node, *node.operands)
            pairs = zip(node.operands, slopes, strict=True)
            rates[id(node)] = sum(slope * rates[id(a)] for a, slope in pairs if id(a) in rates)
    return [rates.get(id(angle)) for angle in angles]

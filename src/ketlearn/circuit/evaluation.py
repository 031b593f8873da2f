"""The values of angles, and their chain rule, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import INPUT, OPERATORS, Angle, Expression, fold, gradient


def evaluate(angles: Sequence[Angle], inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The `(rows, angles)` values for `(rows, features)` inputs and flat weights, shared or one set a row."""
    return mended(_in_doubles(angles, inputs, weights), angles, inputs, weights)


def mended(values: np.ndarray, *arguments: Any) -> np.ndarray:
    """The same array, after `precise.mend` if it needs that."""
    if not np.isfinite(values).all():
        from ketlearn.circuit.precise import mend

        mend(values, *arguments)
    return values


def _in_doubles(angles: Sequence[Angle], inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        columns = fold(
            angles,
            lambda s: (inputs if s.op == INPUT else weights)[..., s.index],
            lambda name, *operands: OPERATORS[name].ufunc(*operands),
        )
    values = np.empty((len(angles), len(inputs)), np.result_type(inputs, float))
    for row, column in zip(values, columns, strict=True):
        row[:] = column
    return values.T


def evaluate_slopes(
    links: Sequence[tuple[Expression, Angle]], inputs: np.ndarray, weights: np.ndarray, needed: Any = True
) -> np.ndarray:
    """As `evaluate`, for what `gradient` gives. Outside the mask `needed`, what is not finite becomes 0."""
    slopes = [slope for _, slope in links]
    values = _in_doubles(slopes, inputs, weights)
    if np.isfinite(values).all():
        return values
    values[~(np.isfinite(values) | needed)] = 0
    return mended(values, slopes, inputs, weights, [s for s, _ in links])


def pull_back(
    angles: Sequence[Angle],
    inputs: np.ndarray,
    weights: np.ndarray,
    cotangent: np.ndarray,
    wrt: int,
    needed: Any = True,
) -> tuple[np.ndarray, np.ndarray]:
    """The chain rule for `evaluate`: gradients shaped like `inputs` and `weights`, zero outside `wrt`.

    An infinite slope gives NaN, unless its place in the mask `needed` says that its angle cannot matter.
    """
    links = [(k, s, slope) for k, a in enumerate(angles) for s, slope in gradient(a) if s.depends & wrt]
    if needed is not True:
        needed = np.broadcast_to(needed, cotangent.shape)[:, [k for k, _, _ in links]]
    slopes = evaluate_slopes([link[1:] for link in links], inputs, weights, needed)
    by_inputs, by_weights = np.zeros(inputs.shape, cotangent.dtype), np.zeros(weights.shape)
    for (k, s, _), slope in zip(links, slopes.T, strict=True):
        part = cotangent[:, k] * slope
        if s.op == INPUT:
            by_inputs[:, s.index] += part
        else:
            by_weights[..., s.index] += part.real if weights.ndim == 2 else part.real.sum()
    return by_inputs, by_weights

"""Rising, piecewise linear maps that draw far-out values in, and keep distinct values distinct."""

from typing import TypeAlias

import numpy as np

from ketlearn.schema import LARGEST, array, expect, mapping, whole

# For each column that needs a map: some values in rising order, above the places that they move to.
Knots: TypeAlias = dict[int, np.ndarray]

WILD_GAP = 5.0  # a gap is wild if it is this many times as long as all shorter gaps together


def moved(X: np.ndarray, knots: Knots) -> np.ndarray:
    """X with its columns mapped. Past the outermost knots, a map goes on with slope 1."""
    X = X.copy() if knots else X
    for column, (values, places) in knots.items():
        X[:, column] = _along(X[:, column], values, places)
    return X


def _along(x: np.ndarray, values: np.ndarray, places: np.ndarray) -> np.ndarray:
    inside = np.minimum(np.maximum(x, values[0]), values[-1])
    return np.interp(inside, values, places) + (x - inside)


def closing_wild_gaps(X: np.ndarray) -> Knots:
    """Shorten each wild gap between a column's values to half the length of its tame gaps together."""
    ordered = np.sort(np.ascontiguousarray(X.T))
    gaps = np.diff(ordered)
    gaps.sort()
    shorter = np.cumsum(gaps, axis=1)[:, :-1]
    # The shorter half is always tame: it sets the scale.
    first = gaps.shape[1] - np.count_nonzero(gaps, axis=1) // 2
    wild = (gaps[:, 1:] / WILD_GAP > shorter) & (np.arange(1, gaps.shape[1]) >= first[:, None])
    return {
        int(column): _closed(ordered[column], shorter[column, wild[column].argmax()])
        for column in np.flatnonzero(wild.any(axis=1))
    }


def _closed(ordered: np.ndarray, tame: float) -> np.ndarray:
    starts = np.flatnonzero(np.diff(ordered) / WILD_GAP > tame)
    values = np.unique(ordered[[0, *starts, *(starts + 1), -1]])
    lengths = np.where(np.isin(values[:-1], ordered[starts]), tame / 2, np.diff(values))
    places = np.append(0, np.cumsum(lengths))
    # Places are counted from the value nearest zero, since beside a wild one the others would round away.
    origin = np.abs(values).argmin()
    return np.array([values, places - places[origin] + values[origin]])


def reaching(knots: np.ndarray, ends: np.ndarray, least: float, most: float) -> np.ndarray:
    """One column's knots, with its map carried on to two new ends, whose places stay within these bounds."""
    outside = ends[(ends < knots[0, 0]) | (ends > knots[0, -1])]
    return np.unique(np.hstack([knots, [outside, np.clip(_along(outside, *knots), least, most)]]), axis=1)


def followed_by(first: np.ndarray | None, second: np.ndarray) -> np.ndarray:
    """One column's knots for two maps in turn. Both reach from the least value to the greatest."""
    if first is None:
        return second
    values = np.union1d(first[0], np.interp(second[0], first[1], first[0]))
    return np.array([values, _along(_along(values, *first), *second)])


KNOTS = mapping(
    whole(),
    array(2, None, most=LARGEST).that(
        "rising",
        lambda knots: knots.size and (np.diff(knots[0]) > 0).all() and (np.diff(knots[1]) >= 0).all(),
    ),
)


def check_columns(knots: Knots | None, width: int) -> None:
    expect(max(knots or [0]) < width, "there are knots for a column that does not exist")

"""Splitting rows so that duplicates, and rows of one group, never fall on both sides."""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from ketlearn.errors import KetlearnError

Split = tuple[np.ndarray, np.ndarray]  # the training rows and the test rows

MOST_BALANCED_UNITS = 500  # with more, dealing them out gives even folds, and far sooner


def split_by(tested: np.ndarray) -> Split:
    return np.flatnonzero(~tested), np.flatnonzero(tested)


def units_of(X: pd.DataFrame, groups: Any = None) -> np.ndarray:
    """A number for each row, shared by rows that must stay together."""
    alike = pd.factorize(pd.util.hash_pandas_object(X, index=False))[0]
    if groups is None:
        return alike
    if np.shape(groups) != (len(X),) or pd.isna(groups).any():
        raise KetlearnError(f"groups needs one value for each of the {len(X):,} rows, with none missing.")
    grouped = pd.factorize(np.asarray(groups))[0] + len(X)
    links = coo_array((np.ones(len(X)), (alike, grouped)), shape=(2 * len(X), 2 * len(X)))
    return pd.factorize(connected_components(links, directed=False)[1][alike])[0]


def _ranks(units: np.ndarray, classes: np.ndarray | None, seed: int) -> np.ndarray:
    """Each row's unit's place in a shuffled line-up in which the classes stand one after another."""
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    if classes is not None:
        order = order[np.argsort(pd.factorize(classes[first])[0][order], kind="stable")]
    return np.argsort(order)[unit]


def folds(units: np.ndarray, classes: np.ndarray | None, count: int, seed: int) -> list[Split]:
    """Up to `count` folds, with the classes (None in regression) spread evenly."""
    sizes = np.unique(units, return_counts=True)[1]
    count = min(count, len(sizes))
    if count < 2:
        return []
    if len(sizes) > MOST_BALANCED_UNITS or sizes.max() == 1:
        fold = _ranks(units, classes, seed) % count
        return [split_by(fold == k) for k in range(count)]
    codes = None if classes is None else pd.factorize(classes)[0]
    stratified = codes is not None and np.bincount(codes).max() >= count
    splitter = (StratifiedGroupKFold if stratified else GroupKFold)(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class smaller than `count`
        return [
            (train, test) for train, test in splitter.split(units, codes, units) if len(test) and len(train)
        ]


def held_out(units: np.ndarray, classes: np.ndarray | None, share: float, seed: int) -> Split:
    """One split, with about this share of the units, and of each class, on the test side."""
    ranks = _ranks(units, classes, seed)
    test = np.floor((ranks + 1) * share) > np.floor(ranks * share)
    for label in () if classes is None or not share else set(classes) - set(classes[test]):
        if np.ptp(own := ranks[classes == label]):  # a small class is tested too, if it has a unit to spare
            test |= ranks == own.max()
    return split_by(test)


def latest(times: np.ndarray, share: float) -> Split:
    """One split, with about this share of the rows, the latest, on the test side. Equal times stay together."""
    return split_by(times >= _start_of_latest(times, share))


def later_folds(times: np.ndarray, count: int) -> list[Split]:
    """The later half of the rows in up to `count` parts, each with all rows before it to train on."""
    starts = np.unique([*(_start_of_latest(times, (1 - k / count) / 2) for k in range(count)), np.inf])
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end)))
        for start, end in pairwise(starts)
    ]


def _start_of_latest(times: np.ndarray, share: float) -> float:
    """The time, after the first, from which on the rows come closest to this share."""
    values, counts = np.unique(times, return_counts=True)
    later = np.cumsum(counts[::-1])[::-1] / len(times)
    return values[1 + np.abs(later[1:] - share).argmin()] if share and len(values) > 1 else np.inf


def own_splits(cv: Any, X: pd.DataFrame, y: np.ndarray, groups: Any) -> list[Split]:
    """The splits of a scikit-learn splitter, or of a list of (train, test) pairs."""
    rows = np.arange(len(X))
    try:
        splits = [(rows[train], rows[test]) for train, test in check_cv(cv).split(X, y, groups)]
    except (ValueError, IndexError, TypeError) as error:
        raise KetlearnError(f"cv could not split the {len(X):,} rows: {error}") from error
    if any(np.intersect1d(train, test).size for train, test in splits):
        raise KetlearnError("cv puts a row in both the training and the test part of a split.")
    return splits


def check_splits(splits: list[Split], classes: np.ndarray | None, in_time: bool = False) -> None:
    if not splits or any(len(train) < 2 or not len(test) for train, test in splits):
        units = "times" if in_time else "rows (or groups)"
        raise KetlearnError(f"There are too few different {units} to both train and test on.")
    if classes is not None and any(len(set(classes[train])) < 2 for train, _ in splits):
        cause = (
            "the earlier rows hold no other" if in_time else "a class needs two different rows (or groups)"
        )
        raise KetlearnError(f"A split leaves a single class to train on: {cause}.")

"""A table with what is to be predicted, how that is scored, and how its rows may be split."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ketlearn.circuit.checks import whole_number
from ketlearn.errors import KetlearnError
from ketlearn.study.data import splits
from ketlearn.study.data.metrics import METRICS, metric_named
from ketlearn.study.data.targets import CLASSIFICATION, as_labels, checked_task

UNEVEN = 3  # classes are uneven if the commonest has this many times the rows of the rarest


class LearningTask(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    units: np.ndarray  # rows with one number stay together
    task: str
    metric: str
    seed: int
    labels: np.ndarray  # the classes, in order; none in regression
    rare: int | None  # the place of the rarest among them, if they are uneven
    weights: np.ndarray  # how many rows of the whole table each stands for
    times: np.ndarray | None = None  # if given, models are tested on later rows
    grouped: bool = False

    @property
    def classes(self) -> np.ndarray | None:
        return self.y if self.task == CLASSIFICATION else None

    @property
    def class_weight(self) -> str | None:
        """What the metric calls for."""
        return "balanced" if self.rare is not None and METRICS[self.metric].weighs_classes else None

    @property
    def positive(self) -> int | None:
        """Of two classes, the one to be found: the rare one, or else the second, as in scikit-learn."""
        return None if len(self.labels) != 2 else 1 if self.rare is None else self.rare

    def take(self, rows: np.ndarray) -> "LearningTask":
        columns = {name: getattr(self, name) for name in ("y", "units", "weights", "times")}
        taken = {name: column[rows] for name, column in columns.items() if column is not None}
        return self._replace(X=self.X.iloc[rows], **taken)

    def folds(self, count: int) -> list[splits.Split]:
        if self.times is not None:
            return splits.later_folds(self.times, count)
        return splits.folds(self.units, self.classes, count, self.seed)

    def held_out(self, share: float) -> splits.Split:
        if self.times is not None:
            return splits.latest(self.times, share)
        return splits.held_out(self.units, self.classes, share, self.seed)

    def sample(self, most: int | None) -> "LearningTask":
        """At most so many rows. If the metric weighs classes, the rare ones keep all of theirs that fit."""
        total, rng = len(self.y), np.random.default_rng(self.seed)
        if most is None or total <= most:
            return self
        codes = np.zeros(total, int) if self.classes is None else np.unique(self.y, return_inverse=True)[1]
        counts = np.bincount(codes)
        in_proportion = np.diff(np.cumsum([0, *counts]) * most // total)
        quotas = _even_quotas(counts, most) if self.class_weight else in_proportion
        quotas = np.maximum(quotas, np.minimum(counts, 2))
        chosen = [
            rng.choice(np.flatnonzero(codes == k), quota, replace=False) for k, quota in enumerate(quotas)
        ]
        weights = self.weights * (counts / quotas)[codes] if self.class_weight else self.weights
        return self._replace(weights=weights).take(np.sort(np.concatenate(chosen)))


def _even_quotas(counts: np.ndarray, total: int) -> np.ndarray:
    quotas = np.zeros(len(counts), int)
    for done, k in enumerate(np.argsort(counts, kind="stable")):
        quotas[k] = min(counts[k], (total - quotas.sum()) // (len(counts) - done))
    return quotas


def problem_of(
    X: Any, y: Any, groups: Any, task: str | None, metric: str | None, seed: int, time: Any = False
) -> LearningTask:
    """The checked data. `time` is as `compare` takes it."""
    if not isinstance(X, pd.DataFrame) and np.ndim(X) != 2:
        raise KetlearnError(f"X must be a dense table of rows and features, not of shape {np.shape(X)}.")
    X, times = _without_times(pd.DataFrame(X).infer_objects(), time)
    X = X.reset_index(drop=True).rename(columns=str)
    if X.empty or X.columns.has_duplicates or any(dtype.kind == "c" for dtype in X.dtypes):
        raise KetlearnError("X needs at least one row and one column, distinct column names and real values.")
    if times is not None and groups is not None:
        raise KetlearnError("time and groups are two ways to split the rows; give one of them.")
    y = np.asarray(y)
    if y.shape not in ((len(X),), (len(X), 1)):
        raise KetlearnError(f"y needs one value for each of the {len(X):,} rows of X, not shape {y.shape}.")
    y = y.ravel()
    if y.dtype.kind == "O" and not pd.isna(y).any():
        y = np.array(y.tolist())
    task = checked_task(y, task)
    y = as_labels(y) if task == CLASSIFICATION else y.astype(float)
    labels, counts = np.unique(y if task == CLASSIFICATION else [], return_counts=True)
    rare = int(counts.argmin()) if len(counts) and counts.max() >= UNEVEN * counts.min() else None
    usual = "r2" if task != CLASSIFICATION else "accuracy" if rare is None else "balanced_accuracy"
    metric = usual if metric is None else metric_named(metric, task)
    seed, units = whole_number(seed, "The seed"), splits.units_of(X, groups)
    return LearningTask(
        X, y, units, task, metric, seed, labels, rare, np.ones(len(y)), times, groups is not None
    )


def _without_times(X: pd.DataFrame, time: Any) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The features, and each row's rank in time if that is to count. Dates that order the rows are no feature."""
    if time is False:
        return X, None
    if time is None:
        dated = [(None, X.index.to_series()), *X.items()]
        found = ((name, dates) for name, dates in dated if _is_in_date_order(dates))
        name, time = next(found, (None, None))
    elif np.ndim(time):
        name = None
    elif time in X.columns:
        name, time = time, X[time]
    else:
        raise KetlearnError(f"time must be a column of X, a value for each row, None or False; not {time!r}.")
    if time is None:
        return X, None
    if np.shape(time) != (len(X),) or pd.isna(time).any():
        raise KetlearnError(f"time needs one value for each of the {len(X):,} rows, with none missing.")
    return X if name is None else X.drop(columns=name), pd.factorize(pd.Series(time), sort=True)[0]


def _is_in_date_order(column: pd.Series) -> bool:
    dated = column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)
    return (
        dated and column.nunique() > 2 and (column.is_monotonic_increasing or column.is_monotonic_decreasing)
    )

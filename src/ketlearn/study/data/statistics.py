"""Intervals and paired tests for scores from splits whose training rows overlap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from ketlearn.study.data.metrics import Metric, Outcomes, Scores
from ketlearn.study.data.splits import Split

LEVEL = 0.05
FEWEST_UNITS = 10  # with fewer separate test rows or groups, there is no interval and no test
TIME_BLOCKS = 10
MOST_DEVIATIONS = 8.0  # no p-value is given as smaller than this makes it


class Estimate(NamedTuple):
    """A mean and its standard error. If the truth lay lower by d, the variance would be greater by `down * d`.

    That is the idea of Wilson's interval, which stays honest when few rows or none went wrong. The interval
    and the p-value come from this one rule, so they always agree.
    """

    mean: float
    error: float
    freedom: float
    down: float
    up: float

    def interval(self, level: float = LEVEL) -> tuple[float, float]:
        z = -float(special.ndtri(level / 2))
        return self.mean - self._reach(z, self.down), self.mean + self._reach(z, self.up)

    def p_positive(self) -> float:
        """The one-sided p-value for a true mean above zero: that of the interval which just reaches zero."""
        if not self.mean > 0 or math.isnan(self.freedom):
            return 1.0
        if self._reach(MOST_DEVIATIONS, self.down) <= self.mean:
            return float(special.ndtr(-MOST_DEVIATIONS))
        z = optimize.brentq(lambda z: self._reach(z, self.down) - self.mean, 0, MOST_DEVIATIONS)
        return float(special.ndtr(-z))

    def _reach(self, z: float, slope: float) -> float:
        """For the confidence of `z` normal deviations. The error is itself estimated, so it takes Student's t."""
        t, half = float(special.stdtrit(self.freedom, special.ndtr(-z))), z * z * slope / 2
        return half + math.hypot(t * self.error, half)


class HeldOut:
    """The splits behind some row scores, which run through each split's test rows in turn."""

    def __init__(self, splits: Sequence[Split], units: np.ndarray, times: np.ndarray | None = None) -> None:
        self.rows = np.concatenate([test for _, test in splits])
        self.fold = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
        self.count, self.n_units = len(splits), len(np.unique(units[self.rows]))
        self._cluster = pd.factorize(units[self.rows] * self.count + self.fold)[0]
        # Rows may err together: those of one fold, and those close in time.
        self._blocks = [self.fold] * (self.count > 1)
        if times is not None and len(self.rows) >= 2 * TIME_BLOCKS:
            place = np.argsort(np.argsort(times[self.rows], kind="stable"))
            self._blocks.append(place * TIME_BLOCKS // len(place))
        overlap = np.mean([len(test) / len(train) for train, test in splits]) if self.count > 1 else 0
        # Nadeau and Bengio's, for training sets that overlap.
        self.inflation = 1 + self.count * float(overlap)
        self._rows_per_unit = len(self.rows) / (self._cluster.max() + 1)

    @property
    def too_few(self) -> bool:
        return self.n_units < FEWEST_UNITS

    def folds(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.fold == k) for k in range(self.count)]

    def scores(self, metric: Metric, found: Outcomes) -> Scores:
        """Over all test rows. They are NaN if the metric compares classes, and the rows hold only one."""
        if metric.weighs_classes and not np.ptp(found.truth):
            return Scores(np.full(len(found.truth), np.nan))
        if not metric.ranks or self.count == 1:
            return metric.scores(found)
        # Each fold has its own fitted model, so rows are ranked within it. If a fold lacks a class, ranks are pooled.
        ranks = [(stats.rankdata(found.confidence[fold], axis=0) - 0.5) / len(fold) for fold in self.folds()]
        pooled = metric.scores(found._replace(confidence=np.concatenate(ranks)))
        rows = np.concatenate([metric.scores(found.take(fold)).rows for fold in self.folds()])
        return pooled if np.isnan(rows).any() else pooled._replace(rows=rows)

    def estimate(self, scores: Scores, paired: bool = False) -> Estimate:
        """The mean score with its standard error. `paired` is for the difference between two models.

        A few folds can agree by luck, so their variance is never taken as less than their rows imply.
        What they show beyond that rests on few numbers, and costs degrees of freedom in proportion.
        """
        if self.too_few or math.isnan(scores.mean):
            return Estimate(scores.mean, *[math.nan] * 4)
        offsets = (scores.rows - scores.mean) / len(scores.rows)
        totals = np.bincount(self._cluster, offsets)
        least = variance = _variance_of_sum(totals)
        freedom = len(totals) - 1.0
        for block in self._blocks:
            if (found := _variance_of_sum(sums := np.bincount(block, offsets))) > variance:
                variance, share = found, 1 - least / found
                freedom = 1 / ((1 - share) / (len(totals) - 1) + share / (len(sums) - 1))
        # A whole group may go wrong; two models seldom part over all of one.
        unit = math.sqrt(self._rows_per_unit) if paired else self._rows_per_unit
        inflation = 1.0 if paired else self.inflation
        down, up = (
            inflation * max(unit * possible, _tail(side * totals))
            for side, possible in ((-1, scores.down), (1, scores.up))
        )
        return Estimate(scores.mean, math.sqrt(variance * self.inflation), freedom, down, up)

    def interval(self, scores: Scores, metric: Metric) -> tuple[float, float]:
        """The 95% interval of a metric, as users read it; NaN where there are too few rows or groups."""
        low, high = map(metric.shown, np.clip(self.estimate(scores).interval(), *metric.bounds).tolist())
        return (low, high) if metric.higher_is_better else (high, low)

    def lead(self, scores: Scores, others: Scores) -> Estimate:
        return self.estimate(scores.minus(others), paired=True)


def _variance_of_sum(parts: np.ndarray) -> float:
    return float(parts @ parts) * len(parts) / (len(parts) - 1)


def _tail(totals: np.ndarray) -> float:
    """The size of the totals that stand out above zero: near the largest where one of them dominates."""
    size = np.abs(totals).max() or 1.0
    return float(size * np.sum(np.maximum(totals / size, 0) ** 3) / (np.sum((totals / size) ** 2) or 1.0))

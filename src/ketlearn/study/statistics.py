"""Intervals and paired tests for scores from splits whose training rows overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ketlearn.errors import KetlearnError
from ketlearn.study.splits import Split
from ketlearn.study.targets import CLASSIFICATION, REGRESSION

LEVEL = 0.05
METRICS = {CLASSIFICATION: ("accuracy", "balanced_accuracy"), REGRESSION: ("r2",)}
METRIC_TITLES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "r2": "R²"}


def checked_metric(metric: str | None, task: str) -> str:
    if metric not in (None, *METRICS[task]):
        raise KetlearnError(f"The metric for {task} is {' or '.join(METRICS[task])}, not {metric!r}.")
    return metric or METRICS[task][0]


def row_scores(metric: str, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """A score for each row, whose mean is the metric."""
    if metric == "r2":
        # R² is a ratio of two means. Each row's first-order share allows for the chance in both.
        errors, spread = (predicted - truth) ** 2, (truth - truth.mean()) ** 2
        variance = spread.mean() or 1.0
        unexplained = errors.mean() / variance
        return 1 - errors / variance + unexplained * (spread - spread.mean()) / variance
    right = (predicted == truth).astype(float)
    if metric == "accuracy":
        return right
    codes = pd.factorize(truth)[0]
    counts = np.bincount(codes)
    return right * len(truth) / (len(counts) * counts[codes])


class Estimate(NamedTuple):
    mean: float
    error: float
    freedom: float

    def interval(self) -> tuple[float, float]:
        reach = stats.t.isf(LEVEL / 2, self.freedom) * self.error if self.freedom else np.inf
        return self.mean - reach, self.mean + reach


class Design:
    """The splits behind some row scores, which run through each split's test rows in turn."""

    def __init__(self, splits: Sequence[Split], units: np.ndarray) -> None:
        self.rows = np.concatenate([test for _, test in splits])
        self.fold = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
        self.count = len(splits)
        self._cluster = pd.factorize(units[self.rows] * self.count + self.fold)[0]
        overlap = np.mean([len(test) / len(train) for train, test in splits]) if self.count > 1 else 0
        # Nadeau and Bengio's factor, which takes the place of 1 / count when training sets overlap.
        self.factor = 1 / self.count + float(overlap)

    def by_fold(self, scores: np.ndarray) -> np.ndarray:
        return np.bincount(self.fold, scores) / np.bincount(self.fold)

    def estimate(self, scores: np.ndarray) -> Estimate:
        """The mean score with its standard error.

        A few folds can agree by luck, so a fold's variance is never taken as less than its rows imply.
        What the folds show beyond that rests on few numbers, and costs degrees of freedom in proportion.
        """
        mean, totals = float(scores.mean()), np.bincount(self._cluster, scores - scores.mean())
        variance = (totals**2).sum() * len(totals) / max(len(totals) - 1, 1) / len(scores) ** 2 * self.count
        freedom = len(totals) - 1.0
        if self.count > 1 and (excess := self.by_fold(scores).var(ddof=1) - variance) > 0:
            share, variance = excess / (variance + excess), variance + excess
            freedom = 1 / ((1 - share) / freedom + share / (self.count - 1))
        return Estimate(mean, float(np.sqrt(variance * self.factor)), freedom)

    def interval(self, scores: np.ndarray, metric: str) -> tuple[float, float]:
        """The 95% interval of a metric. Accuracies get Wilson's, which stays honest at a perfect score."""
        found = self.estimate(scores)
        if metric == "r2":
            low, high = found.interval()
            return low, min(high, 1.0)
        if not found.freedom:
            return 0.0, 1.0
        share = min(found.mean, 1.0)
        rows = (self._cluster.max() + 1) / self.count / self.factor
        if found.error > 1e-12 and 0 < share < 1:
            rows = min(rows, share * (1 - share) / found.error**2)
        pull = stats.t.isf(LEVEL / 2, found.freedom) ** 2 / rows
        reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return max((share + pull / 2 - reach) / (1 + pull), 0.0), min(
            (share + pull / 2 + reach) / (1 + pull), 1.0
        )

    def p_greater(self, scores: np.ndarray, others: np.ndarray) -> float:
        """The one-sided p-value for the first model scoring above the second."""
        differences = scores - others
        found = self.estimate(differences)
        # Giving up the most telling row is a continuity correction: a handful of rows proves nothing.
        lead = found.mean - np.abs(differences).max() / len(differences)
        if lead <= 0 or not found.freedom:
            return 1.0
        return float(stats.t.sf(lead / found.error, found.freedom)) if found.error else 0.0

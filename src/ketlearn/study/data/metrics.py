"""The metrics, each as a score for every test row, so that one kind of interval and test serves them all.

The mean of the scores is the metric, signed so that higher is better. A row's distance from that mean is its
first-order influence on the metric, so the scores vary as much as the metric would over samples.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from ketlearn.errors import KetlearnError
from ketlearn.study.data.targets import CLASSIFICATION, REGRESSION
from ketlearn.study.text import listing

LEAST_PROBABILITY = float(np.finfo(float).eps)  # as in scikit-learn's log_loss
# Losses have no ceiling, so intervals allow for rows this bad: a class given 5%, an error 3 times the usual.
SURPRISE, LARGE_ERROR = 3.0, 3.0


class Outcomes(NamedTuple):
    """Test rows. Classes are numbered, and `confidence` has a column for each.

    `weights` undo a sampling that favoured rare classes; their mean is 1. `positive` is the class that F1 and
    average precision are about, or None to average over all.
    """

    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    weights: np.ndarray
    positive: int | None = None

    def take(self, rows: np.ndarray) -> "Outcomes":
        weights = self.weights[rows] / self.weights[rows].mean()
        return Outcomes(self.truth[rows], self.predicted[rows], self.confidence[rows], weights, self.positive)

    def judged(self) -> Iterable[int]:
        return np.unique(self.truth) if self.positive is None else [self.positive]


class Scores(NamedTuple):
    """Each row's score; and how far `down` or `up` one more row could move their mean, even if none has."""

    rows: np.ndarray
    down: float = 0.0
    up: float = 0.0

    @property
    def mean(self) -> float:
        return float(self.rows.mean())

    def minus(self, other: "Scores") -> "Scores":
        return Scores(self.rows - other.rows, self.down + other.up, self.up + other.down)


def _share(value: float, influence: np.ndarray, step: float) -> Scores:
    """A metric from 0 to 1, in which one row has a say of `step`."""
    return Scores(value + influence, value * step, (1 - value) * step)


def _averaged(parts: list[Scores]) -> Scores:
    rows, downs, ups = zip(*parts, strict=True)
    return Scores(np.mean(rows, axis=0), max(downs) / len(parts), max(ups) / len(parts))


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    mean = np.mean(weights * values)
    return mean + weights * (values - mean)


def _accuracy(found: Outcomes) -> Scores:
    rows = _mean(found.predicted == found.truth, found.weights)
    return _share(rows.mean(), rows - rows.mean(), found.weights.max() / len(rows))


def _balanced_accuracy(found: Outcomes) -> Scores:
    def recall(members: np.ndarray) -> Scores:
        value = right[members].mean()
        return _share(value, members * (right - value) / members.mean(), 1 / members.sum())

    right = found.predicted == found.truth
    return _averaged([recall(found.truth == k) for k in np.unique(found.truth)])


def _f1(found: Outcomes) -> Scores:
    def of_class(k: int) -> Scores:
        real, said, w = found.truth == k, found.predicted == k, found.weights
        hits, both = 2.0 * w * (real & said), w * real + w * said
        if not both.any():
            return _share(0.0, both, 1.0)
        value, step = hits.sum() / both.sum(), w[real | said].min() / both.sum()
        return Scores(value + (hits - value * both) / both.mean(), value * step, 2 * (1 - value) * step)

    classes = np.union1d(found.truth, found.predicted) if found.positive is None else found.judged()
    return _averaged([of_class(k) for k in classes])


def _ranked(of_class: Callable[..., Scores], found: Outcomes) -> Scores:
    """The mean over classes, each against the rest, from the weight of each side at each level of confidence."""
    parts = []
    for k in found.judged():
        real, level = found.truth == k, np.unique(found.confidence[:, k], return_inverse=True)[1]
        if real.all() or not real.any():
            return Scores(np.full(len(real), np.nan))
        own, rest = (np.bincount(level, found.weights * side) for side in (real, ~real))
        parts.append(of_class(real, level, found.weights, own, rest))
    return _averaged(parts)


def _auc(real: np.ndarray, level: np.ndarray, w: np.ndarray, own: np.ndarray, rest: np.ndarray) -> Scores:
    # The share of the other side that a row is right about.
    beaten = (np.cumsum(rest) - rest / 2) / rest.sum()
    beating = 1 - (np.cumsum(own) - own / 2) / own.sum()
    value = float(own @ beaten / own.sum())
    pull = np.where(real, (beaten[level] - value) / own.sum(), (beating[level] - value) / rest.sum())
    # A row that a model knows nothing of is still ranked rightly against half of the other side.
    return _share(value, len(w) * w * pull, 0.5 / min(real.sum(), (~real).sum()))


def _precision(
    real: np.ndarray, level: np.ndarray, w: np.ndarray, own: np.ndarray, rest: np.ndarray
) -> Scores:
    said = np.cumsum((own + rest)[::-1])[::-1]
    precision = np.cumsum(own[::-1])[::-1] / said
    value = float(own @ precision / own.sum())
    # A row also moves the precision of every positive row at or below its level.
    on_others = real * np.cumsum(own / said)[level] - np.cumsum(own * precision / said)[level]
    influence = len(w) * w * (real * (precision[level] - value) + on_others) / own.sum()
    return _share(value, influence, 1 / real.sum())


def _log_loss(found: Outcomes) -> Scores:
    given = found.confidence[np.arange(len(found.truth)), found.truth]
    return Scores(_mean(np.log(np.maximum(given, LEAST_PROBABILITY)), found.weights), SURPRISE / len(given))


def _r2(found: Outcomes) -> Scores:
    spread = (found.truth - found.truth.mean()) ** 2
    errors, spread = (
        part / (spread.mean() or 1.0) for part in ((found.predicted - found.truth) ** 2, spread)
    )
    rows = 1 - errors + errors.mean() * (spread - spread.mean())
    return Scores(rows, (LARGE_ERROR**2 - 1) * errors.mean() / len(rows))


def _mae(found: Outcomes) -> Scores:
    errors = np.abs(found.predicted - found.truth)
    return Scores(-errors, (LARGE_ERROR - 1) * errors.mean() / len(errors))


def _rmse(found: Outcomes) -> Scores:
    squares = (found.predicted - found.truth) ** 2
    root = np.sqrt(squares.mean())
    return Scores(-(root + squares / (root or 1.0)) / 2, (LARGE_ERROR**2 - 1) * root / 2 / len(squares))


class Metric(NamedTuple):
    """`scoring` is scikit-learn's name for it. The metric, as it is signed here, lies within `bounds`."""

    title: str
    task: str
    scores: Callable[[Outcomes], Scores]
    scoring: str
    bounds: tuple[float, float] = (0.0, 1.0)
    weighs_classes: bool = False  # whether a rare class counts for more than its share of the rows
    ranks: bool = False  # whether it compares rows' confidences, which only one fitted model can give

    @property
    def higher_is_better(self) -> bool:
        return self.bounds[1] > 0

    @property
    def needs_confidence(self) -> bool:
        return self.ranks or (self.task == CLASSIFICATION and not self.higher_is_better)

    @property
    def signed_title(self) -> str:
        return self.title if self.higher_is_better else f"minus {self.title}"

    def shown(self, signed: float) -> float:
        return signed if self.higher_is_better else 0.0 - signed


def _ranking(title: str, of_class: Callable[..., Scores], scoring: str) -> Metric:
    return Metric(title, CLASSIFICATION, partial(_ranked, of_class), scoring, weighs_classes=True, ranks=True)


LOSS = (-np.inf, 0.0)
METRICS = {
    "accuracy": Metric("accuracy", CLASSIFICATION, _accuracy, "accuracy"),
    "balanced_accuracy": Metric(
        "balanced accuracy", CLASSIFICATION, _balanced_accuracy, "balanced_accuracy", weighs_classes=True
    ),
    "f1": Metric("F1", CLASSIFICATION, _f1, "f1_macro", weighs_classes=True),
    "roc_auc": _ranking("ROC AUC", _auc, "roc_auc_ovr"),
    "average_precision": _ranking("average precision", _precision, "average_precision"),
    "log_loss": Metric("log loss", CLASSIFICATION, _log_loss, "neg_log_loss", LOSS),
    "r2": Metric("R²", REGRESSION, _r2, "r2", (-np.inf, 1.0)),
    "mae": Metric("mean absolute error", REGRESSION, _mae, "neg_mean_absolute_error", LOSS),
    "rmse": Metric("root mean squared error", REGRESSION, _rmse, "neg_root_mean_squared_error", LOSS),
}


def metric_named(name: str, task: str) -> str:
    """The key of a metric, from that or scikit-learn's name for it, in any letter case."""
    known = {key: metric for key, metric in METRICS.items() if metric.task == task}
    spelled = str(name).strip().lower().replace("-", "_").replace(" ", "_").removeprefix("neg_")
    for key, metric in known.items():
        if spelled in (key, metric.scoring.removeprefix("neg_")):
            return key
    raise KetlearnError(f"The metrics for {task} are {listing(known)}; not {name!r}.")

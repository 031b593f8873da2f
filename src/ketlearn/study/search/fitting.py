"""Fitting any estimator with a weighting of the classes, and reading its answers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

from ketlearn.study.data.metrics import METRICS, Outcomes
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.search.candidates import parameters

MOST_REPEATED_ROWS = 4  # times the rows given


def trained(estimator: Any, X: Any, y: np.ndarray, class_weight: Any, metric: str) -> Any:
    """The fitted estimator. Unless it has a `class_weight` of its own, it gets this one by whatever means it has."""
    if isinstance(estimator, Pipeline):
        rows = estimator[:-1].fit_transform(X, y) if len(estimator) > 1 else X
        name, final = estimator.steps[-1]
        estimator.steps[-1] = name, trained(final, rows, y, class_weight, metric)
        return estimator
    weighted = class_weight is None or any(parameters(estimator, "class_weight").values())
    takes_weights = has_fit_parameter(estimator, "sample_weight")
    if metric == "log_loss" and not hasattr(estimator, "predict_proba"):
        every, fewest = np.arange(len(y)), np.unique(y, return_counts=True)[1].min()
        estimator = CalibratedClassifierCV(
            estimator, cv=3 if fewest >= 3 else [(every, every)], ensemble=False
        )
    if weighted:
        return estimator.fit(X, y)
    weights = compute_sample_weight(class_weight, y)
    if takes_weights:
        return estimator.fit(X, y, sample_weight=weights)
    unit = max(weights[weights > 0].min(), weights.mean() / MOST_REPEATED_ROWS)
    repeats = np.where(weights > 0, np.maximum(np.rint(weights / unit), 1), 0).astype(int)
    rows = np.repeat(np.arange(len(y)), repeats)
    return estimator.fit(_safe_indexing(X, rows), y[rows])


def confidence_of(classifier: Any, rows: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """A column for each class of the whole table: probabilities if it gives them, or else scores, or None."""
    if hasattr(classifier, "predict_proba"):
        found, least = classifier.predict_proba(rows), 0.0
    elif hasattr(classifier, "decision_function"):
        found = classifier.decision_function(rows)
        found = found if found.ndim == 2 else np.column_stack([-found, found])
        least = found.min()
    else:
        return None
    confidence = np.full((len(found), len(labels)), least)
    confidence[:, np.searchsorted(labels, classifier.classes_)] = found
    return confidence


def outcomes(
    problem: LearningTask, rows: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
) -> Outcomes:
    truth, weights = problem.y[rows], problem.weights[rows] / problem.weights[rows].mean()
    if problem.classes is None:
        return Outcomes(truth, predicted, np.empty((len(rows), 0)), weights)
    truth, predicted = (np.searchsorted(problem.labels, labels) for labels in (truth, predicted))
    if confidence is None:
        confidence = np.equal.outer(predicted, np.arange(len(problem.labels))) * 1.0
    return Outcomes(truth, predicted, confidence, weights, problem.positive)


def scorer(problem: LearningTask) -> Callable[[Any, Any, np.ndarray], float]:
    """The problem's metric as a scikit-learn scorer: signed so that higher is better."""

    def score(model: Any, X: Any, y: np.ndarray) -> float:
        metric = METRICS[problem.metric]
        confidence = confidence_of(model, X, problem.labels) if metric.needs_confidence else None
        given = problem._replace(y=y, weights=np.ones(len(y)))
        return metric.scores(outcomes(given, np.arange(len(y)), model.predict(X), confidence)).mean

    return score

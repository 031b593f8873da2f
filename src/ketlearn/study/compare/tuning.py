"""Choosing among a model's settings, by cross-validation inside its training rows."""

from collections.abc import Sequence

import joblib
import numpy as np
from sklearn.pipeline import Pipeline

from ketlearn.study.data.metrics import METRICS
from ketlearn.study.data.preparation import preparation
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.data.splits import Split
from ketlearn.study.search.candidates import Candidate
from ketlearn.study.search.fitting import confidence_of, outcomes, trained

INNER_FOLDS = 3
# A built-in search of more settings first tries each on one fold of a sample, and keeps a share of them.
MOST_UNSCREENED, SCREENING_ROWS, SCREENED_SHARE = 6, 1500, 1 / 8


def best_setting(candidate: Candidate, problem: LearningTask) -> int:
    choices = list(range(len(candidate.settings)))
    if len(choices) > MOST_UNSCREENED and candidate.tuning_rows:
        sample = problem.sample(SCREENING_ROWS)
        ranked = _ranked(candidate, choices, sample, sample.folds(INNER_FOLDS)[-1:])
        choices = sorted(ranked[: max(round(SCREENED_SHARE * len(choices)), 3)])
    if len(choices) == 1:
        return 0
    sample = problem.sample(candidate.tuning_rows)
    return _ranked(candidate, choices, sample, sample.folds(INNER_FOLDS))[0]


def _ranked(
    candidate: Candidate, choices: list[int], problem: LearningTask, splits: Sequence[Split]
) -> list[int]:
    splits = [(train, test) for train, test in splits if len(set(problem.y[train])) > 1]
    if not splits:
        return choices
    metric, scores = METRICS[problem.metric], []
    answers = [_answers(candidate, choices, problem, *split) for split in splits]
    rows = np.concatenate([test for _, test in splits])
    for found in zip(*answers, strict=True):
        predicted, confidences = zip(*found, strict=True)
        confidence = None if confidences[0] is None else np.concatenate(confidences)
        scores.append(metric.scores(outcomes(problem, rows, np.concatenate(predicted), confidence)).mean)
    return [choices[k] for k in np.argsort(-np.round(scores, 12), kind="stable")]


def _answers(
    candidate: Candidate, choices: list[int], problem: LearningTask, train: np.ndarray, test: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """Each setting's predictions and confidence. Settings that prepare the rows alike share that work."""
    steps, y = preparation(), problem.y[train]
    encoded = steps.fit_transform(problem.X.iloc[train]), steps.transform(problem.X.iloc[test])
    confident = METRICS[problem.metric].needs_confidence
    answers, last = [], None
    for model in map(candidate.configured, choices):
        if candidate.ready and isinstance(model, Pipeline) and len(model) > 1:
            before, model = model[:-1], model[-1]
            if (key := joblib.hash(before)) != last:
                inside, outside, last = before.fit_transform(encoded[0], y), before.transform(encoded[1]), key
        else:
            (inside, outside), last = encoded, None
        model = trained(model, inside, y, candidate.class_weight, problem.metric)
        predicted = model.predict(outside)
        answers.append((predicted, confidence_of(model, outside, problem.labels) if confident else None))
    return answers

"""One model on one split: tuned inside the training rows, then scored on the rest."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from ketlearn import schema
from ketlearn.errors import KetlearnError
from ketlearn.study.clock import clock
from ketlearn.study.preparation import preparation
from ketlearn.study.splits import Split, folds
from ketlearn.study.statistics import row_scores
from ketlearn.study.targets import CLASSIFICATION

INNER_FOLDS = 3


class Candidate(NamedTuple):
    """An unfitted estimator, with the settings to choose among. The first wins a tie.

    `ready` holds an estimator for each setting, where `set_params` alone cannot make them.
    """

    kind: str
    estimator: Any
    settings: Sequence[Mapping[str, Any]] = ({},)
    about: str = ""
    ready: Sequence[Any] = ()

    def described(self, choice: int) -> str:
        return ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in self.settings[choice].items())

    def cut(self, budget: int) -> "Candidate":
        return self._replace(settings=self.settings[:budget])

    def configured(self, choice: int) -> Any:
        """A new estimator with one of the settings."""
        if self.ready:
            return clone(self.ready[choice])
        return clone(self.estimator).set_params(**clone(dict(self.settings[choice]), safe=False))


class Problem(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    units: np.ndarray  # rows with one number stay together
    task: str
    metric: str
    seed: int

    @property
    def classes(self) -> np.ndarray | None:
        return self.y if self.task == CLASSIFICATION else None


class Trial(NamedTuple):
    """`confidence` has a column for each class of the whole table. `model` is kept for one split only."""

    predicted: np.ndarray
    confidence: np.ndarray | None
    choice: int  # of the candidate's settings
    fit_seconds: float
    predict_seconds: float
    total_seconds: float
    loss_curve: list[float]
    warnings: list[str]
    model: Pipeline | None


def run_trial(name: str, candidate: Candidate, problem: Problem, split: Split, keep_model: bool) -> Trial:
    train, test = split
    began = clock()
    try:
        with warnings.catch_warnings(action="ignore"):
            choice = _tuned(candidate, problem, train)
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.simplefilter("ignore", ConvergenceWarning)
            tuned = clock()
            model = fitted(candidate, choice, problem, train)
    except ValueError as error:
        raise KetlearnError(f"The model {name!r} could not be fitted: {error}") from error
    trial = scored(model, problem, test, clock() - tuned)
    return trial._replace(
        choice=choice,
        total_seconds=clock() - began,
        warnings=[str(found.message) for found in caught if issubclass(found.category, UserWarning)],
        model=model if keep_model else None,
    )


def fitted(candidate: Candidate, choice: int, problem: Problem, rows: np.ndarray) -> Pipeline:
    """The preparation and the estimator, fitted on these rows alone."""
    model = pipeline(preparation(), candidate.configured(choice))
    return model.fit(problem.X.iloc[rows], problem.y[rows])


def pipeline(steps: Pipeline, estimator: Any) -> Pipeline:
    """One flat pipeline that ends in the estimator."""
    if not isinstance(estimator, Pipeline):
        return Pipeline([*steps.steps, ("model", estimator)])
    return Pipeline([*steps.steps, *((f"own {name}", step) for name, step in estimator.steps)])


def scored(model: Pipeline, problem: Problem, test: np.ndarray, fit_seconds: float) -> Trial:
    """The trial of a model that is already fitted."""
    began = clock()
    rows, final = model[:-1].transform(problem.X.iloc[test]), model[-1]
    predicted = final.predict(rows)
    seconds = clock() - began
    confidence = None
    if problem.task == CLASSIFICATION and (found := _confidence(final, rows)) is not None:
        classes = np.unique(problem.y)
        confidence = np.full((len(test), len(classes)), found.min())
        confidence[:, np.searchsorted(classes, final.classes_)] = found
    curve = [float(loss) for loss in getattr(final, "loss_curve_", [])]
    return Trial(predicted, confidence, 0, fit_seconds, seconds, fit_seconds + seconds, curve, [], model)


def _confidence(classifier: Any, rows: np.ndarray) -> np.ndarray | None:
    if hasattr(classifier, "predict_proba"):
        return classifier.predict_proba(rows)
    if not hasattr(classifier, "decision_function"):
        return None
    scores = classifier.decision_function(rows)
    return scores if scores.ndim == 2 else np.column_stack([-scores, scores])


def _tuned(candidate: Candidate, problem: Problem, rows: np.ndarray) -> int:
    """The best setting by inner cross-validation. Each inner split is prepared once for all settings."""
    if len(candidate.settings) == 1:
        return 0
    X, y = problem.X.iloc[rows], problem.y[rows]
    classes = y if problem.task == CLASSIFICATION else None
    truth: list[np.ndarray] = []
    predictions: list[list[np.ndarray]] = [[] for _ in candidate.settings]
    for train, test in folds(problem.units[rows], classes, INNER_FOLDS, problem.seed):
        if len(set(y[train])) < 2:
            continue
        steps = preparation()
        inside, outside = steps.fit_transform(X.iloc[train]), steps.transform(X.iloc[test])
        truth.append(y[test])
        for choice, predicted in enumerate(predictions):
            predicted.append(candidate.configured(choice).fit(inside, y[train]).predict(outside))
    if not truth:
        return 0
    scores = [
        row_scores(problem.metric, np.concatenate(truth), np.concatenate(p)).mean() for p in predictions
    ]
    return int(np.argmax(scores))


schema.declare(
    Trial,
    settings={
        "predicted": schema.array("rows", of="biufUSOMm", most=schema.LARGEST),
        "confidence": schema.NONE | schema.array("rows", None, of="biuf", most=np.inf),
        "choice": schema.whole(),
        **dict.fromkeys(["fit_seconds", "predict_seconds", "total_seconds"], schema.REAL),
        "loss_curve": schema.each(schema.instance(float)),
        "warnings": schema.each(schema.TEXT),
        "model": schema.NONE | schema.instance(Pipeline),
    },
)

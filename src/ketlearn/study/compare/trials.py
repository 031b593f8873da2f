"""One model on one split: tuned inside the training rows, then scored on the rest."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from ketlearn import schema
from ketlearn.errors import KetlearnError
from ketlearn.study.compare.tuning import best_setting
from ketlearn.study.data.preparation import preparation
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.data.splits import Split
from ketlearn.study.search.candidates import Candidate
from ketlearn.study.search.clock import clock
from ketlearn.study.search.fitting import confidence_of, trained
from ketlearn.study.search.ledger import SCORED, Record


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


def record_of(trial: Trial) -> Record:
    *fields, (_, model) = trial._asdict().items()
    return dict(fields, status=SCORED, _model=model)


def trial_of(record: Record, problem: LearningTask) -> Trial:
    fields = {name: record[name] for name in Trial._fields[:-1]}
    fields["predicted"] = np.asarray(fields["predicted"], problem.y.dtype)
    if fields["confidence"] is not None:
        fields["confidence"] = np.asarray(fields["confidence"])
    return Trial(**fields, model=record.get("_model"))


def recorded_trial(
    name: str, candidate: Candidate, problem: LearningTask, split: Split, keep_model: bool
) -> Record:
    training, began = problem.take(split[0]), clock()
    try:
        with warnings.catch_warnings(action="ignore"):
            choice = best_setting(candidate, training)
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.simplefilter("ignore", ConvergenceWarning)
            tuned = clock()
            model = fitted(candidate, choice, training)
    except ValueError as error:
        raise KetlearnError(f"The model {name!r} could not be fitted: {error}") from error
    trial = scored(model, problem, split[1], clock() - tuned)._replace(
        choice=choice,
        total_seconds=clock() - began,
        warnings=[str(found.message) for found in caught if issubclass(found.category, UserWarning)],
        model=model if keep_model else None,
    )
    return record_of(trial)


def fitted(candidate: Candidate, choice: int, training: LearningTask) -> Pipeline:
    """The preparation and the estimator, fitted on these rows alone."""
    X, y, *_ = training.sample(candidate.most_rows)
    model = pipeline(preparation(), candidate.configured(choice))
    return trained(model, X, y, candidate.class_weight, training.metric)


def pipeline(steps: Pipeline, estimator: Any) -> Pipeline:
    """One flat pipeline that ends in the estimator."""
    if not isinstance(estimator, Pipeline):
        return Pipeline([*steps.steps, ("model", estimator)])
    return Pipeline([*steps.steps, *((f"own {name}", step) for name, step in estimator.steps)])


def scored(model: Pipeline, problem: LearningTask, test: np.ndarray, fit_seconds: float) -> Trial:
    """The trial of a model that is already fitted."""
    began = clock()
    rows, final = model[:-1].transform(problem.X.iloc[test]), model[-1]
    predicted = final.predict(rows)
    seconds = clock() - began
    confidence = None if problem.classes is None else confidence_of(final, rows, problem.labels)
    curve = [float(loss) for loss in getattr(final, "loss_curve_", [])]
    return Trial(predicted, confidence, 0, fit_seconds, seconds, fit_seconds + seconds, curve, [], model)


# As the checkpoints of comparisons hold it in version 1 files.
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

"""Projections and linear models."""

import copy
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from ketlearn.schema import CLASSES, COUNT, LARGEST, NONE, TEXT, array, each, expect, instance, real, whole
from ketlearn.store.scikit.steps import BEFORE_1_8, declare_step, inputs_of

RATIOS = {"l2": 0.0, "l1": 1.0}
SPREADS = array("components", most=LARGEST, gaps=True)
PROJECTION = {
    "components": array("components", "features"),
    "explained_variance": array("components", least=0, most=LARGEST),
    "explained_variance_ratio": SPREADS,
    "singular_values": SPREADS,
}


def _logistic(**settings: Any) -> LogisticRegression:
    """Since 1.8, `l1_ratio` and `C` alone say which penalty is meant, and there is no `multi_class`."""
    penalty, ratio = settings.get("penalty", "deprecated"), settings.get("l1_ratio") or 0.0
    if BEFORE_1_8 and penalty == "deprecated":
        name = next((name for name in RATIOS if RATIOS[name] == ratio), "elasticnet")
        settings |= {"penalty": name, "l1_ratio": None if name in RATIOS else ratio}
    if BEFORE_1_8 or "multi_class" not in settings:
        return LogisticRegression(**settings)
    scheme, _ = settings.pop("multi_class"), settings.pop("penalty", None)
    settings |= {"C": np.inf} if penalty is None else {}
    model = LogisticRegression(**settings | {"l1_ratio": RATIOS.get(penalty, ratio)})
    model._stored_scheme = scheme
    return model


def _finish_logistic(model: LogisticRegression) -> Any:
    """scikit-learn 1.7 had three ways from scores to probabilities, and later versions keep one."""
    count, scheme = len(model.classes_), vars(model).pop("_stored_scheme", None)
    expect(len(model.coef_) == (1 if count == 2 else count), "coef does not fit the classes")
    if scheme == "multinomial" and count == 2:
        model.coef_, model.intercept_ = 2 * model.coef_, 2 * model.intercept_
    elif scheme and count > 2 and (scheme == "ovr" or model.solver == "liblinear"):
        return _against_the_rest(model)
    return None


def _against_the_rest(model: LogisticRegression) -> OneVsRestClassifier:
    joined = OneVsRestClassifier(LogisticRegression(**model.get_params()))
    joined.estimators_ = [copy.copy(model) for _ in model.classes_]
    intercepts = np.broadcast_to(model.intercept_, len(model.classes_))
    for k, part in enumerate(joined.estimators_):
        part.classes_, part.coef_, part.intercept_ = np.arange(2), model.coef_[[k]], intercepts[[k]]
    for name in {"classes_", "n_features_in_", "feature_names_in_"} & vars(model).keys():
        setattr(joined, name, getattr(model, name))
    _finish_against_the_rest(joined)
    return joined


def _finish_against_the_rest(model: OneVsRestClassifier) -> None:
    count, parts = len(model.classes_), model.estimators_
    fit = all(inputs_of(part) == model.n_features_in_ and len(part.classes_) == 2 for part in parts)
    expect(
        fit and len(parts) == (1 if count == 2 else count), "estimators do not fit the classes and features"
    )
    model.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(np.resize(model.classes_, 4 * count))


def _check_ridge(model: Ridge) -> None:
    targets = len(np.atleast_2d(model.coef_))
    expect(np.size(model.intercept_) in (1, targets), "intercept does not fit coef")


declare_step(
    PCA,
    "n_components copy whiten svd_solver tol iterated_power n_oversamples power_iteration_normalizer random_state",
    PROJECTION
    | {
        "mean": array("features", most=LARGEST),
        "noise_variance": real(-LARGEST, LARGEST),
        "n_samples": COUNT,
        "n_components": whole(size="components"),
    },
)
declare_step(
    TruncatedSVD,
    "n_components algorithm n_iter n_oversamples power_iteration_normalizer random_state tol",
    PROJECTION,
)
declare_step(
    LogisticRegression,
    "penalty C l1_ratio dual tol fit_intercept intercept_scaling class_weight random_state solver max_iter "
    "multi_class verbose warm_start n_jobs",
    {
        "classes": CLASSES,
        "coef": array("scores", "features"),
        "intercept": array("scores") | real(0, 0),
        "n_iter": array(None, of="iu", least=0),
    },
    _logistic,
    finish=_finish_logistic,
)
declare_step(
    OneVsRestClassifier,
    "estimator n_jobs verbose",
    {"classes": CLASSES, "estimators": each(instance(LogisticRegression))},
    finish=_finish_against_the_rest,
    left_out=("label_binarizer_",),
)
declare_step(
    Ridge,
    "alpha fit_intercept copy_X max_iter tol solver positive random_state",
    {
        "coef": array("features", most=LARGEST) | array(None, "features", most=LARGEST),
        "intercept": real(-LARGEST, LARGEST) | array(None, most=LARGEST),
        "n_iter": NONE | array(None, of="iu", least=0),
        "solver": TEXT,
    },
    finish=_check_ridge,
)

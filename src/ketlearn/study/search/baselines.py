"""The classical models of a comparison: those that run first, and the wide searches that a win must survive."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.svm import SVC, SVR

from ketlearn.estimators.scaling import AngleScaler
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.search.candidates import CHANCE, CLASSICAL, Candidate
from ketlearn.study.search.surrogate import FourierFeatures

BASELINES = {
    "linear": "logistic or ridge regression",
    "svm": "RBF support vector machine",
    "boosting": "gradient-boosted trees",
    "network": "neural network, 32 hidden units",
    "fourier": "Fourier surrogate of a circuit",
}
SEARCHED = {"forest": "extremely randomised trees", "kernel ridge": "ridge regression on an RBF kernel"}
ALWAYS = ("linear", "svm", "boosting")
WIDE, COMPONENTS = 100, 50  # a table of more columns is likely to hold pixels or spectra, in one unit
# A kernel machine's time grows with the square of its rows, or faster.
TUNING_ROWS, MOST_ROWS = 3000, {"svm": 20_000, "network": 20_000, "kernel ridge": 8000}
WIDE_TUNING_ROWS, WIDE_SVM_ROWS = 6000, 60_000
MOST_SVM_STEPS = 2_000_000

Steps = Sequence[tuple[str, Any]]


class UnitSpread(TransformerMixin, BaseEstimator):
    """Keeps the features' proportions, with a total variance of 1: an RBF kernel's usual gamma is then 1."""

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.center_, self.scale_ = X.mean(axis=0), np.sqrt(X.var(axis=0).sum()) or 1.0
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return (X - self.center_) / self.scale_


class Leading(PCA):
    """As many principal components as the rows allow, up to `n_components`."""

    n_components: int

    def fit_transform(self, X: np.ndarray, y: Any = None) -> np.ndarray:
        self.n_components = min(self.n_components, *X.shape)
        return super().fit_transform(X)


def scalings(problem: LearningTask) -> dict[str, Steps]:
    found: dict[str, Steps] = {
        "standard": [("scale", StandardScaler())],
        "robust": [("scale", AngleScaler(None))],
        "none": [],
        "ranks": [("scale", QuantileTransformer(n_quantiles=100, random_state=problem.seed))],
    }
    if problem.X.shape[1] > COMPONENTS:
        found["components"] = [("scale", Leading(COMPONENTS, random_state=problem.seed))]
    return found


def dummy(problem: LearningTask) -> Candidate:
    """The best guess, for this metric, that ignores the features."""
    if problem.classes is None:
        guess = DummyRegressor(strategy="median" if problem.metric == "mae" else "mean")
    elif problem.metric != "f1":
        guess = DummyClassifier()
    elif problem.positive is None:
        guess = DummyClassifier(strategy="stratified", random_state=problem.seed)
    else:
        guess = DummyClassifier(strategy="constant", constant=problem.labels[[problem.positive]])
    return Candidate(CHANCE, guess, about="ignores the features")


def baseline(name: str, problem: LearningTask) -> Candidate:
    """One of BASELINES, with six settings, the likeliest first."""
    wide = problem.X.shape[1] > WIDE
    usual, other = "standard", "none" if wide else "robust"
    match name:
        case "linear":
            strengths = (usual, 1), (other, 100), (usual, 0.05), (usual, 10), (other, 1), (usual, 0.005)
            settings = _named("scaling C", strengths)
        case "svm":
            first = [("components", 10, 1), ("none", 10, 1), ("standard", 10, 1)]
            rest = [("standard", 1, 1), ("robust", 10, 1), ("robust", 10, 4), ("standard", 10, 0.2)]
            settings = _named(
                "scaling C gamma", [*first * wide, *rest, ("standard", 100, 1), ("none", 10, 1)][:6]
            )
        case "boosting":
            points = (100, 31), (200, 8), (200, 3), (200, 63), (400, 16), (400, 2)
            settings = _named("max_iter max_leaf_nodes", points)
        case "network":
            settings = [{"scaling": "standard", "alpha": alpha} for alpha in (1, 0.01, 10, 0.1, 3, 30)]
        case _:
            settings = _named("degree C", [(1, 1), (2, 10), (5, 10), (1, 30), (3, 1), (8, 10)])
    return _candidate(name, settings, problem, scalings(problem))


def wide_searches(problem: LearningTask, own: Mapping[str, Steps]) -> Iterator[tuple[str, Candidate]]:
    """Far more settings, the likeliest rival first. `own` holds the quantum models' ways to prepare features."""
    prepared, classify = scalings(problem) | dict(own), problem.classes is not None
    gammas = 1, 3, 0.3, 10, 0.1, 30, 0.03
    grids: dict[str, dict[str, Sequence[Any]]] = {
        "svm": {"scaling": list(prepared), "C": (10, 1, 100, 1000, 0.1), "gamma": gammas},
        "kernel ridge": {"scaling": list(prepared), "alpha": (0.1, 1, 1e-2, 1e-4, 1e-7), "gamma": gammas},
        "forest": {"max_features": ("sqrt", 0.3, 1.0), "min_samples_leaf": (1, 5)},
        "boosting": {
            "scaling": ["none", *own],
            "learning_rate": (0.1, 0.03),
            "max_iter": (400,),
            "max_leaf_nodes": (4, 15, 63),
            "min_samples_leaf": (2, 20),
        },
        "linear": {"scaling": list(prepared), "C": (1, 0.1, 10, 0.01, 100, 0.001, 1e4)},
    }
    for name, grid in grids.items():
        if name != "kernel ridge" or not classify:
            candidate = _candidate(name, _named(" ".join(grid), product(*grid.values())), problem, prepared)
            most = WIDE_SVM_ROWS if name == "svm" else candidate.most_rows
            yield f"{name}, wide search", candidate._replace(tuning_rows=WIDE_TUNING_ROWS, most_rows=most)


def _named(names: str, points: Any) -> list[dict[str, Any]]:
    return [dict(zip(names.split(), point, strict=True)) for point in points]


def _candidate(
    name: str, settings: list[dict[str, Any]], problem: LearningTask, prepared: Mapping[str, Steps]
) -> Candidate:
    def pipeline(scaling: str = "none", **setting: Any) -> Pipeline:
        *steps, model = _model(name, problem, **setting)
        if name == "linear" and scaling == "none":
            steps = [("spread", UnitSpread())]
        if problem.classes is None and name not in ("linear", "fourier"):
            # They presume a unit scale.
            model = TransformedTargetRegressor(model, transformer=StandardScaler())
        return Pipeline([*prepared[scaling], *steps, ("model", model)])

    ready = [pipeline(**setting) for setting in settings]
    about = (BASELINES | SEARCHED)[name]
    return Candidate(CLASSICAL, None, settings, about, ready, None, TUNING_ROWS, MOST_ROWS.get(name))


def _model(name: str, problem: LearningTask, **setting: Any) -> list[Any]:
    """The steps that follow the scaling, then the model."""
    classify, seed = problem.classes is not None, problem.seed
    match name:
        case "linear" | "fourier":
            linear = LogisticRegression(C=setting["C"], max_iter=300) if classify else Ridge(1 / setting["C"])
            if name == "linear":
                return [linear]
            terms = FourierFeatures(setting["degree"], random_state=seed)
            return [("scale", AngleScaler()), ("terms", terms), linear]
        case "svm":
            return [("spread", UnitSpread()), (SVC if classify else SVR)(max_iter=MOST_SVM_STEPS, **setting)]
        case "kernel ridge":
            return [("spread", UnitSpread()), KernelRidge(kernel="rbf", **setting)]
        case "boosting":
            usual = {
                "min_samples_leaf": min(20, max(len(problem.y) // 30, 2)),
                "max_bins": 32 if problem.X.shape[1] > WIDE else 255,  # its time is in features times bins
                "l2_regularization": 0.1,  # without it, many classes or heavy weights can make it diverge
                "early_stopping": False,
            }
            kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
            return [kind(random_state=seed, **usual | setting)]
        case "forest":
            kind = ExtraTreesClassifier if classify else ExtraTreesRegressor
            return [kind(200, random_state=seed, **setting)]
    kind = MLPClassifier if classify else MLPRegressor
    return [kind(hidden_layer_sizes=(32,), solver="lbfgs", max_iter=200, random_state=seed, **setting)]

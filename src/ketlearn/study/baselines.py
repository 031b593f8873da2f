"""The classical models of a comparison, each with the settings that it may try, likeliest first."""

from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from ketlearn.errors import KetlearnError
from ketlearn.models.scaling import AngleScaler
from ketlearn.study.surrogate import FourierFeatures
from ketlearn.study.targets import CLASSIFICATION
from ketlearn.study.text import listing
from ketlearn.study.trials import Candidate, Problem
from ketlearn.study.verdict import CHANCE, CLASSICAL

BASELINES = {
    "linear": "logistic or ridge regression",
    "svm": "RBF support vector machine",
    "boosting": "gradient-boosted trees",
    "network": "neural network, 32 hidden units",
    "fourier": "Fourier surrogate of a circuit",
}


def baseline(name: str, problem: Problem) -> Candidate:
    """A classical model by name."""
    classify, seed = problem.task == CLASSIFICATION, problem.seed
    if name == "dummy":
        return Candidate(
            CHANCE, DummyClassifier() if classify else DummyRegressor(), about="ignores the features"
        )
    linear = LogisticRegression(max_iter=300) if classify else Ridge()

    def loosened(C: float) -> dict[str, float]:
        return {"model__C": C} if classify else {"model__alpha": 1 / C}

    steps: list[tuple[str, Any]] = [("scale", StandardScaler())]
    settings: list[dict[str, Any]]
    match name:
        case "linear":
            model, settings = linear, [loosened(C) for C in (1, 100, 0.05, 10, 0.3, 0.005)]
        case "svm":
            model, width = SVC() if classify else SVR(), problem.X.shape[1]
            points = (1, 1), (10, 1), (10, 4), (10, 0.2), (100, 1), (1, 4)
            settings = [
                {"model__C": C, "model__gamma": "scale" if g == 1 else float(f"{g / width:.2g}")}
                for C, g in points
            ]
        case "boosting":
            kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
            leaf = min(20, max(len(problem.y) // 30, 2))
            steps, model = [], kind(max_iter=60, learning_rate=0.15, min_samples_leaf=leaf, random_state=seed)
            settings = [{"model__max_leaf_nodes": leaves} for leaves in (8, 31, 3, 16, 2, 63)]
        case "network":
            kind = MLPClassifier if classify else MLPRegressor
            model = kind(hidden_layer_sizes=(32,), solver="lbfgs", max_iter=200, random_state=seed)
            settings = [{"model__alpha": alpha} for alpha in (1, 0.01, 10, 0.1, 3, 30)]
        case "fourier":
            steps, model = [("scale", AngleScaler()), ("terms", FourierFeatures(random_state=seed))], linear
            points = (1, 1), (2, 10), (5, 10), (1, 30), (3, 1), (8, 10)
            settings = [{"terms__degree": degree, **loosened(C)} for degree, C in points]
        case _:
            raise KetlearnError(f"There is no baseline named {name!r}. There are {listing(BASELINES)}.")
    if not classify and name in ("svm", "network"):  # their penalties presume a target of unit scale
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
        settings = [{k.replace("__", "__regressor__"): v for k, v in each.items()} for each in settings]
    return Candidate(CLASSICAL, Pipeline([*steps, ("model", model)]), settings, BASELINES[name])

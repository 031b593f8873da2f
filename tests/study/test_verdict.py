"""Tables on which a careless comparison gives a false answer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import ketlearn as kl
from ketlearn.study.compare.leaks import telling_columns
from ketlearn.study.data.metrics import METRICS
from ketlearn.study.data.problem import problem_of
from ketlearn.study.search.ablation import has_entanglement

QUICK = {"models": "kernel", "baselines": "linear", "budget": 1}


def rare_table(common, rare, apart=2.5):
    y = np.repeat(["usual", "odd"], [common, rare])
    return np.random.default_rng(0).normal(size=(len(y), 2)) + apart * (y == "odd")[:, None], y


class Disguised(ClassifierMixin, BaseEstimator):
    """A classical model, entered on the quantum side."""

    def fit(self, X, y):
        self.machine = SVC(C=100, gamma=10 / X.var(axis=0).sum()).fit(X, y)
        self.classes_ = self.machine.classes_
        return self

    def predict(self, X):
        return self.machine.predict(X)


def test_a_lead_over_weak_baselines_falls_to_the_wide_search():
    X, halves = np.random.default_rng(0).normal(size=(900, 3)), [(np.s_[:450], np.s_[450:])]
    y = np.sin(3 * X.sum(axis=1)) > 0
    result = kl.compare(X, y, Disguised(), baselines="linear", budget=1, cv=halves)
    assert result.table.score["Disguised"] > result.table.score[["linear", "svm", "boosting"]].max() + 0.1
    assert result.outcome == "none"
    assert "svm, wide search" in result.verdict


def test_a_winner_without_entanglement_is_a_classical_model():
    X = np.random.default_rng(0).uniform(0, 30 * np.pi, (600, 2))
    model = kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.angle(2)))
    result = kl.compare(X, np.cos(X).prod(axis=1) > 0, model, baselines="linear", budget=1, cv=2)
    assert (result.outcome, result.table.index[0]) == ("classical", "KernelClassifier")
    assert "no quantum win" in result.verdict


def test_entangling_gates_that_cancel_do_not_count():
    cancelled = kl.feature_maps.angle(2).cnot(0, 1)
    assert not has_entanglement(kl.FidelityKernel(cancelled))
    assert has_entanglement(kl.FidelityKernel(cancelled + kl.feature_maps.angle(2)))
    assert has_entanglement(kl.ProjectedKernel(cancelled))


def test_a_wrapper_hides_no_lack_of_entanglement():
    X, y = rare_table(30, 30)
    plain, entangled = (
        kl.KernelClassifier(kl.FidelityKernel(c(2))) for c in (kl.feature_maps.angle, kl.feature_maps.zz)
    )
    for wrap in CalibratedClassifierCV, OneVsRestClassifier, lambda model: GridSearchCV(model, {"C": [1]}):
        assert not has_entanglement(make_pipeline(wrap(plain)).fit(X, y))
        assert has_entanglement(make_pipeline(wrap(entangled)).fit(X, y))
    assert not has_entanglement(SVC().fit(X, y))
    assert has_entanglement(SVC(kernel=entangled.kernel).fit(X, y))


def test_a_class_of_two_rows_is_tested_and_can_be_calibrated():
    X, y = rare_table(100, 2)
    assert "odd" in y[problem_of(X, y, None, None, None, 0).held_out(0.25)[1]]
    assert kl.compare(X, y, metric="log_loss", cv=2, **QUICK).table.score["svm"] < 1


@pytest.mark.parametrize("metric", ["balanced_accuracy", "roc_auc"])
def test_test_rows_of_one_class_give_no_verdict(metric, tmp_path):
    X, y = rare_table(80, 20)
    result = kl.compare(X, y, cv=[(np.s_[30:], np.s_[:30])], metric=metric, **QUICK)
    assert "single class" in result.verdict
    assert result.table.score.isna().all()
    result.report(tmp_path / "page.html")
    assert "single class" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_drifting_share_of_a_class_is_no_skill():
    X, rows = np.random.default_rng(0).normal(size=(400, 2)), np.arange(400)
    y = (rows % 4 == 0) & (rows < 280)
    assert kl.compare(X, y, time=rows, metric="roc_auc", **QUICK).table.score["dummy"] == pytest.approx(0.5)


def test_every_model_sees_a_rare_class_even_in_a_sample():
    X, y = rare_table(4000, 24)
    result = kl.compare(X, y, "kernel", baselines=KNeighborsClassifier(15), budget=1, max_rows=300, cv=3)
    assert result.metric == "balanced_accuracy"
    assert "uneven" in " ".join(result.notes)
    for name in set(result.table.index) - {"dummy"}:
        assert result.by_class(name).loc["odd", "rows"] == 24
        assert result.by_class(name).loc["odd", "recall"] > 0.7, name
    # Each sampled common row stands for 4000 / 276, so precision is that of the whole table.
    said = result.predicted("linear") == "odd"
    hits, alarms = (np.sum(said & (result.truth == label)) for label in ("odd", "usual"))
    assert result.by_class("linear").loc["odd", "precision"] == pytest.approx(
        hits / (hits + alarms * 4000 / 276)
    )


def test_baselines_get_the_weighting_of_a_quantum_model():
    X, y = rare_table(300, 30, apart=1)
    weighted = kl.KernelClassifier(class_weight={"odd": 30, "usual": 1})
    result = kl.compare(X, y, weighted, baselines="linear", budget=1, metric="accuracy", cv=2)
    assert min(result.by_class(name).loc["odd", "recall"] for name in ("linear", "svm")) > 0.7


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision", "neg_log_loss", "F1"])
def test_metrics_equal_scikit_learns_on_each_fold(metric):
    X, y = rare_table(60, 40, apart=1)
    model, cv = kl.KernelClassifier(), StratifiedKFold(3)
    result = kl.compare(X, y == "odd", {"mine": model}, baselines="linear", budget=1, cv=cv, metric=metric)
    expected = np.abs(cross_val_score(model, X, y == "odd", cv=cv, scoring=get_scorer(metric.lower())))
    assert result.fold_scores["mine"].tolist() == pytest.approx(expected)
    assert result.table.index[0] != "dummy"
    assert ((result.table.low <= result.table.score) & (result.table.score <= result.table.high)).all()


@pytest.mark.parametrize("metric", ["mae", "rmse"])
def test_errors_are_positive_and_the_least_is_best(metric):
    X = load_iris().data
    table = kl.compare(X[:, :3], X[:, 3], metric=metric, **QUICK).table
    assert table.index[-1] == "dummy"
    assert 0.1 < table.score.iloc[0] < 0.25 < table.low["dummy"]
    assert not METRICS[metric].higher_is_better


@pytest.mark.parametrize("how", ["index", "column", "falling", "named"])
def test_rows_in_time_order_are_tested_on_later_ones(how):
    rng = np.random.default_rng(0)
    walks = pd.DataFrame(
        rng.normal(size=(300, 3)).cumsum(axis=0), pd.date_range("2001", periods=300), list("aby")
    )
    table = {"index": walks, "column": walks.reset_index(), "falling": walks[::-1]}.get(how)
    table = walks.reset_index().sample(frac=1, random_state=0) if table is None else table
    result = kl.compare(
        table.drop(columns="y"), table["y"], time="index" if how == "named" else None, **QUICK
    )
    assert list(result.problem.X) == ["a", "b"]
    assert all(result.problem.times[a].max() < result.problem.times[b].min() for a, b in result.splits)
    shuffled = kl.compare(walks[["a", "b"]], walks["y"], time=False, **QUICK)
    assert shuffled.table.score["svm"] > result.table.score["svm"] + 0.3


def test_too_few_groups_are_said_plainly():
    X, y = load_iris(return_X_y=True)
    result = kl.compare(X, y, groups=np.arange(150) % 6, cv=3, **QUICK)
    assert result.verdict.startswith("There are too few groups")
    assert result.table[["low", "high"]].isna().all(axis=None)


def cautions(X, y, **options):
    return telling_columns(problem_of(X, y, None, None, None, 0, **options))


def test_a_column_that_gives_the_target_away_is_named():
    rng = np.random.default_rng(0)
    noise, change = pd.DataFrame(rng.normal(size=(500, 3)), columns=list("abc")), rng.normal(size=500)
    rare, trend = change > 1.6, np.arange(500) + change
    leaks = [
        (np.where(change > 0, "yes", "no"), change > 0),
        (change, change > 0),
        (np.where(rare, rng.normal(size=500), np.nan), rare),
        (np.exp(change), change),
        (change, change**2),
        (np.where(np.arange(500) % 8, change > 0, np.nan), change > 0),
        (np.where(np.arange(500) % 8, change, np.nan), change),
        (np.sign(change), np.where(np.arange(500) < 2, 5, np.sign(change))),
    ]
    for column, y in leaks:
        (sentence,) = cautions(noise.assign(later=column), y)
        assert "'later'" in sentence
    assert "'later'" in cautions(noise.assign(later=2 * trend), trend, time=np.arange(500))[0]
    assert not cautions(noise, rare)
    assert not cautions(pd.concat([noise] * 3), np.tile(change > 0, 3))
    assert not cautions(*load_iris(return_X_y=True))
    assert not cautions(*load_wine(return_X_y=True))

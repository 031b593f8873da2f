"""`kl.compare` is fair: one set of folds, no leak, and no claim without cause."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy.stats import unitary_group
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import ketlearn as kl
from ketlearn.estimators.unentangled import entangles, without_entanglement
from ketlearn.study.data.problem import problem_of
from ketlearn.study.data.splits import folds, units_of
from ketlearn.study.search.inspection import circuit_of
from ketlearn.study.search.ledger import Ledger
from ketlearn.study.search.lineup import candidates_for

X, Y = (part[::2] for part in load_iris(return_X_y=True))
QUICK = {"models": "kernel", "baselines": "linear", "budget": 1}


def test_the_default_line_up():
    result = kl.compare(X, Y, cv=2, budget=1)
    table, verdict = result
    twins = {"variational, no entanglement", "entangled-kernel, no entanglement"}
    classical = {"linear", "svm", "boosting", "network", "fourier"}
    assert set(table.index) == {"variational", "kernel", "entangled-kernel", "dummy"} | twins | classical
    assert (table.drop("dummy").score > 0.8).all()
    assert ((table.low <= table.score) & (table.score <= table.high)).all()
    assert verdict.startswith("No evidence of a difference")
    assert "guessing" not in verdict
    assert "The model 'kernel' has no entanglement, so it counts as a classical one." in verdict


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_every_built_in_model_has_as_many_settings(task):
    found = candidates_for(None, None, problem_of(X, Y, None, task, None, 0), 6, True)
    assert [len(found[name].settings) for name in ("variational", "kernel")] == [
        1,
        1,
    ]  # these tune themselves
    for name in (name for name in found if len(found[name].settings) > 1):
        assert len({repr(found[name].configured(k)) for k in range(6)}) == 6, name
        assert found[name].configured(1).fit(X, Y).score(X, Y) > 0.8, name


def test_regression_is_inferred_and_blind_to_the_targets_units():
    tables = [
        kl.compare(X[:, :3], unit * X[:, 3], "kernel", baselines=["linear", "svm"], cv=3).table
        for unit in (1, 1e6)
    ]
    assert tables[0].score["kernel"] > 0.85
    assert tables[0].score.to_dict() == pytest.approx(tables[1].score.to_dict(), abs=1e-3)


def test_scores_equal_scikit_learns_nested_cross_validation():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(135, 2))
    labels = (np.sin(2 * rows[:, 0]) + rows[:, 1] + rng.normal(0, 0.5, 135) > 0) * 1
    cv, model, grid = KFold(3), make_pipeline(StandardScaler(), SVC()), {"svc__gamma": [0.001, 1, 300]}
    result = kl.compare(rows, labels, "kernel", baselines={"mine": (model, grid)}, cv=cv)
    expected = cross_val_score(GridSearchCV(model, grid, cv=3), rows, labels, cv=cv)
    assert result.fold_scores["mine"].tolist() == pytest.approx(expected)


def test_gaps_are_filled_from_training_rows_alone():
    frame = pd.DataFrame({"size": [1, 2, 3, np.nan, 1000, 2000, np.nan], "site": list("ababccc")})
    result = kl.compare(frame, [0, 1, 0, 1, 0, 1, 0], cv=[([0, 1, 2, 3], [4, 5, 6])], **QUICK)
    assert result.fitted("linear")[:2].transform(frame[6:]).tolist() == [[2, 0, 0]]


def test_duplicates_cannot_be_memorised():
    rng = np.random.default_rng(0)
    rows, labels = np.tile(rng.normal(size=(80, 3)), (4, 1)), np.tile(rng.integers(2, size=80), 4)
    result = kl.compare(rows, labels, "kernel", baselines={"nearest": KNeighborsClassifier(1)}, budget=1)
    assert result.table.score["nearest"] < 0.65
    leaky = kl.compare(rows, labels, cv=KFold(4), **QUICK)
    assert "320 test rows repeat a training row" in " ".join(leaky.notes)


@pytest.mark.parametrize("rows", [60, 3000])
def test_groups_and_duplicates_stay_in_one_fold(rows):
    rng = np.random.default_rng(0)
    values, groups = rng.integers(5 * rows, size=rows), rng.integers(rows // 2, size=rows)
    splits = folds(units_of(pd.DataFrame(values), groups), rng.integers(2, size=rows), 4, 0)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(rows))
    for train, test in splits:
        assert not set(values[train]) & set(values[test])
        assert not set(groups[train]) & set(groups[test])


def test_shuffled_labels_give_no_claim():
    shuffles = (np.random.default_rng(seed).permutation(Y) for seed in range(12))
    outcomes = [kl.compare(X, y, random_state=seed, **QUICK).outcome for seed, y in enumerate(shuffles)]
    assert outcomes.count("none") >= 11


def test_labels_from_a_feature_map_give_the_advantage_to_that_map():
    circuit, rows = kl.feature_maps.zz(3, 2), np.random.default_rng(0).uniform(0, 2 * np.pi, (500, 3))
    turned = circuit.copy().unitary(unitary_group.rvs(8, random_state=0), [0, 1, 2])
    values = kl.compile(turned, kl.Z(0) @ kl.Z(1) @ kl.Z(2))(rows)
    clear = np.argsort(-np.abs(values - np.median(values)))[:250]
    model = kl.KernelClassifier(kl.FidelityKernel(circuit), C=10)
    result = kl.compare(rows[clear], values[clear] > np.median(values), {"zz": model}, cv=3, budget=1)
    assert result.outcome == "quantum"
    assert "entanglement helped" in result.verdict
    assert {"svm, wide search", "boosting, wide search", "forest, wide search"} < set(result.table.index)


def test_removing_entanglement_keeps_everything_else():
    circuit = kl.Circuit(3).h(0).cnot(0, 1).swap(1, 2).rzz(0.3, 0, 2).pauli_rot(0.2, "XI", [0, 1])
    circuit.add("ry", [0.4], [1], controls=[0])
    assert [op.name for op in without_entanglement(circuit).operations] == ["h", "swap", "pauli_rot"]


def test_each_kind_of_model_gets_a_twin_without_entanglement():
    own = kl.feature_maps.angle(4) + kl.ansatze.strongly_entangling(4, 1)
    models = {
        "own": kl.VariationalClassifier(own, max_iter=2),
        "piped": make_pipeline(
            StandardScaler(), kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.iqp(4)))
        ),
        "zoo": "projected-kernel",
        "default": kl.VariationalClassifier(max_iter=2),
    }
    result = kl.compare(X, Y, models, baselines="linear", cv=2, budget=1)
    for name in "own", "piped", "zoo":
        assert any(map(entangles, circuit_of(result.fitted(name)).operations))
        assert not any(map(entangles, circuit_of(result.fitted(f"{name}, no entanglement")).operations))
    assert result.verdict.count("sees no data") == 1
    twin = result.fitted("default, no entanglement")[-1]
    bloch = kl.compile(twin.circuit_, [kl.X(0), kl.Y(0), kl.Z(0)], twin.backend)(X, twin.weights_)
    assert np.linalg.norm(bloch, axis=1) == pytest.approx(1)


class Counted(ClassifierMixin, BaseEstimator):
    fits = 0

    def fit(self, X, y):
        type(self).fits += 1
        self.inner_ = LogisticRegression(max_iter=1000).fit(X, y)
        self.classes_ = self.inner_.classes_
        return self

    def predict(self, X):
        return self.inner_.predict(X)


def test_a_resumed_comparison_repeats_no_fit_and_ends_the_same(tmp_path):
    def run(**options):
        return kl.compare(X, Y, "kernel", baselines=Counted(), budget=1, **options)

    def interrupt(done, total):
        if done == 8:
            raise KeyboardInterrupt

    whole, Counted.fits = run(), 0
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=Ledger(tmp_path / "kept"), progress=interrupt)
    resumed = run(checkpoint=Ledger(tmp_path / "kept"))
    assert Counted.fits == 5
    assert resumed.fold_scores.equals(whole.fold_scores)
    assert np.array_equal(resumed.fitted("kernel").predict_proba(X), whole.fitted("kernel").predict_proba(X))


def test_a_model_that_kills_its_worker_does_not_stop_the_others():
    class Crashes(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            os._exit(1)

        def predict(self, X):
            return X

    result = kl.compare(
        X, Y, "kernel", baselines=Crashes(), budget=1, cv=[(np.s_[::2], np.s_[1::2])], n_jobs=2
    )
    assert set(result.table.index) == {"kernel", "linear", "svm", "boosting", "dummy"}
    assert "'Crashes' has no score. It ended its worker process" in " ".join(result.notes)


def test_a_long_table_is_sampled_and_says_so():
    result = kl.compare(X, Y, max_rows=30, **QUICK)
    assert len(result.truth) == 30
    assert "30 of the 75 rows" in result.notes[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": Y[1:]}, "one value for each"),
        ({"y": np.append(Y[1:], 7)}, "only one row"),
        ({"y": np.append(Y[1:], np.nan)}, "missing"),
        ({"X": X[:, 0]}, "table of rows"),
        ({"X": np.where(X > 7, np.inf, X)}, "infinite"),
        ({"models": "oracle"}, "no quantum model named 'oracle'"),
        ({"models": []}, "at least one quantum"),
        ({"models": kl.KernelRegressor()}, "not a scikit-learn estimator for classification"),
        ({"models": ["kernel", "kernel"]}, "Two models"),
        ({"baselines": "forest"}, "no baseline"),
        ({"baselines": {"mine": (SVC(), {"depth": [1]})}}, "grid"),
        ({"cv": 1}, "cv"),
        ({"cv": [([0, 1, 60], [1, 2])]}, "both"),
        ({"groups": np.zeros(75)}, "too few"),
        ({"metric": "r2"}, "accuracy"),
    ],
)
def test_bad_input_names_the_cause(change, cause):
    with pytest.raises(kl.KetlearnError, match=cause):
        kl.compare(**{"X": X, "y": Y, **QUICK, **change})

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import ketlearn as kl
from ketlearn.study.data.preparation import preparation

X = np.random.default_rng(0).uniform(size=(200, 6))


@parametrize_with_checks([kl.AngleScaler()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-200, 0), (1e200, 0), (1, 1e6)])
def test_angles_are_standard_scores_whatever_the_units(scale, shift):
    expected = (X - X.mean(axis=0)) / X.std(axis=0) * np.pi / 6
    assert kl.AngleScaler().fit_transform(scale * X + shift) == pytest.approx(expected, abs=1e-8)


def test_a_gross_outlier_does_not_flatten_its_column():
    rows = X.copy()
    rows[0, 0] = 99999
    angles = kl.AngleScaler().fit_transform(rows)
    assert angles[1:, 0].std() > 0.4
    assert angles[:, 0].argmax() == 0
    assert np.abs(angles).max() <= np.pi / 2


def test_a_constant_column_stays_zero():
    assert not kl.AngleScaler().fit(np.ones((5, 1))).transform([[1.0], [7.0]]).any()


@pytest.mark.parametrize("copies", [2, 300])
def test_wide_tables_become_principal_components(copies):
    rows = np.repeat(X[:, :3], [3 * copies, 2 * copies, copies], axis=1)
    expected = PCA(2, svd_solver="full").fit_transform((rows - rows.mean(axis=0)) / rows.std(axis=0))
    angles = kl.AngleScaler(2).fit_transform(rows)
    for found, component in zip(angles.T, expected.T, strict=True):
        assert abs(np.corrcoef(found, component)[0, 1]) > 0.9999


def test_fewer_rows_than_components():
    angles = kl.AngleScaler(4).fit(X[:3]).transform(X)
    assert angles[:, :2].all()
    assert not angles[:, 2:].any()


def awkward_columns():
    rng = np.random.default_rng(1)
    bulk = rng.normal(size=400)
    yield "wild", np.append(bulk, 1e300)
    yield "wild on both sides", np.append(bulk, [-1e9, 1e4, 1e6, 1e6 + 1])
    yield "wild zero", np.append(bulk + 1e9, 0)
    yield "code for missing", np.append(bulk, [-9999] * 100)
    yield "rare groups", bulk + 30 * np.repeat([0, 1, 2], [380, 10, 10])
    yield "sparse", np.append(np.zeros(390), [1, 2, 3, 4, 5, 6, 7, 1e7])
    yield "long tail", np.exp(2 * bulk)
    yield "two tails", rng.standard_cauchy(400)


@pytest.mark.parametrize("column", [pytest.param(column, id=name) for name, column in awkward_columns()])
def test_training_values_keep_their_order_and_stay_apart(column):
    scaler = kl.AngleScaler().fit(column[:, None])
    angles = scaler.transform(np.unique(column)[:, None])[:, 0]
    assert np.diff(angles).min() > 0
    assert np.abs(angles).max() < np.pi / 2
    assert np.ptp(angles[:-4]) > 0.3


def test_rare_groups_stay_apart_in_principal_components():
    groups = np.repeat([0, 1, 2], [580, 10, 10])
    rows = np.random.default_rng(0).normal(size=(600, 40)) + 25 * groups[:, None]
    first = kl.AngleScaler(3).fit_transform(rows)[:, 0]
    assert np.abs(first[groups == 1, None] - first[groups == 2]).min() > 0.2


@pytest.mark.parametrize("centres", [(0, 25, 50), (0, -1e4, -2e4), (0, 12, -12)])
@pytest.mark.parametrize("wild", [0, 1e12])
@pytest.mark.parametrize("kind", [kl.KernelClassifier, kl.VariationalClassifier])
def test_default_models_tell_rare_classes_apart(kind, centres, wild):
    y = np.repeat([0, 1, 2], [560, 20, 20])
    rows = (np.random.default_rng(2).normal(size=600) + np.take(centres, y))[:, None]
    rows[0] += wild
    assert balanced_accuracy_score(y[1:], kind(random_state=0).fit(rows, y).predict(rows[1:])) > 0.98


@pytest.mark.parametrize("kind", [kl.KernelRegressor, kl.VariationalRegressor])
def test_default_models_follow_a_long_tail(kind):
    rows = -np.random.default_rng(3).pareto(1.8, (800, 1))
    assert kind(random_state=0).fit(rows, rows[:, 0]).score(rows, rows[:, 0]) > 0.97


def test_further_training_keeps_new_values_apart_and_old_angles_as_they_were():
    model = kl.VariationalRegressor(max_iter=1, warm_start=True, random_state=0).fit(X[:, :1], X[:, 1])
    before = model.scaler_.transform(X[:, :1])
    for later in [[1.1], [1.2]], [[-30], [40], [80]], [[-60], [160]]:
        model.fit(later, np.zeros(len(later)))
    angles = model.scaler_.transform([[-60], [-30], [0], [1], [1.1], [1.2], [40], [80], [160]])[:, 0]
    assert np.diff(angles).min() > 0.005
    assert model.scaler_.transform(X[:, :1]) == pytest.approx(before, abs=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        kl.zoo.SeparableKernelClassifier(),
        kl.zoo.DressedQuantumCircuitClassifier(),
        kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.angle(2), "auto")),
    ],
)
def test_one_wild_value_hides_nothing_from_other_models(model):
    rows, y = X[:90, :2].copy(), X[:90, 0] > 0.5
    rows[0, 0] = 1e9
    assert model.fit(rows, y).score(rows, y) > 0.9


def test_every_category_has_a_code_of_its_own():
    table = pd.DataFrame({"town": [f"town {k}" for k in range(300)]})
    steps = preparation().fit(table)
    codes = steps.transform(pd.DataFrame({"town": [*table["town"], "unseen"]}))
    assert len(np.unique(codes, axis=0)) == 301
    assert codes.shape[1] == 32 + 9


@pytest.mark.parametrize(
    "change", [lambda rows: rows * 1e-19, lambda rows: np.vstack([rows, 5.0 ** np.c_[1:6, 1:6]])]
)
def test_the_zoo_sees_tiny_units_and_past_a_long_tail(change):
    rows = change(X[:, :2])
    y = rows[:, 0] > np.median(rows[:, 0])
    assert kl.zoo.SeparableKernelClassifier().fit(rows, y).score(rows, y) > 0.9

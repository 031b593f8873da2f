"""The settings that the default models choose from their training rows."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import ketlearn as kl
from ketlearn.estimators.selection import stratified_sample
from ketlearn.estimators.variational import search as variational_search

CLASSIFIERS = [kl.KernelClassifier(), kl.VariationalClassifier(random_state=0)]
REGRESSORS = [kl.KernelRegressor(), kl.VariationalRegressor(random_state=0)]


def held_out_score(model, X, y, n_rows=500):
    return clone(model).fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:])


def chequers(n_rows=1500):
    X = np.random.default_rng(0).uniform(0, 4, (n_rows, 2))
    return X, X.astype(int).sum(axis=1) % 2


def shells():
    return datasets.make_gaussian_quantiles(n_samples=1500, n_features=8, n_classes=3, random_state=1)


def many_classes():
    return datasets.make_classification(
        1500, 8, n_informative=8, n_redundant=0, n_classes=10, class_sep=2, random_state=0
    )


def noisy_plane():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 20))
    return X, X.sum(axis=1) + 4 * rng.normal(size=1500) > 0


@pytest.mark.parametrize("table", [chequers, shells, many_classes, noisy_plane])
def test_defaults_keep_up_with_a_tuned_rbf_machine(table):
    X, y = table()
    grid = {"C": [1, 10, 100], "gamma": 4.0 ** np.arange(-2, 3) / X.shape[1]}
    tuned = held_out_score(make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, cv=3)), X, y)
    kernel, variational = (held_out_score(model, X, y) for model in CLASSIFIERS)
    assert kernel > tuned - 0.025
    assert variational > tuned - 0.05


@pytest.mark.parametrize("model", REGRESSORS)
def test_regressors_follow_a_ripple(model):
    X = np.random.default_rng(0).uniform(-3, 3, (800, 2))
    assert held_out_score(model, X, np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1])) > 0.97


@pytest.mark.parametrize("C", ["auto", 3.0])
def test_the_chosen_machine_is_that_of_svc(C):
    X, y = chequers(300)
    model = kl.KernelClassifier(C=C).fit(X, y)
    rows = model.kernel_rows(X)
    theirs = SVC(kernel=model.kernel_, C=model.C_ if C == "auto" else C).fit(rows, y)
    assert_allclose(model.decision_function(X), theirs.decision_function(rows), atol=0.02)


def test_a_narrow_kernel_never_comes_round():
    X = np.linspace(0, 1, 400)[:, None]
    model = kl.KernelClassifier().fit(X, np.sin(60 * X[:, 0]) > 0)
    assert model.kernel_.feature_map.n_qubits > 16
    assert np.diff(model.kernel_(model.kernel_rows(X))[0]).max() < 1e-12


def test_the_choice_ignores_the_order_of_rows_and_the_unit_of_weights():
    X, y = chequers(300)
    expected = kl.KernelClassifier().fit(X, y).decision_function(X)
    assert_array_equal(kl.KernelClassifier().fit(X[::-1], y[::-1]).decision_function(X), expected)
    light = kl.KernelClassifier().fit(X, y, np.full(300, 2.0**-20))
    assert_allclose(light.decision_function(X), expected, atol=0.02)


def test_a_table_of_repeated_rows_is_learned_by_heart():
    cells = np.indices((2,) * 6).reshape(6, -1).T
    labels = np.random.default_rng(0).integers(2, size=64)
    assert kl.KernelClassifier().fit(np.tile(cells, (40, 1)), np.tile(labels, 40)).score(cells, labels) > 0.95


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_a_weighted_rare_class_counts_in_the_choice(model):
    X = np.random.default_rng(0).normal(size=(12_000, 3))
    y = np.linalg.norm(X - [1, 0, 0], axis=1) < 0.4
    fitted = clone(model).set_params(class_weight="balanced").fit(X[:4000], y[:4000])
    assert balanced_accuracy_score(y[4000:], fitted.predict(X[4000:])) > 0.9


def test_a_sample_keeps_small_classes_whole_and_every_class_its_weight():
    strata, weights = np.repeat([0, 1, 2], [5000, 7, 900]), np.random.default_rng(0).uniform(size=5907)
    rows, shares = stratified_sample(strata, weights, 207)
    assert_array_equal(np.bincount(strata[rows]), [100, 7, 100])
    assert_allclose(np.bincount(strata[rows], shares), np.bincount(strata, weights))


@pytest.mark.parametrize("model", CLASSIFIERS)
@pytest.mark.parametrize("labels", [np.arange(40), np.arange(40) // 2, np.arange(40) == 0])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_classes_too_small_to_hold_out_still_fit(model, labels):
    X = np.random.default_rng(0).normal(size=(40, 2))
    assert np.isfinite(clone(model).fit(X, labels).predict_proba(X)).all()


def test_shots_get_the_small_circuits_and_no_search():
    (X, y), shots = chequers(60), kl.Simulator(shots=100, seed=0)
    kernel = kl.KernelClassifier(backend=shots).fit(X, y)
    assert (kernel.C_, kernel.kernel_.feature_map.n_qubits) == (1, 16)
    assert kl.VariationalClassifier(backend=shots).partial_fit(X[:2], y[:2], [0, 1]).circuit_.n_qubits == 5


@pytest.mark.parametrize("given", [{"weight_decay": 1.0}, {"learning_rate": 0.02}, {"max_iter": 3}])
def test_a_given_pace_gets_the_compact_circuit_and_no_trials(given, monkeypatch):
    monkeypatch.delattr(variational_search, "best_design")
    assert kl.VariationalClassifier(**given).fit(*chequers(200)).circuit_.n_qubits == 5


def test_a_small_table_gets_a_circuit_that_fits_a_small_device():
    assert kl.VariationalClassifier().fit(*chequers(100)).circuit_.n_qubits == 5


@pytest.mark.parametrize("table", [chequers, shells])
def test_a_checkpoint_holds_the_choice_and_callbacks_see_no_trial(table, tmp_path):
    (X, y), epochs = (part[:200] for part in table()), []

    def checkpoint(model):
        epochs.append(model.n_iter_)
        if model.n_iter_ == 5:
            kl.save(model, tmp_path / "checkpoint.ketl")

    whole = kl.VariationalClassifier(random_state=0, callback=checkpoint).fit(X, y)
    assert epochs == list(range(1, whole.n_iter_ + 1))
    assert_array_equal(kl.load(tmp_path / "checkpoint.ketl").resume(X, y).weights_, whole.weights_)
    assert_array_equal(kl.VariationalClassifier(random_state=0).fit(X, y).weights_, whole.weights_)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_default_fit_begun_by_0_1_0_ends_as_it_did_there(name):
    X, path = np.sin(np.arange(300).reshape(100, 3) ** 2.0), Path(__file__).parent / "checkpoints" / name
    values = X[:, 0] * X[:, 1] + X[:, 2]
    model = kl.load(path.with_suffix(".ketl"))
    model.resume(X, values if name == "regressor" else np.digitize(values, [-0.4, 0.4]))
    assert_allclose(model.weights_, np.load(path.with_suffix(".npy")), rtol=0, atol=1e-9)


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS)
def test_a_few_telling_features_are_found_among_hundreds(model):
    X = np.random.default_rng(0).normal(size=(800, 400))
    y = X[:, 7] + X[:, 200] + X[:, 399] ** 2
    assert held_out_score(model, X, y > 1 if model in CLASSIFIERS else y) > 0.8


@pytest.mark.parametrize(("model", "width"), [(CLASSIFIERS[0], 600), (CLASSIFIERS[1], 120)])
def test_a_signal_spread_over_all_features_is_not_cut(model, width):
    X = np.random.default_rng(0).normal(size=(3 * width + 400, width))
    fitted = clone(model).fit(X[400:], X[400:].sum(axis=1) > 0)
    assert fitted.scaler_.n_features_out_ == width
    assert fitted.score(X[:400], X[:400].sum(axis=1) > 0) > 0.75

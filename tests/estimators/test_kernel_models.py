import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import ketlearn as kl

X, y = datasets.make_classification(
    160, 4, n_informative=4, n_redundant=0, n_classes=4, class_sep=1.5, random_state=0
)


def kernel():
    return kl.FidelityKernel(kl.feature_maps.iqp(4), bandwidth=0.3)


@parametrize_with_checks([kl.KernelClassifier(), kl.KernelRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("labels", [y, y % 2])
@pytest.mark.parametrize("class_weight", [None, {0: 3.0}])
def test_it_is_the_machine_of_svc(labels, class_weight):
    ours, theirs = (
        m(kernel=kernel(), C=2, class_weight=class_weight).fit(X[:120], labels[:120])
        for m in (kl.KernelClassifier, SVC)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.predict_proba(X).argmax(axis=1), ours.predict(X))


def test_past_the_budget_classes_are_solved_in_pairs_and_then_landmarks_are_named():
    whole, paired = (
        kl.KernelClassifier(kernel(), tol=1e-8, memory_budget=size).fit(X, y) for size in (None, 8 * 90**2)
    )
    assert_allclose(paired.decision_function(X), whole.decision_function(X), atol=1e-5)
    for model in (kl.KernelClassifier, kl.KernelRegressor):
        with pytest.raises(kl.LimitError, match="landmarks="):
            model(kernel(), memory_budget=8 * 50**2).fit(X, y)


@pytest.mark.parametrize("labels", [y, y % 2])
def test_with_every_row_a_landmark_it_is_the_squared_hinge_machine(labels):
    values, vectors = np.linalg.eigh(kernel()(X))
    features = vectors * np.sqrt(np.maximum(values, 0))
    exact = LinearSVC(C=2, intercept_scaling=300, tol=1e-10, dual=False, max_iter=10**5).fit(features, labels)
    ours = kl.KernelClassifier(kernel(), C=2, landmarks=len(X)).fit(X, labels)
    assert_allclose(ours.decision_function(X), exact.decision_function(features), atol=2e-3)


@pytest.mark.parametrize("model", [kl.KernelClassifier, kl.KernelRegressor])
def test_landmarks_stream_rows_that_pass_the_budget(model):
    rows = np.random.default_rng(0).normal(size=(20_000, 4))
    labels, k = (rows[:, 0] * rows[:, 1] > 0).astype(int), kl.FidelityKernel(kl.feature_maps.angle(4), 0.7)
    kept = model(k, landmarks=200, random_state=0).fit(rows, labels)
    streamed = model(
        k,
        landmarks=200,
        random_state=0,
        memory_budget=2e6,
        **{"alpha": kept.alpha_} if model is kl.KernelRegressor else {},
    )
    tracemalloc.start()
    streamed.fit(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200 * len(rows) / 2
    assert_allclose(streamed.predict(rows[:500]), kept.predict(rows[:500]), atol=1e-4)
    assert np.mean((streamed.predict(rows) > 0.5) == labels) > 0.9


def test_regression_equals_kernel_ridge_and_svr():
    targets, weights = np.column_stack([np.sin(X[:, 0]), X[:, 1] + 5]), 1.0 + y
    mean = np.average(targets, axis=0, weights=weights)
    ridge = KernelRidge(kernel=kernel(), alpha=0.1).fit(X, targets - mean, weights)
    assert_allclose(
        kl.KernelRegressor(kernel(), 0.1).fit(X, targets, weights).predict(X), ridge.predict(X) + mean
    )
    ours, theirs = (m(kernel=kernel(), epsilon=0.2).fit(X, targets[:, 0]) for m in (kl.KernelRegressor, SVR))
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)


def table(name, request):
    if name not in ("banknotes", "penguins"):
        return getattr(datasets, "load_" + name)(return_X_y=True)
    folder = request.getfixturevalue("shared") / "data" / "csv"
    if name == "banknotes":
        frame = pd.read_csv(folder / "data_banknote_authentication.txt", header=None)
        return frame.iloc[:, :4], frame[4]
    frame = pd.read_csv(folder / "penguins.csv").dropna(subset="bill_length_mm")
    return frame.select_dtypes("number"), frame["species"]


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "banknotes", "penguins", "digits"])
def test_defaults_keep_up_with_classical_models(name, request):
    data, folds = table(name, request), StratifiedKFold(5, shuffle=True, random_state=0)
    baselines = (
        make_pipeline(StandardScaler(), model) for model in (LogisticRegression(max_iter=1000), SVC())
    )
    best = max(cross_val_score(model, *data, cv=folds).mean() for model in baselines)
    ours = cross_val_score(kl.KernelClassifier(), *data, cv=folds).mean()
    assert ours >= best - (0.05 if name == "digits" else 0.03)


def test_the_default_regressor_learns_raw_tables():
    folds = KFold(3, shuffle=True, random_state=0)
    assert (
        cross_val_score(
            kl.KernelRegressor(), *datasets.load_diabetes(return_X_y=True, scaled=False), cv=folds
        ).mean()
        > 0.45
    )
    assert (
        cross_val_score(
            kl.KernelRegressor(), *datasets.make_friedman1(400, 5, random_state=0), cv=folds
        ).mean()
        > 0.95
    )


def test_a_generator_seeds_the_landmarks_and_a_bad_seed_is_named():
    first, again, other = (
        kl.KernelClassifier(kernel(), landmarks=5, random_state=np.random.default_rng(seed))
        .fit(X, y)
        .support_
        for seed in (0, 0, 1)
    )
    assert list(first) == list(again) != list(other)
    with pytest.raises(kl.KetlearnError, match="random_state"):
        kl.KernelClassifier(kernel(), random_state=-1).fit(X, y)


def test_probabilities_are_calibrated():
    rows, labels = datasets.make_classification(1200, 4, flip_y=0.1, random_state=0)
    ours, plain = (m.fit(rows[:400], labels[:400]) for m in (kl.KernelClassifier(), LogisticRegression()))
    assert log_loss(labels[400:], ours.predict_proba(rows[400:])) < 0.03 + log_loss(
        labels[400:], plain.predict_proba(rows[400:])
    )


@pytest.mark.parametrize("names", [["b", "a"], [True, False], [1, -1], [6, 3]])
def test_labels_come_back_as_given(names):
    labels = pd.Series(np.array(names)[(X[:, 0] > 0).astype(int)], index=range(5, 165))
    model = kl.KernelClassifier().fit(X, labels)
    assert np.mean(model.predict(X) == labels) > 0.9
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))
    assert model.predict(X[:1]).shape == (1,)


def test_reordered_columns_are_named():
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(kl.KetlearnError, match="'b', 'a'"):
        kl.KernelClassifier().fit(frame, y).predict(frame[list("bacd")])


@pytest.mark.parametrize("k", [None, kernel(), kl.ProjectedKernel(kl.feature_maps.iqp(4), "scale", "auto")])
def test_a_prediction_ignores_the_rows_that_come_with_it(k):
    model = kl.KernelClassifier(k).fit(X, y)
    alone = np.vstack([model.decision_function(row[None]) for row in X[:4]])
    assert_allclose(model.decision_function(X[:4]), alone, atol=1e-11)
    assert_allclose(model.decision_function(np.vstack([X[:4], 100 * X]))[:4], alone, atol=1e-11)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(twin.decision_function(X), model.decision_function(X))


def test_a_far_value_does_not_wrap_round():
    rows = np.linspace(0, 1, 60)[:, None]
    model, far = kl.KernelClassifier().fit(rows, rows[:, 0] > 0.5), np.geomspace(1, 1e6, 200)[:, None]
    assert model.predict(far).all()
    assert not model.predict(-far).any()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"landmarks": 40, "random_state": 0},
        {"kernel": kl.FidelityKernel(kl.feature_maps.angle(3), "auto")},
    ],
)
def test_constant_features_and_duplicate_rows(options):
    rows = np.tile(np.column_stack([X[:30, :2], np.full(30, 7.0)]), (3, 1))
    assert kl.KernelClassifier(**options).fit(rows, rows[:, 0] > 0).score(rows, rows[:, 0] > 0) > 0.9
    assert kl.KernelRegressor(**options).fit(rows, rows[:, 0]).score(rows, rows[:, 0]) > 0.9
    assert_allclose(
        kl.KernelRegressor(**options).fit(np.ones((6, 3)), np.arange(6)).predict(rows), 2.5, atol=1e-5
    )


def test_a_feature_that_cannot_matter_is_named():
    c = kl.Circuit(2)
    x = c.inputs(2)
    c.ry(x[0], 0).rz(x[1], 1)
    with pytest.warns(kl.TrainingWarning, match="'height'"):
        kl.KernelClassifier(kl.FidelityKernel(c)).fit(pd.DataFrame(X[:, :2], columns=["age", "height"]), y)


@pytest.mark.filterwarnings("error")
def test_vanishing_entries_are_avoided_by_default_and_warned_of_otherwise():
    rows, labels = datasets.make_classification(
        200, 200, n_informative=2, n_redundant=60, class_sep=2, random_state=0
    )
    assert kl.KernelClassifier().fit(rows[:140], labels[:140]).score(rows[140:], labels[140:]) > 0.9
    with pytest.warns(kl.TrainingWarning, match="Lower the bandwidth"):
        kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.angle(200))).fit(rows, labels)


def test_complex_states_as_rows():
    phases = np.random.default_rng(0).uniform(-np.pi, np.pi, 80)
    states, k = (
        np.column_stack([np.ones(80), np.exp(1j * phases)]),
        kl.FidelityKernel(kl.feature_maps.amplitude(1)),
    )
    assert kl.KernelClassifier(k, C=100).fit(states, phases > 0).score(states, phases > 0) > 0.95
    assert_allclose(
        kl.KernelRegressor(k).fit(states, np.sin(phases)).predict(states), np.sin(phases), atol=1e-5
    )


def test_open_weights_are_trained_and_given_ones_kept():
    c = kl.Circuit(4)
    for q, (feature, weight) in enumerate(zip(c.inputs(4), c.weights(4), strict=True)):
        c.ry(weight * feature, q)
    trained = kl.KernelClassifier(kl.FidelityKernel(c, max_iter=30), random_state=0).fit(X, X[:, 2] > 0)
    assert abs(trained.kernel_.weights_).argmax() == 2
    assert_array_equal(
        kl.KernelClassifier(kl.FidelityKernel(c, weights=np.ones(4))).fit(X, y).kernel_.weights_, 1
    )


def test_in_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), kl.KernelClassifier(kernel()))
    search = GridSearchCV(pipeline, {"kernelclassifier__kernel__bandwidth": [0.5, 30]}, cv=3)
    assert search.fit(X, y).best_estimator_[-1].kernel_.bandwidth_ == 0.5


@pytest.mark.parametrize(
    ("options", "rows", "labels", "message"),
    [
        ({}, X, 0 * y, "one class"),
        ({}, np.where(X > 3, np.nan, X), y, "NaN"),
        ({"kernel": kernel()}, X[:, :3], y, "4 features"),
        ({"kernel": kl.feature_maps.angle(4)}, X, y, "FidelityKernel"),
        ({"C": 0}, X, y, "C must"),
        ({"landmarks": 0}, X, y, "landmarks"),
        ({"backend": "gpu"}, X, y, "backend"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_old_model(options, rows, labels, message):
    model = kl.KernelClassifier().fit(X, y)
    support = model.support_vectors_
    with pytest.raises(kl.KetlearnError, match=message):
        model.set_params(**options).fit(rows, labels)
    assert model.support_vectors_ is support
    assert model.n_features_in_ == 4


@pytest.mark.parametrize("model", [kl.KernelClassifier, kl.KernelRegressor])
@pytest.mark.parametrize(
    "options",
    [{}, {"landmarks": 30}, {"kernel": kl.ProjectedKernel(kl.feature_maps.iqp(4), "scale", "auto")}],
)
def test_a_saved_model_predicts_the_same(model, options, tmp_path):
    fitted = model(**options).fit(X, y)
    expected = fitted.predict(X)
    kl.save(fitted, tmp_path / "model.ket")
    assert_array_equal(kl.load(tmp_path / "model.ket").predict(X), expected)

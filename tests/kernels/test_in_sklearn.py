import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, learning_curve
from sklearn.svm import SVC, SVR, OneClassSVM

import ketlearn as kl
from ketlearn.simulate.overlaps.tiles import Overlaps

X = np.random.default_rng(0).uniform(0, 1, (60, 3))
y = (X[:, 0] > X[:, 1]).astype(int)


@pytest.fixture
def kernel():
    return kl.FidelityKernel(kl.feature_maps.zz(3), bandwidth=0.4)


@pytest.fixture
def work(monkeypatch):
    """The rows of each batch of states, and the pairs of each block of entries."""
    done, embed, fill = {"states": [], "pairs": []}, Overlaps.embed, Overlaps.fill

    def counted_embed(self, *arguments):
        states = embed(self, *arguments)
        done["states"].append(len(states[0]))
        return states

    def counted_fill(self, a, b, *arguments, **options):
        done["pairs"].append(len(a[0]) * (len(a[0]) + 1) // 2 if b is None else len(a[0]) * len(b[0]))
        return fill(self, a, b, *arguments, **options)

    monkeypatch.setattr(Overlaps, "embed", counted_embed)
    monkeypatch.setattr(Overlaps, "fill", counted_fill)
    return done


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (SVC, "decision_function"),
        (SVR, "predict"),
        (OneClassSVM, "decision_function"),
        (KernelRidge, "predict"),
        (KernelPCA, "transform"),
    ],
)
def test_estimators_call_it_on_whole_matrices(kind, method, kernel, work):
    options = {"n_components": 3} if kind is KernelPCA else {}
    got = getattr(kind(kernel=kernel, **options).fit(X[:40], y[:40]), method)(X[40:])
    assert len(work["pairs"]) == 2
    plain = kind(kernel="precomputed", **options).fit(kernel(X[:40]), y[:40])
    assert_allclose(got, getattr(plain, method)(kernel(X[40:], X[:40])), atol=1e-9)


def test_gaussian_processes(kernel):
    process = GaussianProcessRegressor(kernel, alpha=0.1).fit(X[:40], y[:40])
    expected = kernel(X[40:], X[:40]) @ np.linalg.solve(kernel(X[:40]) + 0.1 * np.eye(40), y[:40])
    assert_allclose(process.predict(X[40:], return_std=True)[0], expected, atol=1e-10)
    tuned = GaussianProcessRegressor(ConstantKernel() * kernel + WhiteKernel()).fit(X, y)
    assert tuned.score(X, y) > 0.5
    assert GaussianProcessClassifier(kernel).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("kind", [SVC, kl.KernelClassifier])
def test_a_search_computes_each_state_and_entry_once(kind, kernel, work):
    search = GridSearchCV(kind(kernel=kernel), {"C": [0.1, 1, 10]}, cv=4).fit(X, y)
    assert (sum(work["states"]), sum(work["pairs"])) == (60, 60 * 61 // 2)
    plain = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10]}, cv=4).fit(kernel(X), y)
    assert_allclose(search.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])


def test_after_a_search_one_row_meets_only_the_support_vectors(kernel, work):
    best = GridSearchCV(kl.KernelClassifier(kernel), {"C": [10]}, cv=3).fit(X, y).best_estimator_
    work["pairs"].clear()
    best.predict(X[:1] / 2)
    assert work["pairs"] == [len(best.support_)]


def test_a_learning_curve_computes_each_state_once(kernel, work):
    learning_curve(kl.KernelClassifier(kernel), X, y, train_sizes=[0.4, 0.7, 1.0], cv=3)
    assert sum(work["states"]) == 60


def test_a_search_never_mixes_up_two_kernels(kernel):
    grid = {
        "kernel__bandwidth": [0.1, 3.0],
        "kernel__feature_map": [kl.feature_maps.zz(3), kl.feature_maps.angle(3)],
    }
    results = GridSearchCV(SVC(kernel=kernel), grid, cv=3).fit(X, y).cv_results_
    for settings, score in zip(results["params"], results["mean_test_score"], strict=True):
        gram = kl.FidelityKernel(settings["kernel__feature_map"], settings["kernel__bandwidth"])(X)
        assert score == GridSearchCV(SVC(kernel="precomputed"), {}, cv=3).fit(gram, y).best_score_


@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
def test_blocks_on_joblib_equal_the_local_matrix(kind):
    local, spread = (kind(kl.feature_maps.zz(3), bandwidth="auto", n_jobs=n).fit(X) for n in (None, 2))
    with joblib.parallel_config("threading"):
        assert_allclose(spread(X), local(X), atol=1e-13)
        assert_allclose(spread(X[:7], X), local(X[:7], X), atol=1e-13)

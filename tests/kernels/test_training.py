import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import random_circuit
from sklearn.svm import SVC

import ketlearn as kl


def scaled_map(n, entangled=True):
    c = kl.Circuit(n)
    x, w = c.inputs(n), c.weights(2, n)
    for q in range(n):
        c.ry(w[0, q] * x[q], q)
    for q in range(n - 1 if entangled else 0):
        c.cz(q, q + 1)
    for q in range(n):
        c.rx(w[1, q] * x[q], q)
    return c


def plain_alignment(gram, y):
    centre = np.eye(len(y)) - 1 / len(y)
    a, b = centre @ gram @ centre, centre @ (y[:, None] == y) @ centre
    return np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b)


def assert_exact_gradient(kernel, X, y, w):
    value, gradient = kernel.alignment_and_gradient(X, y, w)

    def aligned(w):
        return plain_alignment(kernel.set_params(weights=w)(X), y)

    direction = np.random.default_rng(1).normal(size=w.shape)
    assert_allclose(value, aligned(w), atol=1e-11)
    assert_allclose(np.sum(gradient * direction), naive.slope(aligned, w, direction, 5e-4), atol=1e-8)


@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
@pytest.mark.parametrize("method", ["auto", "statevector", "mps"])
@pytest.mark.parametrize("seed", range(6))
def test_alignment_gradients_on_random_maps(seed, method, kind):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 5, 7, names=["rot", "ry", "rx", "cnot", "rzz", "h"], controls=False)
    circuit.append(kl.feature_maps.angle(3), range(3))
    assert_exact_gradient(
        kind(circuit, method=method), rng.normal(size=(9, 3)), np.arange(9) % 3, rng.normal(size=5)
    )


@pytest.mark.parametrize("entangled", [False, True])
def test_alignment_gradients_on_wide_maps_and_many_rows(entangled):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(290, 30)), rng.uniform(0.1, 0.3, (2, 30))
    assert_exact_gradient(kl.FidelityKernel(scaled_map(30, entangled)), X, X[:, 0] > 0, w)


def test_orthogonal_rows_leave_the_gradient_exact():
    X = np.array([[0, 0], [np.pi, 0.3], [0.4, np.pi], [1, 2]])
    assert_exact_gradient(
        kl.FidelityKernel(scaled_map(2, False)), X, np.arange(4) % 2, np.array([[1.0, 1], [0, 0]])
    )


def test_alignment_raises_held_out_accuracy():
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (600, 8))
    y, train, test = X[:, 0] * X[:, 1] > 0, slice(200), slice(200, None)
    kernel = kl.FidelityKernel(scaled_map(8), weights=np.full((2, 8), 1.5), max_iter=100)
    before = SVC(kernel=kernel).fit(X[train], y[train]).score(X[test], y[test])
    kernel.fit(X[train], y[train])
    after = SVC(kernel=kernel).fit(X[train], y[train]).score(X[test], y[test])
    assert before < 0.7
    assert after > before + 0.2
    assert kernel.alignment_curve_[-1] > kernel.alignment_curve_[0]


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_a_seed_repeats_training(optimizer):
    X = np.random.default_rng(0).normal(size=(40, 2))
    options = {"optimizer": optimizer, "max_iter": 5, "batch_size": 16, "random_state": 3}
    first, second = (kl.FidelityKernel(scaled_map(2), **options).fit(X, X[:, 0] > 0) for _ in range(2))
    assert first.weights_.shape == (2, 2)
    assert_array_equal(first.weights_, second.weights_)


def test_weights_that_cancel_are_warned_of():
    circuit = kl.feature_maps.angle(2) + kl.ansatze.strongly_entangling(2, 1)
    with pytest.warns(UserWarning, match="cancel in every overlap"):
        kl.FidelityKernel(circuit, max_iter=1).fit(np.eye(2), [0, 1])


@pytest.mark.parametrize(("y", "message"), [(None, "target"), ([1, 1], "one class"), ([0, np.nan], "NaN")])
def test_training_needs_targets(y, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.FidelityKernel(scaled_map(2)).fit(np.eye(2), y)

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import ketlearn as kl

X = np.random.default_rng(0).uniform(0, 1, (40, 2))
y = X[:, 0] > 0.5
MAP = kl.feature_maps.iqp(2)


def sampled(shots, seed=0, kind=kl.FidelityKernel):
    return kind(MAP, backend=kl.Simulator(shots=shots, seed=seed))


def test_the_training_matrix_is_repaired_and_a_square_test_block_is_not():
    gram, block = sampled(20)(X), sampled(20)(X, X)
    assert np.linalg.eigvalsh(gram)[0] > -1e-12
    assert np.linalg.eigvalsh(block + block.T)[0] < -0.1
    assert_allclose(20 * block, np.round(20 * block), atol=1e-12)


def test_entries_scatter_as_counts_do():
    exact = kl.FidelityKernel(MAP)(X[:20], X[20:])
    errors = sampled(5000)(X[:20], X[20:]) - exact
    assert 0.75 < np.sum(errors**2) / np.sum(exact * (1 - exact) / 5000) < 1.25


@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
def test_calls_differ_and_a_seed_repeats_them(kind):
    first, second = sampled(50, 1, kind), sampled(50, 1, kind)
    draws = [first(X), first(X)]
    assert not np.array_equal(*draws)
    assert_array_equal(draws, [second(X), second(X)])
    unseeded = sampled(50, None, kind)
    assert not np.array_equal(clone(unseeded)(X), clone(unseeded)(X))


def test_a_projected_matrix_needs_no_repair():
    assert np.linalg.eigvalsh(sampled(20, kind=kl.ProjectedKernel)(X))[0] > -1e-12


def test_a_fitted_model_moves_to_shots_and_back():
    model = kl.KernelClassifier(kl.FidelityKernel(MAP, 2.0)).fit(X, y)
    exact = model.decision_function(X)
    error = abs(
        model.set_params(backend=kl.Simulator(shots=10_000, seed=0)).decision_function(X) - exact
    ).max()
    assert 0 < error < 0.1
    assert_array_equal(model.set_params(backend=None).decision_function(X), exact)


@pytest.mark.parametrize("model", [kl.KernelClassifier, kl.KernelRegressor])
@pytest.mark.parametrize("landmarks", [None, 10])
def test_estimators_learn_from_shots(model, landmarks):
    fitted = model(landmarks=landmarks, backend=kl.Simulator(shots=1000, seed=0), random_state=0).fit(
        X, 1 * y
    )
    assert np.mean((fitted.predict(X) > 0.5) == y) >= 0.9


def test_with_noise_each_pair_is_the_map_and_then_its_inverse():
    backends = (kl.Simulator(noise=kl.Channel.depolarizing(p)) for p in (1e-12, 0.05))
    faint, strong = (kl.FidelityKernel(MAP, backend=backend) for backend in backends)
    assert_allclose(faint(X[:6], X), kl.FidelityKernel(MAP)(X[:6], X), atol=1e-9)
    assert (strong.diag(X) < 0.95).all()
    assert_allclose(np.diag(strong(X[:6], X[:6])), strong.diag(X[:6]))
    assert np.linalg.eigvalsh(strong(X))[0] > -1e-12


@pytest.mark.parametrize("settings", [{}, {"shots": 100}, {"noise": kl.Channel.depolarizing(0.01)}])
@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
def test_an_undefined_angle_names_the_users_row_whatever_the_pairs_and_blocks(kind, settings):
    circuit, rows = kl.Circuit(1), X[:, :1].copy()
    circuit.ry(np.arccos(circuit.inputs()), 0)
    rows[37] = 1.01
    k = kind(circuit, backend=kl.Simulator(**settings), memory_budget=1000)
    for call in (lambda: k(rows, rows[:3]), lambda: list(k.blocks(rows, rows[:3]))):
        with pytest.raises(kl.KetlearnError, match="row 37,"):
            call()

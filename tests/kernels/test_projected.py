import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import random_circuit, random_observable
from scipy.spatial.distance import cdist

import ketlearn as kl
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.simulate.mps.expectations import ChainRunner


def paulis(qubits):
    return [pauli(q) for q in qubits for pauli in (kl.X, kl.Y, kl.Z)]


@pytest.mark.parametrize("method", ["auto", "mps"])
def test_it_is_a_gaussian_of_local_expectations(method):
    circuit, A = kl.feature_maps.zz(4), np.random.default_rng(0).normal(size=(7, 4))
    f = naive.run(circuit, paulis(range(4)), A)
    k = kl.ProjectedKernel(circuit, gamma=0.7, method=method)
    assert_allclose(k.features(A), f, atol=1e-12)
    assert_allclose(k(A), np.exp(-0.7 * cdist(f, f, "sqeuclidean")), atol=1e-12)


def test_gamma_is_fixed_at_fit():
    A = np.random.default_rng(0).normal(size=(30, 3))
    k = kl.ProjectedKernel(kl.feature_maps.iqp(3), gamma="scale").fit(A)
    assert_allclose(k.gamma_, 1 / k.features(A).var(axis=0).sum())
    assert_allclose(k(A[:1], A), k(np.vstack([A[:1], 5 * A]), A)[:1], atol=1e-13)


def test_a_wide_map_equals_a_light_cone():
    A = np.random.default_rng(0).normal(size=(3, 100))
    features = kl.ProjectedKernel(kl.feature_maps.zz(100, 2, "linear")).features(A)
    expected = naive.run(kl.feature_maps.zz(7, 2, "linear"), paulis([3]), A[:, 47:54])
    assert_allclose(features[:, 150:153], expected, atol=1e-12)


def test_complex_states_as_rows():
    features = kl.ProjectedKernel(kl.feature_maps.amplitude(1)).features([[1, 1j], [1, -1]])
    assert_allclose(features, [[0, 1, 0], [-1, 0, 0]], atol=1e-14)


@pytest.mark.parametrize("seed", range(12))
def test_chain_expectations_and_gradients_equal_the_naive_simulator(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 5, 7, names=["rot", "ry", "rx", "cnot", "rzz", "ryy", "h"], controls=False)
    readout = [random_observable(rng, 5) for _ in range(2)]
    X, w, cotangent = rng.normal(size=(2, 3)), rng.normal(size=5), rng.normal(size=(2, 2))
    runner = ChainRunner(circuit, readout)
    out, pull = runner.vjp(X, w, ON_INPUTS | ON_WEIGHTS)
    assert_allclose(out, naive.run(circuit, readout, X, w), atol=1e-12)
    assert runner.flops_per_row > 0
    dX, dw = rng.normal(size=X.shape), rng.normal(size=5)
    by_inputs, by_weights = pull(cotangent)
    expected = naive.slope(
        lambda t: np.sum(cotangent * naive.run(circuit, readout, X + t * dX, w + t * dw)), 0, 1, 5e-4
    )
    assert_allclose(np.sum(by_inputs * dX) + by_weights @ dw, expected, atol=1e-8)


def test_a_wide_variational_model_runs_on_matrix_products():
    """A CNOT chain puts every qubit in the last one's light cone, where Z reads the parity of all."""
    c, rng = kl.Circuit(200), np.random.default_rng(0)
    for q, (feature, weight) in enumerate(zip(c.inputs(200), c.weights(200), strict=True)):
        c.ry(feature + weight, q)
    for q in range(199):
        c.cnot(q, q + 1)
    X, w = rng.normal(0, 0.1, (3, 200)), rng.normal(0, 0.1, 200)
    out, pull = kl.compile(c, kl.Z(199)).vjp(X, w)
    assert_allclose(out, np.cos(X + w).prod(axis=1))
    assert_allclose(pull(np.ones(3))[1], -out @ np.tan(X + w), atol=1e-12)

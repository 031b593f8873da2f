"""Circuits too wide for a state vector, against closed forms, their small twins and parameter shifts."""

from functools import reduce
from operator import matmul

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced

import ketlearn as kl
from ketlearn.simulate.density import method as densities
from ketlearn.simulate.network import planning as networks
from ketlearn.simulate.paulis import method as paulis


def encoded(ansatz):
    return kl.feature_maps.angle(ansatz.n_qubits, "Y") + ansatz


def draw(circuit, rows=2, scale=0.3):
    rng = np.random.default_rng(0)
    return scale * rng.normal(size=(rows, circuit.n_inputs)), scale * rng.normal(size=circuit.n_weights)


def root_of_tree(angles, weights, kept=1.0):
    """<Z> by Bloch vectors: a CNOT's target keeps its X and takes the product of both Zs.

    Each RY leaves a share `kept` of the vector's length.
    """
    x, z, weights = kept * np.sin(angles), kept * np.cos(angles), list(weights)
    while True:
        turns = np.array([weights.pop(0) for _ in x])
        x, z = kept * (x * np.cos(turns) + z * np.sin(turns)), kept * (z * np.cos(turns) - x * np.sin(turns))
        if len(x) == 1:
            return z[0]
        x, z = x[::2], z[::2] * np.append(z[1::2], [1] * (len(z) % 2))


@pytest.mark.parametrize(("n", "noise"), [(45, 0), (1024, 0), (200, 0.002)])
def test_a_tree_matches_its_bloch_vectors(n, noise):
    circuit = encoded(kl.ansatze.tree(n))
    X, W = draw(circuit, scale=1 / np.sqrt(n))
    model = kl.NoiseModel().after(kl.Channel.depolarizing(noise), gates="ry") if noise else None
    f = kl.compile(circuit, kl.Z(0), kl.Simulator(noise=model))
    assert "Density matrices of up to" in f.explain()
    out, pull = f.vjp(X, W)
    (dX, dW), (u, v) = pull(np.array([0.0, 1.0])), draw(circuit, 1, 1.0)
    expected = root_of_tree(X[1] + 1e-30j * u[0], W + 1e-30j * v, 1 - noise)  # a complex step
    assert_allclose([out[1], dX[1] @ u[0] + dW @ v], [expected.real, 1e30 * expected.imag], rtol=1e-10)
    assert not dX[0].any()


def test_a_tree_is_found_however_its_qubits_are_numbered():
    plain, places = encoded(kl.ansatze.tree(100)), np.random.default_rng(1).permutation(100)
    X, W = draw(plain, scale=0.1)
    found = kl.compile(kl.Circuit(100).append(plain, places), kl.Probs([places[0]]))(X, W)
    assert_allclose(found @ [1, -1], [root_of_tree(x, W) for x in X], atol=1e-13)


def test_a_classifier_trains_a_wide_tree():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = rng.normal(0, 0.01, (60, 128))
    X[:, 0] += 2 * y
    circuit = encoded(kl.ansatze.tree(128))
    model = kl.VariationalClassifier(circuit, max_iter=30, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.95


def assert_slopes_are_shifts(f, X, W, weights):
    """Each of these weights turns one gate."""
    out, pull = f.vjp(X, W)
    cotangent = np.random.default_rng(2).normal(size=out.shape)
    shifts = np.eye(len(W))[weights] * np.pi / 2
    expected = [np.vdot(cotangent, f(X, W + shift) - f(X, W - shift)) / 2 for shift in shifts]
    assert np.abs(expected).max() > 1e-3
    assert_allclose(pull(cotangent)[1][weights], expected, atol=1e-12)


def test_a_convolutional_circuit_past_the_state_vector():
    circuit = encoded(kl.ansatze.qcnn(32))
    X, W = draw(circuit, 1)
    f = kl.compile(circuit, kl.Z(0))
    shift = np.eye(32)[3] * np.pi / 2
    assert_allclose(f.vjp(X, W)[1](np.ones(1))[0][0, 3], (f(X + shift, W) - f(X - shift, W)) / 2, atol=1e-13)


def paired(n, layers):
    """Its wiring asks for a bond of 2**layers inside each pair, where two qubits can hold only 4."""
    circuit = kl.feature_maps.angle(n, "Y")
    for layer in circuit.weights(layers, n):
        for q in range(n):
            circuit.ry(layer[q], q)
        for q in range(0, n, 2):
            circuit.cnot(q, q + 1)
    for q in range(1, n - 1, 2):
        circuit.cz(q, q + 1)
    return circuit


@pytest.mark.parametrize("scale", [0, 1e-9, 0.1])
def test_a_long_product_on_compressed_states_has_its_gradient(scale):
    """At zero the state is a product, and every slope lies in a branch with no amplitude."""
    circuit = paired(40, 8)
    readout = [reduce(matmul, [kl.X(q) if q in (0, k) else kl.Y(q) for q in range(40)]) for k in (39, 17)]
    readout += [reduce(matmul, [kl.X(q) if q == k else kl.Z(q) for q in range(40)]) for k in (0, 17)]
    without = {(densities, "LEAST_LIVE_BITS"): 99, (networks, "MOST_STEPS_EACH"): 0}
    with forced(without | {(paulis, "LAST_RESORT_SLOTS"): 0}):
        f = kl.compile(circuit, readout)
        assert "Matrix product states on" in f.explain()
    assert_slopes_are_shifts(f, *draw(circuit, scale=scale), [0, 17, 57, 296, 297])


def test_a_kernel_aligns_through_compressed_states():
    circuit = paired(32, 8) + kl.feature_maps.angle(32, "Y")
    X, W = draw(circuit, 12, 0.1)
    kernel = kl.FidelityKernel(circuit, weights=W, max_iter=4, learning_rate=0.01).fit(X, X[:, 0] > 0)
    assert np.all(np.diff(kernel.alignment_curve_) > 0)
    with pytest.raises(kl.KetlearnError, match="max_bond"):
        kernel.set_params(max_bond=1).fit(X, X[:, 0] > 0)


def test_amplitudes_that_a_wide_light_cone_misses():
    rest = kl.ansatze.strongly_entangling(30, 2)
    circuit = kl.Circuit(32)
    circuit.amplitudes(circuit.inputs(4), [30, 31]).append(rest, range(30))
    X, W = draw(circuit)
    assert_allclose(kl.compile(circuit, kl.Z(29))(X, W), kl.compile(rest, kl.Z(29))(weights=W)[0], atol=1e-13)


def test_amplitudes_inside_a_wide_light_cone():
    """After a ladder of CNOTs the last Z is the product of all Zs before it."""
    circuit = kl.Circuit(60)
    for k, values in enumerate(circuit.inputs(20, 8)):
        circuit.amplitudes(values, range(3 * k, 3 * k + 3))
    for q in range(59):
        circuit.cnot(q, q + 1)
    X, parities = draw(circuit)[0] / 3 + np.tile(np.eye(8)[0], 20), np.array([1, -1, -1, 1, -1, 1, 1, -1])

    def closed(x):
        squares = x.reshape(20, 8) ** 2
        return np.prod(squares @ parities / squares.sum(axis=1))

    out, pull = kl.compile(circuit, kl.Z(59)).vjp(X)
    assert_allclose(out, [closed(x) for x in X], atol=1e-14)
    slope = naive.slope(closed, X[0], X[1])
    assert_allclose(pull(np.ones(2))[0][0] @ X[1], slope, atol=1e-9)


@pytest.mark.parametrize(
    "ansatz", [kl.ansatze.hardware_efficient(60, 3), kl.ansatze.strongly_entangling(60, 2)]
)
def test_probabilities_of_many_far_apart_qubits(ansatz):
    circuit, qubits = encoded(ansatz), np.random.default_rng(3).permutation(np.arange(0, 60, 5))
    X, W = draw(circuit, 1)
    f = kl.compile(circuit, kl.Probs(qubits))
    found = f(X, W)[0]
    for outcome in np.argsort(found)[[-1, -7, -300]]:
        alone = kl.compile(circuit, kl.Projector(f"{outcome:012b}", qubits))
        assert_allclose(found[outcome], alone(X, W), rtol=1e-10)
    assert_allclose(found.sum(), 1)
    assert_slopes_are_shifts(f, X, W, [0, 31, 130])

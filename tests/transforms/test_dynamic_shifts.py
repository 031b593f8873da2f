"""Shots and shifted runs for feedback, channels and dense operations."""

import naive
import naive_mixed
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.torch import QuantumLayer

MANY = kl.Simulator(shots=10**15, seed=0)
X, W = np.array([[0.4, 0.2], [1.3, 0.7]]), np.array([0.9, -0.6, 0.3])


def everything():
    c = kl.Circuit(3)
    x, w = c.inputs(2), c.weights(3)
    c.ry(x[0], 0).rx(w[0], 1).unitary(unitary_group.rvs(8, random_state=0), [2, 0, 1])
    a, b = c.measure(0), c.measure(1, reset=True)
    with c.when(a ^ b):
        c.crx(w[1] * x[0], 2, 1).evolve(kl.X(0) @ kl.Y(2) + 0.4 * kl.Z(2), w[2] + x[1])
    with c.when(~a):
        c.channel(kl.Channel.amplitude_damping(w[2] * x[1]), 2).diagonal([0, w[0], x[0], 1], [1, 2])
    c.h(2).channel(kl.Channel.depolarizing(w[2], 2), [1, 2]).channel(kl.Channel.phase_damping(x[1]), 2)
    return c, [kl.X(2) @ kl.Z(a), kl.Z(1) + kl.Y(2), kl.Z(b)]


def slopes(function, point):
    return np.stack([naive.slope(function, point, unit, 1e-3) for unit in np.eye(point.shape[-1])], -1)


@pytest.mark.parametrize("backend", [kl.Simulator(), MANY])
@pytest.mark.parametrize("joint", [False, True])
def test_values_and_jacobians(backend, joint):
    c, readout = everything()
    readout = kl.Probs([c.bits[0], 2, 0, c.bits[1], 1]) if joint else readout
    f, tolerance = kl.compile(c, readout, backend), 1e-10 if backend.exact else 2e-6
    assert_allclose(f(X, W), naive_mixed.run(c, readout, X, W), atol=tolerance)
    assert_allclose(
        f.jacobian(X[:1], W), slopes(lambda w: naive_mixed.run(c, readout, X[:1], w), W), atol=tolerance
    )
    by_inputs = slopes(lambda x: naive_mixed.run(c, readout, x, W), X[:1])
    assert_allclose(f.jacobian(X[:1], W, wrt="inputs"), by_inputs, atol=tolerance)


def test_second_derivatives_through_a_layer():
    c, readout = everything()
    layer, f = QuantumLayer(c, readout[1]).double(), kl.compile(c, readout[1])
    ((name, _),) = layer.named_parameters()

    def total(w):
        return torch.func.functional_call(layer, {name: w}, torch.tensor(X)).sum()

    expected = slopes(lambda w: f.jacobian(X, w).sum(axis=0), W)
    assert_allclose(torch.autograd.functional.hessian(total, torch.tensor(W)), expected, atol=1e-9)


def test_bits_are_drawn_together_with_qubits():
    c = kl.Circuit(3).h(0)
    with c.when(m := c.measure(0, reset=True)):
        c.x(2)
    (counts,) = kl.counts(kl.compile(c, kl.Probs([m, 2, 0]), kl.Simulator(shots=100, seed=0)))
    assert counts.keys() == {"000", "110"} and sum(counts.values()) == 100
    values = kl.compile(c, [kl.Z(m), kl.Z(2)], kl.Simulator(shots=10, seed=0))(np.empty((20, 0)))
    assert values[:, 0].std() > 0 and (values[:, 0] == values[:, 1]).all()


def test_a_matrix_of_symbols_runs_with_shots_but_is_not_shifted():
    c = kl.Circuit(2).input_unitary([0, 1])
    c.rx(c.weights(1)[0], 0)
    rows = unitary_group.rvs(4, size=2, random_state=0).reshape(2, -1).view(float)
    f, exact = kl.compile(c, kl.Z(0), MANY), kl.compile(c, kl.Z(0))
    assert_allclose(f(rows, [0.3]), naive.run(c, kl.Z(0), rows, [0.3]), atol=1e-6)
    assert_allclose(f.jacobian(rows, [0.3]), exact.jacobian(rows, [0.3]), atol=1e-6)
    assert "No exact shift rule" in f.explain()
    with pytest.raises(kl.KetlearnError, match=r"No exact shift rule .* unitary on qubits \[0, 1\]"):
        f.vjp(rows, [0.3])
    with pytest.raises(kl.KetlearnError, match=r"In row 1, the matrix of gate 0 .* is not unitary"):
        f(rows * [[1], [2]], [0.3])


def test_the_metric_and_kernel_of_a_trained_matrix():
    c = kl.Circuit(3)
    x = c.inputs(2)
    c.ry(x[0], 0).trained_unitary([0]).cnot(0, 1).evolve(kl.X(1) + x[1] * kl.Z(1)).rx(c.weights(), 2)
    w = np.arange(5) / 4
    state, by_weights = naive.state(c, X[0], w), slopes(lambda w: naive.state(c, X[0], w), w)
    along = state.conj() @ by_weights
    metric = (by_weights.conj().T @ by_weights - np.outer(along.conj(), along)).real
    assert_allclose(kl.compile(c, kl.Z(0)).metric_tensor(X, w)[0], metric, atol=1e-10)
    overlap = abs(np.vdot(state, naive.state(c, X[1], w))) ** 2
    assert_allclose(kl.FidelityKernel(c, weights=w)(X)[0, 1], overlap, atol=1e-13)

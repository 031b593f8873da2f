"""Postselection: the state, unlikely and impossible outcomes, shots and higher derivatives."""

import pickle

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ketlearn as kl
from ketlearn.backends.autodiff import Derivative
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS

BOTH = ON_INPUTS | ON_WEIGHTS
X, W = np.array([[0.4], [1.3]]), np.array([0.9, -0.6, 1.7])


def heralded(last=1):
    c = kl.Circuit(3)
    x, w = c.inputs(1), c.weights(3)
    c.ry(x[0], 0).rx(w[0], 1).crx(w[1] * x[0] + 1, 1, 2).cnot(0, 1)
    with c.when(c.measure(1, reset=True, postselect=1)):
        c.u3(w[2], x[0], 0.3, 1)
    c.cry(w[0], 1, 2).rxx(w[1], 0, 2).measure(2, postselect=last)
    return c


def coins(count):
    """Qubit 1 is tossed and postselected again and again. The last toss is turned by the feature."""
    c = kl.Circuit(2)
    x, w = c.inputs(1), c.weights(1)
    for k in range(count):
        c.ry(x[0] if k == count - 1 else np.pi / 2, 1).cry(w[0] / count, 1, 0)
        c.measure(1, reset=True, postselect=1)
    return c


def pure_state(circuit, x, w):
    """The one state that is left, with the phase of its gates."""
    tensor = np.eye(1, 2**circuit.n_qubits, dtype=complex).reshape((2,) * circuit.n_qubits)
    for op in circuit.operations:
        matrix = {"measure": naive_mixed.ON[op.word == "1"], "reset": np.array([[1, 1], [0, 0]])}.get(op.name)
        tensor = naive.act(naive.matrix_of(op, x, w) if matrix is None else matrix, op.qubits, tensor)
    return tensor.ravel() / np.linalg.norm(tensor)


def test_the_state_its_metric_and_its_kernel():
    c = heralded()
    f, states = kl.compile(c, kl.State()), np.array([pure_state(c, x, W) for x in X])
    assert_allclose(f(X, W), states, atol=1e-13)
    slopes = np.array([naive.slope(lambda w: pure_state(c, X[0], w), W, unit) for unit in np.eye(3)])
    assert_allclose(f.jacobian(X, W)[0], slopes.T, atol=1e-10)
    along = slopes @ states[0].conj()
    metric = (slopes.conj() @ slopes.T - np.outer(along.conj(), along)).real
    assert_allclose(kl.compile(c, kl.Z(0)).metric_tensor(X, W)[0], metric, atol=1e-10)
    assert_allclose(kl.FidelityKernel(c, weights=W)(X), abs(states.conj() @ states.T) ** 2, atol=1e-13)


@pytest.mark.parametrize(
    "mix", [lambda c: c.measure(0), lambda c: c.reset(0), lambda c: c.channel(kl.Channel.bit_flip(0.1), 0)]
)
def test_a_mixture_has_no_state(mix):
    mix(c := heralded())
    for use in (
        lambda: kl.compile(c, kl.State()),
        lambda: kl.compile(c, kl.Z(0)).metric_tensor(X, W),
        lambda: kl.FidelityKernel(c, weights=W)(X),
        lambda: kl.analysis.expressibility(c),
    ):
        with pytest.raises(kl.KetlearnError, match="mixture of states"):
            use()


@pytest.mark.parametrize("count", [1, 30, 200])
def test_unlikely_is_not_impossible(count):
    f = kl.compile(coins(count), [kl.Z(0), kl.X(0)])
    out, pull = f.vjp([[0.3], [2.0]], [0.7])
    assert_allclose(out, [[np.cos(0.7), np.sin(0.7)]] * 2, atol=1e-12)
    assert_allclose(pull(np.eye(2))[1], [np.cos(0.7) - np.sin(0.7)], atol=1e-12)
    assert_allclose(kl.compile(coins(count), kl.Probs([0]))([[1.0]], [0.7])[0, 0], np.cos(0.35) ** 2)
    with pytest.raises(kl.KetlearnError, match=rf"In row 1, .*m\[{count - 1}\] = 1 is impossible"):
        f([[0.3], [2 * np.pi], [0.0]], [0.7])


def test_an_impossible_row_is_named_wherever_it_is_met():
    rows = np.array([[0.3], [1.0], [2.0], [0.0], [1.5], [2.5]])
    f = kl.compile(coins(2), [kl.Z(0), kl.X(0)])
    model = kl.VariationalRegressor(coins(2), kl.Z(0), scale_features=False, batch_size=2, random_state=0)
    for use in (
        lambda: f.jacobian(rows, [0.7]),
        lambda: kl.compile(coins(2), kl.State())(rows, [0.7]),
        lambda: kl.compile(coins(2), kl.Z(0), kl.Simulator(shots=2000, seed=0))(rows, [0.7]),
        lambda: model.fit(rows, rows[:, 0]),
    ):
        with pytest.raises(kl.KetlearnError, match="In row 3, ") as caught:
            use()
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_shots_that_fail_are_discarded():
    c = kl.Circuit(3).ry(1.0, 2).h(0).cnot(0, 1)
    m = c.measure(2, postselect=1)
    sure = [kl.Z(0) @ kl.Z(1), kl.X(0) @ kl.X(1), 2 + kl.Y(0) @ kl.Y(1), kl.Z(m)]
    backend, rows = kl.Simulator(shots=100, seed=1), np.empty((50, 0))
    assert_allclose(kl.compile(c, sure, backend)(rows), [[1, 1, 1, -1]] * 50, atol=1e-14)
    tosses = kl.compile(c, [kl.Z(0), kl.X(0)], backend)(rows)
    assert_array_equal(kl.compile(c, [kl.Z(0), kl.X(0)], backend)(rows), tosses)
    assert abs(np.corrcoef(tosses.T)[0, 1]) < 0.5
    counts = kl.counts(kl.compile(c, kl.Probs([m, 0, 1]), backend), rows)
    assert {key for row in counts for key in row} == {"100", "111"}
    assert np.mean([sum(row.values()) for row in counts]) == pytest.approx(100 * np.sin(0.5) ** 2, abs=2.5)


@pytest.mark.parametrize("readout", [[kl.X(0), kl.Z(1) + 0.5 * kl.Y(1)], kl.Probs([2, 0, 1]), kl.Probs([0])])
def test_derivatives_of_every_order(readout):
    c, rng = heralded(0), np.random.default_rng(0)
    f = kl.compile(c, readout)
    slopes = [naive.slope(lambda w: naive_mixed.run(c, readout, X, w), W, unit) for unit in np.eye(3)]
    assert_allclose(f.jacobian(X, W), np.stack(slopes, -1), atol=1e-10)
    sampled = kl.compile(c, readout, kl.Simulator(shots=10**14, seed=0))
    assert_allclose(sampled.jacobian(X, W), np.stack(slopes, -1), atol=1e-5)
    derivative, inputs, weights = Derivative(f), X, W[None]
    for wrt in BOTH, ON_WEIGHTS:
        u, v = rng.normal(size=inputs.shape) * (wrt == BOTH), rng.normal(size=weights.shape)
        expected = naive.slope(lambda t: derivative.values(inputs + t * u, weights + t * v), 0, 1, 1e-3)  # noqa: B023
        cotangent = rng.normal(size=expected.shape)
        by_inputs, by_weights = derivative.gradients(inputs, weights, cotangent, BOTH)
        assert_allclose(
            np.sum(by_inputs * u) + np.sum(by_weights * v), np.sum(cotangent * expected), atol=1e-9
        )
        derivative, inputs = derivative.along(wrt), np.hstack([inputs, *[u] * (wrt == BOTH), v.repeat(2, 0)])
        assert_allclose(derivative.values(inputs, weights), expected, atol=1e-9)

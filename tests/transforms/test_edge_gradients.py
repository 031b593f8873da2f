"""Angles whose slopes double precision loses on the way, against closed forms, by every route."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced
from scipy.special import expit

import ketlearn as kl
from ketlearn.circuit.evaluation import evaluate, pull_back
from ketlearn.circuit.expressions import ON_WEIGHTS, OPERATORS, apply
from ketlearn.circuit.precise import mend
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import LOSSES, Objective
from ketlearn.simulate.mps import method as chains
from ketlearn.simulate.mps.expectations import ChainRunner
from ketlearn.simulate.statevector import method as vectors

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
W = 0.7


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


# The angle of (w, x), a hard x, and there the angle's value and its slope by w.
HARD = {
    "sigmoid": (lambda w, x: sigmoid(w * x), -1200, 0, 0),
    "sigmoid, far out": (lambda w, x: sigmoid(w * x), -1e30, 0, 0),
    "sigmoid as a share": (lambda w, x: np.exp(w * x) / (1 + np.exp(w * x)), 1500, 1, 0),
    "softplus": (lambda w, x: np.log(1 + np.exp(w * x)) / 1000, 2000, 1.4, 2),
    "log of a sigmoid": (lambda w, x: np.log(sigmoid(w * x)) / 1000, -700, -0.49, -0.7),
    "root": (lambda w, x: np.sqrt(w * x) + w, 0, W, 1),
    "small power": (lambda w, x: (w * x) ** 0.01, 0, 0, 0),
    "exponent": (lambda w, x: x**w + np.exp(w * np.log(x)), 0, 0, 0),
    "root of a difference": (lambda w, x: np.sqrt(w * x - 3 * w), 3, 0, 0),
    "square of a root": (lambda w, x: np.sqrt(w - x) ** 2, W, 0, 1),
    "distance": (lambda w, x: np.sqrt((w - x) ** 2), W, 0, 0),
    "arccos of tanh": (lambda w, x: np.arccos(np.tanh(w * x)), 30, 0, -30 / np.cosh(21)),
    "arccos of tanh, far out": (lambda w, x: np.arccos(np.tanh(w * x)), 1e6, 0, 0),
    "probability": (lambda w, x: np.arcsin(np.sqrt(sigmoid(w * x))), 60, np.pi / 2, 30 * expit(-42) ** 0.5),
    "quotient": (lambda w, x: np.tanh(w / x) + np.exp(-w / x), 0, 1, 0),
}
NOISE = kl.Simulator(noise=kl.Channel.depolarizing(0.0))
BY_CHAINS = {
    (vectors, "LEAST_SPLIT_BITS"): 0,
    (chains, "LEAST_CHAIN_BITS"): 0,
    (chains, "LEAST_CYCLES"): -1,
    (ChainRunner, "cost"): lambda *_: 0,
}
ROUTES = {
    "adjoint": (None, {}, 1e-14),
    "single": (kl.Simulator(precision="single"), {}, 1e-6),
    "noise": (NOISE, {}, 1e-14),
    "shots": (kl.Simulator(shots=10**15, seed=0), {}, 1e-6),
    "matrix product states": (None, BY_CHAINS, 1e-14),
}


def turned(angle):
    circuit = kl.Circuit(2)
    return circuit.h(1).ry(angle(circuit.weights(), circuit.inputs()), 0)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", HARD)
def test_a_finite_gradient_is_found(case, route):
    (angle, x, value, slope), (backend, settings, tolerance) = HARD[case], ROUTES[route]
    X, expected = np.full((9, 1), x), np.cos(value) * slope
    with forced(settings):
        f = pickle.loads(pickle.dumps(kl.compile(turned(angle), kl.X(0), backend)))
        out, pull = f.vjp(X, [W], wrt="weights")
        assert_allclose(out, np.sin(value), atol=max(tolerance, 1e-8))
        assert_allclose(pull(np.ones(9) / 9)[1], expected, atol=tolerance)
        assert_allclose(f.jacobian(X, [W]), expected, atol=tolerance)
        assert_allclose(f.loss_and_grad(X, [W], out - 0.5)[1], expected, atol=2 * tolerance)


@pytest.mark.parametrize("case", HARD)
def test_shifted_runs_find_it_too(case):
    angle, x, value, slope = HARD[case]
    f = kl.compile(turned(angle), [kl.X(0), kl.Z(0)])
    assert_allclose(f.jacobian([[x]], [W])[0], np.array([np.cos(value), -np.sin(value)]) * slope, atol=1e-14)
    assert_allclose(f.metric_tensor([[x]], [W]), slope**2 / 4, atol=1e-14)


@pytest.mark.parametrize("case", [case for case in HARD if "arccos" not in case and case != "probability"])
def test_second_derivatives_in_torch_and_jax(case):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    import ketlearn.jax
    import ketlearn.torch

    angle, x, value, slope = HARD[case]
    f, expected = kl.compile(turned(angle), kl.X(0)), -np.sin(value) * slope**2
    row, w = (torch.tensor([number], dtype=torch.float64) for number in (x, W))
    for outer in torch.func.jacrev, torch.func.jacfwd:
        found = outer(torch.func.jacrev(lambda w: ketlearn.torch.run(f, row, w)))(w)
        assert_allclose(found, expected, atol=1e-13)
    found = jax.grad(jax.grad(lambda w: ketlearn.jax.run(f, np.array([x], float), w)))(W)
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
@pytest.mark.parametrize("method", ["auto", "statevector", "mps"])
def test_kernels_align_through_hard_rows_and_name_infinite_ones(kind, method):
    kernel, y = kind(turned(lambda w, x: np.sqrt(w * x)), method=method), [0, 0, 1, 1]
    found, nearby = (kernel.alignment_and_gradient([[1], [x], [5], [3]], y, W)[1] for x in (0, 1e-40))
    assert_allclose(found, nearby, rtol=1e-12)
    with pytest.raises(kl.KetlearnError, match=r"row 2, .* gate 1 .* by w\[0\]"):
        kind(turned(lambda w, x: np.sqrt(x - w)), method=method).alignment_and_gradient(
            [[1], [2], [W], [3]], y, W
        )


def epoch(f, X):
    descent = Descent.start(np.array([W, 1, 0]), 0.01)
    objective = Objective(LOSSES["square"], np.ones((6, 1)), np.ones(6), descent.parameters[1:].reshape(2, 1))
    return *f.descend(np.array(X, float)[:, None], objective, np.arange(6), 2, descent), *descent.parameters


def test_an_epoch_steps_through_hard_rows():
    f = kl.compile(turned(lambda w, x: np.sqrt(w * x)), kl.X(0))
    assert_allclose(epoch(f, [1, 2, 3, 0, 4, 5]), epoch(f, [1, 2, 3, 1e-40, 4, 5]), rtol=1e-12)


@pytest.mark.parametrize("route", ROUTES)
def test_a_true_infinity_names_its_row_and_gate_unless_it_cannot_matter(route):
    backend, settings, tolerance = ROUTES[route]
    circuit, X = turned(lambda w, x: np.sqrt(x - w)), np.array([[2.0], [3], [W]])
    with forced(settings):
        f = kl.compile(circuit, kl.X(0), backend)
        for fails in (
            lambda: f.vjp(X, W)[1](np.ones(3)),
            lambda: f.jacobian(X, W, "inputs"),
            lambda: f.loss_and_grad(X, W, np.ones(3)),
            lambda: f.metric_tensor(X, W),
        ):
            with pytest.raises(kl.KetlearnError, match=r"row 2, .* gate 1 \(ry .* infinite"):
                fails()
        weighed = f.loss_and_grad(X, W, np.ones(3), sample_weight=[1, 1, 0])[1]
        assert_allclose(weighed, f.loss_and_grad(X[:2], W, np.ones(2))[1], atol=tolerance)
        assert_allclose(kl.compile(circuit, kl.Probs([1]), backend).jacobian(X, W), 0, atol=tolerance)


@pytest.mark.parametrize("route", [route for route in ROUTES if route != "shots"])
def test_an_infinite_slope_gives_a_finite_gradient_where_the_output_is_flat(route):
    backend, settings, tolerance = ROUTES[route]
    X, tolerance = np.array([[0.0], [0.25], [1]]), 300 * tolerance
    chance = turned(lambda w, x: 2 * np.arcsin(np.sqrt(w * x)))
    twice = kl.Circuit(2)
    x = twice.inputs()
    twice.ry(np.arccos(x), 0).ry(np.arccos(x), 0).cry(2 * np.arcsin(np.sqrt(x)), 0, 1)
    prepared = kl.Circuit(1)
    x = prepared.inputs()
    prepared.amplitudes([50 * np.sqrt(1 - x), 50 * np.sqrt(x)])
    with forced(settings):
        f = kl.compile(chance, kl.Z(0), backend)  # 1 - 2 w x
        by_inputs, by_weights = f.vjp(X, 1.0)[1](np.ones(3))
        assert_allclose([*by_inputs.ravel(), by_weights], [-2, -2, -2, -2.5], atol=tolerance)
        assert_allclose(f.jacobian([[3.0]], 1 / 3), -6, atol=max(tolerance, 1e-6))  # only rounds to the edge
        for circuit, readout, slopes in (
            (twice, [kl.Z(0), kl.Z(1)], [4 * X, 6 * X**2 - 2]),
            (prepared, [kl.Z(0)], [0 * X - 2]),
        ):
            found = kl.compile(circuit, readout, backend).jacobian(X, wrt="inputs")
            assert_allclose(found[..., 0], np.hstack(slopes), atol=tolerance)
        with pytest.raises(kl.KetlearnError, match=r"row 0, .* infinite"):
            kl.compile(chance, kl.X(0), backend).jacobian([[3.0]], 1 / 3)


def test_infinite_slopes_that_cancel_leave_a_finite_gradient():
    compute, circuit = kl.Circuit(1), kl.Circuit(1).rx(0.3, 0)
    compute.ry(np.sqrt(compute.inputs()), 0)
    circuit.append(compute).append(compute.inverse())
    circuit.ry(circuit.inputs(), 0)
    found = kl.compile(circuit, kl.X(0)).jacobian([[0, 0.5]], wrt="inputs")
    assert_allclose(found, [[0, np.cos(0.3) * np.cos(0.5)]], atol=1e-14)


def test_an_infinite_second_derivative_names_its_row_and_gate():
    torch = pytest.importorskip("torch")
    from ketlearn.torch import run

    f, rows = kl.compile(turned(lambda w, x: (w * x) ** 1.5), kl.X(0)), torch.tensor([[1.0], [0.0]])
    with pytest.raises(kl.KetlearnError, match=r"row 1, .* gate 1 .* of order 2"):
        torch.func.jacrev(torch.func.grad(lambda x: run(f, x, torch.tensor(W)).sum()))(rows)


def test_a_cotangent_that_is_not_finite_passes_through():
    pull = kl.compile(turned(lambda w, x: np.sqrt(w * x)), kl.X(0)).vjp([[1.0]], W)[1]
    assert np.isnan(pull([np.nan])[1])


def test_an_angle_with_no_value_is_named_among_those_that_only_overflow():
    circuit = turned(HARD["softplus"][0])
    circuit.rx(np.arccos(circuit.inputs()), 0)
    with pytest.raises(kl.KetlearnError, match=r"row 1, .* gate 2 .* is nan"):
        kl.compile(circuit, kl.Z(0))([[2000, 0.5], [3000, 1.5]], W)


@pytest.mark.parametrize(
    "angle", [np.sqrt, np.log, lambda w: np.sqrt(abs(w)), lambda w: np.arccos(1 - w), lambda w: w**0.99]
)
def test_no_limit_is_found_for_an_infinite_slope(angle):
    angles = [angle(kl.Circuit(1).weights())]
    assert np.isnan(pull_back(angles, np.empty((1, 0)), np.zeros(1), np.ones((1, 1)), ON_WEIGHTS)[1])


@pytest.mark.parametrize("name", OPERATORS)
def test_every_function_has_a_precise_twin(name):
    angles, X = [apply(name, *kl.Circuit(1).inputs(OPERATORS[name].ufunc.nin))], np.array([[0.3, -1.7]])
    mend(values := np.full((1, 1), np.nan), angles, X, np.empty(0))
    assert_allclose(values, evaluate(angles, X, np.empty(0)), rtol=1e-15)

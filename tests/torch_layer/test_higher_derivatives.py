import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from random_circuits import random_circuit, random_readout, seeds
from torch.autograd import gradgradcheck
from torch.func import jacfwd, jacrev, vmap
from torch.testing import assert_close

import ketlearn as kl
from ketlearn.torch import run
from ketlearn.transforms import partials, tangents


def problem(seed, gates=8):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 3, gates, 2, 3, amplitudes=seed % 2)
    x, w = (torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in ((2, 2), 3))
    return kl.compile(circuit, random_readout(rng, 3)), x, w


@settings(max_examples=20)
@given(seeds)
def test_gradgradcheck_on_random_circuits(seed):
    function, x, w = problem(seed)
    assert gradgradcheck(lambda x, w: run(function, x, w), (x, w), check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("seed", range(4))
def test_third_derivatives_in_small_batches(seed, monkeypatch):
    monkeypatch.setattr(partials, "BLOCK_BYTES", 20_000)
    function, x, w = problem(seed, 5)

    def gradients(x, w):
        return torch.autograd.grad(run(function, x, w).sin().real.sum(), (x, w), create_graph=True)

    assert gradgradcheck(gradients, (x, w), fast_mode=True)


def test_four_orders_equal_a_closed_form():
    circuit = kl.Circuit(1)
    x, w = circuit.inputs(), circuit.weights()
    function = kl.compile(circuit.rx(w * x**2, 0).rx(x, 0), kl.Z(0))
    x, w = torch.tensor([[0.3], [0.9]]).double().requires_grad_(), torch.tensor(0.7).double().requires_grad_()
    ours, exact = run(function, x, w), torch.cos(w * x**2 + x)
    for by in (x, x, w, x):
        ours, exact = (torch.autograd.grad(y.sum(), by, create_graph=True)[0] for y in (ours, exact))
        assert_close(ours, exact, atol=1e-12, rtol=0)


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_hessians_in_every_mode_equal_a_closed_form(outer, inner):
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(1), circuit.weights(2)
    function = kl.compile(circuit.ry(w[0] * x[0], 0).ry(w[1] ** 2, 1).cnot(0, 1), kl.Z(1))
    x, w = torch.tensor([[0.3], [0.9]]).double(), torch.tensor([0.7, -0.4]).double()

    def hessians(model):
        return vmap(outer(inner(model, (0, 1)), (0, 1)), (0, None))(x, w)

    exact = hessians(lambda x, w: (torch.cos(w[0] * x[0]) * torch.cos(w[1] ** 2)).exp())
    assert_close(hessians(lambda x, w: run(function, x, w).exp()), exact, atol=1e-12, rtol=0)


@pytest.mark.parametrize("modes", list(itertools.product([jacfwd, jacrev], repeat=3)))
def test_third_derivatives_in_every_mix_of_modes(modes):
    circuit = kl.Circuit(1)
    x, w = circuit.inputs(), circuit.weights()
    function = kl.compile(circuit.rx(w * x, 0).ry(w, 0), kl.Z(0))

    def third(model):
        for mode in modes:
            model = mode(model)
        return model(torch.tensor([0.3, 0.8]).double())

    exact = third(lambda p: (torch.cos(p[0] * p[1]) * torch.cos(p[1])).exp())
    assert_close(third(lambda p: run(function, p[:1], p[1]).exp()), exact, atol=1e-12, rtol=0)


def test_complex_rows_have_second_derivatives_by_weights_and_refuse_them_by_inputs():
    function = kl.compile(kl.feature_maps.amplitude(1) + kl.ansatze.strongly_entangling(1), kl.X(0))
    x, w = torch.tensor([[1, 2j], [1j, 0.5]]).cdouble(), torch.tensor([0.1, 0.5, 0.9]).double()
    assert gradgradcheck(lambda w: run(function, x, w), w.requires_grad_())
    (slope,) = torch.autograd.grad(run(function, x.requires_grad_(), w).sum(), x, create_graph=True)
    with pytest.raises(kl.KetlearnError, match="complex inputs"):
        slope.abs().sum().backward()


def test_shots_give_a_first_derivative_and_refuse_a_second():
    function = kl.compile(kl.feature_maps.angle(1), kl.Z(0), kl.Simulator(shots=40_000, seed=0))
    x = torch.ones(2, 1, requires_grad=True)
    (slope,) = torch.autograd.grad(run(function, x).sum(), x, create_graph=True)
    assert_close(slope, -x.sin(), atol=0.01, rtol=0)
    with pytest.raises(kl.KetlearnError, match="exact simulator"):
        slope.sum().backward()


def test_a_derivative_with_too_many_terms_is_refused(monkeypatch):
    monkeypatch.setattr(tangents, "MOST_PARTIALS", 5)
    function = kl.compile(kl.ansatze.strongly_entangling(2), kl.Z(0))
    with pytest.raises(kl.LimitError, match="6 terms"):
        torch.func.hessian(lambda w: run(function, weights=w))(torch.ones(6))

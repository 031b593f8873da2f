import jax
import jax.numpy as jnp
import naive
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from random_circuits import random_circuit

import ketlearn as kl
import ketlearn.jax


@pytest.fixture
def double():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("readout", [kl.Z(0), kl.Probs([1, 0]), kl.State()])
def test_values_and_two_orders_of_gradients(double, readout):
    rng = np.random.default_rng(3)
    circuit = random_circuit(rng, 3, 12, amplitudes=True)
    model, x, w = ketlearn.jax.compile(circuit, readout), rng.normal(size=(2, 3)), rng.normal(size=5)
    assert_allclose(jax.jit(model)(x, w), naive.run(circuit, readout, x, w), atol=1e-12)
    check_grads(model, (x, w), 2, ["rev"], eps=1e-6)


def test_jit_grad_and_vmap_compose_and_equal_a_closed_form(double):
    circuit = kl.Circuit(1)
    x, w = circuit.inputs(1), circuit.weights(1, 2)
    model = ketlearn.jax.compile(circuit.rx(w[0, 0] * x[0], 0).ry(w[0, 1], 0), kl.Z(0))
    rng = np.random.default_rng(0)
    x, sets = rng.normal(size=(4, 3, 1)), rng.normal(size=(4, 1, 2))

    def results(f):
        def loss(x, w):
            return (f(x, w) ** 2).sum()

        def penalty(w):
            return (jax.vmap(jax.grad(f), (0, None))(x[0], w) ** 2).sum()

        return [
            jax.vmap(f, (None, 0))(x, sets),
            jax.jit(jax.vmap(jax.grad(loss, 1), (0, None)))(x, sets[0]),
            jax.vmap(jax.grad(loss, (0, 1)))(x, sets),
            jax.grad(lambda w: jax.vmap(jax.jit(loss), (0, None))(x, w).sum())(sets[0]),
            jax.grad(lambda x: jax.vmap(loss, (None, 0))(x, sets).sum())(x),
            jax.jacrev(jax.jacrev(loss, 1), 1)(x, sets[0]),
            jax.jit(jax.grad(penalty))(sets[0]),
        ]

    exact = results(lambda x, w: jnp.cos(w[0, 0] * x[..., 0]) * jnp.cos(w[0, 1]))
    for ours, expected in zip(jax.tree.leaves(results(model)), jax.tree.leaves(exact), strict=True):
        assert_allclose(ours, expected, atol=1e-12)


def test_complex_rows(double):
    model = ketlearn.jax.compile(kl.feature_maps.amplitude(1) + kl.ansatze.strongly_entangling(1), kl.X(0))
    check_grads(model, (np.array([[1, 2j], [1j, 0.5]]), np.arange(3.0)), 1, ["rev"])


def test_single_precision_no_inputs_and_bad_shapes():
    model = ketlearn.jax.compile(kl.ansatze.real_amplitudes(1, 0), kl.Z(0))
    value, slope = jax.value_and_grad(lambda w: model(weights=w))(jnp.ones((1, 1)))
    assert value.dtype == slope.dtype == jnp.float32
    assert_allclose([value, slope[0, 0]], [np.cos(1), -np.sin(1)], atol=1e-6)
    with pytest.raises(kl.KetlearnError, match="1 weights"):
        model(weights=jnp.ones(3))

import gc
import itertools
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import naive
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import random_circuit, random_readout

import ketlearn as kl
import ketlearn.jax
from ketlearn.backends.autodiff import Derivative
from ketlearn.jax import calls, primitive, run
from ketlearn.simulate.runner import Runner


@pytest.fixture
def double():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.fixture
def in_python(monkeypatch):
    """The `wrt` of each compiled call that went back to Python."""
    seen, on_host = [], calls.on_host
    monkeypatch.setattr(calls, "on_host", lambda *given: seen.append(given[1]) or on_host(*given))
    return seen


def layered(qubits, layers=2):
    return kl.feature_maps.angle(qubits) + kl.ansatze.strongly_entangling(qubits, layers)


def jitted_vjp(model):
    def both(x, w, cotangent):
        outputs, pull = jax.vjp(model, x, w)
        return outputs, *pull(cotangent.astype(outputs.dtype))

    return jax.jit(both)


@pytest.mark.parametrize("readout", [kl.Z(0), kl.Probs([1, 0]), kl.State()])
def test_values_and_two_orders_of_gradients(double, readout):
    rng = np.random.default_rng(3)
    circuit = random_circuit(rng, 3, 12, amplitudes=True)
    model, x, w = ketlearn.jax.compile(circuit, readout), rng.normal(size=(2, 3)), rng.normal(size=5)
    assert_allclose(jax.jit(model)(x, w), naive.run(circuit, readout, x, w), atol=1e-12)
    check_grads(model, (x, w), 2, eps=1e-6)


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
            jax.jit(jax.hessian(loss, (0, 1)))(x[0], sets[0]),
            jax.jacrev(jax.jacfwd(f, 1), 0)(x[0], sets[0]),
            jax.jit(jax.jacfwd(jax.vmap(f, (None, 0)), 1))(x[0], sets),
            jax.jit(jax.grad(lambda w: jax.lax.scan(lambda w, x: (w * loss(x, w), 0), w, x)[0].sum()))(
                sets[0]
            ),
            jax.jit(jax.grad(jax.checkpoint(loss), 1))(x, sets[0]),
            jax.linear_transpose(jax.linearize(partial(f, x), sets[0])[1], sets[0])(x[..., 0]),
        ]

    exact = jax.jit(partial(results, lambda x, w: jnp.cos(w[0, 0] * x[..., 0]) * jnp.cos(w[0, 1])))()
    found = jax.jit(partial(results, model))()
    for ours, expected in zip(jax.tree.leaves(found), jax.tree.leaves(exact), strict=True):
        assert_allclose(ours, expected, atol=1e-12)


def test_complex_rows(double):
    model = ketlearn.jax.compile(kl.feature_maps.amplitude(1) + kl.ansatze.strongly_entangling(1), kl.X(0))
    check_grads(model, (np.array([[1, 2j], [1j, 0.5]]), np.arange(3.0)), 1)


def test_single_precision_no_inputs_and_bad_shapes():
    model = ketlearn.jax.compile(kl.ansatze.real_amplitudes(1, 0), kl.Z(0))
    value, slope = jax.value_and_grad(lambda w: model(weights=w))(jnp.ones((1, 1)))
    assert value.dtype == slope.dtype == jnp.float32
    assert_allclose([value, slope[0, 0]], [np.cos(1), -np.sin(1)], atol=1e-6)
    with pytest.raises(kl.KetlearnError, match="1 weights"):
        model(weights=jnp.ones(3))


@pytest.mark.parametrize("seed", range(12))
def test_a_state_vector_gives_the_functions_own_bits_without_python(double, in_python, seed):
    rng = np.random.default_rng(seed)
    rows, per_row = [1, 19, 3000][seed % 3], seed % 4 == 1
    backend = kl.Simulator(precision="single" if seed % 5 == 2 else "double")
    circuit = (
        random_circuit(rng, 4, 14)
        if seed < 10
        else kl.feature_maps.amplitude(3) + kl.ansatze.real_amplitudes(3)
    )
    f = kl.compile(circuit, random_readout(rng, 3), backend)
    step = jitted_vjp(partial(run, f, per_row=per_row))
    for _ in range(2):
        x, w = (
            rng.normal(size=(rows, circuit.n_inputs)),
            rng.normal(size=(rows,) * per_row + (circuit.n_weights,)),
        )
        outputs, pull = f.vjp(x, w, per_row=per_row)
        for ours, own in zip(step(x, w, outputs.conj()), (outputs, *pull(outputs)), strict=True):
            assert_array_equal(ours, own)
        assert_array_equal(jax.jit(partial(run, f, per_row=per_row))(x, w), f(x, w, per_row=per_row))
    assert not in_python


@pytest.mark.parametrize("rows", [2, 9])
@pytest.mark.parametrize("x_axis", [None, 0])
def test_sets_of_weights_equal_a_loop(double, in_python, rows, x_axis):
    f, rng = kl.compile(layered(3), [kl.Z(0), kl.X(2)]), np.random.default_rng(0)
    x, sets = rng.normal(size=(5, rows, 3)), rng.normal(size=(5, 18))
    x[:] = x[0] if x_axis is None else x
    outputs, pulls = zip(*map(f.vjp, x, sets), strict=True)
    by_x, by_sets = map(
        np.array, zip(*(pull(y) for pull, y in zip(pulls, outputs, strict=True)), strict=True)
    )
    step = jitted_vjp(jax.vmap(partial(run, f), (x_axis, 0), 1))
    found = step(x[0] if x_axis is None else x, sets, np.stack(outputs, 1))
    expected = np.stack(outputs, 1), by_x.sum(0) if x_axis is None else by_x, by_sets
    for ours, own in zip(found, expected, strict=True):
        assert_allclose(ours, own, atol=1e-13)
    assert not in_python


@pytest.mark.parametrize("scale", [1, 1e9])
def test_a_call_too_short_for_a_program_has_the_function_s_bits(double, in_python, scale):
    f, rng = kl.compile(layered(3), [kl.Z(0), kl.X(2)]), np.random.default_rng(0)
    step = jax.jit(partial(run, f))
    for x, w in (rng.normal(size=(5, 3)) * scale, rng.normal(size=18)), (np.ones((5, 3)), np.ones(18)):
        assert_array_equal(step(x, w), f(x, w))
    assert bool(in_python) == (scale > 1)


def test_threads_share_one_compiled_program(double):
    f, rng = kl.compile(layered(6), kl.Z(0)), np.random.default_rng(0)
    step, x, sets = jitted_vjp(partial(run, f)), rng.normal(size=(400, 6)), rng.normal(size=(40, 36))
    with ThreadPoolExecutor(4) as pool:
        for w, found in zip(sets, pool.map(lambda w: step(x, w, x[:, 0]), sets), strict=True):
            assert_array_equal(found[2], f.vjp(x, w)[1](x[:, 0])[1])


@pytest.mark.parametrize(
    ("circuit", "backend"),
    [
        (layered(2), kl.Simulator(noise=kl.Channel.depolarizing(0.1))),
        (layered(2), kl.Simulator(shots=50, seed=1)),
        (kl.feature_maps.angle(40) + kl.ansatze.strongly_entangling(40, 1), None),
    ],
)
def test_other_runners_are_called_in_python(double, in_python, circuit, backend):
    f, twin = (kl.compile(circuit, kl.Z(0) @ kl.Z(circuit.n_qubits - 1), backend) for _ in range(2))
    x, w = np.full((3, circuit.n_inputs), 0.4), np.linspace(0, 1, circuit.n_weights)
    outputs, pull = twin.vjp(x, w)
    for ours, own in zip(jitted_vjp(partial(run, f))(x, w, x[:, 0]), (outputs, *pull(x[:, 0])), strict=True):
        assert_array_equal(ours, own)
    assert in_python == [0, 3]


class Counting(Runner):
    """A user's back end, which itself uses JAX."""

    exact, runs = False, 0

    def runner(self, circuit, readout):
        return self

    def forward(self, inputs, weights):
        if inputs.max() > 9:
            raise OSError("The device is off.")
        self.runs += 1
        return np.asarray(jnp.sin(inputs * weights))

    def vjp(self, inputs, weights, wrt):
        return self.forward(inputs, weights), lambda c: (
            inputs,
            (c * inputs * np.cos(inputs * weights)).sum(0),
        )


def test_a_users_back_end_runs_once_for_a_gradient_and_its_errors_arrive():
    circuit, backend = kl.feature_maps.angle(1) + kl.ansatze.real_amplitudes(1, 0), Counting()
    model = ketlearn.jax.compile(circuit, kl.Z(0), backend)
    step = jax.value_and_grad(lambda w, x: model(x, w).sum())
    for runs, wrapped in enumerate([step, jax.jit(step)], 1):
        assert_allclose(np.hstack(wrapped(jnp.ones(1), jnp.ones((1, 1)))), [np.sin(1), np.cos(1)], atol=1e-6)
        assert backend.runs == runs
    with pytest.raises(Exception, match="OSError: The device is off"):
        jax.block_until_ready(jax.jit(step)(jnp.ones(1), jnp.full((1, 1), 10.0)))


def test_bad_numbers_are_named_and_the_program_runs_again(double, in_python):
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(2), circuit.weights(1)
    model = ketlearn.jax.compile(circuit.ry(np.arccos(x[0]) + w[0], 0).rx(x[1], 1), kl.Z(0))
    step, w = jax.jit(jax.value_and_grad(lambda w, x: model(x, w).sum())), np.ones(1)
    for row, message in ([2.0, 0], "In row 1, the angle"), ([0, np.nan], r"hold nan at \[1, 1\]"):
        with pytest.raises(Exception, match=message):
            jax.block_until_ready(step(w, np.array([[0.0, 0], row])))
        with pytest.raises(kl.KetlearnError, match=message):
            model(np.array([[0.0, 0], row]), w)
        in_python.clear()
        assert_allclose(np.hstack(step(w, np.ones((2, 2)))), [2 * np.cos(1), -2 * np.sin(1)])
        assert not in_python


def test_a_program_outlives_its_function_and_then_frees_it(double):
    f, x, w = kl.compile(layered(2), kl.Z(0)), np.ones((3, 2)), np.ones(12)
    program, expected, alive = jax.jit(partial(run, f)).lower(x, w).compile(), f(x, w), weakref.ref(f)
    del f
    jax.clear_caches()
    gc.collect()
    assert_array_equal(program(x, w), expected)
    with pytest.raises(Exception, match="hold inf"):
        jax.block_until_ready(program(x * np.inf, w))
    del program
    jax.clear_caches()
    jnp.ones(1).block_until_ready()  # XLA drops its references at a later call
    gc.collect()
    assert alive() is None


def test_third_derivatives_in_every_mix_of_modes(double):
    circuit = kl.Circuit(1)
    x, w = circuit.inputs(), circuit.weights()
    model = ketlearn.jax.compile(circuit.rx(w * x, 0).ry(w, 0), kl.Z(0))

    def third(f, modes):
        for mode in modes:
            f = mode(f)
        return jax.jit(f)(jnp.array([0.3, 0.8]))

    exact = third(lambda p: jnp.exp(jnp.cos(p[0] * p[1]) * jnp.cos(p[1])), [jax.jacfwd] * 3)
    for modes in itertools.product([jax.jacfwd, jax.jacrev], repeat=3):
        assert_allclose(third(lambda p: jnp.exp(model(p[:1], p[1])), modes), exact, atol=1e-12)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_no_rows_no_inputs_and_no_weights(wrap):
    f = kl.compile(layered(2), kl.Probs())
    slopes = wrap(jax.grad(lambda w: run(f, jnp.ones((3, 0, 2)), w).sum()))(jnp.ones(12))
    assert_array_equal(slopes, np.zeros(12))
    angles = jnp.arange(6.0).reshape(2, 3, 1)
    f = kl.compile(kl.ansatze.real_amplitudes(1, 0), kl.Z(0))
    assert_allclose(
        wrap(lambda w: run(f, None, w[..., None], True))(angles), np.cos(angles[..., 0]), atol=1e-6
    )
    f = kl.compile(kl.feature_maps.angle(1), kl.Z(0))
    assert_allclose(wrap(lambda x: run(f, x, per_row=True))(angles), np.cos(angles[..., 0]), atol=1e-6)


SHARDED = """
import jax, jax.numpy as jnp, ketlearn as kl, ketlearn.jax
from jax.sharding import Mesh, PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 2)
model = ketlearn.jax.compile(kl.feature_maps.angle(1, "Y") + kl.ansatze.real_amplitudes(1, 0), kl.Z(0))
sharded = jax.shard_map(model, mesh=Mesh(jax.devices(), "i"), in_specs=(P("i"), P()), out_specs=P("i"))
print(jax.jit(jax.grad(lambda w: sharded(jnp.arange(4.0)[:, None], w).sum()))(jnp.ones(1))[0])
"""


def test_a_gradient_is_summed_over_devices():
    done = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True, check=True)
    assert float(done.stdout) == pytest.approx(-np.sin(np.arange(1, 5)).sum(), abs=1e-5)


def test_a_program_for_another_device_goes_through_the_host():
    f, x, w = kl.compile(layered(2), kl.Z(0)), jnp.ones((3, 2)), jnp.ones((1, 12))
    pulled = partial(primitive._through_host, derivative=Derivative(f), moving=0, wrt=3)
    for ours, own in zip(jax.jit(pulled)(x, w, w, x[:, :1]), f.vjp(x, w[0])[1](x[:, 0]), strict=True):
        assert_allclose(ours.reshape(own.shape), own, atol=1e-6)


def test_a_density_matrix_is_complex_with_two_axes(double):
    f, rng = kl.compile(layered(2, 1), kl.DensityMatrix([1])), np.random.default_rng(0)
    x, w = rng.normal(size=(3, 2)), rng.normal(size=6)
    assert_array_equal(jax.jit(partial(run, f))(x, w), f(x, w))
    check_grads(jax.jit(partial(run, f)), (x, w), 1, ["rev"])

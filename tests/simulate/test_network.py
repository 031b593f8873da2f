"""Tensor networks against the naive simulator and the state vector, and when the planner takes them."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from random_circuits import (
    check_against_naive,
    forced,
    planner_of,
    random_circuit,
    random_observable,
    seeds,
    structured_circuit,
)

import ketlearn as kl
from ketlearn.runtime import memory
from ketlearn.simulate import planner
from ketlearn.simulate.network import method, planning, tensors
from ketlearn.simulate.statevector.method import WholeState

NAME = method.TensorNetworks.name
ALONE = {(planner, "METHODS"): (method.TensorNetworks(),)}


def rings(n, layers):
    circuit = kl.feature_maps.angle(n)
    for layer in circuit.weights(layers, n, 3):
        for q in range(n):
            circuit.rot(*layer[q], q)
        for q in range(n):
            circuit.cnot(q, (q + 1) % n)
    return circuit


@pytest.mark.parametrize("letters", [1, 3])
@pytest.mark.parametrize("structured", [False, True])
@settings(max_examples=15)
@given(seed=seeds)
def test_values_and_gradients_match_the_naive_simulator(letters, structured, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 7))
    circuit = structured_circuit(rng, n) if structured else random_circuit(rng, n, rng.integers(1, 20))
    readout, rows = [random_observable(rng, n) for _ in range(rng.integers(1, 3))], rng.choice([1, 3, 19])
    with forced(ALONE | {(tensors, "MOST_LETTERS"): letters}):
        check_against_naive(rng, circuit, readout, None, rows, rng.random() < 0.3, 1e-11, special=structured)


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-11), ("single", 1e-5)])
def test_probabilities_match_the_naive_simulator(precision, tolerance):
    rng, backend = np.random.default_rng(0), kl.Simulator(precision=precision)
    with forced(ALONE):
        f, X, W = check_against_naive(rng, rings(6, 2), kl.Probs([4, 1]), backend, 150, False, tolerance)
        assert f(X, W).dtype == np.dtype(precision)


def test_a_readout_may_be_constant_or_see_no_gate():
    with forced(ALONE):
        assert_allclose(kl.compile(kl.Circuit(2).x(0), [kl.Z(0) + 3, kl.X(1), kl.Z(1)])(), [[2, 0, 1]])
        assert_allclose(kl.compile(kl.Circuit(1).rx(1.0, 0), kl.Z(0) @ kl.Z(0))(), 1)


def test_a_shallow_ring_is_planned_only_for_a_long_call_and_matches_the_state_vector():
    rng, circuit = np.random.default_rng(0), rings(16, 4)
    X, W, y = rng.normal(size=(32, 16)), rng.normal(size=circuit.weight_shape), rng.normal(size=32)
    with forced({(planner, "METHODS"): (WholeState(),)}):
        loss, gradient = kl.compile(circuit, kl.Z(0)).loss_and_grad(X, W, y)
    ways = planner_of(f := kl.compile(circuit, kl.Z(0)))
    assert ways.chosen(1)[0].name != NAME and "ways" not in vars(ways.refusals[NAME])
    assert ways.chosen(32, gradient=True)[0].name == NAME
    assert_allclose(f.loss_and_grad(X, W, y)[0], loss, atol=1e-13, rtol=0)
    assert_allclose(f.loss_and_grad(X, W, y)[1], gradient, atol=1e-13, rtol=0)


def test_a_deep_ring_stays_with_the_state_vector():
    ways = planner_of(kl.compile(rings(14, 8), kl.Z(0)))
    assert NAME not in [way.name for way in ways.ranked(10_000, gradient=True)]


def test_a_refusal_names_its_cause():
    started = kl.Circuit(1).amplitudes([0.6, 0.8])
    with forced(ALONE):
        for circuit, readout, cause in [
            (rings(40, 12), kl.Z(0), "No order of contraction"),
            (rings(8, 1), kl.Probs(), "Too many qubits"),
            (started, kl.Z(0), "amplitudes"),
        ]:
            with pytest.raises(kl.LimitError, match=cause):
                kl.compile(circuit, readout)
    with forced(ALONE | {(planning, "MOST_STEPS_EACH"): 9}), pytest.raises(kl.LimitError, match="9 steps"):
        kl.compile(rings(8, 2), kl.Z(0))
    little = {(memory, "memory_limit"): lambda: 1000, (memory, "_ALWAYS_FITS"): 0}
    with forced(ALONE | little), pytest.raises(kl.LimitError, match="tensors of one network would need"):
        kl.compile(rings(8, 2), kl.Z(0))

"""Sizes that only a real GPU can run, against the CPU's engine or a closed form."""

import os

import numpy as np
import pytest
import torch
from random_circuits import random_circuit, random_readout

import ketlearn as kl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-11), ("single", 1e-4)])
@pytest.mark.parametrize(("n", "rows"), [*((n, 70) for n in range(2, 15)), (3, 100_003), (18, 5), (22, 1)])
def test_every_tile_size_matches_the_cpu_and_repeats_bit_for_bit(n, rows, precision, tolerance):
    circuit, rng = kl.feature_maps.angle(n) + kl.ansatze.strongly_entangling(n, 3), np.random.default_rng(n)
    readout = [kl.Z(q) + kl.X(q) @ kl.Y((q + 1) % n) for q in range(n)]
    X, W = rng.normal(size=(rows, n)), rng.normal(size=circuit.weight_shape)
    cotangent = rng.normal(size=(rows, n)) / np.sqrt(rows * n)

    def step(f):
        out, pull = f.vjp(X, W)
        return out, *pull(cotangent)

    f = kl.compile(circuit, readout, kl.Simulator(precision=precision, device="cuda"))
    first, *_, replayed = (step(f) for _ in range(5))
    for found, again, expected in zip(first, replayed, step(kl.compile(circuit, readout)), strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance)
        np.testing.assert_array_equal(found, again)


@pytest.mark.parametrize("seed", range(30))
def test_deep_random_circuits_match_the_cpu(seed):
    rng, n = np.random.default_rng(seed), 8 + seed % 10
    circuit, readout = random_circuit(rng, n, 300, amplitudes=seed % 4 == 0), random_readout(rng, n)
    X, W = rng.normal(size=(3, 3)), rng.normal(size=circuit.n_weights)
    (out, pull), (expected, pull_expected) = (
        kl.compile(circuit, readout, kl.Simulator(device=device)).vjp(X, W) for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(out, expected, atol=1e-11)
    for found, wanted in zip(pull(expected), pull_expected(expected), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-10)


def test_a_state_of_2_to_the_32_numbers():
    """After a ladder of CNOTs, Z on the last qubit is the product of all cosines."""
    if torch.cuda.mem_get_info()[0] < 50e9:
        pytest.skip("it needs 50 GB of GPU memory")
    n, circuit = 31, kl.Circuit(31)
    for q, weight in enumerate(circuit.weights(n)):
        circuit.ry(weight, q)
    for q in range(n - 1):
        circuit.cnot(q, q + 1)
    W = np.linspace(0.1, 0.4, n)
    f = kl.compile(circuit, kl.Z(n - 1), kl.Simulator(precision="single", device="cuda"))
    assert "State vector of 31 qubits" in f.explain()
    out, pull = f.vjp(weights=W, wrt="weights")
    np.testing.assert_allclose(out, [np.cos(W).prod()], atol=1e-4)
    np.testing.assert_allclose(pull([1.0])[1], -np.tan(W) * np.cos(W).prod(), atol=1e-4)


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it takes the whole card")
def test_a_crowded_card_gives_the_same_gradient():
    circuit, rng = kl.feature_maps.angle(22) + kl.ansatze.strongly_entangling(22, 2), np.random.default_rng(0)
    f = kl.compile(circuit, [kl.Z(q) for q in range(22)], kl.Simulator(device="cuda"))
    X, W, y = rng.normal(size=(40, 22)), rng.normal(size=circuit.weight_shape), np.ones((40, 22))
    expected = f.loss_and_grad(X, W, y)[1]
    torch.cuda.empty_cache()
    crowd = torch.empty(torch.cuda.mem_get_info()[0] - 1500 * 2**20, dtype=torch.uint8, device="cuda")
    for _ in range(5):
        f.loss_and_grad(X[:6], W, y[:6])
        np.testing.assert_allclose(f.loss_and_grad(X, W, y)[1], expected, atol=1e-13)
    del crowd
    torch.cuda.empty_cache()

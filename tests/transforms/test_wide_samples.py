"""Shots drawn one by one, against the naive simulator's probabilities and against closed forms."""

import naive
import numpy as np
import pytest
from scipy.stats import chisquare

import ketlearn as kl
from ketlearn.backends import simulator
from ketlearn.simulate import planner
from ketlearn.simulate.mps import sampling
from ketlearn.simulate.mps.method import MatrixProductStates
from ketlearn.simulate.ones.method import FixedOnes
from ketlearn.transforms import shots

SHOTS = kl.Simulator(shots=4000, seed=0)


def generic(circuit, angles):
    for k, angle in enumerate(angles):
        circuit.rx(angle, k % 6).ry(1.0 + k, (k + 1) % 6).cnot(k % 6, (k + 2) % 6)


def hops(circuit, angles):
    circuit.x([1, 4, 5])
    for k, angle in enumerate(angles):
        circuit.givens(angle, k % 6, (k + 2 + k // 6 % 3) % 6).rz(0.4, k % 6)
    circuit.swap(0, 3).x(5)


@pytest.mark.parametrize("repeats", [8, 30])  # bonds from the wiring, and from decompositions
@pytest.mark.parametrize(("method", "add"), [(MatrixProductStates(), generic), (FixedOnes(), hops)])
def test_shots_follow_the_probabilities(monkeypatch, method, add, repeats):
    monkeypatch.setattr(planner, "METHODS", (method,))
    for module in shots, simulator:
        monkeypatch.setattr(module, "MOST_JOINT_QUBITS", 2)
    monkeypatch.setattr(sampling, "CACHED_ENTRIES", 2**12 if repeats == 8 else 2**17)
    circuit, readout, X = kl.Circuit(6), kl.Probs([5, 0, 3, 2]), np.array([[0.8], [2.1]])
    add(circuit, circuit.inputs() * np.linspace(1, 2, repeats))
    f = kl.compile(circuit, readout, SHOTS)
    for bits, counts, chances in zip(
        kl.sample(f, X), kl.counts(f, X), naive.run(circuit, readout, X), strict=True
    ):
        for found in (
            np.bincount(bits @ [8, 4, 2, 1], minlength=16),
            [counts.get(f"{k:04b}", 0) for k in range(16)],
        ):
            possible = chances > 1e-12
            assert chisquare(np.compress(possible, found), 4000 * chances[possible]).pvalue > 1e-3


def cat(n):
    circuit = kl.Circuit(n)
    circuit.ry(circuit.weights(), 0)
    for q in range(n - 1):
        circuit.cnot(q, q + 1)
    return circuit


def test_a_cat_on_1100_qubits():
    """Its outcomes outnumber the largest float."""
    f = kl.compile(cat(1100), kl.Probs(), kl.Simulator(shots=500, seed=0))
    (counts,) = kl.counts(f, None, 1.0)
    assert counts.keys() == {"0" * 1100, "1" * 1100} and sum(counts.values()) == 500
    assert counts["1" * 1100] / 500 == pytest.approx(np.sin(0.5) ** 2, abs=0.06)
    assert "Matrix product states" in f.explain()
    for attempt in f, f.vjp, f.jacobian, lambda X, W: f.loss_and_grad(X, W, 0):
        with pytest.raises(kl.LimitError, match=r"too many to list.*counts\(\)"):
            attempt(None, 1.0)


def test_a_seed_repeats_and_each_call_draws_afresh():
    f, g = (kl.compile(cat(40).h(range(40)), kl.Probs(), SHOTS) for _ in range(2))
    first = kl.sample(f, None, np.pi / 2)
    assert not (first.sum(axis=2) % 2).any()  # a cat has even parity in the X basis
    np.testing.assert_array_equal(first, kl.sample(g, None, np.pi / 2))
    assert (first != kl.sample(f, None, np.pi / 2)).any()


def test_observables_share_their_shots_and_have_gradients(monkeypatch):
    monkeypatch.setattr(shots, "BITS_PER_BLOCK", 2**17)
    readout = [*(kl.Z(q) for q in range(80)), 2 * kl.Z(3) @ kl.Z(70) + 1]
    values, pull = kl.compile(cat(80), readout, SHOTS).vjp(None, 1.0)
    assert np.ptp(values[0, :80]) < 1e-12 and values[0, 80] == pytest.approx(3)
    assert values[0, 0] == pytest.approx(np.cos(1), abs=0.05)
    assert pull(np.eye(1, 81))[1] == pytest.approx(-np.sin(1), abs=0.05)


def test_measurements_and_postselection():
    circuit = cat(40)
    bit = circuit.h(39).measure(39)
    with circuit.when(bit):
        circuit.x(0)
    circuit.measure(20, postselect=1)
    f = kl.compile(circuit, kl.Probs([*range(39), bit]), SHOTS)
    (counts,) = kl.counts(f, None, 1.0)
    assert counts.keys() == {"1" * 39 + "0", "0" + "1" * 39}
    assert sum(counts.values()) / 4000 == pytest.approx(np.sin(0.5) ** 2, abs=0.03)
    assert kl.sample(f, None, 1.0)[0, :, 1:39].all()
    with pytest.raises(kl.KetlearnError, match="kept none of the 4,000 shots"):
        kl.sample(f, None, 0.0)


@pytest.mark.parametrize(
    ("circuit", "readout", "backend", "message"),
    [
        (kl.ansatze.strongly_entangling(40, 12), kl.Probs(), SHOTS, "(?s)40 qubits together.*too entangled"),
        (cat(40), kl.Probs(), kl.Simulator(shots=10, noise=kl.Channel.bit_flip(0.1)), "26 with noise"),
        (cat(40), kl.Probs(), kl.Simulator(shots=10**9), "one by one"),
        (cat(27), [kl.Z(0), kl.Probs()], SHOTS, "27 qubits"),
        (cat(40), kl.Probs(), kl.Simulator(), "would need"),
    ],
)
def test_refusals(circuit, readout, backend, message):
    with pytest.raises(kl.LimitError, match=message):
        kl.compile(circuit, readout, backend)

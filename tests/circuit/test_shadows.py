"""Raw samples and classical shadows, against exact distributions and PennyLane."""

from dataclasses import dataclass
from functools import reduce

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import random_circuit
from scipy.stats import chisquare

import ketlearn as kl
from ketlearn.backends import snapshots

RNG = np.random.default_rng(3)
CIRCUIT = random_circuit(RNG, 4, 30, 2, 3)
X, W = RNG.uniform(0.2, 0.8, (2, 2)), RNG.uniform(0.2, 0.8, 3)
QUBITS = [3, 0, 2]


def test_samples_are_the_counts_in_a_random_order_that_the_seed_repeats():
    f, g, h = (kl.compile(CIRCUIT, kl.Probs(QUBITS), kl.Simulator(shots=4000, seed=5)) for _ in range(3))
    samples = kl.sample(f, X, W)
    assert samples.shape == (2, 4000, 3)
    assert_array_equal(samples, kl.sample(g, X, W))
    assert (samples != kl.sample(f, X, W)).any()
    chances = naive.run(CIRCUIT, kl.Probs(QUBITS), X, W)
    for row, counts, own in zip(samples @ [4, 2, 1], kl.counts(h, X, W), chances, strict=True):
        assert {f"{k:03b}": n for k, n in enumerate(np.bincount(row)) if n} == counts
        assert_allclose(np.bincount(row[:1000], minlength=8) / 1000, own, atol=0.06)
    assert kl.sample(f, X[:0], W).shape == (0, 4000, 3)


def test_samples_need_probabilities_shots_and_room():
    for readout, backend in ((kl.Probs(), None), (kl.Z(0), kl.Simulator(shots=5))):
        with pytest.raises(kl.KetlearnError, match=r"sample\(\) needs"):
            kl.sample(kl.compile(CIRCUIT, readout, backend), X, W)
    with pytest.raises(kl.LimitError, match="The samples"):
        kl.sample(kl.compile(CIRCUIT, kl.Probs(), kl.Simulator(shots=10**14)), X, W)


@dataclass
class Wrapper:
    """It hides that it is a simulator."""

    inner: kl.Simulator

    @property
    def exact(self):
        return self.inner.exact

    def runner(self, circuit, readout):
        return self.inner.runner(circuit, readout)


CHANNEL = kl.Channel.amplitude_damping(0.3)
NOISE = kl.NoiseModel().after(CHANNEL, "sx")


@pytest.mark.parametrize(
    ("backend", "noisy"),
    [
        (None, False),
        (kl.Simulator(shots=1, noise=NOISE), True),
        (Wrapper(kl.Simulator(shots=100, noise=NOISE, seed=0)), True),
        ("a run for each recipe", True),
    ],
)
def test_snapshots_follow_the_born_rule(backend, noisy, monkeypatch):
    if isinstance(backend, str):
        backend = kl.Simulator(noise=NOISE)
        monkeypatch.setattr(snapshots, "MOST_STRING_QUBITS", 0)
    circuit = CIRCUIT.copy(op for op in CIRCUIT.operations if op.name != "sx").sx(range(4))
    shadow = kl.classical_shadow(
        circuit, X, W, snapshots=20_000, qubits=QUBITS, backend=backend, random_state=0
    )
    twin = circuit.copy().channel(CHANNEL, range(4)) if noisy else circuit
    sides = [[(1 + sign * axis(q)) / 2 for axis in (kl.X, kl.Y, kl.Z) for sign in (1, -1)] for q in QUBITS]
    events = [a @ b @ c for a in sides[0] for b in sides[1] for c in sides[2]]
    codes = (2 * shadow.recipes + shadow.bits) @ [36, 6, 1]
    for row, chances in zip(codes, naive_mixed.run(twin, events, X, W) / 27, strict=True):
        assert chisquare(np.bincount(row, minlength=216), 20_000 * chances).pvalue > 1e-3


def test_a_row_takes_one_simulation_and_blocks_do_not_change_it(monkeypatch):
    whole = kl.classical_shadow(CIRCUIT, X, W, snapshots=200, backend=kl.Simulator(shots=1, seed=4))
    monkeypatch.setattr(snapshots, "NUMBERS_PER_BLOCK", 8)
    monkeypatch.delattr(snapshots, "_from_runs")
    assert_array_equal(kl.classical_shadow(CIRCUIT, X, W, snapshots=200, random_state=4).bits, whole.bits)


def test_estimates_converge_and_are_stored(tmp_path):
    kl.save(
        kl.classical_shadow(CIRCUIT, X, W, snapshots=50_000, qubits=QUBITS, random_state=1), tmp_path / "s"
    )
    shadow, readout = kl.load(tmp_path / "s"), [kl.Y(3) @ kl.Projector(1, 0) + 1, kl.X(2)]
    assert_allclose(shadow.expectation(readout, groups=7), naive.run(CIRCUIT, readout, X, W), atol=0.04)
    rho = shadow.density_matrix([2, 3])
    assert_allclose(rho, kl.analysis.reduced_states(CIRCUIT, [2, 3], X, W), atol=0.03)
    vector = np.array([1, 1j, 0, 1]) / np.sqrt(3)
    assert_allclose(shadow.expectation(kl.Fidelity(vector, [2, 3])), vector.conj() @ rho @ vector, atol=1e-12)


def test_estimates_equal_pennylanes():
    qml = pytest.importorskip("pennylane")
    shadow = kl.classical_shadow(CIRCUIT, X, W, snapshots=600, random_state=2)
    ours, theirs = (0.5 * m.X(0) @ m.Y(2) - 2 * m.Z(3) + m.Z(1) @ m.Z(0) for m in (kl, qml))
    for row in range(2):
        peer = qml.ClassicalShadow(shadow.bits[row], shadow.recipes[row])
        for groups in (1, 5, 6):
            assert_allclose(shadow.expectation(ours, groups)[row], peer.expval(theirs, groups), atol=1e-12)
        assert_allclose(shadow.density_matrix(QUBITS)[row], peer.global_snapshots(QUBITS).mean(0), atol=1e-12)


def test_a_wide_state():
    circuit = reduce(lambda c, q: c.cnot(q, q + 1), range(15), kl.Circuit(16).h(0))
    shadow = kl.classical_shadow(circuit, snapshots=3000, random_state=0)
    for bits, recipe in zip(shadow.bits[0], shadow.recipes[0], strict=True):
        assert len(set(bits[recipe == 2])) <= 1
    assert_allclose(shadow.expectation([kl.Z(0) @ kl.Z(15), kl.Z(7)]), [[1, 0]], atol=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.expectation(kl.Z(1)), "Qubit 1 is not in this shadow"),
        (lambda s: s.density_matrix([1]), "Qubit 1 is not in this shadow"),
        (lambda s: s.expectation(kl.Z(0), 11), "too few"),
        (lambda s: s.expectation(kl.State()), "estimates an observable"),
        (lambda s: s.expectation(CIRCUIT.copy().weights() * kl.Z(0)), "symbol"),
        (lambda s: kl.ClassicalShadow(s.bits[0], s.recipes[0]), "shaped"),
        (lambda s: kl.ClassicalShadow(s.recipes, s.bits), "0 or 1"),
        (lambda s: kl.classical_shadow(CIRCUIT, X, W, snapshots=0), "snapshots"),
        (lambda s: kl.classical_shadow(CIRCUIT, X, W, qubits=[]), "at least one"),
        (lambda s: kl.classical_shadow(CIRCUIT, X, W, snapshots=10**13), "would need"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(kl.KetlearnError, match=message):
        call(kl.classical_shadow(CIRCUIT, X, W, snapshots=10, qubits=QUBITS, random_state=0))


def postselecting():
    """Qubit 1 ends equal to the first bit, and qubit 2 in |1>."""
    circuit = kl.Circuit(3)
    circuit.ry(circuit.inputs(), 0).cnot(0, 2).h(1)
    bit = circuit.measure(1)
    circuit.measure(0, postselect=1)
    return circuit, bit


def test_samples_hold_bits_and_only_the_runs_that_are_kept():
    circuit, bit = postselecting()
    f, g = (kl.compile(circuit, kl.Probs([bit, 1, 2]), kl.Simulator(shots=900, seed=0)) for _ in range(2))
    samples, kept = kl.sample(f, [[1.0], [2.5]]), [sum(row.values()) for row in kl.counts(g, [[1.0], [2.5]])]
    assert samples.shape == (2, min(kept), 3)
    assert_allclose(np.array(kept) / 900, np.sin([0.5, 1.25]) ** 2, atol=0.05)
    assert set((samples @ [4, 2, 1]).flat) == {0b001, 0b111}


@pytest.mark.parametrize("backend", [None, Wrapper(kl.Simulator(shots=40, seed=0))])
def test_a_postselected_shadow_has_all_its_snapshots(backend):
    shadow = kl.classical_shadow(postselecting()[0], [[2.0]], snapshots=3000, backend=backend, random_state=0)
    assert shadow.bits[..., 2][shadow.recipes[..., 2] == 2].all()
    assert_allclose(shadow.expectation([kl.Z(2), kl.Z(1), kl.X(1)]), [[-1, 0, 0]], atol=0.12)


def test_a_shadow_estimates_the_fidelity_to_a_circuit():
    bell = kl.Circuit(2).h(0).cnot(0, 1)
    shadow = kl.classical_shadow(bell, snapshots=200, random_state=0)
    by_circuit, by_vector = (kl.Fidelity(state) for state in (bell, np.array([1, 0, 0, 1]) / np.sqrt(2)))
    assert shadow.expectation(by_circuit) == pytest.approx(shadow.expectation(by_vector), abs=1e-12)

"""Circuits that keep the number of ones, against the naive simulator and against free fermions."""

import naive
import numpy as np
import pytest

import ketlearn as kl
from ketlearn.simulate import planner
from ketlearn.simulate.ones import method, runner, sector


@pytest.fixture
def forced(monkeypatch):
    monkeypatch.setattr(planner, "METHODS", (method.FixedOnes(), method.OnesFromRows()))


def hop(circuit, angle, a, b):
    circuit.rxx(angle, a, b).rzz(0.4, a, b).ryy(angle, a, b)


GATES = [
    lambda c, t, q: c.givens(t, *q[:2]),
    lambda c, t, q: c.double_excitation(t, *q[:4]),
    lambda c, t, q: hop(c, t, *q[:2]),
    lambda c, t, q: c.rxx(t, *q[:2]).rxx(2 * t, *q[2:4]).ryy(t + t, *q[2:4]).ryy(t, *q[:2]),
    lambda c, t, q: c.swap(*q[:2]).iswap(*q[1:3]).cswap(*q[2:5]),
    lambda c, t, q: c.rz(t, q[0]).cphase(t, *q[1:3]).crz(t, *q[2:4]).cz(q[0], q[4]).s(q[1]).t(q[2]),
    lambda c, t, q: c.evolve(kl.X(q[0]) @ kl.Z(q[2]) @ kl.X(q[1]) + kl.Y(q[0]) @ kl.Z(q[2]) @ kl.Y(q[1]), t),
    lambda c, t, q: c.cnot(q[0], q[1]).cry(t, q[1], q[0]).cnot(q[0], q[1]),
    lambda c, t, q: c.x(q[4]).add("givens", [t], q[:2], controls=q[3:5]).x(q[4]),
    lambda c, t, q: c.h(q[0]).cnot(q[0], q[1]).ry(t, q[:2]).cnot(q[0], q[1]).h(q[0]),
    lambda c, t, q: c.diagonal([t, 0.3, -t, 1.0], q[:2]),
]
OBSERVABLES = [
    kl.Z(0),
    0.5 * kl.X(1) @ kl.X(4) + kl.Y(1) @ kl.Y(4) - kl.Z(2) @ kl.Z(3) + 2,
    kl.X(0) @ kl.Y(2) @ kl.Z(5) + kl.X(0) @ kl.X(1) @ kl.Y(3) @ kl.X(5),
    kl.Projector([1, 0], [3, 1]) @ kl.X(0) @ kl.X(2) + kl.Projector([0, 1], [4, 5]),
]


def add_gates(circuit, x, rng):
    w = circuit.weights(6)
    angles = [*w, x[0], w[0] * x[1] - 0.2, np.sin(w[1]) * 3, 0.7]
    for q in range(5):
        circuit.givens(angles[q], q, q + 1)
    for k in [*rng.permutation(len(GATES)), 0, 0]:
        GATES[k](circuit, angles[rng.integers(len(angles))], rng.permutation(6).tolist())
    return circuit


def check(circuit, readout, X, rng, per_row=False):
    f, W = kl.compile(circuit, readout), rng.normal(size=(len(X), 6) if per_row else 6)

    def twin(X, W):
        return np.array([naive.read(circuit, readout, x, W[k] if per_row else W) for k, x in enumerate(X)])

    values, pull = f.vjp(X, W, per_row=per_row)
    np.testing.assert_allclose(values, twin(X, W), atol=1e-12)
    cotangent, dX, dW = (rng.normal(size=each.shape) for each in (values, X, W))
    slope = naive.slope(lambda t: np.sum(cotangent * twin(X + t * dX, W + t * dW)), 0.0, 1.0, 5e-4)
    for _ in range(2):  # the second has no kept states
        by_inputs, by_weights = pull(cotangent)
        assert np.sum(by_inputs * dX) + np.sum(by_weights * dW) == pytest.approx(slope, abs=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits(forced, monkeypatch, seed):
    monkeypatch.setattr(sector, "WORK_PER_CALL", 100)
    monkeypatch.setattr(sector, "MOST_PRUNED_ENTRIES", [60, 10**6][seed // 3])
    rng, circuit = np.random.default_rng(seed), kl.Circuit(6)
    circuit.y(5).x(rng.permutation(5)[: seed % 5].tolist())
    add_gates(circuit, circuit.inputs(2), rng)
    readout = kl.Probs([4, 0, 2]) if seed % 3 == 0 else [*OBSERVABLES, kl.X(3)]
    check(circuit, readout, rng.normal(size=([1, 9][seed % 2], 2)), rng, per_row=seed == 5)


def test_features_set_the_ones(forced):
    rng, circuit = np.random.default_rng(0), kl.feature_maps.basis(6)
    add_gates(circuit, circuit.inputs(2, name="z"), rng)
    X = np.hstack([np.tri(7, 6, -1)[[0, 2, 2, 2, 2, 3, 6]], rng.normal(size=(7, 2))])
    X[:, :6] = rng.permuted(X[:, :6], axis=1)
    check(circuit, OBSERVABLES, X, rng)
    with pytest.raises(kl.LimitError, match="must be 0 or 1"):
        kl.compile(circuit, kl.Z(0))(X / 2, np.ones(6))


def test_rows_that_are_not_bits_go_to_another_method():
    circuit = kl.feature_maps.basis(12)
    for k in range(60):
        circuit.givens(0.3 + k, k % 12, (k + 5) % 12)
    f, X = kl.compile(circuit, kl.Z(0)), np.tile(np.eye(12)[:2], (40, 1))
    assert "Each row of bits" in f.explain()
    for rows in X, X / 3:
        np.testing.assert_allclose(f(rows)[:2], naive.run(circuit, kl.Z(0), rows[:2]), atol=1e-12)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda c, w: c.rxx(w[0], 0, 1).ryy(w[1], 0, 1),
        lambda c, w: c.rxx(w[0], 0, 1).ryy(-w[0], 0, 1),
        lambda c, w: c.rxx(0.3, 0, 1).ryy(0.3 + 1e-9, 0, 1),
        lambda c, w: c.rxx(w[0], 0, 1).rz(0.2, 1).ryy(w[0], 0, 1),
        lambda c, w: c.rxx(np.sin(w[0]), 0, 1).ryy(np.cos(w[0]), 0, 1),
        lambda c, w: c.x(1).givens(w[0], 0, 1),
        lambda c, w: c.cnot(0, 2).givens(w[0], 1, 0),
        lambda c, w: c.ry(w[0], 0),
        lambda c, w: c.h(0),
    ],
)
def test_other_circuits_are_refused(forced, spoil):
    circuit = kl.Circuit(3).x(0).givens(0.4, 0, 1).givens(0.5, 1, 2)
    with pytest.raises(kl.LimitError, match="change the number of ones"):
        kl.compile(spoil(circuit, circuit.weights(2)), kl.Probs())


def test_free_fermions_on_150_qubits(monkeypatch):
    """Between neighbours, Givens rotations move each one as if it were alone."""
    n, rng, circuit = 150, np.random.default_rng(0), kl.Circuit(150).x([40, 100])
    pairs = [(q, q + 1) for layer in range(70) for q in range(layer % 2, n - 1, 2)]
    for angle, pair in zip(circuit.weights(len(pairs)), pairs, strict=True):
        circuit.givens(angle, *pair)

    def twin(W):
        orbitals = np.eye(n)[:, [40, 100]]
        for c, s, (a, b) in zip(np.cos(W / 2), np.sin(W / 2), pairs, strict=True):
            orbitals[[a, b]] = np.array([[c, s], [-s, c]]) @ orbitals[[a, b]]
        return 1 - 2 * (orbitals**2).sum(axis=1)

    f, W = kl.compile(circuit, [kl.Z(q) for q in range(n)]), rng.uniform(2, 3, len(pairs))
    assert "11,175 amplitudes" in f.explain()
    values, pull = f.vjp(None, W)
    np.testing.assert_allclose(values[0], twin(W), atol=1e-12)
    cotangent, direction = rng.normal(size=n), rng.normal(size=W.shape)
    slope = naive.slope(lambda W: cotangent @ twin(W), W, direction, 2e-4)
    assert pull(cotangent[None])[1] @ direction == pytest.approx(slope, abs=1e-7)


def test_bits_do_not_depend_on_threads(forced, monkeypatch):
    monkeypatch.setattr(runner, "STATES_PER_TASK", 1)
    rng, circuit = np.random.default_rng(1), kl.Circuit(6).x([0, 3])
    f = kl.compile(add_gates(circuit, circuit.inputs(2), rng), OBSERVABLES[1])
    arguments, results = (rng.normal(size=(70, 2)), rng.normal(size=6), rng.normal(size=70)), []
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(np.hstack(f.loss_and_grad(*arguments)))
    np.testing.assert_array_equal(*results)


def test_too_many_ones_are_refused_with_their_size(forced):
    circuit = kl.Circuit(60).x(range(30))
    for q in range(59):
        circuit.givens(0.3, q, q + 1)
    with pytest.raises(kl.LimitError, match="30 ones among 60 qubits would need"):
        kl.compile(circuit, kl.Z(59))

"""Random circuits that each hold every kind of operation, with every kind of readout, by each method."""

from contextlib import nullcontext
from functools import cache, reduce
from types import SimpleNamespace

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.simulate import planner
from ketlearn.simulate.mps import method as chains

N = 3
KRAUS = unitary_group.rvs(8, random_state=0)[:, :4].reshape(2, 4, 4)
PHASES = np.linspace(-1, 2, 8) ** 2


def ising(lib, s, field):
    return field * lib.X(s.q[0]) + 0.7 * lib.Z(s.q[0]) @ lib.Z(s.q[1]) - 0.4 * lib.Y(s.q[1]) @ lib.X(s.q[2])


def evolved(qml, s, field, time):
    """As a matrix, since `default.mixed` takes no evolution."""
    with qml.QueuingManager.stop_recording():
        matrix = qml.matrix(qml.evolve(ising(qml, s, field), time), s.q)
    return qml.QubitUnitary(matrix, s.q)


def phased(s):
    return s.matrix[:, ::-1] * np.array([np.exp(1j * k * s.angle) for k in range(8)])


def strength(s):
    return 0.4 + 0.3 * np.sin(s.angle)


# Each step as ketlearn writes it, and as PennyLane does.
ROTATIONS = [
    (lambda c, s: c.unitary(s.matrix, s.q), lambda p, s: p.QubitUnitary(s.matrix, s.q)),
    (
        lambda c, s: c.diagonal(PHASES * s.angle, s.q),
        lambda p, s: p.DiagonalQubitUnitary(np.exp(1j * PHASES * s.angle), s.q),
    ),
    (lambda c, s: c.evolve(ising(kl, s, 0.9), s.angle), lambda p, s: evolved(p, s, 0.9, s.angle)),
    (lambda c, s: c.givens(s.angle, *s.q[:2]), lambda p, s: p.SingleExcitation(s.angle, s.q[:2])),
    (
        lambda c, s: c.add("ry", [s.angle], s.q[0], s.q[1:]),
        lambda p, s: p.ctrl(p.RY(s.angle, s.q[0]), s.q[1:]),
    ),
]
MATRICES = [
    (lambda c, s: c.unitary(phased(s), s.q), lambda p, s: p.QubitUnitary(phased(s), s.q)),
    (lambda c, s: c.evolve(ising(kl, s, s.angle), 0.8), lambda p, s: evolved(p, s, s.angle, 0.8)),
    (lambda c, s: c.trained_unitary(s.q[:2]), None),
    (lambda c, s: c.input_unitary(s.q[0]), None),
]
CHANNELS = [
    (
        lambda c, s: c.channel(kl.Channel.amplitude_damping(strength(s)), s.q[0]),
        lambda p, s: p.AmplitudeDamping(strength(s), s.q[0]),
    ),
    (
        lambda c, s: c.channel(kl.Channel.kraus(KRAUS), s.q[:2]),
        lambda p, s: p.QubitChannel([*KRAUS], s.q[:2]),
    ),
]
MEASURE = (lambda c, s: c.measure(s.q[0]), lambda p, s: p.measure(s.q[0]))
RESET = (lambda c, s: c.measure(s.q[0], reset=True), lambda p, s: p.measure(s.q[0], reset=True))
POSTSELECT = (lambda c, s: c.measure(s.q[0], postselect=1), lambda p, s: p.measure(s.q[0], postselect=1))
CONDITIONS = [lambda a, b: a, lambda a, b: ~b, lambda a, b: a ^ b, lambda a, b: a | ~b, None, None]


def script(seed, steps, x, w, steerable=(*ROTATIONS, *MATRICES, *CHANNELS)):
    """The steps in a random order among measurements, each with its qubits, angle, matrix and condition."""
    rng = np.random.default_rng(seed)
    first, *shuffled = (steps[k] for k in rng.permutation(len(steps)))
    for k, step in enumerate([ROTATIONS[0], MEASURE, ROTATIONS[2], RESET, ROTATIONS[0], first, *shuffled]):
        i, j = rng.integers(2, size=2)
        steered = k > 4 and step in steerable
        yield (
            step,
            SimpleNamespace(
                q=rng.permutation(N).tolist(),
                angle=[x[i], w[j], x[i] * w[j] / 2][rng.integers(3)],
                matrix=unitary_group.rvs(8, random_state=rng),
                condition=CONDITIONS[rng.integers(len(CONDITIONS))] if steered else None,
            ),
        )


def built(seed, steps, **options):
    c = kl.Circuit(N)
    x, w = c.inputs(2), c.weights(2)
    for (add, _), s in script(seed, steps, x, w, **options):
        with c.when(s.condition(*c.bits[:2])) if s.condition else nullcontext():
            add(c, s)
    return c, x, w


def on_all(*factors):
    return reduce(np.kron, [naive.PAULI.get(each) if isinstance(each, str) else each for each in factors])


PHI = unitary_group.rvs(4, random_state=1)[0]


def columns(c, x, w):
    a, b = c.bits[:2]
    energy = w[0] * kl.X(0) @ kl.Y(2) + kl.Z(0)
    return [
        energy @ energy + x[1] * energy,
        kl.Fidelity(PHI, [1, 2]),
        kl.Z(a) @ kl.X(1),
        a ^ b,
        kl.Probs([b, 0]),
    ]


def twin(c, x, w):
    """What `columns` and `DensityMatrix([2, 0])` give, from their definitions."""
    states = {bits: rho.reshape(2**N, -1) for bits, rho in naive_mixed.records(c, x, w).items()}
    kept = sum(map(np.trace, states.values())).real

    def mean(matrix, of_bits=lambda a, b: 1):
        return sum(of_bits(*bits[:2]) * np.trace(matrix @ rho) for bits, rho in states.items()) / kept

    energy, units = w[0] * on_all(*"XIY") + on_all(*"ZII"), np.eye(4).reshape(2, 2, 2, 2)
    values = [
        mean(energy @ energy + x[1] * energy),
        mean(on_all("I", np.outer(PHI, PHI.conj()))),
        mean(on_all(*"IXI"), lambda a, b: 1 - 2 * a),
        mean(on_all(*"III"), lambda a, b: a ^ b),
        *(mean(on_all(units[q, q], *"II"), lambda a, b, m=m: b == m) for m, q in np.ndindex(2, 2)),
    ]
    entries = [mean(on_all(units[k, j], "I", units[h, i])) for i, j, h, k in np.ndindex(2, 2, 2, 2)]
    return np.array(values + entries)


@cache
def case(seed, channels, matrices):
    """A circuit, a row, a direction, and the twin's values and slopes along it."""
    c, x, w = built(
        seed, [*ROTATIONS, *MATRICES * matrices, *CHANNELS * channels, *[POSTSELECT] * (seed % 2)]
    )
    rng = np.random.default_rng(seed)
    (X, u), (W, v) = rng.normal(size=(2, 1, c.n_inputs)), rng.normal(size=(2, c.n_weights)) / 2
    if matrices:  # the row's own matrix, and a direction in which it stays unitary
        own, other = unitary_group.rvs(2, size=2, random_state=rng)
        X[0, 2:], u[0, 2:] = (each.ravel().view(float) for each in (own, own @ (other - other.conj().T) / 4))

    def expected(t):
        return twin(c, (X + t * u)[0], W + t * v)

    return c, columns(c, x, w), X, W, u, v, expected(0), naive.slope(expected, 0.0, 1.0, 5e-4)


def check(seed, channels, matrices):
    c, readout, X, W, u, v, values, slopes = case(seed, channels, matrices)
    for own, places in (readout, slice(8)), (kl.DensityMatrix([2, 0]), slice(8, None)):
        f = kl.compile(c, own)
        out, pull = f.vjp(X, W)
        assert_allclose(out.ravel(), values[places], atol=1e-10, rtol=0)
        cotangent = np.cos(np.arange(out.size)).reshape(out.shape) * (np.exp(1j) if f.dtype is complex else 1)
        dX, dW = pull(cotangent)
        assert_allclose(np.vdot(dX, u) + dW @ v, np.vdot(cotangent, slopes[places]).real, atol=1e-10, rtol=0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("name", "channels", "matrices"),
    [
        ("a chain of segments", True, True),
        ("a chain of segments", False, True),
        ("density matrices", True, False),
        ("one state vector", False, False),
        ("separate light cones", False, False),
        ("matrix product states", False, False),
    ],
)
def test_each_method_agrees_with_the_twin(name, channels, matrices, seed):
    (method,) = (each for each in planner.METHODS if each.name == name)
    with forced({(planner, "METHODS"): (method,), (chains, "LEAST_UNREAD_BITS"): 0}):
        check(seed, channels, matrices)


@pytest.mark.parametrize("seed", range(4))
def test_the_planner_agrees_with_the_twin(seed):
    check(seed, True, True)


@pytest.mark.parametrize(
    ("device", "more", "seed"),
    [("default.qubit", [], 0), ("default.qubit", [POSTSELECT], 1), ("default.mixed", CHANNELS, 2)],
)
def test_pennylane_agrees(device, more, seed):
    qml = pytest.importorskip("pennylane")
    steps, options = [*ROTATIONS, *MATRICES[:2], *more], {"steerable": ROTATIONS + MATRICES}

    @qml.qnode(qml.device(device, wires=N + 3), mcm_method="deferred")
    def peer(x, w):
        bits = []
        for (_, add), s in script(seed, steps, x, w, **options):
            if s.condition:
                qml.cond(s.condition(*bits[:2]), lambda add=add, s=s: add(qml, s) and None)()
            elif isinstance(made := add(qml, s), qml.ops.MeasurementValue):
                bits.append(made)
        return qml.expval(w[0] * qml.X(0) @ qml.Y(2)), qml.expval(bits[0] ^ bits[1]), qml.probs([1, 0])

    c, _, w = built(seed, steps, **options)
    f = kl.compile(c, [w[0] * kl.X(0) @ kl.Y(2), c.bits[0] ^ c.bits[1], kl.Probs([1, 0])])
    x, w, v = np.random.default_rng(seed).normal(size=(3, 2))
    assert_allclose(f([x], w)[0], np.hstack(peer(x, w)), atol=1e-10, rtol=0)
    slope = naive.slope(lambda weights: np.hstack(peer(x, weights)), w, v, 5e-4)
    assert_allclose(f.jacobian([x], w)[0] @ v, slope, atol=1e-10, rtol=0)

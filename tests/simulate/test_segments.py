"""Dense gates, evolutions and branches, by each way that the method has, against the naive twins."""

from contextlib import nullcontext

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced, random_angle, random_circuit, random_observable
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.readouts import resolve
from ketlearn.simulate.request import Request
from ketlearn.simulate.segments import chain, renewal, runner

PAULIS = kl.X, kl.Y, kl.Z


def hamiltonian(rng, qubits, share):
    total = share() * kl.X(qubits[0])
    for q, r in zip(qubits, np.roll(qubits, 1), strict=True):
        other = PAULIS[rng.integers(3)](r) if r != q else kl.Z(q)
        total = total + share() * (PAULIS[rng.integers(3)](q) @ other if r != q else other)
    return total + share() * kl.Z(qubits[0])


def add_dense(rng, c, x, w):
    """One dense operation, sometimes under controls."""
    order, width = rng.permutation(c.n_qubits), rng.integers(1, min(c.n_qubits, 4) + 1)
    part, qubits, kind = kl.Circuit(width), range(width), rng.integers(8)
    pools = part.inputs(len(x)), part.weights(len(w))
    angle = lambda: random_angle(rng, *pools)  # noqa: E731
    matrix = unitary_group.rvs(2**width, random_state=rng)
    if kind == 0:
        part.unitary(matrix, qubits)
    elif kind == 1:
        part.unitary(matrix * np.array([np.exp(1j * angle()) for _ in matrix], object), qubits)
    elif kind == 2:
        part.diagonal([angle() for _ in matrix], qubits)
    elif kind == 3:
        part.evolve(matrix + matrix.conj().T, angle(), qubits)
    elif kind == 4:
        part.evolve(hamiltonian(rng, qubits, rng.normal), angle())
    elif kind == 5:
        part.evolve(hamiltonian(rng, qubits, lambda: angle() / 4), angle() / 4)
    elif kind == 6:
        part.evolve(hamiltonian(rng, qubits, lambda: pools[1][rng.integers(len(w))]), 0.7)
    else:
        part.add("trained_unitary", [pools[1][k] for k in rng.integers(len(w), size=4**width)], qubits)
    c.append(part, order[:width], x, w, order[width : width + 2] if rng.random() < 0.25 else ())


def add_dynamic(rng, c, x, w, channels):
    q, kind = rng.integers(c.n_qubits), rng.integers(5 if channels else 3)
    if kind < 2 and c.n_bits < 4:
        c.measure(q, reset=rng.random() < 0.4)
    elif kind < 3:
        c.reset(q)
    elif kind == 3:
        family = rng.choice(["depolarizing", "amplitude_damping", "phase_damping", "bit_flip"])
        c.channel(getattr(kl.Channel, family)(0.4 + 0.3 * np.sin(x[0] * w[1])), q)
    else:
        c.channel(
            kl.Channel.kraus(unitary_group.rvs(8, random_state=rng)[:, :4].reshape(2, 4, 4)),
            [q, q - 1 if q else 1],
        )


def circuit_of(rng, n, dynamic=False, channels=False):
    c = random_circuit(rng, n, 4, amplitudes=rng.random() < 0.2)
    x, w = c._symbols("input", 0, 3), c._symbols("weight", 0, 5)
    for _ in range(rng.integers(3, 10)):
        a, b = (c.bits[k] for k in rng.integers(c.n_bits, size=2)) if c.n_bits else (None, None)
        steered = c.n_bits and rng.random() < 0.4
        with c.when([a, ~a, a ^ b, a | ~b][rng.integers(4)]) if steered else nullcontext():
            if dynamic and rng.random() < 0.5:
                add_dynamic(rng, c, x, w, channels)
            elif rng.random() < 0.5:
                add_dense(rng, c, x, w)
            else:
                c.append(random_circuit(rng, n, 3), inputs=x if rng.random() < 0.5 else w[:3], weights=w)
    return c


def readout_of(rng, c):
    n, bits = c.n_qubits, c.bits
    wires = [[*range(n), *bits][k] for k in rng.permutation(n + len(bits))[: rng.integers(1, 4)]]
    choices = [
        kl.Probs(wires),
        [random_observable(rng, n), *map(kl.Z, bits), kl.Projector([1] * len(wires), wires)],
        [kl.Projector([1, 0][: len(bits)], bits[:2]) @ each for each in (random_observable(rng, n), kl.Z(0))],
    ]
    return choices[rng.integers(3)]


def check_each_way(rng, c, readout, twin=naive_mixed, request=None, **options):
    request = request or Request(c, resolve(readout, c)[0])
    X, u = rng.normal(size=(2, 3, c.n_inputs))
    for per_row in False, True:
        W, v = rng.normal(size=(2, *[3] * per_row, c.n_weights))

        def expected(t, W=W, v=v):
            sets = np.broadcast_to(W + t * v, (3, c.n_weights))
            return np.array(
                [twin.read(c, readout, *row, **options) for row in zip(X + t * u, sets, strict=True)]
            )

        values = expected(0).reshape(3, -1)
        cotangent = rng.normal(size=values.shape) * (np.exp(1j) if values.dtype.kind == "c" else 1)
        slope = naive.slope(lambda t, weigh=cotangent: np.vdot(weigh, expected(t)).real, 0.0, 1.0, 3e-4)
        ways = runner.ways(request)
        for way in (way for way in ways if not (per_row and way.shares_weights)):
            found, pull = way.vjp(X, W, ON_INPUTS | ON_WEIGHTS)
            assert_allclose(found, values, atol=1e-11, err_msg=way.name)
            by_inputs, by_weights = pull(cotangent)
            assert_allclose(
                np.sum(by_inputs * u) + np.sum(by_weights * v), slope, atol=1e-9, rtol=1e-9, err_msg=way.name
            )
            assert_allclose(way.vjp(X, W, ON_INPUTS)[1](cotangent)[0], by_inputs, atol=1e-11)
            assert_allclose(way.vjp(X, W, ON_WEIGHTS)[1](cotangent)[1], by_weights, atol=1e-11)
            assert way.explain()
    return ways


def varied(seed):
    """Now and then, evolutions take the series and gradients keep few states."""
    series = {(chain, "MOST_DIAGONALISED_QUBITS"): 2, (chain, "MOST_VARYING_QUBITS"): 2}
    return forced([{}, series, {(runner, "MOST_KEPT_BYTES"): 0}][seed % 3])


@pytest.mark.parametrize("seed", range(12))
def test_dense_circuits(seed):
    rng = np.random.default_rng(seed)
    c = circuit_of(rng, rng.integers(2, 6))
    with varied(seed):
        check_each_way(rng, c, kl.State() if seed % 2 else readout_of(rng, c), naive)


@pytest.mark.parametrize("seed", range(12))
def test_dynamic_circuits(seed):
    rng = np.random.default_rng(seed)
    c = circuit_of(rng, rng.integers(2, 5), True, seed % 4 == 0)
    with varied(seed):
        check_each_way(rng, c, readout_of(rng, c))


def test_readout_errors_reach_measurements_and_their_feedback():
    rng, c = np.random.default_rng(0), kl.Circuit(3)
    x, w = c.inputs(3), c.weights(3)
    c.ry(x, range(3)).unitary(unitary_group.rvs(8, random_state=0), range(3))
    with c.when(c.measure(0)):
        c.rx(w, range(3))
    c.measure([1, 2])
    readout = [kl.Z(c.bits[1]), kl.Projector([1, 0], c.bits[::2])]
    request = Request(c, tuple(readout), channels={}, misreads=dict.fromkeys(range(3), (0.1, 0.2)))
    check_each_way(rng, c, readout, request=request, misread=(0.1, 0.2))


@pytest.mark.parametrize("n, fresh, trained", [(2, 1, True), (5, 1, False), (4, 2, True)])
def test_rounds_of_a_recurrent_circuit(n, fresh, trained):
    rng, c = np.random.default_rng(n), kl.Circuit(n)
    energy, w = hamiltonian(rng, range(n), rng.normal), c.weights(5, n)
    for t, x in enumerate(c.inputs(5, fresh)):
        c.ry(x * w[t, 0], range(fresh)).evolve(energy, 0.9).rx(w[t % 2] if trained else 0.3, range(n))
        c.measure(range(fresh), reset=True) if t in (1, 3) else c.reset(range(fresh) if t < 4 else [])
    readout = [*map(kl.Z, c.bits), kl.X(n - 1), kl.Y(0) @ kl.Z(1)]
    with forced({(renewal, "CYCLES_PER_CALL"): 1} if fresh == 2 else {}):
        ways = check_each_way(rng, c, readout)
    assert any(
        isinstance(link, renewal.Renewal) and len(link.order) > 1 for way in ways for link in way.links
    )


def test_many_controls_and_a_wide_projector():
    rng, c = np.random.default_rng(0), kl.Circuit(7)
    x, w = c.inputs(7), c.weights(3)
    c.ry(x + 2, range(7)).add("u3", w, 3, [0, 1, 2, 4, 5, 6]).add("gphase", w[:1], (), range(7)).h(range(7))
    check_each_way(
        rng, c, [kl.Projector([0] * 7, range(7)), kl.Projector([0] * 5, range(5)) @ kl.X(6)], naive
    )


def test_declared_matrices():
    rng, c = np.random.default_rng(0), kl.Circuit(3).h(range(3)).input_unitary([2, 0]).trained_unitary([1, 2])
    X = unitary_group.rvs(4, size=5, random_state=0).reshape(5, -1).view(float)
    W, v = rng.normal(size=(2, 16))
    f, u = kl.compile(c, kl.State()), rng.normal(size=X.shape)
    found, pull = f.vjp(X, W)
    assert_allclose(found, naive.run(c, kl.State(), X, W), atol=1e-13)
    by_inputs, by_weights = pull(cotangent := rng.normal(size=(5, 8)) * np.exp(1j))
    slope = naive.slope(
        lambda t: np.vdot(cotangent, naive.run(c, kl.State(), X + t * u, W + t * v)).real, 0.0, 1.0
    )
    assert_allclose(np.sum(by_inputs * u) + by_weights @ v, slope, atol=1e-10)
    X[3, 0] += 0.01
    with pytest.raises(kl.KetlearnError, match=r"row 3.*not unitary"):
        f(X, W)


def test_a_wide_tree_of_trained_gates_keeps_few_qubits():
    c = kl.Circuit(64)
    c.ry(c.inputs(64), range(64))
    for level in range(6):
        for q in range(0, 64, 2 << level):
            c.trained_unitary([q, q + (1 << level)])
    X, W = np.random.default_rng(0).normal(size=(2, 64)), np.zeros((63, 4, 4))
    W[:, 2:, 2:] = np.pi / 2 * np.array([[1, -1], [-1, 1]])  # CNOT, which leaves Z on its control alone
    assert_allclose(kl.compile(c, kl.Z(0))(X, W.ravel()), np.cos(X[:, 0]), atol=1e-12)


def test_an_evolution_of_many_qubits_agrees_with_scipy():
    from scipy.sparse import csr_array, kron
    from scipy.sparse.linalg import expm_multiply

    n, c = 11, kl.Circuit(11)
    c.evolve(sum(kl.Z(q) @ kl.Z(q + 1) for q in range(n - 1)) + sum(0.7 * kl.Y(q) for q in range(n)), 6.0)

    def on(q, matrix):
        return kron(kron(csr_array(np.eye(2**q)), matrix), csr_array(np.eye(2**n // len(matrix) >> q)))

    pairs = sum(on(q, np.diag([1, -1, -1, 1])) for q in range(n - 1))
    energy = pairs + 0.7 * sum(on(q, naive.PAULI["Y"]) for q in range(n))
    assert_allclose(
        kl.compile(c, kl.State())()[0], expm_multiply(-6j * energy, np.eye(1, 2**n)[0]), atol=1e-12
    )

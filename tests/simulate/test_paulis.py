"""Pauli propagation against the naive simulators, closed forms and state vectors."""

import os
import signal
import threading

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import check_against_naive, forced, planner_of, random_circuit, random_observable
from scipy.linalg import expm

import ketlearn as kl
from ketlearn.simulate import planner
from ketlearn.simulate.paulis import graph, runner
from ketlearn.simulate.paulis import method as paulis
from ketlearn.simulate.paulis.program import Program
from ketlearn.simulate.request import Request

ALONE = {(planner, "METHODS"): (paulis.PauliPropagation(),)}
SHORT_CALLS = {(graph, "WORK_PER_CALL"): 5, (graph, "WORK_PER_TASK"): 1}
TRUNCATED = ALONE | {(paulis, "EXACT_SLOTS"): 64}
CROWDED = TRUNCATED | {(runner, "FEWEST_SLOTS"): 64}


@pytest.mark.parametrize("seed", range(24))
def test_random_circuits_are_exact(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(1, 6))
    circuit = random_circuit(rng, n, int(rng.integers(0, 25)))
    readout = kl.Probs([n - 1]) if seed % 5 == 0 else [random_observable(rng, n) for _ in range(2)]
    with forced(ALONE | (SHORT_CALLS if seed % 2 else {})):
        check_against_naive(rng, circuit, readout, None, [1, 3, 11][seed % 3], seed % 4 == 0, 1e-11)


def assert_agree(f, g, X, W, atol):
    (out, pull), (expected, pull_expected) = f.vjp(X, W), g.vjp(X, W)
    cotangent = np.random.default_rng(0).normal(size=out.shape) / np.sqrt(out.size)
    for found, wanted in zip((out, *pull(cotangent)), (expected, *pull_expected(cotangent)), strict=True):
        assert_allclose(found, wanted, atol=atol, rtol=0)


def dense_channel(rng, width):
    side = 2**width
    isometry = np.linalg.qr(rng.normal(size=(2 * side, side)) + 1j * rng.normal(size=(2 * side, side)))[0]
    return kl.Channel.kraus(isometry.reshape(2, side, side))


@pytest.mark.parametrize("seed", range(8))
def test_noise_and_readout_error_match_density_matrices(seed):
    rng = np.random.default_rng(seed)
    circuit, readout = random_circuit(rng, 4, 14, controls=False), [random_observable(rng, 4), kl.Z(1)]
    one = [kl.Channel.amplitude_damping(0.2), kl.Channel.amplitude_damping(1), dense_channel(rng, 1)][
        seed % 3
    ]
    two = dense_channel(rng, 2) if seed % 2 else kl.Channel.depolarizing(0.1, 2)
    model = kl.NoiseModel().after(one, qubits=[0, 2]).after(two).with_readout_error(0.03, 0.1)
    with forced(ALONE | (SHORT_CALLS if seed < 4 else {})):
        f = kl.compile(circuit, readout, kl.Simulator(noise=model))
    X, W = rng.normal(size=(1 + 9 * (seed % 2), 3)), rng.normal(size=5)
    assert_agree(f, kl.compile(circuit, readout, kl.Simulator(noise=model)), X, W, 1e-11)


@pytest.mark.parametrize("device", ["FakeManilaV2", "FakeSherbrooke"])
def test_a_devices_own_gates_cost_no_turns(device):
    fakes = pytest.importorskip("qiskit_ibm_runtime.fake_provider")
    backend = kl.Simulator(noise=kl.NoiseModel.from_qiskit(getattr(fakes, device)(), qubits=[0, 1, 2]))
    circuit = kl.feature_maps.angle(3, "Y")
    w = circuit.weights(3)
    circuit.rzz(w[0], 0, 1).rzz(w[1], 1, 2).rx(w[2], 1)
    with forced(ALONE):
        f = kl.compile(circuit, kl.Z(1), backend)
    assert len(planner_of(f).executables[0].program.waves) == 3
    assert_agree(f, kl.compile(circuit, kl.Z(1), backend), [[0.3, 1.0, 2.0]], [0.5, 0.7, 0.9], 1e-11)


def test_resets_measurements_and_channels():
    c = kl.Circuit(3)
    x, w = c.inputs(2), c.weights(4)
    c.ry(x[0], 0).ry(x[1], 1).rxx(w[0], 0, 1).cry(w[1], 1, 2)
    c.measure(0)
    c.reset(1)
    c.rx(w[2], 0).cnot(0, 1).channel(kl.Channel.amplitude_damping(0.3), [1])
    with c.when(bit := c.measure(2)):
        c.ry(w[3], 1)
    readout, X, W = [kl.Y(0), kl.X(1) @ kl.Z(0), kl.Z(bit)], np.array([[0.4, 1.1]]), np.arange(1, 5) / 3
    with forced(ALONE):
        out, pull = kl.compile(c, readout).vjp(X, W)
    assert_allclose(out, naive_mixed.run(c, readout, X, W), atol=1e-13)
    slope = naive.slope(lambda w: naive_mixed.run(c, readout, X, w).sum(), W, W[::-1])
    assert_allclose(pull(np.ones((1, 3)))[1] @ W[::-1], slope, atol=1e-9)


def test_free_fermions_are_exact_with_no_option():
    """Z and XX turns rotate neighbouring Majorana operators, and so their covariance."""
    n, rng = 40, np.random.default_rng(0)
    circuit, W = kl.Circuit(n), rng.normal(size=(30, 2 * n - 1))
    covariance = np.kron(np.eye(n), [[0, 1], [-1, 0]])
    for symbols, values in zip(circuit.weights(*W.shape), W, strict=True):
        for q in range(n - 1):
            circuit.rxx(symbols[2 * q + 1], q, q + 1)
        for q in range(n):
            circuit.rz(symbols[2 * q], q)
        for odd in 1, 0:
            generator = np.diag(values * (np.arange(2 * n - 1) % 2 == odd), -1)
            turn = expm(generator - generator.T)
            covariance = turn @ covariance @ turn.T
    f = kl.compile(circuit, [kl.Z(0), kl.Z(20)])
    assert "Pauli propagation, exactly" in f.explain()
    assert_allclose(f(weights=W)[0], [covariance[0, 1], covariance[40, 41]], atol=1e-12)


def test_many_rows_are_worth_planning_for_where_one_is_not():
    chain = kl.feature_maps.angle(14, "Y")
    for layer in chain.weights(14, 2, 14):
        for q in range(13):
            chain.rxx(layer[0, q], q, q + 1)
        chain.rz(layer[1], range(14))
    f, (X, W) = kl.compile(chain, kl.Z(7)), draw(chain, 2000)
    alone = f(X[:1], W)
    assert "Not Pauli propagation" in f.runner.explain(1)
    chosen, _, others = f.runner.explain(2000).partition("The other methods")
    assert "Pauli propagation, exactly" in chosen and "Pauli propagation" not in others
    assert_allclose(f(X, W)[:1], alone, atol=1e-12)
    assert_array_equal(f(X[:1], W), alone)


def test_gates_that_spread_too_far_for_the_planning_time_are_refused():
    c = kl.Circuit(14).ry(0.3, range(14))
    for w in c.weights(6):
        for q in range(14):
            c.cnot(q, (q + 1) % 14)
        c.rz(w, 0)
    request = Request(c, (kl.X(0),))
    assert Program(request).n_steps
    with pytest.raises(kl.LimitError, match="spread"):
        Program(request, most_cycles=1000)


def lattice(rows, columns, layers, reupload=False):
    c = kl.Circuit(n := rows * columns)
    edges = [(q, q + 1) for q in range(n) if (q + 1) % columns] + [
        (q, q + columns) for q in range(n - columns)
    ]
    x = c.inputs(n)
    for layer in range(layers):
        for q in range(n if reupload or not layer else 0):
            c.ry(x[q], q)
        for w, edge in zip(c.weights(len(edges)), edges, strict=True):
            c.rzz(w, *edge)
        for q, w in enumerate(c.weights(n)):
            c.rx(w, q)
    return c


def draw(circuit, rows, scale=0.5):
    rng = np.random.default_rng(0)
    return rng.uniform(0, 1, (rows, circuit.n_inputs)), scale * rng.normal(size=circuit.n_weights)


@pytest.mark.parametrize("reupload", [False, True])
@pytest.mark.parametrize("tolerance", [0.03, 0.003])
def test_the_true_error_is_within_the_tolerance(reupload, tolerance):
    circuit, readout = lattice(3, 4, 4, reupload), [kl.Z(5), 0.5 * kl.X(0) @ kl.Y(1) + kl.Z(11)]
    with forced(TRUNCATED):
        f = kl.compile(circuit, readout, kl.Simulator(tolerance=tolerance))
    (X, W), g = draw(circuit, 10), kl.compile(circuit, readout)
    for weights in W, np.roll(W, 1) / 2:
        assert 0 < f.error(X, weights).max() <= tolerance
        assert_agree(f, g, X, weights, tolerance)


@pytest.mark.parametrize("noise", [None, kl.Channel.amplitude_damping(0.05)])
def test_slots_that_are_used_again_lose_nothing_in_the_end(noise):
    circuit = lattice(2, 3, 3, True)
    X, W = draw(circuit, 3)
    with forced(CROWDED):
        f = kl.compile(circuit, kl.Z(1), kl.Simulator(noise=noise, tolerance=1e-6))
        assert_agree(f, kl.compile(circuit, kl.Z(1), kl.Simulator(noise=noise, tolerance=1e-14)), X, W, 1e-5)
        found = f(X, W)
    assert_allclose(found, kl.compile(circuit, kl.Z(1), kl.Simulator(noise=noise))(X, W), atol=1e-6)


def test_weights_at_zero_have_their_slopes():
    circuit = lattice(3, 4, 3)
    with forced(TRUNCATED):
        f = kl.compile(circuit, kl.Y(5), kl.Simulator(tolerance=0.01))
    assert_agree(f, kl.compile(circuit, kl.Y(5)), *draw(circuit, 2, 0), 1e-9)


def test_standing_values_are_not_trusted_while_much_is_lost():
    values = np.array([[0.500], [0.501], [0.502]])
    standing, falling = (
        runner.estimated_errors(values, np.array(each), 100) for each in ([3, 2.9, 2.8], [3, 0.3, 0.03])
    )
    # Student's 97.5% point for two samples is 4.3027, and the squared loss falls by 0.59, then 0.57.
    assert standing == pytest.approx(4.3027 * 2.8 * 0.001 * np.sqrt((1 / 0.59 + 1 / 0.57) / 2), rel=1e-4)
    assert falling < standing / 10


def test_a_scrambled_value_is_not_taken_for_zero():
    """No small search keeps a string that reads anything, yet the value is about 2**(-n/2)."""
    circuit = kl.feature_maps.angle(12, "Y") + kl.ansatze.strongly_entangling(12, 8)
    X, W = draw(circuit, 4, 1.0)
    with forced(TRUNCATED):
        f = kl.compile(circuit, kl.Z(6), kl.Simulator(tolerance=0.1))
    assert (np.abs(f(X, W) - kl.compile(circuit, kl.Z(6))(X, W)) < f.error(X, W)).all()


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_folded_and_shared_strings_both_match_a_state_vector(rows):
    circuit, readout = lattice(2, 4, 2), [kl.Z(1), kl.X(0) @ kl.Y(5) + 2]
    X, W = draw(circuit, rows)
    values, pull = kl.compile(circuit, readout).vjp(X, W)
    with forced(ALONE):
        folded = kl.compile(circuit, readout).runner.executables[0]
    shared = runner.Exact(folded.program, folded.program.shared, folded.dtype, 2**16, np.inf)
    assert len(folded.graphs[0].letters) == 0 < len(shared.graphs[0].letters)
    for way in folded, shared:
        found, pull_found = way.vjp(X, W, 3)
        for ours, expected in zip((found, *pull_found(values)), (values, *pull(values)), strict=True):
            assert_allclose(ours, expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_taking_qubits_in_turn_changes_no_unitary(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 6, 30)
    with forced(ALONE):
        check_against_naive(rng, circuit, [kl.Z(q) for q in range(6)], None, 9, False, 1e-11)


@pytest.fixture(scope="module")
def wide():
    return lattice(7, 7, 5)


def test_nothing_is_approximated_without_a_tolerance(wide):
    with pytest.raises(kl.LimitError, match=r"(?s)tolerance=.*Not Pauli propagation: .* strings"):
        kl.compile(wide, kl.Z(24))


def test_a_refusal_says_what_it_reached(wide, monkeypatch):
    f = kl.compile(wide, kl.Z(24), kl.Simulator(tolerance=1e-9))
    monkeypatch.setattr(runner, "MOST_SLOTS", 2**14)
    with pytest.raises(kl.LimitError, match="16,384 strings, its estimated error is"):
        f(*draw(wide, 1))
    monkeypatch.undo()
    monkeypatch.setattr(graph, "memory_limit", lambda: 2**26)
    with pytest.raises(kl.LimitError, match=r"estimated error is.*of memory"):
        f(*draw(wide, 1))


def test_it_yields_to_a_state_vector():
    circuit = lattice(4, 5, 8)
    X, W = draw(circuit, 1, 1.0)
    with forced({(runner.Tightening, "cost"): lambda *_: 0}):
        f = kl.compile(circuit, kl.Z(7), kl.Simulator(tolerance=1e-6))
        assert "Truncated Pauli" in f.explain()
        assert_array_equal(f.error(X, W), 0)
        assert_allclose(f(X, W), kl.compile(circuit, kl.Z(7))(X, W), atol=1e-13)


@pytest.mark.parametrize("reupload", [False, True])
def test_the_bits_depend_on_neither_threads_nor_earlier_calls(reupload, monkeypatch):
    circuit, results = lattice(7, 7, 5, reupload), []
    f = kl.compile(circuit, [kl.Z(24), kl.Z(3), kl.X(8)], kl.Simulator(tolerance=0.2))
    X, W = draw(circuit, 40, 0.3)
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        out, pull = f.vjp(X, W)
        f(X[:2], W / 2)
        results.append((out, f(X, W), *pull(out)))
    for first, second in zip(*results, strict=True):
        assert_array_equal(first, second)
    assert_array_equal(*results[0][:2])


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_ctrl_c_ends_every_search(wide, monkeypatch):
    f = kl.compile(wide, [kl.Z(24), kl.Z(25)], kl.Simulator(tolerance=1e-9))
    advance, sizes = graph.search.advance, []

    def interrupting(tables, guide, strings, *rest):
        sizes.append(len(strings.free))
        if len(sizes) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        advance(tables, guide, strings, *rest)

    monkeypatch.setattr(graph.search, "advance", interrupting)
    with pytest.raises(KeyboardInterrupt):
        f(*draw(wide, 1))
    assert max(sizes) < runner.MOST_SLOTS


@pytest.mark.filterwarnings("ignore:4 feature")
def test_a_classifier_trains_on_a_wide_lattice(wide):
    rng, y, backend = np.random.default_rng(0), np.arange(40) % 2, kl.Simulator(tolerance=0.1)
    X, W = rng.normal(2 - y[:, None], 0.3, (40, 49)), draw(wide, 1, 0.2)[1]
    model = kl.VariationalClassifier(wide, readout=kl.Z(24), initial_weights=W, backend=backend, max_iter=8)
    assert model.set_params(random_state=0).fit(X, y).score(X, y) > 0.9
    assert model.loss_curve_[-1] < 0.8 * model.loss_curve_[0]


def test_a_layer_takes_a_tolerance(wide):
    torch = pytest.importorskip("torch")
    from ketlearn.torch import QuantumLayer

    (X, W), backend = draw(wide, 3, 0.2), kl.Simulator(tolerance=0.1)
    layer = QuantumLayer(wide, kl.Z(24), backend=backend).double()
    (weights,) = layer.parameters()
    weights.data = torch.tensor(W).reshape(weights.shape)
    layer(torch.tensor(X)).sum().backward()
    assert_allclose(weights.grad.ravel(), kl.compile(wide, kl.Z(24), backend).vjp(X, W)[1](np.ones(3))[1])


def test_a_projected_kernel_takes_a_tolerance():
    circuit = lattice(3, 4, 3)
    X, W = draw(circuit, 6, 0.2)
    with forced(TRUNCATED):
        found = kl.ProjectedKernel(
            circuit, bandwidth=1.0, gamma=0.3, weights=W, backend=kl.Simulator(tolerance=0.01)
        )(X)
    assert_allclose(found, kl.ProjectedKernel(circuit, bandwidth=1.0, gamma=0.3, weights=W)(X), atol=0.01)


def test_a_noisy_projected_kernel_keeps_its_tolerance_while_it_fits():
    circuit = lattice(3, 4, 3)
    X, W = draw(circuit, 6, 0.2)
    backend = kl.Simulator(noise=kl.Channel.depolarizing(0.01), tolerance=0.01)
    settings = {"gamma": "scale", "weights": W, "max_iter": 0}
    with forced(TRUNCATED):
        found = kl.ProjectedKernel(circuit, backend=backend, **settings).fit(X)
        noisy = found.features(X)
    exact = kl.ProjectedKernel(circuit, **settings).fit(X)
    assert found.gamma_ == pytest.approx(exact.gamma_, rel=0.01)
    assert np.abs(noisy).sum() < 0.95 * np.abs(exact.features(X)).sum()

"""Threads, forks, interrupts, limits and the edges of the arithmetic."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest

import ketlearn as kl
from ketlearn.circuit.expressions import OPERATORS, apply
from ketlearn.runtime import memory
from ketlearn.runtime.threads import _pool, for_each
from ketlearn.simulate import runner
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import LOSSES, Objective, loss_and_cotangent
from ketlearn.simulate.statevector import starts
from ketlearn.simulate.statevector.cpu import dispatch, simulation


def model(n, layers, rows, readout=None, precision="double"):
    rng = np.random.default_rng(n)
    circuit = kl.feature_maps.angle(n) + kl.ansatze.strongly_entangling(n, layers)
    f = kl.compile(circuit, readout or kl.Z(0), kl.Simulator(precision=precision))
    return (
        f,
        rng.normal(size=(rows, n)),
        rng.normal(size=(layers, n, 3)),
        rng.normal(size=(rows, *f.output_shape)),
    )


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize(("n", "rows"), [(4, 5000), (9, 300), (14, 5), (19, 1)])
def test_the_bits_do_not_depend_on_the_number_of_threads(monkeypatch, n, rows, precision):
    monkeypatch.setattr(dispatch, "CALL_CYCLES", 500_000)
    f, X, W, y = model(n, 3, rows, precision=precision)
    results = []
    for threads in "1", "2", "5":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        loss, gradient = f.loss_and_grad(X, W, y)
        results.append(np.concatenate([[loss], gradient.ravel(), f(X, W)]))
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


@pytest.mark.parametrize("n", [12, 13, 14, 17])
def test_states_past_the_cache_match_the_naive_simulator(n):
    readout = [kl.X(0) @ kl.Y(n - 1), kl.Z(n // 2)]
    f, X, W, _ = model(n, 3, 9, readout)
    out, pull = f.vjp(X, W)
    np.testing.assert_allclose(out[-1], naive.read(f.circuit, readout, X[-1], W), atol=1e-12)
    direction = np.random.default_rng(0).normal(size=W.shape)
    expected = naive.slope(lambda W: f(X, W).sum(), W, direction)
    assert np.sum(pull(np.ones_like(out))[1] * direction) == pytest.approx(expected, abs=1e-9)


def test_calls_from_several_threads_give_right_results():
    f, X, W, y = model(8, 3, 200)
    expected = [f.loss_and_grad(X, W + k, y)[1] for k in range(12)]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda k: f.loss_and_grad(X, W + k, y)[1], range(12)))
    assert np.array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_gives_right_results(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    f, X, W, _ = model(9, 3, 400)
    expected = f(X, W)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not np.array_equal(f(X, W), expected))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(("n", "rows"), [(13, 2_000_000), (21, 20_000)])
def test_ctrl_c_stops_a_call_that_would_take_many_minutes_and_leaves_it_usable(n, rows):
    f, X, W, y = model(n, 8, 2)
    expected = f.loss_and_grad(X, W, y)[1]
    many = np.zeros((rows, n))
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        f.loss_and_grad(many, W, many[:, 0])
    assert np.array_equal(f.loss_and_grad(X, W, y)[1], expected)


def test_pool_threads_go_to_sleep_after_a_call(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    f, X, W, _ = model(9, 3, 400)
    f(X, W)
    patience = time.monotonic() + 60
    while any(invitation.work for invitation in _pool.invitations):
        assert time.monotonic() < patience
        time.sleep(0.001)
    assert _pool.invitations


def test_an_error_in_a_pool_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        for_each(lambda k: 1 / (k - 40), range(100))


def test_a_circuit_too_wide_for_memory_is_refused_with_its_size():
    circuit = kl.feature_maps.angle(45) + kl.ansatze.strongly_entangling(45, 6)
    with pytest.raises(kl.LimitError, match=r"45 entangled qubits.*563 TB"):
        kl.compile(circuit, kl.Z(0))


def test_a_gradient_that_does_not_fit_is_refused_though_the_state_does(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 50 * 2**20)
    f, X, W, y = model(21, 3, 1, kl.Probs([0, 1]))
    assert f(X, W).sum() == pytest.approx(1)
    with pytest.raises(kl.LimitError, match="MB of memory"):
        f.loss_and_grad(X, W, y)


def test_hundreds_of_qubits_work_through_light_cones():
    def chain(n):
        return kl.feature_maps.angle(n, "Y") + kl.ansatze.hardware_efficient(n, 3)

    rng = np.random.default_rng(0)
    X, W = rng.normal(size=(3, 300)), rng.normal(size=(3, 300, 2))
    f = kl.compile(chain(300), [kl.Z(q) for q in range(300)])
    assert "light cone" in f.explain().splitlines()[0]
    np.testing.assert_allclose(
        f(X, W)[:, 150], naive.run(chain(7), kl.Z(3), X[:, 147:154], W[:, 147:154]), atol=1e-12
    )


def test_a_wide_and_deep_but_thin_circuit_needs_no_state_vector():
    circuit = kl.feature_maps.angle(60, "Y")
    for q in range(59):
        circuit.cnot(q, q + 1)
    X = np.random.default_rng(0).normal(size=(4, 60)) / 5
    f = kl.compile(circuit, kl.Z(59))
    assert "Density matrices of up to 2 qubits" in f.explain()
    out, pull = f.vjp(X)
    np.testing.assert_allclose(out, np.cos(X).prod(axis=1), atol=1e-12)
    np.testing.assert_allclose(pull(np.ones(4))[0], -out[:, None] * np.tan(X), atol=1e-12)


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-12), ("single", 1e-4)])
def test_half_turns_whose_cosines_vanish_neither_overflow_nor_lose_the_gradient(precision, tolerance):
    f, X, W, _ = model(6, 40, 8, precision=precision)
    W[3:-3, :, 1], X[0] = np.pi, np.pi
    out, pull = f.vjp(X, W)
    np.testing.assert_allclose(out[:2], naive.run(f.circuit, kl.Z(0), X[:2], W), atol=tolerance)
    shift = np.zeros(W.shape)
    shift[20, 2, 1] = np.pi / 2
    expected = (f(X, W + shift) - f(X, W - shift)).sum() / 2
    assert pull(np.ones(8))[1][20, 2, 1] == pytest.approx(expected, abs=10 * tolerance)


@pytest.mark.parametrize("size", [1e-300, 1, 1e3, 3e4, 1e9, 1e18, 1e300])
def test_angles_of_any_size_are_reduced_exactly(size):
    X = size * np.random.default_rng(0).uniform(-1, 1, (50, 1))
    out = kl.compile(kl.feature_maps.angle(1, "Y"), [kl.Z(0), kl.X(0)])(X)
    np.testing.assert_allclose(out, np.hstack([np.cos(X), np.sin(X)]), atol=2e-15, rtol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-15), ("single", 1e-6)])
@pytest.mark.parametrize("rows", [1, 19])
@pytest.mark.parametrize("power", [-1070, -600, -470, 0, 470, 600, 1019])
def test_amplitudes_of_any_size_are_normalised(power, rows, precision, tolerance):
    X = np.random.default_rng(0).integers(-9, 10, (rows, 21)).astype(float)
    expected = np.pad(X / np.linalg.norm(X, axis=1, keepdims=True), ((0, 0), (0, 11)))
    f = kl.compile(kl.feature_maps.amplitude(5, 21), kl.State(), kl.Simulator(precision=precision))
    cotangent, plain = np.ones((rows, 32)), X.copy()
    X[-1] = np.ldexp(X[-1], power)
    out, pull = f.vjp(X)
    np.testing.assert_allclose(out, expected, atol=tolerance, rtol=0)
    if abs(power) < 1000:  # the gradient is in range too
        usual = f.vjp(plain)[1](cotangent)[0][-1]
        np.testing.assert_allclose(np.ldexp(pull(cotangent)[0][-1], power), usual, atol=tolerance, rtol=0)
    X[-1] = 0
    with pytest.raises(kl.KetlearnError, match=f"In row {rows - 1}, all amplitudes are zero"):
        f(X)


@pytest.mark.parametrize("name", sorted(OPERATORS))
def test_every_function_of_an_angle_runs_in_the_kernels(name):
    circuit, function = kl.Circuit(1), OPERATORS[name].ufunc
    x = circuit.inputs(2)
    circuit.ry(apply(name, *x[: function.nin]), 0)
    X = np.array([[0.3, 1.7], [0.8, -0.4]])
    out, pull = kl.compile(circuit, kl.X(0)).vjp(X)

    def closed_form(X):
        return np.sin(function(*X.T[: function.nin]))

    np.testing.assert_allclose(out, closed_form(X), atol=1e-14)
    np.testing.assert_allclose(
        pull(np.ones(2))[0].sum(axis=1), naive.slope(closed_form, X, 1.0, 5e-4), atol=1e-9
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("columns", [1, 3])
def test_losses_match_their_formulas(loss, columns):
    rng = np.random.default_rng(0)
    out, head, shares = rng.normal(size=(6, columns)), rng.normal(size=(2, columns)), rng.uniform(size=6)
    classes = np.eye(3)[rng.integers(3, size=6), :columns]
    targets = 2 * classes - 1 if loss == "hinge" else classes

    def formula(out, head):
        s = head[0] * out + head[1]
        if loss == "cross_entropy":
            return shares @ (np.log((columns == 1) + np.exp(s).sum(axis=1)) - (targets * s).sum(axis=1))
        return shares @ ((s - targets) ** 2 if loss == "square" else np.maximum(1 - targets * s, 0)).mean(
            axis=1
        )

    value, by_out, by_head = loss_and_cotangent(out, Objective(LOSSES[loss], targets, shares, head))
    u, v = rng.normal(size=out.shape), rng.normal(size=head.shape)
    assert value == pytest.approx(formula(out, head), abs=1e-13)
    expected = naive.slope(lambda t: formula(out + t * u, head + t * v), 0.0, 1.0, 1e-4)
    assert np.sum(by_out * u) + np.sum(by_head * v) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize(("adam", "dtype"), [(False, float), (True, float), (True, complex)])
def test_a_compiled_epoch_equals_its_steps_taken_from_python(monkeypatch, adam, dtype, precision):
    f, X, W, y = model(3, 2, 45, [kl.Z(0), kl.X(1)], precision)
    if adam:  # no weight here is a mere global phase, whose rounding noise Adam would scale up to whole steps
        f = kl.compile(
            kl.feature_maps.amplitude(3, 3) + kl.ansatze.real_amplitudes(3, 5), f.readout, f.backend
        )
        monkeypatch.setattr(runner, "NUMBERS_PER_BLOCK", 700)
        monkeypatch.setattr(starts, "NUMBERS_PER_BLOCK", 700)
    X = X.astype(dtype)  # complex amplitudes come from NumPy, in blocks; real ones from the kernels
    rng = np.random.default_rng(0)
    shares, order, runs = rng.dirichlet(np.ones(45)), rng.permutation(45), []
    for limit in 10**9, 0:
        monkeypatch.setattr(simulation, "THREAD_CYCLES", limit)
        descent = Descent.start(np.concatenate([W.ravel(), [1, 2, 0, 0.5]]), 0.1, adam)
        objective = Objective(LOSSES["square"], y, shares, descent.parameters[-4:].reshape(2, 2))
        runs.append(np.concatenate([f.descend(X, objective, order, 10, descent), descent.parameters]))
    np.testing.assert_allclose(*runs, atol=1e-12 if precision == "double" else 1e-4)
    assert not np.allclose(runs[0][5:-4], W.ravel())


def test_a_function_survives_pickling():
    f, X, W, _ = model(3, 2, 4)
    assert np.array_equal(f(X, W), pickle.loads(pickle.dumps(f))(X, W))


def test_other_array_layouts_and_new_circuits_compile_nothing():
    from ketlearn.simulate.statevector import direct
    from ketlearn.simulate.statevector.cpu.jobs import run_rows

    f, X, W, y = model(3, 2, 4)
    f.vjp(X, W)
    expected, compiled = f(X, W), [len(each.signatures) for each in (run_rows, direct._run)]
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    assert np.array_equal(f(frozen, W.tolist()), expected)
    f.loss_and_grad(X.astype("f4")[::-1], W, np.broadcast_to(y[0], 4))
    kl.compile(kl.feature_maps.amplitude(2), kl.State()).vjp([[1, 2j, 3, 4]])[1](np.ones((1, 4)))
    assert [len(each.signatures) for each in (run_rows, direct._run)] == compiled


def test_kernels_load_where_no_cache_folder_is_writable():
    code = "from ketlearn.simulate.descent import *; d = Descent.start(np.ones(1), 0.5, False)\n"
    code += "d.step(np.ones(1)); print(d.parameters)"
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "/dev/null/cache",
    }
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.stdout == "[0.5]\n", done.stderr


def test_importing_ketlearn_loads_nothing_heavy():
    code = "import sys, ketlearn; print({'numba', 'sklearn', 'torch', 'matplotlib', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_projector_may_span_more_qubits_than_a_word_has_bits():
    circuit = kl.Circuit(70).h(0)
    for q in range(69):
        circuit.cnot(q, q + 1)
    readout = [kl.Projector(bits, range(70)) for bits in ("0" * 70, "1" * 70, "1" + "0" * 69)]
    np.testing.assert_allclose(kl.compile(circuit, readout)(), [[0.5, 0.5, 0]], atol=1e-14)


@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_cap_on_the_process_is_respected(kind):
    code = f"""
import resource, numpy as np, ketlearn as kl
resource.setrlimit(resource.{kind}, (2 * 10**9, 2 * 10**9))
kl.compile(kl.feature_maps.angle(12), kl.Probs())(np.zeros((60_000, 12)))
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "LimitError: The output for these rows would need 1.97 GB" in done.stderr


def test_the_bits_of_a_fit_do_not_depend_on_what_the_process_ran_before():
    code = """
import sys, numpy as np, ketlearn as kl
X = np.random.default_rng(0).normal(size=(80, 4))
for batch_size in eval(sys.argv[1]):
    model = kl.VariationalClassifier(max_iter=30, batch_size=batch_size, random_state=0).fit(X, X[:, 0] > 0)
print(model.weights_.tobytes().hex())
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", code, runs]) for runs in ("[32]", "[None, 32]")
    )
    assert first == second

"""A call that is repeated is replayed, and must still behave as the first did."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest

import ketlearn as kl
from ketlearn.backends.repeats import CALLS_BEFORE_RECORDING


def problem(n=3, rows=5, encoding=kl.feature_maps.angle, backend=None):
    circuit, rng = encoding(n) + kl.ansatze.strongly_entangling(n, 2), np.random.default_rng(0)
    X, W = rng.normal(size=(rows, circuit.n_inputs)), rng.normal(size=circuit.weight_shape)
    return kl.compile(circuit, [kl.Z(0), kl.X(1)], backend), X, W, rng.choice([-1.0, 1.0], (rows, 2))


def repeated(f, *arguments):
    for _ in range(CALLS_BEFORE_RECORDING):
        f.loss_and_grad(*arguments)
    assert f._repeats.recorded


def assert_as_first_call(f, *arguments):
    found, expected = (
        each.loss_and_grad(*arguments) for each in (f, kl.compile(f.circuit, f.readout, f.backend))
    )
    assert found[0] == expected[0] and np.array_equal(found[1], expected[1])


@pytest.mark.parametrize("loss", ["square", "hinge", "cross_entropy"])
@pytest.mark.parametrize("encoding", [kl.feature_maps.angle, kl.feature_maps.amplitude])
@pytest.mark.parametrize(("n", "rows"), [(3, 1), (6, 150)])
def test_a_replay_sees_arrays_changed_in_place_and_gives_the_same_bits(n, rows, encoding, loss):
    f, X, W, y = problem(n, rows, encoding)
    y = (y[:, 0] > 0).astype(int) if loss == "cross_entropy" else y
    repeated(f, X, W, y, loss)
    first = f.loss_and_grad(X, W, y, loss)[1]
    saved = first.copy()
    for array in X, W, y:
        array.flat[0] = 1 - array.flat[0] if array.dtype == int else -array.flat[0]
        assert_as_first_call(f, X, W, y, loss)
    assert np.array_equal(first, saved)


def test_a_replay_matches_the_naive_simulator_in_any_layout():
    f, X, W, y = problem()
    X = X.astype(np.float32)
    repeated(f, X, W, y)
    X = np.asfortranarray(X)[::-1]
    expected = np.mean((naive.run(f.circuit, f.readout, X.astype(float), W) - y) ** 2)
    assert f.loss_and_grad(X, W, y)[0] == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize(("place", "name"), [(0, "inputs"), (1, "weights"), (2, "targets")])
def test_bad_input_is_still_named(place, name):
    f, *arrays = problem()
    repeated(f, *arrays)
    spoilt = arrays[place].copy()
    spoilt.flat[-1] = np.nan
    for bad, message in (spoilt, f"The {name} hold nan"), (arrays[place][..., 1:], "shape"):
        with pytest.raises(kl.KetlearnError, match=message):
            f.loss_and_grad(*arrays[:place], bad, *arrays[place + 1 :])
    assert_as_first_call(f, *arrays)


def test_a_fault_that_only_the_engine_finds_is_named_and_leaves_no_trace():
    f, X, W, y = problem(encoding=kl.feature_maps.amplitude)
    repeated(f, X, W, y)
    with pytest.raises(kl.KetlearnError, match="In row 2, all amplitudes are zero"):
        f.loss_and_grad(X * (np.arange(5) != 2)[:, None], W, y)
    assert_as_first_call(f, X, W, y)


def test_an_edit_or_a_copy_does_not_use_the_recording():
    f, X, W, y = problem()
    repeated(f, X, W, y)
    for twin in copy.deepcopy(f), pickle.loads(pickle.dumps(f)):
        assert_as_first_call(twin, X, W + 1, y)
    f.circuit.x(0)
    assert_as_first_call(f, X, W, y)


def test_shots_are_drawn_afresh_at_each_call():
    f, X, W, y = problem(backend=kl.Simulator(shots=1000, seed=0))
    losses = [f.loss_and_grad(X, W, y)[0] for _ in range(CALLS_BEFORE_RECORDING + 2)]
    assert losses[-1] != losses[-2]


def test_threads_that_share_a_recording_get_their_own_results():
    f, X, W, y = problem(6, 150)
    expected = [f.loss_and_grad(X, W + k, y)[1] for k in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda k: f.loss_and_grad(X, W + k, y)[1], range(200))), expected)


def pulled(f, X, W, y, wrt="both"):
    outputs, pull = f.vjp(X, W, wrt=wrt)
    return np.concatenate([f(X, W), outputs, *(each for each in pull(y) if each is not None)], axis=None)


@pytest.mark.parametrize("wrt", ["both", "weights", "inputs"])
@pytest.mark.parametrize("encoding", [kl.feature_maps.angle, kl.feature_maps.amplitude])
@pytest.mark.parametrize(("n", "rows"), [(3, 1), (6, 150)])
def test_outputs_and_pullbacks_are_replayed_with_the_same_bits(n, rows, encoding, wrt):
    f, X, W, y = problem(n, rows, encoding)
    expected = pulled(f, X, W, y, wrt)
    for _ in range(CALLS_BEFORE_RECORDING):
        pulled(f, X + 1, W + 1, y + 1, wrt)
    assert len(f._repeats.recorded) == 2
    assert np.array_equal(pulled(f, X, W, y, wrt), expected)


def test_a_pullback_keeps_its_own_call_through_later_ones():
    f, X, W, y = problem()
    expected = [f.vjp(X, W + k)[1](y)[1] for k in range(CALLS_BEFORE_RECORDING + 2)]
    pulls = [f.vjp(X, W + k)[1] for k in range(len(expected))]
    X[:] = 0
    for _ in range(2):
        assert np.array_equal([pull(y)[1] for pull in pulls], expected)


def test_a_replayed_pullback_names_a_lost_slope():
    circuit = kl.Circuit(1)
    f, one = kl.compile(circuit.ry(np.sqrt(circuit.inputs()) * circuit.weights(), 0), kl.X(0)), np.ones(1)
    for _ in range(CALLS_BEFORE_RECORDING):
        f.vjp(one[None], one)
    assert f._repeats.recorded
    with pytest.raises(kl.KetlearnError, match=r"In row 0, the angle .* is nan"):
        f.vjp(-one[None], one)
    with pytest.raises(kl.KetlearnError, match="infinite or undefined derivative"):
        f.vjp(0 * one[None], one)[1](one)
    assert f.vjp(4 * one[None], one)[1](one)[1] == pytest.approx(2 * np.cos(2))

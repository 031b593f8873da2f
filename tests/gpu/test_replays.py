"""Calls that recur are replayed from recordings, and must give what direct calls give."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from random_circuits import planner_of, random_circuit, random_readout
from torch.utils.checkpoint import checkpoint

import ketlearn as kl
from ketlearn.errors import KetlearnError
from ketlearn.simulate.statevector import method as vectors
from ketlearn.simulate.statevector.cuda import device as gpu
from ketlearn.simulate.statevector.cuda import replay
from ketlearn.simulate.statevector.cuda.cones import DeviceCones
from ketlearn.torch import QuantumLayer

ON_GPU = torch.cuda.is_available()
CUDA = kl.Simulator(device="cuda")
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="there is no GPU")


@pytest.fixture(autouse=True)
def recorded_at_once(monkeypatch):
    monkeypatch.setattr(replay, "CALLS_BEFORE_RECORDING", 0)
    if not ON_GPU:
        monkeypatch.setattr(gpu, "recorder", lambda device: record_by_repeating)
        monkeypatch.setattr(gpu, "can_record", lambda device: True)


def record_by_repeating(work):
    """Stands in for a CUDA graph: a replay does the work again, into the first results' tensors."""
    first = work()
    latest = list(first)

    def again():
        latest[:] = work()
        for old, new in zip(first, latest, strict=True):
            if isinstance(old, torch.Tensor):
                old.copy_(new)

    return again, (*first[:-1], lambda cotangent: latest[-1](cotangent)) if callable(first[-1]) else first


def turn():
    circuit = kl.Circuit(1)
    circuit.ry(np.arcsin(circuit.inputs(1)[0]) + circuit.weights(1)[0], 0)
    return circuit


@pytest.mark.parametrize("seed", range(60 if ON_GPU else 4))
def test_overlapping_calls_match_the_cpu(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(DeviceCones, "cost", lambda *_: 0)
        monkeypatch.setattr(vectors, "LEAST_SPLIT_BITS", 0)
    rng, n, per_row = np.random.default_rng(seed), 6 if ON_GPU else 3, seed % 5 == 0
    circuit, readout = random_circuit(rng, n, n + 2, amplitudes=seed % 3 == 0), random_readout(rng, n)
    f, twin = (kl.compile(circuit, readout, backend) for backend in (CUDA, None))
    arguments = [(rng.normal(size=(2, 3)), rng.normal(size=(2,) * per_row + (5,))) for _ in range(2)]
    calls = [f.vjp(X, W, per_row=per_row) for X, W in arguments]
    assert len(planner_of(f).executables[0].replays.recordings) == 1
    for k in (1, 1, 0):  # the latest call, one whose state is used up, and one whose state is overwritten
        (out, pull), (expected, pull_expected) = calls[k], twin.vjp(*arguments[k], per_row=per_row)
        np.testing.assert_allclose(out, expected, atol=1e-11)
        for found, wanted in zip(pull(expected + 1), pull_expected(expected + 1), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-10)


def test_only_small_batches_that_recur_are_recorded_and_the_bits_stay(monkeypatch):
    monkeypatch.setattr(replay, "CALLS_BEFORE_RECORDING", 1)
    monkeypatch.setattr(replay, "MOST_RECORDINGS", 2)
    f = kl.compile(turn(), kl.Z(0), CUDA)
    planner_of(f).executables[0].replays.room = 8 * planner_of(f).ranked(1)[0].method.row_bytes(False)
    for rows in (9, 1, 2, 3):
        X = np.linspace(0, 1, rows)[:, None]
        np.testing.assert_array_equal(f(X, [0.2]), f(X, [0.2]))
    assert [len(each.inputs) for each in planner_of(f).executables[0].replays.recordings.values()] == [1, 2]


def test_a_recording_counts_as_taken_memory_and_needs_ample_room(device, monkeypatch):
    monkeypatch.setattr(gpu, "_bytes_for_torch", lambda *_: 2**35)
    monkeypatch.setattr(gpu, "memory_limit", lambda: 2**35)
    f, X = kl.compile(turn(), kl.Z(0), CUDA), np.zeros((60, 1))
    n_bytes = len(X) * planner_of(f).ranked(len(X))[0].method.row_bytes(False)
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "free_bytes", lambda device: 4 * n_bytes)
        f(X, [0.2])
    assert not planner_of(f).executables[0].replays.recordings
    gc.collect()
    before = gpu.free_bytes(device)
    f(X, [0.2])
    assert gpu.free_bytes(device) <= before - n_bytes
    del f
    gc.collect()
    assert gpu.free_bytes(device) >= before


def test_recording_inside_a_checkpoint(device):
    circuit = kl.feature_maps.amplitude(1) + kl.ansatze.real_amplitudes(1, 1)

    def gradient(backend, where):
        layer = QuantumLayer(circuit, kl.Z(0), backend, initial_weights=np.ones(circuit.weight_shape)).to(
            where
        )
        x = torch.tensor([[0.3, -0.8]], device=where, requires_grad=True)
        outputs = checkpoint(lambda x: layer(x.sin()).exp(), x, use_reentrant=False)
        return torch.autograd.grad(outputs.sum(), x)[0].cpu()

    torch.testing.assert_close(gradient(CUDA, device), gradient(None, "cpu"))


def test_a_bad_row_is_named_and_leaves_the_recording_sound():
    f = kl.compile(turn(), kl.Z(0), CUDA)
    with pytest.raises(KetlearnError, match="In row 1"):
        f([[0.5], [1.5]], [0.0])
    np.testing.assert_allclose(f([[0.6], [0.0]], [0.0]), [0.8, 1])


def test_a_layer_used_twice_after_inference_mode(device):
    def gradient(layer, x):
        with torch.inference_mode():
            layer(x)
        with torch.no_grad():
            layer(x)
        return torch.autograd.grad(layer(layer(x)[:, None] / 2).sum(), layer.weights)[0].cpu()

    x = torch.tensor([[0.1], [0.5]])
    host, twin = (QuantumLayer(turn(), kl.Z(0), b, initial_weights=[0.4]) for b in (None, CUDA))
    torch.testing.assert_close(gradient(twin.to(device), x.to(device)), gradient(host, x))


@needs_gpu
@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_share_functions(own_streams):
    functions = [kl.compile(turn(), kl.Z(0), CUDA) for _ in range(3)]

    def errors(k):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            for w in k + np.linspace(0, 1, 40):
                out, pull = functions[k % 3].vjp([[0.0]], [w])
                yield abs(out[0] - np.cos(w)) + abs(pull([1.0])[1][0] + np.sin(w))

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(lambda k: max(errors(k)), range(6))) < 1e-12


@needs_gpu
def test_recording_leaves_torch_as_it_was():
    """Its random stream goes on, its deterministic mode works, and the memory goes with the function."""

    def use():
        circuit = kl.feature_maps.amplitude(6) + kl.ansatze.strongly_entangling(6, 2)
        f = kl.compile(circuit, kl.Probs(), CUDA)
        out, pull = f.vjp(np.ones((500, 64)), np.ones(circuit.weight_shape))
        assert np.isfinite(pull(out)[0]).all() and planner_of(f).executables[0].replays.recordings

    def reserved():
        gc.collect(), torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    torch.manual_seed(0)
    expected = torch.rand(3, device="cuda")
    torch.manual_seed(0)
    use()
    assert torch.equal(torch.rand(3, device="cuda"), expected)
    before = reserved()
    torch.use_deterministic_algorithms(True)
    try:
        use()
    finally:
        torch.use_deterministic_algorithms(False)
    assert reserved() <= before

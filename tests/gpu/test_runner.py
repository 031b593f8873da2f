"""Settings, limits and bad input on the GPU, and the cases that random circuits seldom reach."""

import pickle

import numpy as np
import pytest
import torch

import ketlearn as kl
from ketlearn.circuit.channels import Channel
from ketlearn.circuit.expressions import OPERATORS, apply
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.simulate.statevector.cuda import device as gpu

CUDA = kl.Simulator(device="cuda")


def chain(n, layers=1):
    circuit = kl.Circuit(n)
    x, w = circuit.inputs(1), circuit.weights(layers)
    for layer in range(layers):
        for q in range(n):
            circuit.ry(x[0] + w[layer], q)
        for q in range(n - 1):
            circuit.cnot(q, q + 1)
    return circuit


def assert_as_on_the_cpu(circuit, readout, X, W):
    (out, pull), (expected, pull_expected) = (kl.compile(circuit, readout, b).vjp(X, W) for b in (CUDA, None))
    np.testing.assert_allclose(out, expected, atol=1e-12)
    cotangent = expected + np.linspace(1, 2, out.size).reshape(out.shape)
    for found, wanted in zip(pull(cotangent), pull_expected(cotangent), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-11)
    return pull, cotangent


@pytest.mark.parametrize(
    ("version", "cause"), [(None, "built without CUDA"), ("13.0", "finds no NVIDIA GPU")]
)
def test_without_a_gpu_the_error_says_why(version, cause, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", version)
    with pytest.raises(KetlearnError, match=cause):
        kl.compile(chain(2), kl.Z(0), CUDA)
    for kernel in (kl.FidelityKernel, kl.ProjectedKernel):
        with pytest.raises(KetlearnError, match=cause):
            kernel(kl.feature_maps.angle(2), backend=CUDA)(np.ones((2, 2)))


def test_gpus_are_found_by_number(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, value in {"is_available": True, "device_count": 2, "current_device": 1}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert [str(gpu.find_device(name)) for name in ("cuda", "cuda:0")] == ["cuda:1", "cuda:0"]
    with pytest.raises(KetlearnError, match="no 'cuda:2'"):
        gpu.find_device("cuda:2")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "device must be"),
        ({"device": 0}, "device must be"),
        ({"device": "cuda", "shots": 10}, "with shots"),
        ({"device": "cuda:1", "noise": Channel.depolarizing(0.1)}, "with noise"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(settings, message):
    with pytest.raises(KetlearnError, match=message):
        kl.Simulator(**settings)


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (kl.Circuit(2).trained_unitary([0, 1]), "trained_unitary on qubits"),
        (kl.Circuit(1).input_unitary(0), "unitary on qubits"),
        (kl.Circuit(9).unitary(np.eye(512), range(9)), "too wide"),
        (kl.Circuit(1).channel(Channel.bit_flip(0.1), 0), "channels, such as bit_flip"),
    ],
)
def test_an_operation_that_is_not_covered_is_refused_by_name(circuit, message):
    with pytest.raises(LimitError, match=message):
        kl.compile(circuit, kl.Z(0), CUDA)


def test_a_state_too_wide_for_the_device_is_refused_when_compiled():
    with pytest.raises(LimitError, match=r"60 entangled qubits.*GPU memory.*Matrix product states"):
        kl.compile(chain(60, 2), kl.Z(59), CUDA)


def test_rows_are_cut_to_the_free_memory(monkeypatch):
    f, X, W = kl.compile(chain(3), kl.Z(2), CUDA), np.linspace(0, 1, 7)[:, None], [0.3]
    method, seen = f.runner.ranked(7)[0].method, []
    whole = method.vjp
    monkeypatch.setattr(method, "vjp", lambda x, w, wrt: seen.append((len(x), wrt)) or whole(x, w, wrt))
    monkeypatch.setattr(gpu, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(gpu, "free_bytes", lambda device: 5.6 * method.row_bytes(True))
    loss, gradient = f.loss_and_grad(X, W, np.zeros(7))
    assert [rows for rows, wrt in seen if wrt] == [4, 3]
    angles = X[:, 0] + 0.3
    np.testing.assert_allclose(loss, np.mean(np.cos(angles) ** 6))
    np.testing.assert_allclose(gradient, np.mean(-6 * np.cos(angles) ** 5 * np.sin(angles)))
    monkeypatch.setattr(gpu, "free_bytes", lambda device: 100)
    seen.clear()
    with pytest.raises(LimitError, match=r"One row's gradient would need .* of GPU memory"):
        f.vjp(X, W)
    assert not seen


def test_full_size_tiles_and_a_second_pull():
    circuit = chain(12)
    assert "12 qubits" in kl.compile(circuit, kl.X(0) + kl.Z(11), CUDA).explain()
    pull, cotangent = assert_as_on_the_cpu(circuit, kl.X(0) + kl.Z(11), [[0.1]], [0.2])
    np.testing.assert_array_equal(pull(cotangent)[1], pull(cotangent)[1])


def test_a_wide_product_runs_as_light_cones():
    circuit, X = kl.feature_maps.angle(100), np.linspace(0, 0.3, 100)[None]
    f = kl.compile(circuit, kl.Z(0) @ kl.Z(99) + kl.Z(50), CUDA)
    np.testing.assert_allclose(f(X), np.cos(0.3) + np.cos(X[:, 50]))


def test_every_function_of_an_angle():
    circuit = kl.Circuit(1)
    x, w = circuit.inputs(1), circuit.weights(1)
    operands = x[0] * w[0], w[0] + x[0]
    circuit.rx(sum(apply(name, *operands[: op.ufunc.nin]) for name, op in OPERATORS.items()), 0)
    assert_as_on_the_cpu(circuit, kl.Z(0), [[0.3], [0.7]], [0.9])


def test_complex_and_extreme_amplitudes():
    circuit = kl.Circuit(3)
    x, w = circuit.inputs(4), circuit.weights(1)
    circuit.amplitudes(x[:3], [2, 0])
    circuit.amplitudes([w[0], x[3]], [1])
    circuit.crx(w[0], 0, 1)
    assert_as_on_the_cpu(circuit, kl.State(), np.array([[1 + 2j, -1, 0.5j, 1 - 1j]]), [0.4])
    f = kl.compile(kl.feature_maps.amplitude(2), kl.Probs(), CUDA)
    rows = np.array([[200.0, 100, 50, 0]]) * [[1e-200], [1], [1e200]]
    np.testing.assert_allclose(f(rows), [np.array([16, 4, 1, 0]) / 21] * 3)
    with pytest.raises(KetlearnError, match="row 1, all amplitudes are zero"):
        f([[1, 0, 0, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize("outer", [lambda a: a, lambda a: apply("sign", a)])
def test_an_angle_outside_its_domain_is_named(outer):
    circuit = kl.Circuit(1)
    circuit.ry(outer(np.arccos(circuit.inputs(1)[0])) + circuit.weights(1)[0], 0)
    f = kl.compile(circuit, kl.Z(0), CUDA)
    with pytest.raises(KetlearnError, match=r"In row 1, the angle .*arccos"):
        f([[0.5], [1.01]], [0.2])
    np.testing.assert_allclose(f.vjp([[1.0]], [0.2], wrt="weights")[1]([1.0])[1], [-np.sin(0.2)])


def test_a_circuit_with_nothing_to_do():
    for readout, expected in ((kl.Z(0) + 2, [3]), (kl.Probs([1]), [[1, 0]]), (kl.State(), [[1, 0, 0, 0]])):
        np.testing.assert_array_equal(kl.compile(kl.Circuit(2), readout, CUDA)(), expected)


def test_a_function_pickles():
    f = pickle.loads(pickle.dumps(kl.compile(chain(1), kl.Z(0), CUDA)))
    np.testing.assert_allclose(f([[0.1]], [0.2]), np.cos([0.3]))


def test_an_estimator_trains_as_on_the_cpu():
    X, y = np.linspace(-1, 1, 8)[:, None], np.arange(8) > 3
    fits = [
        kl.VariationalClassifier(chain(2), kl.Z(1), backend=b, max_iter=2, random_state=0).fit(X, y)
        for b in (CUDA, None)
    ]
    np.testing.assert_allclose(fits[0].weights_, fits[1].weights_, atol=1e-9)

"""The torch layer on the GPU, against the same layer on the CPU."""

import copy

import numpy as np
import pytest
import torch

import ketlearn as kl
from ketlearn.errors import KetlearnError
from ketlearn.torch import QuantumLayer
from ketlearn.torch.cuda import on_device

CUDA = kl.Simulator(device="cuda")


def small_circuit(amplitudes=False):
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(2), circuit.weights(2, 1)
    circuit.amplitudes(x, [0]) if amplitudes else circuit.rx(x[0], 0)
    circuit.ry(w[0, 0] * x[1], 1)
    circuit.rxx(w[1, 0], 0, 1)
    return circuit


def layers(device, readout=None, amplitudes=False):
    """A layer on the CPU and its twin on the device. The interpreter has no device to move to."""
    circuit, readout = small_circuit(amplitudes), readout or [kl.Z(0), kl.Y(1)]
    host, twin = (
        QuantumLayer(circuit, readout, backend, initial_weights=[0.4, -0.9], dtype=torch.float64)
        for backend in (None, None if device.type == "cuda" else CUDA)
    )
    return host, twin.to(device)


def rows(*leading):
    return torch.randn(*leading, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("readout", "amplitudes"), [(None, False), (kl.State(), True), (kl.Probs(), True)])
def test_a_step_matches_the_cpu_and_copies_no_array_to_the_host(readout, amplitudes, device, monkeypatch):
    def step(layer):
        inputs = rows(2, 3).to(layer.weights.device).transpose(0, 1).requires_grad_()
        outputs = layer(inputs).mul_(2)
        return outputs, *torch.autograd.grad((outputs.conj() - 0.3).abs().sum(), [inputs, layer.weights])

    host, twin = layers(device, readout, amplitudes)
    expected = step(host)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "numpy", lambda *_, **__: pytest.fail("a tensor went to the host"))
        found = step(twin)
    assert {each.device for each in found} == {device}
    torch.testing.assert_close(found, expected, check_device=False, atol=1e-12, rtol=0)


def test_the_simulator_follows_the_weights_without_changing_the_layer():
    cuda = torch.device("cuda", 0)
    function = kl.compile(small_circuit(), kl.Z(0), kl.Simulator(precision="single"))
    moved = on_device(function, cuda)
    assert moved.runner.takes_tensors and not function.runner.takes_tensors
    assert moved.backend == kl.Simulator(precision="single", device="cuda:0") and moved.output_shape == ()
    assert on_device(function, cuda) is moved is on_device(moved, cuda)
    sampled = kl.compile(small_circuit(), kl.Z(0), kl.Simulator(shots=10))
    assert on_device(sampled, cuda) is sampled


def test_second_derivatives_and_transforms(device):
    def derivatives(layer):
        inputs = rows(2).to(layer.weights.device)
        by_rows = torch.vmap(torch.func.grad(lambda row: layer(row).sum()))(inputs)
        (slope,) = torch.autograd.grad(layer(inputs).sum(), layer.weights, create_graph=True)
        return by_rows, torch.autograd.grad(slope.square().sum(), layer.weights)[0]

    host, twin = layers(device, kl.Z(0))
    torch.testing.assert_close(derivatives(twin), derivatives(host), check_device=False, atol=1e-11, rtol=0)


def test_inference_mode_first_then_training(device):
    host, twin = layers(device, amplitudes=True)
    with torch.inference_mode():
        assert twin(rows(0).to(device)).shape == (0, 2)
        torch.testing.assert_close(twin(rows(1).to(device)).cpu(), host(rows(1)))
    gradients = []
    for layer in (host, twin, copy.deepcopy(twin).float()):
        inputs = rows(1).to(layer.weights).requires_grad_()
        gradients.append(torch.autograd.grad(layer(inputs).sum(), inputs)[0].cpu())
    torch.testing.assert_close(gradients[1:], [gradients[0], gradients[0].float()])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([[0.0, 1], [torch.nan, 1]], r"nan at \[1, 0\]"),
        ([[0.0, 1, 2]], "takes 2 features"),
        ([[1j, 0]], "complex"),
    ],
)
def test_bad_tensors_are_named(inputs, message, device):
    with pytest.raises(KetlearnError, match=message):
        layers(device)[1](torch.tensor(inputs, device=device))


@pytest.mark.parametrize("hard", [0.0, 2000.0])
def test_slopes_that_the_tape_loses_are_found_and_infinite_ones_named(device, hard):
    circuit = kl.Circuit(1)
    x, w = circuit.inputs(), circuit.weights()
    circuit.ry(np.sqrt(w * x) + np.log(1 + np.exp(w * x)), 0)
    layer = (
        QuantumLayer(circuit, kl.X(0), kl.Simulator(device="cuda"), initial_weights=1.0).to(device).double()
    )
    layer(torch.tensor([[hard]], device=device)).sum().backward()
    expected = np.cos(hard**0.5 + hard) * (hard**0.5 / 2 + hard)
    np.testing.assert_allclose(layer.weights.grad.cpu(), expected * (hard > 0), rtol=1e-10)
    np.testing.assert_allclose(layer.function.jacobian([[hard]], 1.0), expected * (hard > 0), rtol=1e-10)
    with pytest.raises(kl.KetlearnError, match=r"row 1, .* gate 0 .* by x\[0\]"):
        layer(torch.tensor([[hard + 1], [0.0]], device=device, requires_grad=True)).sum().backward()

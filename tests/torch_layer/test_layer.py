import copy
import io
import pickle

import naive
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from random_circuits import random_circuit, random_readout, seeds
from torch.func import functional_call, grad, vmap
from torch.testing import assert_close

import ketlearn as kl
from ketlearn.torch import QuantumLayer, run


def make_layer(readout=None, dtype=torch.float64):
    torch.manual_seed(0)
    circuit = kl.feature_maps.angle(4) + kl.ansatze.strongly_entangling(4, 2)
    return QuantumLayer(circuit, [kl.Z(0), kl.X(1) @ kl.Z(3)] if readout is None else readout, dtype=dtype)


def rows(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(1))


@settings(max_examples=15)
@given(seeds)
def test_values_equal_the_naive_simulator_and_gradcheck_passes(seed):
    rng = np.random.default_rng(seed)
    circuit, readout = random_circuit(rng, 3, 12, amplitudes=seed % 2), random_readout(rng, 3)
    x, w = (torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in ((3, 3), 5))
    function = kl.compile(circuit, readout)
    expected = naive.run(circuit, readout, x.detach().numpy(), w.detach().numpy())
    np.testing.assert_allclose(run(function, x, w).detach(), expected, atol=1e-12)
    assert torch.autograd.gradcheck(lambda x, w: run(function, x, w), (x, w), check_forward_ad=True)


@pytest.mark.parametrize("leading", [(), (1,), (4,), (2, 3), (2, 1, 4), (0,), (2, 0)])
@pytest.mark.parametrize(("readout", "shape"), [(kl.Z(0), ()), ([kl.Z(0)], (1,)), (kl.Probs([2, 0]), (4,))])
def test_the_leading_shape_is_kept_and_rows_are_independent(leading, readout, shape):
    layer, x = make_layer(readout), rows(*leading, 4).requires_grad_()
    outputs = layer(x)
    assert outputs.shape == leading + shape
    for index in np.ndindex(leading):
        assert_close(outputs[index], layer(x[index]))
    outputs.sum().backward()
    assert x.grad.shape == x.shape and layer.weights.grad.shape == (2, 4, 3)


@pytest.mark.parametrize(
    ("weights", "inputs", "real", "state"),
    [
        (torch.float32, torch.float32, torch.float32, torch.complex64),
        (torch.float64, torch.float64, torch.float64, torch.complex128),
        (torch.float32, torch.float64, torch.float64, torch.complex128),
        (torch.float32, torch.int64, torch.float32, torch.complex64),
        (torch.bfloat16, torch.bfloat16, torch.bfloat16, torch.complex64),
        (torch.float16, torch.float16, torch.float16, torch.complex64),
    ],
)
def test_precision_follows_the_arguments(weights, inputs, real, state):
    x = torch.ones(2, 4, dtype=inputs)
    for readout, expected in ((kl.Z(0), real), (kl.State(), state)):
        layer = make_layer(readout, weights)
        assert layer(x).dtype == vmap(layer)(x).dtype == expected
        layer(x).abs().sum().backward()
        assert layer.weights.grad.dtype == weights and layer.weights.grad.abs().sum() > 0


def test_vmap_over_rows_weights_and_both():
    layer, x, sets = make_layer(), rows(3, 5, 4), rows(3, 2, 4, 3)

    def call(w, x):
        return functional_call(layer, {"weights": w}, (x,))

    assert_close(vmap(layer)(x), layer(x))
    assert_close(vmap(vmap(layer), in_dims=1, out_dims=1)(x), layer(x))
    assert_close(vmap(call, (0, None))(sets, x), torch.stack([call(w, x) for w in sets]))
    assert_close(vmap(call)(sets, x), torch.stack(list(map(call, sets, x))))
    assert_close(run(layer.function, x[:, 0], sets, per_row=True), vmap(call)(sets, x[:, 0]))
    sets.requires_grad_(), x.requires_grad_()
    assert torch.autograd.gradcheck(vmap(call, (0, None)), (sets, x[0, :2]))


def test_per_sample_gradients_and_gradients_through_vmap():
    layer, x = make_layer(), rows(5, 3, 4)

    def loss(w, x):
        return functional_call(layer, {"weights": w}, (x,)).square().sum()

    each = torch.stack([torch.autograd.grad(loss(layer.weights, part), layer.weights)[0] for part in x])
    assert_close(vmap(grad(loss), (None, 0))(layer.weights, x), each)
    assert_close(grad(lambda w: vmap(loss, (None, 0))(w, x).sum())(layer.weights), each.sum(0))
    assert_close(vmap(grad(loss, 1), (None, 0))(layer.weights, x), grad(loss, 1)(layer.weights, x))
    vmap(layer)(x).square().sum().backward()
    assert_close(layer.weights.grad, each.sum(0))


def test_backward_twice_and_under_vmap():
    layer, x = make_layer(), rows(4).requires_grad_()
    outputs = layer(x)

    def pull(cotangent):
        return torch.autograd.grad(outputs, x, cotangent, retain_graph=True)[0]

    basis = torch.eye(2, dtype=torch.float64)
    expected = torch.func.jacrev(layer)(x)
    assert_close(torch.stack([pull(row) for row in basis]), expected)
    assert_close(vmap(pull)(basis), expected)


def test_changes_in_place_never_give_a_wrong_gradient():
    layer, x = make_layer(kl.State()), rows(3, 4)
    expected = torch.autograd.grad((2 * layer(x)).real.sum(), layer.weights)
    assert_close(torch.autograd.grad(layer(x).mul_(2).real.sum(), layer.weights), expected)
    outputs = layer(x)
    x += 1
    with pytest.raises(RuntimeError, match="inplace"):
        outputs.real.sum().backward()


def test_state_dict_pickle_and_deepcopy_give_identical_outputs():
    layer, fresh, x, file = make_layer(), make_layer(), rows(3, 4), io.BytesIO()
    layer.reset_parameters()
    assert list(layer.state_dict()) == ["weights"] and not torch.equal(layer(x), fresh(x))
    torch.save(layer.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for twin in (fresh, pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        assert torch.equal(twin(x), layer(x))


def test_a_weight_used_twice_and_a_hermitian_readout():
    circuit = kl.Circuit(1)
    w = circuit.weights()
    layer = QuantumLayer(circuit.rx(w, 0).rx(w, 0), kl.Z(0), initial_weights=0.3, dtype=torch.float64)
    layer().backward()
    assert (layer().item(), layer.weights.grad.item()) == pytest.approx((0.825336, -1.129285), abs=1e-6)

    circuit, x = kl.feature_maps.angle(2, "Y"), torch.ones(2, requires_grad=True)
    QuantumLayer(circuit, kl.Hermitian(np.diag([1, -1]), [0]))(x).backward()
    assert x.grad.tolist() == pytest.approx([-0.841471, 0], abs=1e-6)


def test_amplitudes_from_bytes_and_from_complex_rows():
    layer = QuantumLayer(kl.feature_maps.amplitude(2), kl.Probs())
    assert_close(layer(torch.tensor([200, 100, 50, 0], dtype=torch.uint8)), torch.tensor([16, 4, 1, 0]) / 21)
    with pytest.raises(kl.KetlearnError, match=r"[Rr]ow 1"):
        layer(torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0]]))
    circuit = kl.feature_maps.amplitude(2) + kl.ansatze.strongly_entangling(2)
    for readout in (kl.X(0), kl.State()):
        layer = QuantumLayer(circuit, readout, dtype=torch.float64)
        x = rows(2, 4, dtype=torch.complex128).requires_grad_()
        assert torch.autograd.gradcheck(layer, x) and torch.autograd.gradcheck(vmap(layer), x)


def test_arccos_at_and_past_its_edge():
    circuit = kl.Circuit(1)
    layer = QuantumLayer(circuit.ry(np.arccos(circuit.inputs()), 0).ry(circuit.weights(), 0), kl.Z(0))
    layer(torch.ones(1, 1)).sum().backward()
    assert_close(layer.weights.grad, -layer.weights.sin())
    with pytest.raises(kl.KetlearnError, match=r"[Rr]ow 1"):
        layer(torch.tensor([[0.5], [1.01]]))


@pytest.mark.parametrize("wrap", [lambda layer: layer, vmap])
def test_bad_inputs_are_named(wrap):
    layer = wrap(make_layer())
    with pytest.raises(kl.KetlearnError, match="4 features"):
        layer(rows(4, 3))
    with pytest.raises(kl.KetlearnError, match=r"NaN|nan"):
        layer(torch.full((2, 4), torch.nan))


@pytest.mark.parametrize("start", [torch.nn.init.ones_, torch.ones_like, lambda w: w.__setitem__(..., 1)])
def test_initial_weights_from_a_function(start):
    assert QuantumLayer(kl.ansatze.tree(2), kl.Z(0), initial_weights=start).weights.tolist() == [1, 1, 1]


def test_bad_weights_are_named():
    layer = make_layer()
    with pytest.raises(kl.KetlearnError, match="4 inputs"):
        layer()
    for weights in (np.zeros((4, 2, 3)), np.full(24, np.nan), lambda _: torch.ones(3)):
        with pytest.raises(kl.KetlearnError, match="initial_weights"):
            QuantumLayer(layer.circuit, kl.Z(0), initial_weights=weights)
    for per_row in (False, True):
        with pytest.raises(kl.KetlearnError, match="weights"):
            run(layer.function, rows(2, 4), rows(3, 24), per_row)


def test_it_trains_between_other_modules_and_under_torch_compile():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 4), make_layer(dtype=None), torch.nn.Linear(2, 1))
    x = torch.randn(64, 2)
    y, optimizer = (x[:, :1] * x[:, 1:] > 0).float(), torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(x), y).backward()
        optimizer.step()
    assert ((model(x) > 0) == y).float().mean() > 0.9
    assert_close(torch.compile(model, backend="eager")(x), model(x))


def test_default_weights_keep_a_deep_circuit_off_the_plateau():
    torch.manual_seed(0)
    layer = QuantumLayer(kl.ansatze.strongly_entangling(16, 12), kl.Z(0))
    default = torch.autograd.grad(layer(), layer.weights)[0].norm()
    torch.nn.init.uniform_(layer.weights, 0, 2 * np.pi)
    assert default > 3 * torch.autograd.grad(layer(), layer.weights)[0].norm()


def test_a_layer_moves_to_another_backend():
    layer = QuantumLayer(kl.ansatze.real_amplitudes(1, reps=0), [kl.Z(0)], initial_weights=[0.7])
    layer.backend = kl.Simulator(noise=kl.Channel.depolarizing(0.25))
    assert layer().item() == pytest.approx(0.75 * np.cos(0.7))
    with pytest.raises(kl.KetlearnError, match="backend must be"):
        layer.backend = "noisy"
    layer.backend = None
    assert layer().item() == pytest.approx(np.cos(0.7))


@pytest.mark.parametrize(("n_rows", "calls"), [(3, [(True, 12)]), (200, [(False, 200)] * 4)])
@pytest.mark.parametrize("x_axis", [None, 1])
def test_sets_of_weights_have_their_own_calls_where_rows_are_many(monkeypatch, n_rows, calls, x_axis):
    f, sets, seen = make_layer().function, rows(4, 24).requires_grad_(), []
    x = (rows(n_rows, 4) if x_axis is None else rows(n_rows, 4, 4)).requires_grad_()

    def results(outputs):
        return outputs, *torch.autograd.grad(outputs.sin().sum(), (x, sets))

    expected = results(torch.stack([run(f, x if x_axis is None else x[:, k], w) for k, w in enumerate(sets)]))
    vjp = f.vjp
    monkeypatch.setattr(
        f, "vjp", lambda x, w, **how: seen.append((how["per_row"], len(x))) or vjp(x, w, **how)
    )
    assert_close(results(vmap(lambda x, w: run(f, x, w), (x_axis, 0))(x, sets)), expected)
    assert seen == calls  # and none is repeated for the gradient
    if x_axis is None:
        inside = vmap(lambda row: vmap(lambda w: run(f, row, w))(sets), out_dims=1)
        assert_close(results(inside(x)), expected)


def named_circuit(second="scale"):
    circuit = kl.Circuit(1)
    x, a, scale, b = circuit.inputs(), circuit.weights(1, 2), circuit.weights(name=second), circuit.weights()
    return circuit.ry(a[0, 0] + 2 * a[0, 1] + scale * x + 3 * b, 0)


def test_named_weights_start_and_learn_apart():
    starts = {"scale": 0.5, "w": torch.nn.init.ones_}
    layer = QuantumLayer(named_circuit(), kl.Z(0), initial_weights=starts, named_weights=True)
    assert {name: p.shape for name, p in layer.named_parameters()} == {"weights.w": (3,), "weights.scale": ()}
    assert QuantumLayer(named_circuit(), kl.Z(0), initial_weights=starts).weights.tolist() == [1, 1, 0.5, 1]
    layer(torch.tensor([4.0])).backward()
    torch.optim.SGD([{"params": layer.weights["w"], "lr": 0}, {"params": layer.weights["scale"]}], 1).step()
    assert_close(layer.weights["w"].grad, -np.sin(8) * torch.tensor([1.0, 2, 3]))
    assert layer.joined_weights().tolist() == pytest.approx([1, 1, 0.5 + 4 * np.sin(8), 1])


@pytest.mark.parametrize(
    "circuit", [named_circuit(), kl.feature_maps.angle(1) + kl.ansatze.strongly_entangling(1)]
)
@pytest.mark.parametrize(("saved", "loaded"), [(False, True), (True, False), (True, True)])
def test_either_kind_of_layer_loads_the_others_state(circuit, saved, loaded):
    old, new = (torch.nn.Sequential(QuantumLayer(circuit, kl.Z(0), named_weights=n)) for n in (saved, loaded))
    state = old.state_dict()
    new.load_state_dict(state)
    assert list(state) == list(old.state_dict()) and torch.equal(old(rows(3, 1)), new(rows(3, 1)))
    assert torch.equal(copy.deepcopy(new)(rows(3, 1)), pickle.loads(pickle.dumps(old))(rows(3, 1)))
    with pytest.raises(RuntimeError, match="weights"):
        new.load_state_dict({key: torch.ones(7) for key in state})


def test_bad_names_of_weights_are_named():
    with pytest.raises(kl.KetlearnError, match=r"'bias'.*\['w', 'scale'\]"):
        QuantumLayer(named_circuit(), kl.Z(0), initial_weights={"bias": 1})
    with pytest.raises(kl.KetlearnError, match=r"initial_weights\['scale'\] has shape \(2,\)"):
        QuantumLayer(named_circuit(), kl.Z(0), initial_weights={"scale": [1, 2]})
    for name in "a.b", "keys":
        with pytest.raises(kl.KetlearnError, match="parameter's name"):
            QuantumLayer(named_circuit(name), kl.Z(0), named_weights=True)

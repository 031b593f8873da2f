import copy
import gc

import pytest
import torch
from torch.testing import assert_close

import ketlearn as kl
from ketlearn.torch import QuantumLayer, operators, run


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def layered(axis="X"):
    return kl.feature_maps.angle(2, axis) + kl.ansatze.strongly_entangling(2, 2)


def compiled(model, **options):
    return torch.compile(model, fullgraph=True, **({"backend": "aot_eager"} | options))


def results(model, x, *parameters):
    outputs = model(x)
    return outputs, *torch.autograd.grad(outputs.real.sin().sum(), parameters)


@pytest.mark.parametrize(("readout", "named"), [(kl.Z(0), False), (kl.Probs(), True), (kl.State(), False)])
def test_a_model_is_one_graph_for_any_number_of_rows(readout, named):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), QuantumLayer(layered(), readout, named_weights=named))
    graph = compiled(model)
    for rows in 4, 7, 9:
        x = torch.randn(rows, 2, 3)
        assert_close(results(graph, x, *model.parameters()), results(model, x, *model.parameters()))
    with torch.no_grad():
        assert_close(graph(x), model(x))
    with pytest.raises(kl.KetlearnError, match="nan"):
        graph(x * torch.nan)


def test_layers_of_one_shape_share_a_graph_and_keep_their_own_circuits():
    x, layers = torch.randn(3, 2), [QuantumLayer(layered(axis), kl.Z(0)) for axis in "XY" * 6]
    layers[1] = copy.deepcopy(layers[1])
    layers[2].backend = kl.Simulator(noise=kl.Channel.depolarizing(0.2))
    for layer in layers:
        assert_close(compiled(layer)(x), layer(x))


@pytest.mark.parametrize("per_row", [False, True])
def test_run_follows_its_function(per_row):
    graph, x = compiled(run), torch.randn(3, 2, requires_grad=True)
    w = torch.randn((3,) * per_row + (12,), requires_grad=True)
    for axis in "XYX":
        f = kl.compile(layered(axis), [kl.Z(0), kl.Y(1)])
        ours, eager = (results(lambda x: call(f, x, w, per_row), x, x, w) for call in (graph, run))  # noqa: B023
        assert_close(ours, eager)


def test_a_gradient_outlives_its_layer_and_nothing_outlives_the_gradient():
    layer, x = QuantumLayer(layered(), kl.Z(0)), torch.randn(3, 2, requires_grad=True)
    expected, loss = torch.autograd.grad(layer(x).sum(), x), compiled(layer)(x).sum()
    compiled(layer)(x)
    del layer
    gc.collect()
    assert len(operators._pullbacks) == 1
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, x, retain_graph=True), expected)


def test_second_derivatives_and_vmap_still_work_when_compiled():
    layer, x = QuantumLayer(layered(), kl.Z(0)), torch.randn(3, 2, requires_grad=True)

    def penalty(model):
        slopes = torch.autograd.grad(model(x).sum(), x, create_graph=True)[0]
        return torch.autograd.grad(slopes.square().sum(), layer.weights)

    assert_close(penalty(compiled(layer, backend="eager")), penalty(layer))
    each = torch.vmap(torch.func.grad(layer))
    assert_close(torch.compile(each, backend="aot_eager")(x), each(x))


@pytest.mark.parametrize("wrap", [lambda model: model, torch.vmap, compiled])
def test_autocast(wrap):
    first, layer, x = torch.nn.Linear(3, 2), QuantumLayer(layered(), kl.Probs()), torch.randn(5, 3)
    with torch.autocast("cpu", torch.bfloat16):
        features = first(x)
        outputs, by_weights, by_bias = results(wrap(layer), features, layer.weights, first.bias)
    assert features.dtype == torch.bfloat16 and by_bias.abs().sum() > 0
    assert_close((outputs, by_weights), results(layer, features.detach().float(), layer.weights))

"""Planning gives the same program as Python and compiled, and short calls do not wait for every method."""

import itertools
import math
import pickle
import tracemalloc

import naive
import numpy as np
import pytest
from random_circuits import planner_of, random_circuit, random_readout

import ketlearn as kl
from ketlearn.simulate.statevector.compile import fusion, rotations, tables
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.method import SeparateCones

TIERED = rotations._rotations, fusion._heads, tables.tables_for


def programs(monkeypatch, patience, circuit, readout):
    for function in TIERED:
        monkeypatch.setattr(function, "_patience", patience)
    way = planner_of(kl.compile(circuit, readout)).executables[0]
    layouts = Geometry(0, way.bits), Geometry(min(way.bits, 2), 2)
    return [np.asarray(field) for layout in layouts for field in way._assemble(layout).program]


@pytest.mark.parametrize("seed", range(25))
def test_python_and_compiled_code_write_the_same_tables(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 7)
    question = (
        random_circuit(rng, n, 30, names=["rot", "cnot", "cz", "h", "crx", "rzz"]),
        random_readout(rng, n),
    )
    for ours, theirs in zip(*(programs(monkeypatch, each, *question) for each in (math.inf, 0)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("width", [61, 64, 200])
def test_masks_may_be_wider_than_a_word(width):
    circuit = kl.Circuit(width)
    w = circuit.weights(2)
    circuit.ry(w[0], 0)
    for q in range(1, width):
        circuit.cnot(q - 1, q)
    circuit.rx(w[1], width - 1)
    way = planner_of(kl.compile(circuit, kl.Z(width - 1))).executables[0]
    assert way.bits == 2
    np.testing.assert_allclose(way.forward(np.empty((1, 0)), np.array([0.3, 0.7])), np.cos(0.3) * np.cos(0.7))


def test_a_short_call_asks_only_the_first_method(monkeypatch):
    asked, plan = [], SeparateCones.plan
    monkeypatch.setattr(SeparateCones, "plan", lambda *given: asked.append(1) or plan(*given))
    circuit = kl.feature_maps.angle(3) + kl.ansatze.hardware_efficient(3)
    X, W = np.ones((4, 3)), np.linspace(0, 1, circuit.n_weights)
    f = kl.compile(circuit, kl.Z(0))
    before = f(X, W)
    np.testing.assert_allclose(before[0], naive.read(circuit, kl.Z(0), X[0], W), atol=1e-14)
    assert not asked
    f.explain()
    assert asked == [1]
    np.testing.assert_array_equal(f(X, W), before)


def test_a_longer_call_goes_to_the_cheapest_method():
    circuit = kl.feature_maps.angle(10) + kl.ansatze.hardware_efficient(10, 1)
    planner = planner_of(kl.compile(circuit, [kl.Z(q) for q in range(10)]))
    assert planner.chosen(1)[0].name == "one state vector"
    for call in (1, True), (256, False):
        assert planner.chosen(*call)[0].name == "light cones in one program"


def test_a_longer_sum_leaves_the_shorter_one_as_it_was():
    layer = kl.ansatze.hardware_efficient(2)
    shorter = kl.feature_maps.angle(2) + layer
    key, longer = shorter.key(), shorter + layer
    assert shorter.key() == key
    assert longer.key() == kl.feature_maps.angle(2).append(layer).append(layer).key()
    w = shorter.weights()
    with pytest.raises(kl.KetlearnError, match="another circuit"):
        (shorter + layer).rx(w, 0)


def test_sums_that_share_their_gates_stay_apart():
    layers = [kl.ansatze.hardware_efficient(2), kl.Circuit(2).h(0), kl.ansatze.real_amplitudes(2)]
    sums, expected = [kl.Circuit(2) + kl.feature_maps.angle(2)], [kl.feature_maps.angle(2)]
    for k, parent in enumerate([0, 1, 2, 1, 4, 3, 3, 7]):
        sums.append(sums[parent] + layers[k % 3])
        expected.append(expected[parent].copy().append(layers[k % 3]))
    sums += [sums[-1] + sums[-1], pickle.loads(pickle.dumps(sums[5])) + layers[0], sums[5] + layers[1]]
    expected += [
        expected[-1].copy().append(expected[-1]),
        *(expected[5].copy().append(c) for c in layers[:2]),
    ]
    for circuits in sums, expected:
        circuits.append(circuits[6].x(1) + layers[0])
    assert [each.key() for each in sums] == [each.key() for each in expected]


def test_a_sum_copies_no_gate_until_it_is_read():
    layer = kl.ansatze.hardware_efficient(2)
    sums = list(itertools.accumulate([layer] * 400))
    tracemalloc.start()
    longer = sums[-1] + kl.Circuit(2)
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < 4 * len(longer.operations) == 4 * 400 * len(layer.operations)


def test_a_refused_sum_changes_nothing():
    total = kl.Circuit(1).h(0) + kl.Circuit(1).x(0)
    with pytest.raises(kl.KetlearnError, match="must come first"):
        total + kl.Circuit(1).amplitudes([1, 1])
    assert (total + kl.Circuit(1).z(0)).key() == kl.Circuit(1).h(0).x(0).z(0).key()


def test_a_symbol_of_an_unread_sum_is_foreign_to_the_next():
    total = kl.Circuit(1) + kl.Circuit(1)
    x = total.inputs()
    with pytest.raises(kl.KetlearnError, match="another circuit"):
        (total + kl.Circuit(1)).rx(x, 0)

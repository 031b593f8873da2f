import gc
import weakref
from functools import partial

import naive
import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from random_circuits import random_circuit, random_readout, seeds

import ketlearn as kl
from ketlearn.backends import derivatives
from ketlearn.circuit.gates import GATES
from ketlearn.transforms import partials

ROTATIONS = ["rx", "ry", "rz", "phase", "crx", "cry", "crz", "rxx", "ryy", "rzz", "h", "cnot", "cz", "s"]


def slopes(function, point):
    return np.stack([naive.slope(function, point, direction) for direction in np.eye(len(point))], -1)


@settings(max_examples=30)
@given(seeds)
def test_jacobians_equal_differences_of_the_naive_simulator(seed):
    rng = np.random.default_rng(seed)
    circuit, readout = random_circuit(rng, 4, 10, amplitudes=seed % 3 == 0), random_readout(rng, 4)
    f, X, sets = kl.compile(circuit, readout), rng.uniform(-1, 1, (2, 3)), rng.uniform(-1, 1, (2, 5))
    by_weights = slopes(lambda w: naive.read(circuit, readout, X[1], w), sets[1])
    by_inputs = slopes(lambda x: naive.read(circuit, readout, x, sets[1]), X[1])
    for wrt, expected in (("weights", by_weights), ("inputs", by_inputs)):
        assert_allclose(f.jacobian(X, sets[1], wrt=wrt)[1], expected, atol=1e-9)
        assert_allclose(f.jacobian(X, sets, wrt=wrt, per_row=True)[1], expected, atol=1e-9)


@pytest.mark.parametrize("readout", [kl.Probs(), kl.State(), [kl.X(0), kl.Z(1)]])
def test_shifts_and_adjoint_passes_agree_in_small_batches(readout, monkeypatch):
    monkeypatch.setattr(partials, "BLOCK_BYTES", 3000)
    rng = np.random.default_rng(0)
    circuit, X, W = random_circuit(rng, 3, 15, amplitudes=True), rng.normal(size=(3, 3)), rng.normal(size=5)
    results = []
    for by_shifts in (True, False):
        monkeypatch.setattr(derivatives, "_shifts_are_cheaper", lambda *_, answer=by_shifts: answer)
        results.append(kl.compile(circuit, readout).jacobian(X, W))
    assert_allclose(*results, atol=1e-12)


@settings(max_examples=20)
@given(seeds)
def test_the_metric_tensor_equals_its_definition(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 5, int(rng.integers(2, 14)), amplitudes=seed % 3 == 0)
    X, W = rng.uniform(-1, 1, (2, 3)), rng.uniform(-1, 1, 5)
    tangents = slopes(lambda w: naive.state(circuit, X[1], w), W)
    parallel = naive.state(circuit, X[1], W).conj() @ tangents
    expected = (tangents.conj().T @ tangents - np.outer(parallel.conj(), parallel)).real
    assert_allclose(kl.compile(circuit, kl.Z(0)).metric_tensor(X, W)[1], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_jacobians_and_metric_tensors_equal_pennylanes(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 3, 16, names=ROTATIONS, controls=False)
    X, W = rng.normal(size=(1, 3)), qml.numpy.array(rng.normal(size=5))

    def value(angle, x, w):
        if isinstance(angle, float) or not angle.operands:
            return naive.value(angle, x, w)
        return getattr(qml.numpy, angle.op)(*(value(operand, x, w) for operand in angle.operands))

    @qml.qnode(qml.device("default.qubit", wires=3))
    def peer(x, w):
        for op in circuit.operations:
            gate = getattr(qml, GATES[op.name].formats["pennylane"])
            gate(*(value(angle, x, w) for angle in op.angles), wires=op.qubits)
        return qml.probs(wires=[2, 0])

    f, x = kl.compile(circuit, kl.Probs([2, 0])), qml.numpy.array(X[0])
    by_inputs, by_weights = qml.jacobian(peer)(x, W)
    assert_allclose(f.jacobian(X, W, wrt="inputs")[0], by_inputs, atol=1e-10, rtol=0)
    assert_allclose(f.jacobian(X, W)[0], by_weights, atol=1e-10, rtol=0)
    assert_allclose(f.metric_tensor(X, W)[0], qml.adjoint_metric_tensor(peer)(X[0], W), atol=1e-10, rtol=0)


def test_shapes_with_declared_weights_no_rows_and_no_symbols():
    f = kl.compile(kl.feature_maps.angle(2) + kl.ansatze.strongly_entangling(2, 3), [kl.Z(0)] * 4)
    for n in (0, 5):
        X, W = np.ones((n, 2)), np.ones((3, 2, 3))
        assert f.jacobian(X, W).shape == (n, 4, 3, 2, 3)
        assert f.jacobian(X, W, wrt="inputs").shape == (n, 4, 2)
        assert f.metric_tensor(X, W).shape == (n, 18, 18)
    circuit = kl.Circuit(2).h(0)
    circuit.weights(2)
    assert not kl.compile(circuit, kl.Probs()).jacobian(None, np.ones(2)).any()
    with pytest.raises(kl.KetlearnError, match="wrt"):
        f.jacobian(X, W, wrt="both")


def test_the_metric_tensor_of_a_wide_product_and_of_complex_rows():
    f = kl.compile(kl.ansatze.tree(1), kl.Z(0))
    wide = kl.Circuit(100)
    for q in range(100):
        wide.append(f.circuit, [q])
    assert_allclose(
        kl.compile(wide, kl.Z(0)).metric_tensor(None, np.ones(100))[0], np.eye(100) / 4, atol=1e-14
    )
    f = kl.compile(kl.feature_maps.amplitude(1) + f.circuit, kl.Z(0))
    assert_allclose(f.metric_tensor([[1, 1j], [1, 1]], [0.3]).ravel(), [0, 0.25], atol=1e-14)


@pytest.mark.parametrize("readout", [[kl.Z(0), kl.X(1)], kl.State()])
@pytest.mark.parametrize(
    ("bad", "message"), [([1, 1, 1.01], r"row 2.*gate 2"), ([0, 0, 0.5], "row 2, all amplitudes")]
)
def test_a_bad_row_is_named_by_the_users_numbering(readout, bad, message, monkeypatch):
    monkeypatch.setattr(partials, "BLOCK_BYTES", 500)
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(3), circuit.weights(2)
    circuit.amplitudes(x[:2], 0).crx(w[0], 0, 1).ry(np.arccos(x[2]), 0).rx(w[1], 1)
    f, X = kl.compile(circuit, readout), [[1, 1, 0.5]] * 2 + [bad]
    for request in (f.jacobian, f.metric_tensor, partial(kl.analysis.entanglement_entropy, circuit, [0])):
        with pytest.raises(kl.KetlearnError, match=message):
            request(X, np.ones(2))


def test_complex_rows_beside_trained_amplitudes_are_refused():
    circuit = kl.Circuit(1)
    f = kl.compile(circuit.amplitudes([circuit.inputs(), circuit.weights()]), kl.Z(0))
    assert_allclose(f.metric_tensor([[1 + 0j]], 0.5), [[[1 / 1.25**2]]])
    with pytest.raises(kl.KetlearnError, match="complex inputs and weights"):
        f.metric_tensor([[1 + 1j]], 0.5)


def test_results_too_large_for_memory_are_refused_with_their_size():
    f = kl.compile(kl.feature_maps.angle(16) + kl.ansatze.strongly_entangling(16, 20), kl.Probs())
    X, W = np.zeros((200_000, 16)), np.zeros(960)
    for request in (f.jacobian, f.metric_tensor):
        with pytest.raises(kl.LimitError, match=r"\d.*[GTP]i?B"):
            request(X, W)


def test_derived_plans_do_not_keep_a_function_alive():
    f = kl.compile(kl.ansatze.tree(2), kl.Probs())
    f.metric_tensor(None, np.ones(3)), f.jacobian(None, np.ones(3))
    reference = weakref.ref(f)
    del f
    gc.collect()
    assert reference() is None

"""The templates that no peer has, and the arguments of all of them."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ketlearn as kl
from ketlearn.circuit import ansatze, feature_maps


@pytest.mark.parametrize(
    ("circuit", "features", "weights"),
    [
        (feature_maps.angle(3), 3, (0,)),
        (feature_maps.amplitude(3), 8, (0,)),
        (feature_maps.amplitude(3, 5), 5, (0,)),
        (ansatze.strongly_entangling(3, 2), 0, (2, 3, 3)),
        (ansatze.hardware_efficient(3, 4), 0, (4, 3, 2)),
        (ansatze.real_amplitudes(3, 1), 0, (2, 3)),
        (ansatze.reuploading(3, 2), 3, (2, 6, 2)),
        (ansatze.reuploading(2, 1, 7), 7, (1, 7, 2)),
        (ansatze.tree(1), 0, (1,)),
        (ansatze.tree(5), 0, (11,)),
        (ansatze.qcnn(1), 0, (3,)),
        (ansatze.qcnn(8), 0, (36,)),
    ],
)
def test_shapes_and_that_every_symbol_moves_the_state(circuit, features, weights):
    assert (circuit.n_inputs, circuit.weight_shape) == (features, weights)
    point = np.random.default_rng(0).normal(size=features + circuit.n_weights)
    state = naive.state(circuit, *np.split(point, [features]))
    for moved in point + 0.3 * np.eye(len(point)):
        assert np.abs(naive.state(circuit, *np.split(moved, [features])) - state).max() > 1e-4


def test_hardware_efficient_and_reuploading_equal_their_descriptions():
    (a, b), w = (0.3, -0.8), np.random.default_rng(0).normal(size=(4, 2))
    expected = kl.Circuit(2).ry(w[0, 0], 0).rz(w[0, 1], 0).ry(w[1, 0], 1).rz(w[1, 1], 1).cz(0, 1)
    assert_allclose(naive.unitary(ansatze.hardware_efficient(2), (), w[:2]), naive.unitary(expected))
    turns = w[:, 0] * [a, b, a, b] + w[:, 1]
    expected = kl.Circuit(2).ry(turns[0], 0).ry(turns[1], 1).rz(turns[2], 0).rz(turns[3], 1).cz(0, 1)
    assert_allclose(naive.unitary(ansatze.reuploading(2), (a, b), w), naive.unitary(expected))


@pytest.mark.parametrize("ansatz", [ansatze.tree, ansatze.qcnn])
@pytest.mark.parametrize("n", [2, 3, 5, 8])
def test_every_qubit_reaches_qubit_0(ansatz, n):
    circuit, rng = feature_maps.angle(n, "Y") + ansatz(n), np.random.default_rng(0)
    x, w = rng.normal(size=n), rng.normal(size=circuit.n_weights)
    outputs = naive.run(circuit, kl.Z(0), [x, *(x + np.eye(n))], w)
    assert np.abs(outputs[1:] - outputs[0]).min() > 1e-6


def test_one_pauli_word_needs_no_list():
    alone, listed = (feature_maps.pauli(2, paulis=words) for words in ("YZ", ["YZ"]))
    assert_allclose(naive.state(alone, [0.3, 0.8]), naive.state(listed, [0.3, 0.8]))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (lambda: feature_maps.angle(2, "Q"), "axis"),
        (lambda: feature_maps.amplitude(2, 5), "cannot hold 5"),
        (lambda: feature_maps.iqp(2, 0), "reps"),
        (lambda: feature_maps.zz(3, entanglement="ring"), "entanglement must be"),
        (lambda: feature_maps.pauli(2, paulis=["ZQ"]), "only I, X, Y and Z"),
        (lambda: ansatze.strongly_entangling(2, 1.5), "layers"),
        (lambda: ansatze.reuploading(2, features=0), "features"),
        (lambda: ansatze.tree(0), "number of qubits"),
    ],
)
def test_bad_arguments_are_named(template, message):
    with pytest.raises(kl.KetlearnError, match=message):
        template()

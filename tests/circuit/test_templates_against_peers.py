"""Each template gives the state of PennyLane's or Qiskit's of that name, global phase included."""

import naive
import numpy as np
import pytest

from ketlearn.circuit import ansatze, feature_maps

qml = pytest.importorskip("pennylane")
library = pytest.importorskip("qiskit.circuit.library")
quantum_info = pytest.importorskip("qiskit.quantum_info")

PATTERNS = ["full", "linear", "reverse_linear", "circular", "pairwise"]
widths = pytest.mark.parametrize("n", [1, 2, 3, 5])


def assert_equal_states(circuit, their_state):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=circuit.n_inputs), rng.normal(size=circuit.weight_shape)
    expected = their_state(x if circuit.n_inputs else w)
    np.testing.assert_allclose(naive.state(circuit, x, w), expected, rtol=0, atol=1e-11)


def pennylane(template, n, **options):
    @qml.qnode(qml.device("default.qubit", wires=n))
    def state(values):
        template(values, wires=range(n), **options)
        return qml.state()

    return state


def qiskit(qc):
    return lambda values: quantum_info.Statevector(qc.assign_parameters(values.ravel())).reverse_qargs().data


@widths
def test_pennylanes_embeddings(n):
    for axis in "XYZ":
        assert_equal_states(feature_maps.angle(n, axis), pennylane(qml.AngleEmbedding, n, rotation=axis))
    for features in (None, 2**n - 1):
        assert_equal_states(
            feature_maps.amplitude(n, features), pennylane(qml.AmplitudeEmbedding, n, pad_with=0.0)
        )
    for reps in (1, 3):
        assert_equal_states(feature_maps.iqp(n, reps), pennylane(qml.IQPEmbedding, n, n_repeats=reps))


@widths
def test_strongly_entangling(n):
    template = qml.StronglyEntanglingLayers
    assert_equal_states(ansatze.strongly_entangling(n, 6), pennylane(template, n))
    assert_equal_states(ansatze.strongly_entangling(n, 2, "cz"), pennylane(template, n, imprimitive=qml.CZ))


@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_qiskits_templates(n, pattern):
    assert_equal_states(feature_maps.zz(n, 3, pattern), qiskit(library.zz_feature_map(n, 3, pattern)))
    theirs = library.real_amplitudes(n, pattern, 2)
    assert_equal_states(ansatze.real_amplitudes(n, 2, pattern), qiskit(theirs))


@pytest.mark.parametrize("n", [3, 4, 5])
@pytest.mark.parametrize("pattern", PATTERNS[:-1])
@pytest.mark.parametrize(
    "paulis", [["X", "Y"], ["Z", "XY", "YZ"], ["Y", "XZY"], ["ZI", "IX", "XIY"], ["Z", "I"]]
)
def test_pauli_feature_map(n, pattern, paulis):
    theirs = library.pauli_feature_map(n, 2, pattern, 1.3, paulis)
    assert_equal_states(feature_maps.pauli(n, 2, paulis, pattern, 1.3), qiskit(theirs))


def test_the_defaults_are_qiskits():
    assert_equal_states(feature_maps.zz(3), qiskit(library.zz_feature_map(3)))
    assert_equal_states(feature_maps.pauli(3), qiskit(library.pauli_feature_map(3)))
    assert_equal_states(ansatze.real_amplitudes(3), qiskit(library.real_amplitudes(3)))

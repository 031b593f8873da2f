"""Variational models with readouts that no back end takes as they are."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import ketlearn as kl

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
SETTINGS = {"scale_features": False, "calibrate": False, "random_state": 0}


def test_coefficients_are_learned_stored_and_exported(tmp_path):
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(2), circuit.weights(2)
    circuit.ry(x[0], 0).h(1)
    y = 3 * np.cos(X[:, 0]) - 2 * X[:, 1]
    model = kl.VariationalRegressor(
        circuit, w[0] * kl.Z(0) + w[1] * x[1] * kl.X(1), optimizer="lbfgs", tol=0, **SETTINGS
    )
    with warnings.catch_warnings(action="error", category=kl.TrainingWarning):
        model = clone(model).fit(X, y)
    assert_allclose(model.weights_, [3, -2], atol=1e-5)
    kl.save(model, tmp_path / "model.ketl")
    loaded = kl.load(tmp_path / "model.ketl")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(clone(loaded).fit(X, y).weights_, model.weights_)
    (exported,) = loaded.circuits(X[:1])
    assert_allclose(
        kl.compile(exported, kl.Probs())()[0],
        np.outer([1 + (z := np.cos(X[0, 0])), 1 - z], [0.5, 0]).ravel(),
        atol=1e-12,
    )


def test_a_feature_that_no_part_sees_is_named():
    circuit = kl.Circuit(2)
    circuit.ry(circuit.inputs(2), [0, 1]).ry(circuit.weights(), 0)
    with pytest.warns(kl.TrainingWarning, match=r"1 feature.*x\[1\]"):
        kl.VariationalRegressor(circuit, kl.Fidelity([0.6, 0.8], 0), max_iter=1, **SETTINGS).fit(X, X[:, 0])
    with pytest.raises(kl.KetlearnError, match="real outputs"):
        kl.VariationalRegressor(circuit, kl.DensityMatrix(0), **SETTINGS).fit(X, X[:, 0])


def test_a_qiskit_operator_trains_as_its_observable_does():
    info = pytest.importorskip("qiskit.quantum_info")
    circuit = kl.feature_maps.angle(2) + kl.ansatze.real_amplitudes(2, 1)
    models = [
        kl.VariationalClassifier(circuit, readout, max_iter=3, **SETTINGS).fit(X, X[:, 0] > 0)
        for readout in (info.SparsePauliOp("XZ"), kl.Z(0) @ kl.X(1))
    ]
    assert_array_equal(*(model.decision_function(X) for model in models))

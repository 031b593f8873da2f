import pickle

import numpy as np
import pytest

import ketlearn as kl

X = np.random.default_rng(0).normal(size=(30, 3))


@pytest.mark.parametrize("edit", [lambda model: model.circuit_.h(0), lambda model: model.readout_.reverse()])
@pytest.mark.parametrize(
    "model",
    [
        kl.VariationalClassifier(max_iter=2),
        kl.zoo.DressedQuantumCircuitClassifier(max_steps=2, convergence_interval=None),
    ],
)
def test_a_model_follows_edits_of_its_circuit_and_readout(model, edit):
    before = model.fit(X, np.arange(30) % 3).predict_proba(X)
    edit(model)
    assert not np.allclose(model.predict_proba(X), before)
    assert np.array_equal(model.predict_proba(X), pickle.loads(pickle.dumps(model)).predict_proba(X))

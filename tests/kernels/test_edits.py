"""Nothing that was computed before an edit in place outlives it."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import ketlearn as kl

X = np.random.default_rng(0).normal(size=(12, 2))
EDITS = {
    "append": lambda c: c.append(kl.feature_maps.zz(2)),
    "remove": lambda c: c.operations.pop(),
    "replace": lambda c: c.operations.__setitem__(0, c.operations[0]._replace(name="rz")),
}


def scaled_map():
    circuit = kl.Circuit(2)
    for q, angle in enumerate(circuit.inputs(2) * circuit.weights(2)):
        circuit.ry(angle, q)
    return circuit


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("backend", [None, kl.Simulator(noise=kl.Channel.depolarizing(0.05))])
@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
def test_a_kernel_follows_its_map(kind, backend, edit):
    plain = kind(kl.feature_maps.angle(2), backend=backend)
    for kernel in clone(plain), plain:
        kernel(X), list(kernel.blocks(X[:3], X))
        EDITS[edit](kernel.feature_map)
        fresh = kind(kernel.feature_map, backend=backend)
        assert_allclose(next(kernel.blocks(X[:3], X))[1], fresh(X[:3], X), atol=1e-13)
        assert_allclose(kernel(X), fresh(X), atol=1e-13)


@pytest.mark.parametrize("kind", [kl.FidelityKernel, kl.ProjectedKernel])
def test_a_model_follows_its_weights_and_support_vectors(kind):
    model = kl.KernelRegressor(kind(scaled_map(), max_iter=2), random_state=0).fit(X, X[:, 0])
    frozen = model.kernel_.frozen()
    entries = frozen(X)
    for array in model.kernel_.weights_, model.support_vectors_:
        before = model.predict(X)
        array *= 3
        assert_allclose(model.predict(X), pickle.loads(pickle.dumps(model)).predict(X))
        assert not np.allclose(model.predict(X), before)
    assert_allclose(frozen(X), entries)


def test_a_function_follows_additions_to_its_own_circuit():
    f, W = kl.compile(scaled_map(), kl.Probs()), [0.3, 0.8]
    f.jacobian(X, W)
    f.circuit.h(0).cnot(0, 1)
    fresh = kl.compile(f.circuit, kl.Probs())
    for each in copy.deepcopy(f), f:
        assert_allclose(each.jacobian(X, W), fresh.jacobian(X, W))
        assert_allclose(each(X, W), fresh(X, W))

"""Without a seed, no copy repeats another's shots. With one, every copy does."""

import copy
import os
import pickle

import numpy as np
import pytest

import ketlearn as kl

X = np.linspace(0.5, 2.5, 8)[:, None]


def function(seed):
    return kl.compile(kl.feature_maps.angle(1), kl.Z(0), kl.Simulator(10**6, seed=seed)), lambda f: f(X)


def gradient(seed):
    return function(seed)[0], lambda f: f.vjp(X)[1](np.ones(len(X)))[0]


def kernel(kind, noise=None):
    def make(seed):
        return kind(kl.feature_maps.angle(1), backend=kl.Simulator(10**6, noise, seed=seed)), lambda k: k(
            X, X + 1
        )

    return make


def estimator(kind):
    def make(seed):
        model = kind(random_state=0).fit(X, np.sin(X[:, 0]))
        return model.set_params(backend=kl.Simulator(10**6, seed=seed)), lambda model: model.predict(X)

    return make


def layer(seed):
    import torch

    from ketlearn.torch import QuantumLayer

    made = QuantumLayer(kl.feature_maps.angle(1), kl.Z(0), kl.Simulator(10**6, seed=seed))
    return made, lambda layer: layer(torch.tensor(X)).detach().numpy()


def pennylane_device(seed):
    import pennylane as qml

    from ketlearn.pennylane import KetlearnDevice

    tape = qml.tape.QuantumScript([qml.RX(1.0, 0)], [qml.sample(qml.Z(0))], shots=200)
    return KetlearnDevice(seed=seed), lambda device: np.asarray(device.execute(tape))


def in_a_child(thing, draw):
    read, write = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(write, pickle.dumps(draw(thing)))
        finally:
            os._exit(0)
    os.close(write)
    os.waitpid(child, 0)
    with open(read, "rb") as pipe:
        return pickle.load(pipe)


COPIES = [
    lambda thing, draw: draw(copy.deepcopy(thing)),
    lambda thing, draw: draw(pickle.loads(pickle.dumps(thing))),
]
SAMPLED = {
    "function": function,
    "gradient": gradient,
    "fidelity kernel": kernel(kl.FidelityKernel),
    "noisy fidelity kernel": kernel(kl.FidelityKernel, kl.Channel.depolarizing(0.01)),
    "projected kernel": kernel(kl.ProjectedKernel),
    "variational model": estimator(kl.VariationalRegressor),
    "kernel model": estimator(kl.KernelRegressor),
    "layer": layer,
    "PennyLane device": pennylane_device,
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("name", SAMPLED)
def test_copies_share_their_shots_only_with_a_seed(name, seed):
    thing, draw = SAMPLED[name](seed)
    draw(thing)
    for in_a_copy in COPIES + [in_a_child] * hasattr(os, "fork"):
        assert np.array_equal(in_a_copy(thing, draw), in_a_copy(thing, draw)) == (seed is not None)

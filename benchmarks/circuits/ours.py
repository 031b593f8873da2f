"""A case through ketlearn's function, estimator or torch layer."""

from functools import reduce
from operator import matmul

import numpy as np

import ketlearn as kl

EPOCHS = 20


def circuit_and_readout(case):
    circuit = kl.Circuit(case.n)
    x, w = circuit.inputs(case.n_features), circuit.weights(case.n_weights)
    if case.amplitudes:
        circuit.amplitudes(x)
    for name, qubits, angles in case.gates:
        circuit.add(name, [angle.of(x, w) for angle in angles], qubits)
    if case.readout == "probs":
        return circuit, kl.Probs(range(min(case.n, 3)))
    return circuit, [
        sum(
            factor * reduce(matmul, (getattr(kl, letter)(q) for q, letter in string.items()))
            for factor, string in terms
        )
        for terms in case.columns
    ]


def ketlearn(case, X, y, backend=None):
    circuit, readout = circuit_and_readout(case)
    if case.through == "torch":
        return _layer(case, circuit, readout, X, y, backend)
    if case.through == "estimator":
        return _estimator(circuit, readout, X, y, backend)
    f = kl.compile(circuit, readout, backend)
    return (lambda W: f(X, W)) if case.work == "forward" else lambda W: f.loss_and_grad(X, W, y)[1]


def _layer(case, circuit, readout, X, y, backend):
    import torch

    from ketlearn.torch import QuantumLayer

    layer, X, y = QuantumLayer(circuit, readout, backend).double(), torch.tensor(X), torch.tensor(y)

    def step(W):
        layer.weights.data, layer.weights.grad = torch.from_numpy(W), None
        if case.work == "forward":
            with torch.no_grad():
                return layer(X).numpy()
        torch.nn.functional.mse_loss(layer(X), y).backward()
        return layer.weights.grad.numpy()

    return step


def _estimator(circuit, readout, X, y, backend):
    """A whole fit, checks and planning included, counted as its number of full-batch steps."""

    def fit(W, epochs):
        settings = {
            "optimizer": "gd",
            "learning_rate": 0.1,
            "batch_size": None,
            "calibrate": False,
            "tol": None,
        }
        model = kl.VariationalRegressor(
            circuit, readout, backend=backend, max_iter=epochs, initial_weights=W, **settings
        )
        return model.fit(X, y if y.shape[1] > 1 else y[:, 0])

    def step(W):
        fit(W, EPOCHS)

    step.count, step.answer = EPOCHS, lambda W: (W - np.ravel(fit(W, 1).weights_)) / 0.1
    return step

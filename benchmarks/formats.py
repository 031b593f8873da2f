"""Loading programs, the PennyLane device against PennyLane's own, and ketlearn.isqtools against isqtools.

python benchmarks/formats.py [load] [device] [isqtools] [--smoke]
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import command_line, row, table, timed

import ketlearn as kl
from ketlearn.simulate import cache as plans

IRIS = Path(__file__).resolve().parents[1] / "examples" / "iris.isq"


def long_circuit(gates):
    rng, circuit = np.random.default_rng(0), kl.Circuit(20)
    w = circuit.weights(gates // 4)
    for k in range(gates // 4):
        a, b = rng.choice(20, 2, replace=False)
        circuit.h(a).rx(rng.normal(), b).cz(a, b).ry(w[k], a)
    return circuit


def load(smoke):
    sizes = (100, 1_000) if smoke else (10_000, 100_000)
    circuits = [long_circuit(size) for size in sizes]
    loop = "param w[]; qbit q[20]; procedure main() {{ for i in 0:{} Ry(w[i], q[i % 20]); }}"
    programs = {
        "isQ": (kl.from_isq, [circuit.to_isq() for circuit in circuits]),
        "isQ, as a loop": (kl.from_isq, [loop.format(size) for size in sizes]),
        "QCIS": (kl.from_qcis, [circuit.to_qcis() for circuit in circuits]),
        "OpenQASM 2": (kl.from_qasm, [c.bind(weights=np.ones(c.n_weights)).to_qasm(2) for c in circuits]),
        "OpenQASM 3": (kl.from_qasm, [circuit.to_qasm(3) for circuit in circuits]),
    }
    del circuits
    table("Loading", *(f"{size:,} gates, s" for size in sizes), "Growth (10 is linear)")
    for name, (read, texts) in programs.items():
        read(texts[0])
        times, counts = zip(
            *(timed(lambda t=text, read=read: len(read(t).operations), 3, 2) for text in texts), strict=True
        )
        assert counts == sizes
        row(name, f"{times[0]:.3f}", f"{times[1]:.3f}", f"{times[1] / times[0]:.1f}")


def device(smoke):
    import pennylane as qml

    def templates(x, w):
        qml.AngleEmbedding(x, range(w.shape[1]))
        qml.StronglyEntanglingLayers(w, range(w.shape[1]))
        return qml.expval(qml.Z(0))

    def single_gates(x, w):
        n = w.shape[1]
        for q in range(n):
            qml.RX(x[:, q], q)
        for layer in w:
            for q, angles in enumerate(layer):
                qml.Rot(*angles, q)
            for q in range(n):
                qml.CNOT([q, (q + 1) % n])
        return qml.expval(qml.Z(0))

    def step(node, x, w):
        return torch.autograd.grad(node(x, w).square().mean(), w)[0]

    # Each peer at its fastest way to differentiate a broadcast circuit.
    settings = {
        "ketlearn.qubit": {},
        "default.qubit": {"diff_method": "backprop"},
        "lightning.qubit": {"diff_method": "adjoint"},
    }
    table("Gradient step, 4 layers", "Qubits", "Rows", *(f"{name}, ms" for name in settings), "Speed-up")
    torch.manual_seed(0)
    for function in (templates, single_gates):
        for n, rows in [(3, 4)] if smoke else [(8, 32), (8, 256), (12, 32), (12, 256)]:
            x, w = torch.randn(rows, n).double(), torch.randn(4, n, 3).double().requires_grad_()
            times, gradients = [], []
            for name, options in settings.items():
                node = qml.QNode(function, qml.device(name, wires=n), **options)
                step(node, x[:2], w)
                seconds, gradient = timed(partial(step, node, x, w), 10, 1.0)
                times.append(seconds)
                gradients.append(gradient)
                # PennyLane gathers lightning's rows into a float32 tensor.
                tolerance = 1e-6 if name == "lightning.qubit" else 1e-10
                np.testing.assert_allclose(gradient, gradients[0], atol=tolerance)
            cells = [f"{1e3 * seconds:.1f}" for seconds in times]
            label = function.__name__.replace("_", " ")
            row(label, n, rows, *cells, f"{min(times[1:]) / times[0]:.1f}x")
    print("\nThe speed-up is over the faster peer. All three simulate in double precision, through torch.")


def train_iris(package, epochs):
    """The steps of isqtools' Iris tutorial, operation for operation, on either package."""
    from sklearn.datasets import load_iris
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import minmax_scale

    features, labels = load_iris(return_X_y=True)
    scaled = minmax_scale(features, (-np.pi, np.pi)).astype(np.float32)
    parts = train_test_split(scaled, labels, test_size=0.2, random_state=2)
    x_train, x_valid, y_train, y_valid = map(torch.from_numpy, parts)
    qcis = kl.read_circuit(IRIS).to_qcis().strip()  # isqtools reads isQ only through an external compiler
    program = package.IsqCircuit(qcis=qcis, backend=package.backend.TorchBackend())

    def scores(inputs, weights):
        probabilities = program.measure(inputs=inputs, weights=weights)
        return torch.cat([probabilities[k].view(-1) for k in (0, 3, 7)]).softmax(0)

    torch.manual_seed(217)
    model, loss_of = package.neural_networks.TorchLayer(scores, 32), torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(epochs):
        optimizer.zero_grad()
        loss_of(model(x_train), y_train).backward()
        optimizer.step()
        with torch.no_grad():
            found = model(x_valid)
            result = loss_of(found, y_valid).item(), (found.argmax(1) == y_valid).float().mean().item()
    return result


def isqtools(smoke):
    import isqtools.neural_networks

    import ketlearn.isqtools

    epochs, results = 3 if smoke else 1_000, {}
    for package in (isqtools, ketlearn.isqtools):
        train_iris(package, 2)
        results[package.__name__] = timed(lambda p=package: plans.clear() or train_iris(p, epochs), 3, 10)
    table(f"Iris tutorial, {epochs:,} epochs", "Seconds", "Loss", "Accuracy", "Speed-up")
    slow, expected = results["isqtools"]
    for name, (seconds, found) in results.items():
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)
        row(name, f"{seconds:.2f}", f"{found[0]:.6f}", f"{found[1]:.5f}", f"{slow / seconds:.1f}x")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (load, device, isqtools)}
    parser = command_line(__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.smoke)

"""Four tutorials' worth of Qiskit Machine Learning, with its own classes and with ketlearn.qiskit's.

python benchmarks/qiskit_ml.py [--smoke] [PART OF A NAME ...]

Each is one function of `lib`, which holds the names that differ. A time is that of the whole function: data,
circuits, planning, fits and predictions. Both sides are exact, and in double precision up to the connector.
The peer runs once; ketlearn's best of five runs counts.

The first four rows are the tutorials. The others vary them: with a gradient method, and with parts that cost the
same on both sides and are then most of ketlearn's time. COBYLA breaks ties by the last bit of a loss, so only
its first losses must agree; with L-BFGS-B, all must.
"""

import warnings
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from harness import command_line, row, table, timed
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes, z_feature_map, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning import algorithms, connectors, kernels, neural_networks, optimizers
from qiskit_machine_learning.algorithms import QSVC, NeuralNetworkClassifier, NeuralNetworkRegressor
from qiskit_machine_learning.optimizers import L_BFGS_B
from qiskit_machine_learning.utils import algorithm_globals
from sklearn.datasets import load_digits
from sklearn.decomposition import KernelPCA
from sklearn.svm import SVC
from torch import nn

import ketlearn.qiskit
from ketlearn.simulate import cache as plans

PEER = SimpleNamespace(
    EstimatorQNN=neural_networks.EstimatorQNN,
    SamplerQNN=neural_networks.SamplerQNN,
    FidelityQuantumKernel=kernels.FidelityQuantumKernel,
    VQC=algorithms.VQC,
    VQR=algorithms.VQR,
    TorchConnector=connectors.TorchConnector,
    COBYLA=optimizers.COBYLA,
)
DIGITS = load_digits(n_class=2)


def joined(feature_map, ansatz):
    return {
        "circuit": feature_map.compose(ansatz),
        "input_params": feature_map.parameters,
        "weight_params": ansatz.parameters,
    }


def parity(outcome):
    return outcome.bit_count() % 2


def plane():
    """Twenty points, and the side of a diagonal that each lies on."""
    points = np.random.default_rng(1).uniform(-1, 1, (20, 2))
    return points, (points.sum(axis=1) > 0).astype(int)


def wave():
    """Twenty noisy samples of a sine, and a one-qubit map and ansatz for them."""
    rng, feature_map, ansatz = np.random.default_rng(2), QuantumCircuit(1), QuantumCircuit(1)
    feature_map.ry(Parameter("x"), 0)
    ansatz.ry(Parameter("w"), 0)
    angles = rng.uniform(-np.pi, np.pi, (20, 1))
    return angles, np.sin(angles[:, 0]) + rng.uniform(-0.2, 0.2, 20), (feature_map, ansatz)


def trained(build, optimizer, X, y):
    """What both sides must agree on: the losses along the way, and the outputs at the end."""
    losses = []
    model = build(optimizer=optimizer, callback=lambda _, loss: losses.append(loss)).fit(X, y)
    model.score(X, y)
    if isinstance(optimizer, optimizers.COBYLA):
        return [losses[: len(model.weights) + 1]]
    return [losses, model.neural_network.forward(X, model.weights)]


def classifiers_and_regressors(lib, steps, optimizer=None):
    algorithm_globals.random_seed, optimizer = 3, optimizer or lib.COBYLA
    (points, side), (angles, heights, line) = plane(), wave()
    parts = {"feature_map": zz_feature_map(2), "ansatz": real_amplitudes(2)}
    by_sign = lib.EstimatorQNN(**joined(**parts))
    by_parity = lib.SamplerQNN(**joined(**parts), interpret=parity, output_shape=2)
    thirds = np.array(["left", "middle", "right"])[np.digitize(points[:, 0], [-0.3, 0.3])]
    tasks = [
        (partial(NeuralNetworkClassifier, by_sign), optimizer, points, 2 * side - 1),
        (partial(NeuralNetworkClassifier, by_parity), optimizer, points, side),
        (partial(lib.VQC, **parts, loss="squared_error"), optimizer, points, np.eye(2)[side]),
        (partial(lib.VQC, **parts, output_shape=3), optimizer, points, thirds),
        (partial(NeuralNetworkRegressor, lib.EstimatorQNN(**joined(*line))), L_BFGS_B, angles, heights),
        (partial(lib.VQR, None, *line), L_BFGS_B, angles, heights),
    ]
    return [each for build, kind, X, y in tasks for each in trained(build, kind(maxiter=steps), X, y)]


def kernel_methods(lib, rows):
    points = np.random.default_rng(4).uniform(0, 2 * np.pi, (rows + rows // 4, 2))
    train, test, labels = points[:rows], points[rows:], np.sin(points[:rows]).prod(axis=1) > 0
    kernel = lib.FidelityQuantumKernel(feature_map=zz_feature_map(2, entanglement="linear"))
    gram, block = kernel.evaluate(train), kernel.evaluate(test, train)
    return [
        gram,
        block,
        SVC(kernel="precomputed").fit(gram, labels).predict(block),
        SVC(kernel=kernel.evaluate).fit(train, labels).predict(test),
        QSVC(quantum_kernel=kernel).fit(train, labels).predict(test),
        np.abs(KernelPCA(2, kernel="precomputed").fit(gram).transform(block)),
    ]


def descended(model, loss, X, y, steps, batch_size):
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(steps):
        for rows, targets in zip(X.split(batch_size), y.split(batch_size), strict=True):
            optimizer.zero_grad()
            value = loss(model(rows), targets)
            value.backward()
            optimizer.step()
            losses.append(value.item())
    return losses


def torch_connector(lib, steps, batch_size=20, connector=None):
    torch.manual_seed(5)
    connector = connector or lib.TorchConnector
    (points, side), (angles, heights, line) = plane(), wave()
    wiring = joined(zz_feature_map(2), real_amplitudes(2, reps=1))
    by_sign = lib.EstimatorQNN(**wiring, input_gradients=True)
    by_parity = lib.SamplerQNN(**wiring, interpret=parity, output_shape=2, input_gradients=True)
    curve, floats = lib.EstimatorQNN(**joined(*line)), partial(torch.tensor, dtype=torch.float)
    hybrid = nn.Sequential(
        *(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(18, 2)),
        *(connector(by_sign), nn.Linear(1, 2)),
    )
    pictures, digits = floats(DIGITS.images[:20, None] / 16), torch.tensor(DIGITS.target[:20])
    tasks = [
        (connector(by_sign), nn.MSELoss(), floats(points), floats(2 * side[:, None] - 1)),
        (connector(by_parity), nn.CrossEntropyLoss(), floats(points), torch.tensor(side)),
        (connector(curve), nn.MSELoss(), floats(angles), floats(heights[:, None])),
        (hybrid, nn.CrossEntropyLoss(), pictures, digits),
    ]
    return [descended(*task, steps, batch_size) for task in tasks]


def convolutional_ansatz():
    """Three rounds, each of which mixes neighbours in a ring, then folds one half of the qubits into the other."""
    qc, qubits, weights = QuantumCircuit(8), list(range(8)), iter(ParameterVector("w", 63))

    def mix(a, b):
        qc.rz(-np.pi / 2, b)
        qc.cx(b, a)
        qc.rz(next(weights), a)
        qc.ry(next(weights), b)
        qc.cx(a, b)
        qc.ry(next(weights), b)

    while half := len(qubits) // 2:
        ring = list(pairwise([*qubits, qubits[0]]))
        for a, b in ring[::2] + ring[1::2]:
            mix(a, b)
            qc.cx(b, a)
            qc.rz(np.pi / 2, a)
        for a, b in zip(qubits[:half], qubits[half:], strict=True):
            mix(a, b)
        qubits = qubits[half:]
    return qc


def convolutional_network(lib, steps, rows, optimizer=None):
    """Tell lying from standing strokes of two pixels, in noisy pictures of 2 x 4."""
    algorithm_globals.random_seed, rng = 6, np.random.default_rng(6)
    pictures, stands = rng.uniform(0, np.pi / 4, (rows, 2, 4)), np.arange(rows) % 2
    for picture, upright in zip(pictures, stands, strict=True):
        top, left = rng.integers([2 - upright, 3 + upright])
        picture[top : top + 1 + upright, left : left + 2 - upright] = np.pi / 2
    network = lib.EstimatorQNN(
        **joined(z_feature_map(8), convolutional_ansatz()), observables=SparsePauliOp("Z" + "I" * 7)
    )
    build = partial(NeuralNetworkClassifier, network)
    return trained(build, (optimizer or lib.COBYLA)(maxiter=steps), pictures.reshape(rows, 8), 2 * stands - 1)


# A name, the function, its sizes, those for a smoke test, and how far its results may differ.
CASES = [
    ("Classifiers and regressors", classifiers_and_regressors, (40,), (10,), 1e-7),
    ("Kernels", kernel_methods, (40,), (8,), 1e-9),
    ("Torch connector", torch_connector, (20,), (1,), 1e-4),
    ("Convolutional network", convolutional_network, (200, 35), (65, 2), 1e-7),
    ("Classifiers, by L-BFGS-B", classifiers_and_regressors, (5, L_BFGS_B), (1, L_BFGS_B), 1e-7),
    ("Convolutional network, by L-BFGS-B", convolutional_network, (2, 16, L_BFGS_B), (1, 2, L_BFGS_B), 1e-7),
    (
        "Classifiers, with the peer's COBYLA",
        classifiers_and_regressors,
        (40, PEER.COBYLA),
        (10, PEER.COBYLA),
        1e-7,
    ),
    (
        "Torch, with the peer's connector",
        torch_connector,
        (20, 20, PEER.TorchConnector),
        (1, 20, PEER.TorchConnector),
        1e-4,
    ),
    ("Torch, a row at a time", torch_connector, (2, 1), (1, 1), 1e-4),
]


def afresh(tutorial, lib, sizes):
    plans.clear()
    return tutorial(lib, *sizes)


def main():
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*iprint")
    table("Tutorial", "Qiskit Machine Learning, s", "ketlearn, s", "Speed-up", "Largest difference")
    for name, tutorial, sizes, tiny, tolerance in CASES:
        if options.names and not any(text in name for text in options.names):
            continue
        given, repeats = (tiny, 1) if options.smoke else (sizes, 5)
        seconds, own = timed(partial(afresh, tutorial, ketlearn.qiskit, given), repeats)
        peer_seconds, other = timed(partial(afresh, tutorial, PEER, given), 1)
        gap = max(np.abs(np.subtract(a, b, dtype=float)).max() for a, b in zip(own, other, strict=True))
        assert gap <= tolerance, f"{name}: the two sides differ by {gap:.1e}"
        row(name, f"{peer_seconds:.2f}", f"{seconds:.4f}", f"{peer_seconds / seconds:.0f}x", f"{gap:.0e}")


if __name__ == "__main__":
    main()

"""Each model against its definition, written out again with PennyLane, SciPy or torch."""

from functools import reduce
from itertools import combinations

import naive
import numpy as np
import pytest
import scipy.linalg
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import minmax_scale, scale
from sklearn.svm import SVC

from ketlearn import zoo
from ketlearn.zoo.levelling import first_level
from ketlearn.zoo.network import Network

qml = pytest.importorskip("pennylane")

RNG = np.random.default_rng(0)
X, IMAGES, Y = RNG.normal(size=(8, 5)), RNG.normal(size=(8, 25)), np.arange(8) % 2
SIGNS, BRIEF = 2 * Y - 1, {"max_steps": 3, "convergence_interval": None, "learning_rate": 0.1}


def angles(rows):
    return minmax_scale(rows, (-1, 1)) * np.pi / 2


def each_row(n, circuit, rows):
    return np.array(
        [qml.QNode(circuit, qml.device("default.qubit", wires=n), diff_method=None)(x) for x in rows]
    )


def check(model, probabilities, loss, rows=X):
    """The probability of the second class, the loss over all rows, and that loss's gradient."""
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], probabilities, atol=1e-12)
    problem, parameters = model._problem(model._features(model._rows(rows)), Y), model.parameters_[0]
    value, gradient = problem.loss_and_gradient(parameters, None)
    assert model._loss_factor * value == pytest.approx(loss, abs=1e-12)
    direction = np.random.default_rng(1).normal(size=len(parameters))
    direction[getattr(problem, "frozen", [])] = 0
    slope = naive.slope(lambda point: problem.loss(point, None), parameters, direction, 1e-4)
    assert gradient @ direction == pytest.approx(slope, abs=1e-8)


def cross_entropy(probabilities):
    return -np.log(np.where(Y, probabilities, 1 - probabilities)).mean()


def padded(x, n):
    x = np.append(x, [2.0**-n] * (2**n - len(x)))
    return x / np.linalg.norm(x)


def test_circuit_centric():
    model = zoo.CircuitCentricClassifier(n_input_copies=2, n_layers=2, **BRIEF).fit(X, Y)
    *weights, factor, bias = model.parameters_[0]

    def circuit(x):
        qml.StatePrep(np.kron(padded(x, 3), padded(x, 3)), range(6))
        qml.StronglyEntanglingLayers(np.reshape(weights, (2, 6, 3)), range(6))
        return qml.expval(qml.Z(0))

    f = each_row(6, circuit, X) + bias
    assert factor == 1
    assert bias != 0.01
    check(model, (1 + f / (1 + abs(bias))) / 2, np.mean((f - SIGNS) ** 2) / 2)


def test_tree_tensor():
    model = zoo.TreeTensorClassifier(**BRIEF).fit(X, Y)
    *w, _, bias = model.parameters_[0]

    def circuit(x):
        qml.StatePrep(padded(x, 4), range(4))
        qml.AngleEmbedding(w[:4], range(4), "Y"), qml.CNOT([1, 0]), qml.CNOT([3, 2])
        qml.RY(w[4], 0), qml.RY(w[5], 2), qml.CNOT([2, 0]), qml.RY(w[6], 0)
        return qml.expval(qml.Z(0))

    f = each_row(4, circuit, X) + bias
    check(model, (1 + f / (1 + abs(bias))) / 2, np.mean((f - SIGNS) ** 2))


def test_iqp_variational():
    model = zoo.IQPVariationalClassifier(repeats=2, n_layers=3, **BRIEF).fit(X, Y)

    def circuit(x):
        qml.IQPEmbedding(x, range(5), n_repeats=2)
        qml.StronglyEntanglingLayers(model.parameters_[0, :-2].reshape(3, 5, 3), range(5), imprimitive=qml.CZ)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    f = each_row(5, circuit, angles(X))
    check(model, (1 + f) / 2, np.mean(1 - SIGNS * f) / 2)


def test_separable_variational():
    model = zoo.SeparableVariationalClassifier(encoding_layers=1, **BRIEF).fit(X, Y)

    def circuit(x):
        for q, (first, last) in enumerate(model.parameters_[0, :-2].reshape(5, 2, 3)):
            qml.Rot(*first, q), qml.RY(x[q], q), qml.Rot(*last, q)
        return [qml.expval(qml.Z(q)) for q in range(5)]

    p = 1 / (1 + np.exp(-6 * each_row(5, circuit, angles(X)).mean(axis=1)))
    check(model, p, cross_entropy(p))


@pytest.mark.parametrize(
    ("separable", "read", "k"), [(False, "full", 3), (False, "half", 1), (True, "full", 3)]
)
def test_data_reuploading(separable, read, k):
    kind, rows = (
        zoo.DataReuploadingClassifierSeparable if separable else zoo.DataReuploadingClassifier,
        IMAGES[:, :7],
    )
    model = kind(n_layers=2, observable_type=read, **BRIEF).fit(rows, Y)
    theta, omega = model.parameters_[0, :54].reshape(2, 3, 3, 3)
    alpha, biases = model.parameters_[0, 54:].reshape(2, 2, k)

    def circuit(x):
        for layer, scaled in enumerate(omega * np.append(x, [0, 0]).reshape(3, 3)):
            if separable or layer == 2:
                [qml.Rot(*(scaled[q] + theta[q, layer]), q) for q in range(3)]
            else:
                [(qml.Rot(*scaled[q], q), qml.Rot(*theta[q, layer], q)) for q in range(3)]
                qml.CZ([layer, layer + 1])
        return [qml.expval(qml.Z(q)) for q in range(k)]

    z, y = each_row(3, circuit, angles(rows)), SIGNS[:, None]
    losses = (alpha[0] * (1 - z) / 2 - (1 - y) / 2) ** 2 + (alpha[1] * (1 + z) / 2 - (1 + y) / 2) ** 2
    assert (alpha != 1).all()
    assert not biases.any()
    check(model, (1 + z.mean(axis=1)) / 2, losses.sum(axis=1).mean() / 2, rows)


@pytest.mark.parametrize("separable", [False, True])
def test_dressed_circuit(separable):
    kind = zoo.DressedQuantumCircuitClassifierSeparable if separable else zoo.DressedQuantumCircuitClassifier
    model = kind(n_layers=2, **BRIEF).fit(X, Y)
    weights, inward, outward = np.split(model.parameters_.reshape(-1, 5), [2, 7])
    turns = np.pi / 2 * np.tanh(scale(X) @ inward.T)

    def circuit(u):
        [(qml.H(q), qml.RY(u[q], q)) for q in range(5)]
        qml.BasicEntanglerLayers(weights, range(5), qml.RY)
        return [qml.expval(qml.Z(q)) for q in range(5)]

    z = -np.sin(turns + weights.sum(axis=0)) if separable else each_row(5, circuit, turns)
    p = 1 / (1 + np.exp(z @ (outward[0] - outward[1])))
    check(model, p, cross_entropy(p))


@pytest.mark.parametrize("d", [1, 3])
def test_metric_learner_compares_all_pairs(d):
    rows = X[np.argsort(Y), :d]
    model = zoo.QuantumMetricLearner(n_layers=2, batch_size=4, **BRIEF).fit(rows, np.sort(Y))

    def circuit(x):
        qml.QAOAEmbedding(x, model.parameters_.reshape(2, -1), range(d + 1))
        return qml.state()

    states = each_row(d + 1, circuit, angles(rows))
    F = np.abs(states @ states.conj().T) ** 2
    within = (F[:4, :4].sum() - 4 + F[4:, 4:].sum() - 4) / 24
    check(model, F[:, 4:].sum(axis=1) / F.sum(axis=1), 1 + F[:4, 4:].mean() - within, rows)


@pytest.mark.parametrize("kind", [zoo.QuantumBoltzmannMachine, zoo.QuantumBoltzmannMachineSeparable])
def test_boltzmann_machine_has_a_weight_for_each_pair(kind):
    model = kind(visible_qubits="half", temperature=3, **BRIEF).fit(X, Y)

    def word(letters):
        return reduce(np.kron, [naive.PAULI[letters.get(q, "I")] for q in range(5)]).real

    terms = [word({q: axis}) for q in range(5) for axis in "ZX"]
    terms += [
        word({i: "Z", j: "Z"}) for i, j in combinations(range(5), 2) if kind is zoo.QuantumBoltzmannMachine
    ]
    hamiltonians = np.einsum("rd,td,tij->rij", scale(X), model.parameters_.reshape(len(terms), 5), terms)
    states = scipy.linalg.expm(-hamiltonians / 3)
    p = 0.5 + np.einsum("rij,ji->r", states, terms[0] + terms[2]) / np.einsum("rii->r", states) / 4
    check(model, p, cross_entropy(p))


@pytest.mark.parametrize("kind", [zoo.QuantumBoltzmannMachine, zoo.QuantumBoltzmannMachineSeparable])
def test_boltzmann_machine_is_finite_when_degenerate_or_cold(kind):
    rows = np.array([[-1.0, 1], [0, 0], [1, -1]])
    model = kind(temperature=1e-6, **BRIEF).fit(rows, [0, 1, 1])
    assert np.isfinite(model.parameters_).all()
    assert model.predict_proba(rows)[1] == pytest.approx(0.5)


def test_weinet_mixes_nine_distinct_shifts():
    model = zoo.WeiNet(**BRIEF).fit(IMAGES, Y)
    mixture, weights = scipy.special.softmax(model.parameters_[0, :9]), model.parameters_[0, 9:]
    shifts = [np.eye(8)[(np.arange(8) + a) % 8] for a in (-1, 0, 1)]
    states = np.pad(IMAGES.reshape(8, 5, 5), [(0, 0), (0, 3), (0, 3)]).reshape(8, 64)
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    outcomes = np.tensordot(mixture, [(states @ np.kron(a, b).T) ** 2 for a in shifts for b in shifts], 1)
    z = [1 - 2 * (np.arange(64) >> 5 - q & 1) for q in (0, 1, 3, 4)]
    p = 1 / (
        1
        + np.exp(
            -outcomes @ np.transpose([*z, *(a * b for a, b in combinations(z, 2)), np.ones(64)]) @ weights
        )
    )
    check(model, p, cross_entropy(p), IMAGES)
    starts = {
        zoo.WeiNet(filter_name=name, **BRIEF).fit(IMAGES, Y).loss_curve_[0]
        for name in model.grid["filter_name"]
    }
    assert len(starts) == 3


@pytest.mark.parametrize(("side", "k", "pad"), [(3, 2, True), (5, 5, True), (5, 3, False), (8, 2, False)])
def test_convolutional_head(side, k, pad):
    torch = pytest.importorskip("torch")
    F, network, rng = torch.nn.functional, Network(side, 2, k, pad), np.random.default_rng(0)
    images, cotangent = rng.integers(2, size=(3, side, side, 2)).astype(float), rng.normal(size=3)
    flat = torch.tensor(network.initial(rng) + 0.01, requires_grad=True)
    sizes = [(rows + 1) * columns for rows, columns in network.shapes]
    layers = [
        part.reshape(-1, shape[1]) for part, shape in zip(flat.split(sizes), network.shapes, strict=True)
    ]
    x = torch.tensor(images).permute(0, 3, 1, 2)
    for layer in layers[:2]:
        filters = layer[:-1].reshape(k, k, -1, layer.shape[1]).permute(3, 2, 0, 1)
        x = F.max_pool2d(F.conv2d(F.pad(x, [(k - 1) // 2, k // 2] * 2), filters, layer[-1]), 2, ceil_mode=pad)
    x = (x.permute(0, 2, 3, 1).flatten(1) @ layers[2][:-1] + layers[2][-1]).relu() @ layers[3][:-1] + layers[
        3
    ][-1]
    x[:, 0].backward(torch.tensor(cotangent))
    logits, pull = network.vjp(images, flat.detach().numpy())
    np.testing.assert_allclose(logits, x[:, 0].detach(), atol=1e-12)
    np.testing.assert_allclose(pull(cotangent), flat.grad, atol=1e-11)


def test_quanvolution_counts_the_ones_of_the_likeliest_outcome():
    model = zoo.QuanvolutionalNeuralNetwork(n_qchannels=2, **BRIEF).fit(IMAGES, Y)
    lit, maps = angles(IMAGES).reshape(8, 5, 5) > 0, model._features(model._rows(IMAGES))
    assert maps.shape == (8, 4, 4, 2)
    for row, i, j, channel in [(0, 0, 3, 0), (1, 2, 1, 1), (5, 3, 0, 1), (7, 1, 2, 0)]:
        state = naive.state(
            model.circuit_, np.pi * lit[row, i : i + 2, j : j + 2].ravel(), model.angles_[channel]
        )
        assert maps[row, i, j, channel] == int(np.abs(state).argmax()).bit_count()


def check_machine(model, gram):
    expected = SVC(kernel="precomputed", C=model.C).fit(gram, Y).decision_function(gram)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-6)


def test_fidelity_kernels():
    def iqp(x):
        qml.IQPEmbedding(x, range(5), n_repeats=2)
        return qml.state()

    def separable(x):
        [(qml.RX(-np.pi / 4, q), qml.RY(-x[q], q)) for q in [*range(5)] * 3]
        return qml.state()

    models = zoo.IQPKernelClassifier(repeats=2, C=10), zoo.SeparableKernelClassifier(encoding_layers=3)
    for model, circuit in zip(models, (iqp, separable), strict=True):
        states = each_row(5, circuit, angles(X))
        check_machine(model.fit(X, Y), np.abs(states @ states.conj().T) ** 2)


def test_projected_kernel_fixes_its_width_in_fit():
    model = zoo.ProjectedQuantumKernel(t=0.3, trotter_steps=2, gamma_factor=2).fit(X, Y)

    def circuit(x):
        [qml.Rot(*turns, q) for q, turns in enumerate(model.machine_.kernel_.weights_)]
        for j in [*range(5)] * 2:
            [gate(x[j] * 0.3 * 5 / 2, [j, j + 1]) for gate in (qml.IsingXX, qml.IsingYY, qml.IsingZZ)]
        return [qml.expval(pauli(q)) for q in range(6) for pauli in (qml.X, qml.Y, qml.Z)]

    features = each_row(6, circuit, angles(X))
    check_machine(model, rbf_kernel(features, gamma=2 / (5 * features.var())))
    assert model.decision_function(X[:1]) == pytest.approx(model.decision_function(X)[:1])


def test_kitchen_sink_shots_follow_the_circuit():
    model = zoo.QuantumKitchenSinks(n_episodes=2).fit(X[:, :4], Y)
    rows = 0.3 + 1e-9 * np.random.default_rng(0).random((20_000, 4))
    bits = np.concatenate(list(model._shots(rows))).reshape(-1, 4, 2)[:, :, 1]

    def circuit(u):
        qml.AngleEmbedding(u, range(4))
        [qml.CNOT(pair) for pair in ([0, 1], [2, 3], [0, 2], [1, 3])]
        return qml.probs()

    expected = each_row(4, circuit, [(model.directions_ @ rows[0] + model.phases_)[1::2]])[0]
    np.testing.assert_allclose(
        np.bincount(bits @ [8, 4, 2, 1], minlength=16) / len(rows), expected, atol=0.012
    )


def is_level(losses, window):
    recent, earlier = losses[-window:], losses[-2 * window : -window]
    return abs(np.mean(recent) - np.mean(earlier)) <= np.std(recent) / (2 * np.sqrt(window))


@pytest.mark.parametrize("kind", [zoo.TreeTensorClassifier, zoo.QuantumBoltzmannMachineSeparable])
def test_training_stops_at_the_first_level_step(kind):
    model = kind(convergence_interval=30, learning_rate=0.1).fit(X, Y)
    curve = model.loss_curve_
    assert model.converged_
    assert [k for k in range(62, len(curve) + 1) if is_level(curve[:k], 30)] == [len(curve)]
    capped = kind(convergence_interval=None, learning_rate=0.1, max_steps=len(curve)).fit(X, Y)
    assert np.array_equal(capped.parameters_, model.parameters_)
    assert first_level(np.ones(500), 1, 500, 200) == 402

"""Programs in the style of PennyLane's demos, on `default.qubit`, on `ketlearn.qubit`, and with `jit` added.

python benchmarks/pennylane_demos.py [--smoke] [NAME ...]

Each is one function, and only its `qnode` decorator differs. The first table times whole runs, with their
tracing and planning. The second times programs that are written for `jax.jit`: a step, and the time from a
new QNode to the first step's result. Every library is loaded beforehand, by a tiny run. Answers must agree.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml
import torch
from harness import command_line, row, table, timed
from pennylane import numpy as pnp
from sklearn.datasets import load_digits, make_classification, make_moons
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from ketlearn.pennylane import jit
from ketlearn.simulate import cache

jax.config.update("jax_enable_x64", True)


def decorator(device, wrap=lambda qnode: qnode):
    return lambda wires, **options: lambda f: wrap(qml.QNode(f, qml.device(device, wires=wires), **options))


def parity_classifier(qnode, size):
    """Variational classifier (Autograd, a loop over rows)"""

    @qnode(4)
    def sign(weights, bits):
        qml.BasisState(bits, wires=range(4))
        for layer in weights:
            for q in range(4):
                qml.Rot(*layer[q], wires=q)
            for q in range(4):
                qml.CNOT([q, (q + 1) % 4])
        return qml.expval(qml.Z(0))

    def loss(weights, bias, strings, labels):
        guesses = qml.math.stack([sign(weights, bits) for bits in strings]) + bias
        return pnp.mean((guesses - labels) ** 2)

    rng, optimiser = np.random.default_rng(0), qml.NesterovMomentumOptimizer(0.3)
    strings = np.array(list(np.ndindex(2, 2, 2, 2)))
    labels = 1 - 2 * (strings.sum(1) % 2)
    weights, bias, history = pnp.array(rng.normal(0, 0.1, (2, 4, 3))), pnp.array(0.0), []
    for _ in range(size(40)):
        batch = rng.choice(16, 5)
        weights, bias = optimiser.step(loss, weights, bias, strings=strings[batch], labels=labels[batch])
        history.append(loss(weights, bias, strings, labels))
    return history


def reuploading_classifier(qnode, size):
    """Data re-uploading classifier (the same)"""

    @qnode(1)
    def overlap(weights, point, target):
        for layer in weights:
            qml.Rot(*point, wires=0)
            qml.Rot(*layer, wires=0)
        return qml.expval(qml.Hermitian(target, wires=0))

    def loss(weights, points, classes):
        overlaps = qml.math.stack(
            [overlap(weights, p, targets[c]) for p, c in zip(points, classes, strict=True)]
        )
        return pnp.mean((1 - overlaps) ** 2)

    rng, optimiser = np.random.default_rng(0), qml.AdamOptimizer(0.3)
    targets = [np.diag([1.0, 0.0]), np.diag([0.0, 1.0])]
    points = rng.uniform(-1, 1, (size(200), 3)) * [1, 1, 0]
    classes, weights = (np.linalg.norm(points, axis=1) < 0.8).astype(int), pnp.array(rng.uniform(size=(3, 3)))
    history = []
    for _ in range(size(3)):
        for start in range(0, len(points), 32):
            batch = slice(start, start + 32)
            weights = optimiser.step(loss, weights, points=points[batch], classes=classes[batch])
        history += [overlap(weights, point, target) for point in points for target in targets]
    return history


def kernel_matrix(qnode, size):
    """Kernel matrix, pair by pair"""

    @qnode(4)
    def similarity(a, b):
        qml.AngleEmbedding(a, wires=range(4))
        qml.adjoint(qml.AngleEmbedding)(b, wires=range(4))
        return qml.expval(qml.Hermitian(all_zeros, wires=range(4)))

    all_zeros, points = np.diag(np.eye(16)[0]), np.random.default_rng(0).normal(size=(size(50), 4))
    return [[similarity(a, b) for b in points] for a in points]


def quanvolution(qnode, size):
    """Quanvolution, patch by patch"""

    @qnode(4)
    def channels(pixels):
        for q in range(4):
            qml.RY(np.pi * pixels[q], wires=q)
        qml.RandomLayers(angles, wires=range(4))
        return [qml.expval(qml.Z(q)) for q in range(4)]

    rng = np.random.default_rng(0)
    angles, pictures = rng.uniform(0, 2 * np.pi, (1, 4)), rng.uniform(size=(size(8), size(28), size(28)))
    corners = [(i, j) for i in range(0, size(28), 2) for j in range(0, size(28), 2)]
    return [channels(picture[i : i + 2, j : j + 2].ravel()) for picture in pictures for i, j in corners]


def torch_layer(qnode, size):
    """`TorchLayer`"""

    @qnode(2)
    def hidden(inputs, weights):
        qml.AngleEmbedding(inputs, wires=range(2))
        qml.BasicEntanglerLayers(weights, wires=range(2))
        return [qml.expval(qml.Z(q)) for q in range(2)]

    torch.manual_seed(0)
    quantum = qml.qnn.TorchLayer(hidden, {"weights": (6, 2)})
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), quantum, torch.nn.Linear(2, 2)).double()
    points, classes = map(torch.tensor, make_moons(size(200), noise=0.1, random_state=0))
    optimiser = torch.optim.SGD(model.parameters(), 0.2)
    for _ in range(size(5)):
        for some, own in zip(points.split(5), classes.split(5), strict=True):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(some), own).backward()
            optimiser.step()
    return model(points).detach().numpy()


def patch_gan(qnode, size):
    """Patch GAN (torch; it asks for parameter shifts)"""

    @qnode(5, diff_method="parameter-shift")
    def outcomes(noise, weights):
        for q in range(5):
            qml.RY(noise[q], wires=q)
        for layer in weights:
            for q in range(5):
                qml.RY(layer[q], wires=q)
            for q in range(4):
                qml.CZ([q, q + 1])
        return qml.probs(wires=range(5))

    def picture(noise):
        patches = [outcomes(noise, weights)[:16] for weights in generators]
        return torch.cat([patch / patch.max() for patch in patches])

    torch.manual_seed(0)
    generators = [torch.rand(size(6), 5, dtype=torch.float64, requires_grad=True) for _ in range(4)]
    critic = torch.nn.Sequential(torch.nn.Linear(64, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1)).double()
    forger, judge = torch.optim.SGD(generators, 0.3), torch.optim.SGD(critic.parameters(), 0.01)
    cost = torch.nn.functional.softplus
    for real in torch.tensor(DIGITS.data[DIGITS.target == 0][: size(4)] / 16):
        fake = picture(torch.rand(5, dtype=torch.float64))
        judge.zero_grad()
        (cost(-critic(real)) + cost(critic(fake.detach()))).backward()
        judge.step()
        forger.zero_grad()
        cost(-critic(fake)).backward()
        forger.step()
    return torch.stack(generators).detach().numpy()


def two_qubit_classifier(qnode, size):
    """Tutorial: a variational classifier and its decision regions"""

    @qnode(2)
    def height(weights, x):
        qml.RX(x[0], 0)
        qml.RX(x[1], 1)
        for layer in weights:
            qml.Rot(*layer[:3], 0)
            qml.Rot(*layer[3:], 0)
            qml.CNOT([1, 0])
        return qml.expval(qml.Z(0))

    def loss(weights):
        return pnp.mean((pnp.array([height(weights, x) for x in points]) - classes) ** 2)

    points, classes = make_classification(size(30), 2, n_redundant=0, random_state=6)
    weights, optimiser = (
        pnp.array(np.random.default_rng(0).uniform(0, 3, (3, 6))),
        qml.GradientDescentOptimizer(),
    )
    history, ticks = [], np.linspace(-2.5, 2.5, size(20))
    for _ in range(size(20)):
        weights = optimiser.step(loss, weights)
        history.append(loss(weights))
    return history + [height(weights, np.array([a, b])) for a in ticks for b in ticks]


def digit_kernel(qnode, size):
    """Tutorial: digits by an SVM on an 8-qubit kernel"""

    @qnode(8)
    def similarity(a, b, width):
        qml.AngleEmbedding(a, wires=range(width))
        qml.adjoint(qml.AngleEmbedding)(b, wires=range(width))
        return qml.expval(qml.Projector([0] * width, wires=range(width)))

    chosen, count = np.isin(DIGITS.target, (3, 6)), size(36)
    points, classes = PCA(8, whiten=True).fit_transform(DIGITS.data[chosen]), DIGITS.target[chosen]
    svm = SVC(kernel=lambda A, B: np.array([[similarity(a, b, 8) for b in B] for a in A]), tol=1e-10)
    return svm.fit(points[:count], classes[:count]).decision_function(points[count : 2 * count])


def jitted_step(loss, weights):
    """One step of Adam, which gives the loss and the new weights."""
    optimiser = optax.adam(0.1)
    memory = optimiser.init(weights)

    @jax.jit
    def step(weights, memory):
        value, gradient = jax.value_and_grad(loss)(weights)
        changes, memory = optimiser.update(gradient, memory)
        return value, optax.apply_updates(weights, changes), memory, gradient

    return lambda: jax.block_until_ready(step(weights, memory))[::3]


def born_machine(qnode, size):
    """Born machine, 9 qubits"""
    width = size(9)

    @qnode(width)
    def chances(weights):
        qml.StronglyEntanglingLayers(weights, wires=range(width))
        return qml.probs()

    def discrepancy(weights):
        difference = chances(weights) - target
        return difference @ closeness @ difference

    rng, numbers = np.random.default_rng(0), np.arange(2**width)
    target = jnp.array(rng.dirichlet(np.full(2**width, 0.03)))
    closeness = jnp.array(sum(np.exp(-((numbers[:, None] - numbers) ** 2) / s) for s in (0.5, 2.0, 8.0)))
    return jitted_step(discrepancy, jnp.array(rng.uniform(size=(size(6), width, 3))))


def convolutional_network(qnode, size):
    """Convolutional network with measured pooling, 6 qubits, `vmap` over 40 rows"""

    @qnode(6)
    def chances(weights, last, pixels):
        wires = list(range(6))
        qml.AmplitudeEmbedding(pixels, wires=wires, pad_with=0.0)
        for own in weights:
            for start in (0, 1):
                for pair in zip(wires[start::2], wires[start + 1 :: 2], strict=False):
                    for k, wire in enumerate(pair):
                        qml.U3(*own[3 * k : 3 * k + 3], wires=wire)
                    for gate, angle in zip((qml.IsingXX, qml.IsingYY, qml.IsingZZ), own[6:9], strict=True):
                        gate(angle, wires=pair)
                    for k, wire in enumerate(pair):
                        qml.U3(*own[9 + 3 * k : 12 + 3 * k], wires=wire)
            for kept, dropped in zip(wires[::2], wires[1::2], strict=False):
                qml.cond(qml.measure(dropped), qml.U3)(*own[15:], wires=kept)
            wires = wires[::2]
        qml.ArbitraryUnitary(last, wires)
        return qml.probs(wires=0)

    def loss(weights):
        both = jax.vmap(chances, (None, None, 0))(*weights, pictures)
        return 1 - jnp.take_along_axis(both, classes[:, None], 1).mean()

    rng, chosen = np.random.default_rng(0), np.flatnonzero(DIGITS.target < 2)[: size(40)]
    pictures, classes = jnp.array(DIGITS.data[chosen]), jnp.array(DIGITS.target[chosen])
    return jitted_step(loss, (jnp.array(rng.uniform(size=(2, 18))), jnp.array(rng.uniform(size=15))))


DIGITS = load_digits()
WHOLE = (
    parity_classifier,
    reuploading_classifier,
    kernel_matrix,
    quanvolution,
    torch_layer,
    patch_gan,
    two_qubit_classifier,
    digit_kernel,
)
STEPPED = born_machine, convolutional_network
THEIRS, OURS, JITTED = (
    decorator("default.qubit"),
    decorator("ketlearn.qubit"),
    decorator("ketlearn.qubit", jit),
)


def tiny(count):
    return min(count, 4 if count > 9 else 2)


def afresh(work):
    cache.clear()
    return work()


def assert_equal(answers):
    for answer in answers[1:]:
        for mine, other in zip(jax.tree.leaves(answer), jax.tree.leaves(answers[0]), strict=True):
            np.testing.assert_allclose(mine, other, rtol=0, atol=1e-6)


def whole_run(demo, size):
    times, answers = [], []
    for qnode in (THEIRS, OURS, JITTED):
        demo(qnode, tiny)
        seconds, answer = timed(lambda qnode=qnode: afresh(lambda: demo(qnode, size)), 3, 1.0)
        times.append(seconds)
        answers.append(np.array(answer, float))
    assert_equal(answers)
    row(demo.__doc__, *(f"{t:.3g}" for t in times), *(f"{times[0] / t:.1f}x" for t in times[1:]))


def stepped(demo, size):
    firsts, steps, answers = [], [], []
    demo(OURS, tiny)()
    for qnode in (THEIRS, OURS):
        cache.clear()
        made, step = timed(lambda qnode=qnode: demo(qnode, size), 1)
        firsts.append(made + timed(step, 1)[0])
        seconds, answer = timed(step, 1000, 1.0)
        steps.append(1000 * seconds)
        answers.append(answer)
    assert_equal(answers)
    row(
        demo.__doc__,
        *(cell for a, b in (steps, firsts) for cell in (f"{a:.3g}", f"{b:.3g}", f"{a / b:.1f}x")),
    )


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the functions to run")
    options = parser.parse_args()
    columns = ("default.qubit (s)", "ketlearn.qubit (s)", "With jit (s)", "Device alone", "With jit")
    units = (
        "default.qubit, step (ms)",
        "ketlearn.qubit",
        "Ratio",
        "default.qubit, first result (s)",
        "ketlearn.qubit",
        "Ratio",
    )
    for demos, run, headings in ((WHOLE, whole_run, columns), (STEPPED, stepped, units)):
        table("Demo", *headings)
        for demo in demos:
            if not options.names or any(name in demo.__name__ for name in options.names):
                run(demo, tiny if options.smoke else int)

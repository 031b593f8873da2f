"""The zoo's circuit models against the same models in PennyLane with JAX, and the paper's full search.

python benchmarks/zoo.py [--smoke]            whole fits and steps at 4, 8 and 12 features
python benchmarks/zoo.py --search [--smoke]   the 5-fold search of all tabular circuit models at 6 features
python benchmarks/zoo.py --boltzmann          one fit of the Boltzmann machine on that data

JAX takes minutes to compile the models at 12 features; `--features 4 8` leaves them out.

Both sides use double precision. PennyLane runs default.qubit with backpropagation; its whole step, Adam
included, is one jitted function over the batch, and its kernels take one state a row, not a circuit a pair.
Its fit is its compile time plus our number of steps times its step, which is timed on a sample. Our fit
includes building and planning the circuit, but not the kernels' compilation, which happens once for an
installation.
"""

import time
import warnings
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from harness import command_line, row, table, timed
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import ParameterGrid
from sklearn.svm import SVC

import ketlearn as kl
from ketlearn import zoo
from ketlearn.simulate import cache as plans
from ketlearn.study.search.catalogue import group
from ketlearn.zoo import circuits
from ketlearn.zoo.registry import CLASSES, MODELS

jax.config.update("jax_enable_x64", True)

LAYERS, MOST_STEPS, SAMPLE_SECONDS = 5, 3000, 0.5


def qnode(n):
    return partial(
        qml.QNode, device=qml.device("default.qubit", wires=n), interface="jax", diff_method="backprop"
    )


def over_rows(function):
    return jax.vmap(function, (None, 0))


def padded(x, n):
    x = jnp.concatenate([x, jnp.full(2**n - len(x), 2.0**-n)])
    return x / jnp.linalg.norm(x)


def logistic(logits, y):
    return jnp.mean(jnp.logaddexp(0, logits) - y * logits)


# Each peer gives the model's loss, as a function of ketlearn's flat parameters, a batch, and labels 0 and 1.


def circuit_centric(d):
    m = (d - 1).bit_length()

    @qnode(2 * m)
    def circuit(p, x):
        qml.StatePrep(jnp.kron(padded(x, m), padded(x, m)), range(2 * m))
        qml.StronglyEntanglingLayers(p[:-2].reshape(LAYERS, -1, 3), range(2 * m))
        return qml.expval(qml.Z(0))

    return lambda p, X, y: jnp.mean((over_rows(circuit)(p, X) + p[-1] - (2 * y - 1)) ** 2) / 2


def tree_tensor(d):
    n = 2 if d <= 4 else 4

    @qnode(n)
    def circuit(p, x):
        qml.StatePrep(padded(x, n), range(n))
        weights = iter(p)
        for stride in range(1, n // 2 + 1):
            for q in range(0, n, stride):
                qml.RY(next(weights), q)
            for q in range(0, n, 2 * stride):
                qml.CNOT([q + stride, q])
        qml.RY(next(weights), 0)
        return qml.expval(qml.Z(0))

    return lambda p, X, y: jnp.mean((over_rows(circuit)(p, X) + p[-1] - (2 * y - 1)) ** 2)


def data_reuploading(d):
    n = -(-d // 3)

    @qnode(n)
    def circuit(p, x):
        theta, omega = p[:-4].reshape(2, -1)
        theta, scaled = theta.reshape(n, -1, 3), (omega.reshape(-1, 3 * n) * jnp.pad(x, (0, 3 * n - d)))
        for layer, angles in enumerate(scaled.reshape(-1, n, 3)[:-1]):
            for q in range(n):
                qml.Rot(*angles[q], q)
                qml.Rot(*theta[q, layer], q)
            for q in range(layer % 2, n - 1, 2):
                qml.CZ([q, q + 1])
        for q in range(n):
            qml.Rot(*(scaled[-1, 3 * q : 3 * q + 3] + theta[q, -1]), q)
        return qml.expval(qml.Z(0))

    def loss(p, X, y):
        z = over_rows(circuit)(p, X)
        return jnp.mean((p[-4] * (1 - z) / 2 - (1 - y)) ** 2 + (p[-3] * (1 + z) / 2 - y) ** 2) / 2

    return loss


def dressed_circuit(d):
    @qnode(d)
    def circuit(weights, u):
        for q in range(d):
            qml.H(q)
            qml.RY(u[q], q)
        qml.BasicEntanglerLayers(weights, range(d), qml.RY)
        return [qml.expval(qml.Z(q)) for q in range(d)]

    def loss(p, X, y):
        weights, inward, outward = jnp.split(p.reshape(-1, d), [LAYERS, LAYERS + d])
        z = jnp.array(over_rows(circuit)(weights, jnp.pi / 2 * jnp.tanh(X @ inward.T)))
        return logistic((outward[1] - outward[0]) @ z, y)

    return loss


def iqp_variational(d):
    @qnode(d)
    def circuit(p, x):
        qml.IQPEmbedding(x, range(d))
        qml.StronglyEntanglingLayers(p[:-2].reshape(LAYERS, d, 3), range(d), imprimitive=qml.CZ)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    return lambda p, X, y: jnp.mean(1 - (2 * y - 1) * over_rows(circuit)(p, X)) / 2


def metric_learner(d):
    @qnode(d + 1)
    def circuit(p, x):
        qml.QAOAEmbedding(x, p.reshape(-1, 2 * d + 2), range(d + 1))
        return qml.state()

    def loss(p, X, y):
        states = over_rows(circuit)(p, X)
        overlaps = states @ states.conj().T
        F = overlaps.real**2 + overlaps.imag**2
        return 1 + F[:16, 16:].mean() - (F[:16, :16].sum() + F[16:, 16:].sum() - 32) / 480

    return loss


def separable_variational(d):
    @qnode(1)
    def qubit(turns, feature):
        for angles in turns[:-1]:
            qml.Rot(*angles, 0)
            qml.RY(feature, 0)
        qml.Rot(*turns[-1], 0)
        return qml.expval(qml.Z(0))

    return lambda p, X, y: logistic(
        6 * over_rows(jax.vmap(qubit))(p[:-2].reshape(d, -1, 3), X).mean(axis=1), y
    )


# These peers fit a whole model to scaled rows, and give numbers to compare with ours.


def iqp_kernel(model, X, y):
    @qnode(X.shape[1])
    def circuit(x):
        qml.IQPEmbedding(x, range(len(x)), model.repeats)
        return qml.state()

    states = np.asarray(jax.jit(jax.vmap(circuit))(X))
    return machine(model, np.abs(states @ states.conj().T) ** 2, X, y)


def separable_kernel(model, X, y):
    @qnode(1)
    def qubit(feature):
        for _ in range(model.encoding_layers):
            qml.RX(-np.pi / 4, 0)
            qml.RY(-feature, 0)
        return qml.state()

    states = np.asarray(jax.jit(jax.vmap(jax.vmap(qubit)))(X.T))
    return machine(model, reduce(np.multiply, (np.abs(s @ s.conj().T) ** 2 for s in states)), X, y)


def projected_kernel(model, X, y):
    d = X.shape[1]

    @qnode(d + 1)
    def circuit(x):
        for q, angles in enumerate(model.machine_.kernel_.weights_):
            qml.Rot(*angles, q)
        for q in [*range(d)] * model.trotter_steps:
            for gate in (qml.IsingXX, qml.IsingYY, qml.IsingZZ):
                gate(x[q] * model.t * d / model.trotter_steps, [q, q + 1])
        return [qml.expval(pauli(q)) for q in range(d + 1) for pauli in (qml.X, qml.Y, qml.Z)]

    features = np.transpose(jax.jit(jax.vmap(circuit))(X))
    return machine(model, rbf_kernel(features, gamma=1 / (d * features.var())), X, y)


def machine(model, gram, X, y):
    SVC(kernel="precomputed", C=model.C).fit(gram, y)
    return lambda: np.abs(gram - model.machine_.kernel_(X)).max()


def kitchen_sinks(model, X, y):
    n = X.shape[1]

    @qnode(n)
    def circuit(u):
        qml.AngleEmbedding(u, range(n))
        for pair in [(q, q + 1) for q in range(0, n - 1, 2)] + [(q, q + 2) for q in range(n - 2)]:
            qml.CNOT(pair)
        return qml.probs()

    @jax.jit
    def shots(angles, draws):
        probabilities = jax.vmap(circuit)(angles)
        return (probabilities.cumsum(axis=1) < draws).sum(axis=1), probabilities[0]

    angles = (X @ model.directions_.T + model.phases_).reshape(len(X), n, -1).mT
    draws = np.random.default_rng(0).random((*angles.shape[:2], 1))
    outcomes, first = zip(*map(shots, angles, draws), strict=True)
    bits = np.array(outcomes)[:, :, None] >> np.arange(n) & 1
    LogisticRegression(C=np.inf, tol=0.001).fit(bits.reshape(len(X), -1), y)
    return lambda: np.abs(kl.compile(model.circuit_, kl.Probs())(angles[:1, 0]) - first[0]).max()


TRAINED = [
    (zoo.CircuitCentricClassifier(n_layers=LAYERS), circuit_centric),
    (zoo.DataReuploadingClassifier(n_layers=LAYERS), data_reuploading),
    (zoo.DressedQuantumCircuitClassifier(n_layers=LAYERS), dressed_circuit),
    (zoo.IQPVariationalClassifier(n_layers=LAYERS), iqp_variational),
    (zoo.QuantumMetricLearner(n_layers=3), metric_learner),
    (zoo.TreeTensorClassifier(), tree_tensor),
    (zoo.SeparableVariationalClassifier(encoding_layers=LAYERS), separable_variational),
]
SOLVED = [
    (zoo.IQPKernelClassifier(repeats=5), iqp_kernel),
    (zoo.ProjectedQuantumKernel(), projected_kernel),
    (zoo.SeparableKernelClassifier(encoding_layers=LAYERS), separable_kernel),
    (zoo.QuantumKitchenSinks(), kitchen_sinks),
]


def our_fit(model, X, y):
    """After a short fit has loaded the kernels."""
    clone(model).set_params(**({"max_steps": 2} if hasattr(model, "max_steps") else {})).fit(X, y)
    circuits._design.cache_clear()
    plans.clear()
    return timed(partial(clone(model).fit, X, y), repeats=1)


def peer_training(model, loss, X, y):
    """The seconds to compile and for each step, and how far its loss and gradient are from ours."""
    rows, parameters, rng = model._rows(X), model.parameters_[0], np.random.default_rng(0)
    classes = [np.flatnonzero(y == k) for k in (0, 1)]
    batches = np.hstack([rng.choice(members, (100, 16)) for members in classes])
    all_rows, labels, trained = jnp.array(rows), jnp.array(y, float), np.ones(len(parameters), bool)
    problem = model._problem(rows, y)
    trained[getattr(problem, "frozen", [])] = False

    @jax.jit
    def step(state, batch):
        p, mean, square, count = state
        value, gradient = jax.value_and_grad(loss)(p, all_rows[batch], labels[batch])
        gradient *= trained
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        p -= model.learning_rate * mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
        return (p, mean, square, count + 1), value

    state = tuple(map(jnp.array, (parameters, 0 * parameters, 0 * parameters, np.float64(1))))
    first, (state, value) = timed(lambda: jax.block_until_ready(step(state, batches[0])), repeats=1)
    ours, gradient = problem.loss_and_gradient(parameters, batches[0])
    gaps = (
        model._loss_factor * ours - value,
        *(model._loss_factor * gradient * trained - 10 * np.array(state[1])),
    )
    # The mean, not the best: it stands for a whole fit, as our step does.
    count, start = 0, time.perf_counter()
    while count < 3 or time.perf_counter() - start < SAMPLE_SECONDS:
        state, value = step(state, batches[count % len(batches)])
        float(value)  # the stopping rule reads each loss
        count += 1
    each = (time.perf_counter() - start) / count
    return first - each, each, np.abs(gaps).max()


def fits(widths, most_steps):
    table("Model", "Features", "Steps", "Our fit", "PennyLane", "Ratio", "Our step", "PennyLane", "Ratio")
    jax.jit(jnp.sin)(1.0)  # JAX's own start-up does not count
    for model, peer in TRAINED + SOLVED:
        for d in widths:
            X, _, signs, _ = kl.datasets.suite("hidden_manifold")[f"hidden_manifold-6manifold-{d}d"]
            y, steps, per_step = (signs + 1) // 2, "", ("", "", "")
            if hasattr(model, "max_steps"):
                seconds, fitted = our_fit(model.set_params(max_steps=most_steps), X, y)
                compiling, each, gap = peer_training(fitted, peer(d), X, y)
                steps, theirs = fitted.n_iter_, compiling + fitted.n_iter_ * each
                ours = seconds / steps
                per_step = f"{1e6 * ours:,.0f} µs", f"{1e6 * each:,.0f} µs", f"{each / ours:.1f}x"
            else:
                seconds, fitted = our_fit(model, X, y)
                theirs, find_gap = timed(partial(peer, fitted, fitted._rows(X), y), repeats=1)
                gap = find_gap()
            assert gap < 1e-9, f"{model!r} differs from PennyLane by {gap} at {d} features"
            whole = f"{seconds:.3f} s", f"{theirs:.2f} s", f"{theirs / seconds:.0f}x"
            row(type(model).__name__, d, steps, *whole, *per_step)
    print(f"\nFits stop by the paper's rule, or at {most_steps} steps. Our step is our fit over its steps.")
    print("PennyLane's fits are extrapolated from its compile time and a sample of its steps.")


def search(names, smoke):
    models = [
        (name, {key: values[:1] for key, values in CLASSES[MODELS.get(name, name)].grid.items()})
        for name in names
    ]
    name = f"hidden_manifold-6manifold-{2 if smoke else 6}d"
    work = partial(kl.benchmark, name, models if smoke else names, seeds=1 if smoke else 5)
    seconds, result = timed(work, repeats=1)
    table("Model", "Fits", "Without a score", "Seconds in fits", "Test accuracy")
    for each in result.table.itertuples():
        spent = result.fits.loc[result.fits["model"] == each.model, "seconds"]
        lost = each.failed + each.not_converged
        row(each.model, len(spent), lost, f"{spent.sum():.1f}", f"{each.test_acc_mean:.3f}")
    print(f"\n{len(result.fits):,} fits on {name} took {seconds:.0f} s, with a process for each core.")


def boltzmann(smoke):
    X, _, y, _ = kl.datasets.suite("hidden_manifold")["hidden_manifold-6manifold-6d"]
    seconds, model = our_fit(zoo.QuantumBoltzmannMachine(**({"max_steps": 5} if smoke else {})), X, y)
    print(
        f"The Boltzmann machine is timed apart. One fit with its defaults on the same data took {seconds:.0f} s, "
        f"for {model.n_iter_:,} steps; its search is {5 * len(ParameterGrid(model.grid)) + 5} fits."
    )


if __name__ == "__main__":
    parser = command_line(__doc__)
    for flag in ("--search", "--boltzmann"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--features", type=int, nargs="+", default=[4, 8, 12], choices=[4, 8, 12])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if arguments.boltzmann:
        boltzmann(arguments.smoke)
    elif arguments.search:
        separable = [name for name in group("separable") if not name.startswith("boltzmann")]
        search(group("tabular") + separable, arguments.smoke)
    else:
        fits(*([4], 5) if arguments.smoke else (arguments.features, MOST_STEPS))

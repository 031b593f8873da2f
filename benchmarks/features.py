"""Each feature that 0.1.0 lacks, through each interface that reaches it: time and memory.

python benchmarks/features.py [WORD ...] [--smoke]

Words choose the features whose names hold one. Each runs at a small size, and at ten times its usual one. The
interfaces must agree. A cell has the best time and, in brackets, the most megabytes that the process grew by, from
building the job to its last call. It needs Linux.
"""

import ctypes
import gc
import io
import json
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pennylane as qml
import torch
from harness import command_line, peak_mb, row, table, timed
from PIL import Image
from qiskit.quantum_info import SparsePauliOp
from scipy.spatial.distance import cdist
from scipy.stats import unitary_group

import ketlearn as kl
import ketlearn.jax
from ketlearn.cli import main as ketlearn_command
from ketlearn.cli.tables.dataset import _content_order
from ketlearn.pennylane import jit
from ketlearn.qiskit import EstimatorQNN
from ketlearn.simulate import cache as plans
from ketlearn.torch import QuantumLayer

SMALL_ROWS, ROWS = 4, 32
FOLDER = tempfile.TemporaryDirectory()


class Job(NamedTuple):
    """`measure(weights)` is the readout in PennyLane; `without` names the interfaces that cannot take the job."""

    circuit: kl.Circuit
    readout: Any = kl.Z(0)
    measure: Callable = lambda _: qml.expval(qml.Z(0))
    backend: Any = None
    without: str = ""
    features: Callable | None = None
    atol: float = 1e-8


def layered(n, layers, feature=lambda circuit, layer: None):
    """Features; then in each layer trained turns, a chain of CNOTs, and what `feature` adds."""
    circuit = kl.feature_maps.angle(n, "Y")
    for layer in range(layers):
        circuit.ry(circuit.weights(n), range(n))
        for q in range(n - 1, 0, -1):
            circuit.cnot(q, q - 1)
        feature(circuit, layer)
    return circuit


def feedback(rounds):
    def add(c, _):
        with c.when(c.measure(3, reset=True)):
            c.rx(c.weights(), 1)

    return Job(layered(4, rounds, add))


def postselection(rounds):
    return Job(layered(4, rounds, lambda c, _: c.measure(3, postselect=0)), without="qiskit")


def channels(layers):
    def add(c, layer):
        c.channel(kl.Channel.amplitude_damping(np.sin(c.weights()) ** 2 / 10), layer % 4)

    return Job(layered(4, layers, add), without="qiskit")


def fixed_matrices(count):
    return Job(layered(7, count, lambda c, k: c.unitary(unitary_group.rvs(128, random_state=k), range(7))))


def trained_matrices(count):
    return Job(layered(6, count, lambda c, k: c.trained_unitary(range(k % 4, k % 4 + 3))), without="qiskit")


def row_matrices(count):
    def features(rows):
        matrices = unitary_group.rvs(8, rows * count, random_state=0).reshape(rows, -1).view(float)
        return np.hstack([np.ones((rows, 4)), matrices])

    return Job(layered(4, count, lambda c, _: c.input_unitary(range(3))), without="qiskit", features=features)


def evolutions(count):
    energy = sum(kl.Z(q) @ kl.Z(q + 1) for q in range(5)) + sum(0.7 * kl.X(q) for q in range(6))
    return Job(layered(6, count, lambda c, _: c.evolve(energy, c.weights())))


def excitations(layers):
    c = kl.Circuit(24).x([0, 8, 16])
    x = c.inputs(23)
    for angles in x, *c.weights(layers, 23):
        for q in range(23):
            c.givens(angles[q], q, q + 1)
        c.double_excitation(angles[0], 0, 1, 2, 3)
    return Job(c, without="kernel")


def controls(count):
    def add(c, _):
        turn = kl.Circuit(1)
        c.append(turn.ry(turn.weights(), 0).controlled(9), range(9, -1, -1))

    return Job(layered(10, count, add))


def coefficients(terms):
    c, rng = layered(8, 2), np.random.default_rng(0)
    words = [
        dict(zip(rng.permutation(8).tolist(), rng.choice([*"XYZ"], 3), strict=False)) for _ in range(terms)
    ]

    def paulis(library):
        return [
            a @ b @ d for a, b, d in ([getattr(library, p)(q) for q, p in word.items()] for word in words)
        ]

    energy = sum(w * term for w, term in zip(c.weights(terms), paulis(kl), strict=True))
    theirs = paulis(qml)
    return Job(c, energy, lambda w: qml.expval(qml.Hamiltonian(w[-terms:], theirs)), without="kernel qiskit")


def density_matrix(entries):
    qubits = range(round(np.log2(entries) / 2))
    without = "variational kernel qiskit command"
    return Job(layered(8, 2), kl.DensityMatrix(qubits), lambda _: qml.density_matrix(qubits), without=without)


def fidelity(amplitudes):
    n = round(np.log2(amplitudes))
    state, without = np.cos(np.arange(2**n)) + 0j, "kernel qiskit"
    state /= np.linalg.norm(state)
    return Job(
        layered(n, 2),
        kl.Fidelity(state),
        lambda _: qml.expval(qml.Projector(state, range(n))),
        without=without,
    )


def propagation(n):
    c = kl.feature_maps.angle(n, "Y")
    for _ in range(3):
        for step in 1, 4:
            for q in range(n - step):
                c.rzz(c.weights() / 4, q, q + step)
        c.rx(c.weights(n) / 4, range(n))
    noise = kl.NoiseModel().after(kl.Channel.depolarizing(0.01, 2), "rzz")
    backend = kl.Simulator(noise=noise, tolerance=0.02)
    return Job(c, backend=backend, without="kernel device jit", atol=0.04)


def trajectories(layers):
    c = kl.feature_maps.angle(13, "Y") + kl.ansatze.strongly_entangling(13, layers)
    noise = kl.NoiseModel().after(kl.Channel.depolarizing(0.0002, 2), "cnot")
    backend = kl.Simulator(noise=noise, tolerance=0.1, seed=0)
    return Job(c, backend=backend, without="kernel device jit", atol=0.2)


def tree(n):
    return Job(kl.feature_maps.angle(n, "Y") + kl.ansatze.tree(n))


def mitigated(layers):
    noise = kl.NoiseModel().after(kl.Channel.depolarizing(0.002, 2), "cnot").with_readout_error(0.02)
    backend = kl.Mitigated(kl.Simulator(noise=noise), extrapolate=True)
    return Job(layered(4, layers), backend=backend, without="device jit")


# Each interface gives the work to time, and the answer that the function gives. That is the gradient of the
# outputs' mean square, but for the kernel's Gram matrix and the command's predictions.


def function(job, X, W):
    f = kl.compile(job.circuit, job.readout, job.backend)

    def work():
        outputs, pull = f.vjp(X, W, wrt="weights")
        return pull(2 * outputs / outputs.size)[1]

    return work


def regressor(job, W):
    settings = {"optimizer": "gd", "learning_rate": 1.0, "max_iter": 1, "batch_size": None}
    return kl.VariationalRegressor(
        job.circuit, job.readout, calibrate=False, initial_weights=W, backend=job.backend, **settings
    )


def variational(job, X, W):
    model = regressor(job, W)
    return lambda: W - model.fit(X, np.zeros(len(X))).weights_


def kernel(job, X, W):
    gram = kl.ProjectedKernel(job.circuit, weights=W, backend=job.backend)
    shifts = iter(range(1, 10**9))  # it remembers its last rows
    return lambda: np.roll(gram(np.roll(X, k := next(shifts), 0)), (-k, -k), (0, 1))


def in_torch(job, X, W):
    layer = QuantumLayer(job.circuit, job.readout, job.backend, initial_weights=W, dtype=torch.float64)
    rows = torch.tensor(X)
    return lambda: torch.autograd.grad(mean_square(layer(rows)), layer.weights)[0].numpy()


def in_jax(job, X, W):
    model = ketlearn.jax.compile(job.circuit, job.readout, job.backend)
    step, arrays = jax.jit(jax.grad(lambda w, x: mean_square(model(x, w)))), jax.device_put((W, X))
    return lambda: np.asarray(step(*arrays))


def device(job, X, W, wrap=lambda node: node):
    gates, measure = job.circuit.to_pennylane(), job.measure

    @wrap
    @qml.qnode(qml.device("ketlearn.qubit"))
    def node(x, w):
        gates(x, w)
        return measure(w)

    gradient, trained = qml.grad(lambda w: mean_square(node(X, w))), qml.numpy.array(W)
    return lambda: gradient(trained)


def qiskit(job, X, W):
    circuit = job.circuit.to_qiskit()
    inputs, weights = (
        [p for p in circuit.parameters if (p.name[0] == "x") == is_x] for is_x in (True, False)
    )
    network = EstimatorQNN(
        circuit=circuit,
        observables=SparsePauliOp.from_sparse_list([("Z", [0], 1)], circuit.num_qubits),
        input_params=inputs,
        weight_params=weights,
        backend=job.backend,
    )
    return lambda: 2 * network.forward(X, W.ravel())[:, 0] @ network.backward(X, W.ravel())[1][:, 0] / len(X)


def command(job, X, W):
    model = regressor(job, W).fit(X[:2], np.zeros(2))
    model.weights_ = W
    kl.save(model, path := file("model.ketl"))
    np.savetxt(rows := file("rows.csv"), X, delimiter=",")
    plans.clear()
    return lambda: np.array(run("predict", path, rows).split()[1:], float)


def mean_square(outputs):
    return (abs(outputs) ** 2).mean()


def expected(name, job, X, W):
    if name == "kernel":
        paulis = [pauli(q) for q in range(job.circuit.n_qubits) for pauli in (kl.X, kl.Y, kl.Z)]
        values = kl.compile(job.circuit, paulis, job.backend)(X, W)
        return np.exp(-cdist(values, values, "sqeuclidean"))
    return kl.compile(job.circuit, job.readout, job.backend)(X, W)


def file(name):
    return Path(FOLDER.name, name)


def written(frame, name="rows.csv"):
    frame.to_csv(path := file(name), index=False)
    return path


def run(*words):
    """What the command prints. It runs in this process, so its imports are not counted."""
    with file("out").open("w") as output, redirect_stdout(output), redirect_stderr(io.StringIO()) as errors:
        status = ketlearn_command(list(map(str, words)))
    assert not status, errors.getvalue()
    return file("out").read_text()


# Whole jobs. Each gives the work for each of its interfaces.


def wide_shots(n):
    circuit, W = layered(n, 1).bind(np.ones(n)), np.zeros(n)
    f, gates = kl.compile(circuit, kl.Probs(), kl.Simulator(shots=1000, seed=0)), circuit.to_pennylane()

    @qml.set_shots(1000)
    @qml.qnode(qml.device("ketlearn.qubit", wires=n, seed=0))
    def node():
        gates(None, W)
        return qml.sample()

    return {"library": lambda: kl.sample(f, None, W).mean(), "device": lambda: node().mean()}, 0.02


def shadow(snapshots):
    circuit, W = layered(8, 2).bind(np.ones(8)), np.ones(16)
    gates = circuit.to_pennylane()

    @qml.set_shots(snapshots)
    @qml.qnode(qml.device("ketlearn.qubit", wires=8, seed=0))
    def node():
        gates(None, W)
        return qml.shadow_expval(qml.Z(0), seed=0)

    def library():
        return kl.classical_shadow(circuit, None, W, snapshots=snapshots, random_state=0).expectation(kl.Z(0))

    return {"library": library, "device": node}, 5 * np.sqrt(6 / snapshots)


def labelled(rows, columns=4):
    X = np.random.default_rng(0).normal(size=(rows, columns)).round(3)
    X, y = pd.DataFrame(X).add_prefix("x"), (X[:, 0] + X[:, 1] > 0).astype(int)
    return X, y, X.assign(label=y)


def fitted_by_command(data, *options):
    run("fit", data, *options, "--holdout", 0, "-o", path := file("model.ketl"))
    return kl.load(path)


def for_hardware(name, estimator, rows):
    X, y, frame = labelled(rows)
    options = written(frame), "-t", "label", "-m", name, "--hardware", "FakeManila", "--n-qubits", 4
    model = estimator(hardware="FakeManila", n_qubits=4, random_state=0)
    return {
        "library": lambda: model.fit(X, y).score(X, y),
        "command": lambda: fitted_by_command(*options).score(frame, y),
    }, 0.05


def deployment(rows):
    X, y, frame = labelled(rows)
    model = kl.VariationalClassifier(hardware="FakeManila", n_qubits=4, max_iter=5, random_state=0)
    kl.save(model.fit(X[:40], y[:40]), path := file("model.ketl"))
    words = "deployment", path, written(frame), "-t", "label", "--json"
    return {
        "library": lambda: kl.deployment(model, X, y).to_dict()["score"],
        "command": lambda: json.loads(run(*words))["score"],
    }, 1e-9


def born_machine(bits):
    data = np.random.default_rng(0).random((500, bits)) < 0.3
    return {"library": lambda: kl.BornMachine(max_iter=20, random_state=0).fit(data).loss_curve_[-1]}, 0


def reservoir(steps, **settings):
    series = np.random.default_rng(0).normal(size=(steps, 1))
    return {"library": lambda: kl.Reservoir(random_state=0, **settings).fit_transform(series)}, 0


def comparison(rows, metric, time=False):
    X, y, frame = labelled(rows)
    X = X[sorted(X, key=lambda name: _content_order(X[name]))]  # as the command orders them
    dates = pd.date_range("2000-01-01", periods=rows)
    data = written(frame.assign(day=dates) if time else frame)
    words = ["compare", data, "-t", "label", "-m", "kernel", "--metric", metric, "--cv", 2, "--budget", 1]
    words += ["-j", 1, "--json", *["--time", "day"] * time]

    def library():
        found = kl.compare(X, y, ["kernel"], metric=metric, cv=2, budget=1, time=dates if time else None)
        return found.table.score["kernel"]

    def by_command():
        return next(each["score"] for each in json.loads(run(*words))["models"] if each["model"] == "kernel")

    return {"library": library, "command": by_command}, 1e-9


def predictions(model, X, data):
    kl.save(model, path := file("model.ketl"))
    return {
        "library": lambda: model.predict(X),
        "command": lambda: pd.read_csv(io.StringIO(run("predict", path, data)))["prediction"],
    }, 0


def arff(rows):
    _, _, frame = labelled(rows)
    head = "".join(f"@attribute {name} numeric\n" for name in frame.columns[:-1])
    text = f"@relation rows\n{head}@attribute label {{0,1}}\n@data\n{frame.to_csv(index=False, header=False)}"
    file("rows.arff").write_text(text)
    model = fitted_by_command(written(frame[:40]), "-t", "label", "-m", "kernel")
    return predictions(model, frame, file("rows.arff"))


def pictures(count):
    pixels = np.random.default_rng(0).integers(128, size=(count, 8, 8), dtype=np.uint8)
    pixels[count // 2 :] += 100
    for k, picture in enumerate(pixels):
        for name in [f"{count}"] + [f"{count}-few"] * (k % (count // 20) == 0):
            (folder := file(f"{name}/{'dark' if k < count // 2 else 'light'}")).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(picture).save(folder / f"{k:05}.png")
    model = fitted_by_command(file(f"{count}-few"), "-m", "kernel")
    return {"command": predictions(model, None, file(f"{count}"))[0]["command"]}, 0


INTERFACES = {
    "function": function,
    "variational": variational,
    "kernel": kernel,
    "torch": in_torch,
    "JAX": in_jax,
    "device": device,
    "jit": partial(device, wrap=jit),
    "qiskit": qiskit,
    "command": command,
}
NOISY = kl.Simulator(noise=kl.Channel.depolarizing(0.01))
# The feature, what its size counts, the job, and the small and usual sizes.
CIRCUITS = [
    ("Measure, reset, feedback", "rounds", feedback, 1, 10),
    ("Postselection", "rounds", postselection, 1, 3),
    ("Trained channels", "layers", channels, 1, 4),
    ("Fixed matrices", "on 7 qubits", fixed_matrices, 1, 3),
    ("Trained matrices", "on 3 qubits", trained_matrices, 1, 3),
    ("Matrices in each row", "on 3 qubits", row_matrices, 1, 2),
    ("`evolve`", "on 6 qubits", evolutions, 1, 3),
    ("Excitations, 3 ones in 24", "layers", excitations, 1, 3),
    ("Gates with 9 controls", "gates", controls, 1, 2),
    ("Trained coefficients", "terms", coefficients, 2, 20),
    ("`DensityMatrix`", "entries", density_matrix, 4, 100),
    ("`Fidelity`", "amplitudes", fidelity, 4, 400),
    ("Pauli propagation", "qubits", propagation, 16, 20),
    ("Trajectories, 13 qubits", "layers", trajectories, 1, 1),
    ("Tree", "qubits", tree, 4, 32),
    ("`Mitigated`", "layers", mitigated, 1, 3),
]
WHOLE_JOBS = [
    ("`sample`, 1,000 wide shots", "qubits", wide_shots, 30, 50),
    ("`classical_shadow`", "snapshots", shadow, 100, 2000),
    (
        "Variational, `hardware=`",
        "rows",
        partial(for_hardware, "variational", kl.VariationalClassifier),
        40,
        150,
    ),
    ("Kernel, `hardware=`", "rows", partial(for_hardware, "kernel", kl.KernelClassifier), 40, 150),
    ("`deployment`", "rows", deployment, 40, 100),
    ("`BornMachine`, 20 steps", "bits", born_machine, 4, 16),
    ("`Reservoir`", "steps", reservoir, 100, 2000),
    ("`Reservoir`, noise", "steps", partial(reservoir, backend=NOISY), 100, 500),
    ("`Reservoir`, `memory=20`", "steps", partial(reservoir, memory=20), 100, 500),
    ("`compare` by ROC AUC", "rows", partial(comparison, metric="roc_auc"), 60, 200),
    ("`compare` by F1, in time", "rows", partial(comparison, metric="f1", time=True), 60, 200),
    ("Predicting ARFF", "rows", arff, 100, 5000),
    ("Predicting pictures", "files", pictures, 20, 300),
]


def measured(make, seconds, longest=np.inf):
    """The first call's time, the best time, the growth in megabytes, and the answer.

    Work that first takes over `longest` seconds runs only once.
    """
    plans.clear(), jax.clear_caches(), gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, work = peak_mb(), make()
    first, answer = timed(work, repeats=1)
    best = timed(work, seconds=seconds)[0] if seconds and first < longest else first
    return first, min(first, best), max(peak_mb() - before, 0), answer


def cell(seconds, megabytes):
    return f"{float(f'{1e3 * seconds:.2g}'):,g} ({megabytes})"


def circuit_cells(build, size, rows, seconds):
    job, rng, cells, firsts = build(size), np.random.default_rng(0), [], {}
    X = job.features(rows) if job.features else rng.uniform(0, 1, (rows, job.circuit.n_inputs))
    W = rng.normal(0, 0.5, job.circuit.weight_shape)
    for name, interface in INTERFACES.items():
        if name in job.without.split():
            cells.append("-")
            continue
        firsts[name], best, megabytes, answer = measured(partial(interface, job, X, W), seconds)
        if name == "function":
            gradient = answer
        wanted = expected(name, job, X, W) if name in ("kernel", "command") else gradient
        np.testing.assert_allclose(np.ravel(answer), np.ravel(wanted), atol=job.atol, err_msg=name)
        cells.append(cell(best, megabytes))
    slowest = max(firsts, key=firsts.get)
    return *cells, f"{firsts['function']:.3f}", f"{firsts[slowest]:.2f}, {slowest}"


def whole_cells(build, size, _, seconds):
    works, atol = build(size)
    found = {name: measured(lambda work=work: work, seconds, 0.5) for name, work in works.items()}
    first, *others = (each[-1] for each in found.values())
    for other in others:
        np.testing.assert_allclose(other, first, atol=atol)
    return [cell(*found[name][1:3]) if name in found else "-" for name in ("library", "device", "command")]


def main():
    parser = command_line(__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.filterwarnings("error", "jit cannot trace")
    warnings.simplefilter("ignore", kl.TrainingWarning)
    gc.freeze()  # so that collecting does not walk the libraries
    firsts = "First call of the function, s", "Slowest first call, s"
    for features, cells, headings in [
        (CIRCUITS, circuit_cells, [*INTERFACES, *firsts]),
        (WHOLE_JOBS, whole_cells, ["library", "device", "command"]),
    ]:
        table("ms (MB)", "Size", *headings, text=(0, 1))
        for name, unit, build, small, usual in features:
            if options.words and not any(word.lower() in name.lower() for word in options.words):
                continue
            warm = cells(build, small, SMALL_ROWS, 0)  # loads the modules and compiled routines
            if options.smoke:
                row(name, f"{small:,} {unit}", *warm)
                continue
            row(name, f"{small:,} {unit}", *cells(build, small, SMALL_ROWS, 0.05))
            row("", f"{10 * usual:,}", *cells(build, 10 * usual, ROWS, 0.1))


if __name__ == "__main__":
    main()

"""Quantum kernels beside their peers, and at sizes that the peers do not reach.

python benchmarks/kernels.py [SECTION ...] [--mnist FILE] [--smoke]

FILE (or the variable MNIST_FILE) holds MNIST as `images` and `labels`; without it, the data is fetched from OpenML.
Each section runs in a process of its own.
"""

from functools import partial

import numpy as np
from harness import peak_mb, row, run_sections, table, timed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import fetch_openml
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import ketlearn as kl

best = partial(timed, repeats=200, seconds=1.5)


def show(headings, *lines):
    table(*headings)
    for line in lines:
        row(*line)


def peak():
    return f"{peak_mb() / 1000:.2f} GB"


def mnist(options, digits=range(10)):
    if options.mnist:
        with np.load(options.mnist) as file:
            images, labels = file["images"], file["labels"]
    else:
        images, labels = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    chosen = np.isin(labels.astype(int), digits)
    return images[chosen].astype(np.uint8), labels[chosen].astype(int)


def gram(options):
    """The ZZ map's Gram matrix, beside states from PennyLane under JAX and one matrix product."""
    import jax
    import pennylane as qml

    jax.config.update("jax_enable_x64", True)
    lines = []
    for n, count in [(9, 50)] if options.smoke else [(8, 2000), (12, 1000), (16, 200)]:
        for entanglement in ("linear", "full"):
            pairs = [
                (i, j) for i in range(n) for j in range(i + 1, n) if entanglement == "full" or j == i + 1
            ]

            @qml.qnode(qml.device("default.qubit", wires=n), interface="jax")
            def state(x, n=n, pairs=pairs):
                for _ in range(2):
                    for q in range(n):
                        qml.Hadamard(q), qml.RZ(2 * x[q], q)
                    for i, j in pairs:
                        qml.IsingZZ(2 * (np.pi - x[i]) * (np.pi - x[j]), (i, j))
                return qml.state()

            X = np.random.default_rng(0).uniform(0, 1, (count, n))
            parts = 10 if entanglement == "full" and n > 8 else 1
            sample = X[: count // parts]
            states_of = jax.jit(jax.vmap(state)).lower(sample).compile()
            states_time, states = best(lambda f=states_of, rows=sample: np.asarray(f(rows)))
            states = np.tile(states, (parts, 1))
            product_time, expected = best(lambda states=states: np.abs(states @ states.conj().T) ** 2)
            kernel = kl.FidelityKernel(kl.feature_maps.zz(n, 2, entanglement))
            kernel(X)
            (ours, got), theirs = best(partial(kernel, X)), parts * states_time + product_time
            known = np.s_[: len(sample), : len(sample)]
            assert_allclose(got[known], expected[known], atol=1e-10)
            peer = f"{1e3 * theirs:,.1f}" + " (states from a tenth of the rows)" * (parts > 1)
            lines.append(
                [f"{n} x {count:,}", entanglement, f"{1e3 * ours:.1f}", peer, f"{theirs / ours:.1f}x"]
            )
    show(["ZZ map, qubits x rows", "Entanglement", "ketlearn, ms", "PennyLane + JAX, ms", "Speed-up"], *lines)


def tutorial(options):
    """MNIST 3 against 6, beside the closed form in NumPy."""
    images, y = mnist(options, (3, 6))
    X = scale(PCA(8, svd_solver="covariance_eigh").fit_transform(images.astype(float)))
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=42)
    X_train, y_train = (each[: 500 if options.smoke else None] for each in (X_train, y_train))

    def closed_form(A, B):
        """cos((a - b) / 2) is an inner product of two numbers each, so no cosine is taken per pair."""
        a, b = (np.stack([np.cos(rows.T / 2), np.sin(rows.T / 2)], axis=-1) for rows in (A, B))
        out = a[0] @ b[0].T
        for q in range(1, len(a)):
            out *= a[q] @ b[q].copy().T
        return np.square(out, out=out)

    kernel, lines, results = kl.FidelityKernel(kl.feature_maps.angle(8)), [], []
    kernel(X[:9])
    for name, model in (
        ("`KernelClassifier`", kl.KernelClassifier(kernel)),
        ("`SVC(kernel=k)`", SVC(kernel=kernel)),
        ("`SVC`, closed form in NumPy", SVC(kernel=closed_form)),
    ):
        results.append(
            best(lambda model=model: model.fit(X_train, y_train).predict(X_test), repeats=3, seconds=6)
        )
        assert_array_equal(results[-1][1], results[0][1])
        seconds, right = results[-1][0], np.sum(results[-1][1] == y_test)
        lines.append(
            [name, f"{seconds:.2f}", f"{seconds / results[0][0]:.1f}x", f"{right} of {len(y_test)}", peak()]
        )
    show(["MNIST 3 against 6, fit and predict", "Seconds", "Relative", "Right", "Peak memory so far"], *lines)


def beside_quimb(options, name, kernel, X):
    """quimb's time for the whole matrix is extrapolated from a few states and their overlaps."""
    kernel(X[:2])
    seconds, matrix = best(partial(kernel, X), repeats=3, seconds=3)
    sample = X[: 3 if options.smoke else 8]
    from kernels_quimb import measure

    entries, state_seconds, overlap_seconds = measure(name, sample * getattr(kernel, "bandwidth_", 1))
    error = np.max(np.abs(matrix[np.triu_indices(len(sample), 1)] / entries - 1))
    assert error < 1e-9, error
    theirs = len(X) * state_seconds + len(X) * (len(X) - 1) / 2 * overlap_seconds
    median = kl.kernels.concentration(matrix).median
    show(
        [
            "Qubits x rows",
            "Median entry",
            "ketlearn, s",
            "quimb, s (extrapolated)",
            "Speed-up",
            "Relative difference",
        ],
        [
            f"{X.shape[1]} x {len(X):,}",
            f"{median:.2g}",
            f"{seconds:.2f}",
            f"{theirs:,.0f}",
            f"{theirs / seconds:,.0f}x",
            f"{error:.0e}",
        ],
    )


def pixels(options):
    """The map of arXiv 2405.02630 on 784 qubits, one pixel each."""
    images, y = mnist(options, (3, 6))
    circuit, count = kl.Circuit(784), 60 if options.smoke else 1000
    x = circuit.inputs(784)
    for q in range(784):
        circuit.h(q).rz(x[q], q).ry(x[q], q)
    for q in range(783):
        circuit.cnot(q, q + 1)
    for q in range(784):
        circuit.rz(x[q], q)
    X = images[: 2 * count] / 255
    kernel = kl.FidelityKernel(circuit, bandwidth="auto").fit(X[:count])
    beside_quimb(options, "pixels", kernel, X[:count])
    accuracy = kl.KernelClassifier(kernel).fit(X[:count], y[:count]).score(X[count:], y[count : 2 * count])
    print(f"\n3 against 6, on {count:,} other images: accuracy {accuracy:.3f}.")


def zz(options):
    """The linear ZZ map on 100 qubits, with no option set, on rows so close that no entry is tiny."""
    X = 1 + np.random.default_rng(0).uniform(0, 0.04, (60 if options.smoke else 1000, 100))
    beside_quimb(options, "zz", kl.FidelityKernel(kl.feature_maps.zz(100, 2, "linear")), X)


def digits(options):
    """An exact SVM on all ten digits, beside the RBF kernel on the same features."""
    (images, y), count = mnist(options), 1000 if options.smoke else 60_000
    X = PCA(16, svd_solver="covariance_eigh").fit(images[:count].astype(float)).transform(images)
    ours, lines = kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.angle(16), bandwidth="auto")), []
    for name, model in (("Angle map, 16 qubits", ours), ("RBF `SVC`", SVC())):
        seconds, score = best(
            lambda m=model: m.fit(X[:count], y[:count]).score(X[60_000:], y[60_000:]), repeats=1
        )
        lines.append([name, f"{seconds:.1f}", f"{score:.4f}", peak()])
    show([f"Ten digits, {count:,} rows", "Seconds", "Accuracy", "Peak memory so far"], *lines)


def landmarks(options):
    """Nyström fits of the default classifier, on a noisy chessboard in two of eight features."""
    rng, lines = np.random.default_rng(0), []
    sizes = (2000, 4000) if options.smoke else (250_000, 500_000, 1_000_000)
    X = rng.normal(size=(sizes[-1] + 10_000, 8))
    y = X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=len(X)) > 0
    model = kl.KernelClassifier(landmarks=300, memory_budget=1e9, random_state=0).fit(X[:1000], y[:1000])
    for count in sizes:
        seconds = best(partial(model.fit, X[:count], y[:count]), repeats=1)[0]
        score = model.score(X[-10_000:], y[-10_000:])
        lines.append([f"{count:,}", f"{seconds:.1f}", f"{1e6 * seconds / count:.1f}", f"{score:.3f}", peak()])
    show(["Rows, 300 landmarks", "Seconds", "µs a row", "Accuracy", "Peak memory so far"], *lines)


def alignment(options):
    """The cost of a gradient in Gram matrices, on 8 qubits and 200 rows, and what training gains."""
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (1200, 8))
    y, lines = X[:, 0] * X[:, 1] > 0, []
    for name, layers, links in (("product", 2, 0), ("one CZ chain", 2, 7), ("three CZ rings", 4, 8)):
        circuit = kl.Circuit(8)
        x = circuit.inputs(8)
        for layer, w in enumerate(circuit.weights(layers, 8)):
            for q in range(links if layer else 0):
                circuit.cz(q, (q + 1) % 8)
            for q in range(8):
                circuit.add("rx" if layer % 2 else "ry", [w[q] * x[q]], q)
        kernel = kl.FidelityKernel(
            circuit, weights=np.full((layers, 8), 3 / layers), max_iter=3 if options.smoke else 100
        )
        gradient = partial(kernel.alignment_and_gradient, X[:200], y[:200])
        gradient()
        forward, backward = best(partial(kernel, X[:200]))[0], best(gradient)[0]
        before = SVC(kernel=kernel).fit(X[:200], y[:200]).score(X[200:], y[200:])
        after = SVC(kernel=kernel.fit(X[:200], y[:200])).fit(X[:200], y[:200]).score(X[200:], y[200:])
        lines.append(
            [
                name,
                f"{1e3 * forward:.2f}",
                f"{1e3 * backward:.2f}",
                f"{backward / forward:.1f}",
                f"{before:.3f}",
                f"{after:.3f}",
            ]
        )
    show(["Map", "Gram matrix, ms", "Gradient, ms", "Ratio", "Held-out accuracy before", "After"], *lines)


SECTIONS = gram, tutorial, pixels, zz, digits, landmarks, alignment


if __name__ == "__main__":
    run_sections(__file__, __doc__, SECTIONS, mnist="MNIST_FILE")

"""Dense gates, evolutions and a reservoir, beside each peer at its best.

python benchmarks/dense.py [--smoke]

All sides use double precision, and answers are checked. Compilation is not counted, but "from scratch" rows
count building and planning.
"""

import jax
import numpy as np
import pennylane as qml
from harness import command_line, row, table, timed
from scipy.linalg import expm
from scipy.sparse.linalg import expm_multiply
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.pennylane import jit
from ketlearn.simulate import cache as plans

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)


def report(job, ours, peers, seconds=1.0):
    own, expected = timed(ours, seconds=seconds, least=3)
    for name, work in peers.items():
        taken, found = timed(work, seconds=seconds, least=3)
        np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=name)
        row(job, name, f"{1e3 * taken:.3g}", f"{1e3 * own:.3g}", f"{taken / own:.1f}x")


def gradient(n, layers, rows, turned):
    """Features first; then each constant matrix is followed by trained turns on `turned` qubits."""
    matrices = unitary_group.rvs(2**n, size=layers, random_state=0)
    X, W, y = RNG.normal(size=(rows, n)), RNG.normal(size=(layers, turned)), RNG.normal(size=rows)
    c = kl.feature_maps.angle(n, "Y")
    for matrix, w in zip(matrices, c.weights(layers, turned), strict=True):
        c.unitary(matrix, range(n)).ry(w, range(turned))
    f = kl.compile(c, kl.Z(0))

    @qml.qnode(qml.device("default.qubit", wires=n))
    def node(X, W):
        qml.AngleEmbedding(X, range(n), "Y")
        for matrix, w in zip(matrices, W, strict=True):
            qml.QubitUnitary(matrix, range(n))
            qml.AngleEmbedding(w, range(turned), "Y")
        return qml.expval(qml.Z(0))

    step = jax.jit(jax.grad(lambda W, X: ((node(X, W) - y) ** 2).mean()))
    peers = {"PennyLane + JAX": lambda: np.asarray(step(W, X))}
    job = f"Gradient, {layers} matrices on {n} qubits, {W.size} weights, {rows} rows"
    report(job, lambda: f.loss_and_grad(X, W, y)[1], peers)


def on_default_qubit(n, matrix, X):
    @qml.qnode(qml.device("default.qubit", wires=n), diff_method=None)
    def node():
        qml.AngleEmbedding(X, range(n), "Y")
        qml.QubitUnitary(matrix, range(n))
        return qml.expval(qml.Z(0))

    return node


def one_matrix(n, rows):
    matrix, X = unitary_group.rvs(2**n, random_state=0), RNG.normal(size=(rows, n))

    def planned():
        plans.clear()
        return kl.compile(kl.feature_maps.angle(n, "Y").unitary(matrix, range(n)), kl.Z(0))

    f, peers = planned(), {"`default.qubit`": on_default_qubit(n, matrix, X)}
    report(f"A matrix on {n} qubits, {rows} rows", lambda: f(X), peers)
    report("The same from scratch", lambda: planned()(X), peers)


def new_matrix(n):
    matrix = unitary_group.rvs(2**n, random_state=0)
    f, X = kl.compile(kl.Circuit(n).input_unitary(range(n)), kl.Z(0)), matrix.reshape(1, -1).view(float)

    def on_device(name, wrap=lambda node: node):
        @wrap
        @qml.qnode(qml.device(name, wires=n), diff_method=None)
        def node(matrix):
            qml.QubitUnitary(matrix, range(n))
            return qml.expval(qml.Z(0))

        return lambda: node(matrix)

    peers = {f"`{name}`": on_device(name) for name in ("default.qubit", "lightning.qubit")}
    report(f"A new matrix on {n} qubits at each call", lambda: f(X)[0], peers)
    report("The same through the PennyLane device", on_device("ketlearn.qubit"), peers)
    report("The same with `jit`", on_device("ketlearn.qubit", jit), peers)


def ising(n, paulis):
    X, Z = paulis.X, paulis.Z
    return sum(Z(q) @ Z(q + 1) for q in range(n - 1)) + sum(0.7 * X(q) for q in range(n))


def evolution(n):
    f, energy = (
        kl.compile(kl.Circuit(n).evolve(ising(n, kl), 1.0), kl.State()),
        ising(n, qml).sparse_matrix(range(n)),
    )
    peers = {"SciPy's `expm_multiply`": lambda: expm_multiply(-1j * energy, np.eye(1, 2**n)[0])}
    report(f"An Ising chain's evolution, {n} qubits", lambda: f()[0], peers)


def reservoir(n, steps, rows):
    """Each step writes a feature into qubit 0, evolves all qubits, and resets qubit 0."""
    U, X, half = expm(-1j * qml.matrix(ising(n, qml), range(n))), RNG.normal(size=(rows, steps)), 2 ** (n - 1)
    c = kl.Circuit(n)
    for x in c.inputs(steps):
        c.ry(x, 0).unitary(U, range(n)).reset(0)
    f = kl.compile(c, [kl.Z(q) for q in range(1, n)])
    signs = 1.0 - 2 * (np.arange(half)[:, None] >> np.arange(n - 1)[::-1] & 1)
    fresh = np.stack([np.cos(X.T / 2), np.sin(X.T / 2)], axis=-1)

    parts = U.reshape(2 * half, 2, half).swapaxes(0, 1).reshape(2, -1)

    def by_hand(step):
        kept = np.zeros((rows, half, half), complex)
        kept[:, 0, 0] = 1
        for qubit in fresh:
            kept = step(kept, qubit)
        return np.einsum("rii->ri", kept).real @ signs

    def whole(kept, qubit):
        pure = qubit[:, :, None] * qubit[:, None]
        rho = (
            U @ (pure[:, :, None, :, None] * kept[:, None, :, None]).reshape(rows, 2 * half, -1) @ U.conj().T
        )
        return rho[:, :half, :half] + rho[:, half:, half:]

    def kraus(kept, qubit):
        operators = (qubit @ parts).reshape(rows, 2, half, half)
        return (operators @ kept[:, None] @ operators.conj().mT).sum(axis=1)

    peers = {
        "NumPy, whole matrices": lambda: by_hand(whole),
        "NumPy, Kraus operators": lambda: by_hand(kraus),
    }
    report(f"A reservoir of {n} qubits, {steps:,} steps, {rows} row(s)", lambda: f(X), peers)


def main(smoke):
    table("Job", "Peer", "Peer, ms", "ketlearn, ms", "Speed-up", text=(0, 1))
    if smoke:
        gradient(3, 2, 4, 1)
        one_matrix(3, 4)
        reservoir(3, 3, 4)
        return
    gradient(6, 6, 256, 1)
    gradient(6, 6, 256, 6)
    gradient(8, 4, 2048, 8)
    one_matrix(8, 256)
    one_matrix(11, 64)
    new_matrix(6)
    evolution(16)
    reservoir(5, 20, 256)
    reservoir(5, 1000, 1)


if __name__ == "__main__":
    main(command_line(__doc__).parse_args().smoke)

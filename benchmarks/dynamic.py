"""Rounds of measurement and feedback, beside PennyLane's ways of running them.

python benchmarks/dynamic.py [--smoke]

All sides use double precision, and answers are checked. Compilation is not counted, but for the long circuits.
"""

import jax
import numpy as np
import pennylane as qml
from harness import command_line, row, table, timed

import ketlearn as kl
from ketlearn.simulate import cache as plans

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)
QUBITS = 4


def ours(rounds):
    """Each round encodes, turns and entangles; then it measures and resets qubit 0, and its bit turns qubit 1."""
    c = kl.Circuit(QUBITS)
    for x, w in zip(c.inputs(rounds), c.weights(rounds, QUBITS + 1), strict=True):
        c.rx(x, 0).ry(w[:-1], range(QUBITS))
        for q in range(QUBITS):
            c.cnot(q, (q + 1) % QUBITS)
        with c.when(c.measure(0, reset=True)):
            c.rx(w[-1], 1)
    return c


def theirs(device, rounds, deferred=True, **options):
    def node(X, W):
        for k in range(rounds):
            qml.RX(X[..., k], 0)
            for q in range(QUBITS):
                qml.RY(W[k, q], q)
            for q in range(QUBITS):
                qml.CNOT([q, (q + 1) % QUBITS])
            qml.cond(qml.measure(0, reset=True), qml.RX)(W[k, -1], 1)
        return qml.expval(qml.Z(1))

    body = qml.defer_measurements(node) if deferred else node  # Lightning's adjoint needs this done first
    return qml.QNode(body, qml.device(device, wires=QUBITS + rounds * deferred), **options)


def gradient(rounds, rows, seconds):
    X, W = RNG.normal(size=(rows, rounds)), RNG.normal(size=(rounds, QUBITS + 1))
    f, ones, trained = kl.compile(ours(rounds), kl.Z(1)), np.ones(rows), qml.numpy.array(W)
    own, expected = timed(lambda: f.vjp(X, W, wrt="weights")[1](ones)[1], seconds=seconds, least=3)
    backprop = theirs("default.qubit", rounds, diff_method="backprop")
    adjoint = theirs("lightning.qubit", rounds, diff_method="adjoint")
    jitted = jax.jit(jax.grad(lambda W, X: jax.vmap(backprop, (0, None))(X, W).sum()))
    peers = {
        "Deferred, `default.qubit` + JAX": lambda: np.asarray(jitted(W, X)),
        "Deferred, `lightning.qubit`, adjoint": lambda: qml.grad(lambda W: sum(adjoint(x, W) for x in X))(
            trained
        ),
    }
    job = f"Gradient, {rounds} rounds on {QUBITS} qubits, {rows} row(s)"
    for name, work in peers.items():
        taken, found = timed(work, seconds=seconds, least=3)
        np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=name)
        row(job, name, f"{1e3 * taken:.3g}", f"{1e3 * own:.3g}", f"{taken / own:.0f}x")
    if rows == 1:  # its gradient would take two such runs for each weight
        tree = theirs("default.qubit", rounds, False, mcm_method="tree-traversal", diff_method=None)
        taken, found = timed(lambda: tree(X[0], W), repeats=1)
        np.testing.assert_allclose(found, f(X, W)[0], atol=1e-9)
        row(
            job,
            "Tree traversal, the value alone",
            f"{1e3 * taken:.3g}",
            f"{1e3 * own:.3g}",
            f"{taken / own:.0f}x",
        )


def length(rounds):
    c, X, W = ours(rounds), RNG.normal(size=(16, rounds)), RNG.normal(size=(rounds, QUBITS + 1))
    plans.clear()
    first, f = timed(lambda: ((f := kl.compile(c, list(map(kl.Z, c.bits)))), f(X, W))[0], repeats=1)
    value = timed(lambda: f(X, W), repeats=3)[0]
    both = timed(lambda: f.vjp(X, W, wrt="weights")[1](X), repeats=3)[0]
    row(f"{rounds:,}", *(f"{1e3 * taken:,.1f}" for taken in (first, value, both)))


if __name__ == "__main__":
    smoke = command_line(__doc__).parse_args().smoke
    table("Job", "PennyLane's method", "PennyLane, ms", "ketlearn, ms", "Speed-up", text=(0, 1))
    for rows in (1, 2) if smoke else (1, 32):
        gradient(3 if smoke else 10, rows, 0 if smoke else 1)
    table(
        "Rounds, each bit read, 16 rows", "Planning and first call, ms", "Values, ms", "With the gradient, ms"
    )
    for rounds in (10,) if smoke else (10, 100, 1000):
        length(rounds)

"""Wide Hermitian matrices, density matrices, fidelities and shadows, beside PennyLane.

python benchmarks/readouts.py [--smoke]

Each time is from scratch: it counts making the readout, planning and one call. All is in double precision.
"""

from functools import partial

import numpy as np
import pennylane as qml
from harness import command_line, row, table, timed

import ketlearn as kl
from ketlearn.simulate import cache as plans

RNG = np.random.default_rng(0)


def compare(
    job, n, rows, ours, theirs, devices=("default.qubit", "lightning.qubit"), shots=None, after=np.asarray
):
    """`ours(circuit, X, W)` gives the answer, and `theirs()` is the peer's measurement, which `after` finishes."""
    circuit = kl.feature_maps.angle(n, "Y") + kl.ansatze.strongly_entangling(n, 2)
    X, W = RNG.normal(size=(rows, n)), RNG.normal(size=circuit.weight_shape)

    def afresh():
        plans.clear()
        return ours(circuit, X, W)

    def program():
        qml.AngleEmbedding(X if rows > 1 else X[0], range(n), "Y")
        qml.StronglyEntanglingLayers(W, range(n))
        return theirs()

    atol = 5 * np.sqrt(6 / shots) if shots else 1e-9
    own, expected = timed(afresh, seconds=1, least=3)
    for name in devices:
        node = qml.set_shots(qml.QNode(program, qml.device(name, wires=n), diff_method=None), shots)
        taken, found = timed(lambda node=node: after(node()), seconds=1, least=2)
        np.testing.assert_allclose(np.reshape(found, expected.shape), expected, atol=atol, err_msg=name)
        row(job, name, f"{1e3 * taken:.3g}", f"{1e3 * own:.3g}", f"{taken / own:.1f}x")


def reading(kind, *arguments):
    return lambda circuit, X, W: kl.compile(circuit, kind(*arguments))(X, W)


def hermitian(n, rows):
    matrix = RNG.normal(size=(2**n, 2**n, 2)) @ [1, 1j]
    matrix += matrix.conj().T
    ours = reading(kl.Hermitian, matrix, range(n))
    compare(
        f"Hermitian, {n} qubits, {rows} rows",
        n,
        rows,
        ours,
        lambda: qml.expval(qml.Hermitian(matrix, range(n))),
    )


def density_matrix(n, k, rows):
    ours, theirs = reading(kl.DensityMatrix, range(k)), partial(qml.density_matrix, range(k))
    compare(f"Density matrix, {k} of {n} qubits, {rows} rows", n, rows, ours, theirs, ["default.qubit"])


def fidelity(n):
    vector = RNG.normal(size=(2**n, 2)) @ [1, 1j]
    vector /= np.linalg.norm(vector)
    ours, theirs = reading(kl.Fidelity, vector), qml.state
    compare(f"Fidelity, {n} qubits", n, 1, ours, theirs, after=lambda state: abs(np.vdot(vector, state)) ** 2)


def shadow(n, snapshots):
    def ours(circuit, X, W):
        return kl.classical_shadow(circuit, X, W, snapshots=snapshots, random_state=0).expectation(kl.Z(0))

    job, theirs = f"Shadow, {n} qubits, {snapshots:,} snapshots", lambda: qml.shadow_expval(qml.Z(0), seed=0)
    compare(job, n, 1, ours, theirs, ["default.qubit"], snapshots)


if __name__ == "__main__":
    smoke = command_line(__doc__).parse_args().smoke
    table("Job", "Peer", "Peer, ms", "ketlearn, ms", "Ratio", text=(0, 1))
    for width in [4] if smoke else [7, 8, 10]:
        hermitian(width, 32)
    density_matrix(*((4, 3, 2) if smoke else (10, 8, 32)))
    fidelity(4 if smoke else 20)
    shadow(*((3, 200) if smoke else (10, 5000)))

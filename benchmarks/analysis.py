"""The metric tensor, and a barren-plateau scan, beside PennyLane's fastest ways to compute them.

python benchmarks/analysis.py [--smoke]

Both sides use double precision. JAX's compilation is not counted, and most of this script's time goes on it.
In the scan, PennyLane is charged for the two greatest widths only, extrapolated from a sample of the
initialisations, so the speed-up is a lower bound. ketlearn does it all, building and planning included.
"""

from functools import partial

import jax
import numpy as np
import pennylane as qml
from harness import command_line, row, table, timed

import ketlearn as kl
from ketlearn.simulate import cache as plans

SCAN_LAYERS = 3
PEER_SAMPLES = 32
PEER_BATCH_AMPLITUDES = 2**16  # keeps a batch under jax.vmap small in memory

jax.config.update("jax_enable_x64", True)


def peer(device, n, measurement, **options):
    @qml.qnode(qml.device(device, wires=n), **options)
    def circuit(weights):
        qml.StronglyEntanglingLayers(weights, range(n))
        return measurement(n)

    return circuit


def parity(n):
    return qml.expval(qml.prod(*map(qml.Z, range(n))))


def report(job, ours, peers):
    for name, seconds in peers.items():
        row(job, name, f"{seconds:.4g}", f"{ours:.4g}", f"{seconds / ours:.1f}x")


def metric_tensor(n, layers):
    weights = np.random.default_rng(0).uniform(0, 2 * np.pi, (layers, n, 3))
    function = kl.compile(kl.ansatze.strongly_entangling(n, layers), kl.Z(0))
    ours, (expected,) = timed(partial(function.metric_tensor, None, weights), 20)
    state = peer("default.qubit", n, lambda _: qml.state())

    @jax.jit
    def from_state(w):
        slopes, vector = jax.jacfwd(lambda w: (state(w),) * 2, has_aux=True)(w)
        slopes = slopes.reshape(2**n, -1)
        parallel = vector.conj() @ slopes
        return (slopes.conj().T @ slopes - parallel.conj()[:, None] * parallel).real

    def adjoint(w):
        """On a tape of plain arrays: through a QNode, autograd makes it many times slower."""
        gates = qml.StronglyEntanglingLayers(w, range(n)).decomposition()
        turns = [part for gate in gates for part in (gate.decomposition() if gate.data else [gate])]
        return qml.adjoint_metric_tensor(qml.tape.QuantumScript(turns, [qml.state()]))

    ways = {
        "adjoint_metric_tensor": timed(partial(adjoint, weights), 2),
        "by hand: jax.jit of the state's Jacobian": timed(
            lambda: jax.block_until_ready(from_state(weights)), 20
        ),
    }
    for _, result in ways.values():
        np.testing.assert_allclose(np.reshape(result, expected.shape), expected, atol=1e-10, rtol=0)
    seconds = {name: way[0] for name, way in ways.items()}
    report(f"Metric tensor, {n} qubits, {weights.size} weights", ours, seconds)


def our_scan(widths, samples, **options):
    ansatz = kl.ansatze.strongly_entangling
    return kl.analysis.gradient_variance(ansatz, widths, SCAN_LAYERS, "parity", samples=samples, **options)


def peer_seconds_a_sample(n, samples):
    """With Lightning and with JAX, each checked against ketlearn's variances for the same weights."""
    sets = np.random.default_rng(n).uniform(0, 2 * np.pi, (samples, SCAN_LAYERS, n, 3))
    expected = our_scan(n, samples, draw=lambda _, shape: sets.reshape(shape)).by_weight[n, SCAN_LAYERS]
    lightning = qml.grad(peer("lightning.qubit", n, parity, diff_method="adjoint"))
    compiled = jax.jit(jax.vmap(jax.grad(peer("default.qubit", n, parity))))
    batches = np.split(sets, samples // np.gcd(samples, max(1, PEER_BATCH_AMPLITUDES >> n)))
    ways = [
        timed(lambda: [lightning(qml.numpy.array(weights)) for weights in sets], 2),
        timed(lambda: np.concatenate([compiled(batch) for batch in batches]), 3),
    ]
    for _, gradients in ways:
        np.testing.assert_allclose(np.var(np.array(gradients), 0, ddof=1), expected, atol=1e-10, rtol=0)
    return [seconds / samples for seconds, _ in ways]


def scan(widths, samples, peer_samples):
    ours, _ = timed(lambda: plans.clear() or our_scan(widths, samples), 3)
    seconds = samples * np.array([peer_seconds_a_sample(n, peer_samples) for n in widths[-2:]])
    peers = {
        "lightning.qubit, adjoint": seconds[:, 0].sum(),
        "default.qubit, jax.jit and vmap": seconds[:, 1].sum(),
        "the faster of those at each width": seconds.min(1).sum(),
    }
    job = f"Scan of {samples:,} initialisations, {SCAN_LAYERS} layers, {widths[0]} to {widths[-1]} qubits"
    note = f"{widths[-2]} and {widths[-1]} qubits only, extrapolated from {peer_samples}"
    report(job, ours, {f"{name} ({note})": value for name, value in peers.items()})


def main():
    smoke = command_line(__doc__).parse_args().smoke
    table("Job", "PennyLane's way", "PennyLane (s)", "ketlearn (s)", "Speed-up", text=(0, 1))
    metric_tensor(*((2, 1) if smoke else (8, 4)))
    scan(*((range(2, 4), 8, 4) if smoke else (range(4, 15, 2), 1000, PEER_SAMPLES)))


if __name__ == "__main__":
    main()

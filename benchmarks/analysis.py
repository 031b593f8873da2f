"""The metric tensor, and a barren-plateau scan, beside each way that PennyLane offers to compute them.

python benchmarks/analysis.py [--jit] [--smoke]

--jit adds PennyLane under jax.jit, without counting its compilation, which takes minutes.
"""

import argparse
import time

import numpy as np
import pennylane as qml

import ketlearn as kl

SCAN_LAYERS = 3


def timed(job, repeats=1):
    """The best time of a job that has run before, and its result."""
    times = []
    for _ in range(repeats):
        start, result = time.perf_counter(), np.asarray(job())
        times.append(time.perf_counter() - start)
    return min(times), result


def peer(device, n, spare_wires=0, **options):
    """Strongly entangling layers, read by the parity of all qubits."""

    @qml.qnode(qml.device(device, wires=n + spare_wires), **options)
    def circuit(weights):
        qml.StronglyEntanglingLayers(weights, range(n))
        return qml.expval(qml.prod(*map(qml.Z, range(n))))

    return circuit


def report(job, ours, peers):
    for name, seconds in peers.items():
        print(f"| {job} | {name} | {seconds:.4g} | {ours:.4g} | {seconds / ours:.0f}x |", flush=True)


def metric_tensor(n, layers, jax):
    weights = np.random.default_rng(0).uniform(0, 2 * np.pi, (layers, n, 3))
    function, trainable = (
        kl.compile(kl.ansatze.strongly_entangling(n, layers), kl.Z(0)),
        qml.numpy.array(weights),
    )
    ours, expected = timed(lambda: function.metric_tensor(None, weights)[0], 5)
    adjoint = qml.adjoint_metric_tensor(peer("default.qubit", n))
    hadamard = qml.metric_tensor(peer("lightning.qubit", n, 1), aux_wire=n)
    ways = {
        "adjoint_metric_tensor, default.qubit": (lambda: adjoint(trainable), 2),
        "metric_tensor, lightning.qubit": (lambda: hadamard(trainable), 1),
    }
    if jax:
        state = qml.QNode(
            lambda w: (qml.StronglyEntanglingLayers(w, range(n)), qml.state())[1], qml.device("default.qubit")
        )

        @jax.jit
        def from_state(w):
            slopes = jax.jacfwd(state)(w).reshape(2**n, -1)
            parallel = state(w).conj() @ slopes
            return (slopes.conj().T @ slopes - parallel.conj()[:, None] * parallel).real

        ways["jax.jit of the state's Jacobian"] = (lambda: from_state(weights), 4)
    peers = {}
    for name, (job, repeats) in ways.items():
        peers[name], result = timed(job, repeats)
        np.testing.assert_allclose(result.reshape(expected.shape), expected, atol=1e-10, rtol=0)
    report(f"Metric tensor, {n} qubits, {weights.size} weights", ours, peers)


def scan(widths, samples, jax):
    """Every weight's gradient at every sample. The same draws go to both sides."""
    rng = np.random.default_rng(0)
    sets = {n: rng.uniform(0, 2 * np.pi, (samples, SCAN_LAYERS, n, 3)) for n in widths}

    def ours():
        supplies = {3 * SCAN_LAYERS * n: iter(sets[n].reshape(samples, -1)) for n in widths}
        result = kl.analysis.gradient_variance(
            kl.ansatze.strongly_entangling,
            widths,
            SCAN_LAYERS,
            "parity",
            samples=samples,
            draw=lambda _, shape: np.array([next(supplies[shape[1]]) for _ in range(shape[0])]),
        )
        return np.concatenate([variances.ravel() for variances in result.by_weight.values()])

    def variances(gradients):
        return np.concatenate([np.var(gradients(n), 0, ddof=1).ravel() for n in widths])

    def lightning(n):
        gradient = qml.grad(peer("lightning.qubit", n, diff_method="adjoint"))
        return [gradient(qml.numpy.array(weights)) for weights in sets[n]]

    ways = {"lightning.qubit, adjoint": (lambda: variances(lightning), 1)}
    if jax:
        compiled = {n: jax.jit(jax.vmap(jax.grad(peer("default.qubit", n)))) for n in widths}

        def batched(n):
            return np.concatenate([compiled[n](part) for part in np.split(sets[n], max(1, samples // 20))])

        ways["default.qubit, jax.jit and vmap"] = (lambda: variances(batched), 2)
    seconds, expected = timed(ours, 2)
    peers = {}
    for name, (job, repeats) in ways.items():
        peers[name], result = timed(job, repeats)
        np.testing.assert_allclose(result, expected, atol=1e-10, rtol=0)
    report(f"Scan of {samples:,} initialisations, {widths[0]} to {widths[-1]} qubits", seconds, peers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jit", action="store_true")
    parser.add_argument("--smoke", action="store_true")
    options, jax = parser.parse_args(), None
    if options.jit:
        import jax

        jax.config.update("jax_enable_x64", True)
    print("| Job | PennyLane's way | PennyLane (s) | ketlearn (s) | Speed-up |\n|---|---|---|---|---|")
    metric_tensor(*((2, 1) if options.smoke else (8, 4)), jax)
    scan(*((range(2, 4), 3) if options.smoke else (range(4, 15, 2), 1000)), jax)


if __name__ == "__main__":
    main()

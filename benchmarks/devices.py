"""A noisy step beside PennyLane; a step and a Gram matrix with shots beside Qiskit Machine Learning.

python benchmarks/devices.py [--smoke]

Both sides use double precision, and neither side's compilation is counted. Where a peer is slow, its time is
extrapolated from the sample of the rows or pairs that the table names; ketlearn does them all.
"""

import jax
import numpy as np
import pennylane as qml
from harness import command_line, row, table, timed
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_aer.primitives import SamplerV2
from qiskit_machine_learning.kernels import FidelityQuantumKernel, FidelityStatevectorKernel
from qiskit_machine_learning.neural_networks import SamplerQNN
from qiskit_machine_learning.state_fidelities import ComputeUncompute

import ketlearn as kl

LAYERS, BATCH, NOISE, SHOTS = 2, 32, 0.01, 1024

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)


def report(job, peer, theirs, ours):
    row(job, peer, f"{theirs:.4g}", f"{ours:.4g}", f"{theirs / ours:.1f}x")


def mixed_loss(n):
    """Depolarising noise on each qubit of every gate. PennyLane's parameter is 3/4 of ours."""

    def noisy(gate):
        for wire in gate.wires:
            qml.DepolarizingChannel(0.75 * NOISE, wire)

    @qml.qnode(qml.device("default.mixed", wires=n), interface="jax", diff_method="backprop")
    def circuit(x, weights):
        for q in range(n):
            noisy(qml.RX(x[q], q))
        for layer in range(LAYERS):
            for q in range(n):
                noisy(qml.Rot(*weights[layer, q], q))
            for q in range(n):
                noisy(qml.CNOT([q, (q + layer % (n - 1) + 1) % n]))
        return qml.expval(qml.sum(*map(qml.Z, range(n))))

    return lambda weights, X, y: ((jax.vmap(circuit, (0, None))(X, weights) - y) ** 2).mean()


def noisy_step(n, sample):
    """Every qubit is read, so that no gate lies outside the light cone."""
    circuit = kl.feature_maps.angle(n) + kl.ansatze.strongly_entangling(n, LAYERS)
    X, W, y = rng.normal(size=(BATCH, n)), rng.normal(size=circuit.weight_shape), rng.normal(size=BATCH)
    f = kl.compile(circuit, sum(map(kl.Z, range(n))), kl.Simulator(noise=kl.Channel.depolarizing(NOISE)))
    ours, _ = timed(lambda: f.loss_and_grad(X, W, y), 20)
    step = jax.jit(jax.value_and_grad(mixed_loss(n)))
    theirs, expected = timed(lambda: jax.block_until_ready(step(W, X[:sample], y[:sample])), 4)
    for mine, other in zip(f.loss_and_grad(X[:sample], W, y[:sample]), expected, strict=True):
        np.testing.assert_allclose(mine, other, rtol=0, atol=1e-10)
    peer = f"default.mixed, jax.jit and vmap ({sample} rows)"
    report(f"Noisy step, {n} qubits, {BATCH} rows", peer, theirs * BATCH / sample, ours)


def aer():
    return SamplerV2(default_shots=SHOTS, options={"backend_options": {"max_parallel_experiments": 0}})


def assert_within_shot_noise(estimates, exact):
    for estimate in estimates:
        np.testing.assert_allclose(estimate, exact, rtol=0, atol=5 / np.sqrt(SHOTS))


def shot_step(n, sample):
    """The gradient of the mean parity, which is what Qiskit's VQC reads."""
    feature_map, ansatz = zz_feature_map(n, reps=1), real_amplitudes(n, reps=LAYERS)
    qc, inputs, weights = feature_map.compose(ansatz), list(feature_map.parameters), list(ansatz.parameters)
    circuit, parity = kl.from_qiskit(qc, inputs=inputs, weights=weights), kl.Z(0)
    for q in range(1, n):
        parity = parity @ kl.Z(q)
    X, W = rng.uniform(0, 1, (BATCH, n)), rng.normal(size=len(weights))

    def gradient(f, rows):
        return f.vjp(rows, W, wrt="weights")[1](np.full(len(rows), 1 / len(rows)))[1]

    f = kl.compile(circuit, parity, kl.Simulator(shots=SHOTS, seed=0))
    network = SamplerQNN(
        circuit=qc,
        sampler=aer(),
        input_params=inputs,
        weight_params=weights,
        interpret=lambda bits: bits.bit_count() % 2,
        output_shape=2,
    )
    ours, _ = timed(lambda: gradient(f, X), 20)
    theirs, (_, (_, slopes)) = timed(
        lambda: (network.forward(X[:sample], W), network.backward(X[:sample], W)), 2
    )
    estimates = gradient(f, X[:sample]), (slopes[:, 0] - slopes[:, 1]).mean(axis=0)
    assert_within_shot_noise(estimates, gradient(kl.compile(circuit, parity), X[:sample]))
    job = f"Step with {SHOTS} shots, {n} qubits, {BATCH} rows"
    report(job, f"SamplerQNN on Aer ({sample} rows)", theirs * BATCH / sample, ours)


def shot_gram(n, rows, sample):
    X, feature_map = rng.uniform(0, 0.4, (rows, n)), kl.feature_maps.zz(n, 2)
    kernel = kl.FidelityKernel(feature_map, backend=kl.Simulator(shots=SHOTS, seed=0))
    ours, gram = timed(lambda: kernel(X), 10)
    exact, job = kl.FidelityKernel(feature_map)(X), f"Gram matrix with {SHOTS} shots, {n} qubits, {rows} rows"
    on_aer = FidelityQuantumKernel(feature_map=zz_feature_map(n), fidelity=ComputeUncompute(aer()))
    theirs, block = timed(lambda: on_aer.evaluate(X[:sample]), 2)
    assert_within_shot_noise([block, gram[:sample, :sample]], exact[:sample, :sample])
    scale = rows * (rows - 1) / (sample * (sample - 1))
    report(job, f"FidelityQuantumKernel on Aer ({sample} rows)", theirs * scale, ours)
    from_states = FidelityStatevectorKernel(feature_map=zz_feature_map(n), shots=SHOTS, enforce_psd=False)
    theirs, whole = timed(lambda: from_states.evaluate(X), 2)
    assert_within_shot_noise([whole, gram], exact)
    report(job, "FidelityStatevectorKernel, without Aer", theirs, ours)


if __name__ == "__main__":
    smoke = command_line(__doc__).parse_args().smoke
    table("Job", "Peer", "Peer (s)", "ketlearn (s)", "Ratio", text=(0, 1))
    for n, sample in [(2, BATCH)] if smoke else [(4, BATCH), (6, BATCH), (8, 8)]:
        noisy_step(n, sample)
    for n in [2] if smoke else [4, 8]:
        shot_step(n, 1 if smoke else 4)
        shot_gram(n, *((10, 4) if smoke else (200, 20)))

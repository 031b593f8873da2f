"""ketlearn inside JAX and torch: a jitted step against PennyLane's, and `vmap` over weights against a loop.

A step is the value and gradient of a mean square error, in double precision.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import torch
from harness import command_line, row, table, timed

import ketlearn as kl
import ketlearn.jax
import ketlearn.torch

STEPS = [(2, 2, 16), (2, 2, 256), (3, 2, 16), (4, 2, 16), (4, 4, 256), (6, 4, 64), (8, 4, 64)]
ENSEMBLES = [(2, 2, 4), (4, 2, 16), (4, 4, 256), (8, 4, 64), (10, 4, 64)]  # qubits, layers and rows
SETS = 32


def problem(qubits, layers, rows, sets=()):
    rng = np.random.default_rng(0)
    circuit = kl.feature_maps.angle(qubits) + kl.ansatze.strongly_entangling(qubits, layers)
    shapes = (*sets, *circuit.weight_shape), (rows, qubits), rows
    return kl.compile(circuit, kl.Z(0)), [rng.normal(size=shape) for shape in shapes]


def pennylane_model(qubits):
    @qml.qnode(qml.device("default.qubit", wires=qubits), interface="jax", diff_method="backprop")
    def node(x, w):
        qml.AngleEmbedding(x, range(qubits))
        qml.StronglyEntanglingLayers(w, range(qubits))
        return qml.expval(qml.Z(0))

    return node


def jitted_step(model):
    return jax.jit(jax.value_and_grad(lambda w, x, y: jnp.mean((model(x, w) - y) ** 2)))


def compared(ours, others, seconds):
    """The cells for our best time, the best of the others, and their ratio. All must give the same numbers."""
    (own, found), *rivals = (timed(work, seconds=seconds, least=3) for work in (ours, *others))
    for _, expected in rivals:
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-10)
    best = min(taken for taken, _ in rivals)
    return f"{own * 1e6:,.0f} µs", f"{best * 1e6:,.0f} µs", f"{best / own:.1f}x"


def against_pennylane(size, seconds):
    function, arrays = problem(*size)
    arrays, node = list(map(jnp.asarray, arrays)), pennylane_model(size[0])

    def warmed(model):
        step = jitted_step(model)
        step(*arrays)
        return lambda: jax.block_until_ready(step(*arrays))

    ours = warmed(lambda x, w: ketlearn.jax.run(function, x, w))
    return compared(ours, [warmed(node), warmed(jax.vmap(node, (0, None)))], seconds)


def torch_ensemble(size, seconds):
    function, arrays = problem(*size, (SETS,))
    sets, x, y = map(torch.tensor, arrays)
    sets.requires_grad_()

    def model(w):
        return ketlearn.torch.run(function, x, w)

    def step(outputs):
        loss = (outputs - y).square().mean()
        return loss.detach(), *torch.autograd.grad(loss, sets)

    def loop():
        return step(torch.stack(list(map(model, sets))))

    return compared(lambda: step(torch.vmap(model)(sets)), [loop], seconds)


def jax_ensemble(size, seconds):
    function, arrays = problem(*size, (SETS,))
    sets, x, y = map(jnp.asarray, arrays)
    step, apart = jitted_step(lambda x, w: ketlearn.jax.run(function, x, w)), list(sets)
    together = jax.jit(jax.vmap(step, (0, None, None)))

    def loop():
        return list(zip(*jax.block_until_ready([step(w, x, y) for w in apart]), strict=True))

    together(sets, x, y), loop()
    return compared(lambda: jax.block_until_ready(together(sets, x, y)), [loop], seconds)


def main():
    smoke = command_line(__doc__).parse_args().smoke
    jax.config.update("jax_enable_x64", True)
    stop, seconds = (1, 0) if smoke else (None, 0.5)
    table("Qubits", "Layers", "Rows", "ketlearn.jax", "PennyLane with JAX", "Speed-up", text=())
    for size in STEPS[:stop]:
        row(*size, *against_pennylane(size, seconds))
    table(f"{SETS} sets of weights", "Qubits", "Layers", "Rows", "vmap", "A loop", "Speed-up")
    for name, ensemble in ("torch", torch_ensemble), ("JAX", jax_ensemble):
        for size in ENSEMBLES[:stop]:
            row(name, *size, *ensemble(size, seconds))


if __name__ == "__main__":
    main()

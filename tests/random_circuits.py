"""Seeded random circuits and readouts that reach every gate and kind of angle, and their check."""

from contextlib import contextmanager
from functools import partial

import naive
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.circuit.gates import GATES
from ketlearn.simulate import cache, planner
from ketlearn.simulate.statevector import direct
from ketlearn.transforms.guarded import Guarded
from ketlearn.transforms.linear import Mitigable

seeds = st.integers(0, 2**32 - 1)
CLIFFORD = ["h", "x", "y", "s", "sx", "cnot", "cz", "swap", "iswap"]


def random_angle(rng, x, w):
    if not len(x) and not len(w):
        return rng.uniform(-7, 7)
    a, b = (pool[rng.integers(len(pool))] for pool in (x if len(x) else w, w if len(w) else x))
    choices = [
        lambda: a,
        lambda: b,
        lambda: b,
        lambda: rng.uniform(-7, 7),
        lambda: rng.integers(-4, 5) * np.pi / 2,
        lambda: a * b + 0.5,
        lambda: 2 * b - a,
        lambda: np.sin(a) * b**2,
        lambda: np.arccos(np.cos(b) / 2) / (2 + a * a),
    ]
    return choices[rng.integers(len(choices))]()


def random_circuit(rng, n, gates, n_inputs=3, n_weights=5, names=None, controls=True, amplitudes=False):
    circuit = kl.Circuit(n)
    x = circuit.inputs(n_inputs) if n_inputs else []
    w = circuit.weights(n_weights) if n_weights else []
    if amplitudes == "features":  # a run of them, which may leave amplitudes to be padded
        qubits = rng.permutation(n)[: rng.integers(1, n + 1)]
        first = rng.integers(3)
        circuit.amplitudes(x[first : first + rng.integers(2, 2 ** len(qubits) + 1)], qubits)
    elif amplitudes:
        qubits = rng.permutation(n)[: rng.integers(1, min(n, 4) + 1)]
        circuit.amplitudes([3.0] + [random_angle(rng, x, w) for _ in range(2 ** len(qubits) - 1)], qubits)
    names = names or [*GATES, "pauli_rot", "unitary", "rot", "ry", "rx", "cnot"]
    while len(circuit.operations) < gates:
        name, order = str(rng.choice(names)), rng.permutation(n)
        width = GATES[name].n_qubits if name in GATES else rng.integers(1, min(n, 3) + 1)
        if width > n:
            continue
        extra = order[width : width + rng.integers(1, 3)] if controls and rng.random() < 0.1 else ()
        if name == "unitary":
            circuit.add(name, (), order[:width], extra, matrix=unitary_group.rvs(2**width, random_state=rng))
        elif name == "pauli_rot":
            word = "".join(rng.choice(list("IXYZ"), width))
            circuit.add(name, [random_angle(rng, x, w)], order[:width], extra, word=word)
        else:
            circuit.add(
                name, [random_angle(rng, x, w) for _ in range(GATES[name].n_angles)], order[:width], extra
            )
    return circuit


def structured_circuit(rng, n, amplitudes=False):
    """Compute, act and uncompute, from Clifford gates, ladders and exact matrices: much of it cancels."""
    circuit = random_circuit(rng, n, rng.integers(1, 5), amplitudes=amplitudes)
    x, w = circuit._symbols("input", 0, 3), circuit._symbols("weight", 0, 5)
    for _ in range(rng.integers(1, 3)):
        compute = random_circuit(rng, n, rng.integers(1, 7), names=[CLIFFORD, None][rng.integers(2)])
        order = rng.permutation(n)
        for k in range(0, n - 2, 2) if rng.random() < 0.5 else ():
            compute.toffoli(*order[k : k + 3])
        if rng.random() < 0.3:
            side = 2 ** min(n, 3)
            permutation = np.eye(side)[rng.permutation(side)] * 1j ** rng.integers(4, size=side)
            compute.unitary(permutation, order[:3])
        if rng.random() < 0.5:
            compute = compute.bind(special_values(rng, 3), special_values(rng, 5))
        middle = random_circuit(rng, n, rng.integers(3), names=["ry", "rz", "crx", "rzz", "phase"])
        for part in compute, middle, compute.inverse():
            circuit.append(part, inputs=x[: part.n_inputs], weights=w[: part.n_weights])
    return circuit


def special_values(rng, size):
    """Mostly zeros and quarter turns, where amplitudes vanish and their slopes do not."""
    values = rng.choice([0, 0, 0, 0, 1, -1, 2, 2, -2, 4], size) * np.pi / 2
    return values + rng.choice([0, 0, 0, 0, 1e-9, 1], size) * rng.normal(size=size)


def random_observable(rng, n):
    total = 0
    for _ in range(rng.integers(1, 4)):
        first, *rest = rng.permutation(n)[: rng.integers(1, min(n, 4) + 1)]
        term = [kl.X, kl.Y, kl.Z, kl.Z][rng.integers(4)](first)
        for q in rest:
            term = term @ [kl.X, kl.Y, kl.Z, lambda q: kl.Projector([rng.integers(2)], [q])][rng.integers(4)](
                q
            )
        total = total + rng.normal() * term
    return total + rng.normal()


def random_readout(rng, n):
    choices = [
        lambda: kl.Z(rng.integers(n)),
        lambda: random_observable(rng, n),
        lambda: [random_observable(rng, n) for _ in range(3)],
        lambda: [kl.Z(q) for q in range(n)],
        lambda: kl.Projector(rng.integers(2, size=n), range(n)),
        lambda: kl.Probs(rng.permutation(n)[: rng.integers(1, n + 1)]),
        kl.State,
    ]
    return choices[rng.integers(len(choices))]()


@contextmanager
def forced(settings):
    """Replace the attributes that are keyed by (owner, name)."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "SHORT_CALL_CYCLES", 0)  # or short calls would ask only the first method
        patch.setattr(direct, "MOST_CYCLES", 0)  # and would need no program
        for (owner, name), value in settings.items():
            patch.setattr(owner, name, value)
        cache.clear()
        try:
            yield
        finally:
            cache.clear()


def planner_of(function):
    runner = function.runner
    while isinstance(runner, Guarded | Mitigable):
        runner = runner.inner
    return runner


def check_against_naive(
    rng, circuit, readout, backend, rows, per_row, tolerance, alone=("inputs", "weights"), special=False
):
    """Check the first and last row's values and gradients, and that those in `alone` are the same by themselves.

    Returns the function and its arguments, for further checks.
    """
    draw = partial(special_values, rng) if special else rng.standard_normal
    X, W = draw((rows, circuit.n_inputs)), draw((rows,) * per_row + (circuit.n_weights,))
    checked = sorted({0, rows - 1})

    def twin(X, W):
        return np.array([naive.read(circuit, readout, X[r], W[r] if per_row else W) for r in checked])

    f = kl.compile(circuit, readout, backend)
    out, pull = f.vjp(X, W, per_row=per_row)
    np.testing.assert_allclose(out[checked], twin(X, W), atol=tolerance)
    cotangent = np.zeros_like(out)
    cotangent[checked] = rng.normal(size=out[checked].shape) * (np.exp(1j) if out.dtype.kind == "c" else 1)
    dX, dW = pull(cotangent)
    u, v = rng.normal(size=X.shape), rng.normal(size=W.shape)
    expected = naive.slope(
        lambda t: np.vdot(cotangent[checked], twin(X + t * u, W + t * v)).real, 0.0, 1.0, 3e-4
    )
    np.testing.assert_allclose(np.sum(dX * u) + np.sum(dW * v), expected, atol=max(1e-8, 100 * tolerance))
    for wrt in alone:
        again, pull_one = f.vjp(X, W, wrt=wrt, per_row=per_row)
        np.testing.assert_array_equal(again, out)
        k, gradients = ("inputs", "weights").index(wrt), pull_one(cotangent)
        assert gradients[1 - k] is None
        np.testing.assert_allclose(gradients[k], (dX, dW)[k], atol=10 * tolerance)
    assert f.explain()
    return f, X, W

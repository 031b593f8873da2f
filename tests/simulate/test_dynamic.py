"""Measurements, resets, feedback, postselection and channels, against the naive density matrices."""

from contextlib import nullcontext

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced, random_angle, random_circuit, random_observable

import ketlearn as kl
from ketlearn.circuit.channels import FAMILIES
from ketlearn.errors import LimitError
from ketlearn.simulate import planner
from ketlearn.simulate.density import program
from ketlearn.simulate.mps import method as chains


def random_condition(rng, bits):
    a, b, c = (bits[k] for k in rng.integers(len(bits), size=3))
    return [a, a, ~a, a & ~b, a | b, a ^ b, (a & b) ^ ~c][rng.integers(7)]


def random_channel(rng, x, w, width):
    strength = (0.5 + 0.45 * np.sin(random_angle(rng, x, w))) if rng.random() < 0.7 else rng.random()
    if width > 1:
        return kl.Channel.depolarizing(strength, width)
    return getattr(kl.Channel, rng.choice(list(FAMILIES)))(strength)


def random_dynamic(rng, n, events, channels=False, postselect=False):
    circuit = random_circuit(rng, n, 2, amplitudes=rng.random() < 0.15)
    x, w = circuit._symbols("input", 0, 3), circuit._symbols("weight", 0, 5)
    circuit.ry(rng.uniform(1, 2, n), range(n))
    for _ in range(events):
        q, kind = int(rng.integers(n)), rng.integers(5 + 2 * channels)
        if postselect and kind == 0:
            circuit.u3(*rng.uniform(1, 2, 3), q).measure(q, rng.random() < 0.3, int(rng.integers(2)))
            continue
        conditioned = circuit.n_bits and rng.random() < (0.7 if kind in (3, 4) else 0.3)
        with circuit.when(random_condition(rng, circuit.bits)) if conditioned else nullcontext():
            if kind < 2 and circuit.n_bits < 4:
                circuit.measure(q, reset=rng.random() < 0.3)
            elif kind == 2:
                circuit.reset(q)
            elif kind > 4:
                qubits = rng.permutation(n)[: rng.choice([1, 1, 2])]
                circuit.channel(random_channel(rng, x, w, len(qubits)), qubits)
            else:
                circuit.append(random_circuit(rng, n, 1), inputs=x, weights=w)
        names = ["cz", "rz", "crz", "cnot"] if rng.random() < 0.3 else None
        circuit.append(random_circuit(rng, n, rng.integers(2), names=names), inputs=x, weights=w)
    return circuit


def random_dynamic_readout(rng, circuit):
    wires = [*range(circuit.n_qubits), *circuit.bits]
    some = [wires[k] for k in rng.permutation(len(wires))[: rng.integers(1, 4)]]
    if rng.random() < 0.3:
        return kl.Probs(some)
    columns = [random_observable(rng, circuit.n_qubits) for _ in range(2)]
    for bit in circuit.bits[-2:] if rng.random() < 0.6 else ():
        columns += [kl.Z(bit), columns[0] @ kl.Z(bit) + columns[1] @ kl.Projector([1], [bit])]
    return columns


def check(rng, circuit, readout, backend=None, twin=None, **noise):
    """Values, and the gradient along a random direction."""
    per_row = rng.random() < 0.3
    X, W = rng.normal(size=(2, circuit.n_inputs)), rng.normal(size=(2,) * per_row + (circuit.n_weights,))
    f = kl.compile(circuit, readout, backend)
    out, pull = f.vjp(X, W, per_row=per_row)
    cotangent = np.zeros_like(out)
    cotangent[0], u, v = rng.normal(size=out[0].shape), rng.normal(size=X.shape), rng.normal(size=W.shape)

    def expected(t, row=0):
        weights = (W + t * v)[row] if per_row else W + t * v
        return naive_mixed.read(twin or circuit, readout, (X + t * u)[row], weights, **noise)

    assert_allclose(out, [expected(0), expected(0, 1)], atol=1e-11, rtol=0)
    dX, dW = pull(cotangent)
    slope = np.vdot(cotangent[0], naive.slope(expected, 0.0, 1.0, 5e-4))
    assert_allclose(np.sum(dX * u) + np.sum(dW * v), slope, atol=1e-10, rtol=0)
    assert f.explain()


def only(name):
    methods = tuple(method for method in planner.METHODS if method.name == name)
    assert methods
    return forced({(planner, "METHODS"): methods, (chains, "LEAST_UNREAD_BITS"): 0})


@pytest.mark.parametrize(
    "name", ["one state vector", "separate light cones", "density matrices", "matrix product states"]
)
def test_random_circuits_under_each_method(name):
    served = 0
    with only(name):
        for seed in range(SEEDS := 14):
            rng = np.random.default_rng([seed, len(name)])
            circuit = random_dynamic(rng, rng.integers(1, 4), 6, postselect=seed % 3 == 0)
            try:
                check(rng, circuit, random_dynamic_readout(rng, circuit))
                served += 1
            except LimitError:
                assert name != "density matrices"
    assert served > SEEDS / 2


@pytest.mark.parametrize("seed", range(16))
def test_random_channels(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(program, "KEPT_ENTRIES", [2**22, 0][seed % 2])
    circuit = random_dynamic(rng, rng.integers(1, 4), 7, channels=True, postselect=seed % 3 == 0)
    with only("density matrices"):
        check(rng, circuit, random_dynamic_readout(rng, circuit))

"""A very short call runs its rotations as they stand, and leaves to a program whatever it cannot take."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import random_observable

import ketlearn as kl
from ketlearn.circuit.gates import GATES
from ketlearn.simulate.statevector import whole

LINEAR = [gate for gate in GATES.values() if gate.name != "u3"]
REAL = [GATES[name] for name in ("ry", "cnot", "cz", "h", "cry")]


@pytest.fixture
def programs(monkeypatch):
    written, assemble = [], whole.assemble
    monkeypatch.setattr(whole, "assemble", lambda *given: written.append(1) or assemble(*given))
    return written


@pytest.mark.parametrize("seed", range(40))
def test_it_matches_the_naive_simulator(programs, seed):
    rng = np.random.default_rng(seed)
    n, rows, per_row = int(rng.integers(1, 5)), int(rng.integers(1, 12)), seed % 3 == 0
    circuit = kl.Circuit(n)
    x, w = circuit.inputs(2), circuit.weights(3)
    angles = [*x, *w, -x[0], 0.3 * w[1], -(x[1] * 2), 0.7, np.pi / 2]
    gates = [gate for gate in (LINEAR if seed % 4 else REAL) if gate.n_qubits <= n]
    for gate in rng.choice(gates, seed // 2):
        chosen = [angles[k] for k in rng.integers(len(angles), size=gate.n_angles)]
        circuit.add(gate.name, chosen, rng.permutation(n)[: gate.n_qubits])
    readout = [random_observable(rng, n), kl.Z(0)]
    X, W = rng.normal(size=(rows, 2)), rng.normal(size=(rows, 3))
    outputs = kl.compile(circuit, readout)(X, W if per_row else W[0], per_row=per_row)
    expected = [naive.read(circuit, readout, X[k], W[k * per_row]) for k in range(rows)]
    assert_allclose(outputs, expected, atol=1e-13)
    assert not programs


@pytest.mark.parametrize(
    ("angle", "x", "rows"), [(np.sin, 0.4, 1), (lambda x: 3 * x, 1e12, 1), (lambda x: x, 0.4, 100_000)]
)
def test_other_angles_and_longer_calls_get_a_program(programs, angle, x, rows):
    circuit = kl.Circuit(1)
    f = kl.compile(circuit.rx(angle(circuit.inputs()), 0), kl.Z(0))
    assert_allclose(f(np.full((rows, 1), x)), np.cos(angle(x)), atol=1e-14)
    assert programs == [1]


def test_an_angle_that_overflows_is_named():
    circuit = kl.Circuit(1)
    with pytest.raises(kl.KetlearnError, match="In row 1, the angle"):
        kl.compile(circuit.rx(circuit.inputs() * 1e300, 0), kl.Z(0))([[0], [1e300]])


def test_its_bits_do_not_depend_on_earlier_calls():
    circuit = kl.feature_maps.angle(3) + kl.ansatze.strongly_entangling(3)
    f, X, W = kl.compile(circuit, kl.Z(1)), np.ones((5, 3)), np.linspace(0, 1, circuit.n_weights)
    before = f(X, W)
    f.vjp(X, W)
    assert_array_equal(f(X, W), before)

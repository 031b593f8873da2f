import naive
import numpy as np
import pytest
from random_circuits import random_circuit

import ketlearn as kl
from ketlearn.circuit.gates import GATES
from ketlearn.formats.lowering import lower

ROTATIONS = {"rx", "ry", "rz"}
TARGETS = [
    (ROTATIONS | {"cz"}, set()),
    (ROTATIONS | {"cnot", "h", "pauli_rot"}, set()),
    (ROTATIONS | {"cz", "h"}, ROTATIONS),
    (ROTATIONS | {"cnot", "x"}, ROTATIONS | {"x", "gphase"}),
    (set(GATES), set(GATES)),
    (set(GATES) | {"unitary"}, set()),
]


@pytest.mark.parametrize(("names", "controllable"), TARGETS)
def test_lowering_keeps_the_matrix_and_uses_only_the_given_gates(names, controllable):
    rng = np.random.default_rng(0)
    for _ in range(4):
        circuit, x, w = random_circuit(rng, 4, 25), rng.normal(size=3), rng.normal(size=5)
        circuit.add("gphase", [0.3], (), [0, 2]).add("cz", (), [1, 3], [0])
        lowered = lower(circuit, names, controllable)
        assert all(
            op.name in (controllable if op.controls else names | {"gphase"}) for op in lowered.operations
        )
        np.testing.assert_allclose(naive.unitary(lowered, x, w), naive.unitary(circuit, x, w), atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8])
def test_constant_amplitudes_become_gates(count):
    circuit = kl.Circuit(4).amplitudes(-np.random.default_rng(count).normal(size=count), [2, 0, 3])
    lowered = lower(circuit, ROTATIONS | {"cnot"})
    np.testing.assert_allclose(naive.state(lowered), naive.state(circuit), atol=1e-14)


def test_symbolic_amplitudes_are_refused():
    circuit = kl.Circuit(2)
    with pytest.raises(kl.KetlearnError, match="bind"):
        lower(circuit.amplitudes(circuit.inputs(4)), ROTATIONS | {"cnot"})

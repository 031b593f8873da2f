"""Each row of the gate table, and each decomposition, against textbook matrices."""

import naive
import numpy as np
import pytest
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.steps import Turn, members


def product_of_steps(circuit):
    n = circuit.n_qubits
    tensor = np.eye(2**n, dtype=complex).reshape((2,) * n + (-1,))
    for step in (step for op in circuit.operations for step in op.steps()):
        if isinstance(step, Turn):
            qubits = list(members(step.x | step.z))
            word = ["IXZY"[(step.x >> q & 1) + 2 * (step.z >> q & 1)] for q in qubits]
            tensor = naive.act(naive.rotation(word, step.angle), qubits, tensor)
        else:
            controls = list(members(step.controls))
            assert len(controls) <= 1
            tensor = naive.act(
                naive.control(naive.PAULI["X"], len(controls)), [*controls, step.target], tensor
            )
    return tensor.reshape(2**n, -1)


def placed(name):
    gate = GATES[name]
    return getattr(kl.Circuit(4), name)(*[0.3, -1.1, 2.5][: gate.n_angles], *[2, 0, 1, 3][: gate.n_qubits])


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize("controls", [0, 1, 2])
def test_steps_multiply_to_the_gate(name, controls):
    circuit = placed(name).controlled(controls) if controls else placed(name)
    np.testing.assert_allclose(product_of_steps(circuit), naive.unitary(circuit), atol=1e-14)


@pytest.mark.parametrize("name", GATES)
def test_inverse_undoes_the_gate(name):
    np.testing.assert_allclose(naive.unitary(placed(name) + placed(name).inverse()), np.eye(16), atol=1e-14)


@pytest.mark.parametrize(
    "matrix",
    [unitary_group.rvs(2**k, random_state=k) for k in (1, 2, 3, 4)]
    + [np.eye(8)[[3, 1, 0, 2, 7, 6, 5, 4]], np.diag([1, 1j, -1, 1]), naive.SWAP, np.eye(2)],
)
def test_a_matrix_is_synthesised_with_its_phase(matrix):
    circuit = kl.Circuit(4).unitary(matrix, [2, 0, 3, 1][: len(matrix).bit_length() - 1])
    np.testing.assert_allclose(product_of_steps(circuit), naive.unitary(circuit), atol=1e-13)

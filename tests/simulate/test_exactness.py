"""No plan that was made without the rows may lose what matters for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced
from sklearn.base import clone

import ketlearn as kl
from ketlearn.simulate.mps import choice, compressed
from ketlearn.simulate.mps import method as chains
from ketlearn.simulate.mps.expectations import ChainRunner
from ketlearn.simulate.network import planning as networks

LINKS = 90


def relay():
    """Qubit 0 turns the last qubit, but only if each of many switches is on: at random angles, almost never."""
    circuit, ladder = kl.Circuit(2 * LINKS + 2), kl.Circuit(2 * LINKS + 2)
    source, switch = circuit.inputs(2)
    circuit.ry(source, 0)
    for q in range(1, 2 * LINKS, 2):
        circuit.ry(switch, q)
        ladder.toffoli(q - 1, q, q + 1)
    for _ in range(4):
        circuit.append(ladder).crx(0.35, 2 * LINKS, 2 * LINKS + 1).append(ladder.inverse())
    return circuit


def test_a_branch_that_is_tiny_at_most_angles_is_kept_where_it_is_large(monkeypatch):
    monkeypatch.setattr(networks, "MOST_STEPS_EACH", 0)
    X = np.array([[0.9, np.pi], [2.0, 0.0]])
    f = kl.compile(relay(), kl.Z(2 * LINKS + 1))
    assert "Simulated with matrix product states" in f.explain()
    assert_allclose(f(X), [np.cos(0.45) ** 2 + np.sin(0.45) ** 2 * np.cos(1.4), 1], atol=1e-11)


def test_kernels_compare_states_whose_bonds_differ():
    """The switches are all on, or off, and the second kind of row stays a product state."""
    on, off = np.array([[0.9, np.pi], [2.0, np.pi]]), np.array([[0.4, 0.0]])
    circuit = relay()
    for q in range(circuit.n_qubits):  # a gate that takes a feature keeps those before it from cancelling
        circuit.rz(0 * circuit.operations[0].angles[0], q)
    kernel = clone(kl.FidelityKernel(circuit))  # a clone remembers states, and adds to them
    kernel(off)
    near = np.cos(0.55) ** 2
    assert_allclose(kernel(np.vstack([off, on])), [[1, 0, 0], [0, 1, near], [0, near, 1]], atol=1e-11)


def test_rows_past_the_largest_bond_are_handed_over_or_refused():
    circuit = kl.feature_maps.zz(8, 3)
    X = np.random.default_rng(0).normal(size=(2, 8))
    expected = kl.compile(circuit, kl.X(3))(X)
    blind = {
        (choice, "MOST_BITS"): 2,
        (compressed, "MOST_BITS"): 2,
        (choice, "generic_bonds"): lambda *_: [1] * 9,
        (chains, "LEAST_CHAIN_BITS"): 0,
        (chains, "LEAST_CYCLES"): -1,
        (ChainRunner, "cost"): lambda *_: 0,
    }
    with forced(blind):
        f = kl.compile(circuit, kl.X(3))
        assert "Matrix product states" in f.explain()
        assert_allclose(f(X), expected, atol=1e-13)
        for kernel in kl.FidelityKernel, kl.ProjectedKernel:
            with pytest.raises(kl.LimitError, match="too entangled for an exact"):
                kernel(circuit, method="mps")(X)


@pytest.mark.parametrize("size", [5e-324, 1e-200, 1e-160, 1e200, 4e307])
@pytest.mark.parametrize("unit", [1, 1j])
@pytest.mark.parametrize("backend", [None, kl.Simulator(shots=10**15, seed=0)])
def test_amplitudes_of_any_size_are_normalised_outside_the_kernels(size, unit, backend):
    circuit = kl.Circuit(2)
    circuit.amplitudes(circuit.inputs(3)[::-1])
    row = np.array([4, 2 * unit, 3])
    found = kl.compile(circuit, kl.Probs(), backend)([row * size])
    assert_allclose(found[0], np.array([9, 4, 16, 0]) / 29, atol=1e-7 if backend else 1e-15)


@pytest.mark.parametrize("size", [1e-200, 1e-160, 1e200])
def test_analysis_takes_amplitudes_of_any_size(size):
    assert_allclose(kl.analysis.entanglement_entropy([size, 0, 0, size], [0], base=2), 1)
    circuit = kl.Circuit(1)
    circuit.amplitudes([size, size * circuit.weights()])
    assert_allclose(kl.compile(circuit, kl.Z(0)).metric_tensor(weights=2.0), 1 / 25)


@pytest.mark.parametrize("x", [1e9, 1e18])
def test_shifts_are_not_lost_in_large_angles(x):
    for backend, tolerance in (None, 1e-15), (kl.Simulator(shots=10**15, seed=0), 1e-6):
        f = kl.compile(kl.feature_maps.angle(1, "Y"), [kl.X(0), kl.Z(0)], backend)
        assert_allclose(
            f.jacobian([[x]], wrt="inputs").ravel(), [np.cos(x), -np.sin(x)], atol=tolerance, rtol=0
        )

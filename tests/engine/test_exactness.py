"""No plan that was made without the rows may lose what matters for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import forced
from sklearn.base import clone

import ketlearn as kl
from ketlearn.engine import chains, planner
from ketlearn.engine.mps import choice, compressed

LINKS = 120


def relay():
    """Qubit 0 turns the last qubit, but only if each of many switches is on: at random angles, almost never."""
    circuit, ladder = kl.Circuit(2 * LINKS + 2), kl.Circuit(2 * LINKS + 2)
    source, switch = circuit.inputs(2)
    circuit.ry(source, 0)
    for q in range(1, 2 * LINKS, 2):
        circuit.ry(switch, q)
        ladder.toffoli(q - 1, q, q + 1)
    for _ in range(2):
        circuit.append(ladder).crx(0.7, 2 * LINKS, 2 * LINKS + 1).append(ladder.inverse())
    return circuit


def test_a_branch_that_is_tiny_at_most_angles_is_kept_where_it_is_large():
    X = np.array([[0.9, np.pi], [2.0, 0.0]])
    f = kl.compile(relay(), kl.Z(2 * LINKS + 1))
    assert "matrix product states" in f.explain()
    assert_allclose(f(X), [np.cos(0.45) ** 2 + np.sin(0.45) ** 2 * np.cos(1.4), 1], atol=1e-11)


def test_kernels_compare_states_whose_bonds_differ():
    """The switches are all on, or off, and the second kind of row stays a product state."""
    on, off = np.array([[0.9, np.pi], [2.0, np.pi]]), np.array([[0.4, 0.0]])
    kernel = clone(kl.FidelityKernel(relay()))  # a clone remembers states, and adds to them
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
        (planner, "LEAST_CHAIN_BITS"): 0,
        (chains.Chains, "cost"): lambda *_: 0,
    }
    with forced(blind):
        f = kl.compile(circuit, kl.X(3))
        assert "Matrix product states" in f.explain()
        assert_allclose(f(X), expected, atol=1e-13)
        for kernel in kl.FidelityKernel, kl.ProjectedKernel:
            with pytest.raises(kl.LimitError, match="too entangled for an exact"):
                kernel(circuit, method="mps")(X)

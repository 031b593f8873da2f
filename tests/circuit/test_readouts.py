"""Readouts against their matrices."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_circuits import random_circuit

import ketlearn as kl
from ketlearn.circuit.observables import Observable

I, X, Y, Z = (naive.PAULI[letter] for letter in "IXYZ")  # noqa: E741
ZERO, ONE = np.diag([1, 0]), np.diag([0, 1])
CIRCUIT = random_circuit(np.random.default_rng(0), 3, 30, 0, 0)
STATE = naive.state(CIRCUIT)
DENSE = np.random.default_rng(1).normal(size=(4, 4, 2)) @ [1, 1j]
DENSE += DENSE.conj().T


def kron(a, b, c):
    return np.kron(np.kron(a, b), c)


@pytest.mark.parametrize(
    ("observable", "matrix"),
    [
        (kl.X(0), kron(X, I, I)),
        (kl.Z(2) @ kl.Y(1), kron(I, Y, Z)),
        (1 - np.float64(2) * kl.X(1) / 4 - kl.Z(0), np.eye(8) - kron(I, X, I) / 2 - kron(Z, I, I)),
        (sum(kl.Z(q) for q in (0, 2, 0)), 2 * kron(Z, I, I) + kron(I, I, Z)),
        ((kl.X(0) + 2) @ (kl.Y(1) - kl.Z(2)), np.kron(X + 2 * I, np.kron(Y, I) - np.kron(I, Z))),
        (kl.Projector("10", [2, 0]), kron(ZERO, I, ONE)),
        (kl.Projector(1, 1) @ kl.X(2), kron(I, ONE, X)),
        (kl.Hermitian(DENSE, [1, 2]), np.kron(I, DENSE)),
        (kl.Hermitian(DENSE, [1, 0]) @ kl.Y(2), np.kron(naive.SWAP @ DENSE @ naive.SWAP, Y)),
        (kl.Hermitian(1e-20 * Y, 0) * 1e20, kron(Y, I, I)),
        (kl.Hermitian(np.zeros((2, 2)), 0), np.zeros((8, 8))),
    ],
)
def test_an_observable_equals_its_matrix(observable, matrix):
    as_paulis = Observable(tuple(pauli for term in observable.terms for pauli in term.paulis()))
    expected = np.vdot(STATE, matrix @ STATE).real
    assert_allclose(kl.compile(CIRCUIT, [observable, as_paulis])(), [[expected] * 2], atol=1e-13)


def test_qubit_0_is_the_high_bit_and_probabilities_follow_the_order_listed():
    circuit = kl.Circuit(3).x(0)
    assert_allclose(kl.compile(circuit, kl.State())()[0], np.eye(8)[0b100], atol=1e-15)
    assert_allclose(kl.compile(circuit, kl.Probs())()[0], np.eye(8)[0b100], atol=1e-15)
    assert_allclose(kl.compile(circuit, kl.Probs([2, 0]))()[0], np.eye(4)[0b01], atol=1e-15)
    circuit.measured = [1, 2, 0]
    assert_allclose(kl.compile(circuit, kl.Probs())()[0], np.eye(8)[0b001], atol=1e-15)


def test_one_observable_gives_no_axis_and_a_list_gives_one():
    shapes = [kl.compile(CIRCUIT, readout)().shape for readout in (kl.Z(0), [kl.Z(0)], map(kl.Z, range(3)))]
    assert shapes == [(1,), (1, 1), (1, 3)]


@pytest.mark.parametrize(
    ("readout", "message"),
    [
        (lambda: kl.X(0) @ kl.Y(0), "not Hermitian"),
        (lambda: kl.X(5) @ kl.X(5), "qubit 5 is out of range"),
        (lambda: kl.X(0) * kl.Y(1), "Use @"),
        (lambda: 1j * kl.X(0), "real number"),
        (lambda: kl.X(0) + np.nan, "NaN"),
        (lambda: kl.Z(3), "qubit 3 is out of range"),
        (lambda: kl.Z(-1), "out of range"),
        (lambda: kl.Hermitian(np.eye(2), 5), "qubit 5 is out of range"),
        (lambda: kl.Hermitian([[0, 1], [0, 0]], 0), "not Hermitian"),
        (lambda: kl.Hermitian(np.eye(4), 0), "2 x 2"),
        (lambda: kl.Projector("012", range(3)), "0s and 1s"),
        (lambda: kl.Projector("0", range(2)), "0s and 1s"),
        (lambda: kl.Probs([0, 0]), "used twice"),
        (lambda: kl.Probs([3]), "out of range"),
        (list, "A readout is"),
        (lambda: "Z0", "A readout is"),
        (lambda: [kl.Z(0), kl.State()], "A readout is"),
    ],
)
def test_a_bad_readout_is_named(readout, message):
    with pytest.raises(kl.KetlearnError, match=message):
        kl.compile(CIRCUIT, readout())


def test_an_observables_matrix():
    observable = 2 * kl.X(0) @ kl.Projector("1", [1]) - kl.Y(1) + 0.5
    expected = 2 * np.kron(X, ONE) - np.kron(I, Y) + 0.5 * np.eye(4)
    assert_allclose(observable.matrix(), expected)
    assert_allclose(observable.matrix(3), np.kron(expected, I))
    circuit = kl.Circuit(1)
    refusals = [
        (observable, 1, "n_qubits"),
        (observable, 13, "12 qubits"),
        (circuit.weights() * kl.Z(0), 1, "symbols"),
        (kl.Z(circuit.measure(0)), 1, "bits"),
    ]
    for each, width, cause in refusals:
        with pytest.raises(kl.KetlearnError, match=cause):
            each.matrix(width)

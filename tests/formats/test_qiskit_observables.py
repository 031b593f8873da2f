"""Qiskit's operators as readouts, against Qiskit's own expectation values."""

import numpy as np
import pytest
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import (
    Operator,
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_hermitian,
)

import ketlearn as kl
from ketlearn.formats.qiskit import readout_from_qiskit

QC = efficient_su2(3, reps=1).assign_parameters(np.random.default_rng(0).uniform(-3, 3, 12))


@pytest.mark.parametrize(
    "op",
    [
        Pauli("-XIY"),
        SparsePauliOp(["IIZ", "XYI", "III", "-ZZX"], [0.5, -2, 3, 1]),
        SparsePauliOp(["XZI", "XZI", "IIY"], [1 + 1j, 1 - 1j, 2]),
        SparsePauliOp("ZII", 0),
        random_hermitian(8, seed=1),
        SparseObservable.zero(3),
        SparseObservable.from_list([("0+r", 2.0), ("l1-", -1.0), ("XIY", 0.5), ("IZ1", 0.25)]),
    ],
    ids=lambda op: type(op).__name__,
)
def test_the_expectation_is_qiskits(op):
    dense = SparsePauliOp.from_sparse_observable(op) if isinstance(op, SparseObservable) else op
    value = kl.compile(kl.from_qiskit(QC), readout_from_qiskit(op))()[0]
    assert value == pytest.approx(Statevector(QC).expectation_value(dense).real, abs=1e-12)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Pauli("iX"), "not Hermitian"),
        (Operator(np.array([[0, 1], [0, 0]])), "not Hermitian"),
        (Operator(np.eye(3)), "on qubits"),
        (SparsePauliOp(["Z"], np.array([Parameter("a")])), "not a number"),
        (SparseObservable.from_list([("Z", np.nan)]), "NaN"),
        ("ZZ", "not str"),
    ],
)
def test_what_is_no_observable_is_refused(op, message):
    with pytest.raises(kl.KetlearnError, match=message):
        readout_from_qiskit(op)

"""Qiskit's operators as readouts."""

from functools import reduce
from operator import matmul
from typing import Any

import numpy as np
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp

from ketlearn.circuit import checks
from ketlearn.circuit.observables import Hermitian, Observable, Projector, X, Y, Z
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError

_FACTORS = {
    "X": X,
    "Y": Y,
    "Z": Z,
    "0": lambda qubit: Projector(0, [qubit]),
    "1": lambda qubit: Projector(1, [qubit]),
    "+": lambda qubit: (1 + X(qubit)) / 2,
    "-": lambda qubit: (1 - X(qubit)) / 2,
    "r": lambda qubit: (1 + Y(qubit)) / 2,
    "l": lambda qubit: (1 - Y(qubit)) / 2,
}


def readout_from_qiskit(op: Any) -> Observable:
    """A Hermitian `SparsePauliOp`, `Pauli`, `SparseObservable` or `Operator`. Qubit k stays qubit k."""
    if isinstance(op, Operator) and op.num_qubits:
        return Hermitian(op.data, range(op.num_qubits)[::-1])
    op = SparsePauliOp(op) if isinstance(op, Pauli) else op
    if not isinstance(op, SparsePauliOp | SparseObservable):
        raise KetlearnError(
            "A Qiskit observable is a SparsePauliOp, a Pauli, a SparseObservable or an Operator on qubits, "
            f"not {type(op).__name__}."
        )
    sums: dict[Term, complex] = {}
    for word, qubits, coefficient in op.to_sparse_list():
        try:
            factor = complex(coefficient)
        except TypeError:
            raise KetlearnError(f"The observable's coefficient {coefficient} is not a number.") from None
        factors = (_FACTORS[letter](int(qubit)) for letter, qubit in zip(word, qubits, strict=True))
        for term in reduce(matmul, factors, Observable((Term(1.0),))).terms:
            unit = term._replace(coefficient=1.0)
            sums[unit] = sums.get(unit, 0) + factor * term.coefficient
    values = np.array(list(sums.values()), complex)
    if not np.isfinite(values).all():
        raise KetlearnError("The observable has a coefficient that is NaN or infinite.")
    if (np.abs(values.imag) > checks.MATRIX_TOLERANCE * np.abs(values).max(initial=0)).any():
        raise KetlearnError("The observable is not Hermitian: its coefficients must be real.")
    terms = tuple(term._replace(coefficient=value.real) for term, value in sums.items())
    return Observable(terms or (Term(0.0),))

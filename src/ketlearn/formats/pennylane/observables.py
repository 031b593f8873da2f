"""PennyLane's observables and measurements as readouts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, MeasurementProcess, ProbabilityMP, StateMP
from pennylane.ops.qubit.observables import BasisStateProjector

from ketlearn.circuit.checks import MOST_MATRIX_QUBITS
from ketlearn.circuit.readouts import Hermitian, Observable, Probs, Projector, Readout, State, Term
from ketlearn.circuit.steps import turn
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.pennylane.operators import as_numpy


def readout_from_pennylane(measured: Any, wires: Sequence[Hashable] | None = None) -> Readout:
    """The work of `ketlearn.readout_from_pennylane`, which describes the arguments."""
    if isinstance(measured, (list, tuple)):
        return [_expectation(item, wires) for item in measured]
    if type(measured) is StateMP:
        return State()
    if isinstance(measured, ProbabilityMP) and measured.obs is None:
        return Probs(list(_places(measured.wires, wires).values()) or None)
    return _expectation(measured, wires)


def observable(op: Any, places: Mapping[Hashable, int]) -> Observable:
    """The Hermitian part of an operator, whose expectation is what PennyLane reports."""
    if isinstance(op, BasisStateProjector):
        return Projector(as_numpy(op.data[0]).tolist(), [places[wire] for wire in op.wires])
    if op.pauli_rep is not None:
        terms = []
        for word, coefficient in op.pauli_rep.items():
            x, z, _ = turn("".join(word.values()), 0.0, [places[wire] for wire in word])
            terms.append(Term(complex(coefficient).real, x, z))
        return Observable(tuple(terms) or (Term(0.0),))
    if len(op.wires) > MOST_MATRIX_QUBITS:
        raise LimitError(
            f"{op.name} is not a sum of Pauli strings, and a matrix may act on {MOST_MATRIX_QUBITS} qubits "
            f"at most, not {len(op.wires)}."
        )
    matrix = as_numpy(qml.matrix(op))
    return Hermitian((matrix + matrix.conj().T) / 2, [places[wire] for wire in op.wires])


def _expectation(measured: Any, wires: Sequence[Hashable] | None) -> Observable:
    op = measured.obs if isinstance(measured, ExpectationMP) else measured
    if isinstance(op, MeasurementProcess) or not isinstance(op, qml.operation.Operator):
        raise KetlearnError(f"{measured!r} is not an observable or the expectation of one.")
    return observable(op, _places(op.wires, wires))


def _places(used: Any, wires: Sequence[Hashable] | None) -> dict[Hashable, int]:
    for wire in used:
        if not (isinstance(wire, (int, np.integer)) if wires is None else wire in wires):
            raise KetlearnError(f"Wire {wire!r} has no qubit; list every wire, in order, in wires=.")
    return {wire: int(wire) if wires is None else list(wires).index(wire) for wire in used}

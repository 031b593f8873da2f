"""PennyLane's observables and measurements as readouts."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import DensityMatrixMP, ExpectationMP, MeasurementProcess, ProbabilityMP, StateMP
from pennylane.ops.qubit.observables import BasisStateProjector

from ketlearn.circuit.matrices import side_of
from ketlearn.circuit.observables import Hermitian, Observable, Projector
from ketlearn.circuit.readouts import DensityMatrix, Probs, Readout, State
from ketlearn.circuit.steps import turn
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.parts import (
    COEFFICIENT,
    COEFFICIENTS,
    HERMITIAN,
    Form,
    Part,
    UnsupportedError,
    as_angles,
    as_numpy,
    is_traced,
)

MOST_STRINGS = 64  # so few are read within the engine's own call, which spares returning the state
OBSERVABLES = PAULIS, PROJECTOR, MATRIX = "paulis", "projector", "hermitian"


def readout_from_pennylane(measured: Any, wires: Sequence[Hashable] | None = None) -> Readout:
    """The work of `ketlearn.readout_from_pennylane`, which describes the arguments."""
    if isinstance(measured, (list, tuple)):
        listed: Any = [readout_from_pennylane(item, wires) for item in measured]
        return listed
    if getattr(measured, "mv", None) is not None:
        raise KetlearnError(
            f"{measured!r} reads measured bits; read the circuit's own, as in Z(circuit.bits[0])."
        )
    if type(measured) is StateMP:
        return State()
    if isinstance(measured, ProbabilityMP) and measured.obs is None:
        return Probs(list(_places(measured.wires, wires).values()) or None)
    if isinstance(measured, DensityMatrixMP):
        return DensityMatrix(list(_places(measured.wires, wires).values()))
    op = measured.obs if isinstance(measured, ExpectationMP) else measured
    if isinstance(op, MeasurementProcess) or not isinstance(op, qml.operation.Operator):
        raise KetlearnError(f"{measured!r} is not an observable or the expectation of one.")
    with qml.QueuingManager.stop_recording():
        form, values = observed(op)
    if op.batch_size is not None:
        raise KetlearnError(f"{op.name} has a batch of parameters; a readout is the same for every row.")
    return observable(form, list(map(as_angles, values, form.roles)), _places(op.wires, wires))


def needs_matrix(op: Any) -> bool:
    return op.pauli_rep is None and not (isinstance(op, BasisStateProjector) and not is_traced(op.data[0]))


def observed(op: Any) -> Part:
    """An observable as Pauli words and their coefficients, as a projector, or else as a matrix."""
    wires = op.wires.labels
    if needs_matrix(op):
        side_of(len(wires), f"{op.name} is not a sum of Pauli strings")
        return Form(MATRIX, wires, (HERMITIAN,)), (matrix_of(op),)
    if (sentence := op.pauli_rep) is None:
        return Form(PROJECTOR, wires, (), tuple(as_numpy(op.data[0]).tolist())), ()
    words, shares = tuple(tuple(word.items()) for word in sentence), tuple(sentence.values())
    if all(isinstance(share, Number | np.ndarray) for share in shares):
        return Form(PAULIS, wires, (COEFFICIENTS,), words), (np.array(shares).ravel(),)
    return Form(PAULIS, wires, (COEFFICIENT,) * len(shares), words), shares


def matrix_of(op: Any) -> Any:
    if isinstance(op, qml.Hermitian):  # its own method cannot check symbols
        return op.data[0]
    if not (op.has_matrix or op.has_sparse_matrix):
        raise UnsupportedError(f"{op.name} is not supported: it has neither a decomposition nor a matrix.")
    matrix = op.matrix() if op.has_matrix else op.sparse_matrix().toarray()
    if qml.math.shape(matrix)[-1] != 2 ** len(op.wires):
        raise UnsupportedError(f"{op.name} is not supported: it does not act on qubits.")
    return matrix


def observable(form: Form, angles: Sequence[np.ndarray], places: Mapping[Hashable, int]) -> Observable:
    """The Hermitian part of what `observed` gave, whose expectation is what PennyLane reports."""
    qubits = [places[wire] for wire in form.wires]
    if form.kind == PROJECTOR:
        return Projector(form.setting, qubits)
    if form.kind == PAULIS:
        shares = [share for array in angles for share in array.ravel().tolist()]
        terms = [
            _term(share, "".join(letter for _, letter in word), [places[wire] for wire, _ in word])
            for word, share in zip(form.setting, shares, strict=True)
        ]
        return Observable(tuple(terms) or (Term(0.0),))
    found = Hermitian(matrix := hermitian_part(angles[0]), qubits)
    if found.blocks and matrix.dtype != object and len(matrix) * np.count_nonzero(matrix) <= MOST_STRINGS:
        return Observable(tuple(found.blocks[0].paulis()) or (Term(0.0),))
    return found


def hermitian_part(pairs: np.ndarray) -> np.ndarray:
    real, imaginary = pairs[..., 0], pairs[..., 1]
    return (real + real.T) / 2 + 0.5j * (imaginary - imaginary.T)


def _term(share: Any, word: str, qubits: Sequence[int]) -> Term:
    return Term(share, *turn(word, 0.0, qubits)[:2])


def _places(used: Any, wires: Sequence[Hashable] | None) -> dict[Hashable, int]:
    for wire in used:
        if not (isinstance(wire, (int, np.integer)) if wires is None else wire in wires):
            raise KetlearnError(f"Wire {wire!r} has no qubit; list every wire, in order, in wires=.")
    return {wire: int(wire) if wires is None else list(wires).index(wire) for wire in used}

"""An exact measurement as what the engine reads, and what PennyLane's own routines then work out from it."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.devices import qubit, qubit_mixed
from pennylane.measurements import DensityMatrixMP, ExpectationMP, ProbabilityMP, StateMP, VarianceMP
from pennylane.ops.qubit.observables import StateVectorProjector
from scipy.sparse import issparse

from ketlearn.formats.pennylane.lowering import Lowering
from ketlearn.formats.pennylane.observables import needs_matrix, observed
from ketlearn.formats.pennylane.parts import Form, Part, UnsupportedError

PROBS, STATE, DENSITY = "probabilities", "state", "density matrix"
MOST_MATRIX_WIRES = 4  # on more, a pure state is smaller than an observable's density matrix or Pauli strings


class Reading(NamedTuple):
    """The form's `setting` lists, for PROBS, the bits that come before its wires; for STATE, more wires to hold.

    `finish` takes the engine's output, and the wire of each qubit. It may use the numbers in `held`.
    """

    part: Part
    finish: Callable[[Any, Sequence[Hashable]], Any] | None = None
    held: tuple[Any, ...] = ()


def reading(measurement: Any, lowering: Lowering) -> Reading:
    kind, op = type(measurement), measurement.obs
    is_mean = kind is ExpectationMP and op is not None and op.batch_size is None
    if is_mean and (not needs_matrix(op) or (op.has_matrix and len(op.wires) <= MOST_MATRIX_WIRES)):
        return Reading(observed(op))
    if measurement.mv is not None:
        return _of_bits(measurement, lowering)
    wires = measurement.wires.labels
    if op is None and kind in (ProbabilityMP, StateMP, DensityMatrixMP):
        if kind is StateMP and lowering.is_dynamic:
            raise UnsupportedError(
                "qml.state() has no meaning after a mid-circuit measurement or a channel; use qml.density_matrix."
            )
        return Reading((Form({ProbabilityMP: PROBS, StateMP: STATE}.get(kind, DENSITY), wires, (), ()), ()))
    if kind is VarianceMP and op is not None and not op.data and [*(op.pauli_rep or {}).values()] == [1]:
        return Reading(observed(op), lambda mean, _: 1 - mean * mean)
    held = () if op is None else op.data
    is_known = kind.__module__.startswith("pennylane.")  # another's may not take a density matrix
    if lowering.is_dynamic or (is_known and wires and (op is None or len(wires) <= MOST_MATRIX_WIRES)):
        if op is None or op.batch_size is None:
            return Reading((Form(DENSITY, wires), ()), partial(_from_density, measurement), held)
        if lowering.is_dynamic:
            raise UnsupportedError(
                "A batch of observables is not supported after a measurement or a channel."
            )
    return Reading((Form(STATE, (), (), wires), ()), partial(from_state, measurement), held)


def bits_of(measurement: Any, lowering: Lowering) -> tuple[int, ...]:
    """Those that it reads. There are none after `qml.defer_measurements`, which leaves them on wires."""
    values = measurement.mv if isinstance(measurement.mv, list) else [measurement.mv]
    if measurement.mv is None or values[0].measurements[0].meas_uid not in lowering.bits:
        return ()
    return tuple(bit for each in values for bit in lowering.numbers_of(each))


def _of_bits(measurement: Any, lowering: Lowering) -> Reading:
    bits = bits_of(measurement, lowering)
    part = Form(PROBS, () if bits else measurement.wires.labels, (), bits), ()
    if isinstance(measurement, ProbabilityMP):
        return Reading(part)
    values = np.array([value for _, value in measurement.mv.items()], float)

    def finish(chances: Any, _: Any) -> Any:
        mean, square = (chances @ qml.math.convert_like(values**k, chances) for k in (1, 2))
        return square - mean * mean if isinstance(measurement, VarianceMP) else mean

    return Reading(part, finish)


def numbered(measurement: Any, order: Sequence[Hashable]) -> Any:
    with qml.QueuingManager.stop_recording():
        return measurement.map_wires({wire: q for q, wire in enumerate(order)})


def by_qubit(state: Any) -> Any:
    *rows, size = qml.math.shape(state)
    return qml.math.reshape(state, (*rows, *(2,) * (size.bit_length() - 1)))


def _is_sparse(measurement: Any) -> bool:
    """PennyLane would take such a mean in SciPy, which autodiff cannot follow."""
    return type(measurement) is ExpectationMP and any(map(issparse, getattr(measurement.obs, "data", ())))


def _entries(op: Any, order: Sequence[Hashable], like: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    matrix = op.sparse_matrix(wire_order=order).tocoo()
    return qml.math.convert_like(matrix.data + 0j, like), matrix.row.astype(int), matrix.col.astype(int)


def from_state(measurement: Any, state: Any, order: Sequence[Hashable]) -> Any:
    if _is_sparse(measurement):
        shares, rows, columns = _entries(measurement.obs, order, state)
        return qml.math.real((qml.math.conj(state[..., rows]) * state[..., columns]) @ shares)
    op = measurement.obs
    if type(measurement) is ExpectationMP and isinstance(op, StateVectorProjector):  # spares its matrix
        axes = [state.ndim - 1 + order.index(wire) for wire in op.wires], list(range(len(op.wires)))
        rest = qml.math.tensordot(by_qubit(state), by_qubit(qml.math.conj(op.data[0] + 0j)), axes)
        squares = qml.math.real(rest * qml.math.conj(rest))
        return qml.math.sum(qml.math.reshape(squares, (*state.shape[:-1], -1)), axis=-1)
    with qml.QueuingManager.stop_recording():
        return qubit.measure(numbered(measurement, order), by_qubit(state), state.ndim == 2)


def _from_density(measurement: Any, matrix: Any, order: Sequence[Hashable]) -> Any:
    if _is_sparse(measurement):
        shares, rows, columns = _entries(measurement.obs, measurement.wires, matrix)
        return qml.math.real(matrix[..., columns, rows] @ shares)
    tensor = by_qubit(qml.math.reshape(matrix, (*matrix.shape[:-2], matrix.shape[-1] ** 2)))
    with qml.QueuingManager.stop_recording():
        own = numbered(measurement, measurement.wires or order)
        return qubit_mixed.measure(own, tensor, matrix.ndim == 3)

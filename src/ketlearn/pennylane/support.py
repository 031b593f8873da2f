"""Which operators and measurements the engine takes as they are."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, ProbabilityMP, StateMP
from pennylane.ops.qubit.observables import BasisStateProjector

from ketlearn.circuit.checks import MOST_MATRIX_QUBITS
from ketlearn.formats.pennylane.operators import GATE_NAMES, IDLE, as_numpy

MOST_EXPANDED_OBSERVABLE_WIRES = 4  # a matrix on k wires is up to 4**k Pauli strings

PLAIN = frozenset({*GATE_NAMES, *IDLE, qml.GlobalPhase, qml.MultiRZ}) - {qml.Snapshot}
# Templates whose gates do not depend on their numbers, with the dimensions of each parameter.
# They are expanded once for each plan, so that autodiff sees one array in place of every angle.
TEMPLATES = {
    qml.AngleEmbedding: (1,),
    qml.IQPEmbedding: (1,),
    qml.QAOAEmbedding: (1, 2),
    qml.BasicEntanglerLayers: (2,),
    qml.StronglyEntanglingLayers: (3,),
    qml.SimplifiedTwoDesign: (1, 3),
}


def is_trainable(op: Any) -> bool:
    return any(map(qml.math.requires_grad, op.data))


def innermost(op: Any) -> Any:
    """The operator under any inverses and controls."""
    while type(op) not in PLAIN and isinstance(op, (qml.ops.Adjoint, qml.ops.Controlled)):
        op = op.base
    return op


def takes_operator(op: Any, trainable_arrays: bool = True) -> bool:
    """Whether a plan can hold this operator. Without `trainable_arrays`, only scalars may be trained."""
    op = innermost(op)
    kind = type(op)
    if kind in PLAIN or kind is qml.PauliRot:
        return True
    if kind in TEMPLATES:
        # Not every template declares its dimensions, and then a batch would pass for one row.
        return op.ndim_params == TEMPLATES[kind] and (trainable_arrays or not is_trainable(op))
    if kind is qml.QubitUnitary:
        small = len(op.wires) <= MOST_MATRIX_QUBITS
        return small and op.has_matrix and op.batch_size is None and not is_trainable(op)
    return False


def takes_preparation(op: Any, trainable_arrays: bool = True) -> bool:
    """Whether a plan can start from the amplitudes of this first operator."""
    if not isinstance(op, qml.StatePrep) or op.is_sparse:
        return False
    return not is_trainable(op) or (trainable_arrays and "complex" not in qml.math.get_dtype_name(op.data[0]))


def takes_measurement(measurement: Any) -> bool:
    """Whether the engine reads this measurement itself. The others are worked out from the state."""
    kind, op = type(measurement), measurement.obs
    if kind is ExpectationMP and op is not None:
        if op.batch_size is not None:
            return False
        if isinstance(op, BasisStateProjector) or op.pauli_rep is not None:
            return True
        return op.has_matrix and len(op.wires) <= MOST_EXPANDED_OBSERVABLE_WIRES
    return kind in (ProbabilityMP, StateMP) and op is None and measurement.mv is None


def structure(op: Any) -> Hashable:
    """Everything about an operator that a plan takes, except its wires and each call's numbers."""
    kind: Any = type(op)
    if kind in PLAIN or isinstance(op, qml.StatePrep):
        return kind
    if isinstance(op, qml.ops.Adjoint):
        return "adjoint", structure(op.base)
    if isinstance(op, qml.ops.Controlled):
        return tuple(op.control_values), structure(op.base)
    if kind is qml.QubitUnitary:
        return kind, as_numpy(op.data[0]).astype(complex).tobytes()
    return kind, _frozen(tuple(op.hyperparameters.values()))


def _frozen(setting: Any) -> Hashable:
    is_sequence = isinstance(setting, (list, tuple)) or (isinstance(setting, np.ndarray) and setting.ndim)
    return tuple(map(_frozen, setting)) if is_sequence else setting

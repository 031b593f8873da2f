"""A controlled generator, which `qml.metric_tensor` applies as a gate although it is not unitary.

It is one block of a unitary on a further wire. So the state that it leaves is the part in which that wire is 0.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml

from ketlearn.circuit.checks import MATRIX_TOLERANCE
from ketlearn.circuit.matrices import side_of, unitarity_error
from ketlearn.formats.pennylane.lowering import Lowering
from ketlearn.formats.pennylane.parts import Form, as_numpy, is_symbolic, is_traced, wire_order
from ketlearn.pennylane.readings import STATE, Reading, from_state, reading


def lowered(tape: Any) -> tuple[Lowering, list[Reading]]:
    """An exact tape's gates and measurements."""
    lowering = Lowering(tape.operations, complex_amplitudes=True)
    if lowering.is_dynamic or not any(map(_is_generator, tape.operations)):
        return lowering, [reading(each, lowering) for each in tape.measurements]
    ops, spare, scale = list(tape.operations), [], 1.0
    for k, op in enumerate(ops):
        if _is_generator(op):
            side_of(len(op.wires) + 1, op.name)
            matrix = as_numpy(op.matrix())
            values, vectors = np.linalg.eigh(matrix)
            norm = np.abs(values).max()
            rest = vectors * np.sqrt(1 - (values / norm) ** 2) @ vectors.conj().T
            spare.append((_is_generator, k))  # no wire of the user's has this label
            whole = np.block([[matrix / norm, rest], [rest, -matrix / norm]])
            ops[k], scale = qml.QubitUnitary(whole, [spare[-1], *op.wires]), scale * norm
    wires = wire_order([*dict.fromkeys(w for op in tape.operations for w in op.wires)], tape.wires)

    def finish(measurement: Any, state: Any, _: Sequence[Hashable]) -> Any:
        return from_state(measurement, float(scale) * state[..., : 2 ** len(wires)], wires)

    part = Form(STATE, (*spare, *wires), (), ()), ()
    readings = [Reading(part, partial(finish, m), getattr(m.obs, "data", ())) for m in tape.measurements]
    return Lowering(ops, complex_amplitudes=True), readings


def _is_generator(op: Any) -> bool:
    if type(op) is not qml.ControlledQubitUnitary or is_symbolic(op.data[0]) or is_traced(op.data[0]):
        return False
    matrix = as_numpy(op.data[0])
    is_hermitian = matrix.ndim == 2 and np.abs(matrix - matrix.conj().T).max() <= MATRIX_TOLERANCE
    return bool(is_hermitian and unitarity_error(matrix) > MATRIX_TOLERANCE)

"""A tape split into a structure, which is compiled once, and the numbers of one call."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from ketlearn.backends.function import compile
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Resolved
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.operators import Translator, as_numpy
from ketlearn.pennylane.support import innermost, structure
from ketlearn.simulate.cache import cached
from ketlearn.simulate.runner import Runner


class TapeParameter(NamedTuple):
    """Where one parameter of a tape lies among the circuit's inputs or weights."""

    is_input: bool
    batched: bool
    shape: tuple[int, ...]  # of one row
    start: int
    stop: int


class Arguments:
    """The numbers of a tape, as a runner takes them.

    Broadcast parameters are the inputs and the rest are the weights. Amplitudes may be complex, so where
    there are any they alone are the inputs.
    """

    def __init__(self, operations: Sequence[Any]) -> None:
        self.labels = tuple(op.wires.labels for op in operations)
        prepared = bool(operations) and isinstance(operations[0], qml.StatePrep)
        self.slots: list[TapeParameter | None] = []  # None for a matrix, which is part of the structure
        self.batch_size: int | None = None
        parts: tuple[list[np.ndarray], list[np.ndarray]] = [], []
        sizes = [0, 0]
        for position, op in enumerate(operations):
            if not op.data:
                continue
            op = innermost(op)
            if type(op) is qml.QubitUnitary:
                self.slots.append(None)
                continue
            for value, ndim in zip(op.data, op.ndim_params, strict=True):
                array = as_numpy(value)
                batched = array.ndim > ndim
                shape = array.shape[batched:]
                is_input, size = position == 0 if prepared else batched, prod(shape)
                if batched:
                    self._note_batch(len(array))
                parts[is_input].append(array.reshape(len(array) if batched else 1, size))
                self.slots.append(
                    TapeParameter(is_input, batched, shape, sizes[is_input], sizes[is_input] + size)
                )
                sizes[is_input] += size
        rows = self.batch_size or 1
        self.inputs = _joined(parts[True], rows, complex_allowed=prepared)
        per_row = prepared and any(len(part) > 1 for part in parts[False])
        self.weights = _joined(parts[False], rows) if per_row else _joined(parts[False], 1)[0]

    def _note_batch(self, size: int) -> None:
        if not size:
            raise KetlearnError("A broadcast parameter needs at least one row.")
        if self.batch_size not in (None, size):
            raise KetlearnError(
                f"Broadcast parameters have {self.batch_size} and {size} rows; they must agree."
            )
        self.batch_size = size


def _joined(parts: list[np.ndarray], rows: int, complex_allowed: bool = False) -> np.ndarray:
    if not parts:
        return np.empty((rows, 0))
    joined = np.concatenate([p if len(p) == rows else np.repeat(p, rows, 0) for p in parts], axis=1)
    if joined.dtype.kind == "c" and not complex_allowed:
        if joined.imag.any():
            raise KetlearnError("A gate's angle is complex; angles must be real.")
        joined = joined.real
    if not np.isfinite(joined).all():
        raise KetlearnError("A gate's parameter is NaN or infinite.")
    return np.ascontiguousarray(joined, complex if joined.dtype.kind == "c" else float)


def runner_of(
    operations: Sequence[Any],
    arguments: Arguments,
    order: Sequence[Hashable],
    readout: Resolved,
    backend: Simulator,
) -> Runner:
    """It is cached under the tape's own structure, which spares translating the tape."""
    key = (
        tuple(map(structure, operations)),
        arguments.labels,
        tuple(arguments.slots),
        tuple(order),
        readout,
        backend,
    )
    return cached(key, lambda: compile(_circuit(operations, arguments, order), readout, backend).runner)


def _circuit(operations: Sequence[Any], arguments: Arguments, order: Sequence[Hashable]) -> Circuit:
    circuit = Circuit(max(len(order), 1))
    symbols = circuit.weights(arguments.weights.shape[-1]), circuit.inputs(arguments.inputs.shape[1])
    translator, slots = Translator(circuit, {wire: q for q, wire in enumerate(order)}), iter(arguments.slots)
    with qml.QueuingManager.stop_recording():
        for op in operations:
            data = [
                value
                if slot is None
                else symbols[slot.is_input][slot.start : slot.stop].reshape(slot.shape)[()]
                for value, slot in zip(op.data, slots, strict=False)
            ]
            translator.add(op, data)
    return circuit

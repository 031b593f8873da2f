"""A tape's exact results, in the arrays of the library that its parameters belong to."""

from collections.abc import Hashable, Sequence
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any, cast

import numpy as np
import pennylane as qml

from ketlearn.backends.simulator import Simulator
from ketlearn.circuit import operations
from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.parts import (
    AMPLITUDES,
    FEATURES,
    GATE_MATRIX,
    Form,
    Part,
    Role,
    as_angles,
    is_traced,
)
from ketlearn.pennylane.layout import Layout, Slot
from ketlearn.pennylane.libraries import AUTOGRAD, NUMPY, Library, detached, library_of, on_host
from ketlearn.pennylane.plans import Plan, Plans
from ketlearn.pennylane.readings import STATE, Reading
from ketlearn.simulate.cache import cached


def exact(
    gates: Sequence[Part], readings: Sequence[Reading], backend: Simulator, least: Library | None
) -> tuple[list[Any], list[Hashable]]:
    """One result for each reading, and the wire of each qubit. Where `least` is None, all is done in NumPy."""
    plan, library, arguments = planned(gates, readings, backend, least)
    outputs = plan.outputs(library, *arguments)
    _rescale(outputs, gates, readings, library if least else None)
    return finished(outputs, readings, plan, library), plan.order


def planned(
    gates: Sequence[Part], readings: Sequence[Reading], backend: Simulator, least: Library | None
) -> tuple[Plan, Library, tuple[Any, Any]]:
    """The plan, the library that runs it, and its inputs and weights."""
    parts = [*gates, *(each.part for each in readings)]
    forms = tuple([form for form, _ in parts])
    roles = [role for form in forms for role in form.roles]
    # PennyLane leaves a list of Autograd's numbers as an array of objects.
    values = [
        AUTOGRAD.numpy.array(v.tolist()) if isinstance(v, np.ndarray) and v.dtype == object else v
        for _, data in parts
        for v in data
    ]
    if least is None:
        values, library = list(map(detached, values)), NUMPY
    else:
        library = highest(least, [*values, *(value for each in readings for value in each.held)])
    slots, rows = _slots(values, roles, library)
    steady = tuple([k for k, role in enumerate(roles) if role.steady and _is_constant(values[k], slots[k])])
    make = partial(_plan, forms, len(gates), slots, backend)
    plans = cached((forms, slots, steady, backend), lambda: cast(Any, Plans(steady, make)))
    plan = cast(Plans, plans).plan(values)
    return plan, library, plan.layout.arguments(values, library, rows)


def highest(least: Library, values: Sequence[Any]) -> Library:
    return max({least, *map(library_of, values)}, key=attrgetter("rank"))


def finished(outputs: Sequence[Any], readings: Sequence[Reading], plan: Plan, library: Library) -> list[Any]:
    return [
        library.result(output if each.finish is None else each.finish(output, plan.order))
        for output, each in zip(outputs, readings, strict=True)
    ]


def rows_of(shapes: Sequence[tuple[int, ...]], roles: Sequence[Role]) -> int | None:
    """The size of the batch, if any of these parameters has one."""
    sizes = set()
    for shape, role in zip(shapes, roles, strict=True):
        if len(shape) != role.ndim:
            if len(shape) != role.ndim + 1:
                raise KetlearnError(
                    f"An operator's {role.name} may have {role.ndim} axes, or one more for a batch, "
                    f"not the shape {tuple(shape)}."
                )
            sizes.add(shape[0])
    if len(sizes) > 1 or 0 in sizes:
        raise KetlearnError(
            f"Broadcast parameters must have equally many rows, and some, not {sorted(sizes)}."
        )
    return sizes.pop() if sizes else None


def rowwise(values: Sequence[Any], library: Library, otherwise: Sequence[bool]) -> Sequence[bool]:
    """Which values are the inputs, where none has a batch: those that `vmap` maps, if that tells them apart."""
    if library.rank > 1:
        mapped = [not on_host(value) and library.is_mapped(value) for value in values]
        if any(mapped) and not all(mapped):
            return mapped
    return otherwise


def _slots(
    values: Sequence[Any], roles: Sequence[Role], library: Library
) -> tuple[tuple[Slot, ...], int | None]:
    shapes = [getattr(value, "shape", ()) for value in values]
    if (rows := rows_of(shapes, roles)) is None:
        inputs = rowwise(values, library, [role is FEATURES or role is AMPLITUDES for role in roles])
    else:
        inputs = [len(shape) > role.ndim for shape, role in zip(shapes, roles, strict=True)]
    slots = []
    for value, shape, role, is_input in zip(values, shapes, roles, inputs, strict=True):
        batched = len(shape) > role.ndim
        kept = role is AMPLITUDES and "complex" in str(value.dtype)  # only inputs may be complex
        slots.append(
            Slot(tuple(shape[batched:]), on_host(value), is_input or kept, batched, role.is_complex, kept)
        )
    return tuple(slots), rows


def _is_constant(value: Any, slot: Slot) -> bool:
    return not slot.batched and (slot.on_host or not is_traced(value))


def _plan(
    forms: Sequence[Form],
    n_gates: int,
    slots: Sequence[Slot],
    backend: Simulator,
    constants: Sequence[int],
    values: Sequence[Any],
) -> Plan:
    circuit, fixed, numbers = Circuit(1), set(constants), count()
    layout = Layout([None if k in fixed else slot for k, slot in enumerate(slots)], circuit)

    def angles(role: Role, k: int) -> Any:
        return as_angles(values[k], role) if k in fixed else layout.symbols(k, role is GATE_MATRIX)

    parts = [(form, list(map(angles, form.roles, numbers))) for form in forms]
    return Plan(circuit, layout, parts[:n_gates], parts[n_gates:], backend)


def _rescale(
    outputs: list[Any], gates: Sequence[Part], readings: Sequence[Reading], library: Library | None
) -> None:
    """The engine normalises amplitudes, and `default.qubit` takes them as they are. Their gradients show it."""
    for form, data in gates:
        if form.kind == operations.AMPLITUDES:
            state = data[0] if library else detached(data[0])
            own = NUMPY if on_host(state) else library_of(state)
            if form.setting and (own is NUMPY or qml.math.is_abstract(state) or not is_traced(state)):
                continue  # PennyLane has divided them by their norm
            state = own.widened(state)
            squares = own.numpy.sum(own.numpy.real(state * own.numpy.conj(state)), -1)
            if own is NUMPY:
                squares = (library or NUMPY).adopt(squares, outputs)
            for k, read in enumerate(each.part[0] for each in readings):
                scale = squares.reshape(squares.shape + (1,) * (outputs[k].ndim - squares.ndim))
                outputs[k] = outputs[k] * (scale**0.5 if read.kind == STATE else scale)

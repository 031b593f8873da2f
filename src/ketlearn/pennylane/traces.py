"""A quantum function, called once with symbols, and the plans that then serve its calls."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import pytrees

from ketlearn.backends.simulator import Simulator
from ketlearn.circuit import operations
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle, Expression, apply, fold, structure_of, walk
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.lowering import BASIS, Lowering
from ketlearn.formats.pennylane.parts import Role, as_angles, as_numpy, is_symbolic, is_traced
from ketlearn.formats.pennylane.symbols import Symbols, tracing
from ketlearn.pennylane.device import prepare
from ketlearn.pennylane.layout import Layout, Slot
from ketlearn.pennylane.libraries import AUTOGRAD, Library, on_host
from ketlearn.pennylane.plans import Plan, Plans
from ketlearn.pennylane.readings import reading
from ketlearn.pennylane.tapes import finished, highest, rows_of, rowwise


class Trace:
    """`call` takes an array of symbols for each of `arrays`, and gives the quantum function's output.

    Raises `KetlearnError` with the reason, if the function cannot be traced.
    """

    def __init__(self, call: Callable[[list[Any]], Any], arrays: Sequence[Any], wires: Any) -> None:
        scratch = Circuit(1)
        self.shapes = [tuple(np.shape(array)) for array in arrays]
        self.is_complex = ["complex" in str(getattr(array, "dtype", type(array))) for array in arrays]
        parts = [
            scratch.weights(*shape, 1 + pair)
            for shape, pair in zip(self.shapes, self.is_complex, strict=True)
        ]
        # For each symbol, its array and its place in it.
        self.homes = [(k, place) for k, each in enumerate(parts) for place in range(each.size)]
        with tracing():
            with qml.queuing.AnnotatedQueue() as queue:
                output = call(list(map(_joined, parts, arrays)))
            tape = qml.tape.QuantumScript.from_queue(queue)
            returned, self.structure = pytrees.flatten(
                output, lambda o: isinstance(o, qml.measurements.MeasurementProcess)
            )
            if not returned or list(map(id, returned)) != list(map(id, tape.measurements)):
                raise KetlearnError("it does not return just its measurements, in order")
            [tape], _ = prepare.tape_transform(tape, wires, True)
            lowering = Lowering(tape.operations)
            self.readings = [reading(each, lowering) for each in tape.measurements]
        every = [*lowering.parts, *(each.part for each in self.readings)]
        self.n_gates, self.forms = len(lowering.parts), [form for form, _ in every]
        self.roles = [role for form in self.forms for role in form.roles]
        values, held = (
            [v for _, data in every for v in data],
            [v for each in self.readings for v in each.held],
        )
        self.constants = [value for value in (*values, *held) if not is_symbolic(value)]
        if lowering.is_random:
            raise KetlearnError("one of its operators draws new gates at each call")
        if any(map(is_traced, self.constants)):
            raise KetlearnError("it uses an array that is being differentiated but is not an argument")
        if any(map(is_symbolic, held)):
            raise KetlearnError("an argument reaches an observable that the engine does not read by itself")
        self.rows = rows_of(list(map(np.shape, values)), self.roles)
        self.angles = self._one_row(list(map(as_angles, values, self.roles)))

    def users(self, angles: Sequence[np.ndarray]) -> set[int]:
        """The arrays whose symbols these hold."""
        return {self.homes[index][0] for index in _indices(angles)}

    def _one_row(self, angles: list[np.ndarray]) -> list[np.ndarray]:
        """Each parameter in the first row, once it is known that the others only use later rows of arrays."""
        has_rows = [a.ndim > role.ndim + role.is_complex for a, role in zip(angles, self.roles, strict=True)]
        first = [a[0, ...] if batched else a for a, batched in zip(angles, has_rows, strict=True)]
        stacks = [a for a, batched in zip(angles, has_rows, strict=True) if batched]
        moving = _indices([a[-1, ...] for a in stacks]) - _indices([a[0, ...] for a in stacks])
        self.batched = {self.homes[index][0] for index in moving}

        def pattern(arrays: Sequence[np.ndarray], row: int | None) -> Any:
            def leaf(symbol: Expression) -> Angle:
                k, place = self.homes[symbol.index]
                if k not in self.batched:
                    return symbol
                own_row, offset = divmod(place, int(np.prod(self.shapes[k][1:])) * (1 + self.is_complex[k]))
                if own_row != row or self.shapes[k][:1] != (self.rows,):
                    raise KetlearnError("its batch is not along the first axis of its arguments")
                return Expression(symbol.op, (), symbol.index - place + offset, symbol.needs, symbol.owner)

            return structure_of(fold([angle for array in arrays for angle in array.flat], leaf, apply))

        pattern(
            [a for a, batched in zip(angles, has_rows, strict=True) if not batched] if self.batched else [],
            None,
        )
        if len({pattern([a[row, ...] for a in stacks], row) for row in range(self.rows or 0)}) > 1:
            raise KetlearnError("the rows of its batch differ in more than the rows of its arguments")
        return first

    def substituted(self, stand_ins: Sequence[Any]) -> list[np.ndarray]:
        """The parameters, with one row of each array's own symbols or numbers."""
        flat = [None if each is None else each.ravel().tolist() for each in stand_ins]

        def leaf(symbol: Expression) -> Angle:
            k, place = self.homes[symbol.index]
            return flat[k][place]  # type: ignore[index]

        found = []
        for array in self.angles:
            if array.dtype == object:
                array = np.array(fold(list(array.flat), leaf, apply), object).reshape(array.shape)
            is_constant = array.dtype != object or not any(
                isinstance(each, Expression) for each in array.flat
            )
            found.append(array.astype(float) if is_constant else array)
        return found


def _joined(parts: np.ndarray, array: Any) -> Any:
    symbols = np.asarray(parts[..., 0] + 1j * parts[..., 1] if parts.shape[-1] == 2 else parts[..., 0])
    is_torch = qml.math.get_interface(array) == "torch"
    symbols.flags.writeable = not (is_torch or isinstance(array, np.ndarray))  # the caller would see a change
    return (symbols.view(Symbols) if is_torch else symbols)[()]


def _indices(arrays: Sequence[np.ndarray]) -> set[int]:
    angles = (angle for array in arrays if array.dtype == object for angle in array.flat)
    return {node.index for node in walk(angles) if not node.operands}


class Compiled:
    """A trace, for arrays of certain libraries, of which certain ones are differentiated or mapped."""

    def __init__(self, trace: Trace, arrays: Sequence[Any], backend: Simulator, least: Library) -> None:
        self.trace, self.backend = trace, backend
        self.library = highest(least, [*arrays, *trace.constants])
        traced = [is_traced(array) for array in arrays]
        pairs = list(zip(trace.angles, trace.roles, strict=True))
        used, moving = trace.users(trace.angles), trace.users([a for a, role in pairs if not role.steady])
        features = trace.users([a for a, role in pairs if role.name in ("features", "amplitudes")])
        if trace.rows is None:
            plain = [
                not (traced[k] or getattr(a, "requires_grad", False)) or k in features
                for k, a in enumerate(arrays)
            ]
            inputs = rowwise(arrays, self.library, plain)
        else:
            inputs = [k in trace.batched for k in range(len(arrays))]
        self._slots = [
            Slot(
                shape[k in trace.batched :],
                on_host(array),
                inputs[k],
                k in trace.batched,
                trace.is_complex[k],
            )
            if k in used
            else None
            for k, (array, shape) in enumerate(zip(arrays, trace.shapes, strict=True))
        ]
        steady = [k for k in sorted(used - moving - trace.batched) if not traced[k]]
        self._plans = Plans(steady, self._plan)
        self._tests = list(self._value_tests(traced))
        self._is_finished = self.library is not AUTOGRAD and not any(each.finish for each in trace.readings)
        self._is_single = trace.structure.is_leaf
        kind, inner = trace.structure.type_, trace.structure.children
        flat = kind in (list, tuple) and all(child.is_leaf for child in inner)
        self._assemble = kind if flat else partial(pytrees.unflatten, structure=trace.structure)

    def __call__(self, arrays: Sequence[Any]) -> Any:
        """The results; or None, if the QNode would not take these values as the circuit does."""
        for test in self._tests:
            if not test(arrays):
                return None
        plan, library, trace = self._plans.plan(arrays), self.library, self.trace
        outputs = plan.outputs(library, *plan.layout.arguments(arrays, library, trace.rows))
        results = outputs if self._is_finished else finished(outputs, trace.readings, plan, library)
        return results[0] if self._is_single else self._assemble(results)

    def _plan(self, constants: Sequence[int], arrays: Sequence[Any]) -> Plan:
        circuit, trace = Circuit(1), self.trace
        layout = Layout([None if k in constants else slot for k, slot in enumerate(self._slots)], circuit)
        stand_ins = [
            slot
            and (
                as_angles(arrays[k], Role("", is_complex=slot.as_pairs))
                if k in constants
                else layout.symbols(k)
            )
            for k, slot in enumerate(self._slots)
        ]
        supply = iter(trace.substituted(stand_ins))
        parts = [(form, [next(supply) for _ in form.roles]) for form in trace.forms]
        return Plan(circuit, layout, parts[: trace.n_gates], parts[trace.n_gates :], self.backend)

    def _value_tests(self, traced: Sequence[bool]) -> Iterator[Callable[[Sequence[Any]], bool]]:
        """What PennyLane checks of bits, and what makes amplitudes that it takes as they are a state."""
        trace, supply = self.trace, iter(self.trace.angles)
        for form in trace.forms:
            angles = [next(supply) for _ in form.roles]
            is_state = form.kind == operations.AMPLITUDES and not form.setting
            if not (is_state or form.kind == BASIS) or not (users := trace.users(angles)):
                continue
            k, is_plain = min(users), all(isinstance(a, Expression) and not a.operands for a in angles[0])
            if is_state and (traced[k] or len(users) > 1 or not is_plain):
                raise KetlearnError("it computes or differentiates amplitudes without normalize=True")
            if len(users) > 1 or not is_plain:
                raise KetlearnError("it computes the bits of a basis state")
            if not traced[k]:
                places = np.array([trace.homes[symbol.index][1] for symbol in angles[0]])
                rows = trace.shapes[k][0] if k in trace.batched else 1
                yield partial(_has_norm_one if is_state else _has_bits, k, rows, places)


def _has_bits(k: int, rows: int, places: np.ndarray, arrays: Sequence[Any]) -> bool:
    return {0, 1}.issuperset(as_numpy(arrays[k]).take(places).tolist())


def _has_norm_one(k: int, rows: int, places: np.ndarray, arrays: Sequence[Any]) -> bool:
    states = as_numpy(arrays[k]).reshape(rows, -1).take(places, 1)
    return bool(
        abs(np.vecdot(states, states) - 1).max() < max(1e-12, 8 * np.finfo(np.result_type(states, 1.0)).eps)
    )

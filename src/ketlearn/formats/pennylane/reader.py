"""A PennyLane circuit, read by calling it once with symbols."""

import inspect
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, ProbabilityMP, SampleMP

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.evaluation import evaluate
from ketlearn.errors import KetlearnError
from ketlearn.formats.parameters import DEFAULT_INPUTS, InputNames
from ketlearn.formats.pennylane.lowering import Lowering
from ketlearn.formats.pennylane.operators import placed, translate
from ketlearn.formats.pennylane.parts import Role, as_angles, wire_order, wires_of
from ketlearn.formats.pennylane.symbols import tracing
from ketlearn.formats.pennylane.watch import Watch
from ketlearn.formats.pennylane.writer import QuantumFunction


def from_pennylane(
    source: Any,
    shapes: Mapping[str, Any] | None = None,
    inputs: InputNames = None,
    wires: int | Iterable[Hashable] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Circuit:
    """The work of `ketlearn.from_pennylane`, which describes the arguments."""
    if isinstance(source, QuantumFunction):
        shapes = source.shapes if shapes is None else shapes
        wires = source.circuit.n_qubits if wires is None else wires
    elif wires is None and isinstance(source, qml.QNode):
        wires = source.device.wires
    circuit = Circuit(1)  # widened below: the symbols are needed before the wires are known
    with tracing():
        tape = _tape(source, circuit, shapes or {}, inputs, fixed or {})
        parts = placed(Lowering(tape.operations).parts)
        used = [*(wire for op in tape.operations for wire in op.wires), *wires_of(form for form, _ in parts)]
        used = wire_order(list(dict.fromkeys(used)), tape.wires)
        places = {wire: q for q, wire in enumerate(_wires(used, wires))}
        circuit.n_qubits = Circuit(max(len(places), 1)).n_qubits
        translate(parts, circuit, places)
    outcomes = (m for m in tape.measurements if isinstance(m, (ProbabilityMP, SampleMP, CountsMP)))
    circuit.measured = list(
        {places[wire]: None for m in outcomes if m.obs is m.mv is None for wire in m.wires}
    )
    return circuit


def _tape(
    source: Any, circuit: Circuit, shapes: Mapping[str, Any], inputs: InputNames, fixed: Mapping[str, Any]
) -> Any:
    if isinstance(source, qml.tape.QuantumScript):
        if shapes or inputs or fixed:
            raise KetlearnError("A tape holds only numbers; shapes, inputs and fixed are for functions.")
        return source
    if not callable(source):
        raise KetlearnError(f"Expected a QNode, a quantum function or a tape, not {type(source).__name__}.")
    signature = inspect.signature(function := source.func if isinstance(source, qml.QNode) else source)
    try:
        signature.bind(**shapes, **fixed)
    except TypeError as error:
        raise KetlearnError(
            f"The function takes {signature}: {error}. Give each argument's shape, as in "
            "shapes={'x': 4, 'w': (2, 4, 3)}, or its value in fixed=."
        ) from error
    declared = [name for name in (*signature.parameters, *shapes) if name in shapes]
    features = _features(inputs, list(dict.fromkeys(declared)))
    symbols = {
        name: (circuit.inputs if name in features else circuit.weights)(shapes[name], name=name)
        for name in dict.fromkeys([*features, *declared])
    }
    recorded = qml.workflow.construct_tape if isinstance(source, qml.QNode) else qml.tape.make_qscript
    tape = recorded(source)(**symbols, **fixed)
    if Watch([function, *fixed.values()]).takes_imag:
        _check_with_numbers(tape, partial(recorded(source), **fixed), symbols, circuit)
    return tape


def _check_with_numbers(tape: Any, record: Any, symbols: Mapping[str, Any], circuit: Circuit) -> None:
    """`np.array` makes a plain array of objects, whose `imag` is 0. Only a call with numbers can show that."""
    rng, role = np.random.default_rng(0), Role("parameter", is_complex=True)
    inputs, weights = rng.uniform(0.1, 0.9, (1, circuit.n_inputs)), rng.uniform(0.1, 0.9, circuit.n_weights)

    def numbers(value: Any) -> np.ndarray:
        parts = as_angles(value, role)
        return evaluate(list(parts.flat), inputs, weights).reshape(parts.shape) @ [1, 1j]

    plain = record(**{name: numbers(np.asarray(each)).real[()] for name, each in symbols.items()})
    for traced, true in zip(tape.operations, plain.operations, strict=True):
        pairs = () if isinstance(true, qml.StatePrep) else zip(traced.data, true.data, strict=True)
        if not all(np.allclose(numbers(a), b, equal_nan=True) for a, b in pairs):
            raise KetlearnError(
                f"{true.name} takes imag of an array that np.array made from symbols, which NumPy takes as 0. "
                "Take it entry by entry."
            )


def _features(inputs: InputNames, names: list[str]) -> list[str]:
    if inputs is None:
        return [name for name in names if name in DEFAULT_INPUTS]
    wanted = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    for name in wanted:
        if name not in names:
            raise KetlearnError(
                f"inputs names arguments listed in shapes ({names}), and {name!r} is not one."
            )
    return wanted


def _wires(used: list[Hashable], wires: int | Iterable[Hashable] | None) -> list[Hashable]:
    if wires is None:
        numbers = [int(wire) for wire in used if isinstance(wire, (int, np.integer)) and wire >= 0]
        if len(numbers) < len(used):
            return used
        wires = max(numbers, default=0) + 1
    listed = list(wires if isinstance(wires, Iterable) else range(Circuit(wires).n_qubits))
    if len(set(listed)) < len(listed) or not set(listed).issuperset(used):
        raise KetlearnError(f"wires must list each of the circuit's wires {used} once, not {listed}.")
    return listed

"""A PennyLane circuit, read by calling it once with symbols."""

import inspect
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import CountsMP, ProbabilityMP, SampleMP

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.formats.parameters import DEFAULT_INPUTS, InputNames
from ketlearn.formats.pennylane.operators import Translator, wire_order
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
    with _tracing():
        tape = _tape(source, circuit, shapes or {}, inputs, fixed or {})
        places = {wire: q for q, wire in enumerate(_wires(tape, wires))}
        circuit.n_qubits = Circuit(max(len(places), 1)).n_qubits
        translator = Translator(circuit, places)
        for op in tape.operations:
            translator.add(op)
    outcomes = (m for m in tape.measurements if isinstance(m, (ProbabilityMP, SampleMP, CountsMP)))
    circuit.measured = list({places[wire]: None for m in outcomes if m.obs is None for wire in m.wires})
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
    signature = inspect.signature(source.func if isinstance(source, qml.QNode) else source)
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
    if isinstance(source, qml.QNode):
        return qml.workflow.construct_tape(source)(**symbols, **fixed)
    return qml.tape.make_qscript(source)(**symbols, **fixed)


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


def _wires(tape: Any, wires: int | Iterable[Hashable] | None) -> list[Hashable]:
    used = wire_order(tape)
    if wires is None:
        numbers = [int(wire) for wire in used if isinstance(wire, (int, np.integer)) and wire >= 0]
        if len(numbers) < len(used):
            return used
        wires = max(numbers, default=0) + 1
    listed = list(wires if isinstance(wires, Iterable) else range(Circuit(wires).n_qubits))
    if len(set(listed)) < len(listed) or not set(listed).issuperset(used):
        raise KetlearnError(f"wires must list each of the circuit's wires {used} once, not {listed}.")
    return listed


@contextmanager
def _tracing() -> Iterator[None]:
    """Let symbols through StatePrep, which has no switch for testing the norm of a state that it pads."""
    checked = qml.StatePrep._preprocess

    def preprocess(state: Any, wires: Any, pad_with: Any, normalize: bool, validate_norm: bool) -> Any:
        if not isinstance(state, (list, tuple, np.ndarray)) or np.asarray(state).dtype != object:
            return checked(state, wires, pad_with, normalize, validate_norm)
        missing = 0 if pad_with is None else 2 ** len(qml.wires.Wires(wires)) - len(state)
        return checked(np.array([*state, *[pad_with] * missing]), wires, None, False, False)

    qml.StatePrep._preprocess = staticmethod(preprocess)
    try:
        with qml.QueuingManager.stop_recording():
            yield
    except TypeError as error:
        raise KetlearnError(
            f"The circuit cannot be called with symbols ({error}). Its gates must not depend on the values "
            "of its arguments, and its angles may use only arithmetic and NumPy's functions."
        ) from error
    finally:
        qml.StatePrep._preprocess = staticmethod(checked)

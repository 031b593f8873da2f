"""Circuits and readouts that are compiled once, for all the calls that differ only in their numbers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ketlearn.backends.function import compile
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import DensityMatrix, Probs, Readout, State
from ketlearn.formats.pennylane.observables import OBSERVABLES, observable
from ketlearn.formats.pennylane.operators import Placed, translate
from ketlearn.formats.pennylane.parts import Form, as_numpy, wire_order, wires_of
from ketlearn.pennylane.layout import Layout
from ketlearn.pennylane.libraries import Library
from ketlearn.pennylane.readings import PROBS, STATE

MOST_VARIANTS, MOST_VARIANT_BYTES = 8, 2**12


class Plan:
    """`circuit` has only the symbols that `layout` declared. `order` lists the wire of each qubit."""

    def __init__(
        self,
        circuit: Circuit,
        layout: Layout,
        gates: Sequence[Placed],
        read: Sequence[Placed],
        backend: Simulator,
    ) -> None:
        self.layout, self.order = layout, _order([form for form, _ in gates], [form for form, _ in read])
        places = {wire: q for q, wire in enumerate(self.order)}
        circuit.n_qubits = Circuit(max(len(places), 1)).n_qubits
        translate(gates, circuit, places)
        readouts = [_readout(form, angles, circuit, places) for form, angles in read]
        # Several means are the columns of one function, the first. Readouts that are equal share one too.
        means = [k for k, (form, _) in enumerate(read) if form.kind in OBSERVABLES]
        self._means = means if len(means) > 1 else []
        together = tuple(readouts[k] for k in self._means)
        numbers: dict[Any, int] = {together: 0} if together else {}
        shared = set(self._means)
        self._sources = [
            0 if k in shared else numbers.setdefault(r, len(numbers)) for k, r in enumerate(readouts)
        ]
        self.functions = [compile(circuit, readout, backend) for readout in numbers]

    def outputs(self, library: Library, inputs: Any, weights: Any) -> list[Any]:
        """What the engine reads for each measurement."""
        found = [library.run(function, inputs, weights) for function in self.functions]
        outputs = [found[number] for number in self._sources]
        if self._means:
            for k, column in zip(self._means, library.columns(found[0]), strict=True):
                outputs[k] = column
        return outputs


def _order(gates: Sequence[Form], read: Sequence[Form]) -> list[Hashable]:
    """A state that lists its wires decides."""
    listed = [wire for form in read if form.kind == STATE for wire in form.wires]
    needed = [wire for form in read for wire in (*form.wires, *(form.setting if form.kind == STATE else ()))]
    return list(dict.fromkeys([*listed, *wire_order(wires_of(gates), needed)]))


def _readout(form: Form, angles: Sequence[Any], circuit: Circuit, places: Mapping[Hashable, int]) -> Readout:
    qubits = [places[wire] for wire in form.wires]
    if form.kind == PROBS:
        return Probs([*(circuit.bits[bit] for bit in form.setting), *qubits] or None)
    if form.kind in OBSERVABLES:
        return observable(form, angles, places)
    return State() if form.kind == STATE else DensityMatrix(qubits or None)


class Plans:
    """One structure's. The arrays at the places in `steady` are constants of a plan, until they often change.

    `make` takes the places of those that are constants, and a call's arrays.
    """

    def __init__(self, steady: Sequence[int], make: Callable[[Sequence[int], Sequence[Any]], Plan]) -> None:
        self._steady, self._make = steady, make
        self._plans: dict[tuple[bytes, ...], Plan] = {}  # the plan with no constants is under ()

    @property
    def held_bytes(self) -> int:
        return sum(f.runner.held_bytes for plan in tuple(self._plans.values()) for f in plan.functions)

    def plan(self, values: Sequence[Any]) -> Plan:
        key = tuple([_bytes(values[k]) for k in self._steady]) if self._steady else ()
        if (plan := self._plans.get(key)) is None:
            count = len(self._plans)
            if count >= MOST_VARIANTS or count * sum(map(len, key)) > MOST_VARIANT_BYTES:
                key = ()
            if (plan := self._plans.get(key)) is None:
                plan = self._plans[key] = self._make(self._steady if key else (), values)
        return plan


def _bytes(value: Any) -> bytes:
    return as_numpy(value).astype(complex, copy=False).tobytes()

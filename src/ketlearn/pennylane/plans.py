"""Circuits and readouts that are compiled once, for all the calls that differ only in their numbers."""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any

from ketlearn.backends.function import Function, compile
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import DensityMatrix, Probs, Readout, State
from ketlearn.formats.pennylane.observables import OBSERVABLES, observable
from ketlearn.formats.pennylane.operators import Placed, translate
from ketlearn.formats.pennylane.parts import as_numpy, wire_order, wires_of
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
        forms = [form for form, _ in read]
        wires = chain.from_iterable(
            form.setting or form.wires if form.kind == STATE else form.wires for form in forms
        )
        listed = [wire for form in forms if form.kind == STATE for wire in form.wires]
        self.order = list(dict.fromkeys([*listed, *wire_order(wires_of(form for form, _ in gates), wires)]))
        self.layout, places = layout, {wire: q for q, wire in enumerate(self.order)}
        circuit.n_qubits = Circuit(max(len(places), 1)).n_qubits
        translate(gates, circuit, places)

        means = {k: observable(*each, places) for k, each in enumerate(read) if each[0].kind in OBSERVABLES}
        self._means = list(means) if len(means) > 1 else []  # the readings that share the first function
        readouts: list[tuple[Readout, int]] = [(list(means.values()), -1)] if self._means else []
        for k, form in enumerate(forms):
            qubits = [places[wire] for wire in form.wires]
            if form.kind == PROBS:
                readouts.append((Probs([*(circuit.bits[bit] for bit in form.setting), *qubits] or None), k))
            elif k not in means:
                readouts.append((State() if form.kind == STATE else DensityMatrix(qubits or None), k))
            elif not self._means:
                readouts.append((means[k], k))
        numbers: dict[Hashable, int] = {}  # equal readouts share a function
        self.functions: list[Function] = []
        self._sources = [0] * len(forms)
        for readout, k in readouts:
            if (number := numbers.setdefault(k if k < 0 or k in means else readout, len(numbers))) == len(
                self.functions
            ):
                self.functions.append(compile(circuit, readout, backend))
            if k >= 0:
                self._sources[k] = number

    def outputs(self, library: Library, inputs: Any, weights: Any) -> list[Any]:
        """What the engine reads for each measurement."""
        found = [library.run(function, inputs, weights) for function in self.functions]
        outputs = [found[number] for number in self._sources]
        if self._means:
            for k, column in zip(self._means, library.columns(found[0]), strict=True):
                outputs[k] = column
        return outputs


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

"""One step, laid out once and repeated along series of any length, with the state carried from call to call.

A step resets the first qubits and loads its inputs on them. Then it applies an evolution several times, and
reads the diagonal after each, which leaves the state as it is. Series are `(rows, steps, inputs)`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ketlearn.circuit.operations import CHANNEL, Operation
from ketlearn.circuit.readouts import State
from ketlearn.circuit.rows import row_blocks
from ketlearn.runtime.memory import require
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.segments.branches import Branches
from ketlearn.simulate.segments.call import Array, Call, Link, run
from ketlearn.simulate.segments.chain import Chain
from ketlearn.simulate.segments.events import MOST_FUSED_QUBITS, Block, Event, events_of, fused, is_gate
from ketlearn.simulate.segments.method import is_dense
from ketlearn.simulate.segments.reading import Tap
from ketlearn.simulate.segments.renewal import repeated

NUMBERS_PER_BLOCK = 2**21
MOST_READER_NUMBERS = 2**24
NO_WEIGHTS = np.empty(0)


def recurrence(load: Request, evolution: Request, times: int, values: Array, plan: Plan) -> Recurrence:
    """Both requests read `Probs` of all their qubits. `values` has a row for each outcome of the evolution's."""
    n, circuit = evolution.circuit.n_qubits, evolution.circuit
    errors = (evolution.misreads.get(q, (0.0, 0.0)) for q in range(n))
    values = reduce(np.kron, [np.array([[1 - p01, p01], [p10, 1 - p10]]) for p01, p10 in errors]) @ values
    is_noisy = any(any((each.channels or {}).values()) for each in (load, evolution)) or circuit.is_dynamic
    if is_noisy or n > MOST_FUSED_QUBITS or 4**n * times * values.shape[1] > MOST_READER_NUMBERS:
        return Linked(load, evolution, times, values)
    return Renewed(load, evolution, times, values, plan)


class Recurrence(ABC):
    """A state is a transposed density matrix for each row."""

    side: int  # of a state
    numbers_per_step: int

    def __init__(self, times: int, values: Array) -> None:
        self.times, self.values = times, values

    def start(self) -> Array:
        """One row of |0...0>."""
        state = np.zeros((1, self.side, self.side), complex)
        state[0, 0, 0] = 1
        return state

    def advance(self, series: Array, state: Array, read: bool) -> tuple[Array, Array]:
        """The `(rows, steps, times, values)` that are read, with no times unless `read`, and the last state."""
        rows, steps = series.shape[:2]
        outputs = np.empty((rows, steps, self.times * read, self.values.shape[1]))
        last = np.array(np.broadcast_to(state, (rows, self.side, self.side)), order="C")
        for own in row_blocks(rows, NUMBERS_PER_BLOCK // self.numbers_per_step):
            for span in row_blocks(steps, NUMBERS_PER_BLOCK // (self.numbers_per_step * len(last[own]))):
                last[own] = self._advance(series[own, span], last[own], outputs[own, span])
        return outputs, last

    @abstractmethod
    def _advance(self, series: Array, state: Array, outputs: Array) -> Array:
        """Fill the outputs, and return the last state."""


class Renewed(Recurrence):
    """Without noise, steps are rounds. What is read is carried back to a step's start, so it is one product."""

    def __init__(self, load: Request, evolution: Request, times: int, values: Array, plan: Plan) -> None:
        super().__init__(times, values)
        wires = tuple(range(evolution.circuit.n_qubits))
        product = Chain([], {}).product(Block(wires, evolution.circuit.operations), wires, wires)
        self.matrix = _call(np.empty((1, 0))).value(product)[0]
        self.load = plan(Request(load.circuit.copy(filter(is_gate, load.circuit.operations)), State()))
        self.side, self.whole = (
            len(values) >> load.circuit.n_qubits,
            np.linalg.matrix_power(self.matrix, times),
        )
        self.numbers_per_step = self.side**2 + (len(values) // self.side) ** 2 * times * values.shape[1]

    @cached_property
    def _reader(self) -> Array:
        """A Hermitian matrix is known by its real part plus its imaginary. This reads two such, kept and fresh."""
        m, f = self.side, len(self.values) // self.side
        reader = np.empty((m, m, f, f, self.times, self.values.shape[1]))
        for time in range(self.times):
            matrix = np.linalg.matrix_power(self.matrix, time + 1)
            for column, diagonal in enumerate(self.values.T):
                seen = ((matrix.conj().T * diagonal) @ matrix).reshape(f, m, f, m).transpose(1, 3, 0, 2)
                reader[..., time, column] = seen.swapaxes(0, 1).real - seen.imag
        return reader.reshape(m * m, -1)

    def _advance(self, series: Array, state: Array, outputs: Array) -> Array:
        rows, steps = series.shape[:2]
        inputs = np.ascontiguousarray(series.swapaxes(0, 1)).reshape(rows * steps, -1)
        fresh = np.ascontiguousarray(self.load.forward(inputs, NO_WEIGHTS)).reshape(steps, rows, -1)
        history, last = repeated(self.whole, fresh, state)
        if outputs.size:
            loaded = np.einsum("tra,trb->rtab", fresh.conj(), fresh).reshape(rows * steps, 1, -1)
            parts = (history.reshape(rows * steps, -1) @ self._reader).reshape(
                rows * steps, loaded.shape[2], -1
            )
            outputs[:] = ((loaded.real + loaded.imag) @ parts).reshape(outputs.shape)
        return last


class Linked(Recurrence):
    """Any step, link by link on the density matrix of all qubits."""

    def __init__(self, load: Request, evolution: Request, times: int, values: Array) -> None:
        super().__init__(times, values)
        n, self.side = evolution.circuit.n_qubits, len(values)
        require(64 * self.side**2, f"A density matrix of {n} qubits")
        self.load, self.evolution = _links(load, n), _links(evolution, n)
        self.numbers_per_step = 8 * self.side**2

    def _advance(self, series: Array, state: Array, outputs: Array) -> Array:
        flat, fixed = state.reshape(1, len(state), -1), _call(np.empty((len(state), 0)))
        for step in range(series.shape[1]):
            flat = run(self.load, flat, _call(np.ascontiguousarray(series[:, step])), False)[0]
            for time in range(self.times):
                flat = run(self.evolution, flat, fixed, False)[0]
                if outputs.size:
                    outputs[:, step, time] = flat[0, :, :: self.side + 1].real @ self.values
        return flat.reshape(state.shape)


def _call(inputs: Array) -> Call:
    return Call(inputs, NO_WEIGHTS, 0, 0)


def _links(request: Request, n: int) -> Sequence[Link]:
    """From a transposed density matrix of `n` qubits to another."""
    branches, axes = Branches(n, {}, {}, 1), [*range(n, 2 * n), *range(n)]
    branches.chain = Chain(axes, {})
    unread = Request(request.circuit, request.readout, channels=request.channels)
    for event in _paired(fused(events_of(unread), 0)):
        if isinstance(event, Operation) and is_dense(event) and len(event.wires) <= MOST_FUSED_QUBITS:
            branches.add(Block(event.wires, [event]))
        elif not isinstance(event, Tap):
            branches.add(event)
    branches.chain.arrange(axes)
    return branches.chain.links


def _paired(events: Iterable[Event]) -> list[Event]:
    """Fixed channels on two qubits in turn become one, which spares a pass and a reordering of the state."""
    joined: list[Any] = []
    for event in events:
        pair: list[Any] = [*joined[-1:], event]
        if all(map(_is_fixed_channel, pair)) and len({op.qubits for op in pair}) == 2:
            first, second = pair
            joined[-1] = first._replace(
                qubits=first.qubits + second.qubits, matrix=np.kron(first.matrix, second.matrix)
            )
        else:
            joined.append(event)
    return joined


def _is_fixed_channel(event: Event) -> bool:
    return (
        isinstance(event, Operation) and event.name == CHANNEL and len(event.wires) == 1 and not event.angles
    )

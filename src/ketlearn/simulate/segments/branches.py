"""Lay measurements, conditions, channels and readings out as links, on pure states or on density matrices.

A branch's record has a 1 on each wire that read 1. Pure branches only ever split. Density matrices merge
once their records agree on every bit that is still of use, and hold only the qubits that are. Such a matrix
is a state with two axes for each qubit: its own, and its conjugate's, which is `mirror` higher.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.expressions import structure_of
from ketlearn.circuit.operations import CHANNEL, MEASURE, RESET, Operation
from ketlearn.circuit.steps import mask_of
from ketlearn.errors import LimitError
from ketlearn.simulate.segments import sources
from ketlearn.simulate.segments.chain import Chain
from ketlearn.simulate.segments.events import Block
from ketlearn.simulate.segments.links import Mix
from ketlearn.simulate.segments.reading import MixedReading, Tap, pure_readings

# What becomes of a branch, by its record: (entry before, entry after, new record, share).
Moves: TypeAlias = Callable[[int], Iterable[tuple[int, int, int, float]]]


class Branches:
    """`wanted` has the bits of which only one value is needed. Without a `mirror`, the states are pure."""

    def __init__(
        self, mirror: int, wanted: Mapping[int, int], misreads: Mapping[int, tuple[float, float]], most: int
    ) -> None:
        self.chain, self.mirror, self.wanted, self.misreads = Chain([], {}), mirror, wanted, misreads
        self.records, self.most, self.shifts = [0], most, (0, mirror) if mirror else (0,)
        self._size = 4 if mirror else 2  # a qubit's entries, of which the last stands for 1
        self._settled: set[int] = set()  # the qubits whose value is in the record of each pure branch

    def axes_of(self, wires: Iterable[int]) -> list[int]:
        return [q + shift for shift in self.shifts for q in wires if q < FIRST_BIT]

    def add(self, event: Operation | Block) -> None:
        if isinstance(event, Operation) and event.name in (MEASURE, RESET):
            (self._measure if event.name == MEASURE else self._reset)(event)
            return
        self._settled.difference_update(event.wires)
        active = np.flatnonzero([self._acts(event, record) for record in self.records])
        if len(active) == len(self.records):
            self._apply(event, self.chain)
        elif len(active):
            self._hold(event.wires)
            self.chain.within(active, 0, partial(self._apply, event))

    def read(self, tap: Tap) -> None:
        self._hold(tap.wires)
        own = tap, self.chain.axes, self.records
        for link in [MixedReading(*own, self.mirror)] if self.mirror else pure_readings(*own):
            self.chain.append(link)

    def end(self, wires: Sequence[int]) -> None:
        """Let go of what can be, among these wires that are of no more use."""
        forgotten = mask_of(wire for wire in wires if wire >= FIRST_BIT)
        if self.mirror and forgotten:
            self.records = [record & ~forgotten for record in self.records]
            if len(set(self.records)) < len(self.records):
                self._mix((), lambda record: [(0, 0, record, 1.0)], False)
        for q in wires:
            if q < FIRST_BIT and (self.mirror or q in self._settled):
                self._drop(q)

    def _hold(self, wires: Iterable[int]) -> None:
        self.chain.arrange(last=[axis for axis in self.axes_of(wires) if axis not in self.chain.axes])

    @staticmethod
    def _acts(event: Operation | Block, record: int) -> bool:
        condition = None if isinstance(event, Block) else event.condition
        return condition is None or condition.holds(lambda wire: record >> wire & 1)

    def _apply(self, event: Operation | Block, chain: Chain) -> None:
        if isinstance(event, Block) or event.name != CHANNEL:
            for shift in self.shifts:
                chain.gate(event, shift)
            return
        if (transfer := event.matrix) is None:
            key: Hashable = event.word, len(event.qubits), structure_of(event.angles)
            chain.matrix(chain.once(key, lambda: sources.Strength(event)), self.axes_of(event.qubits))
        else:
            constant = partial(sources.Constant, lambda: sources.superoperator(transfer))
            chain.matrix(chain.once(transfer.tobytes(), constant), self.axes_of(event.qubits))

    def _values(self, q: int, record: int) -> Iterable[tuple[int, int]]:
        """The entry of each value that a qubit may have, and the record once that is known."""
        for value in [record >> q & 1] if q in self._settled else (0, 1):
            yield value * (self._size - 1), record if self.mirror else record & ~(1 << q) | value << q

    def _unchanged(self, record: int) -> list[tuple[int, int, int, float]]:
        return [(entry, entry, record, 1.0) for entry in range(self._size)]

    def _measure(self, op: Operation) -> None:
        (q,), bit = op.qubits, op.bit or 0
        errors = self.misreads.get(q, (0.0, 0.0))

        def moves(record: int) -> Iterable[tuple[int, int, int, float]]:
            if not self._acts(op, record):
                yield from self._unchanged(record)
                return
            for entry, known in self._values(q, record):
                true = entry & 1
                for read, share in (true, 1 - errors[true]), (1 - true, errors[true]):
                    if share and self.wanted.get(bit, read) == read:
                        yield entry, entry, known | read << bit, share

        self._mix([q], moves, True)
        if op.condition is None and not self.mirror:
            self._settled.add(q)

    def _reset(self, op: Operation) -> None:
        (q,) = op.qubits

        def moves(record: int) -> Iterable[tuple[int, int, int, float]]:
            if not self._acts(op, record):
                return self._unchanged(record)
            return [(entry, 0, known, 1.0) for entry, known in self._values(q, record)]

        if op.condition is None:
            self._drop(q)
        else:
            self._mix([q], moves, True)
            self._settled.discard(q)

    def _drop(self, q: int) -> None:
        if q in self.chain.axes:
            self._mix([q], lambda record: [(e, 0, known, 1.0) for e, known in self._values(q, record)], False)
            self._settled.discard(q)

    def _mix(self, qubits: Sequence[int], moves: Moves, keep: bool) -> None:
        chain, axes = self.chain, self.axes_of(qubits)
        chain.arrange(axes)
        targets: dict[tuple[int, int], int] = {}
        listed = tuple(
            (old, before, targets.setdefault((0 if self.mirror else old, new), len(targets)), after, share)
            for old, record in enumerate(self.records)
            for before, after, new, share in moves(record)
        )
        if len(targets) > self.most:
            raise LimitError(f"It would have over {self.most:,} branches at once.")
        records = [record for _, record in targets] or [0]  # an impossible outcome leaves a state of zeros
        shapes = (len(self.records), len(records)), (1 << len(axes), 1 << len(axes) * keep), len(chain.axes)
        chain.n_branches = max(shapes[0])
        chain.append(
            chain.once((listed, shapes), lambda: Mix(listed, *shapes)), chain.axes[len(axes) * (not keep) :]
        )
        self.records, chain.n_branches = records, len(records)

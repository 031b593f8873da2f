"""Write a schedule as the tables that the routines read."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, dependence
from ketlearn.runtime.lanes import lane_count
from ketlearn.simulate.statevector.compile.gf2 import Span, parities, walk_steps
from ketlearn.simulate.statevector.compile.program import (
    AMPLITUDES,
    DIAGONAL,
    EXPECTATIONS,
    JOIN,
    MEASURE,
    PASS,
    PROBABILITIES,
    SHAPES,
    Branch,
    Entry,
    Export,
    Instruction,
    Member,
    Program,
    Stage,
    table,
)
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Expectations, Parities, Reader
from ketlearn.simulate.statevector.compile.rotations import Axis, Rotations
from ketlearn.simulate.statevector.compile.schedule import Geometry, Scheduled, Tiling, schedule
from ketlearn.simulate.statevector.compile.tape import record
from ketlearn.simulate.structure import union

MOST_CACHED_PHASES = 2**21


class Assembled(NamedTuple):
    """A program, with the sizes that its working memory needs."""

    program: Program
    n_sums: int
    n_cached_phases: int


def assemble(rotations: Rotations, reader: Reader, layout: Geometry, dtype: Any) -> Assembled:
    return assemble_together([(rotations, reader)], layout, dtype)


def assemble_together(
    circuits: Sequence[tuple[Rotations, Reader]], layout: Geometry, dtype: Any
) -> Assembled:
    """One program for one circuit, or for several that read expectations, whose columns it joins."""
    measured = [_measured(*circuit) for circuit in circuits]
    schedules = [schedule(own, axes, layout) for (own, _), (axes, _) in zip(circuits, measured, strict=True)]
    tasks = (task for stages in schedules for stage in stages for task in stage.tasks if task.kind != MEASURE)
    placed = [rotation for task in tasks for rotation in task.members]
    placed.sort(key=lambda rotation: dependence(rotation.angle) & ON_INPUTS)
    tape = record([(rotation.angle, rotation.axis.sign / 2) for rotation in placed])
    tables = _Tables(layout, {id(rotation): slot for slot, rotation in enumerate(placed)})
    entries, first_column = [], 0
    for (rotations, reader), (axes, own), stages in zip(circuits, measured, schedules, strict=True):
        for column, slot, factor in own:
            entries.append(Entry(first_column + column, slot + tables.n_sums * (slot >= 0), factor))
        for stage in stages:
            tables.add_stage(stage, opens=stage is stages[0], closes=stage is stages[-1])
        first_column, tables.n_sums = first_column + reader.columns, tables.n_sums + len(axes)
        tables.n_vectors += 2 << max(rotations.bits - layout.lane_bits, 0)
    lanes = lane_count(dtype)
    exports = [
        tables.export(*_columns(rotations, reader), lanes),
        tables.export([1 << j for j in range(rotations.start_bits)], 0, lanes),
    ]
    program = Program(
        table(Instruction, tables.operations),
        table(Member, tables.members),
        table(Branch, tables.branches),
        table(Stage, tables.stages),
        np.array(tables.walks, np.int64),
        *tape,
        table(Entry, entries),
        table(Export, exports),
        _signs(dtype),
        tables.n_vectors,
        {Expectations: EXPECTATIONS, Parities: PROBABILITIES, Amplitudes: AMPLITUDES}[type(reader)],
        layout.lane_bits > 0,
    )
    return Assembled(program, tables.n_sums, tables.n_cached_phases)


def _measured(rotations: Rotations, reader: Reader) -> tuple[list[Axis], list[Entry]]:
    """Each distinct Pauli string once, and how the columns are made from them."""
    numbers: dict[Axis, int] = {}
    entries = []
    for column, observable in enumerate(reader.observables if isinstance(reader, Expectations) else ()):
        for term in (pauli for whole in observable.terms for pauli in whole.paulis()):
            if term.coefficient and (axis := rotations.measured(term.x, term.z)):
                is_identity = not axis.flip | axis.select
                slot = -1 if is_identity else numbers.setdefault(axis._replace(sign=1), len(numbers))
                entries.append(Entry(column, slot, term.coefficient * axis.sign))
    return list(numbers), entries


def _columns(rotations: Rotations, reader: Reader) -> tuple[list[int], int]:
    """The change of output column that each bit of the index makes, and the column of index 0."""
    if isinstance(reader, Expectations):
        return [0] * rotations.bits, 0
    strings, offset = ([1 << q for q in reader.qubits], 0) if isinstance(reader, Amplitudes) else reader[::2]
    axes = [axis for z in reversed(strings) if (axis := rotations.measured(0, z))]
    selects = [axis.select for axis in axes]
    first = sum((axis.sign < 0) << k for k, axis in enumerate(axes))
    columns = [first ^ offset, *(parities(2 << j, selects) for j in range(rotations.bits))]
    # Past the kept columns only zero matters, so those bits become coordinates, which fit in a word.
    kept, span = (reader.columns - 1).bit_length(), Span()
    first, *changes = (span.add(column >> kept) << kept | column & (1 << kept) - 1 for column in columns)
    return changes, first


@cache
def _signs(dtype: Any) -> np.ndarray:
    lanes = np.arange(lane_count(dtype))
    odd = np.bitwise_count(lanes[:, None, None] & lanes) + np.arange(2)[:, None]
    return (1 - 2 * (odd % 2)).astype(dtype).ravel()


class _Tables:
    def __init__(self, layout: Geometry, slots: dict[int, int]) -> None:
        self.layout, self.slots = layout, slots
        self.n_sums, self.n_vectors, self.n_cached_phases = len(slots), 0, 0
        self.operations: list[Instruction] = []
        self.members: list[Member] = []
        self.branches: list[Branch] = []
        self.stages: list[Stage] = []
        self.walks: list[int] = []

    def add_stage(self, stage: Tiling, opens: bool, closes: bool) -> None:
        for j in range(stage.old_bits):  # a larger tile costs nothing, and gathers in longer runs
            if len(stage.span) + stage.joined < self.layout.tile_bits:
                stage.span.add(1 << j)
        old, first = stage.span.reduced_basis(), len(self.operations)
        basis = [1] + [mask << 1 for mask in old] + [2 << stage.old_bits + j for j in range(stage.joined)]
        pivots = [1 << mask.bit_length() - 1 for mask in basis]
        tiles = ((1 << stage.old_bits) - 1 ^ stage.span.pivots()) << 1

        def member(slot: int, axis: Axis) -> Member:
            flip, select = self.layout.outer(axis.flip), self.layout.outer(axis.select)
            local = (parities(flip, pivots), parities(select, basis)) if tiles else (flip, select)
            return Member(slot, *local, select, self.layout.inner(axis.flip), self.layout.inner(axis.select))

        n_tiles = 1 << tiles.bit_count()
        for task in stage.tasks:
            if task.kind == MEASURE:
                members = [member(self.n_sums + number, axis) for number, axis in task.members]
            else:
                members = [member(self.slots[id(rotation)], rotation.axis) for rotation in task.members]
            depends = 0 if task.kind == MEASURE else union(dependence(each.angle) for each in task.members)
            start = len(self.members)
            op = Instruction(task.kind, task.bits - tiles.bit_count(), start, start + len(members), depends)
            self.operations.append(self._detailed(op, task, members, n_tiles))
        sizes = len(old), len(basis) - 1, tiles, n_tiles
        place = self._walk(basis[1:]), self.n_vectors, opens, closes
        self.stages.append(Stage(first, len(self.operations), *sizes, *place))

    def _detailed(self, op: Instruction, task: Scheduled, members: list[Member], n_tiles: int) -> Instruction:
        if op.kind == DIAGONAL:
            return self._diagonal(op, members, n_tiles)
        if op.kind == PASS:
            axes = [rotation.axis for rotation in task.members]
            crossed = [(j, k) for j, k in combinations(range(len(axes)), 2) if _crosses(axes[j], axes[k])]
            if crossed:  # with the most crossed first, the crossings are the first few of PAIRS
                order = sorted(range(len(axes)), key=lambda k: -sum(k in pair for pair in crossed))
                members = [members[k] for k in order]
            shape = SHAPES.index((len(members), len(crossed), any(member.lane_flip for member in members)))
            op = op._replace(shape=shape, pivots=Span(member.flip for member in members).pivots())
        elif op.kind == JOIN:
            members = [Member(m.slot, *(mask >> op.bits & 2 | mask & 1 for mask in m[1:3])) for m in members]
        self.members += members
        return op

    def _diagonal(self, op: Instruction, members: list[Member], n_tiles: int) -> Instruction:
        span, first_branch = Span(), len(self.branches)
        self._branch([(span.add(m.select >> 1 & (1 << op.bits) - 1), m) for m in members], 0)
        keys = self._walk([parities(1 << j, span.basis) for j in range(op.bits)])
        op = op._replace(rank=len(span), keys=keys, first_branch=first_branch, stop_branch=len(self.branches))
        size, varies = 2 << op.rank, self.layout.lane_bits or n_tiles > 1 or op.depends & ON_INPUTS
        if varies or self.n_cached_phases + size > MOST_CACHED_PHASES:
            return op
        self.n_cached_phases += size
        return op._replace(cached=self.n_cached_phases - size)

    def _branch(self, terms: list[tuple[int, Member]], at: int) -> int:
        """Add the steps that build the table for these keyed members, and return its length."""
        half = 1 << max((key for key, _ in terms), default=0).bit_length() >> 1
        if not half:
            self.branches.append(Branch(at, 0, len(self.members), len(self.members) + len(terms)))
            self.members += [member for _, member in terms]
            return 1
        select = min(key for key, _ in terms if key & half)
        low = self._branch([term for term in terms if not term[0] & half], at)
        high = self._branch([(key ^ select, member) for key, member in terms if key & half], at + 2 * half)
        self.branches.append(Branch(at, half, low, high, select))
        return 2 * half

    def export(self, columns: Sequence[int], first: int, lanes: int) -> Export:
        """Walk the state so that columns rise: the outer array is then written in order."""
        inner, outer = columns[: self.layout.lane_bits], columns[self.layout.lane_bits :]
        bits = len(outer)
        both = Span(column << bits | 1 << j for j, column in enumerate(outer)).reduced_basis()
        addresses = self._walk([(mask & (1 << bits) - 1) << 1 for mask in both])
        steps, lane_columns = self._walk([mask >> bits for mask in both]), [first]
        for column in inner:
            lane_columns += [column ^ other for other in lane_columns]
        self.walks += lane_columns * (lanes // len(lane_columns))
        return Export(bits, sum(not mask >> bits for mask in both), addresses, steps, len(self.walks) - lanes)

    def _walk(self, images: Sequence[int]) -> int:
        self.walks += walk_steps(images)
        return len(self.walks) - len(images) - 1


def _crosses(a: Axis, b: Axis) -> bool:
    return bool((a.select & b.flip).bit_count() & 1)

"""A circuit's structure: its layers as blocks, its entanglers, and what repeats."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import INPUT, walk
from ketlearn.circuit.operations import PAULI_ROT, Operation, angles_of
from ketlearn.formats.drawing.labels import Labels, symbols_of
from ketlearn.formats.drawing.layout import (
    NAMES,
    DrawingLayout,
    Glyph,
    Mark,
    Shape,
    marks_of,
    meters_of,
    packed,
)

MOST_ROWS, MOST_STEPS = 12, 30
MOST_SINGLE_GATES = 10  # more entanglers than this, joined to one another, are one block
MOST_RUNS = 3  # of gates on inputs, on weights or on neither, in one qubit's turn

Step = list[Glyph]  # by qubit


def outline(circuit: Circuit) -> DrawingLayout:
    """Gates on one qubit merge into a box for each run, and steps that repeat are drawn once, with a count."""
    labels = Labels(circuit)
    steps: list[Step] = []
    for k, stage in enumerate(_stages(circuit)):
        steps += _entanglers(stage, labels) if k % 2 and stage else _turns(stage, labels)
    if meters := meters_of(circuit.measured):
        steps.append([{q: mark} for q, mark in meters.items()])

    qubits: list[int | None] = list(range(circuit.n_qubits))
    notes, gap = [], MOST_ROWS // 2
    if len(qubits) > MOST_ROWS:
        qubits[gap : gap + 1 - MOST_ROWS] = [None]
        notes.append(f"{circuit.n_qubits + 1 - MOST_ROWS:,} qubits in the middle are not drawn.")
    row_of = {q: row for row, q in enumerate(qubits)}

    def on_rows(glyph: Glyph) -> Glyph:
        return {row_of.get(q, gap): mark if q in row_of else Mark(Shape.HIDDEN) for q, mark in glyph.items()}

    columns: list[list[Glyph]] = []
    repeats, drawn = [], 0
    for block, count in _repeats(steps):
        if (drawn := drawn + len(block)) > MOST_STEPS:
            notes.append("The circuit goes on; only its start is drawn.")
            break
        start = len(columns)
        for step in block:
            columns += packed([on_rows(g) for g in step if not row_of.keys().isdisjoint(g)], len(qubits))
        if count > 1:
            repeats.append((range(start, len(columns)), count))
    return DrawingLayout(qubits, columns, notes, repeats)


def _wires(op: Operation) -> tuple[int, ...]:
    return op.controls + op.qubits


def _stages(circuit: Circuit) -> list[list[Operation]]:
    """Gates on one qubit and gates on several, by turns, each in the earliest stage that it can join."""
    reached: Counter[int] = Counter()
    stages: list[list[Operation]] = []
    for op in filter(_wires, circuit.operations):
        place = max(reached[wire] for wire in op.wires)
        place += place % 2 != (len(_wires(op)) > 1)
        for q in _wires(op):
            reached[q] = place
        if op.bit is not None:
            reached[op.bit] = place + 1
        stages += [[] for _ in range(place + 1 - len(stages))]
        stages[place].append(op)
    return stages


def _names(ops: Sequence[Operation]) -> str:
    def name(op: Operation) -> str:
        label = f"R{op.word}" if op.name == PAULI_ROT else NAMES[op.name]
        return "C" * len(op.controls) + label + " if m" * (op.condition is not None)

    names = sorted(set(map(name, ops)))
    return " ".join([*names[:3], "…"] if len(names) > 4 else names)


def _inputs(ops: Sequence[Operation], labels: Labels) -> str:
    """Weights go unnamed, so that layers which differ only in them are seen to repeat."""
    inputs = {node.index: node for node in walk(angles_of(ops)) if node.op == INPUT}
    between = {op.run[0].index: op.run[1].index for op in ops if op.run is not None and op.run[0].op == INPUT}
    if (count := len(inputs) + sum(last - first - 1 for first, last in between.items())) > 2:
        return f"{count:,} inputs"
    return ", ".join(labels.angle(inputs[k]) for k in sorted(inputs))


def _turns(stage: list[Operation], labels: Labels) -> list[Step]:
    steps: list[Step] = [[] for _ in range(MOST_RUNS)]
    for (q,), gates in itertools.groupby(sorted(stage, key=_wires), _wires):
        runs = [list(run) for _, run in itertools.groupby(gates, lambda op: symbols_of(op.angles))]
        if len(runs) > MOST_RUNS:
            runs = [list(itertools.chain(*runs))]
        for step, run in zip(steps, runs, strict=False):
            about = ", ".join(filter(None, [f"{len(run):,} gates" * (len(run) > 1), _inputs(run, labels)]))
            step.append({q: Mark(Shape.BOX, _names(run), about, symbols_of(angles_of(run)))})
    return [step for step in steps if step]


def _entanglers(stage: list[Operation], labels: Labels) -> list[Step]:
    links = np.array([(_wires(op)[0], q) for op in stage for q in _wires(op)]).T
    group_of = connected_components(coo_array((np.ones(links.shape[1]), links), (links.max() + 1,) * 2))[1]
    groups: dict[int, list[Operation]] = {}
    for op in stage:
        groups.setdefault(group_of[_wires(op)[0]], []).append(op)
    step: Step = []
    crowded = max(map(len, groups.values())) > MOST_SINGLE_GATES
    for ops in groups.values():
        qubits = sorted({q for op in ops for q in _wires(op)})
        if crowded and len(qubits) > 2:
            block = Mark(Shape.BLOCK, _names(ops), _pattern(ops, qubits), symbols_of(angles_of(ops)))
            step.append(dict.fromkeys(qubits, block))
        else:
            step += [{q: _bare(mark) for q, mark in marks_of(op, labels).items()} for op in ops]
    return [step]


def _bare(mark: Mark) -> Mark:
    return mark._replace(angles="", condition=mark.condition and "if m", reads=())


def _pattern(ops: list[Operation], qubits: list[int]) -> str:
    joined, chain = sorted(tuple(sorted(_wires(op))) for op in ops), list(itertools.pairwise(qubits))
    if len(ops) == len(qubits) * (len(qubits) - 1) // 2 and joined == list(itertools.combinations(qubits, 2)):
        return "all pairs"
    if joined == sorted([*chain, (qubits[0], qubits[-1])]):
        return "ring"
    return "chain" if joined == chain else f"{len(ops):,} gates"


def _repeats(steps: list[Step]) -> Iterator[tuple[list[Step], int]]:
    """The steps as blocks with their counts; at each place, the block that saves the most."""
    start = 0
    while start < len(steps):
        size, count = 1, 1
        for tried in range(1, min(MOST_STEPS, (len(steps) - start) // 2) + 1):
            block, times = steps[start : start + tried], 1
            while steps[start + times * tried : start + (times + 1) * tried] == block:
                times += 1
            if tried * (times - 1) > size * (count - 1):
                size, count = tried, times
        yield steps[start : start + size], count
        start += size * count

"""Where each gate goes: the part that text and figures share."""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import (
    AMPLITUDES,
    CHANNEL,
    DIAGONAL,
    EVOLVE,
    MEASURE,
    PAULI_ROT,
    RESET,
    TRAINED_UNITARY,
    UNITARY,
    Operation,
)
from ketlearn.formats.drawing.labels import Labels, bit_label, condition_label, printable, symbols_of

MOST_IDLE_QUBITS = 32
NAMES = {name: gate.label for name, gate in GATES.items()} | {
    UNITARY: "U",
    TRAINED_UNITARY: "U",
    DIAGONAL: "Diagonal",
    EVOLVE: "Evolve",
    AMPLITUDES: "Amplitudes",
    MEASURE: "M",
    RESET: "|0>",
    CHANNEL: "Noise",
}
_SYMMETRIC = ("iswap", "iswapdg", "rxx", "ryy", "rzz")  # so the order of their qubits need not be shown


class Shape(Enum):
    BOX = "box"
    CONTROL = "control"
    TARGET = "target"
    SWAP = "swap"
    METER = "meter"
    NOISE = "noise"
    BLOCK = "block"  # in an outline: one box over neighbouring wires
    HIDDEN = "hidden"  # in an outline: on a qubit that is not drawn


class Mark(NamedTuple):
    """What one gate puts on one wire."""

    shape: Shape
    name: str = ""
    angles: str = ""
    symbols: int = 0  # ON_INPUTS and ON_WEIGHTS, for colour
    condition: str = ""
    reads: tuple[int, ...] = ()  # the bits of the condition
    writes: int | None = None


Glyph = dict[int, Mark]  # one gate's marks, by row


class DrawingLayout(NamedTuple):
    qubits: Sequence[int | None]  # the qubit of each row; None stands for several
    columns: list[list[Glyph]]
    notes: list[str]
    repeats: Sequence[tuple[range, int]] = ()  # columns, and how many times they run


def lay_out(circuit: Circuit, max_gates: int | None) -> DrawingLayout:
    """Pack the first `max_gates` gates into columns, each as far left as it can go."""
    total = len(circuit.operations)
    count = total if max_gates is None else min(total, whole_number(max_gates, "max_gates"))
    labels, shown = Labels(circuit), circuit.operations[:count]
    gates = [marks_of(op, labels) for op in shown if op.qubits or op.controls]
    meters = meters_of(circuit.measured) if count == total else {}

    notes = []
    if phases := [op.angles[0] for op in shown if op.name == "gphase" and not op.wires]:
        notes.append(f"Global phase: {labels.angle(sum(phases))}")
    if max(circuit.measured, default=0) >= FIRST_BIT:
        names = [f"q{wire}" if wire < FIRST_BIT else bit_label(wire) for wire in circuit.measured]
        notes.append("Measured: " + ", ".join([*names[:8], "…", names[-1]] if len(names) > 12 else names))
    if count < total:
        notes.append(f"The first {count:,} of {total:,} gates are drawn.")
    qubits = list(range(circuit.n_qubits))
    used = sorted(set(meters).union(*gates))
    if len(qubits) - len(used) > MOST_IDLE_QUBITS:
        notes.append(f"{len(qubits) - len(used):,} idle qubits are left out.")
        qubits = used

    row_of = {q: row for row, q in enumerate(qubits)}
    columns = packed([{row_of[q]: mark for q, mark in marks.items()} for marks in gates], len(qubits))
    if meters:
        columns.append([{row_of[q]: mark} for q, mark in meters.items()])
    return DrawingLayout(qubits, columns, notes)


def packed(glyphs: Sequence[Glyph], n_rows: int) -> list[list[Glyph]]:
    columns: list[list[Glyph]] = []
    first_free, known_from = [0] * n_rows, dict[int | None, int]()
    for glyph in glyphs:
        top, stop = min(glyph), max(glyph) + 1
        read = (known_from[bit] for mark in glyph.values() for bit in mark.reads)
        place = max([*first_free[top:stop], *read])
        known_from[glyph[top].writes] = place + 1
        first_free[top:stop] = [place + 1] * (stop - top)
        if place == len(columns):
            columns.append([])
        columns[place].append(glyph)
    return columns


def wrap(widths: Sequence[float], room: float) -> Iterator[range]:
    """Runs of columns that fit in `room`, at least one column each; one empty run if there are none."""
    start, used = 0, 0.0
    for k, width in enumerate(widths):
        if k > start and used + width > room:
            yield range(start, k)
            start, used = k, 0.0
        used += width
    yield range(start, len(widths))


def meters_of(measured: list[int]) -> dict[int, Mark]:
    """Measurements are numbered where they do not run from top to bottom."""
    qubits = [wire for wire in measured if wire < FIRST_BIT]
    in_order = measured == sorted(measured) or qubits != measured  # among bits, a note gives the order
    return {q: Mark(Shape.METER, "M" if in_order else f"M{k}") for k, q in enumerate(qubits)}


def marks_of(op: Operation, labels: Labels) -> dict[int, Mark]:
    """A condition goes with the lowest of them."""
    marks = _plain_marks(op, labels)
    if op.condition is not None:
        low, words = max(marks), f"if {condition_label(op.condition)}"
        marks[low] = marks[low]._replace(condition=words, reads=op.condition.wires)
    return marks


def _plain_marks(op: Operation, labels: Labels) -> dict[int, Mark]:
    name, controls, targets = op.name, op.controls, op.qubits
    if op.bit is not None:
        return {
            targets[0]: Mark(
                Shape.METER, "M", bit_label(op.bit) + f"={op.word}" * bool(op.word), writes=op.bit
            )
        }
    if name in GATES and (gate := GATES[name]).base:
        name, controls, targets = gate.base, controls + targets[: gate.n_controls], targets[gate.n_controls :]
    if name == "gphase":
        name, controls, targets = "phase", controls[:-1], controls[-1:]
    marks = dict.fromkeys(controls, Mark(Shape.CONTROL))
    if name == "swap":
        return marks | dict.fromkeys(targets, Mark(Shape.SWAP))
    if controls and name in ("x", "z"):
        return marks | {targets[0]: Mark(Shape.TARGET if name == "x" else Shape.CONTROL)}
    label, angles = _words(op, name, labels)
    if name == PAULI_ROT:
        names = [f"R[{letter}]" for letter in op.word]
    else:
        in_order = name in _SYMMETRIC or list(targets) == sorted(targets)
        names = [label if in_order else f"{label}:{k}" for k in range(len(targets))]
    shape, top = Shape.NOISE if name == CHANNEL else Shape.BOX, min(targets, default=None)
    symbols = symbols_of(op.angles)
    for q, label in zip(targets, names, strict=True):
        marks[q] = Mark(shape, label, angles if q == top else "", symbols)
    return marks


def _words(op: Operation, name: str, labels: Labels) -> tuple[str, str]:
    """The name in its box, and the angles."""
    if op.run is not None:
        return NAMES[name], ", …, ".join(map(labels.angle, op.run))
    if name != CHANNEL:
        return NAMES.get(name, ""), labels.angles(op.angles[:1] if name == EVOLVE else op.angles)
    family, _, strength = op.word.removesuffix(")").partition("(")
    return printable(family.replace("_", " ").capitalize()), labels.angles(op.angles) or printable(strength)

"""A circuit as a matplotlib figure. All lengths are in inches, and y runs down."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.cells import cell_len

from ketlearn.circuit.checks import real_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.errors import LimitError
from ketlearn.formats.drawing.layout import DrawingLayout, Glyph, Mark, Shape, lay_out, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ROW, BOX, GAP, MARGIN, NOTE = 0.5, 0.38, 0.12, 0.55, 0.22
NAME_POINTS, ANGLE_POINTS = 9.0, 7.0
LETTER_INCHES_PER_POINT = 0.602 / 72  # DejaVu Sans Mono, which matplotlib ships
MOST_SQUARE_INCHES = 10_000
INK = "#22303c"
BIT_INKS = "#b3261e", "#00796b", "#6a3fb5", "#a15c00", "#1565c0"  # by turns
MOST_LINKS = 4  # from measurements to one gate
FILLS = {0: "#eef1f4", ON_INPUTS: "#cfe5f7", ON_WEIGHTS: "#fde0bd", ON_INPUTS | ON_WEIGHTS: "#e3d7f3"}
# The marker, its size in points and its fill, in drawing order.
MARKERS = {
    Shape.CONTROL: [("o", 7, INK)],
    Shape.TARGET: [("o", 14, "white"), ("+", 14, INK)],
    Shape.SWAP: [("x", 9, INK)],
}

Placed = tuple[float, float, float, Mark]  # x, y and height


def to_figure(circuit: Circuit, width: float = 14.0, max_gates: int | None = 400) -> Figure:
    """Draw a circuit, wrapped at `width` inches and cut after `max_gates` (None draws all).

    Gates that depend on inputs are blue, on weights orange, and on both violet. A dotted line runs from
    a measurement to each gate that it steers.
    """
    return figure_of(lay_out(circuit, max_gates), width)


def figure_of(layout: DrawingLayout, width: float) -> Figure:
    from matplotlib import pyplot
    from matplotlib.collections import LineCollection

    qubits, columns, notes, repeats = layout
    widths = [max(_room(mark) for glyph in column for mark in glyph.values()) + GAP for column in columns]
    runs = list(wrap(widths, real_number(width, "width") - MARGIN - 3 * GAP))
    lengths = [sum(widths[k] for k in run) + 2 * GAP for run in runs]
    pitch = ROW + GAP * any(
        mark.condition for column in columns for glyph in column for mark in glyph.values()
    )
    band = (len(qubits) + 0.5) * pitch + (above := NOTE * bool(repeats))
    right = max([MARGIN + max(lengths), *(GAP + _inches(note, ANGLE_POINTS) for note in notes)]) + GAP
    bottom = band * len(runs) + NOTE * len(notes)
    if right * bottom > MOST_SQUARE_INCHES:
        raise LimitError(
            f"The figure would be {right:,.0f} by {bottom:,.0f} inches, past the limit of "
            f"{MOST_SQUARE_INCHES:,} square inches. Lower max_gates, or draw the circuit as text."
        )

    figure = pyplot.figure(figsize=(right, bottom), facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, right), ylim=(bottom, 0))
    axes.set_axis_off()
    lines = []
    placed: list[Placed] = []
    for index, (run, length) in enumerate(zip(runs, lengths, strict=True)):
        heights = [index * band + above + (row + 0.75) * pitch for row in range(len(qubits))]
        for q, y in zip(qubits, heights, strict=True):
            if q is not None:
                lines.append([(MARGIN, y), (MARGIN + length, y)])
            _write(axes, MARGIN - GAP / 2, y, "…" if q is None else f"q{q}", NAME_POINTS, "right")
        left, first = MARGIN + GAP, len(placed)
        for span, count in repeats:
            if inside := range(max(span.start, run.start), min(span.stop, run.stop)):
                start, stop = (left + sum(widths[run.start : k]) for k in (inside.start, inside.stop))
                words = f"{count:,} times" + ", continued" * (inside.start > span.start)
                _frame(axes, (start, stop), heights[0] - ROW / 2, heights[-1] + ROW / 2, words)
        for k in run:
            x, left = left + widths[k] / 2, left + widths[k]
            for glyph in columns[k]:
                lines.append([(x, heights[min(glyph)]), (x, heights[max(glyph)])])
                placed += [
                    (x, (heights[top] + heights[low]) / 2, BOX + (low - top) * pitch, mark)
                    for top, low, mark in _spans(glyph)
                ]
        _draw_conditions(axes, placed[first:])
    axes.add_collection(LineCollection(lines, colors=INK, linewidths=0.9, zorder=1), autolim=False)
    _draw_marks(axes, placed)
    for index, note in enumerate(notes):
        _write(axes, GAP, band * len(runs) + (index + 0.2) * NOTE, note, ANGLE_POINTS, "left")
    return figure


def _spans(glyph: Glyph) -> list[tuple[int, int, Mark]]:
    """Each mark with its first and last row."""
    shown = [(row, row, mark) for row, mark in glyph.items() if mark.shape is not Shape.HIDDEN]
    if shown[0][2].shape is Shape.BLOCK and len(glyph) == max(glyph) - min(glyph) + 1:
        return [(min(glyph), max(glyph), shown[0][2])]
    return shown


def _frame(axes: Axes, across: tuple[float, float], top: float, low: float, words: str) -> None:
    axes.fill_between(across, top, low, facecolor="#f8f9fb", edgecolor=INK, ls=(0, (4, 3)), lw=0.7, zorder=0)
    _write(axes, across[0], top - NOTE / 2, words, NAME_POINTS, "left")


def _inches(text: str, points: float) -> float:
    return cell_len(text) * points * LETTER_INCHES_PER_POINT


def _width(mark: Mark) -> float:
    if mark.shape in MARKERS or mark.shape is Shape.HIDDEN:
        return 0.2
    return max(BOX, _inches(mark.name, NAME_POINTS) + GAP, _inches(mark.angles, ANGLE_POINTS) + GAP)


def _room(mark: Mark) -> float:
    return max(_width(mark), _inches(mark.condition, ANGLE_POINTS) + GAP)


def _ink(*bits: int | None) -> str:
    return BIT_INKS[bits[0] % len(BIT_INKS)] if len(bits) == 1 and bits[0] is not None else INK


def _draw_conditions(axes: Axes, placed: list[Placed]) -> None:
    """Each goes under its gate, where a line comes from each of its measurements that is not wrapped away."""
    meters = {mark.writes: (x + _width(mark) / 2, y) for x, y, _, mark in placed}
    for x, y, height, mark in placed:
        if mark.condition:
            low = y + height / 2 + 0.75 * GAP
            _write(axes, x, low, mark.condition, ANGLE_POINTS, ink=_ink(*mark.reads))
            axes.texts[-1].set_bbox({"fc": "white", "ec": "none", "pad": 0.2})  # hides lines to later gates
            for k, bit in enumerate(mark.reads if len(mark.reads) <= MOST_LINKS else ()):
                if bit in meters:
                    (start, top), level = meters[bit], low + (k - (len(mark.reads) - 1) / 2) * GAP / 4
                    turn, end = (
                        start + GAP * (1 + bit % 3) / 4,
                        x - _inches(mark.condition, ANGLE_POINTS) / 2 - GAP / 4,
                    )
                    xs, ys = [start, turn, turn, end], [top + GAP, top + GAP, level, level]
                    axes.plot(
                        xs,
                        ys,
                        color=_ink(bit),
                        lw=0.8,
                        ls=(0, (2, 1.5)),
                        zorder=0.5,
                        scalex=False,
                        scaley=False,
                    )


def _write(
    axes: Axes, x: float, y: float, text: str, points: float, align: str = "center", ink: str = INK
) -> None:
    # Names come from users' files, so "$" must not start mathematics.
    style = {"family": "DejaVu Sans Mono", "color": ink, "parse_math": False, "usetex": False}
    axes.text(x, y, text, style, size=points, ha=align, va="center", zorder=3)


def _draw_marks(axes: Axes, placed: list[Placed]) -> None:
    from matplotlib.collections import PatchCollection
    from matplotlib.patches import Rectangle

    boxes = []
    for x, y, height, mark in placed:
        if mark.shape in MARKERS:
            continue
        fill = "white" if mark.shape is Shape.METER else FILLS[mark.symbols]
        style = "--" if mark.shape is Shape.NOISE else "-"
        corner, ink = (x - _width(mark) / 2, y - height / 2), _ink(mark.writes)
        boxes.append(Rectangle(corner, _width(mark), height, fc=fill, ec=ink, lw=0.8, ls=style))
        _write(axes, x, y - (0.2 * BOX if mark.angles else 0), mark.name, NAME_POINTS)
        if mark.angles:
            _write(axes, x, y + 0.22 * BOX, mark.angles, ANGLE_POINTS, ink=ink)
    patches = PatchCollection(boxes, match_original=True, zorder=2)
    axes.add_collection(patches, autolim=False)
    for shape, layers in MARKERS.items():
        spots = [spot for spot in placed if spot[3].shape is shape]
        xs, ys = [spot[0] for spot in spots], [spot[1] for spot in spots]
        for marker, size, fill in layers:
            axes.plot(xs, ys, ls="", marker=marker, ms=size, mfc=fill, mec=INK, scalex=False, scaley=False)

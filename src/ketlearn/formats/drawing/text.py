"""A circuit as lines of text, one for each qubit."""

from collections.abc import Callable

from rich.cells import cell_len

from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.formats.drawing.layout import Glyph, Mark, Shape, lay_out, wrap
from ketlearn.printing import writable

SIGNS = {Shape.CONTROL: "●", Shape.TARGET: "X", Shape.SWAP: "SWAP"}


def to_text(
    circuit: Circuit, width: int = 100, max_gates: int | None = 1000, spell: Callable[[str], str] = writable
) -> str:
    """Draw a circuit as text, wrapped at `width` characters and cut after `max_gates` (None draws all).

    `spell` replaces the characters that cannot be printed.
    """
    qubits, columns, notes, _ = lay_out(circuit, max_gates)
    digits = len(str(qubits[-1])) if qubits else 1
    cells = [{row: spell(cell) for row, cell in _cells(column).items()} for column in columns]
    widths = [max(map(cell_len, column.values())) + 1 for column in cells]
    runs = list(wrap(widths, whole_number(width, "width", 1) - digits - 4))
    blocks = []
    for run in runs:
        opening, closing = "─" if run is runs[0] else "«", "─" if run is runs[-1] else "»"
        wires = (
            "".join(_padded(cells[k].get(row, ""), widths[k]) for k in run) for row in range(len(qubits))
        )
        lines = (f"{q:>{digits}}: {opening}{wire}{closing}" for q, wire in zip(qubits, wires, strict=True))
        blocks.append("\n".join(lines))
    return spell("\n".join(["\n\n".join(blocks), *notes]).lstrip("\n"))


def _padded(cell: str, width: int) -> str:
    return cell + "─" * (width - cell_len(cell))


def _sign(mark: Mark) -> str:
    angles, condition = f"({mark.angles})" * bool(mark.angles), f"{{{mark.condition}}}" * bool(mark.condition)
    return SIGNS.get(mark.shape, mark.name) + angles + condition


def _cells(column: list[Glyph]) -> dict[int, str]:
    cells = {}
    for glyph in column:
        top, bottom = min(glyph), max(glyph)
        cells.update(dict.fromkeys(range(top, bottom), "│"))
        for row, mark in glyph.items():
            joint = "─" if top == bottom else "╭" if row == top else "╰" if row == bottom else "├"
            cells[row] = joint + _sign(mark)
    return cells

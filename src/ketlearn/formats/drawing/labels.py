"""Short, printable labels for angles."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import pi
from typing import Any

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import INPUT, WEIGHT, Angle, Expression, dependence, to_text, walk

LONGEST_ANGLE = 40
MOST_SPELLED_NODES = 16  # shared nodes can double the text at each level


def number_label(value: float) -> str:
    """A small multiple of pi by name, and anything else to four digits."""
    for denominator in (1, 2, 3, 4, 6, 8, 16):
        multiple = value / pi * denominator
        if 0.5 < abs(multiple) < 32.5 and abs(multiple - round(multiple)) < 1e-12:
            factor = {1: "", -1: "-"}.get(round(multiple), str(round(multiple)))
            return f"{factor}π" + (f"/{denominator}" if denominator > 1 else "")
    return f"{value:.4g}"


def _operand_label(value: float) -> str:
    label = number_label(value)
    return label if label == "π" or "π" not in label else f"({label})"


def symbols_of(angles: Sequence[Angle]) -> int:
    return reduce(int.__or__, map(dependence, angles), 0)


class Labels:
    """Writes angles with the names that their circuit declared."""

    def __init__(self, circuit: Circuit) -> None:
        self._names = {INPUT: circuit.input_names, WEIGHT: circuit.weight_names}

    def _name(self, symbol: Expression) -> str:
        name = self._names[symbol.op][symbol.index]
        return "".join(letter if letter.isprintable() else "?" for letter in name).replace(", ", ",")

    def angle(self, angle: Angle) -> str:
        if not isinstance(angle, Expression):
            return number_label(angle)
        nodes = walk([angle])
        if len(nodes) <= MOST_SPELLED_NODES:
            text = to_text(angle, self._name, _operand_label, {"absolute": "abs"})
            if len(text) <= LONGEST_ANGLE:
                return text
        names = list(dict.fromkeys(self._name(node) for node in nodes if not node.operands))
        text = f"f({_listed(names, str)})" if angle.operands else names[0]
        return text if len(text) <= LONGEST_ANGLE else text[: LONGEST_ANGLE - 1] + "…"

    def angles(self, angles: Sequence[Angle]) -> str:
        return _listed(angles, self.angle)


def _listed(items: Sequence[Any], label: Callable[[Any], str]) -> str:
    """Up to three items; of more, the first and the last."""
    return f"{label(items[0])}, …, {label(items[-1])}" if len(items) > 3 else ", ".join(map(label, items))

"""Short, printable labels for angles and conditions."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from math import pi
from typing import Any

import numpy as np

from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.conditions import FIRST_BIT, Condition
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


def printable(text: str) -> str:
    """Text from a user, cut to a label's length."""
    text = text if len(text) <= LONGEST_ANGLE else text[: LONGEST_ANGLE - 1] + "…"
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def bit_label(wire: int) -> str:
    return f"m{wire - FIRST_BIT}"


def condition_label(condition: Condition) -> str:
    either = ~condition
    if () in condition.cases and len(either.cases) == 1 and len(either.cases[0]) > 1:
        text = " | ".join("~" * value + bit_label(wire) for wire, value in either.cases[0])
    else:
        text = repr(condition).replace("[", "").replace("]", "")
    return text if len(text) <= LONGEST_ANGLE else f"f({_listed(condition.wires, bit_label)})"


class _Names:
    """Each of a circuit's `input_names` or `weight_names`, without the others: a matrix declares millions."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks, self._starts = blocks, [0, *accumulate(block.size for block in blocks)]
        self._counts, self._earlier = Counter(block.name for block in blocks), []
        sizes: Counter[str] = Counter()
        for block in blocks:
            self._earlier.append(sizes[block.name])
            sizes[block.name] += block.size

    def __getitem__(self, index: int) -> str:
        k = bisect_right(self._starts, index) - 1
        (name, shape), index = self._blocks[k], index - self._starts[k]
        place = np.unravel_index(index, shape) if self._counts[name] == 1 else (self._earlier[k] + index,)
        return name + (f"[{','.join(map(str, place))}]" if place else "")


class Labels:
    """Writes angles with the names that their circuit declared."""

    def __init__(self, circuit: Circuit) -> None:
        self._names = {INPUT: _Names(circuit.input_blocks), WEIGHT: _Names(circuit.weight_blocks)}

    def _name(self, symbol: Expression) -> str:
        return printable(self._names[symbol.op][symbol.index])

    def angle(self, angle: Angle) -> str:
        if not isinstance(angle, Expression):
            return number_label(angle)
        nodes = walk([angle])
        if len(nodes) <= MOST_SPELLED_NODES:
            text = to_text(angle, self._name, _operand_label, {"absolute": "abs"})
            if len(text) <= LONGEST_ANGLE:
                return text
        names = list(dict.fromkeys(self._name(node) for node in nodes if not node.operands))
        return printable(f"f({_listed(names, str)})" if angle.operands else names[0])

    def angles(self, angles: Sequence[Angle]) -> str:
        return _listed(angles, self.angle)


def _listed(items: Sequence[Any], label: Callable[[Any], str]) -> str:
    """Up to three items; of more, the first and the last."""
    return f"{label(items[0])}, …, {label(items[-1])}" if len(items) > 3 else ", ".join(map(label, items))

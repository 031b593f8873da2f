"""How the writers spell numbers, parameters and angles."""

import operator
import re
from collections.abc import Callable, Collection, Iterable
from itertools import groupby
from typing import Any

from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.expressions import INPUT, WEIGHT, Angle, Expression, fold, to_text
from ketlearn.circuit.operations import angles_of
from ketlearn.errors import KetlearnError, LimitError

MOST_WRITTEN_TERMS = 20_000_000
# The operators of angles that another library's expressions and tensors take from Python.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "absolute": abs,
}


def number(value: float) -> str:
    """The shortest text that reads back exactly, with the point that isQ and OpenQASM 2 insist on."""
    text = repr(float(value))
    return text if "." in text else text.replace("e", ".0e")


def require_numbers(circuit: Circuit, user: str) -> None:
    if any(isinstance(angle, Expression) for angle in angles_of(circuit.operations)):
        raise KetlearnError(f"{user} has no parameters; call bind(inputs, weights) on the circuit first.")


class Spelling:
    """Names a circuit's symbols in one language, flat, and clear of each other and of `reserved` words.

    `declared` lists the names in order, each with whether it is an array.
    Without `arrays`, each element is a scalar of its own, such as w_3.
    """

    def __init__(self, circuit: Circuit, reserved: Collection[str], arrays: bool = True) -> None:
        angles = angles_of(circuit.operations)
        terms = fold(angles, lambda s: 1, lambda op, *sizes: sum(sizes) + 1, lambda v: 0)
        if sum(terms) > MOST_WRITTEN_TERMS:
            raise LimitError(f"Written out, the angles would have more than {MOST_WRITTEN_TERMS:,} terms.")
        self.declared: list[tuple[str, bool]] = []
        self._taken, self._arrays = set(reserved), arrays
        self._names = {
            INPUT: self._declare(circuit.input_blocks),
            WEIGHT: self._declare(circuit.weight_blocks),
        }

    def _declare(self, blocks: Iterable[Block]) -> list[str]:
        names: list[str] = []
        for name, run in groupby(blocks, lambda block: block.name):
            group = list(run)
            size = sum(block.size for block in group)
            if len(group) == 1 and not group[0].shape:
                names.append(self._claim(name, False))
            elif self._arrays:
                array = self._claim(name, True)
                names += [f"{array}[{k}]" for k in range(size)]
            else:
                names += [self._claim(f"{name}_{k}", False) for k in range(size)]
        return names

    def _claim(self, wanted: str, is_array: bool) -> str:
        name = self.unused(wanted)
        self.declared.append((name, is_array))
        return name

    def unused(self, wanted: str) -> str:
        """A valid name like `wanted` that nothing else has."""
        stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"p_{stem}"
        count = 0
        while name in self._taken:
            name, count = f"{stem}_{count}", count + 1
        self._taken.add(name)
        return name

    def angle(self, angle: Angle) -> str:
        if not isinstance(angle, Expression):
            return number(angle)
        return to_text(angle, lambda s: self._names[s.op][s.index], number, {"absolute": "abs"})

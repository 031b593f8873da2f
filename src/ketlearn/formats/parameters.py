"""A program's named parameters, which become a circuit's inputs and weights once it is read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import WEIGHT, Angle, Expression, symbol
from ketlearn.errors import KetlearnError, LimitError

InputNames: TypeAlias = str | Iterable[str] | None

DEFAULT_INPUTS = ("inputs", "x")
MOST_PARAMETERS = 1_000_000
# How an array's elements are named in a format without arrays: x_3 by us, _x_3_ by Qiskit.
_ELEMENT = re.compile(r"_?(.+)_\d+_?")


@dataclass
class Parameter:
    """One name. `length` is None for a scalar, and for an array grows to hold the highest index used."""

    name: str
    length: int | None
    symbols: dict[int, Expression] = field(default_factory=dict)


class Parameters:
    """The parameters so far. Their symbols are provisional until the arrays' lengths are known."""

    def __init__(self) -> None:
        self.declared: dict[str, Parameter] = {}
        self._n_symbols = self._size = 0

    def declare(self, name: str, is_array: bool) -> Parameter:
        if name in self.declared:
            raise KetlearnError(f"The parameter {name} is declared twice.")
        self.declared[name] = Parameter(name, 0 if is_array else None)
        return self.declared[name]

    def symbol(self, parameter: Parameter, index: int = 0) -> Expression:
        if index not in parameter.symbols:
            if index < 0:
                raise KetlearnError(f"The index {index} of the parameter {parameter.name} is negative.")
            if parameter.length is not None and index >= parameter.length:
                self._size += index + 1 - parameter.length
                parameter.length = index + 1
            if self._size > MOST_PARAMETERS:
                raise LimitError(f"A program's arrays may hold {MOST_PARAMETERS:,} parameters at most.")
            parameter.symbols[index] = symbol(WEIGHT, self._n_symbols)
            self._n_symbols += 1
        return parameter.symbols[index]

    def declare_in(self, circuit: Circuit, inputs: InputNames) -> list[Angle]:
        """Declare the inputs and weights, and return what stands for each provisional symbol."""
        features = self._features(inputs)
        final: list[Angle] = [0.0] * self._n_symbols
        for name in [*features, *(name for name in self.declared if name not in features)]:
            parameter = self.declared[name]
            shape = () if parameter.length is None else (parameter.length,)
            block = (circuit.inputs if name in features else circuit.weights)(*shape, name=name)
            symbols = np.asarray(block, object).ravel()
            for index, provisional in parameter.symbols.items():
                final[provisional.index] = symbols[index]
        return final

    def _features(self, inputs: InputNames) -> dict[str, None]:
        stems = {name: match[1] for name in self.declared if (match := _ELEMENT.fullmatch(name))}
        if inputs is None:
            return dict.fromkeys(name for name in self.declared if stems.get(name, name) in DEFAULT_INPUTS)
        features: dict[str, None] = {}
        for wanted in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
            names = [wanted] if str(wanted) in self.declared else [n for n in stems if stems[n] == wanted]
            if not names:
                known = ", ".join(list(self.declared)[:20]) or "none"
                raise KetlearnError(f"inputs: the program has no parameter {wanted!r}; it has {known}.")
            features.update(dict.fromkeys(names))
        return features

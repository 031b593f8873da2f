"""Qiskit's classical bits, variables and expressions as conditions on measurements, and back."""

import operator
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from qiskit.circuit import ClassicalRegister, Clbit
from qiskit.circuit.classical import expr, types

from ketlearn.circuit.conditions import Condition
from ketlearn.errors import KetlearnError
from ketlearn.formats import outcomes
from ketlearn.formats.builder import Builder
from ketlearn.formats.outcomes import as_condition, lifted, number_of

Places = Mapping[Any, int]  # where each classical bit of one block is kept

_SIGNS = {"BIT_AND": "&", "BIT_OR": "|", "BIT_XOR": "^", "LOGIC_AND": "&", "LOGIC_OR": "|", "EQUAL": "=="}
_SIGNS |= {"NOT_EQUAL": "!=", "LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="}
_SIGNS |= {"SHIFT_LEFT": "<<", "SHIFT_RIGHT": ">>", "ADD": "+", "SUB": "-", "MUL": "*", "DIV": "/"}
_FUNCTIONS = {"&": "and_", "|": "or_", "^": "xor", "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt"}
_FUNCTIONS |= {">=": "ge", "<<": "lshift", ">>": "rshift", "+": "add", "-": "sub", "*": "mul", "/": "truediv"}
_MOST_SHIFT = 2**16


class Memory:
    """The values of a program's classical `bits` and `variables`, which may rest on measurements."""

    def __init__(self, builder: Builder, bits: list[Any]) -> None:
        self.builder, self.bits = builder, bits
        self.variables: dict[Any, Any] = {}

    def declare(self, variables: Iterable[Any]) -> None:
        self.variables.update((each, self._typed(0, each.type)) for each in variables)

    def condition(self, test: Any, places: Places) -> Condition:
        """For an expression, or a pair of something and the value that it must have."""
        if isinstance(test, tuple):
            value = self._combined("==", self.value(expr.lift(test[0]), places), int(test[1]))
        else:
            value = self.value(test, places)
        return as_condition(self.builder.decided(value))

    def value(self, node: Any, places: Places) -> Any:
        if isinstance(node, expr.Var):
            if isinstance(node.var, Clbit):
                return self.bits[places[node.var]]
            if isinstance(node.var, ClassicalRegister):
                return number_of([self.bits[places[bit]] for bit in node.var])
            return self.variables[node]

        def inner(part: Any) -> Any:
            return self.builder.call(lambda: self.value(part, places))

        if isinstance(node, expr.Value):
            return self._typed(node.value, node.type)
        if isinstance(node, expr.Cast):
            return self._typed(inner(node.operand), node.type, node.operand.type)
        if isinstance(node, expr.Index):
            return self._digit(inner(node.target), inner(node.index))
        if isinstance(node, expr.Binary) and node.op.name in _SIGNS:
            value = self._combined(_SIGNS[node.op.name], inner(node.left), inner(node.right))
        elif isinstance(node, expr.Unary) and node.op.name == "NEGATE":
            value = self._combined("-", 0, inner(node.operand))
        elif isinstance(node, expr.Unary):
            ones = True if node.type.kind is types.Bool else 2**node.type.width - 1
            value = self._combined("^", inner(node.operand), ones)
        else:
            raise KetlearnError(f"ketlearn does not read the classical expression {node}.")
        return self._typed(value, node.type)

    def store(self, place: Any, value: Any, places: Places) -> None:
        if isinstance(place, expr.Index):
            whole, index = (self.value(part, places) for part in (place.target, place.index))
            change = self._combined("<<", self._combined("^", self._digit(whole, index), value), index)
            self.store(place.target, self._combined("^", whole, change), places)
        elif isinstance(place.var, Clbit):
            self.builder.write(self.bits, places[place.var], value)
        elif isinstance(place.var, ClassicalRegister):
            for k, bit in enumerate(place.var):
                self.builder.write(self.bits, places[bit], self._digit(value, k))
        else:
            self.builder.write(self.variables, place, value)

    def _digit(self, number: Any, index: Any) -> Any:
        return self.builder.decided(self._combined("&", self._combined(">>", number, index), 1))

    def _typed(self, value: Any, kind: Any, before: Any = None) -> Any:
        """A whole number wraps at its type's width."""
        if kind.kind is types.Bool:
            return self.builder.decided(value)
        if kind.kind is types.Float:
            return lifted(float, value)
        if kind.kind is not types.Uint:
            raise KetlearnError(f"ketlearn does not read classical values of the type {kind}.")
        is_float = before is not None and before.kind is types.Float
        return self._combined("&", lifted(int, value) if is_float else value, 2**kind.width - 1)

    def _combined(self, sign: str, left: Any, right: Any) -> Any:
        return outcomes.combined(sign, left, right, _plain, self.builder.spend)


def _plain(sign: str, left: Any, right: Any) -> Any:
    if sign == "/" and not right:
        raise KetlearnError("A classical expression divides by zero.")
    if sign == "/" and not isinstance(left, float):
        return left // right
    return getattr(operator, _FUNCTIONS[sign])(left, min(right, _MOST_SHIFT) if sign == "<<" else right)


def write_condition(condition: Condition, clbits: Mapping[int, Any]) -> Any:
    """One bit's value is a pair, which more devices take than an expression."""
    cases = [[(clbits[wire], value) for wire, value in case] for case in condition.cases]
    if len(cases) == 1 and len(cases[0]) == 1:
        return cases[0][0]
    tests = [
        _joined(expr.logic_and, [expr.lift(bit) if value else expr.logic_not(bit) for bit, value in case])
        for case in cases
        if case
    ]
    odd = _joined(expr.bit_xor, tests) if tests else expr.lift(False)
    return expr.logic_not(odd) if () in condition.cases else odd


def _joined(join: Any, parts: list[Any]) -> Any:
    """As a balanced tree, since Qiskit walks expressions by recursion."""
    while len(parts) > 1:
        parts = [reduce(join, parts[k : k + 2]) for k in range(0, len(parts), 2)]
    return parts[0]

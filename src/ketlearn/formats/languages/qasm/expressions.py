"""Evaluating OpenQASM expressions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from openqasm3 import ast

from ketlearn.errors import KetlearnError
from ketlearn.formats import values
from ketlearn.formats.builder import Builder, Definition
from ketlearn.formats.languages.qasm import model, sized
from ketlearn.formats.languages.qasm.model import BIT, Duration, Pattern, Type, bits, is_bits, number
from ketlearn.formats.languages.qasm.syntax import Piece
from ketlearn.formats.outcomes import is_measured
from ketlearn.formats.scopes import Interpreter, Scope, Variable
from ketlearn.formats.source import FAULTS
from ketlearn.formats.values import Array, Qubit, as_int, mismatch

Node = Any  # a node of openqasm3.ast
_MOST_DIGITS = 4000  # that Python turns into an integer


@dataclass
class QasmProgram:
    """What all of a program's statements share."""

    version: int
    known: dict[str, Definition]  # the gates that it need not define
    builder: Builder = field(default_factory=Builder)
    variables: Scope = field(default_factory=dict)
    registers: list[Variable] = field(default_factory=list)  # of bits
    outputs: list[Variable] = field(default_factory=list)
    gates: dict[str, Definition] = field(default_factory=dict)
    subroutines: dict[str, Callable[[list[Any]], Any]] = field(default_factory=dict)
    included: set[Path] = field(default_factory=set)
    qubit_styles: set[str] = field(default_factory=set)

    def use_qubits(self, style: str) -> None:
        self.qubit_styles.add(style)
        if len(self.qubit_styles) > 1:
            raise KetlearnError("A program cannot mix physical qubits such as $0 with declared ones.")


class QasmEvaluator(Interpreter):
    """Runs one piece of text. A node of the class `Name` is handled by the method `on_Name`."""

    def __init__(self, program: QasmProgram, piece: Piece) -> None:
        self.program, self.builder, self.piece = program, program.builder, piece
        self.scopes = [program.variables]

    def run(self, node: Node, check: Callable[[Any], Any] | None = None) -> Any:
        """A node's value, passed through `check`. Faults get the position of the innermost node."""
        try:
            self.builder.spend(1)
            value = getattr(self, "on_" + type(node).__name__, _unsupported)(node)
            if isinstance(value, Array) and (check or is_bits(value)):
                self.builder.spend(len(value) // 4)
            return check(number(value)) if check else value
        except FAULTS as fault:
            raise self.piece.error(node, fault) from None

    def name(self, identifier: Node) -> str:
        word = self.piece.words.get(identifier.name, identifier.name)
        if word[0] in "0123456789.$":
            raise self.piece.error(identifier, f"Syntax error: expected a name, not {word[:40]}.")
        return word

    def variable(self, identifier: Node) -> Variable:
        name = self.name(identifier)
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        if name not in model.CONSTANTS:
            raise KetlearnError(f"The name {name} is not defined.")
        return Variable(Type("float"), model.CONSTANTS[name], is_constant=True)

    def size(self, node: Node | None) -> int | None:
        size = None if node is None else self.run(node, as_int)
        if size is not None and size < 1:
            raise self.piece.error(node, f"A size must be positive, not {size}.")
        return size

    def scalar_type(self, node: Node) -> Type:
        if isinstance(node, (ast.ArrayType, ast.ArrayReferenceType)):
            raise KetlearnError("Expected a type that is not an array.")
        part = node.base_type if isinstance(node, ast.ComplexType) else node
        return Type(type(node).__name__.removesuffix("Type").lower(), self.size(getattr(part, "size", None)))

    def on_Identifier(self, node: Node) -> Any:
        word = self.piece.words.get(node.name, node.name)
        if word[0] == "$":
            self.program.use_qubits("physical")
            return Qubit(self.builder.reach(values.whole_literal(word[1:])))
        if word[0] in "0123456789.":
            return values.whole_literal(word) if word.isdigit() else values.bounded(float(word))
        return self.variable(node).value

    def on_IntegerLiteral(self, node: Node) -> Any:
        return values.bounded(node.value)

    on_FloatLiteral = on_BooleanLiteral = on_IntegerLiteral

    def on_ImaginaryLiteral(self, node: Node) -> complex:
        return values.bounded(complex(0, node.value))

    def on_BitstringLiteral(self, node: Node) -> Array:
        return bits(node.value, node.width)

    def on_DurationLiteral(self, node: Node) -> Duration:
        return Duration()

    on_DurationOf = on_DurationLiteral

    def on_ArrayLiteral(self, node: Node) -> Array:
        return Array.of(None, [self.run(item) for item in node.values])

    def on_UnaryExpression(self, node: Node) -> Any:
        value = self.run(node.expression)
        if isinstance(value, Duration):
            return value
        if is_bits(value) and node.op.name == "~":
            return Array.of(value.kind, [self.unary("~", bit) for bit in value.items()])
        return self.unary(node.op.name, number(value), sized.unary)

    def on_BinaryExpression(self, node: Node) -> Any:
        sign, left = node.op.name, self.run(node.lhs)
        if is_bits(left) and sign in ("==", "!=") and (label := self._wide_literal(node.rhs)) is not None:
            return self.binary(sign, left, label)
        if sign in ("&&", "||"):
            return self.logical(sign == "||", number(left), lambda: number(self.run(node.rhs)))
        return self.binary(sign, left, self.run(node.rhs))

    def _wide_literal(self, node: Node) -> int | None:
        """The number that a register is compared with, which is not held to 64 bits."""
        word = self.piece.words.get(node.name, "") if isinstance(node, ast.Identifier) else ""
        if isinstance(node, ast.IntegerLiteral):
            return node.value
        return int(word) if word.isascii() and word.isdigit() and len(word) <= _MOST_DIGITS else None

    def binary(self, sign: str, left: Any, right: Any) -> Any:
        if isinstance(left, Duration) or isinstance(right, Duration):
            return Duration()
        a, b = number(left), number(right)
        if isinstance(a, Pattern) and sign in ("==", "!=") and a.is_pattern(b):
            return self.combined(sign, a.digits, b)
        if isinstance(a, Pattern) and sign in sized.SHIFTS and a.type_.size and a.type_.name != "int":
            return self.converted(a.type_, self.binary(sign, bits(a, a.type_.size), b))
        if not is_bits(left) or sign not in sized.BITWISE + sized.SHIFTS:
            return self.combined(sign, a, b, self._of_numbers)
        return bits(self.combined(sign, a, b, partial(_of_patterns, len(left))), len(left))

    def _of_numbers(self, sign: str, a: Any, b: Any) -> Any:
        if self.program.version == 2 and isinstance(a, int) and sign in ("/", "**"):
            a = float(values.bounded(a))
        if type(a) is bool and sign in sized.SHIFTS and isinstance(b, int):  # a lone bit
            return bool(sized.shifted(sign, a, b, 1) & 1)
        return sized.binary(sign, a, b)

    def on_Cast(self, node: Node) -> Any:
        return self.converted(self.scalar_type(node.type), self.run(node.argument))

    def converted(self, type_: Type, value: Any) -> Any:
        is_flag = type_.name == "bool" or type_ == BIT
        result = self.truth(number(value)) if is_flag else model.convert(type_, value)
        self.builder.spend(len(result) // 4 if isinstance(result, Array) else 1)
        return result

    def on_FunctionCall(self, node: Node) -> Any:
        name, arguments = self.name(node.name), [self.run(argument) for argument in node.arguments]
        if name in self.program.subroutines:
            return self.program.subroutines[name](arguments)
        return model.call_builtin(name, arguments)

    def on_SizeOf(self, node: Node) -> int:
        array, depth = self.run(node.target), 0 if node.index is None else self.run(node.index, as_int)
        for _ in range(depth):
            array = _as_array(array).store[array.position(0)]
        return len(_as_array(array))

    def on_Concatenation(self, node: Node) -> Array:
        parts = [self.run(node.lhs), self.run(node.rhs)]
        qubits = [Qubit(q) for part in parts for q in values.as_qubits(part)]
        self.builder.spend(len(qubits))
        return Array.of(Type("qubit"), qubits)

    def on_QuantumMeasurement(self, node: Node) -> Any:
        operand = self.run(node.qubit)
        found = self.builder.measure(values.as_qubits(operand))
        return Array.of(BIT, found) if isinstance(operand, Array) else found[0]

    def on_IndexExpression(self, node: Node) -> Any:
        return _read(*self.select(self.indexable(node.collection), [node.index]))

    def on_IndexedIdentifier(self, node: Node) -> Any:
        return _read(*self.select(self.indexable(node.name), node.indices))

    def indexable(self, node: Node) -> Any:
        """A node's value, with an integer or an angle opened into its bits."""
        value = self.run(node)
        if isinstance(node, ast.Identifier) and not isinstance(value, Array):
            type_ = self.variable(node).kind
            if type_.name in ("int", "uint", "angle") or is_measured(value):
                return self.converted(Type("bit", type_.size or 64), value)
        return value

    def select(self, value: Any, brackets: Sequence[Any]) -> tuple[Array, int | None]:
        """What the brackets choose: an array and a position in its store, or a view and None."""
        chosen: tuple[Array, int | None] = (_as_array(value), None)
        for bracket in brackets:
            indices = bracket if isinstance(bracket, list) else [bracket]
            for k, index in enumerate(indices):
                if k and chosen[1] is None:
                    raise KetlearnError("Only the last index of an array may be a range.")
                array = _as_array(_read(*chosen))
                if isinstance(index, (ast.RangeDefinition, ast.DiscreteSet)):
                    chosen = array.view(self._indices(index, len(array))), None
                else:
                    chosen = array, array.position(_from_back(self.run(index, as_int), len(array)))
        return chosen

    def _indices(self, node: Node, length: int) -> Sequence[int]:
        if isinstance(node, ast.DiscreteSet):
            return [_from_back(self.run(item, as_int), length) for item in node.values]
        start, end, step = self.bounds(node)
        first, last = (0, length - 1) if step > 0 else (length - 1, 0)
        start = first if start is None else _from_back(start, length)
        indices = inclusive(start, last if end is None else _from_back(end, length), step)
        self.builder.spend(len(indices[:length]))
        return indices

    def bounds(self, node: Node, check: Callable[[Any], int] = as_int) -> tuple[int | None, int | None, int]:
        start, end = (None if part is None else self.run(part, check) for part in (node.start, node.end))
        return start, end, 1 if node.step is None else self.run(node.step, check)


def inclusive(start: int, end: int, step: int) -> range:
    return values.span(start, end + (1 if step > 0 else -1), step)


def _of_patterns(size: int, sign: str, a: Any, b: Any) -> Any:
    """A register may be wider than any integer."""
    if not (isinstance(a, int) and isinstance(b, int)):
        return sized.binary(sign, a, b)
    return sized.shifted(sign, a, b, size) if sign in sized.SHIFTS else sized.ON_PATTERNS[sign](a, b)


def _from_back(index: int, length: int) -> int:
    return index + length if -length <= index < 0 else index


def _read(array: Array, position: int | None) -> Any:
    return array if position is None else array.store[position]


def _as_array(value: Any) -> Array:
    if not isinstance(value, Array):
        raise mismatch("a register or an array", value)
    return value


def _unsupported(node: Node) -> None:
    what = {"ExternDeclaration": "extern", "CalibrationDefinition": "defcal", "CalibrationStatement": "cal"}
    name = type(node).__name__
    raise KetlearnError(f"{what.get(name, name)} cannot be part of a circuit.")

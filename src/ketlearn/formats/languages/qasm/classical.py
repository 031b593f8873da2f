"""Running OpenQASM's declarations, assignments and control flow."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

from openqasm3 import ast

from ketlearn.errors import KetlearnError
from ketlearn.formats import values
from ketlearn.formats.languages.qasm.dialects import SCRATCH
from ketlearn.formats.languages.qasm.expressions import Node, QasmEvaluator, inclusive
from ketlearn.formats.languages.qasm.model import BIT, QUBIT, Type, is_bits
from ketlearn.formats.languages.qasm.sized import SizedAngle, Whole
from ketlearn.formats.outcomes import lifted
from ketlearn.formats.scopes import Jump, Variable
from ketlearn.formats.values import Array, as_bool, as_int


class End(Exception):
    """The program's `end` statement, which stops it from any depth."""


class Classical(QasmEvaluator):
    """A statement's value is None, or the Jump that ended it."""

    steps_per_scope = 1  # a block is not a node, so nothing else counts it

    def declare(self, identifier: Node, variable: Variable) -> None:
        name = self.name(identifier)
        if name in self.scopes[-1]:
            raise self.piece.error(identifier, f"The name {name} is already defined here.")
        self.scopes[-1][name] = variable

    def on_ClassicalDeclaration(self, node: Node) -> None:
        initial = getattr(node, "init_expression", None)
        value = None if initial is None else self.run(initial)
        if isinstance(node.type, ast.ArrayType):
            type_ = self.scalar_type(node.type.base_type)
            array = self._filled(type_, node.type.dimensions, lambda: self.converted(type_, 0))
            if initial is not None:
                self._copy(array, value)
            value = array
        else:
            type_ = self.scalar_type(node.type)
            value = self.converted(type_, 0 if initial is None else value)
        variable = Variable(type_, value, isinstance(node, ast.ConstantDeclaration))
        self.declare(node.identifier, variable)
        if (
            type_.name == "bit"
            and len(self.scopes) == 1
            and not self.name(node.identifier).startswith(SCRATCH)
        ):
            self.program.registers.append(variable)

    on_ConstantDeclaration = on_ClassicalDeclaration

    def _filled(self, type_: Type, dimensions: Sequence[Node], element: Callable[[], Any]) -> Any:
        if not dimensions:
            return element()
        count = self.size(dimensions[0]) or 0
        self.builder.spend(count)
        return Array.of(type_, [self._filled(type_, dimensions[1:], element) for _ in range(count)])

    def on_IODeclaration(self, node: Node) -> None:
        if node.io_identifier.name == "output":
            self.on_ClassicalDeclaration(node)
            self.program.outputs.append(self.variable(node.identifier))
            return
        is_array, parameters = isinstance(node.type, ast.ArrayType), self.builder.parameters
        type_ = self.scalar_type(node.type.base_type if is_array else node.type)
        if type_.name not in ("float", "angle", "int", "uint"):
            raise KetlearnError(f"An input of type {type_.name} cannot be a circuit's parameter; use float.")
        parameter = parameters.declare(self.name(node.identifier), is_array)
        dimensions = node.type.dimensions if is_array else []
        value = self._filled(type_, dimensions, lambda: parameters.symbol(parameter, len(parameter.symbols)))
        self.declare(node.identifier, Variable(type_, value))

    def on_AliasStatement(self, node: Node) -> None:
        value = self.run(node.value)
        if not is_bits(value):
            values.as_qubits(value)
        self.declare(node.target, Variable(BIT if is_bits(value) else QUBIT, value))

    def on_ClassicalAssignment(self, node: Node) -> None:
        value, sign = self.run(node.rvalue), node.op.name[:-1]
        if sign:
            old = self.run(node.lvalue)
            value = self.binary(sign, old, value)
            value = lifted(_quotient, old, value) if sign == "/" else value
        self.assign(node.lvalue, value)

    def assign(self, target: Node, value: Any) -> None:
        is_indexed = isinstance(target, ast.IndexedIdentifier)
        identifier = target.name if is_indexed else target
        variable = self.variable(identifier)
        if variable.is_constant or variable.kind == QUBIT:
            raise self.piece.error(identifier, f"{self.name(identifier)} cannot be assigned to.")
        if not is_indexed and not isinstance(variable.value, Array):
            self.set(variable, self.converted(variable.kind, value))
            return
        whole = self.indexable(identifier)
        array, position = self.select(whole, target.indices if is_indexed else [])
        if position is None:
            self._copy(array, value)
        else:
            self._store(array, position, value)
        if whole is not variable.value:  # the bits of an integer or an angle
            self.set(variable, self.converted(variable.kind, whole))

    def _store(self, array: Array, position: int, value: Any) -> None:
        if isinstance(array.store[position], Array):
            self._copy(array.store[position], value)
        elif is_bits(value) and array.kind == BIT and len(value) != 1:
            raise KetlearnError(f"Expected one bit, but found {len(value)}.")
        else:
            self.builder.write(array.store, position, self.converted(array.kind, value))

    def _copy(self, array: Array, value: Any) -> None:
        if array.kind == BIT:
            value = self.converted(Type("bit", len(array)), value)
        if not isinstance(value, Array) or len(value) != len(array):
            raise KetlearnError(f"Expected an array of {len(array)} element(s).")
        for position, item in zip(array.positions, value.items(), strict=True):
            self._store(array, position, item)

    def on_ExpressionStatement(self, node: Node) -> None:
        if isinstance(node.expression, ast.FunctionCall):
            self.run(node.expression)
        else:  # most often a gate that has lost its operands
            raise KetlearnError("This statement does nothing. Does a gate lack its qubits?")

    def on_CompoundStatement(self, node: Node) -> Jump | None:
        return self.scoped(node.statements)

    def on_Box(self, node: Node) -> Jump | None:
        return self.scoped(node.body)

    def on_BranchingStatement(self, node: Node) -> Jump | None:
        then, otherwise = (partial(self.scoped, block) for block in (node.if_block, node.else_block))
        return self.first([(self.run(node.condition, self.builder.decided), then)], otherwise)

    def on_SwitchStatement(self, node: Node) -> Jump | None:
        target = self.run(node.target, values.as_subject)

        def matches(labels: Sequence[Node]) -> Any:
            tests = (self.binary("==", target, self.run(label, as_int)) for label in labels)
            return reduce(partial(self.combined, "|"), tests)

        cases = ((matches(labels), partial(self.run, body)) for labels, body in node.cases)
        return self.first(cases, lambda: node.default and self.run(node.default))

    def on_WhileLoop(self, node: Node) -> Jump | None:
        checks = iter(lambda: self.run(node.while_condition, lambda v: as_bool(self.foreseen(v))), False)
        return self.loop(node.block, ({} for _ in checks))

    def on_ForInLoop(self, node: Node) -> Jump | None:
        type_, name = self.scalar_type(node.type), self.name(node.identifier)
        items = (self.converted(type_, item) for item in self._items(node.set_declaration))
        return self.loop(node.block, ({name: Variable(type_, item)} for item in items))

    def _items(self, node: Node) -> Iterable[Any]:
        if isinstance(node, ast.DiscreteSet):
            return [self.run(item) for item in node.values]
        if isinstance(node, ast.RangeDefinition):
            start, end, step = self.bounds(node, lambda bound: as_int(self.foreseen(bound)))
            if start is None or end is None:
                raise KetlearnError("A loop's range needs its start and its end.")
            return inclusive(start, end, step)
        if not isinstance(array := self.run(node), Array):
            raise values.mismatch("a range, a set or an array", array)
        return (array.store[k] for k in array.positions)

    def on_BreakStatement(self, node: Node) -> Jump:
        return Jump("break")

    def on_ContinueStatement(self, node: Node) -> Jump:
        return Jump("continue")

    def on_ReturnStatement(self, node: Node) -> Jump:
        return Jump("return", None if node.expression is None else self.run(node.expression))

    def on_EndStatement(self, node: Node) -> None:
        if self.builder.is_steered:
            raise KetlearnError(
                "Whether the program reaches its end statement cannot depend on a measurement."
            )
        raise End


def _quotient(dividend: Any, result: Any) -> Any:
    """That of two angles is assigned as a pattern."""
    return dividend.like(result) if isinstance(dividend, SizedAngle) and isinstance(result, Whole) else result

"""Evaluating isQ expressions and calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ketlearn.errors import KetlearnError
from ketlearn.formats import values
from ketlearn.formats.builder import Builder, Definition, require_distinct
from ketlearn.formats.languages.isq.model import QBIT, Ket, Module, Procedure, convert, is_quantum
from ketlearn.formats.languages.isq.syntax import Node, position
from ketlearn.formats.modifiers import controlled, inverted
from ketlearn.formats.outcomes import lifted
from ketlearn.formats.parameters import Parameter
from ketlearn.formats.scopes import Interpreter, Scope, Variable
from ketlearn.formats.source import FAULTS
from ketlearn.formats.values import Array, Qubit, as_int, mismatch


class IsqEvaluator(Interpreter):
    """One running procedure. A node of the rule `name` is handled by the method `on_name`."""

    def __init__(self, builder: Builder, module: Module, library: Module, scope: Scope) -> None:
        self.builder, self.module, self.library, self.scopes = builder, module, library, [scope]

    def run(self, node: Node, check: Callable[[Any], Any] | None = None) -> Any:
        """A node's value, passed through `check`. Faults get the position of the innermost node."""
        try:
            self.builder.spend(1)
            value = getattr(self, "on_" + node.data)(*node.children)
            return check(value) if check else value
        except FAULTS as fault:
            raise self.module.source.error(position(node), fault) from None

    def variable(self, name: str) -> Variable:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        found = self.module.find(name) or self.library.names.get(name)
        if found is None:
            raise KetlearnError(f"The name {name} is not defined.")
        return found

    def on_name(self, name: Node) -> Any:
        return self.variable(name.value).value

    def on_number(self, token: Node) -> Any:
        text = token.value
        if text.isdigit():
            return values.whole_literal(text)
        return values.bounded(complex(text) if text.endswith("j") else float(text))

    def on_ket(self, token: Node) -> Ket:
        return Ket({values.whole_literal(token[1:-1]): 1.0})

    def on_scaled_ket(self, node: Node, token: Node) -> Ket:
        factor = self.run(node)
        if isinstance(factor, Ket):
            raise KetlearnError("Two basis states need a + or a - between them.")
        return _ket_arithmetic("*", self.on_ket(token), factor)

    def on_array(self, listed: Node) -> Array:
        items = [self.run(node) for node in listed.children]
        if any(isinstance(item, Qubit) for item in items):
            return Array.of(QBIT, [convert(QBIT, item) for item in items])
        return Array.of(None, items)

    def on_length(self, node: Node) -> int:
        return len(self.run(node, as_array))

    def on_index(self, node: Node, index: Node) -> Any:
        return self._element(self.run(node), self.run(index, as_int))

    def on_element(self, token: Node) -> Any:
        name, _, digits = token.value[:-1].partition("[")
        return self._element(self.variable(name).value, values.whole_literal(digits))

    def _element(self, array: Any, index: int) -> Any:
        if isinstance(array, Parameter):
            return self.builder.parameters.symbol(array, index)
        return as_array(array).store[array.position(index)]

    def on_view(self, node: Node, bounds: Node) -> Array:
        array = self.run(node)
        start, stop, step = (None if part is None else self.run(part, as_int) for part in bounds.children)
        if step is not None and step < 0 and (start is None or stop is None):
            raise KetlearnError("A slice with a negative step needs its start and its end.")
        stop = len(as_array(array)) if stop is None else stop
        indices = values.span(start or 0, stop, 1 if step is None else step)
        self.builder.spend(max((stop - indices.start) // indices.step, 0))
        if isinstance(array, Parameter):
            return Array.of("double", [self.builder.parameters.symbol(array, k) for k in indices])
        return as_array(array).view(indices)

    def on_cast(self, node: Node, kind: Node) -> Any:
        return convert(kind.value, self.run(node))

    def on_unary(self, sign: Node, node: Node) -> Any:
        value = self.run(node)
        if isinstance(value, Ket) and sign in ("+", "-"):
            return _ket_arithmetic("*", value, values.unary(sign, 1.0))
        return self.unary(sign.value, value)

    def on_binary(self, left: Node, sign: Node, right: Node) -> Any:
        a, b = self.run(left), self.run(right)
        if isinstance(a, Ket) or isinstance(b, Ket):
            self.builder.spend(sum(len(ket.amplitudes) for ket in (a, b) if isinstance(ket, Ket)))
            return _ket_arithmetic(sign.value, a, b)
        return self._binary("|" if sign.value == "|||" else sign.value, a, b)

    def _binary(self, sign: str, a: Any, b: Any) -> Any:
        if sign not in ("&", "|", "^") or not (isinstance(a, Array) and isinstance(b, Array)):
            return self.combined(sign, a, b)
        if len(a) != len(b):
            raise KetlearnError(
                f"The arrays beside {sign} must be equally long, not of {len(a)} and {len(b)}."
            )
        self.builder.spend(len(a))
        pairs = zip(a.items(), b.items(), strict=True)
        return Array.of(a.kind if a.kind == b.kind else None, [self.combined(sign, *pair) for pair in pairs])

    def on_logical(self, left: Node, sign: Node, right: Node) -> Any:
        return self.logical(sign.value in ("||", "or"), self.run(left), lambda: self.run(right))

    def on_call(
        self, name: Node, *nodes: Node, fire_on: Sequence[int] = (), invert: bool | None = None
    ) -> Any:
        """Call a procedure or gate. `invert` is None without modifiers; each control has a `fire_on`."""
        callee, arguments = self.variable(name.value).value, [self.run(node) for node in nodes]
        if not isinstance(callee, (Definition, Procedure)):
            raise KetlearnError(f"{name} is not a gate or a procedure.")
        if isinstance(callee, Procedure) and not callee.is_gate:
            if invert is not None:
                raise KetlearnError(f"{name} takes no modifiers: it is not a gate or marked 'deriving gate'.")
            return callee.run(arguments)
        first = next((k for k, value in enumerate(arguments) if is_quantum(value)), len(arguments))
        classical, operands = arguments[:first], arguments[first:]
        if isinstance(callee, Definition):
            callee.check(name, first, len(operands), len(fire_on))
            classical = [lifted(values.as_angle, value) for value in classical]
        broadcasts = isinstance(callee, Definition) or callee.broadcasts
        for row in self._broadcast(operands) if broadcasts else [operands]:
            self.at_each(classical, partial(self._apply, callee, row, fire_on, bool(invert)))
        return None

    def _broadcast(self, operands: list[Any]) -> Sequence[Sequence[Any]]:
        arrays = [operand for operand in operands if isinstance(operand, Array)]
        if not arrays:
            return [operands]
        if len(arrays) < len(operands):
            raise KetlearnError("A gate's operands must be all arrays or all single qubits.")
        self.builder.spend(sum(map(len, arrays)))
        return list(zip(*(array.items() for array in arrays), strict=False))

    def _apply(
        self,
        gate: Definition | Procedure,
        operands: Sequence[Any],
        fire_on: Sequence[int],
        invert: bool,
        classical: tuple[Any, ...],
    ) -> None:
        count = len(fire_on)
        if len(operands) < count:
            raise KetlearnError(f"The modifiers need {count} control qubit(s).")
        controls = [convert(QBIT, operand).number for operand in operands[:count]]
        if isinstance(gate, Definition):
            qubits = [convert(QBIT, operand).number for operand in operands[count:]]
            require_distinct(controls + qubits)
            operations = gate.expand(classical, tuple(qubits))
        else:
            qubits = [q for operand in operands if is_quantum(operand) for q in values.as_qubits(operand)]
            self.builder.spend(len(qubits))
            require_distinct(qubits)
            operations = self.builder.capture(lambda: gate.run([*classical, *operands[count:]]))
        operations = inverted(operations) if invert else operations
        self.builder.add(controlled(operations, controls, fire_on) if count else operations)


def _ket_arithmetic(sign: str, a: Any, b: Any) -> Ket:
    if isinstance(a, Ket) and isinstance(b, Ket) and sign in ("+", "-"):
        changed = {k: values.binary(sign, a.amplitudes.get(k, 0.0), v) for k, v in b.amplitudes.items()}
        return Ket(a.amplitudes | changed)
    if sign == "*" and not isinstance(a, Ket):
        a, b = b, a
    if sign not in ("*", "/") or not isinstance(a, Ket):
        raise KetlearnError("Basis states can only be added, subtracted, and scaled by numbers.")
    return Ket({k: values.binary(sign, amplitude, b) for k, amplitude in a.amplitudes.items()})


def as_array(value: Any) -> Array:
    if isinstance(value, Parameter):
        raise KetlearnError(
            f"The parameter array {value.name} has no length; index it, or slice it to an end."
        )
    if not isinstance(value, Array):
        raise mismatch("an array", value)
    return value

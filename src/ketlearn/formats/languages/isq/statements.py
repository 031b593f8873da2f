"""Running isQ statements."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ketlearn.circuit.operations import Operation
from ketlearn.errors import KetlearnError
from ketlearn.formats import values
from ketlearn.formats.builder import require_distinct
from ketlearn.formats.languages.isq import registers
from ketlearn.formats.languages.isq.expressions import IsqEvaluator, as_array
from ketlearn.formats.languages.isq.model import QBIT, Ket, convert, is_quantum
from ketlearn.formats.languages.isq.syntax import Node, position
from ketlearn.formats.modifiers import controlled, inverted
from ketlearn.formats.outcomes import is_measured
from ketlearn.formats.parameters import Parameter
from ketlearn.formats.scopes import Jump, Variable
from ketlearn.formats.values import Array, Qubit, as_bool, as_int, as_qubits


class IsqInterpreter(IsqEvaluator):
    """A statement's value is None, or the Jump that ended it."""

    _branch_floor = 0  # in a quantum branch, the scopes below this one are outside it

    def declare(self, name: str, variable: Variable) -> None:
        if name in self.scopes[-1]:
            raise KetlearnError(f"The name {name} is already defined here.")
        self.scopes[-1][str(name)] = variable

    def on_block(self, *parts: Node) -> Jump | None:
        return self.scoped(parts[1:-1])

    def on_nothing(self, *tokens: Node) -> None:
        pass

    def on_size(self, length: Node | None) -> int | None:
        count = None if length is None else self.run(length, as_int)
        if count is not None and count < 0:
            raise KetlearnError(f"An array cannot have {count} elements.")
        return count

    def on_declaration(self, type_: Node, *declarators: Node) -> None:
        kind, shared_size = type_.children
        for declarator in declarators:
            name, size, initial = declarator.children
            with self.module.source.at(position(declarator)):
                value = self._initial(kind.value, size or shared_size, initial)
                self.declare(name, Variable(kind.value, value))

    def _initial(self, kind: str, size: Node | None, initial: Node | None) -> Any:
        length = None if size is None else self.run(size)
        value = None if initial is None else self.run(initial)
        if kind == QBIT and not is_quantum(value):
            if size is not None and length is None:
                raise KetlearnError("A qubit array needs a length.")
            qubits = self.builder.allocate(1 if length is None else length)
            if initial is not None:
                registers.prepare(self.builder, qubits, value)
            return Qubit(qubits[0]) if size is None else Array.of(QBIT, [Qubit(q) for q in qubits])
        if size is None:
            return convert(kind, 0 if initial is None else value)
        if initial is not None:
            return self.as_array_of(kind, value, length)
        if length is None:
            raise KetlearnError("An array needs a length or initial values.")
        self.builder.spend(length)
        return Array.of(kind, [convert(kind, 0)] * length)

    def typed(self, kind: str, size: Node | None, value: Any) -> Any:
        return convert(kind, value) if size is None else self.as_array_of(kind, value, self.run(size))

    def as_array_of(self, kind: str, value: Any, length: int | None) -> Array | Parameter:
        """An array with elements of type `kind`: the same one where it has them already."""
        if isinstance(value, Parameter) and kind == "double":
            return value
        if not isinstance(value, Array):
            raise values.mismatch(f"an array of {kind}", value)
        if length is not None and len(value) != length:
            raise KetlearnError(f"Expected an array of {length} element(s), but found {len(value)}.")
        if value.kind == kind:
            return value
        self.builder.spend(len(value))
        return Array.of(kind, [convert(kind, item) for item in value.items()])

    def on_assignment(self, target: Node, token: Node, source: Node) -> None:
        sign = token.value[:-1]
        if target.data == "index":
            array = self.run(target.children[0], _assignable)
            place = array.position(self.run(target.children[1], as_int))
            old = array.store[place]
        else:
            old = self.run(target)
        value = self.run(source)
        if is_quantum(old):
            self.at_each([value], lambda given: self._assign_register(as_qubits(old), sign, *given))
            return
        self._require_local(target)
        if sign:
            value = self.combined(sign, old, value)
        if target.data == "index":
            self.builder.write(array.store, place, convert(array.kind, value))
        elif isinstance(old, Array):
            self.builder.spend(len(old))
            new = as_array(self.as_array_of(old.kind, value, len(old)))
            for place, item in zip(old.positions, new.items(), strict=True):
                self.builder.write(old.store, place, item)
        else:
            variable = self.variable(target.children[0])
            if variable.is_constant or isinstance(old, Parameter):
                raise KetlearnError(f"{target.children[0]} cannot be assigned to.")
            self.set(variable, convert(variable.kind, value))

    def _require_local(self, target: Node) -> None:
        while target.data != "name":
            if target.data == "array":
                raise KetlearnError("Only a list of qubits can be assigned to.")
            target = target.children[0]
        name = target.children[0]
        if self._branch_floor and not any(name in scope for scope in self.scopes[self._branch_floor :]):
            raise KetlearnError(f"A quantum branch cannot assign to {name}, which is declared outside it.")

    def _assign_register(self, qubits: list[int], sign: str, value: Any) -> None:
        self.builder.spend(len(qubits))
        require_distinct(qubits)
        if not sign:
            registers.prepare(self.builder, qubits, value)
        elif sign in ("+", "-"):
            self.builder.add(registers.addition(qubits, value, subtract=sign == "-"))
        else:
            raise KetlearnError(f"Qubits take =, += and -=, but not {sign}=.")

    def on_call_statement(self, call: Node) -> None:
        self.run(call)

    def on_modified_call(self, *parts: Node) -> None:
        name, *arguments = parts[-1].children
        fire_on: list[int] = []
        invert = False
        for modifier in parts[:-1]:
            word, *rest = (child for child in modifier.children if child is not None)
            if word == "inv":
                invert = not invert
                continue
            count = self.run(rest[1], as_int) if rest else 1
            if not 0 < count <= len(arguments):
                raise KetlearnError(f"{word}<{count}> does not fit a call with {len(arguments)} argument(s).")
            fire_on += [int(word == "ctrl")] * count
        self.on_call(name, *arguments, fire_on=fire_on, invert=invert)

    def on_if_(self, condition: Node, then: Node, otherwise: Node | None) -> Jump | None:
        case = self.run(condition, self.builder.decided), partial(self.scoped, [then])
        return self.first([case], partial(self.scoped, [] if otherwise is None else [otherwise]))

    def on_while_(self, condition: Node, body: Node) -> Jump | None:
        checks = iter(lambda: self.run(condition, lambda value: as_bool(self.foreseen(value))), False)
        return self.loop([body], ({} for _ in checks))

    def on_for_(
        self, name: Node, first: Node, stop: Node | None, step: Node | None, body: Node
    ) -> Jump | None:
        items: Iterable[Any]
        if stop is None:
            array = self.run(first, as_array)
            kind, items = array.kind, (array.store[k] for k in array.positions)
        else:
            parts = first, stop, step
            bounds = [
                1 if part is None else self.run(part, lambda v: as_int(self.foreseen(v))) for part in parts
            ]
            kind, items = "int", values.span(*bounds)
        # The elements of a literal array have no type to convert an assigned value to.
        return self.loop([body], ({name.value: Variable(kind, item, kind is None)} for item in items))

    def on_for_without_step(self, name: Node, first: Node, stop: Node, body: Node) -> Jump | None:
        return self.on_for_(name, first, stop, None, body)

    def on_jump(self, word: Node, *rest: Node) -> Jump:
        return Jump(word.value, self.run(rest[0]) if word == "return" and rest[0] is not None else None)

    def on_check(self, word: Node, node: Node, end: Node) -> None:
        value = self.run(node)
        if word == "assert" and not (is_measured(value) or self.builder.is_steered or as_bool(value)):
            raise KetlearnError("The assertion fails.")

    def on_switch(self, subject: Node, *branches: Node) -> Jump | None:
        value = self.run(subject)
        self.builder.spend(len(branches))
        cases = [(branch.children[1], branch.children[3:]) for branch in branches if branch.data == "branch"]
        defaults = [branch.children[2:] for branch in branches if branch.data == "default"]
        if len(defaults) > 1:
            raise KetlearnError("A switch may have one default at most.")
        default = defaults[0] if defaults else []
        if is_quantum(value):
            self._quantum_switch(as_qubits(value), cases, default)
            return None
        number = values.as_subject(value)
        tests = (self.combined("==", number, self.run(label, as_int)) for label, _ in cases)
        bodies = (partial(self.scoped, body) for _, body in cases)
        return self.first(zip(tests, bodies, strict=True), partial(self.scoped, default))

    def _quantum_switch(self, qubits: list[int], cases: list[tuple[Node, Node]], default: Node) -> None:
        # The default acts everywhere, and each case undoes it on its own state.
        everywhere, seen = self._branch(default, qubits), set()
        self.builder.add(everywhere)
        for label, body in cases:
            state = self.run(label, _basis_state)
            if state in seen or state.bit_length() > len(qubits):
                raise self.module.source.error(position(label), f"|{state}> is repeated or out of range.")
            seen.add(state)
            operations = inverted(everywhere) + self._branch(body, qubits)
            self.builder.add(controlled(operations, qubits, registers.bits_of(state, len(qubits))))

    def _branch(self, body: Sequence[Node], register: list[int]) -> list[Operation]:
        def run() -> None:
            if jump := self.scoped(body):
                raise KetlearnError(f"A quantum branch cannot {jump.kind}.")

        self.builder.spend(len(register))
        outer, self._branch_floor = self._branch_floor, len(self.scopes)
        operations = self.builder.capture(run)
        self._branch_floor = outer
        if not set(register).isdisjoint(q for op in operations for q in op.controls + op.qubits):
            raise KetlearnError("A quantum branch cannot act on the qubits that choose it.")
        return operations


def _assignable(value: Any) -> Array:
    if isinstance(value, Parameter):
        raise KetlearnError(f"The parameter {value.name} cannot be assigned to.")
    return as_array(value)


def _basis_state(value: Any) -> int:
    if not isinstance(value, Ket) or len(value.amplitudes) != 1:
        raise values.mismatch("one basis state such as |3>", value)
    return next(iter(value.amplitudes))

"""What an isQ file defines at its top level: parameters, procedures, matrix gates and oracles."""

from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any

from ketlearn.circuit import checks, matrices
from ketlearn.circuit.operations import UNITARY, Operation
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats import values
from ketlearn.formats.builder import Definition
from ketlearn.formats.languages.isq import registers
from ketlearn.formats.languages.isq.model import PROCEDURE, QBIT, Argument, Procedure
from ketlearn.formats.languages.isq.statements import IsqInterpreter
from ketlearn.formats.languages.isq.syntax import Node
from ketlearn.formats.scopes import Variable
from ketlearn.formats.values import Array, as_int, require_count

Result = tuple[str, Node | None]  # a returned type, and its size if it is an array


class TopLevel(IsqInterpreter):
    """Runs a file's top level, whose one scope is the module's names."""

    def _define(self, name: Node, value: Any) -> None:
        self.declare(name, Variable(None, value, is_constant=True))

    def on_parameters(self, *declarators: Node) -> None:
        parameters = self.builder.parameters
        for declarator in declarators:
            name, size, initial = declarator.children
            if initial is not None or (size is not None and self.run(size) is not None):
                raise KetlearnError(f"The parameter {name} takes neither a length nor a value.")
            parameter = parameters.declare(name.value, size is not None)
            self._define(name, parameters.symbol(parameter) if size is None else parameter)

    def on_procedure(self, result: Node, name: Node, listed: Node, body: Node, deriving: Node | None) -> None:
        arguments = arguments_of(listed)
        run = self._callable(name, arguments, ("unit", None) if result is None else _type(result), body)
        broadcasts = not any(argument.kind == QBIT and argument.size for argument in arguments)
        self._define(name, Procedure(run, deriving is not None, broadcasts))

    def on_keyword_procedure(self, name: Node, listed: Node, result: Node, *rest: Node) -> None:
        self.on_procedure(result, name, listed, *rest)

    def _callable(
        self, name: str, arguments: list[Argument], result: Result, body: Node
    ) -> Callable[[list[Any]], Any]:
        def run(given: list[Any]) -> Any:
            frame = IsqInterpreter(self.builder, self.module, self.library, {})
            self.builder.spend(3 + len(arguments))
            require_count(name, given, len(arguments))
            for (label, kind, size), value in zip(arguments, given, strict=True):
                frame.declare(label, Variable(kind, frame.typed(kind, size, value)))
            jump = self.builder.call(lambda: frame.run(body))
            if jump and jump.kind != "return":
                raise KetlearnError(f"{name} has a {jump.kind} outside any loop.")
            value = self.returned(jump)
            if (value is None) != (result[0] == "unit"):
                raise KetlearnError(f"{name} must return {'nothing' if value is not None else result[0]}.")
            return None if value is None else frame.typed(*result, value)

        return run

    def on_defgate(self, name: Node, *listed: Node) -> None:
        rows = [[self.run(entry, _constant) for entry in row.children] for row in listed]
        width = len(rows).bit_length() - 1
        if not width or len(rows) != 2**width or any(len(row) != len(rows) for row in rows):
            raise KetlearnError(f"The matrix of {name} must be square, its side a power of two.")
        matrix = matrices.unitary(rows, width)
        self._define(name, Definition(0, width, lambda _, q: [Operation(UNITARY, (), q, matrix=matrix)]))

    def on_table_oracle(self, name: Node, n_in: Node, n_out: Node, listed: Node) -> None:
        n, table = self.run(n_in, _width), [self.run(entry, as_int) for entry in listed.children]
        if len(table) != 2**n:
            raise KetlearnError(f"The oracle {name} needs {2**n} values, not {len(table)}.")
        self._define_oracle(name, n, self.run(n_out, as_int), table.__getitem__)

    def on_integer_oracle(self, name: Node, n_in: Node, n_out: Node, variable: Node, body: Node) -> None:
        function = self._callable(name, [Argument(variable, "int", None)], ("int", None), body)
        self._define_oracle(name, self.run(n_in, _width), self.run(n_out, as_int), lambda x: function([x]))

    def _define_oracle(self, name: Node, n: int, m: int, function: Callable[[int], int]) -> None:
        table = self._table(name, n, m, function)

        def expand(_: Any, q: tuple[int, ...]) -> list[Operation]:
            return self.builder.capture(
                lambda: self.builder.add(registers.oracle(table(), q[:n][::-1], q[n:][::-1]))
            )

        self._define(name, Definition(0, n + m, expand))

    def on_boolean_oracle(self, result: Node, name: Node, listed: Node, body: Node) -> None:
        arguments = arguments_of(listed)
        types = [(argument.kind, argument.size) for argument in arguments] + [_type(result)]
        sizes = [self.run(size) if kind == "bool" and size else None for kind, size in types]
        lengths = [size for size in sizes if size]
        if len(lengths) < len(sizes):
            raise KetlearnError(f"The oracle {name} must take and return bool arrays of stated lengths.")
        n, function = _width(sum(lengths[:-1])), self._callable(name, arguments, _type(result), body)

        def value_at(x: int) -> int:
            bits = map(bool, registers.bits_of(x, n))
            returned = function([Array.of("bool", list(islice(bits, length))) for length in lengths[:-1]])
            return sum(as_int(bit) << k for k, bit in enumerate(returned.items()))

        table = self._table(name, n, lengths[-1], value_at)

        def run(given: list[Any]) -> None:
            pairs = zip(require_count(name, given, len(lengths)), lengths, strict=True)
            qubits = [q for v, size in pairs for q in values.as_qubits(self.as_array_of(QBIT, v, size))]
            self.builder.add(registers.oracle(table(), qubits[:n], qubits[n:]))

        self._define(name, Procedure(run, is_gate=True))

    def _table(self, name: str, n: int, m: int, function: Callable[[int], int]) -> Callable[[], list[int]]:
        """An oracle's values, computed when it is first called."""
        if m < 1:
            raise KetlearnError(f"The oracle {name} needs at least one output qubit.")

        @cache
        def computed() -> list[int]:
            table: list[int] = []
            if self.builder.capture(lambda: table.extend(as_int(function(x)) for x in range(2**n))):
                raise KetlearnError(f"The oracle {name} must be classical, but applies gates.")
            if min(table) < 0 or max(table).bit_length() > m:
                raise KetlearnError(f"The oracle {name} has a value that does not fit {m} qubit(s).")
            return table

        def charged() -> list[int]:
            self.builder.spend(m * (4 * n + 2**n // 8))
            return computed()

        return charged


def _type(node: Node) -> Result:
    return (PROCEDURE, None) if node.data == "procedure_type" else (node.children[0].value, node.children[1])


def arguments_of(listed: Node) -> list[Argument]:
    arguments = []
    for node in listed.children:
        if node.data == "annotated_argument":
            arguments.append(Argument(node.children[0].value, *_type(node.children[1])))
        elif node.data == "procedure_argument":
            arguments.append(Argument(node.children[1].value, PROCEDURE, None))
        else:
            kind, size = _type(node.children[0])
            arguments.append(Argument(node.children[1].value, kind, node.children[2] or size))
    return arguments


def _constant(value: Any) -> complex:
    if not isinstance(value, (int, float, complex)):
        raise values.mismatch("a constant", value)
    return complex(value)


def _width(value: Any) -> int:
    if as_int(value) > registers.MOST_TABLE_BITS:
        raise LimitError(f"An oracle may have {registers.MOST_TABLE_BITS} input qubits at most.")
    return checks.whole_number(value, "The number of an oracle's inputs", 1)

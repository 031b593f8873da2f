"""isQ's types, variables, procedures and modules."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ketlearn.circuit.conditions import Condition
from ketlearn.errors import KetlearnError
from ketlearn.formats import values
from ketlearn.formats.builder import Definition
from ketlearn.formats.languages.isq.syntax import Node
from ketlearn.formats.outcomes import Digits, is_measured, lifted
from ketlearn.formats.scopes import Scope, Variable
from ketlearn.formats.source import Source
from ketlearn.formats.values import Array, Qubit, mismatch

QBIT, PROCEDURE = "qbit", "procedure"


@dataclass
class Ket:
    """A sum of basis states, as the amplitude of each."""

    amplitudes: dict[int, Any]


class Argument(NamedTuple):
    name: str
    kind: str
    size: Node | None  # None unless it is an array


class Procedure(NamedTuple):
    """`run` takes the values of the arguments. One that `is_gate` takes modifiers."""

    run: Callable[[list[Any]], Any]
    is_gate: bool = False
    broadcasts: bool = False  # all of its qubit arguments are single qubits


@dataclass
class Module:
    """One file's globals, and the modules it imports under each name that may qualify them."""

    source: Source
    names: Scope = field(default_factory=dict)
    imports: dict[str, "Module"] = field(default_factory=dict)
    is_library: bool = False

    def find(self, name: str) -> Variable | None:
        if name in self.names:
            return self.names[name]
        prefix, _, last = name.rpartition(".")
        if last == "main":
            return None
        if prefix:
            return self.imports[prefix].names.get(last) if prefix in self.imports else None
        owners = {id(m): (key, m) for key, m in self.imports.items() if name in m.names and not m.is_library}
        if len(owners) > 1:
            choices = " or ".join(f"{key}.{name}" for key, _ in owners.values())
            raise KetlearnError(f"The name {name} is in several imports; write {choices}.")
        return next((module.names[name] for _, module in owners.values()), None)


def convert(kind: str, value: Any) -> Any:
    """A value as the scalar type `kind`."""
    if kind in (QBIT, PROCEDURE):
        if not isinstance(value, Qubit if kind == QBIT else (Procedure, Definition)):
            raise mismatch("a qubit" if kind == QBIT else "a procedure", value)
        return value
    if kind == "unit":
        raise KetlearnError("There is no value of type unit.")
    if kind == "int" and isinstance(value, Condition):
        return Digits([value])
    if is_measured(value):
        return (
            value
            if isinstance(value, {"int": Digits, "bool": Condition}.get(kind, ()))
            else lifted(convert, kind, value)
        )
    if kind == "int":
        return values.truncated(value)
    return values.as_angle(value) if kind == "double" else values.as_bool(value)


def is_quantum(value: Any) -> bool:
    return isinstance(value, Qubit) or (isinstance(value, Array) and value.kind == QBIT)

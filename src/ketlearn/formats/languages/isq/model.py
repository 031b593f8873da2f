"""isQ's types, variables, procedures and modules."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ketlearn.errors import KetlearnError
from ketlearn.formats import values
from ketlearn.formats.builder import Definition
from ketlearn.formats.languages.isq.syntax import Node
from ketlearn.formats.parameters import Parameter
from ketlearn.formats.source import Source
from ketlearn.formats.values import OUTCOME, Array, Qubit, mismatch

QBIT, PROCEDURE, CONSTANT = "qbit", "procedure", "constant"


@dataclass(slots=True)
class IsqVariable:
    """A name's type and value. For an array, `kind` is the type of its elements."""

    kind: str
    value: Any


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
    names: dict[str, IsqVariable] = field(default_factory=dict)
    imports: dict[str, "Module"] = field(default_factory=dict)
    is_library: bool = False

    def find(self, name: str) -> IsqVariable | None:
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
    if value is OUTCOME:
        return value
    if kind == "int":
        return values.truncated(value)
    return values.as_angle(value) if kind == "double" else values.as_bool(value)


def convert_array(kind: str, value: Any, length: int | None) -> Array | Parameter:
    """An array with elements of type `kind`: the same one where it has them already."""
    if isinstance(value, Parameter) and kind == "double":
        return value
    if not isinstance(value, Array):
        raise mismatch(f"an array of {kind}", value)
    if length is not None and len(value) != length:
        raise KetlearnError(f"Expected an array of {length} element(s), but found {len(value)}.")
    return value if value.kind == kind else Array.of(kind, [convert(kind, item) for item in value.items()])


def is_quantum(value: Any) -> bool:
    return isinstance(value, Qubit) or (isinstance(value, Array) and value.kind == QBIT)


def ket_arithmetic(sign: str, a: Any, b: Any) -> Ket:
    if isinstance(a, Ket) and isinstance(b, Ket) and sign in ("+", "-"):
        changed = {k: values.binary(sign, a.amplitudes.get(k, 0.0), v) for k, v in b.amplitudes.items()}
        return Ket(a.amplitudes | changed)
    if sign == "*" and not isinstance(a, Ket):
        a, b = b, a
    if sign not in ("*", "/") or not isinstance(a, Ket):
        raise KetlearnError("Basis states can only be added, subtracted, and scaled by numbers.")
    return Ket({k: values.binary(sign, amplitude, b) for k, amplitude in a.amplitudes.items()})

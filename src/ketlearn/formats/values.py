"""The values that a program computes with while it is unrolled, and their arithmetic."""

import cmath
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ketlearn.circuit.expressions import OPERATORS, Angle, Expression, apply
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.outcomes import is_measured, lifted


class Qubit(NamedTuple):
    number: int


@dataclass(slots=True)
class Array:
    """A view of some of `store`, whose elements have the language's type `kind`."""

    kind: Any
    store: list[Any]
    positions: Sequence[int]

    @classmethod
    def of(cls, kind: Any, items: list[Any]) -> "Array":
        return cls(kind, items, range(len(items)))

    def __len__(self) -> int:
        return len(self.positions)

    def items(self) -> list[Any]:
        return [self.store[k] for k in self.positions]

    def position(self, index: int) -> int:
        if not 0 <= index < len(self.positions):
            raise KetlearnError(f"The index {index} is out of range for {len(self)} element(s).")
        return self.positions[index]

    def view(self, indices: Sequence[int]) -> "Array":
        return Array(self.kind, self.store, [self.position(index) for index in indices])


_DESCRIPTIONS: dict[type, str] = {
    bool: "a Boolean",
    int: "an integer",
    float: "a real number",
    complex: "a complex number",
    Expression: "a parameter, which has no value until the circuit runs",
    Qubit: "a qubit",
    Array: "an array",
    type(None): "nothing",
}


def mismatch(expected: str, value: Any) -> KetlearnError:
    if is_measured(value):
        return KetlearnError(
            f"Expected {expected} that is known in advance, but this depends on a measurement."
        )
    described = (_DESCRIPTIONS[kind] for kind in type(value).__mro__ if kind in _DESCRIPTIONS)
    found = next(described, f"a {type(value).__name__.lower()}")
    return KetlearnError(f"Expected {expected}, but found {found}.")


def as_int(value: Any) -> int:
    if not isinstance(value, int):
        raise mismatch("an integer", value)
    return int(value)


def as_subject(value: Any) -> Any:
    """What a switch looks at."""
    return value if is_measured(value) else as_int(value)


def as_bool(value: Any) -> bool:
    if not isinstance(value, (int, float)):
        raise mismatch("a condition", value)
    return bool(value)


def as_angle(value: Any) -> Angle:
    if isinstance(value, Expression):
        return value
    if not isinstance(value, (float, int)):
        raise mismatch("a real number", value)
    return float(value)


def as_qubits(value: Any) -> list[int]:
    """The numbers of one qubit or of an array of them."""
    items = value.items() if isinstance(value, Array) else [value]
    for item in items:
        if not isinstance(item, Qubit):
            raise mismatch("a qubit", item)
    return [item.number for item in items]


def leaves(value: Any) -> list[Any]:
    """The elements of an array at any depth, or else the value itself."""
    return [leaf for item in value.items() for leaf in leaves(item)] if isinstance(value, Array) else [value]


def truncated(value: Any) -> int:
    if not isinstance(value, (int, float)):
        raise mismatch("a number", value)
    return bounded(int(value))


def bounded(value: Any) -> Any:
    """A computed number, checked to be finite and, if whole, to fit in 64 bits."""
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise LimitError("An integer is past the limit of 64 bits.")
    elif not isinstance(value, Expression) and not cmath.isfinite(value):
        raise KetlearnError("The result is not a finite number.")
    return value


def whole_literal(digits: str) -> int:
    return bounded(int(digits.lstrip("0")[:21] or "0"))  # 21 digits are already too many


def span(start: int, stop: int, step: int) -> range:
    if not step:
        raise KetlearnError("A range cannot have a step of 0.")
    return range(start, stop, step)


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if not isinstance(b, Expression) and b == 0:
        raise ZeroDivisionError
    return a / b


def _remainder(a: Any, b: Any) -> Any:
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        if abs(a) > 1 and b > 64:
            raise OverflowError
        return int(a**b)
    return a**b


_WHOLE, _REAL = (int,), (int, float)
_NUMBER, _SYMBOLIC = (int, float, complex), (int, float, complex, Expression)
_BINARY: dict[str, tuple[Callable[[Any, Any], Any], tuple[type, ...]]] = {
    "+": (operator.add, _SYMBOLIC),
    "-": (operator.sub, _SYMBOLIC),
    "*": (operator.mul, _SYMBOLIC),
    "/": (_divide, _SYMBOLIC),
    "**": (_power, _SYMBOLIC),
    "%": (_remainder, _REAL),
    "<<": (lambda a, b: a << min(b, 65), _WHOLE),
    ">>": (operator.rshift, _WHOLE),
    "&": (operator.and_, _WHOLE),
    "|": (operator.or_, _WHOLE),
    "^": (operator.xor, _WHOLE),
    "<": (operator.lt, _REAL),
    "<=": (operator.le, _REAL),
    ">": (operator.gt, _REAL),
    ">=": (operator.ge, _REAL),
    "==": (operator.eq, _NUMBER),
    "!=": (operator.ne, _NUMBER),
}


def binary(sign: str, a: Any, b: Any) -> Any:
    """Between integers `/` rounds down and `**` is whole; `%` keeps the dividend's sign."""
    function, types = _BINARY[sign]
    if not (isinstance(a, types) and isinstance(b, types)):
        expected = "an integer" if types is _WHOLE else "a number"
        raise mismatch(f"{expected} beside {sign}", b if isinstance(a, types) else a)
    try:
        return bounded(function(a, b))
    except ZeroDivisionError:
        raise KetlearnError("Division by zero.") from None
    except OverflowError:
        raise LimitError(f"The result of {sign} is past the limit of 64 bits.") from None
    except TypeError:
        raise KetlearnError("A parameter cannot be combined with a complex number.") from None
    except KetlearnError:
        raise
    except ValueError:
        raise KetlearnError("A shift cannot be negative.") from None


def unary(sign: str, a: Any) -> Any:
    if sign in ("!", "not") or (sign == "~" and isinstance(a, bool)):
        return not as_bool(a)
    if sign == "~":
        return bounded(~as_int(a))
    if not isinstance(a, _SYMBOLIC):
        raise mismatch(f"a number after {sign}", a)
    return bounded(-a if sign == "-" else +a)


# The functions that an angle may use, under our names and other languages' names.
FUNCTIONS = {name: name for name, entry in OPERATORS.items() if not entry.sign} | {
    "abs": "absolute",
    "ln": "log",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
}
PI = {"pi": math.pi, "π": math.pi}


def require_count(name: str, arguments: Sequence[Any], count: int) -> Sequence[Any]:
    if len(arguments) != count:
        raise KetlearnError(f"{name} takes {count} argument(s), not {len(arguments)}.")
    return arguments


def call_function(name: str, arguments: Sequence[Any]) -> Any:
    if len(arguments) != 1:
        raise KetlearnError(f"{name} takes one argument, not {len(arguments)}.")
    return lifted(lambda value: bounded(apply(FUNCTIONS[name], as_angle(value))), *arguments)

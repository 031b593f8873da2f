"""OpenQASM's classical types, variables and built-in functions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ketlearn.circuit.conditions import Condition
from ketlearn.circuit.expressions import Expression
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats import values
from ketlearn.formats.languages.qasm import sized
from ketlearn.formats.languages.qasm.sized import SizedAngle, Whole
from ketlearn.formats.outcomes import Digits, Outcome, is_measured, lifted, number_of
from ketlearn.formats.values import Array, as_int, mismatch

CONSTANTS = values.PI | {"tau": math.tau, "τ": math.tau, "euler": math.e, "ℇ": math.e}
MOST_BITS = 100_000


class Type(NamedTuple):
    """A scalar type such as uint[8]. A bit with a size is a register, held as an Array of BIT."""

    name: str
    size: int | None = None


BIT, QUBIT = Type("bit"), Type("qubit")


class Duration:
    """A length of time, which changes nothing in a circuit and has no value here."""


class Pattern(Outcome):
    """An integer or an angle that measurements have filled. Its bits stay apart, so it may be wide."""

    def __init__(self, type_: Type, register: Array) -> None:
        super().__init__(lambda *given: convert(type_, Array.of(BIT, list(given))), *register.items())
        self.type_, self.digits = type_, Digits(register.items())

    def is_pattern(self, value: Any) -> bool:
        """Whether it equals this value just where its bits spell it."""
        width = (self.type_.size or 64) - (self.type_.name == "int")
        return (
            type(value) is int and self.type_.name != "angle" and value >= 0 and value.bit_length() <= width
        )


def is_bits(value: Any) -> bool:
    return isinstance(value, Array) and value.kind == BIT


def number(value: Any) -> Any:
    """A bit register as the integer that it holds; anything else as it is."""
    return number_of(value.items()) if is_bits(value) else value


def bits(value: Any, size: int) -> Array:
    if size > MOST_BITS:
        raise LimitError(f"A register may have {MOST_BITS:,} bits at most.")
    if isinstance(value, Pattern) and len(value.digits.bits) == size:
        value = value.digits
    if isinstance(value, Digits | Condition):
        known = value.bits if isinstance(value, Digits) else [value]
        return Array.of(BIT, [*known, *[False] * size][:size])
    if is_measured(value):
        whole = lifted(lambda each: number(bits(each, size)), value)
        return Array.of(BIT, [lifted(lambda each, k: bool(each >> k & 1), whole, k) for k in range(size)])
    if isinstance(value, SizedAngle):
        if value.size != size:
            raise KetlearnError(f"Expected {size} bit(s), but the angle has {value.size}.")
        value = value.pattern
    digits = format(as_int(value) % 2**size, f"0{size}b")
    return Array.of(BIT, [digit == "1" for digit in digits[::-1][:size]])


def convert(type_: Type, value: Any) -> Any:
    name, size = type_
    if name == "bit" and size is not None:
        if not is_bits(value):
            return bits(value, size)
        if len(value) != size:
            raise KetlearnError(f"Expected {size} bit(s), but found {len(value)}.")
        return Array.of(BIT, value.items())
    if name in ("duration", "stretch"):
        return Duration()
    given, value = value, number(value)
    if isinstance(value, Pattern) and value.type_ == type_:
        return value
    fits = is_bits(given) and is_measured(value) and len(given) <= (size or 64) <= 64
    if fits and (name in ("int", "uint") or type_ == ("angle", len(given))):
        return Pattern(type_, bits(value, size or 64))
    if name == "angle" and is_bits(given):
        value = lifted(SizedAngle, value, len(given))
    if is_measured(value):
        return lifted(partial(convert, type_), value)
    if name == "complex" and isinstance(value, complex):
        return complex(sized.real(value.real, size), sized.real(value.imag, size))
    if name in ("int", "uint"):
        whole, signed = values.truncated(value), name == "int"
        return sized.wrapped(whole, 64, signed) if size is None else Whole(whole, size, signed)
    real = values.as_angle(values.bounded(value) if isinstance(value, int) else value)
    if isinstance(real, Expression):
        return real
    return SizedAngle.nearest(value, size or 64) if name == "angle" else sized.real(real, size)


def _real(function: Callable[[float], Any]) -> Callable[[Any], float]:
    def call(value: Any) -> float:
        if not isinstance(value := number(value), (int, float)):
            raise mismatch("a number", value)
        return float(function(values.bounded(value)))

    return call


def _part(name: str) -> Callable[[Any], Any]:
    return lambda z: getattr(z if isinstance(z, complex) else _real(float)(z), name)


def _ones(value: Any) -> int:
    pattern = value.pattern if isinstance(value, (Whole, SizedAngle)) else as_int(number(value))
    return (pattern % 2**64 if pattern < 0 else pattern).bit_count()


def _rotated(register: Any, places: int) -> Any:
    if isinstance(register, (Whole, SizedAngle)):
        if isinstance(register, Whole) and register.size > 64:
            raise LimitError("A rotated integer may have 64 bits at most.")
        places, pattern = places % register.size, register.pattern
        return register.like(pattern << places | pattern >> register.size - places)
    if not is_bits(register):
        raise mismatch("a bit register, or a number with a size", register)
    items = register.items()
    return Array.of(BIT, [items[(k - places) % len(items)] for k in range(len(items))])


_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "floor": (1, _real(math.floor)),
    "ceiling": (1, _real(math.ceil)),
    "real": (1, _part("real")),
    "imag": (1, _part("imag")),
    "mod": (2, lambda a, b: sized.binary("%", number(a), number(b))),
    "pow": (2, lambda a, b: sized.binary("**", sized.plain(number(a)), sized.plain(number(b)))),
    "popcount": (1, _ones),
    "rotl": (2, lambda a, places: _rotated(a, as_int(places))),
    "rotr": (2, lambda a, places: _rotated(a, -as_int(places))),
}
FUNCTION_NAMES = {*_FUNCTIONS, *values.FUNCTIONS, "sizeof"}


def call_builtin(name: str, arguments: Sequence[Any]) -> Any:
    if name in values.FUNCTIONS:
        return values.call_function(name, arguments)
    if name not in _FUNCTIONS:
        raise KetlearnError(f"The function {name} is not defined.")
    count, function = _FUNCTIONS[name]
    first, *others = values.require_count(name, arguments, count)
    is_register = is_bits(first) and name in ("rotl", "rotr") and not is_measured(number(others[0]))
    return function(first, *map(number, others)) if is_register else lifted(function, *map(number, arguments))

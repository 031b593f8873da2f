"""Numbers that keep their declared width through arithmetic: int[n], uint[n], angle[n] and narrow floats.

Each is a Python number too, so code that only needs its value can ignore its width.
"""

import math
import operator
from typing import Any, Self

import numpy as np

from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats import values

MOST_ANGLE_BITS = 512
_WIDEST = 130  # no step from integers of 64 bits gets this far, and a result past 64 is refused
_UNSIZED = {int, float}
BITWISE, SHIFTS = ("&", "|", "^"), ("<<", ">>")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
ON_PATTERNS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ON_PATTERNS |= {"&": operator.and_, "|": operator.or_, "^": operator.xor}


def wrapped(value: int, size: int, signed: bool) -> int:
    modulus = 1 << min(size, _WIDEST)
    half = modulus >> 1 if signed else 0
    return values.bounded((value + half) % modulus - half)


class Whole(int):
    """An int[size] or a uint[size], which wraps in two's complement."""

    size: int
    signed: bool

    def __new__(cls, value: int, size: int, signed: bool) -> Self:
        self = super().__new__(cls, wrapped(value, size, signed))
        self.size, self.signed = size, signed
        return self

    @property
    def pattern(self) -> int:
        return values.bounded(int(self) % (1 << min(self.size, _WIDEST)))

    def like(self, pattern: int) -> "Whole":
        return Whole(pattern, self.size, self.signed)


class SizedAngle(float):
    """An angle[size]: `pattern` steps of a full turn over 2^size."""

    size: int
    pattern: int

    def __new__(cls, pattern: int, size: int) -> Self:
        pattern %= 1 << _angle_size(size)
        self = super().__new__(cls, math.ldexp(pattern, -size) * math.tau)
        self.size, self.pattern = size, pattern
        return self

    @classmethod
    def nearest(cls, value: float, size: int) -> "SizedAngle":
        """Ties go to the even pattern. A narrow float is measured against 2π in its own precision."""
        if isinstance(value, SizedAngle):
            whole, rest = divmod(value.pattern << _angle_size(size), 1 << value.size)
            return cls(whole + (2 * rest + whole % 2 > 1 << value.size), size)
        full = Narrow(math.tau, value.size) if isinstance(value, Narrow) else math.tau
        return cls(round(math.ldexp(math.fmod(value, full) / full, _angle_size(size))), size)

    def like(self, pattern: int) -> "SizedAngle":
        return SizedAngle(pattern, self.size)


def _angle_size(size: int) -> int:
    if size > MOST_ANGLE_BITS:
        raise LimitError(f"An angle may have {MOST_ANGLE_BITS} bits at most.")
    return size


class Narrow(float):
    """A float in half or single precision."""

    size: int

    def __new__(cls, value: float, size: int) -> Self:
        with np.errstate(over="ignore"):
            self = super().__new__(cls, (np.float16 if size <= 16 else np.float32)(float(value)))
        self.size = size
        return values.bounded(self)


def real(value: float, size: int | None) -> float:
    return float(value) if size is None or size > 32 else Narrow(value, size)


def plain(value: Any) -> Any:
    return int(value) if isinstance(value, Whole) else float(value) if isinstance(value, float) else value


def unary(sign: str, a: Any) -> Any:
    if isinstance(a, (Whole, SizedAngle)) and sign in ("-", "~"):
        count = a.pattern if isinstance(a, SizedAngle) else int(a)
        return a.like(-count if sign == "-" else ~count)
    return Narrow(-a, a.size) if isinstance(a, Narrow) and sign == "-" else values.unary(sign, plain(a))


def binary(sign: str, a: Any, b: Any) -> Any:
    """The result has the greater of the two types. Literals, and types without a size, are 64 bits wide."""
    if type(a) in _UNSIZED and type(b) in _UNSIZED and sign not in ("/", "**"):
        return values.binary(sign, a, b)
    if sign in SHIFTS and isinstance(a, (Whole, SizedAngle)) and isinstance(b, int):
        if isinstance(a, SizedAngle):
            return a.like(shifted(sign, a.pattern, b, a.size))
        return a.like(shifted(sign, int(a), b, 65))
    if isinstance(a, SizedAngle) or isinstance(b, SizedAngle):
        return _of_angles(sign, a, b)
    if isinstance(a, int) and isinstance(b, int):
        return _of_integers(sign, a, b)
    result = values.binary(sign, plain(a), plain(b))
    if isinstance(result, float) and (isinstance(a, Narrow) or isinstance(b, Narrow)):
        return real(result, max(getattr(each, "size", 64) for each in (a, b) if isinstance(each, float)))
    return result


def shifted(sign: str, pattern: int, places: int, most: int) -> int:
    if places < 0:
        raise KetlearnError("A shift cannot be negative.")
    return pattern << min(places, most) if sign == "<<" else pattern >> places


def _of_integers(sign: str, a: int, b: int) -> Any:
    kind = None if sign in SHIFTS else _common(sign, a, b)
    if kind is not None:
        a, b = int(kind.like(a)), int(b if sign == "**" else kind.like(b))
        if sign in ON_PATTERNS:
            return kind.like(ON_PATTERNS[sign](a, b))
        if sign == "**" and b >= 0 and kind.size <= 64:
            return kind.like(pow(a, b, 1 << kind.size))
    if sign == "**" and b < 0:
        return values.binary(sign, float(values.bounded(a)), int(b))
    if sign == "/":  # toward zero, as in C
        a -= values.binary("%", a, b)
    result = values.binary(sign, plain(a), plain(b))
    return result if kind is None or sign in _COMPARISONS else kind.like(result)


def _common(sign: str, a: int, b: int) -> Whole | None:
    """The operand whose type the result takes: the wider, and of two as wide, the unsigned."""
    if isinstance(a, Whole) and isinstance(b, Whole):
        return max(a, b, key=lambda each: (each.size, not each.signed))
    for one, other in (a, b), (b, a):
        if isinstance(one, Whole) and (one.size >= 64 or (sign in BITWISE and not abs(other) >> one.size)):
            return one  # a mask that fits leaves the width alone
    return None


def _of_angles(sign: str, a: Any, b: Any) -> Any:
    if sign in ("==", "!=") and isinstance(a, (int, float)) and isinstance(b, (int, float)):
        size = max(each.size for each in (a, b) if isinstance(each, SizedAngle))
        a, b = SizedAngle.nearest(a, size), SizedAngle.nearest(b, size)
    if isinstance(a, SizedAngle) and isinstance(b, SizedAngle):
        size = max(a.size, b.size)
        left, right = (each.pattern << size - each.size for each in (a, b))
        if sign in ("+", "-", *BITWISE):
            return SizedAngle(ON_PATTERNS[sign](left, right), size)
        if sign in _COMPARISONS:
            return values.binary(sign, left, right)
        if sign == "/":
            return Whole(values.binary("/", left, right), size, signed=False)
    elif sign == "*" and (isinstance(a, int) or isinstance(b, int)):
        return a.like(a.pattern * b) if isinstance(a, SizedAngle) else b.like(a * b.pattern)
    elif sign == "/" and isinstance(b, int) and b:
        return a.like(a.pattern // abs(b) * (1 if b > 0 else -1))
    return values.binary(sign, plain(a), plain(b))  # beside a real number, an angle is its radians

"""Complex entries of a matrix, such as `np.exp(1j * w)`, as pairs of real expressions."""

from __future__ import annotations

import numbers
from operator import attrgetter
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import Angle, Expression, apply


class Complex:
    def __init__(self, real: Angle, imag: Angle) -> None:
        self.real, self.imag = real, imag

    def __add__(self, other: Any) -> Complex:
        if not isinstance(other, _SCALARS):
            return NotImplemented
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Any) -> Complex:
        if not isinstance(other, _SCALARS):
            return NotImplemented
        real = _times(self.real, other.real) - _times(self.imag, other.imag)
        return Complex(real, _times(self.real, other.imag) + _times(self.imag, other.real))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Complex:
        return self * -1

    def __sub__(self, other: Any) -> Complex:
        return self + -other

    def __rsub__(self, other: Any) -> Complex:
        return -self + other

    def __truediv__(self, other: Any) -> Complex:
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> Complex:
        return self.conjugate() * other / (self * self.conjugate()).real

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def exp(self) -> Complex:
        return Complex(apply("cos", self.imag), apply("sin", self.imag)) * apply("exp", self.real)

    def __repr__(self) -> str:
        return f"{self.real} + 1j * ({self.imag})"


class SymbolArray(np.ndarray):
    """Symbols, and what NumPy makes of them. A plain array of objects gives itself as `real`, and 0 as `imag`."""

    real: Any = property(np.frompyfunc(attrgetter("real"), 1, 1))
    imag: Any = property(np.frompyfunc(attrgetter("imag"), 1, 1))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else _as_symbols(np.asarray(array))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _as_symbols(super().__array_function__(function, types, args, kwargs))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _as_symbols(value: Any) -> Any:
    return value.view(SymbolArray) if type(value) is np.ndarray and value.dtype == object else value


_SCALARS: Any = numbers.Complex, Expression, Complex


def _times(a: Angle, b: Angle) -> Angle:
    """A part that is 0 stays the number 0, so that real entries can be told from complex ones."""
    return 0.0 if any(not isinstance(part, Expression) and part == 0 for part in (a, b)) else a * b

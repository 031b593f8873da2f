"""An operator or a measurement as a form, which can be hashed, and its numbers.

The numbers stay as they came: NumPy's, an autodiff library's, or symbols. So one circuit serves a form
whatever they are.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import autoray
import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError

from ketlearn.circuit.complex import Complex
from ketlearn.circuit.expressions import Expression
from ketlearn.circuit.matrices import parts_of
from ketlearn.errors import KetlearnError

# PennyLane asks autoray which library a number belongs to. NumPy's functions work on symbols.
autoray.register_backend(Expression, "numpy")
autoray.register_backend(Complex, "numpy")


class UnsupportedError(KetlearnError, DeviceError):
    """An operator or a measurement that has no counterpart here."""


class Role(NamedTuple):
    """What one parameter is. `ndim` counts the axes of one row of it."""

    name: str
    ndim: int = 0
    steady: bool = False  # seldom changes, and makes a quicker circuit as a constant than as symbols
    is_complex: bool = False  # held as real and imaginary parts, on a last axis


ANGLE, FEATURES, BITS, AMPLITUDES = Role("angle"), Role("features", 1), Role("bits", 1), Role("amplitudes", 1)
COEFFICIENT, COEFFICIENTS = Role("coefficient", 0, True), Role("coefficients", 1, True)
GATE_MATRIX, HERMITIAN = Role("matrix", 2, True, True), Role("Hermitian matrix", 2, True, True)

# The numbers of some measured bits, and whether it holds for each string of them, the first as the high bit.
TruthTable: TypeAlias = tuple[tuple[int, ...], tuple[bool, ...]]


class Form(NamedTuple):
    """All of it but its numbers. `controls` pairs wires with the values that they must have."""

    kind: str
    wires: tuple[Hashable, ...] = ()
    roles: tuple[Role, ...] = ()
    setting: Any = None
    inverted: bool = False
    controls: tuple[tuple[Hashable, bool], ...] = ()
    conditions: tuple[TruthTable, ...] = ()


Part: TypeAlias = tuple[Form, tuple[Any, ...]]


def wires_of(forms: Iterable[Form]) -> list[Hashable]:
    """In order of first use."""
    return list({w: None for form in forms for w in (*(c for c, _ in form.controls), *form.wires)})


def wire_order(used: list[Hashable], read: Iterable[Hashable]) -> list[Hashable]:
    """As on `default.qubit`: by number where the wires are 0 to n - 1, and otherwise by first use."""
    every = dict.fromkeys([*used, *read])
    numbered = set(used) == set(range(len(used))) and every.keys() == set(range(len(every)))
    return list(range(len(every)) if numbered else every)


def is_symbolic(value: Any) -> bool:
    return isinstance(value, Expression | Complex) or (
        isinstance(value, np.ndarray) and value.dtype == object
    )


def is_traced(value: Any) -> bool:
    """Whether an autodiff library is following it, so that it cannot stand as a constant."""
    library = qml.math.get_interface(value)
    if library == "torch":
        import torch

        wrapped = torch._C._functorch.is_functorch_wrapped_tensor(value)  # torch has no public name for it
        return value.requires_grad or wrapped or torch.autograd.forward_ad.unpack_dual(value)[1] is not None
    if library == "jax":
        import jax

        return isinstance(value, jax.core.Tracer)
    return library == "autograd" and not isinstance(value, np.ndarray)


def as_numpy(value: Any) -> np.ndarray:
    if not hasattr(value, "detach"):
        return np.asarray(value)
    return (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)


def as_angles(value: Any, role: Role) -> np.ndarray:
    """A constant as an array of floats, or symbols as an array of real angles."""
    array = as_numpy(value)
    if array.dtype == object:
        pairs = np.array(parts_of(array, role.name), object).reshape(*array.shape, 2)
        pairs = pairs if any(isinstance(part, Expression) for part in pairs.flat) else pairs.astype(float)
    elif role.is_complex or array.dtype.kind == "c":
        pairs = np.array(array[..., None], complex, order="C").view(float)
    else:
        return array.astype(float)
    if role.is_complex:
        return pairs
    if not role.steady and any(
        isinstance(part, Expression) or abs(part) > 1e-12 for part in pairs[..., 1].flat
    ):
        raise UnsupportedError(f"An operator's {role.name} must be real here; only a matrix may be complex.")
    return pairs[..., 0]

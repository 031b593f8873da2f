"""Calling PennyLane's code with symbols in place of numbers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml

from ketlearn.circuit.complex import Complex
from ketlearn.circuit.expressions import OPERATORS, Expression
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.parts import is_symbolic

_patching = threading.RLock()
_NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "abs": "absolute", "neg": "negative"}


def _in_numpy(_: type, function: Any, __: Any, args: Any = (), kwargs: Any = None) -> Any:
    """torch's hook for the arguments of its functions. NumPy stands in for its elementwise ones."""
    name = _NUMPY_NAMES.get(function.__name__, function.__name__)
    if len(args) != 1 or kwargs or not (name in OPERATORS or name in ("square", "sigmoid")):
        return NotImplemented
    return 1 / (1 + np.exp(-args[0])) if name == "sigmoid" else getattr(np, name)(args[0])


class Symbols(np.ndarray):
    """An array of symbols that stands for a tensor."""

    __torch_function__: Any = classmethod(_in_numpy)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a tensor's repeat, std and var differ from NumPy's")

    repeat = std = var = _refuse

    def transpose(self, *axes: Any) -> Any:
        """Given two numbers, torch swaps those axes."""
        return self.swapaxes(*axes) if len(axes) == 2 else super().transpose(*axes)


Expression.__torch_function__ = classmethod(_in_numpy)  # type: ignore[attr-defined]


@contextmanager
def tracing() -> Iterator[None]:
    """Within it, operators take symbols, and whatever goes wrong is a `KetlearnError`.

    A few constructors test their numbers, with no switch to stop them. They are wrapped meanwhile, and the
    wrappers change nothing for numbers.
    """
    with _patching, ExitStack() as stack, qml.QueuingManager.stop_recording():
        for owner, name, wrapper in _WRAPPERS:
            original = vars(owner)[name]
            wrapped = wrapper(getattr(owner, name))
            setattr(owner, name, staticmethod(wrapped) if isinstance(original, staticmethod) else wrapped)
            stack.callback(partial(setattr, owner, name, original))
        try:
            yield
        except Exception as error:
            if isinstance(error, KetlearnError) and not isinstance(error, TypeError):
                raise
            raise KetlearnError(
                f"The circuit cannot be called with symbols ({type(error).__name__}: {error}). Its gates must not "
                "depend on the values of its arguments, and its angles may use only arithmetic and NumPy's functions."
            ) from error


def _symbols(value: Any) -> np.ndarray | None:
    if isinstance(value, list | tuple) and any(map(is_symbolic, value)):
        return np.array(value, object)
    return value if isinstance(value, np.ndarray) and is_symbolic(value) else None


def _amplitudes(checked: Callable[..., Any]) -> Callable[..., Any]:
    def preprocess(state: Any, wires: Any, pad_with: Any, normalize: bool, validate_norm: bool) -> Any:
        if (symbols := _symbols(state)) is None:
            return checked(state, wires, pad_with, normalize, validate_norm)
        missing = 0 if pad_with is None else max(2 ** len(qml.wires.Wires(wires)) - symbols.shape[-1], 0)
        padding = np.full((*symbols.shape[:-1], missing), pad_with, object)
        return checked(np.concatenate([symbols, padding], -1), wires, None, False, False)

    return preprocess


def _bits(checked: Callable[..., None]) -> Callable[..., None]:
    def initialise(op: Any, state: Any, wires: Any, id: Any = None) -> None:
        symbols = _symbols(state)
        checked(op, state if symbols is None else np.zeros(symbols.shape, int), wires, id)
        op.data = op.data if symbols is None else (symbols,)

    return initialise


def _abstract(is_abstract: Callable[..., bool]) -> Callable[..., bool]:
    """Most of PennyLane's tests of a value ask this first."""
    return lambda value, like=None: is_symbolic(value) or is_abstract(value, like=like)


def _dtype_name(named: Callable[[Any], str]) -> Callable[[Any], str]:
    """An operator asks this of its coefficient, to tell whether it is Hermitian."""
    names: dict[type, str] = {Expression: "float64", Complex: "complex128"}
    return lambda value: names.get(type(value)) or named(value)


_WRAPPERS: tuple[tuple[Any, str, Callable[[Any], Any]], ...] = (
    (qml.StatePrep, "_preprocess", _amplitudes),
    (qml.BasisState, "__init__", _bits),
    (qml.math, "is_abstract", _abstract),
    (qml.math, "get_dtype_name", _dtype_name),
    (
        qml.operation,
        "TensorLike",
        lambda kinds: kinds | Expression | Complex,
    ),  # what may multiply an operator
)

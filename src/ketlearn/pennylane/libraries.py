"""The few operations that the device needs of each autodiff library, without `qml.math`'s slow dispatch."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import autograd.numpy as anp
import numpy as np
import pennylane as qml
from autograd.tracer import isbox

from ketlearn.backends.function import Function
from ketlearn.errors import KetlearnError
from ketlearn.formats.pennylane.parts import as_numpy
from ketlearn.pennylane import autograd


class Library:
    """NumPy. Each other library overrides what it does differently."""

    rank = 0  # of the libraries that a circuit's numbers belong to, the highest runs it
    numpy: Any = np

    def stack(self, values: Sequence[Any], axis: int) -> Any:
        return np.array(values[0]) if len(values) == 1 else np.array(values).swapaxes(0, axis)

    def widened(self, array: Any) -> Any:
        """In the precision that `default.qubit` would give."""
        return array if array.dtype.char in "dD" else array * np.ones(())

    def is_complex(self, array: Any) -> bool:
        return bool(array.dtype.kind == "c")

    def real(self, array: Any) -> Any:
        if np.abs(array.imag).max(initial=0) > 1e-12:
            raise KetlearnError("A gate's angle is complex; angles must be real.")
        return array.real

    def adopt(self, array: np.ndarray, values: Iterable[Any]) -> Any:
        """A constant that can be joined with these values."""
        return array

    def spread(self, row: Any, rows: int) -> Any:
        return row * np.ones((rows, 1))

    def run(self, function: Function, inputs: Any, weights: Any) -> Any:
        return autograd.run(function, inputs, weights)

    def columns(self, outputs: Any) -> Sequence[Any]:
        return list(outputs.T)

    def result(self, outputs: Any) -> Any:
        return outputs

    def is_mapped(self, value: Any) -> bool:
        """Whether it stands for many rows, under `vmap`."""
        return False


class _Autograd(Library):
    rank, numpy = 1, anp

    def stack(self, values: Sequence[Any], axis: int) -> Any:
        is_array = len(values) == 1 and hasattr(values[0], "dtype")  # a box around a float has none
        return values[0] if is_array else autograd.stack(axis, *values)

    def real(self, array: Any) -> Any:
        return anp.real(array)

    def columns(self, outputs: Any) -> Sequence[Any]:
        return [outputs[..., k] for k in range(outputs.shape[-1])]

    def result(self, outputs: Any) -> Any:
        if isbox(outputs):
            return outputs
        tensor = np.asarray(outputs).view(qml.numpy.tensor)
        tensor.requires_grad = True
        return tensor


class _Torch(Library):
    rank = 2

    def __init__(self) -> None:
        self.numpy, self._run = import_module("torch"), import_module("ketlearn.torch").run

    def stack(self, values: Sequence[Any], axis: int) -> Any:
        return values[0] if len(values) == 1 else self.numpy.stack(values, axis)

    def widened(self, array: Any) -> Any:
        # The product resolves a lazy conjugate, whose imaginary part vmap cannot take.
        return array.cdouble() * 1 if array.is_complex() else array.double()

    def is_complex(self, array: Any) -> bool:
        return bool(array.is_complex())

    def real(self, array: Any) -> Any:
        return array.real

    def adopt(self, array: np.ndarray, values: Iterable[Any]) -> Any:
        devices = (value.device for value in values if isinstance(value, self.numpy.Tensor))
        return self.numpy.as_tensor(array, device=next(devices, None))

    def spread(self, row: Any, rows: int) -> Any:
        return row.expand(rows, -1)

    def run(self, function: Function, inputs: Any, weights: Any) -> Any:
        return self._run(function, inputs, weights)

    def columns(self, outputs: Any) -> Sequence[Any]:
        return [column.clone() for column in outputs.unbind(-1)]  # torch forbids `+=` on these views

    def is_mapped(self, value: Any) -> bool:
        functorch = self.numpy._C._functorch  # torch has no public names for these
        while functorch.is_functorch_wrapped_tensor(value):
            if functorch.is_batchedtensor(value):
                return True
            value = functorch.get_unwrapped(value)
        return False


class _Jax(_Torch):
    def __init__(self) -> None:
        self.numpy, self._run = import_module("jax.numpy"), import_module("ketlearn.jax").run
        self._tracer = import_module("jax.core").Tracer

    def widened(self, array: Any) -> Any:
        return array.astype(complex if self.is_complex(array) else float)

    is_complex, adopt, spread, columns = Library.is_complex, Library.adopt, Library.spread, _Autograd.columns

    def is_mapped(self, value: Any) -> bool:
        while isinstance(value, self._tracer):
            if getattr(value, "batch_dim", None) is not None:
                return True
            value = getattr(value, "primal", None)
        return False


NUMPY, AUTOGRAD = Library(), _Autograd()
_by_type: dict[type, Library] = {}


@cache
def library_named(interface: str) -> Library:
    if interface in ("torch", "jax", "jax-jit"):
        return (
            library_named("jax") if interface == "jax-jit" else _Torch() if interface == "torch" else _Jax()
        )
    return AUTOGRAD if interface == "autograd" else NUMPY


def library_of(value: Any) -> Library:
    if (library := _by_type.get(type(value))) is None:
        library = _by_type[type(value)] = library_named(qml.math.get_interface(value))
    return library


def on_host(value: Any) -> bool:
    """Whether NumPy can take it as it is."""
    return isinstance(value, np.ndarray) or library_of(value) is NUMPY


def detached(value: Any) -> Any:
    return value if on_host(value) else as_numpy(value)

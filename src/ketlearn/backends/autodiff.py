"""What torch and JAX need of a compiled function: values and gradients of every order, on stacked arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ketlearn.backends.derivatives import derived
from ketlearn.backends.function import WRT, Function
from ketlearn.backends.protocol import plan_on
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.readouts import State
from ketlearn.errors import KetlearnError
from ketlearn.simulate.request import Request
from ketlearn.transforms.quotients import QuotientTangent, tangent_of
from ketlearn.transforms.tangents import Tangent

WRT_NAMES = {flags: name for name, flags in WRT.items()}

Shape = tuple[int, ...]


def wanted(inputs: Any, weights: Any) -> int:
    """ON_INPUTS, ON_WEIGHTS, both or neither, from a flag for each."""
    return ON_INPUTS * bool(inputs) | ON_WEIGHTS * bool(weights)


def check_inputs(function: Function, shape: Shape) -> None:
    if shape[-1:] != (function.circuit.n_inputs,):
        raise KetlearnError(
            f"The circuit takes {function.circuit.n_inputs} features on the last axis of its inputs, "
            f"but their shape is {tuple(shape)}."
        )


def stacked_shapes(function: Function, inputs: Shape, weights: Shape, per_row: bool) -> tuple[Shape, Shape]:
    """Check the shapes of a user's arrays. Return the shapes that a `Derivative` takes them in."""
    check_inputs(function, inputs)
    circuit, rank = function.circuit, len(inputs) - 1
    leading = tuple(inputs[:-1]) if per_row else ()
    if tuple(weights) not in (leading + circuit.weight_shape, (*leading, circuit.n_weights)):
        raise KetlearnError(
            f"The circuit takes {circuit.n_weights} weights{' a row' if per_row else ''}, of shape "
            f"{leading + circuit.weight_shape}, but their shape is {tuple(weights)}."
        )
    return tuple(inputs), (*(leading or (1,) * rank), circuit.n_weights)


@dataclass(frozen=True)
class Derivative:
    """A compiled function, differentiated along each of `directions` as `Tangent` describes.

    Inputs are `(..., features)` and weights `(..., weights)`, with equally many leading axes, which
    broadcast. Outputs are `(..., columns)`. Everything is in double precision.
    """

    function: Function
    directions: tuple[int, ...] = ()

    @property
    def columns(self) -> int:
        return math.prod(self.function.output_shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(complex if isinstance(self.function.readout, State) else float)

    def along(self, wrt: int) -> Derivative:
        """The next derivative, whose inputs are these followed by the direction."""
        return Derivative(self.function, (*self.directions, wrt))

    def values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        leading, rows, sets = _as_rows(inputs, weights)
        if not len(rows):
            outputs = np.zeros(0)
        elif self.directions:
            outputs = self._tangent().values(rows, sets)
        else:
            outputs = self.function(rows, sets, per_row=sets.ndim == 2)
        return outputs.astype(self.dtype, copy=False).reshape(*leading, self.columns)

    def gradients(
        self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cotangent carried back, in arrays shaped like `inputs` and `weights`; zero outside `wrt`."""
        leading, rows, sets = _as_rows(inputs, weights)
        by_inputs, by_weights = np.zeros(inputs.shape, rows.dtype), np.zeros(weights.shape)
        if not len(rows):
            return by_inputs, by_weights
        parts: Any
        if self.directions:
            parts = self._tangent().gradients(rows, sets, cotangent.reshape(len(rows), self.columns), wrt)
        else:
            outputs, pull = self.function.vjp(rows, sets, wrt=WRT_NAMES[wrt], per_row=sets.ndim == 2)
            parts = pull(cotangent.reshape(outputs.shape))
        if wrt & ON_INPUTS:
            by_inputs += _summed(parts[0].reshape(*leading, inputs.shape[-1]), inputs.shape)
        if wrt & ON_WEIGHTS:
            spread = leading if sets.ndim == 2 else weights.shape[:-1]
            by_weights += _summed(parts[1].reshape(*spread, weights.shape[-1]), weights.shape)
        return by_inputs, by_weights

    def _tangent(self) -> Tangent | QuotientTangent:
        f = self.function
        if not f.backend.exact:
            raise KetlearnError(
                "Second and forward-mode derivatives need the exact simulator, without shots or noise."
            )
        return derived(
            f,
            self.directions,
            lambda: tangent_of(Request(f.circuit, f.readout), plan_on(f.backend), self.directions),
        )


def _as_rows(inputs: np.ndarray, weights: np.ndarray) -> tuple[Shape, np.ndarray, np.ndarray]:
    """The common leading shape, the inputs as rows, and the weights flat if shared, or else as rows."""
    leading = np.broadcast_shapes(inputs.shape[:-1], weights.shape[:-1])

    def rows(array: np.ndarray) -> np.ndarray:
        spread = np.broadcast_to(array, (*leading, array.shape[-1]))
        return spread.reshape(math.prod(leading), array.shape[-1]).astype(np.result_type(array, float))

    shared = math.prod(weights.shape[:-1]) == 1
    return (
        leading,
        rows(inputs),
        weights.ravel().astype(np.result_type(weights, float)) if shared else rows(weights),
    )


def _summed(gradient: np.ndarray, shape: Shape) -> np.ndarray:
    return gradient.sum(tuple(k for k, n in enumerate(shape) if n != gradient.shape[k]), keepdims=True)

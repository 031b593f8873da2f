"""What torch and JAX need of a compiled function: values and gradients of every order, on stacked arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ketlearn.backends.derivatives import derived
from ketlearn.backends.function import WRT, Function, Gradients
from ketlearn.backends.protocol import plan_on
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.errors import KetlearnError
from ketlearn.runtime.threads import for_each
from ketlearn.simulate.runner import Runner
from ketlearn.transforms.product_rule import AnyTangent, tangent_for

WRT_NAMES = {flags: name for name, flags in WRT.items()}

LEAST_SET_ROWS = 8  # fewer would leave SIMD lanes idle, unless the state is large
LARGE_STATE_BYTES, MOST_THREADED_BYTES, MOST_KEPT_BYTES = 2**17, 2**22, 2**30
WEIGHTS_PER_CALL = 3000  # giving rows this many weights of their own takes as long as a call from Python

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


def rows_without_inputs(function: Function, weights: Shape, per_row: bool) -> Shape:
    """The leading axes of a call that has only weights."""
    declared = function.circuit.weight_shape
    rank = len(declared) if tuple(weights[len(weights) - len(declared) :]) == declared else 1
    return tuple(weights[: len(weights) - rank]) if per_row else ()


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


class Sets:
    """The rows of stacked arrays, as `count` calls of `rows` rows.

    Each set of weights has its own call where that is quicker, and otherwise one call has `per_row` weights.
    `call_cost` is that of one more call, measured as `WEIGHTS_PER_CALL` is.
    """

    def __init__(self, runner: Runner, inputs: Shape, weights: Shape, call_cost: float) -> None:
        self.leading = np.broadcast_shapes(inputs[:-1], weights[:-1])
        self.count, total = math.prod(weights[:-1]), math.prod(self.leading)
        self.rows = total // max(self.count, 1)
        self.per_row = self.count != 1 and not _pays_apart(runner, self.rows, weights[-1], call_cost)
        if self.per_row:
            self.count, self.rows = 1, total
        first = [k for k, size in enumerate(weights[:-1]) if size != 1 and not self.per_row]
        self._axes = first + [k for k in range(len(weights)) if k not in first]

    def split(self, array: np.ndarray) -> np.ndarray:
        """An array that broadcasts to the leading axes, as `(count, rows, numbers)`."""
        if array.shape[:-1] != self.leading:
            array = np.broadcast_to(array, (*self.leading, array.shape[-1]))
        return array.transpose(self._axes).reshape(self.count, self.rows, array.shape[-1])

    def split_weights(self, weights: np.ndarray) -> np.ndarray:
        return self.split(weights) if self.per_row else weights.reshape(self.count, weights.shape[-1])

    def joined(self, parts: Any, shape: Shape) -> np.ndarray:
        """The transpose of `split` for an array of this shape: rows that it repeated are summed."""
        full = (*self.leading, shape[-1])
        array = np.array(parts).reshape([full[k] for k in self._axes]).transpose(np.argsort(self._axes))
        repeated = tuple(k for k, n in enumerate(shape) if n != full[k])
        return np.ascontiguousarray(array.sum(repeated, keepdims=True) if repeated else array)


def _pays_apart(runner: Runner, rows: int, weights: int, call_cost: float) -> bool:
    """Rows that share weights share their sines and tables of phases. A device wants all its work at once."""
    if runner.shots is not None or runner.takes_tensors or runner.circuits_per_row(0):
        return False
    fills_lanes = rows >= (2 if runner.state_bytes > LARGE_STATE_BYTES else LEAST_SET_ROWS)
    return fills_lanes and rows * weights * (1 + runner.state_bytes // 2048) >= call_cost


@dataclass(eq=False)
class Derivative:
    """A compiled function, differentiated along each of `directions` as `Tangent` describes.

    Inputs are `(..., features)` and weights `(..., weights)`, with equally many leading axes, which
    broadcast. Outputs are `(..., columns)`. Everything is in double precision.

    If gradients by `expected` will follow, `values` keeps its pullback, which spares them a forward pass.
    """

    function: Function
    directions: tuple[int, ...] = ()
    expected: int = 0
    _kept: _Call | None = field(default=None, init=False, repr=False)

    @property
    def columns(self) -> int:
        return math.prod(self.function.output_shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.function.dtype)

    def along(self, wrt: int) -> Derivative:
        """The next derivative, whose inputs are these followed by the direction."""
        return Derivative(self.function, (*self.directions, wrt))

    def values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        call = _Call(self, inputs, weights, self.expected)
        outputs = call.values()
        self._kept = call if self.expected else None
        return outputs.astype(self.dtype, copy=False)

    def gradients(
        self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cotangent carried back, in arrays shaped like `inputs` and `weights`; zero outside `wrt`."""
        call, self._kept = self._kept, None
        if not (call and call.is_of(inputs, weights, wrt)):
            call = _Call(self, inputs, weights, wrt)
        return call.gradients(cotangent)

    def _tangent(self) -> AnyTangent:
        f = self.function
        if not f.backend.exact:
            raise KetlearnError(
                "Second and forward-mode derivatives need the exact simulator, without shots or noise."
            )
        return derived(
            f,
            self.directions,
            lambda: tangent_for(f.circuit, f.readout, plan_on(f.backend), self.directions),
        )


class _Call:
    """A `Derivative` on some arrays: their sets, and the pullbacks that have not been used yet."""

    def __init__(self, derivative: Derivative, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> None:
        self.function, self.columns, self.wrt = derivative.function, derivative.columns, wrt
        self.tangent = derivative._tangent() if derivative.directions else None
        self.inputs, self.weights = _double(inputs), _double(weights)
        call_cost = math.inf if self.tangent else WEIGHTS_PER_CALL
        self.sets = Sets(self.function.runner, inputs.shape, weights.shape, call_cost)
        self.rows, self.flat = self.sets.split(self.inputs), self.sets.split_weights(self.weights)
        self.pulls: dict[int, Callable[[np.ndarray], Gradients]] = {}

    def is_of(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> bool:
        return (
            wrt == self.wrt and np.array_equal(inputs, self.inputs) and np.array_equal(weights, self.weights)
        )

    def values(self) -> np.ndarray:
        sets = self.sets
        fits = (sets.count - 1) * sets.rows * self.function.runner.state_bytes < MOST_KEPT_BYTES
        outputs = self._each_set(partial(self._forward, self.wrt if fits else 0))
        return sets.joined(outputs, (*sets.leading, self.columns))

    def gradients(self, cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sets, by_inputs, by_weights = self.sets, np.zeros_like(self.inputs), np.zeros(self.weights.shape)
        parts = self._each_set(partial(self._backward, sets.split(_double(cotangent))))
        if parts and self.wrt & ON_INPUTS:
            by_inputs[...] = sets.joined([part[0] for part in parts], by_inputs.shape)
        if parts and self.wrt & ON_WEIGHTS:
            each, shape = [part[1] for part in parts], by_weights.shape
            by_weights = sets.joined(each, shape) if sets.per_row else np.array(each).reshape(shape)
        return by_inputs, by_weights

    def _each_set(self, task: Callable[[int], Any]) -> list[Any]:
        numbers = range(self.sets.count if self.sets.rows else 0)
        if len(numbers) < 2 or not 0 < self.function.runner.state_bytes <= MOST_THREADED_BYTES:
            return list(map(task, numbers))
        results = dict.fromkeys(numbers)
        for_each(lambda k: results.update({k: task(k)}), numbers)
        return list(results.values())

    def _forward(self, wrt: int, k: int) -> np.ndarray:
        rows, flat, per_row = self.rows[k], self.flat[k], self.sets.per_row
        if self.tangent:
            return self.tangent.values(rows, flat)
        if not wrt:
            return self.function(rows, flat, per_row=per_row)
        outputs, self.pulls[k] = self.function.vjp(rows, flat, wrt=WRT_NAMES[wrt], per_row=per_row)
        return outputs

    def _backward(self, cotangent: np.ndarray, k: int) -> Gradients:
        if self.tangent:
            return self.tangent.gradients(self.rows[k], self.flat[k], cotangent[k], self.wrt)
        if k not in self.pulls:
            self._forward(self.wrt, k)
        return self.pulls.pop(k)(cotangent[k].reshape(self.sets.rows, *self.function.output_shape))


def _double(array: np.ndarray) -> np.ndarray:
    """A copy, since a framework may reuse its memory while a pullback or a back end still holds it."""
    return np.array(array, complex if array.dtype.kind == "c" else float, order="C")

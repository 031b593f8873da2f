"""A compiled function on NumPy's arrays, and as an Autograd primitive that is differentiable to any order."""

from cmath import isfinite
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp_argnum, defvjp_argnums, primitive
from autograd.tracer import isbox

from ketlearn.backends.autodiff import Derivative, wanted
from ketlearn.backends.function import Function
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.runner import Pull


def run(function: Function, inputs: Any, weights: Any) -> Any:
    """Inputs are one row or `(rows, features)`, and weights have any shape; both are in double precision.

    A loop over rows calls this for each, so it is one node of Autograd's graph and goes straight to the runner.
    """
    if wrt := wanted(isbox(inputs), isbox(weights)):
        return _outputs(_Call(function, wrt), inputs, weights)
    return _shaped(function, function.runner.forward(*_arguments(function, inputs, weights)), inputs)


def _arguments(function: Function, inputs: Any, weights: Any) -> tuple[np.ndarray, np.ndarray]:
    """Copies, since a pullback holds them."""
    rows, flat = np.array(inputs, order="C", ndmin=2), np.array(weights).ravel()
    is_small = isfinite(np.vdot(rows, rows) + np.vdot(flat, flat))  # the quickest test
    if not (is_small or (np.isfinite(rows).all() and np.isfinite(flat).all())):
        raise KetlearnError("A gate's parameter is NaN or infinite.")
    if len(rows) > 1:
        require(8 * len(rows) * prod(function.output_shape), "The output for these rows")
    return rows, flat


def _shaped(function: Function, outputs: np.ndarray, inputs: Any) -> Any:
    return outputs.astype(function.dtype, copy=False).reshape(inputs.shape[:-1] + function.output_shape)[()]


class _Call:
    __slots__ = ("function", "pull", "wrt")
    pull: Pull

    def __init__(self, function: Function, wrt: int) -> None:
        self.function, self.wrt = function, wrt


@primitive
def _outputs(call: _Call, inputs: Any, weights: Any) -> Any:
    outputs, call.pull = call.function.runner.vjp(*_arguments(call.function, inputs, weights), call.wrt)
    return _shaped(call.function, outputs, inputs)


def _pullback(positions: Sequence[int], outputs: Any, arguments: Any, _: Any) -> Callable[[Any], list[Any]]:
    """An argument's position is also its flag: ON_INPUTS or ON_WEIGHTS."""
    call, inputs, weights = arguments
    rows = len(inputs) if inputs.ndim == 2 else 1

    def pull(cotangent: Any) -> list[Any]:
        if isbox(cotangent) or isbox(outputs):
            stacked = [
                anp.reshape(array, (n, array.size // n)) for array, n in ((inputs, rows), (weights, 1))
            ]
            stacked.append(anp.reshape(cotangent, (rows, -1)))
            gradients = {wrt - 1: _gradient(Derivative(call.function), wrt, *stacked) for wrt in positions}
            return [anp.reshape(gradients[k - 1], arguments[k].shape) for k in positions]
        # Autograd's complex cotangents are the conjugates of the engine's.
        pulled = call.pull(np.array(cotangent, call.function.dtype, order="C").conj().reshape(rows, -1))
        return [pulled[k - 1].conj().reshape(arguments[k].shape) for k in positions]

    return pull


@primitive
def _values(derivative: Derivative, inputs: Any, weights: Any) -> np.ndarray:
    return derivative.values(np.asarray(inputs), np.asarray(weights))


@primitive
def _gradient(derivative: Derivative, wrt: int, inputs: Any, weights: Any, cotangent: Any) -> np.ndarray:
    arrays = np.asarray(inputs), np.asarray(weights), np.asarray(cotangent).conj()
    return derivative.gradients(*arrays, wrt)[wrt == ON_WEIGHTS].conj()


def _curvature(position: int, _: Any, arguments: Any, __: Any) -> Callable[[Any], Any]:
    """A gradient's product with a direction is the cotangent's product with the derivative along it."""
    derivative, wrt, inputs, weights, cotangent = arguments

    def pull(direction: Any) -> Any:
        following = derivative.along(wrt)
        extended = anp.concatenate([inputs, direction * np.ones((len(inputs), 1))], axis=1)
        if position == 2:
            return _gradient(following, ON_INPUTS, extended, weights, cotangent)[:, : inputs.shape[1]]
        if position == 3:
            return _gradient(following, ON_WEIGHTS, extended, weights, cotangent)
        values = _values(following, extended, weights)
        return values if anp.iscomplexobj(cotangent) else anp.real(values)

    return pull


@primitive
def stack(axis: int, *values: Any) -> np.ndarray:
    """On axis 0 or 1, as one node however many there are."""
    return np.array(values).swapaxes(0, axis)


defvjp_argnums(_outputs, _pullback)
defvjp_argnum(_values, lambda k, _, args, __: lambda cotangent: _gradient(args[0], k, *args[1:], cotangent))
defvjp_argnum(_gradient, _curvature)
defvjp_argnums(
    stack, lambda positions, _, args, __: lambda g: [g[:, k - 1] if args[0] else g[k - 1] for k in positions]
)

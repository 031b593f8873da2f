"""The custom operators that stand for a circuit and its gradient in a graph of `torch.compile`.

They take stacked tensors, as a `Derivative` does. Only tracing imports this, so eager programs never pay for it.
"""

import ctypes
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ketlearn.backends.autodiff import Derivative
from ketlearn.backends.function import Function
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.runtime.tensors import as_array, as_tensor
from ketlearn.torch.cuda import on_device
from ketlearn.torch.handles import FUNCTIONS
from ketlearn.torch.transforms import Gradients, in_double

_Pull = Callable[[Tensor], Any]
_pullbacks: dict[int, _Pull] = {}
_tickets = itertools.count(1)


@torch.compiler.assume_constant_result
def registered(address: int) -> int:
    """Enter the function being traced in `FUNCTIONS`, by its `id`: older tracers pass only constants here."""
    FUNCTIONS[address] = ctypes.cast(address, ctypes.py_object).value
    return address


@torch.library.custom_op("ketlearn::values", mutates_args=())
def values(
    number: Tensor, inputs: Tensor, weights: Tensor, columns: int, dtype: torch.dtype, wrt: int
) -> tuple[Tensor, Tensor]:
    """The outputs, and a ticket. While its memory lives, so do the function and the pullback by `wrt`."""
    function, ticket = FUNCTIONS[int(number)], np.array([key := next(_tickets)], np.int64)
    outputs, _pullbacks[key] = _vjp(function, inputs, weights, wrt)
    weakref.finalize(ticket, lambda _: _pullbacks.pop(key, None), function)
    result = inputs.new_empty((*inputs.shape[:-1], columns), dtype=dtype)
    return result.copy_(outputs.reshape(result.shape)), torch.from_numpy(ticket)


@torch.library.custom_op("ketlearn::gradients", mutates_args=())
def gradients(
    number: Tensor, inputs: Tensor, weights: Tensor, ticket: Tensor, cotangent: Tensor, wrt: int
) -> tuple[Tensor, Tensor]:
    """The cotangent carried back to the inputs and the weights. A gradient outside `wrt` is empty."""
    pull = _pullbacks.pop(int(ticket), None) or _vjp(FUNCTIONS[int(number)], inputs, weights, wrt)[1]
    results = _unfilled(inputs, weights, wrt)
    for result, gradient in zip(results, pull(cotangent), strict=True):
        if result.numel():
            result.copy_(gradient.reshape(result.shape))
    return results


@values.register_fake
def _(number: Tensor, inputs: Tensor, weights: Tensor, columns: int, dtype: torch.dtype, wrt: int) -> Any:
    return inputs.new_empty((*inputs.shape[:-1], columns), dtype=dtype), number.new_empty(1)


@gradients.register_fake
def _(number: Tensor, inputs: Tensor, weights: Tensor, ticket: Tensor, cotangent: Tensor, wrt: int) -> Any:
    return _unfilled(inputs, weights, wrt)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.wrt = inputs[-1]
    ctx.save_for_backward(*inputs[:3], output[1])


def _backward(ctx: Any, cotangent: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    number, inputs, weights, _ = saved = ctx.saved_tensors
    if torch.is_grad_enabled():  # for a second derivative, which only some of torch's compilers allow
        derivative = Derivative(FUNCTIONS[int(number)])
        both = Gradients.apply(derivative, ctx.wrt, *map(in_double, (inputs, weights, cotangent)))
        found = both[0].to(inputs), both[1].to(weights)
    else:
        found = gradients(*saved, cotangent, ctx.wrt)
    return None, *(found[k] if ctx.wrt >> k & 1 else None for k in range(2)), None, None, None


values.register_autograd(_backward, setup_context=_setup)


def _vjp(function: Function, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, _Pull]:
    function = on_device(function, weights.device) if weights.is_cuda else function
    if function.runner.takes_tensors and weights.shape[:-1].numel() == 1:
        rows = inputs.reshape(inputs.shape[:-1].numel(), inputs.shape[-1])
        outputs, pull = function.runner.on_tensors(rows, weights.reshape(-1), wrt)
        return outputs, lambda cotangent: pull(cotangent.reshape(outputs.shape))
    derivative, arrays = Derivative(function, expected=wrt), (as_array(inputs), as_array(weights))
    outputs = as_tensor(derivative.values(*arrays))
    return outputs, lambda cotangent: map(as_tensor, derivative.gradients(*arrays, as_array(cotangent), wrt))


def _unfilled(inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, Tensor]:
    """Room for the gradients. A compiled graph counts on plain strides, and may write over the memory."""
    by_inputs = inputs.new_empty(inputs.shape if wrt & ON_INPUTS else 0)
    return by_inputs, weights.new_empty(weights.shape if wrt & ON_WEIGHTS else 0)

"""Two operations whose derivatives, in both modes, and batching rules are written with each other.

They take a `Derivative` and its stacked tensors, in double precision on the CPU. Differentiating either
gives the same two on the next `Derivative`, so every order is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual

from ketlearn.backends.autodiff import Derivative, wanted
from ketlearn.circuit.expressions import ON_WEIGHTS


def in_double(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.complex128 if tensor.is_complex() else torch.float64)


def values(derivative: Derivative, inputs: Tensor, weights: Tensor) -> Tensor:
    """`Values`, told what will be differentiated. Within `vmap` that shows only once the batch is unwrapped."""
    if torch.is_grad_enabled():
        derivative.expected |= wanted(inputs.requires_grad, weights.requires_grad)
    return Values.apply(derivative, inputs, weights)


def member_by_member(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For `is_grads_batched=True`, whose older kind of batch has no rules for us to give, and no public names."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor

    @wraps(backward)
    def looped(ctx: Any, *cotangents: Tensor | None) -> Any:
        stacks = {
            k: torch._remove_batch_dim(each, 1, 0, 0)
            for k, each in enumerate(cotangents)
            if each is not None and is_batched(each)
        }
        if not stacks:
            return backward(ctx, *cotangents)
        results = [
            backward(ctx, *(stacks[k][n] if k in stacks else each for k, each in enumerate(cotangents)))
            for n in range(len(next(iter(stacks.values()))))
        ]
        return tuple(
            None if parts[0] is None else torch._add_batch_dim(torch.stack(parts), 0, 1)
            for parts in zip(*results, strict=True)
        )

    return looped


class Values(torch.autograd.Function):
    """The output of a `Derivative`."""

    @staticmethod
    def forward(derivative: Derivative, inputs: Tensor, weights: Tensor) -> Tensor:
        return _on_arrays(derivative.values, inputs, weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.derivative = inputs[0]
        _keep(ctx, inputs[1:])

    @staticmethod
    @member_by_member
    def backward(ctx: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[1:]
        if cotangent is None:
            return None, None, None
        gradients = Gradients.apply(ctx.derivative, wanted(*needs), *ctx.saved_tensors, cotangent)
        return None, *_where(needs, gradients)

    @staticmethod
    def jvp(ctx: Any, _: None, *direction: Tensor | None) -> Tensor:
        with _outer_tangents(ctx) as (inputs, weights):
            return Values.apply(*_along(ctx.derivative, inputs, weights, *direction), weights)

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], derivative: Derivative, *tensors: Tensor
    ) -> tuple[Tensor, int]:
        return values(derivative, *map(_batch_first, tensors, axes[1:])), 0


class Gradients(torch.autograd.Function):
    """A cotangent of `Values` carried back to the inputs and weights; zero outside `wrt`."""

    @staticmethod
    def forward(
        derivative: Derivative, wrt: int, inputs: Tensor, weights: Tensor, cotangent: Tensor
    ) -> tuple[Tensor, Tensor]:
        return _on_arrays(partial(derivative.gradients, wrt=wrt), inputs, weights, cotangent)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.derivative, ctx.wrt = inputs[:2]
        _keep(ctx, inputs[2:])

    @staticmethod
    @member_by_member
    def backward(ctx: Any, *direction: Tensor | None) -> tuple[Tensor | None, ...]:
        """The gradients' product with a direction is the cotangent's product with the derivative along it."""
        inputs, weights, cotangent = ctx.saved_tensors
        needs, results = ctx.needs_input_grad[2:], [None, None, None]
        if any(part is not None for part in direction):
            following, extended = _along(ctx.derivative, inputs, weights, *direction)
            if wrt := wanted(*needs[:2]):
                results[:2] = _curvature(following, wrt, inputs, extended, weights, cotangent)
            if needs[2]:
                results[2] = Values.apply(following, extended, weights)
        return None, None, *_where(needs, results)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        *direction, change = tangents[2:]
        parts = []
        with _outer_tangents(ctx) as (inputs, weights, cotangent):
            if any(part is not None for part in direction):
                following, extended = _along(ctx.derivative, inputs, weights, *direction)
                parts.append(_curvature(following, ctx.wrt, inputs, extended, weights, cotangent))
            if change is not None:
                parts.append(Gradients.apply(ctx.derivative, ctx.wrt, inputs, weights, change))
            return tuple(sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], derivative: Derivative, wrt: int, *tensors: Tensor
    ) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
        def spread(tensor: Tensor) -> Tensor:
            return tensor.expand(info.batch_size, *tensor.shape[1:])

        inputs, weights, cotangent = map(_batch_first, tensors, axes[2:])
        # Each member of the batch has its own gradient, even by a tensor that they all share.
        weights = spread(weights) if wrt & ON_WEIGHTS else weights
        by_inputs, by_weights = Gradients.apply(derivative, wrt, spread(inputs), weights, spread(cotangent))
        return (by_inputs, spread(by_weights)), (0, 0)


def _on_arrays(work: Callable[..., Any], *tensors: Tensor) -> Any:
    if torch.compiler.is_dynamo_compiling():  # it would trace the engine's NumPy
        return torch.compiler.disable(_on_arrays)(work, *tensors)
    results = work(*(tensor.numpy(force=True) for tensor in tensors))
    return tuple(map(torch.from_numpy, results)) if isinstance(results, tuple) else torch.from_numpy(results)


def _keep(ctx: Any, tensors: tuple[Tensor, ...]) -> None:
    # An absent cotangent then arrives as None, and no runs are spent on a direction of zeros.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


@contextmanager
def _outer_tangents(ctx: Any) -> Iterator[list[Tensor]]:
    """The saved tensors without this level's tangents, with forward mode on for the levels around it.

    torch turns it off while a `jvp` rule runs, so that `jacfwd(jacfwd(f))` would lose terms in silence.
    """
    with _set_fwd_grad_enabled(True):
        yield [unpack_dual(tensor).primal for tensor in ctx.saved_tensors]


def _where(needs: tuple[bool, ...], gradients: Any) -> list[Tensor | None]:
    return [gradient if needed else None for needed, gradient in zip(needs, gradients, strict=True)]


def _batch_first(tensor: Tensor, axis: int | None) -> Tensor:
    return tensor.unsqueeze(0) if axis is None else tensor.movedim(axis, 0)


def _along(
    derivative: Derivative, inputs: Tensor, weights: Tensor, *direction: Tensor | None
) -> tuple[Derivative, Tensor]:
    """The next derivative, and its inputs."""
    leading = torch.broadcast_shapes(inputs.shape[:-1], weights.shape[:-1])
    parts = [part.expand(*leading, -1) for part in (inputs, *direction) if part is not None]
    return derivative.along(wanted(*(part is not None for part in direction))), torch.cat(parts, -1)


def _curvature(
    following: Derivative, wrt: int, inputs: Tensor, extended: Tensor, weights: Tensor, cotangent: Tensor
) -> tuple[Any, Any]:
    """The Hessian's product with the direction that `extended` holds."""
    by_extended, by_weights = Gradients.apply(following, wrt, extended, weights, cotangent)
    return by_extended[..., : inputs.shape[-1]].sum_to_size(inputs.shape), by_weights

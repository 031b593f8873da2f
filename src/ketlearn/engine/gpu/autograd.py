"""Gradients of the small steps around the kernels, which are plain torch operations."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def differentiated(
    function: Callable[..., Tensor], arguments: Sequence[Tensor], cotangent: Tensor
) -> tuple[Tensor, ...]:
    """The cotangent of `function(*arguments)` carried back to each argument, in any of torch's grad modes."""
    # A recording must not wait for torch's own thread, which may be waiting for the recording.
    with torch.inference_mode(False), torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        leaves = [argument.detach().clone().requires_grad_() for argument in arguments]
        return torch.autograd.grad(function(*leaves), leaves, cotangent, materialize_grads=True)

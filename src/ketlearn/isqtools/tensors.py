"""A program on torch tensors.

Models written for isqtools call it once for each step under `torch.vmap`, where torch's dispatch to a
custom batching rule takes longer than a small circuit. So this does what that dispatch does, directly:
unwrap the batch, step out of the map, run all rows at once, and wrap the result.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch as functorch  # torch has no public names for these steps
from torch._functorch import vmap

from ketlearn.circuit.circuit import Block
from ketlearn.isqtools.program import NamedProgram, as_array
from ketlearn.torch.function import run


def map_rows(function: Callable[..., Any], inputs: Tensor, weights: Tensor) -> Any:
    """`torch.vmap(function, (0, None))(inputs, weights)`, without its search for nested arguments."""
    vmap.lazy_load_decompositions()
    rows = inputs.shape[0]
    with vmap.vmap_increment_nesting(rows, "error") as level:
        output = function(functorch._add_batch_dim(inputs, 0, level), weights)
        if isinstance(output, Tensor):
            return functorch._remove_batch_dim(output, level, rows, 0)
        return vmap._unwrap_batched(output, 0, level, rows, function)


def evaluate(program: NamedProgram, params: Mapping[str, Any]) -> Tensor:
    """One row's output, or under `torch.vmap` each row's."""
    parts = program.values(params, _tensor)
    transform = functorch.peek_interpreter_stack()
    if transform is None or transform.key() != functorch.TransformType.Vmap:
        return _run(program, [(part, None) for part in parts])
    level = transform.level()
    unwrapped = [functorch._unwrap_batched(part, level) for part in parts]
    suspended = functorch.pop_dynamic_layer_stack()
    try:
        output = _run(program, unwrapped)
    finally:
        functorch.push_dynamic_layer_stack(suspended)
    mapped = any(axis is not None for _, axis in unwrapped)
    return functorch._add_batch_dim(output, 0, level) if mapped else output


def _run(program: NamedProgram, parts: list[tuple[Tensor, int | None]]) -> Tensor:
    """Each part comes with its axis of rows, if it has one."""
    inputs = [part.T if axis else part for part, axis in parts if axis is not None]
    weights = [part for part, axis in parts if axis is None]
    function = program.function(tuple(axis is not None for _, axis in parts))
    return run(function, _joined(inputs), _joined(weights))


def _joined(parts: list[Tensor]) -> Tensor:
    if not parts:
        return torch.empty(0, dtype=torch.float64)
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _tensor(value: Any, block: Block) -> Tensor:
    if isinstance(value, Tensor):
        return value if value.is_floating_point() or value.is_complex() else value.double()
    if isinstance(value, (list, tuple)) and any(isinstance(item, Tensor) for item in value):
        return torch.stack([_tensor(item, block).reshape(()) for item in value])
    return torch.tensor(as_array(value, block))

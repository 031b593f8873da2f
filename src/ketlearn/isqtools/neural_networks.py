"""A function of one sample as a torch module."""

from collections.abc import Callable
from typing import Any

from ketlearn.extras import require_extra

require_extra("torch", "TorchLayer")

import torch
from torch import Tensor

from ketlearn.circuit.checks import whole_number
from ketlearn.isqtools.tensors import map_rows


class TorchLayer(torch.nn.Module):
    """Calls `circuit(inputs, weights)`, under `torch.vmap` unless `is_vmap` is false.

    `weights` starts as `initial_weights`, or as `torch.randn(num_weights)`.
    """

    def __init__(
        self,
        circuit: Callable[..., Any],
        num_weights: int,
        *,
        is_vmap: bool = True,
        in_dims: tuple[int | None, int | None] = (0, None),
        initial_weights: Any = None,
    ) -> None:
        super().__init__()
        self.num_weights = whole_number(num_weights, "num_weights")
        self.circuit, self.is_vmap, self.in_dims = circuit, is_vmap, in_dims
        if initial_weights is None:
            initial_weights = torch.randn(num_weights)
        elif not isinstance(initial_weights, Tensor):
            initial_weights = torch.tensor(initial_weights, dtype=torch.get_default_dtype())
        self.weights = torch.nn.Parameter(initial_weights)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.is_vmap and self.in_dims == (0, None) and isinstance(inputs, Tensor) and inputs.ndim:
            return map_rows(self.circuit, inputs, self.weights)
        circuit = torch.vmap(self.circuit, self.in_dims) if self.is_vmap else self.circuit
        return circuit(inputs, self.weights)

    def extra_repr(self) -> str:
        return f"num_weights={self.num_weights}" + (f", in_dims={self.in_dims}" if self.is_vmap else "")

"""A circuit as a torch module."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from ketlearn.backends.function import compile
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Readout
from ketlearn.errors import KetlearnError
from ketlearn.torch.function import run


class QuantumLayer(nn.Module):
    """Maps `(..., features)` to `(..., *output_shape)` through a circuit, with the parameter `weights`.

    `initial_weights` is an array of the circuit's weight shape (or flat), or a function that fills a tensor
    in place, such as `torch.nn.init.normal_`. By default they are drawn from torch's generator, normal with
    variance qubits / weights (at most 1): deep circuits start near the identity, away from barren plateaus.
    """

    def __init__(
        self,
        circuit: Circuit,
        readout: Readout,
        backend: Backend | None = None,
        *,
        initial_weights: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.function = compile(circuit, readout, backend)
        self._readout = copy.copy(readout)
        if dtype is not None and not dtype.is_floating_point:
            raise KetlearnError(f"Weights are real floating-point numbers; dtype cannot be {dtype}.")
        self.weights = nn.Parameter(torch.empty(circuit.weight_shape, device=device, dtype=dtype))
        with torch.no_grad():
            if initial_weights is None:
                self.reset_parameters()
            elif callable(initial_weights):
                self.weights.zero_()
                filled = initial_weights(self.weights)
                self._start_from(self.weights if filled is None else filled)
            else:
                self._start_from(initial_weights)

    def _start_from(self, initial_weights: Any) -> None:
        values, shape = torch.as_tensor(initial_weights, dtype=self.weights.dtype), self.circuit.weight_shape
        if values.shape not in (shape, (self.circuit.n_weights,)):
            raise KetlearnError(
                f"initial_weights has shape {tuple(values.shape)}, but the circuit's have {shape}."
            )
        if not values.is_meta and not values.isfinite().all():
            raise KetlearnError("initial_weights holds NaN or infinite values.")
        self.weights.copy_(values.reshape(shape))

    @property
    def circuit(self) -> Circuit:
        """A copy of the circuit as it was when the layer was made."""
        return self.function.circuit.copy()

    @property
    def backend(self) -> Backend:
        """Where the circuit runs. Assign another to move a trained layer to shots, noise or hardware."""
        return self.function.backend

    @backend.setter
    def backend(self, backend: Backend | None) -> None:
        self.function = compile(self.circuit, self._readout, backend)

    def reset_parameters(self) -> None:
        """Draw the default weights again."""
        depth = max(1.0, self.circuit.n_weights / self.circuit.n_qubits)
        nn.init.normal_(self.weights, std=1 / math.sqrt(depth))

    def forward(self, inputs: Tensor | None = None) -> Tensor:
        return run(self.function, inputs, self.weights)

    def extra_repr(self) -> str:
        circuit = self.circuit
        return (
            f"qubits={circuit.n_qubits}, features={circuit.n_inputs}, "
            f"weights={circuit.weight_shape}, output_shape={self.function.output_shape}"
        )

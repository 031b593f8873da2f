"""Fidelities by cuBLAS: states stay on the device, and only the entries come back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ketlearn.circuit.circuit import Circuit
from ketlearn.runtime.tensors import as_tensor
from ketlearn.simulate.overlaps.states import StateVectors
from ketlearn.simulate.overlaps.tiles import Factor, Overlaps
from ketlearn.simulate.runner import Runner
from ketlearn.simulate.statevector.cuda.device import batches, find_device, free_bytes

MOST_ROWS = 2048  # at one time: a symmetric matrix then computes little below its diagonal


class DeviceStates(StateVectors):
    def __init__(self, circuit: Circuit, runner: Runner, device: str) -> None:
        super().__init__(circuit, runner)
        self.device = find_device(device)
        self.description = f"state vectors on {circuit.n_qubits} qubits, on {device}, then cuBLAS"

    def states(self, rows: np.ndarray, weights: np.ndarray) -> Any:
        return self.runner.on_tensors(as_tensor(rows).to(self.device), as_tensor(weights), 0)[0]

    def product(self, factors: Sequence[Factor]) -> Overlaps:
        return DeviceOverlaps(factors, self.device)


class DeviceOverlaps(Overlaps):
    on_host = False

    def __init__(self, factors: Sequence[Factor], device: torch.device) -> None:
        super().__init__(factors)
        self.device = device

    def rows_within(self, budget: float) -> int:
        """States take half of what is free, which leaves room to make them and to multiply them."""
        return min(super().rows_within(budget), max(free_bytes(self.device) // (4 * self.row_bytes), 1))

    def fill(
        self, a: Any, b: Any, out: np.ndarray, top: int = 0, left: int = 0, mirror: bool = False
    ) -> np.ndarray:
        rows, columns = slice(top, top + len(a[0])), slice(left, left + len((a if b is None else b)[0]))
        fill_fidelities(a, b, out[rows, columns])
        if mirror:
            out[columns, rows] = out[rows, columns].T
        return out


def fill_fidelities(a: Sequence[Tensor], b: Sequence[Tensor] | None, out: np.ndarray) -> None:
    """Write the product, over pairs of `(rows, amplitudes)`, of squared overlaps. No `b` means `a` again."""
    (height, width), entries = out.shape, torch.from_numpy(out)
    step = min(batches(height, 48 * width, a[0].device, "A row of the kernel matrix")[0].stop, MOST_ROWS)
    for top in range(0, height, step):
        rows, left = slice(top, top + step), top if b is None else 0
        block = torch.ones((len(out[rows]), width - left), dtype=torch.float64, device=a[0].device)
        for first, second in zip(a, a if b is None else b, strict=True):
            block *= torch.view_as_real(first[rows] @ second[left:].mH).square_().sum(2)
        block.clamp_(max=1.0)
        if b is None:
            upper = block[:, : len(block)].triu(1)
            block[:, : len(block)] = (upper + upper.T).fill_diagonal_(1.0)
        entries[rows, left:].copy_(block)
        if b is None:
            entries[rows.stop :, rows].copy_(block[:, len(block) :].T)

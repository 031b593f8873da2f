"""Fidelities between states on the device, by cuBLAS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ketlearn.simulate.statevector.cuda.device import batches, free_bytes
from ketlearn.simulate.statevector.cuda.runner import as_tensor

MOST_ROWS = 2048  # at one time: a symmetric matrix then computes little below its diagonal


def bytes_for_states(runner: Any) -> int:
    """Half of what is free, which leaves room to make the states and to multiply them."""
    return free_bytes(runner.device) // 2


def states_on_device(runner: Any, rows: np.ndarray, weights: np.ndarray) -> Tensor:
    return runner.on_tensors(as_tensor(rows).to(runner.device), as_tensor(weights), 0)[0]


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

"""Between torch's tensors and NumPy's arrays."""

import numpy as np
import torch


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float64)).numpy(force=True)


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """torch takes neither read-only arrays nor negative strides."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))

"""Circuits as PyTorch modules. Needs the `torch` extra."""

from ketlearn.extras import require_extra

require_extra("torch", "ketlearn.torch")

from ketlearn.torch.function import run
from ketlearn.torch.layer import QuantumLayer

__all__ = ["QuantumLayer", "run"]

"""Circuits as PyTorch modules. Needs the `torch` extra."""

from ketlearn.torch.function import run
from ketlearn.torch.layer import QuantumLayer

__all__ = ["QuantumLayer", "run"]

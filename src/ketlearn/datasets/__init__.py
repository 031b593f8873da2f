"""Synthetic classification data, and the benchmark suite of Bowles, Ahmed and Schuld (2024)."""

from ketlearn.datasets.digits import mnist_coarse, mnist_pca
from ketlearn.datasets.generators import (
    bars_and_stripes,
    hidden_manifold,
    hyperplanes_parity,
    linearly_separable,
    two_curves,
)
from ketlearn.datasets.paper import FAMILIES, suite
from ketlearn.datasets.quantum import quantum_labelled
from ketlearn.datasets.split import Split

__all__ = [
    "FAMILIES",
    "Split",
    "bars_and_stripes",
    "hidden_manifold",
    "hyperplanes_parity",
    "linearly_separable",
    "mnist_coarse",
    "mnist_pca",
    "quantum_labelled",
    "suite",
    "two_curves",
]

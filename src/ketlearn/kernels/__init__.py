"""Quantum kernels: Gram matrices, their training and their diagnosis."""

from ketlearn.kernels.diagnostics import (
    Concentration,
    Diagnosis,
    alignment,
    concentration,
    diagnose,
    geometric_difference,
    spectrum,
)

__all__ = [
    "Concentration",
    "Diagnosis",
    "alignment",
    "concentration",
    "diagnose",
    "geometric_difference",
    "spectrum",
]

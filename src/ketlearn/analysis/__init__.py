"""Why a circuit trains or fails to. Each result has a figure of the same name in `ketlearn.plot`."""

from ketlearn.analysis.dimension import EffectiveDimension, effective_dimension
from ketlearn.analysis.ensembles import (
    EntanglingCapability,
    Expressibility,
    entangling_capability,
    expressibility,
)
from ketlearn.analysis.entanglement import entanglement_entropy, reduced_states
from ketlearn.analysis.plateaus import GradientVariance, gradient_variance
from ketlearn.analysis.spectrum import FourierSpectrum, fourier_spectrum

__all__ = [
    "EffectiveDimension",
    "EntanglingCapability",
    "Expressibility",
    "FourierSpectrum",
    "GradientVariance",
    "effective_dimension",
    "entanglement_entropy",
    "entangling_capability",
    "expressibility",
    "fourier_spectrum",
    "gradient_variance",
    "reduced_states",
]

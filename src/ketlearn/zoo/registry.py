"""The zoo's models by name. Importing this loads none of them."""

from typing import Any

from ketlearn import zoo

MODELS = {
    "circuit-centric": "CircuitCentricClassifier",
    "data-reuploading": "DataReuploadingClassifier",
    "dressed-circuit": "DressedQuantumCircuitClassifier",
    "iqp-variational": "IQPVariationalClassifier",
    "metric-learner": "QuantumMetricLearner",
    "boltzmann": "QuantumBoltzmannMachine",
    "tree-tensor": "TreeTensorClassifier",
    "iqp-kernel": "IQPKernelClassifier",
    "projected-kernel": "ProjectedQuantumKernel",
    "kitchen-sinks": "QuantumKitchenSinks",
    "quanvolutional": "QuanvolutionalNeuralNetwork",
    "weinet": "WeiNet",
    "separable-variational": "SeparableVariationalClassifier",
    "separable-kernel": "SeparableKernelClassifier",
    "data-reuploading-separable": "DataReuploadingClassifierSeparable",
    "dressed-circuit-separable": "DressedQuantumCircuitClassifierSeparable",
    "boltzmann-separable": "QuantumBoltzmannMachineSeparable",
    "cnn": "ConvolutionalNeuralNetwork",
}

# Each model's twin without entanglement, where the paper has one.
SEPARABLE = {name: name + "Separable" for name in MODELS.values() if name + "Separable" in MODELS.values()}


def spelling(name: str) -> str:
    """A model's name, free of case, hyphens and the word "Classifier"."""
    return "".join(filter(str.isalnum, name.lower())).replace("classifier", "")


def model_named(name: str) -> Any:
    """The class with this short name or class name, or None."""
    for short, full in MODELS.items():
        if spelling(name) in (spelling(short), spelling(full)):
            return getattr(zoo, full)
    return None

"""Data whose labels come from a quantum feature map."""

from typing import Any

import numpy as np

from ketlearn.backends.function import compile
from ketlearn.circuit import ansatze, feature_maps
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Z
from ketlearn.datasets.generators import Labelled, first_of_each, halves, not_negative, sizes, stream
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require

LAYERS, LEAST_DRAWN = 2, 256


def quantum_labelled(
    n_samples: int = 300, feature_map: Circuit | int = 2, gap: float = 0.3, random_state: Any = None
) -> Labelled:
    """Points of [-pi/2, pi/2]^d, labelled by a random observable of the feature map; half in each class.

    The observable is Z on the first qubit after two random strongly entangling layers, so the classes are
    linearly separable under `FidelityKernel(feature_map)`. They part at its median, and points within `gap`
    standard deviations of that are left out. A number stands for the IQP map on that many qubits.
    """
    circuit = feature_map if isinstance(feature_map, Circuit) else _iqp(feature_map)
    if circuit.n_weights or not circuit.n_inputs:
        raise KetlearnError("feature_map must have inputs and no weights; fix any with bind(weights=...).")
    n_samples, gap = sizes(n_samples)[0], not_negative(gap, "gap")
    rng = stream(random_state, 4 * max(n_samples, LEAST_DRAWN) * (circuit.n_inputs + 2))
    function = compile(circuit + ansatze.strongly_entangling(circuit.n_qubits, LAYERS), Z(0))
    weights = rng.uniform(0, 2 * np.pi, function.circuit.weight_shape)

    def scored() -> tuple[np.ndarray, np.ndarray]:
        X = rng.uniform(-np.pi / 2, np.pi / 2, (max(n_samples, LEAST_DRAWN), circuit.n_inputs))
        return X, function(X, weights)

    pilot = scored()[1]
    if pilot.std() < 1e-12:
        raise KetlearnError("The feature map's state does not depend on its inputs, so it cannot label them.")

    def draw() -> Labelled:
        X, scores = scored()
        distances = (scores - np.median(pilot)) / pilot.std()
        return X, np.sign(distances) * (np.abs(distances) > gap)

    X = first_of_each(draw, {-1: n_samples // 2, 1: n_samples - n_samples // 2}, "lower gap")
    order = rng.permutation(n_samples)
    return X[order], halves(n_samples)[order]


def _iqp(n: int) -> Circuit:
    require(16 << Circuit(n).n_qubits, f"A state of {n} qubits")  # this map entangles them all
    return feature_maps.iqp(n)

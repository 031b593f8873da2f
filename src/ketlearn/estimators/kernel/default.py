"""The kernel that an estimator uses when it is given none, and the others that it weighs against it."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.kernels.base import QuantumKernel
from ketlearn.kernels.fidelity import FidelityKernel

# With fewer qubits, each would need so large an angle that distant rows came round to look alike.
LEAST_QUBITS = 16
COMPONENTS, MOST_UNCUT_FEATURES = 256, 1024
# Each acts as this multiple of an RBF kernel's gamma. Of two that do equally well, the earlier is taken.
OTHER_WIDTHS = (1 / 4, 4, 1 / 16, 16, 1 / 64)


def usual_kernel(n_features: int) -> FidelityKernel:
    return FidelityKernel(_angle_map(n_features, math.ceil(LEAST_QUBITS / n_features)), bandwidth="auto")


def other_kernels(usual: QuantumKernel, rows: np.ndarray) -> Iterator[FidelityKernel]:
    """Broader and narrower kernels than the fitted usual one.

    Near rows have entries that depend on `copies * bandwidth**2`. A narrow kernel takes more copies of each
    feature, so that no two rows are over half a turn apart, where entries would rise again.
    """
    n_features, span = rows.shape[1], np.ptp(rows, axis=0).max()
    least = usual.feature_map.n_qubits // n_features
    for width in OTHER_WIDTHS:
        total = width * least * usual.bandwidth_**2
        copies = max(math.ceil(total * (span / math.pi) ** 2), least)
        yield FidelityKernel(_angle_map(n_features, copies), math.sqrt(total / copies))


@lru_cache(maxsize=16)
def _angle_map(n_features: int, copies: int) -> Circuit:
    """RY of each feature, on `copies` qubits."""
    circuit = Circuit(n_features * copies)
    x = circuit.inputs(n_features)
    for q in range(circuit.n_qubits):
        circuit.ry(x[q % n_features], q)
    return circuit

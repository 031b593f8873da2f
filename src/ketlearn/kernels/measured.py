"""Fidelities as a device measures them."""

from collections.abc import Callable

import numpy as np

from ketlearn.backends.function import compile
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Projector
from ketlearn.runtime.blas import single_threaded
from ketlearn.simulate.overlaps.tiles import empty_matrix

NUMBERS_PER_BATCH = 2**20


class PairCircuit:
    """The map on one row, its inverse on the other, and the chance of reading all zeros."""

    def __init__(self, feature_map: Circuit, backend: Backend | None) -> None:
        n, circuit = feature_map.n_qubits, Circuit(feature_map.n_qubits)
        x = circuit.inputs(2, feature_map.n_inputs)
        w = circuit.weights(feature_map.n_weights) if feature_map.n_weights else []
        circuit.append(feature_map, inputs=x[0], weights=w)
        circuit.append(feature_map.inverse(), inputs=x[1], weights=w)
        self.function = compile(circuit, Projector([0] * n, range(n)), backend)

    def paired(self, a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The entry of each row of `a` with the same row of `b`."""
        return self.function(np.hstack([a, b]), weights if len(weights) else None)

    def matrix(self, a: np.ndarray, b: np.ndarray | None, weights: np.ndarray) -> np.ndarray:
        columns = a if b is None else b
        out, batch = empty_matrix(len(a), len(columns)), max(NUMBERS_PER_BATCH // (2 * a.shape[1]), 1)
        return fill_pairs(out, b is None, lambda i, j: self.paired(a[i], columns[j], weights), batch)


def fill_pairs(
    out: np.ndarray,
    symmetric: bool,
    entries: Callable[[np.ndarray, np.ndarray], np.ndarray],
    batch: int = NUMBERS_PER_BATCH,
) -> np.ndarray:
    """Fill a matrix from `entries(i, j)`, asking for each pair of a symmetric one only once."""
    for start in range(0, out.size, batch):
        i, j = np.divmod(np.arange(start, min(start + batch, out.size)), out.shape[1])
        if symmetric:
            i, j = i[i <= j], j[i <= j]
        if len(i):
            out[i, j] = values = entries(i, j)
            if symmetric:
                out[j, i] = values
    return out


def nearest_semidefinite(gram: np.ndarray) -> np.ndarray:
    """The closest matrix, in the Frobenius norm, that has no negative eigenvalue."""
    with single_threaded:
        values, vectors = np.linalg.eigh(gram)
        if values[0] >= 0:
            return gram
        vectors *= np.sqrt(np.maximum(values, 0))
        return vectors @ vectors.T

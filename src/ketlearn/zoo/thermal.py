"""An expectation in the thermal state of a transverse-field Ising model, and its exact gradient."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import exprel, softmax

from ketlearn.circuit.rows import row_blocks
from ketlearn.runtime.memory import require

ENTRIES_PER_BLOCK = 2**17  # of each stack of matrices, which then stays in cache
MATRICES_HELD = 8


class ThermalState:
    """The mean of Z over the first `n_visible` qubits in the state exp(-H), normalised.

    A row of fields holds H's coefficients: those of Z and of X for each qubit in turn, then of Z Z for each
    pair.
    """

    def __init__(self, n_qubits: int, n_visible: int) -> None:
        require(MATRICES_HELD * 8 * 4**n_qubits, f"The thermal state of {n_qubits} qubits")
        self.n, self.index = n_qubits, np.arange(2**n_qubits)
        bits = 1 << np.arange(n_qubits)[::-1, None]
        self.z, self.flipped = np.where(self.index & bits, -1.0, 1.0), self.index ^ bits
        self.zz = np.array([a * b for a, b in combinations(self.z, 2)]).reshape(-1, len(self.index))
        self.observable = self.z[:n_visible].mean(axis=0)

    def values(self, fields: np.ndarray) -> np.ndarray:
        spectra = self._spectra(fields)
        blocks = [np.sum(shares * (self.observable @ vectors**2), axis=1) for _, shares, vectors in spectra]
        return np.concatenate(blocks)

    def values_and_slopes(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's value, and its derivative by each field."""
        values, slopes = zip(*(self._response(*spectrum) for spectrum in self._spectra(fields)), strict=True)
        return np.concatenate(values), np.concatenate(slopes)

    def _spectra(self, fields: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For some rows at a time: the energies, their probabilities and their eigenvectors."""
        size, singles = len(self.index), 2 * self.n
        for rows in row_blocks(len(fields), ENTRIES_PER_BLOCK // size**2):
            block = fields[rows]
            diagonal = block[:, :singles:2] @ self.z + block[:, singles:] @ self.zz
            hamiltonians = np.zeros((len(block), size, size))
            hamiltonians[:, self.index, self.index] = diagonal
            hamiltonians[:, self.index, self.flipped] = block[:, 1:singles:2, None]
            energies, vectors = np.linalg.eigh(hamiltonians)
            yield energies, softmax(-energies, axis=1), vectors

    def _response(
        self, energies: np.ndarray, shares: np.ndarray, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """In its eigenbasis, the slope by H is the centred observable times exp(-E)'s divided differences."""
        matrix = vectors.mT @ (self.observable[:, None] * vectors)
        values = np.sum(shares * matrix[:, self.index, self.index], axis=1)
        matrix[:, self.index, self.index] -= values[:, None]
        matrix *= np.maximum(shares[:, :, None], shares[:, None])
        matrix *= -exprel(-np.abs(energies[:, :, None] - energies[:, None]))
        by_hamiltonian = vectors @ matrix @ vectors.mT
        diagonal = by_hamiltonian[:, self.index, self.index]
        by_x = by_hamiltonian[:, self.index, self.flipped].sum(axis=2)
        singles = np.stack([diagonal @ self.z.T, by_x], axis=2)
        return values, np.hstack([singles.reshape(len(values), -1), diagonal @ self.zz.T])


class SeparableThermalState:
    """The same without Z Z terms, in closed form."""

    def __init__(self, n_qubits: int, n_visible: int) -> None:
        self.n_visible = n_visible

    def values(self, fields: np.ndarray) -> np.ndarray:
        return self.values_and_slopes(fields)[0]

    def values_and_slopes(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        along, across = slice(0, 2 * self.n_visible, 2), slice(1, 2 * self.n_visible, 2)
        a, b = fields[:, along], fields[:, across]
        r = np.maximum(np.hypot(a, b), 1e-30)
        tanh = np.tanh(r)
        ratio = tanh / r
        bend = a * (1 - tanh * tanh - ratio) / (r * r)
        slopes = np.zeros(fields.shape)
        slopes[:, along], slopes[:, across] = ratio + a * bend, b * bend
        return (a * ratio).sum(axis=1) / -self.n_visible, slopes / -self.n_visible

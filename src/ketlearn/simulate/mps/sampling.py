"""Shots from a matrix product state, drawn one site after another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Projector
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.simulate.mps.expectations import ENTRIES_PER_TASK, ChainRunner
from ketlearn.simulate.mps.tangents import Sites

CACHED_ENTRIES = 2**15  # of the vectors that shots carry along the chain together


class ChainSamples(ChainRunner):
    def __init__(self, circuit: Circuit, qubits: Sequence[int], dtype: DTypeLike) -> None:
        super().__init__(circuit, [Projector([0] * len(qubits), qubits)], None, dtype)
        self.read = [self.site_of[q] for q in qubits]

    def draw(
        self, inputs: np.ndarray, weights: np.ndarray, shots: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        bits = np.empty((len(inputs), shots, len(self.read)), np.int8)
        for rows in row_blocks(len(inputs), ENTRIES_PER_TASK // self.states.size):
            tensors = self.states.tensors(inputs[rows].real, weights_of(rows, weights))
            sites = _orthonormal(self.states.sites(tensors))[: max(self.read) + 1]
            most = CACHED_ENTRIES // max(site.shape[3] for site in sites)
            for some in row_blocks(len(tensors), most // shots):
                for part in row_blocks(shots, most):
                    found = _walk([site[some] for site in sites], part.stop - part.start, rng)
                    bits[rows][some, part] = np.moveaxis(found[self.read], 0, -1)
        return list(bits)


def _orthonormal(sites: Sites) -> Sites:
    """The same states, in which all that lies to the right of any cut is an orthonormal basis."""
    for s in range(len(sites) - 1, 0, -1):
        q, r = np.linalg.qr(sites[s].reshape(*sites[s].shape[:2], -1).mT)
        sites[s], sites[s - 1] = q.mT.reshape(len(q), q.shape[2], 2, -1), sites[s - 1] @ r.mT[:, None]
    return sites


def _walk(sites: Sites, shots: int, rng: np.random.Generator) -> np.ndarray:
    """`(sites, rows, shots)`. An outcome's chance is the squared length of the vector that it leads to."""
    rows = len(sites[0])
    bits, vectors = np.empty((len(sites), rows, shots), bool), np.ones((rows, shots, 1), complex)
    firsts = 2 * np.arange(rows * shots)
    for bit, site in zip(bits.reshape(len(sites), -1), sites, strict=True):
        branches = (vectors @ site.reshape(*site.shape[:2], -1)).reshape(2 * len(bit), -1).view(float)
        masses = np.einsum("ij,ij->i", branches, branches)
        bit[:] = rng.random(len(bit)) * (masses[::2] + masses[1::2]) >= masses[::2]
        taken = firsts + bit
        vectors = (branches[taken] / np.sqrt(masses[taken, None])).view(complex).reshape(rows, shots, -1)
    return bits

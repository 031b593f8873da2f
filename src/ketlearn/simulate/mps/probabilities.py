"""The probabilities of some qubits of a matrix product state.

Each half of the chain carries an environment for every outcome of its own qubits, and they meet in one product.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Projector
from ketlearn.runtime.memory import require
from ketlearn.simulate.mps.expectations import ChainRunner, sandwich, transfer
from ketlearn.simulate.mps.tangents import Sites, mirrored

# What is put on a site for each of its outcomes, ready to broadcast over rows and left bonds.
_UNREAD, _READ = np.eye(2)[None, None, None], np.array([np.diag([1, 0]), np.diag([0, 1])])[:, None, None]


class ChainProbabilities(ChainRunner):
    def __init__(self, circuit: Circuit, qubits: Sequence[int], dtype: DTypeLike) -> None:
        require(40 << len(qubits), f"The probabilities of {len(qubits)} qubits")
        super().__init__(circuit, [Projector([0] * len(qubits), qubits)], None, dtype)
        read, half = [self.site_of[q] for q in qubits], len(qubits) // 2
        order, self.columns = np.argsort(read).tolist(), 1 << len(qubits)
        self.middle = read[order[half]]
        self.outcomes = [_READ if s in read else _UNREAD for s in range(circuit.n_qubits)]
        columns = np.arange(self.columns).reshape((2,) * len(qubits))
        self.places = columns.transpose(order[:half] + order[half:][::-1]).reshape(1 << half, -1)
        counts, k = [len(each) for each in self.outcomes], self.middle
        branches = np.concatenate([np.cumprod(counts[:k]), np.cumprod(counts[k:][::-1])[::-1]])
        self.flops_per_row = float(self.states.flops_per_row + branches @ self.transfers + 100 * self.columns)
        self.held_entries = int(branches @ np.diff(self.states.offsets)) + self.columns
        self.state_bytes = 16 * self.held_entries

    def _halves(self, sites: Sites) -> list[tuple[Sites, Sites]]:
        """Each half's sites and their outcomes, from its end to the middle."""
        k = self.middle
        return [(sites[:k], self.outcomes[:k]), (mirrored(sites[k:]), self.outcomes[k:][::-1])]

    def _measure(self, sites: Sites, out: np.ndarray) -> None:
        left, right = (_branches(*half, len(out))[-1] for half in self._halves(sites))
        out[:, self.places] = np.einsum("irab,jrab->rij", left, right, optimize=True).real

    def _pull(self, sites: Sites, slopes: Sites, cotangent: np.ndarray) -> None:
        halves, shares = self._halves(sites), cotangent[:, self.places]
        lefts, rights = (_branches(*half, len(shares)) for half in halves)
        by_left = np.einsum("rij,jrab->irab", shares, rights[-1])
        by_right = np.einsum("rij,irab->jrab", shares, lefts[-1])
        sides = zip(halves, self._halves(slopes), (lefts, rights), (by_left, by_right), strict=True)
        for half, (own, _), befores, later in sides:
            for site, matrices, slope, before in reversed(list(zip(*half, own, befores, strict=False))):
                later = later.reshape(len(before), len(matrices), *later.shape[1:])
                slope += sandwich(before[:, None], matrices @ site, later).sum(axis=(0, 1))
                later = transfer(later, site.swapaxes(1, 3), matrices).sum(axis=1)


def _branches(sites: Sites, outcomes: Sites, rows: int) -> Sites:
    """The `(outcomes so far, rows, bra, ket)` environments before each site, and after the last."""
    found = [np.ones((1, rows, 1, 1), complex)]
    for site, matrices in zip(sites, outcomes, strict=True):
        found.append(np.concatenate(transfer(found[-1][:, None], site, matrices)))
    return found

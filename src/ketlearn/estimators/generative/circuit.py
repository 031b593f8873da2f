"""The default circuit, as arrays: RX on each qubit that is read, then RXX on some pairs, with a weight each."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import quadratic_assignment
from scipy.sparse import csr_array

from ketlearn.backends.hardware.chip import Chip, in_rounds
from ketlearn.circuit.checks import MOST_QUBITS, at_most, gate_count
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.operations import Operation
from ketlearn.estimators.generative.bits import Bits
from ketlearn.estimators.hardware import Placement
from ketlearn.runtime.blas import single_threaded
from ketlearn.runtime.process_wide import collector_paused

Array = np.ndarray

JITTER = 0.05  # a qubit's random angles together, without which uncorrelated bits would have no gradient
PLACINGS_TRIED = 10


class Ansatz(NamedTuple):
    """The first `n_bits` qubits are read. A gate among the others could not change the bits, so there is none."""

    n_bits: int
    n_qubits: int
    pairs: Array

    @classmethod
    def complete(cls, n_bits: int, n_qubits: int) -> "Ansatz":
        at_most(n_qubits, MOST_QUBITS, "qubits")
        gate_count(n_bits * n_qubits - n_bits * (n_bits - 1) // 2)
        return cls(n_bits, n_qubits, np.column_stack(np.triu_indices(n_bits, 1, n_qubits)))

    @property
    def n_gates(self) -> int:
        return self.n_bits + len(self.pairs)

    @property
    def degree(self) -> float:
        """The mean number of gates on a qubit that is read."""
        return 1 + np.count_nonzero(self.pairs < self.n_bits) / self.n_bits

    def gates(self) -> csr_array:
        qubits = np.concatenate([np.arange(self.n_bits), self.pairs.ravel()])
        starts = np.concatenate([np.arange(self.n_bits), np.arange(self.n_bits, len(qubits) + 1, 2)])
        return csr_array((np.ones(len(qubits), int), qubits, starts), shape=(self.n_gates, self.n_qubits))

    def circuit(self, angles: Iterable[Angle] | None = None) -> Circuit:
        """With symbols for weights, unless it is given numbers."""
        circuit, places = Circuit(self.n_qubits), [(q,) for q in range(self.n_bits)]
        with collector_paused:
            places += zip(*self.pairs.T.tolist(), strict=True)
            gates = zip(circuit.weights(self.n_gates) if angles is None else angles, places, strict=True)
            circuit.operations = [
                Operation("r" + "x" * len(qubits), (angle,), qubits) for angle, qubits in gates
            ]
        circuit.measured = list(range(self.n_bits))
        return circuit

    def moments(self, bits: Bits) -> tuple[Array, Array]:
        """The mean of (-1) ** bit for each qubit, and the covariance for each pair. An unread qubit has none."""
        parities = bits.parities(self.gates()[:, : self.n_bits])
        means = np.pad(parities[: self.n_bits], (0, self.n_qubits - self.n_bits), constant_values=1)
        return means, parities[self.n_bits :] - means[self.pairs[:, 0]] * means[self.pairs[:, 1]]

    def on_qubits(self, values: Array) -> Array:
        """Each qubit's sum of a number for each pair."""
        return np.bincount(self.pairs.ravel(), values.repeat(2), self.n_qubits)

    def first_weights(self, bits: Bits, rng: np.random.Generator) -> Array:
        """Pairs turn in proportion to their covariance, and single qubits so that the means stay the data's."""
        means, covariances = self.moments(bits)
        largest = np.sqrt(self.on_qubits(covariances**2).max())
        angles = covariances / max(largest, 1)  # so that no qubit's angles together pass one radian
        angles += rng.normal(0, JITTER / np.sqrt(self.degree), len(angles))
        damping = np.exp(self.on_qubits(np.log(np.cos(angles))))
        return np.concatenate([np.arccos(np.clip(means / damping, -1, 1))[: self.n_bits], angles])


def wired(chip: Chip, bits: Bits, n_qubits: int, rng: np.random.Generator) -> tuple[Ansatz, Placement]:
    """On good qubits of a device, with the bits that vary together on those that are linked."""
    qubits, n_bits = np.array(chip.pick(n_qubits)[0]), bits.rows.shape[1]
    links, every = chip.links_among(qubits.tolist()), Ansatz.complete(n_bits, n_qubits)
    needs, linked = np.zeros((2, n_qubits, n_qubits))
    needs[tuple(every.pairs.T)] = every.moments(bits)[1] ** 2
    for pair in Placement.on(chip, qubits.tolist(), links).pairs:
        linked[pair] = 1
    options = {"maximize": True, "P0": "randomized", "rng": rng}
    with single_threaded:
        tries = [
            quadratic_assignment(needs + needs.T, linked + linked.T, options=options)
            for _ in range(PLACINGS_TRIED)
        ]
    placement = Placement.on(chip, qubits[max(tries, key=lambda found: found.fun).col_ind].tolist(), links)
    pairs = in_rounds([pair for pair in placement.pairs if min(pair) < n_bits])
    return Ansatz(n_bits, n_qubits, np.sort(np.array(pairs, int).reshape(-1, 2))), placement

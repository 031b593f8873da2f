"""Measuring how a device misreads the qubits that a circuit ends on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ketlearn.backends.hardware.calls import Call, run_together, state_cost
from ketlearn.backends.hardware.journal import Parts
from ketlearn.backends.hardware.program import Transpiled
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.simulate.runner import Mitigation
from ketlearn.transforms.measurement import Scoring

if TYPE_CHECKING:
    from ketlearn.backends.hardware.backend import QiskitBackend


class ReadoutCalibration:
    """All the qubits are read as 0, and then as 1, `repeats` circuits each. Bits measured earlier are left alone."""

    def __init__(self, backend: QiskitBackend, wires: Sequence[int], mitigation: Mitigation) -> None:
        self.backend, self.qubits = backend, [wire for wire in wires if wire < FIRST_BIT]
        self.repeats, self.flips = -(-mitigation.calibration_shots // backend.shots), mitigation.flips
        self.scorings: dict[Parts, list[Scoring]] = {}

    def scoring(self, parts: Parts, part: int) -> Scoring:
        if parts not in self.scorings:
            self.prepare([parts], [])
        return self.scorings[parts][part]

    def prepare(self, places: Iterable[Parts], calls: Sequence[Call]) -> None:
        """State the cost of the calls with that of calibrating the places that they read, and calibrate them."""
        ones = {parts: np.zeros((2, *np.shape(parts))) for parts in places if parts not in self.scorings}
        own = [self._call(parts, bit, ones[parts][bit]) for parts in ones for bit in (0, 1)]
        state_cost(self.backend, calls, own)
        run_together(own)
        for parts, counts in ones.items():
            shares = counts / (self.repeats * self.backend.shots)
            self.scorings[parts] = [
                Scoring.undoing(
                    dict(zip(self.qubits, zip(of_zero, 1 - of_one, strict=True), strict=True)),
                    self.flips,
                    names=dict(zip(self.qubits, part, strict=True)),
                )
                for part, of_zero, of_one in zip(parts, *shares, strict=True)
            ]

    def _call(self, parts: Parts, bit: int, ones: np.ndarray) -> Call:
        def count(first: int, bits: np.ndarray, parts: Parts, part: int) -> None:
            ones[part] += bits.sum(axis=(0, 1))

        circuit = Circuit(len(self.qubits))
        for q in range(circuit.n_qubits * bit):
            circuit.x(q)
        program = Transpiled(circuit, range(circuit.n_qubits), [], False, self.backend, parts)
        return Call(self.backend, program, np.empty((self.repeats * len(parts), 0)), count)

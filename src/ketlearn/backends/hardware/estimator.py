"""A readout estimated from a device's bits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ketlearn.backends.hardware.jobs import run_call
from ketlearn.backends.hardware.placement import read_and_turned
from ketlearn.backends.hardware.program import Transpiled
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs
from ketlearn.runtime.memory import require
from ketlearn.simulate.density.noisy import Measured
from ketlearn.simulate.runner import ROWS_EXPLAINED, Runner
from ketlearn.transforms.measurement import Setting, settings_for

if TYPE_CHECKING:
    from ketlearn.backends.hardware.backend import QiskitBackend

VALUES_PER_BLOCK = 2**22


class DeviceEstimator(Runner):
    """One circuit for each run and measurement setting."""

    batch_bytes = math.inf  # a call's jobs are announced and recorded together

    def __init__(self, backend: QiskitBackend, turns: Circuit, readout: Measured) -> None:
        self.backend, self._turns, self.shots = backend, turns, backend.shots
        self._settings: list[Setting] = []
        self._measured, self._turned = read_and_turned(readout)
        if isinstance(readout, Probs):
            require(24 << len(self._measured), f"The probabilities of {len(self._measured)} qubits")
            self._constants, self._bases = np.zeros(2 ** len(self._measured)), np.empty((1, 0))
            self._constants[0] = not self._measured
        else:
            self._constants, self._settings = settings_for(readout)
            self._bases = np.array([setting.basis_change(self._turned).ravel() for setting in self._settings])
        self.columns, self.circuits_per_run = len(self._constants), len(self._bases) * bool(self._measured)
        self._programs: dict[bool, Transpiled] = {}

    def _program(self, phases: bool) -> Transpiled:
        if phases not in self._programs:
            self._programs[phases] = Transpiled(
                self._turns, self._measured, self._turned, phases, self.backend
            )
        return self._programs[phases]

    def circuits_per_row(self, wrt: int) -> int:
        return self.circuits_per_run

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        outputs = np.tile(self._constants, (len(inputs), 1))

        def read(first: int, bits: np.ndarray) -> None:
            runs, kinds = np.divmod(first + np.arange(len(bits)), len(self._bases))
            for k, setting in enumerate(self._settings):
                own = bits[kinds == k]
                for part in setting.parts(VALUES_PER_BLOCK // (len(bits) * self.backend.shots)):
                    means = part.values(own, self._measured).mean(axis=1)
                    outputs[runs[kinds == k]] += means @ part.coefficients
            if not self._settings:
                places = np.arange(len(bits))[:, None]
                for column in np.moveaxis(bits, -1, 0):
                    places = 2 * places + column
                seen, counts = np.unique(places, return_counts=True)
                outputs[first:].reshape(-1)[seen] = counts / self.backend.shots

        if self.circuits_per_run:
            program = self._program(np.iscomplexobj(inputs))
            run_call(self.backend, program, program.weights(inputs, weights, self._bases), read)
        return outputs

    def afford(self, rows: int) -> None:
        # Each circuit's angles, with copies to join and to digest them; the outputs; and one circuit's shots.
        angles = self._turns.n_weights + 2 * (self._turns.n_inputs + len(self._turned))
        shots = self.backend.shots * (4 * (len(self._measured) + self._turns.n_bits) + 32)
        per_row = 24 * angles * self.circuits_per_run + 16 * self.columns
        require(rows * per_row + shots, "This call to the device")
        # While a run replays, some of these may be paid for already; each call is checked as it is sent.
        if not self.backend.journal.replays:
            self.backend.afford(rows * self.circuits_per_run)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        backend, program = self.backend, self._program(False)
        return (
            f"On {backend.name}: {program.explain()}.\nA run is {self.circuits_per_run} circuit(s) of "
            f"{backend.shots:,} shots, and a job holds up to {program.job_size:,} circuits."
        )

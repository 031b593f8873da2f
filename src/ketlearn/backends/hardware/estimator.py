"""A readout estimated from a device's bits."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ketlearn.backends.hardware.calls import Call, run_together
from ketlearn.backends.hardware.journal import Parts, circuits_for
from ketlearn.backends.hardware.misreads import ReadoutCalibration
from ketlearn.backends.hardware.placement import read_and_turned
from ketlearn.backends.hardware.program import Transpiled
from ketlearn.backends.hardware.providers import is_ionqs
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.readouts import Probs
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.noisy import Measured
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Mitigation, Runner
from ketlearn.transforms.extrapolated import weights_at_zero
from ketlearn.transforms.linear import times_kron
from ketlearn.transforms.measurement import Scoring, Setting, refuse_state, settings_for
from ketlearn.transforms.shifted import Shifted

if TYPE_CHECKING:
    from ketlearn.backends.hardware.backend import QiskitBackend

VALUES_PER_BLOCK = 2**22


class OnDevice(Shifted):
    """A request that a device can run, with its gradients."""

    inner: DeviceEstimator

    def __init__(self, backend: QiskitBackend, request: Request, mitigation: Mitigation) -> None:
        self._backend, self._request, readout = backend, request, refuse_state(request.readout)
        super().__init__(request, lambda turns: DeviceEstimator(backend, turns.circuit, readout, mitigation))

    def mitigated(self, mitigation: Mitigation) -> Runner:
        if len(mitigation.gains) > 1 and is_ionqs(self._backend.device):
            raise KetlearnError(
                f"Mitigated cannot extrapolate on {self._backend.name}: IonQ's service compiles each circuit again, "
                "and may take the folded gates out."
            )
        return OnDevice(self._backend, self._request, mitigation)

    def circuits(self, rows: int, wrt: int) -> int:
        return self.inner.circuits_in(rows, rows * (self._runs_per_row(wrt) - 1))

    def afford_circuits(self, circuits: int) -> None:
        self.inner.afford_circuits(circuits)

    def _afford_gradient(self, values: int, shifts: int) -> None:
        self.inner.afford(values, shifts)


class DeviceEstimator(Runner):
    """One circuit, or one part of the chip, for each run, measurement setting and gain."""

    batch_bytes = math.inf  # a call's jobs are announced and recorded together

    def __init__(
        self, backend: QiskitBackend, turns: Circuit, readout: Measured, mitigation: Mitigation
    ) -> None:
        self.backend, self._turns, self.shots, self._mitigation = backend, turns, backend.shots, mitigation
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
        self._programs: dict[tuple[bool, int], Transpiled] = {}
        self._corrects = mitigation.readout and any(wire < FIRST_BIT for wire in self._measured)
        self._calibration = ReadoutCalibration(backend, self._measured, mitigation)

    def _program(self, phases: bool = False, gain: int = 1) -> Transpiled:
        if (phases, gain) not in self._programs:
            if gain == 1:
                program = Transpiled(self._turns, self._measured, self._turned, phases, self.backend)
                # Only a corrected call is sure to be recorded with the qubits that it read.
                program.description += " corrected" * self._corrects
            else:
                program = self._program(phases).folded(gain)
            self._programs[phases, gain] = program
        return self._programs[phases, gain]

    def circuits_per_row(self, wrt: int) -> int:
        return self.circuits_per_run * len(self._mitigation.gains)

    def circuits_in(self, *calls: int) -> int:
        """How many it sends for calls of so many runs, and for a calibration that is still to come."""
        if not (self.circuits_per_run and any(calls)):
            return 0
        parts: Parts = self._program().parts_read if self.backend.most_parts > 1 else ((),)
        circuits = sum(circuits_for(runs * self.circuits_per_run, parts) for runs in calls)
        calibrating = self._corrects and not self._calibration.scorings
        return circuits * len(self._mitigation.gains) + calibrating * 2 * self._calibration.repeats

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        outputs = np.tile(self._constants, (len(inputs), 1))
        if not self.circuits_per_run:
            return outputs
        phases, gains = np.iscomplexobj(inputs), self._mitigation.gains
        angles = self._program(phases).weights(inputs, weights, self._bases)
        with self.backend.journal.lock:
            calls = [
                Call(self.backend, self._program(phases, gain), angles, partial(self._add, outputs, share))
                for gain, share in zip(gains, weights_at_zero(gains), strict=True)
            ]
            places = [job.parts for call in calls for job in call.jobs] if self._corrects else []
            self._calibration.prepare(places, calls)
            run_together(calls)
        return outputs

    def _add(
        self, outputs: np.ndarray, share: float, first: int, bits: np.ndarray, parts: Parts, part: int
    ) -> None:
        scoring = (
            self._calibration.scoring(parts, part)
            if self._corrects
            else Scoring(flips=self._mitigation.flips)
        )
        runs, kinds = np.divmod(first + np.arange(len(bits)), len(self._bases))
        for k, setting in enumerate(self._settings):
            own = bits[kinds == k]
            for some in setting.parts(VALUES_PER_BLOCK // (len(bits) * self.backend.shots)):
                means = some.values(own, self._measured, scoring).mean(axis=1)
                outputs[runs[kinds == k]] += share * means @ some.coefficients
        if not self._settings:
            places = np.zeros(bits.shape[:2], int)
            for column in np.moveaxis(bits, -1, 0):
                places = 2 * places + column
            factors = scoring.factors(self._measured) if scoring.inverses else []
            for run, own in zip(runs, places, strict=True):
                frequencies = np.bincount(own, minlength=self.columns) / self.backend.shots
                outputs[run] += share * times_kron(frequencies[None], factors)[0]

    def afford(self, rows: int, shifts: int = 0) -> None:
        """The runs of the `shifts` follow in a call of their own."""
        # Each circuit's angles, with copies to join and to digest them; the outputs; and one circuit's shots.
        angles = self._turns.n_weights + 2 * (self._turns.n_inputs + len(self._turned))
        shots = self.backend.shots * (4 * (len(self._measured) + self._turns.n_bits) + 32)
        per_row = 24 * angles * self.circuits_per_run + 16 * self.columns
        require((rows + shifts) * per_row + shots, "This call to the device")
        self.afford_circuits(circuits := self.circuits_in(rows, shifts))
        require(100 * circuits, f"The record of {circuits:,} circuits, with those of any calibration,")

    def afford_circuits(self, circuits: int) -> None:
        # While a run replays, some of these may be paid for already; each call is checked as it is sent.
        if not self.backend.journal.replays:
            self.backend.afford(circuits)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        backend, program = self.backend, self._program()
        text = (
            f"On {backend.name}: {program.explain()}.\nA run is {self.circuits_per_row(0)} circuit(s) of "
            f"{backend.shots:,} shots, and a job holds up to {program.job_size:,} circuits."
        )
        if self._corrects:
            text += (
                f"\nIts first call adds {2 * self._calibration.repeats} circuits, to calibrate the reading of the "
                f"qubits {[q for part in program.parts_read for q in part]}."
            )
        return text

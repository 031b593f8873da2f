"""A back end that stands in for a device: it sends nothing, but counts what would be sent, and simulates it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np

from ketlearn.backends.hardware.chip import Chip
from ketlearn.backends.hardware.placement import device_request, read_and_turned, varying_starts
from ketlearn.backends.hardware.preparation import preparation_angles
from ketlearn.backends.noise.scatter import separate_terms
from ketlearn.backends.protocol import Settings
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Probs, Resolved
from ketlearn.errors import LimitError
from ketlearn.simulate.method import Plan
from ketlearn.simulate.noisy import Measured
from ketlearn.simulate.planner import Planner
from ketlearn.simulate.planner import plan as planned
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Mitigation, Runner
from ketlearn.study.deployment.native import Native
from ketlearn.transforms import Transform, stacked
from ketlearn.transforms.corrected import corrected, tolerant
from ketlearn.transforms.extrapolated import extrapolated
from ketlearn.transforms.linear import Mitigable
from ketlearn.transforms.measurement import refuse_state, settings_for
from ketlearn.transforms.shifted import Shifted
from ketlearn.transforms.shots import frequencies

MOST_CYCLES = 2e11  # of one call's noisy simulation: about a minute of one core


class RehearsedCall(NamedTuple):
    """What would be sent as one job, if it is not too large."""

    native: Native
    circuits: int
    seconds: float  # of one circuit


@dataclass(frozen=True, eq=False, repr=False)
class Rehearsal(Settings):
    """Values are drawn from so many shots under the chip's noise or, unless `noisy`, are exact.

    Copies made by `replace` share what has been transpiled and simulated, so other shots cost only their draws.
    """

    chip: Chip
    rng: np.random.Generator
    shots: int = 1
    noisy: bool = True
    layout: tuple[int, ...] | None = None
    calls: list[RehearsedCall] = field(default_factory=list)
    natives: dict[Hashable, Native] = field(default_factory=dict)
    means: dict[Hashable, _Remembered] = field(default_factory=dict)
    exact = False

    def on_qubits(self, device: str, qubits: Sequence[int]) -> Rehearsal | None:
        return (
            replace(self, layout=tuple(qubits)) if device == self.chip.name and self.layout is None else None
        )

    def runner(self, circuit: Circuit, readout: Resolved) -> Runner:
        wiring = self.chip.wiring
        able = [name for name, _ in wiring.gates]
        request = device_request(circuit, readout, able, wiring.n_qubits, wiring.name)
        measured = refuse_state(request.readout)
        return Mitigable(
            lambda asked: Shifted(request, lambda turns: _Rehearsed(self, turns.circuit, measured, asked))
        )

    def __repr__(self) -> str:
        return f"a rehearsal of {self.chip.name}"

    def __deepcopy__(self, memo: dict[int, object]) -> Rehearsal:
        return self


class _Rehearsed(Runner):
    """One circuit for each run, measurement setting and gain."""

    batch_bytes = math.inf  # as on a device, where each call is a job

    def __init__(self, backend: Rehearsal, turns: Circuit, readout: Measured, mitigation: Mitigation) -> None:
        self.backend, self.shots, self._turns, self._readout = backend, backend.shots, turns, readout
        self._mitigation, (read, turned) = mitigation, read_and_turned(readout)
        self._calibrating = mitigation.readout * -(-mitigation.calibration_shots // backend.shots)
        # For each setting: its change of basis, what is then read, and how that adds to the outputs.
        self._settings: list[tuple[np.ndarray, Measured, np.ndarray | None]] = []
        if isinstance(readout, Probs):
            self._constants = np.zeros(1) if read else np.ones(1)
            self._settings += [(np.empty(0), readout, None)] * bool(read)
        else:
            self._constants, settings = settings_for(readout)
            for setting in settings:
                terms = tuple(Observable((term._replace(x=0, z=term.x | term.z),)) for term in setting.terms)
                self._settings.append((setting.basis_change(turned).ravel(), terms, setting.coefficients))
        self._prepared = cache(self._prepare)

    def circuits_per_row(self, wrt: int) -> int:
        return len(self._settings) * len(self._mitigation.gains)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        outputs, calls = np.tile(self._constants, (len(inputs), 1)), self.backend.calls
        if not self._settings:
            return outputs
        native, runners = self._prepared(np.iscomplexobj(inputs))
        if self._calibrating:
            calls += [RehearsedCall(native, self._calibrating, 0.0)] * 2  # all zeros, and all ones
        calls += [
            RehearsedCall(native, len(inputs) * len(self._settings), gain * native.seconds)
            for gain in self._mitigation.gains
        ]
        self._calibrating = 0
        if not self.backend.noisy:
            return runners[0].forward(inputs, weights)
        sizes = [len(op.angles) for op in varying_starts(self._turns)]
        vectors = np.hsplit(inputs, np.cumsum(sizes, dtype=int))[:-1]
        angles = np.hstack([*map(preparation_angles, vectors), weights])
        for runner, (basis, _, shares) in zip(runners, self._settings, strict=True):
            values = runner.forward(
                np.empty((len(angles), 0)), np.hstack([angles, np.tile(basis, (len(angles), 1))])
            )
            outputs = outputs + (values if shares is None else values @ shares)
        return outputs

    def _prepare(self, phases: bool) -> tuple[Native, list[Runner]]:
        backend, asked = self.backend, self._mitigation
        if (key := (self._turns.key(), self._readout, phases, backend.layout)) not in backend.natives:
            backend.natives[key] = Native(self._turns, self._readout, phases, backend.chip, backend.layout)
        native, steps = backend.natives[key], list[Transform]([partial(tolerant, flips=asked.flips)])
        if not backend.noisy:
            return native, [stacked(*steps, over=self._means)(Request(self._turns, self._readout))]
        steps += [partial(extrapolated, gains=asked.gains), *[_read_truly] * asked.readout]
        plan = stacked(*steps, partial(_Drawn, shots=backend.shots, rng=backend.rng), over=self._means)
        return native, [plan(native.request(readout)) for _, readout, _ in self._settings]

    def _means(self, request: Request) -> Runner:
        if request.key not in self.backend.means:
            self.backend.means[request.key] = _Remembered(cast(Planner, planned(request)))
        return self.backend.means[request.key]


def _read_truly(request: Request, plan: Plan) -> Runner:
    return corrected(request, plan, request.misreads, dict(request.misreads).copy)


class _Remembered(Runner):
    """It simulates the same rows only once, and refuses those that would take too long."""

    def __init__(self, planner: Planner) -> None:
        self.planner, self.known = planner, dict[bytes, np.ndarray]()

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if (key := hashlib.sha1(inputs.tobytes() + weights.tobytes()).digest()) not in self.known:
            cycles = self.planner.ranked(len(inputs), per_row=True)[0].cost(len(inputs))
            if self.planner.request.channels is not None and cycles > MOST_CYCLES:
                raise LimitError(
                    f"Simulating {len(inputs):,} runs under its noise would take {cycles / MOST_CYCLES:,.1f} times "
                    "the work allowed. Fewer rows take less."
                )
            self.known[key] = self.planner.forward(inputs, weights)
        return self.known[key]


class _Drawn(Runner):
    """Shots for each term apart, which needs only its light cone, where true shots need all qubits together."""

    def __init__(self, request: Request, plan: Plan, shots: int, rng: np.random.Generator) -> None:
        self.count, self.stream, readout = shots, rng, refuse_state(request.readout)
        self.lowest: np.ndarray | None = None
        if not isinstance(readout, Probs):
            terms, lowest, self.sums = separate_terms(readout)
            readout, self.lowest = terms[1:], lowest[1:]
        self.means = plan(request.about(request.circuit, readout))

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        means, lowest = self.means.forward(inputs, weights), self.lowest
        if lowest is None:
            chances = np.maximum(means, 0) / np.maximum(means, 0).sum(axis=1, keepdims=True)
            return self.stream.multinomial(self.count, chances) / self.count
        values = lowest + (1 - lowest) * frequencies((means - lowest) / (1 - lowest), self.count, self.stream)
        return self.sums[0] + values @ self.sums[1:]

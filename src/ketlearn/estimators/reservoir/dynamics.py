"""The ways to run a reservoir: with its state kept, on a simulator, or anew for each reading, anywhere."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ketlearn.backends.cost import afford
from ketlearn.backends.function import compile
from ketlearn.backends.noise.model import NoiseModel
from ketlearn.backends.protocol import Backend
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.channels import Channel
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import mask_of
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.estimators.reservoir.base import NUMBERS_PER_BLOCK, Dynamics, Windowed
from ketlearn.runtime.streams import stream
from ketlearn.simulate.planner import plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.segments.events import MOST_FUSED_QUBITS
from ketlearn.simulate.segments.reading import diagonal
from ketlearn.simulate.segments.recurrence import recurrence
from ketlearn.simulate.segments.runner import MOST_MIXED_QUBITS

CALM = np.pi / 2  # the angle of a value at its column's centre


@dataclass(frozen=True)
class Drive:
    """Up to half of the qubits take inputs. More columns than that take several turns in each step."""

    evolution: Circuit
    columns: int
    times: int
    correlations: bool

    @property
    def turns(self) -> int:
        return -(-self.columns // (self.evolution.n_qubits // 2))

    @property
    def n_inputs(self) -> int:
        return -(-self.columns // self.turns)

    @property
    def groups(self) -> list[tuple[int, ...]]:
        """The qubits of each product of Z that is read."""
        qubits = range(self.evolution.n_qubits)
        return [group for size in range(1, 2 + self.correlations) for group in combinations(qubits, size)]

    @property
    def terms(self) -> list[Term]:
        return [Term(1.0, z=mask_of(group)) for group in self.groups]

    def load(self) -> Circuit:
        circuit, qubits = Circuit(self.n_inputs), range(self.n_inputs)
        return circuit.reset(qubits).ry(circuit.inputs(self.n_inputs), qubits)

    def circuit(self, turns: int, last_times: int) -> Circuit:
        circuit, load = Circuit(self.evolution.n_qubits), self.load()
        for turn, angles in enumerate(circuit.inputs(turns, self.n_inputs), 1):
            circuit.append(load, range(self.n_inputs), inputs=angles)
            for _ in range(self.times if turn < turns else last_times):
                circuit.append(self.evolution)
        return circuit

    def in_turns(self, angles: np.ndarray) -> np.ndarray:
        spare = (0, 0), (0, 0), (0, self.turns * self.n_inputs - self.columns)
        return np.pad(angles, spare, constant_values=CALM).reshape(len(angles), -1, self.n_inputs)


class Kept(Dynamics):
    """The state goes on undisturbed, as if each reading came from runs of its own from the very start."""

    def __init__(self, drive: Drive, backend: Backend | None) -> None:
        n, backend = drive.evolution.n_qubits, Simulator() if backend is None else backend
        advice = "Give memory=, the number of steps to run again for each reading."
        if not isinstance(backend, Simulator):
            raise KetlearnError(f"Only a Simulator can read a state and keep it. {advice}")
        noise = NoiseModel().after(backend.noise) if isinstance(backend.noise, Channel) else backend.noise
        if noise is not None and noise.wiring is not None:
            raise KetlearnError(f"A device's noise model needs whole circuits to route. {advice}")
        if n > MOST_MIXED_QUBITS:
            raise LimitError(
                f"A state of {n} qubits cannot be kept; the limit is {MOST_MIXED_QUBITS}. {advice}"
            )

        def request(circuit: Circuit) -> Request:
            probs = Probs.on(range(circuit.n_qubits))
            _, channels, misreads = (noise or NoiseModel()).attach(circuit, probs)[0]
            return Request(circuit.copy(), probs, channels=channels, misreads=misreads)

        self.drive, self.shots, self.rng = drive, backend.shots, stream(backend.seed)
        self.signs = np.transpose([diagonal(term, np.arange(2**n), range(n)) for term in drive.terms])
        values = self.signs if self.shots is None else np.eye(2**n)
        self.steps = recurrence(request(drive.load()), request(drive.evolution), drive.times, values, plan)
        self.start = self.steps.start()

    def read(self, series: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        turns, times = self.drive.in_turns(series), self.drive.times
        features = np.empty((*turns.shape[:2], times, self.signs.shape[1]))
        for span in row_blocks(turns.shape[1], NUMBERS_PER_BLOCK // (len(turns) * times * len(self.signs))):
            found, state = self.steps.advance(turns[:, span], state, True)
            features[:, span] = found if self.shots is None else self._sampled(found, self.shots)
        return features.reshape(*series.shape[:2], -1), state

    def skip(self, series: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.steps.advance(self.drive.in_turns(series), state, False)[1]

    def _sampled(self, chances: np.ndarray, shots: int) -> np.ndarray:
        chances = np.maximum(chances, 0)
        return self.rng.multinomial(shots, chances / chances.sum(axis=-1, keepdims=True)) @ self.signs / shots


def windowed(drive: Drive, backend: Backend | None, memory: int) -> Windowed:
    """Once a window's resets outnumber the qubits, circuits too need a density matrix, and one for each time."""
    evolution = drive.evolution
    is_ideal = backend is None or (isinstance(backend, Simulator) and backend.without_shots().exact)
    is_long = memory * drive.turns * drive.n_inputs > evolution.n_qubits
    is_small = evolution.n_qubits <= MOST_FUSED_QUBITS and not evolution.is_dynamic
    return (Restarted if is_ideal and is_long and is_small else Rewound)(drive, backend, memory)


class Restarted(Windowed):
    """The state is kept through each window, from |0...0>, so all times of its last step share the earlier ones."""

    def __init__(self, drive: Drive, backend: Backend | None, memory: int) -> None:
        self.kept, self.start = Kept(drive, backend), np.full((1, memory - 1, drive.columns), CALM)

    def of_windows(self, windows: np.ndarray) -> np.ndarray:
        kept, steps = self.kept, _as_series(windows)
        found = [
            kept.read(steps[rows, -1:], kept.skip(steps[rows, :-1], kept.start))[0]
            for rows in row_blocks(len(steps), NUMBERS_PER_BLOCK // (4 * kept.start.size))
        ]
        return np.concatenate(found).reshape(*windows.shape[:2], -1)


class Rewound(Windowed):
    """Each reading is an ordinary circuit, which runs the last `memory` steps from |0...0>."""

    def __init__(self, drive: Drive, backend: Backend | None, memory: int) -> None:
        self.drive, self.start = drive, np.full((1, memory - 1, drive.columns), CALM)
        readout, before = [Observable((term,)) for term in drive.terms], (memory - 1) * drive.turns
        self.functions = [
            compile(drive.circuit(before + turn + 1, time + 1), readout, backend)
            for turn, time in np.ndindex(drive.turns, drive.times)
        ]
        for k, function in enumerate(self.functions):
            if (rng := function.runner.rng) is not None:  # one seed would give every time the same luck
                rng.bit_generator.state = np.random.PCG64(rng.integers(2**63) + k).state

    def of_windows(self, windows: np.ndarray) -> np.ndarray:
        steps = _as_series(windows)
        angles = self.drive.in_turns(steps).reshape(len(steps), -1)
        afford([function.runner for function in self.functions], len(angles))
        found = [function(angles[:, : function.circuit.n_inputs]) for function in self.functions]
        return np.hstack(found, dtype=float).reshape(*windows.shape[:2], -1)


def _as_series(windows: np.ndarray) -> np.ndarray:
    return windows.swapaxes(2, 3).reshape(-1, windows.shape[3], windows.shape[2])

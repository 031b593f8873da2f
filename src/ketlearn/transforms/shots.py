"""Simulated shots: draws from exact probabilities, at a cost that does not grow with their number."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit.operations import Operation, angles_of
from ketlearn.circuit.readouts import Observable, Probs
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import members
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.runtime.memory import require
from ketlearn.simulate.density.noisy import Measured, Noisy, Placed, causes, read_qubits
from ketlearn.simulate.planner import Planner
from ketlearn.simulate.protocol import Runner
from ketlearn.simulate.structure import connected, union
from ketlearn.transforms.angles import split_angles
from ketlearn.transforms.measurement import Setting, settings_for
from ketlearn.transforms.shifts import ShiftRunner, seen_angles, weights_under

MOST_JOINT_QUBITS = 26
OUTCOMES_PER_BLOCK = 2**20
BYTES_PER_OUTCOME = 24  # beside the call's outputs: its chance, its count and a run's own output
BYTES_PER_COUNT = 200  # a string, an integer and their place in a dict

Plan = Callable[[Noisy, Measured], Runner]


def sampling_runner(
    noisy: Noisy, readout: Measured, plan: Plan, shots: int, rng: np.random.Generator
) -> ShiftRunner:
    """`plan` gives the exact runners that the draws come from."""
    split = split_angles(noisy.circuit, global_phase=False)
    channels: dict[int, list[Placed]] = defaultdict(list)
    for count, placed in sorted(noisy.channels.items()):
        channels[bisect_left(split.origins, count)] += placed
    turns = Noisy(split.circuit, dict(channels), noisy.misreads)
    if any(channels.values()):
        events = causes(turns.events(), read_qubits(readout))
        seen = weights_under(angles_of(event for event in events if isinstance(event, Operation)))
    else:
        seen = seen_angles(split, readout)
    return ShiftRunner(noisy.circuit, split, Draws(turns, readout, plan, shots, rng), seen)


def frequencies(chances: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """How often each of some separate events happens. Rounding may have put a chance just outside 0 to 1."""
    return rng.binomial(shots, np.clip(chances, 0, 1)) / shots


class _Joint(NamedTuple):
    """Qubits whose outcomes are drawn together, and the terms read from them; without terms, `Probs`."""

    runner: Runner
    qubits: Sequence[int]
    setting: Setting | None


class Draws:
    """Samples with the joint distribution that a device's would have.

    Terms of one setting share their shots, so they are drawn together, unless nothing in their past does.
    A term that stands alone and has two values needs only its expectation, and one binomial draw.
    """

    batch_bytes = 2.0**25

    def __init__(
        self, noisy: Noisy, readout: Measured, plan: Plan, shots: int, rng: np.random.Generator
    ) -> None:
        self.shots, self.rng = shots, rng
        self._joint: list[_Joint] = []
        lone: list[Setting] = []
        if isinstance(readout, Probs):
            self._joint.append(_joint(noisy, plan, readout.qubits or (), None))
            self._constants, self._n_settings = np.zeros(2 ** len(readout.qubits or ())), 1
        else:
            self._constants, settings = settings_for(readout)
            self._n_settings, pasts = len(settings), noisy.pasts()
            for part in (part for setting in settings for part in _independent(setting, pasts)):
                first, *others = part.terms
                if others or 0 != first.projected != first.support:
                    self._joint.append(_joint(noisy, plan, part.qubits, part))
                else:
                    lone.append(part)
        self.columns = len(self._constants)
        self._working_bytes = max((_bytes(len(each.qubits), each.runner) for each in self._joint), default=0)
        self._lone = plan(noisy, tuple(Observable(tuple(part.terms)) for part in lone)) if lone else None
        self._lone_coefficients = np.array([part.coefficients[0] for part in lone])
        self._lowest = np.array([0.0 if part.terms[0].projected else -1.0 for part in lone])

    def estimate(self, amplitudes: np.ndarray, angles: np.ndarray) -> np.ndarray:
        outputs = np.tile(self._constants, (len(angles), 1))
        if self._lone is not None:
            span = 1 - self._lowest
            for rows in row_blocks(len(angles), OUTCOMES_PER_BLOCK // len(span)):
                chances = (self._lone.forward(amplitudes[rows], angles[rows]) - self._lowest) / span
                values = self._lowest + span * frequencies(chances, self.shots, self.rng)
                outputs[rows] += values @ self._lone_coefficients
        for joint in self._joint:
            for rows in row_blocks(len(angles), OUTCOMES_PER_BLOCK >> len(joint.qubits)):
                outputs[rows] += self._sums(joint, amplitudes[rows], angles[rows]) / self.shots
        return outputs

    def _sums(self, joint: _Joint, amplitudes: np.ndarray, angles: np.ndarray) -> np.ndarray:
        chances = np.maximum(joint.runner.forward(amplitudes, angles), 0, dtype=float)
        chances /= chances.sum(axis=1, keepdims=True)
        counts = self.rng.multinomial(self.shots, chances)
        if joint.setting is None:
            return counts
        seen, sums = np.flatnonzero(counts.any(axis=0)), np.zeros((len(counts), self.columns))
        for block in row_blocks(len(seen), OUTCOMES_PER_BLOCK // 8):
            bits = (seen[block, None] >> np.arange(len(joint.qubits))[::-1] & 1).astype(np.uint8)
            times = counts[:, seen[block]].astype(float)
            for part in joint.setting.parts(4 * OUTCOMES_PER_BLOCK // max(times.shape)):
                sums += times @ part.values(bits, joint.qubits).astype(float) @ part.coefficients
        return sums

    def afford(self, runs: int) -> None:
        """Simulated shots are free, but for their memory."""
        require(8 * runs * self.columns + self._working_bytes, f"Drawing the shots of {runs:,} run(s)")

    def explain(self) -> str:
        first = self._lone or next((joint.runner for joint in self._joint), None)
        draws = f"{len(self._lowest)} binomial and {len(self._joint)} multinomial draw(s)"
        text = f"{self.shots:,} shots in each of {self._n_settings} measurement setting(s), by {draws} a run."
        return text if first is None else f"{text}\nExact probabilities: {first.explain()}"


def _independent(setting: Setting, pasts: Sequence[int]) -> list[Setting]:
    reaches = [union(pasts[q] for q in members(term.support)) for term in setting.terms]
    groups = ([k for k, reach in enumerate(reaches) if reach & group] for group in connected(reaches))
    return [Setting([setting.terms[k] for k in group], setting.coefficients[group]) for group in groups]


def _bytes(n_qubits: int, runner: Runner | None = None) -> int:
    """The memory for a draw from so many qubits, with the state that their chances come from."""
    bits = min(method.bits for method in runner.methods) if isinstance(runner, Planner) else 0
    return (BYTES_PER_OUTCOME << n_qubits) + (16 << max(n_qubits, bits))


def _joint(noisy: Noisy, plan: Plan, qubits: Sequence[int], setting: Setting | None) -> _Joint:
    if len(qubits) > MOST_JOINT_QUBITS:
        raise LimitError(
            f"Shots must be drawn from {len(qubits)} qubits together; the limit is {MOST_JOINT_QUBITS}."
        )
    require(_bytes(len(qubits)), f"Drawing shots from {len(qubits)} qubits together")
    circuit = noisy.circuit.copy()
    if setting is not None:
        for q, angles in zip(qubits, setting.basis_change(qubits).tolist(), strict=True):
            circuit.operations += [
                Operation(n, (a,), (q,)) for n, a in zip(("rz", "ry"), angles, strict=True) if a
            ]
    return _Joint(plan(noisy._replace(circuit=circuit), Probs(qubits)), qubits, setting)


def counts(function: Any, inputs: Any = None, weights: Any = None) -> list[dict[str, int]]:
    """For each row, how often each bit string was read, from a `Probs` function compiled with shots.

    The first qubit of the readout is the first character. Strings that never came up are left out.
    """
    shots = getattr(getattr(function, "backend", None), "shots", None)
    if shots is None or not isinstance(function.readout, Probs):
        raise KetlearnError("counts() needs a function compiled with Probs(), on a back end with shots.")
    width = len(function.readout.qubits or ())
    n_rows = len(function.arguments(inputs, weights)[0])
    require(n_rows * ((8 << width) + BYTES_PER_COUNT * min(shots, 2**width)), "The counts of these rows")
    rows = function(inputs, weights)
    return [{f"{k:0{width}b}": round(row[k] * shots) for k in np.flatnonzero(row)} for row in rows]

"""Simulated shots: draws from exact probabilities, whose cost does not grow with their number; or else one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.circuit.steps import members
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.runtime.memory import require
from ketlearn.simulate.method import Plan
from ketlearn.simulate.noisy import read_qubits
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, UNMITIGATED, Mitigation, Runner
from ketlearn.simulate.structure import connected, union
from ketlearn.transforms.corrected import tolerant, without_misreads
from ketlearn.transforms.linear import times_kron
from ketlearn.transforms.measurement import Scoring, Setting, refuse_state, settings_for

MOST_JOINT_QUBITS = 26
MOST_SCORED_QUBITS = 8  # of a corrected term that stands alone; a wider one is drawn as if it had two values
MOST_SINGLE_SHOTS = 10**8
OUTCOMES_PER_BLOCK, BITS_PER_BLOCK = 2**20, 2**24
BYTES_PER_OUTCOME = 24  # beside the call's outputs: its chance, its count and a run's own output


def frequencies(chances: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    """How often each of some separate events happens. Rounding may have put a chance just outside 0 to 1."""
    return rng.binomial(shots, np.clip(chances, 0, 1)) / shots


class SampledOverlaps(Runner):
    """Without noise, a pair's count of all zeros is a binomial draw from its exact overlap."""

    def __init__(self, exact: Runner, shots: int, rng: np.random.Generator) -> None:
        self.overlaps, self.shots, self.rng = exact.overlaps, shots, rng

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        raise KetlearnError("A state cannot be read with shots.")


class _Joint(NamedTuple):
    """Qubits whose outcomes are drawn together, and the terms read from them; without terms, `Probs`."""

    runner: Runner
    qubits: Sequence[int]
    setting: Setting | None

    @property
    def is_wide(self) -> bool:
        """Whether it has too many outcomes to list, so that its shots are drawn one by one."""
        return len(self.qubits) > MOST_JOINT_QUBITS


class Sampled(Runner):
    """A transform that draws samples with the joint distribution that a device's would have.

    Terms of one setting share their shots, so they are drawn together, unless nothing in their past does.
    A term that stands alone and has two values needs only its expectation, and one binomial draw.
    """

    shots: int
    rng: np.random.Generator

    def __init__(
        self,
        request: Request,
        plan: Plan,
        shots: int,
        rng: np.random.Generator,
        mitigation: Mitigation = UNMITIGATED,
    ) -> None:
        self.shots, self.rng, readout = shots, rng, refuse_state(request.readout)
        read = members(read_qubits(readout)) if mitigation.readout else []
        misreads = {q: request.misreads[q] for q in read if q in request.misreads}
        self._scoring = Scoring.undoing(misreads, mitigation.flips)
        self._joint: list[_Joint] = []
        lone: list[Setting] = []
        if isinstance(readout, Probs):
            self._joint.append(_joint(request, plan, readout.qubits or (), None))
            self.draws = self._joint[0].is_wide
            self._constants, self._n_settings = np.zeros(0 if self.draws else request.columns), 1
        else:
            self._constants, settings = settings_for(readout)
            self._n_settings, pasts = len(settings), request.noisy.pasts()
            for part in (part for setting in settings for part in _independent(setting, pasts)):
                first, *others = part.terms
                is_scored = self._scoring.inverses and 1 < len(part.qubits) <= MOST_SCORED_QUBITS
                if others or is_scored or 0 != first.projected != first.support:
                    self._joint.append(_joint(request, plan, part.qubits, part))
                else:
                    lone.append(part)
        if shots > MOST_SINGLE_SHOTS and any(joint.is_wide for joint in self._joint):
            raise LimitError(
                f"Shots from over {MOST_JOINT_QUBITS} qubits together are drawn one by one, and may number "
                f"{MOST_SINGLE_SHOTS:.0e} at most."
            )
        self.columns = len(self._constants)
        self._working_bytes = max(
            (_bytes(len(each.qubits), each.runner.state_bytes) for each in self._joint if not each.is_wide),
            default=0,
        )
        alone = tuple(Observable(tuple(part.terms)) for part in lone)
        means = partial(without_misreads, plan=plan) if self._scoring.inverses else plan
        self._lone = (
            tolerant(request.about(request.circuit, alone), means, mitigation.flips) if lone else None
        )
        self._lone_coefficients = np.array([part.coefficients[0] for part in lone])
        self._lowest, self._highest = np.reshape(
            [self._two_values(part.terms[0]) for part in lone], (-1, 2)
        ).T

    def _two_values(self, term: Term) -> tuple[float, float]:
        """The scores of a lone term's shots. On many qubits, they keep its mean, and roughly its spread."""
        scores = [self._scoring.scores(term, q) for q in members(term.support)]
        if len(scores) == 1:
            return scores[0].min(), scores[0].max()
        if term.projected:
            return 0.0, max(prod(np.abs(each).max() for each in scores), 1.0)
        highest = prod(np.ptp(each) / 2 for each in scores)
        return -highest, highest

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.draws:
            self.afford(len(inputs))
        outputs = np.tile(self._constants, (len(inputs), 1))
        if self._lone is not None:
            span = self._highest - self._lowest
            for rows in row_blocks(len(inputs), OUTCOMES_PER_BLOCK // len(span)):
                chances = (self._lone.forward(inputs[rows], weights_of(rows, weights)) - self._lowest) / span
                values = self._lowest + span * frequencies(chances, self.shots, self.rng)
                outputs[rows] += values @ self._lone_coefficients
        for joint in self._joint:
            if joint.is_wide:
                self._add_means(joint, inputs, weights, outputs)
                continue
            for rows in row_blocks(len(inputs), OUTCOMES_PER_BLOCK >> len(joint.qubits)):
                outputs[rows] += self._sums(joint, inputs[rows], weights_of(rows, weights)) / self.shots
        return outputs

    def draw(
        self, inputs: np.ndarray, weights: np.ndarray, shots: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        return self._joint[0].runner.draw(inputs, weights, shots, rng)

    def _add_means(self, joint: _Joint, inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
        assert joint.setting is not None
        most = BITS_PER_BLOCK // max(len(joint.qubits), len(joint.setting.terms))
        for rows in row_blocks(len(inputs), most // self.shots):
            for first in range(0, self.shots, most):
                shots = min(most, self.shots - first)
                bits = np.array(joint.runner.draw(inputs[rows], weights_of(rows, weights), shots, self.rng))
                sums = joint.setting.values(bits, joint.qubits, self._scoring).sum(axis=1)
                outputs[rows] += sums @ joint.setting.coefficients / self.shots

    def _sums(self, joint: _Joint, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        chances = np.maximum(joint.runner.forward(inputs, weights), 0, dtype=float)
        chances /= chances.sum(axis=1, keepdims=True)
        counts = self.rng.multinomial(self.shots, chances)
        if joint.setting is None:
            return (
                times_kron(counts, self._scoring.factors(joint.qubits)) if self._scoring.inverses else counts
            )
        seen, sums = np.flatnonzero(counts.any(axis=0)), np.zeros((len(counts), self.columns))
        for block in row_blocks(len(seen), OUTCOMES_PER_BLOCK // 8):
            bits = (seen[block, None] >> np.arange(len(joint.qubits))[::-1] & 1).astype(np.uint8)
            times = counts[:, seen[block]].astype(float)
            for part in joint.setting.parts(4 * OUTCOMES_PER_BLOCK // max(times.shape)):
                sums += (
                    times @ part.values(bits, joint.qubits, self._scoring).astype(float) @ part.coefficients
                )
        return sums

    def afford(self, rows: int) -> None:
        """Simulated shots are free, but for their memory."""
        if self.draws:
            raise LimitError(
                f"The probabilities of {len(self._joint[0].qubits)} qubits together are too many to list; "
                f"the limit is {MOST_JOINT_QUBITS}. counts() and sample() give the shots."
            )
        require(8 * rows * self.columns + self._working_bytes, f"Drawing the shots of {rows:,} run(s)")

    def shortcut(self) -> str:
        runners = [joint.runner for joint in self._joint] + ([self._lone] if self._lone else [])
        return min((runner.shortcut() for runner in runners), key=bool, default="")

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        first = self._lone or next((joint.runner for joint in self._joint), None)
        text = (
            f"Outputs are means of {self.shots:,} shots in each of {self._n_settings} measurement setting(s), "
            "drawn from the exact probabilities."
        )
        return text if first is None else f"{text}\n{first.explain(rows)}"


def _independent(setting: Setting, pasts: Mapping[int, int]) -> list[Setting]:
    reaches = [union(pasts[q] for q in members(term.support)) for term in setting.terms]
    groups = ([k for k, reach in enumerate(reaches) if reach & group] for group in connected(reaches))
    return [Setting([setting.terms[k] for k in group], setting.coefficients[group]) for group in groups]


def _bytes(n_qubits: int, state_bytes: int = 0) -> int:
    """The memory for a draw from so many qubits, with the state that their chances come from."""
    return (BYTES_PER_OUTCOME << n_qubits) + max(16 << n_qubits, state_bytes)


def _joint(request: Request, plan: Plan, qubits: Sequence[int], setting: Setting | None) -> _Joint:
    circuit = request.circuit.copy()
    if setting is not None:
        for q, angles in zip(qubits, setting.basis_change(qubits).tolist(), strict=True):
            circuit.operations += [
                Operation(n, (a,), (q,)) for n, a in zip(("rz", "ry"), angles, strict=True) if a
            ]
    asked = request.about(circuit, Probs.on(qubits))
    if len(qubits) <= MOST_JOINT_QUBITS:
        require(_bytes(len(qubits)), f"Drawing shots from {len(qubits)} qubits together")
        return _Joint(plan(asked), qubits, setting)
    head = f"Shots must be drawn from {len(qubits)} qubits together; the limit is {MOST_JOINT_QUBITS}"
    if request.channels is not None:
        raise LimitError(f"{head} with noise.")
    try:
        return _Joint(plan(replace(asked, draws=True)), qubits, setting)
    except LimitError as refusal:
        raise LimitError(f"{head}, unless a method can draw them one by one. {refusal}") from None

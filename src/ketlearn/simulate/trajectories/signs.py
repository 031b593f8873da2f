"""Pauli errors, drawn before the run. Each only reverses some later turns and terms of the readout.

So a trajectory is one row of a circuit without noise, whose added features are the signs, and any method can run it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from math import pi
from operator import xor

import numpy as np

from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, Operation, operation_for
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import Flip, Step, Turn, mask_of, members
from ketlearn.runtime.memory import require
from ketlearn.simulate.planner import Planner
from ketlearn.simulate.request import Request
from ketlearn.simulate.statevector.compile.frame import quarters_in
from ketlearn.simulate.structure import Body, union, visible
from ketlearn.simulate.trajectories.reading import Reading
from ketlearn.simulate.trajectories.sampler import Sampler, pauli_chances

KEPT_BYTES = 2**24  # of states between a forward and a backward pass; larger arrays are new pages each time


class Signs(Sampler):
    """An error is a mask of what it reverses: each term, each qubit whose value is read, then each turn."""

    def __init__(self, request: Request, operations: Sequence[Operation], reading: Reading) -> None:
        readout = Probs.on(reading.wires) if reading.wires else tuple(Observable((t,)) for t in reading.terms)
        starts, events = _seen(operations, readout)
        valued = members(mask_of(reading.wires) | union(term.projected for term in reading.terms))
        turns = [each for each in events if isinstance(each, Turn) and quarters_in(each.angle) is None]
        self.n_terms, self.n_signs = len(reading.terms), len(reading.terms) + len(valued) + len(turns)
        self._tabulate([*_errors(events, reading, valued, self.n_signs)])
        self.angles = Angles([turn.angle for turn in turns])

        circuit = request.circuit.copy(starts)
        signs = list(circuit.inputs(self.n_signs - self.n_terms + 1, name="sign"))  # a block cannot be empty
        of_turns = iter(signs[len(valued) :])
        for step in events:
            if isinstance(step, Turn) and quarters_in(step.angle) is None:
                step = step._replace(angle=next(of_turns) * step.angle)
            circuit.operations += [] if isinstance(step, Operation) else [operation_for(step)]
        circuit.operations += [
            Operation("rx", (pi / 2 * (1 - s),), (q,)) for q, s in zip(valued, signs, strict=False)
        ]
        self.ideal = Planner(Request(circuit, readout, request.precision))
        self.state_bytes = self.ideal.state_bytes
        self.numbers_each = len(self._chances) + circuit.n_inputs + reading.size

    def _tabulate(self, sites: list[dict[int, float]]) -> None:
        """Each site's errors take their shares of the interval from its number to the next."""
        size = -(-self.n_signs // 8)
        require(2 * size * sum(map(len, sites)), "The table of what each error reverses")
        masks = b"".join(mask.to_bytes(size, "little") for site in sites for mask in site)
        self._masks = np.frombuffer(masks, np.uint8).reshape(-1, size)
        sums = [np.cumsum(list(site.values())) for site in sites]
        self._starts = np.concatenate(
            [[], *(k + np.append(0, own[:-1]) / own[-1] for k, own in enumerate(sums))]
        )
        self._chances = np.minimum([own[-1] for own in sums], 1.0)
        self._by_now = 1 - np.cumprod(1 - self._chances)  # the chance of some error up to each site
        self.share = float(self._by_now.max(initial=0))

    def cost(self, count: int) -> float:
        return self.ideal.ranked(count)[0].cost(count) + 20.0 * count * self.numbers_each

    def explain(self) -> str:
        return (
            f"Pauli errors at {len(self._chances):,} places change the signs of angles; the run with none has "
            f"chance {1 - self.share:.2g}, and is weighed exactly. Each runs on {self.ideal.ranked(64)[0].name}."
        )

    def shortcut(self) -> str:
        return self.ideal.shortcut()

    def _draw(self, rng: np.random.Generator | None, count: int) -> np.ndarray:
        """`(count, signs)`, true where reversed. Each has at least one error: the first is drawn first."""
        masks = np.zeros((count, self._masks.shape[1]), np.uint8)
        if rng is not None:
            first = np.searchsorted(self._by_now, rng.random(count) * self.share)[:, None]
            sites = np.arange(len(self._chances))
            later = (rng.random((count, len(sites))) < self._chances) & (sites > first)
            runs, hit = np.nonzero(later | (sites == first))
            errors = np.searchsorted(self._starts, hit + rng.random(len(hit)), "right") - 1
            np.bitwise_xor.at(masks, runs, self._masks[errors])
        return np.unpackbits(masks, axis=1, count=self.n_signs, bitorder="little").view(bool)

    def _runs(
        self, inputs: np.ndarray, rng: np.random.Generator | None, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """The distinct rows to run, each trajectory's row, and the signs of its terms."""
        of_terms, of_rows = np.split(self._draw(rng, count), [self.n_terms], axis=1)
        of_rows = np.pad(of_rows, ((0, 0), (0, 1)))
        packed = np.packbits(of_rows, axis=1)
        _, first, row_of = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
        rows = np.hstack([inputs.repeat(len(first), axis=0), 1.0 - 2 * of_rows[first]])
        return rows, row_of, 1.0 - 2 * of_terms if self.n_terms else 1.0

    def values(
        self, inputs: np.ndarray, weights: np.ndarray, rng: np.random.Generator | None, count: int
    ) -> np.ndarray:
        rows, row_of, signs = self._runs(inputs, rng, count)
        return np.asarray(self.ideal.forward(rows, weights)[row_of] * signs)

    def slopes(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator | None,
        count: int,
        cotangent: np.ndarray,
        level: float,
        wrt: int,
    ) -> np.ndarray:
        rows, row_of, signs = self._runs(inputs, rng, count)
        shares, total = (
            np.zeros((len(rows), len(cotangent))),
            np.zeros(inputs.size + len(weights), rows.dtype),
        )
        np.add.at(shares, row_of, signs * cotangent)
        for block in row_blocks(len(rows), max(KEPT_BYTES // max(self.state_bytes, 1), 2)):
            by_rows, by_weights = self.ideal.vjp(rows[block], weights, wrt)[1](shares[block])
            total += np.concatenate([by_rows[:, : inputs.size].sum(axis=0), by_weights])
        return total


def are_signs(operations: Sequence[Operation]) -> bool:
    """Whether all that is random is Pauli errors."""
    random = (op for op in operations if op.is_dynamic)
    return all(op.condition is None and pauli_chances(op.matrix) is not None for op in random)


def _seen(
    operations: Sequence[Operation], readout: tuple[Observable, ...] | Probs
) -> tuple[Sequence[Operation], list[Step | Operation]]:
    """The starts, then steps and channels. Pauli errors leave a light cone as it is."""
    events: list[Step | Operation] = []
    for op in operations:
        if op.name != AMPLITUDES:  # steps are copied, so that each has an id of its own
            events += [op] if op.name == CHANNEL else [step._replace() for step in op.steps()]
    starts = [op for op in operations if op.name == AMPLITUDES]
    body = visible(Body(starts, [each for each in events if not isinstance(each, Operation)]), readout)
    kept = set(map(id, body.steps))
    return body.starts, [each for each in events if isinstance(each, Operation) or id(each) in kept]


def _errors(
    events: Sequence[Step | Operation], reading: Reading, valued: Sequence[int], n_signs: int
) -> Iterator[dict[int, float]]:
    """For each channel that can change anything, the chance of each mask. An error passes through Clifford steps."""
    by_x, by_z = defaultdict[int, int](int), defaultdict[int, int](int)  # what X and Z on each qubit reverse

    def include(x: int, z: int, mask: int) -> None:
        for holders, qubits in (by_z, x), (by_x, z):
            for q in members(qubits):
                holders[q] ^= mask

    read = [(term.x, term.z & ~mask_of(valued)) for term in reading.terms] + [(0, 1 << q) for q in valued]
    for k, axis in enumerate(read):
        include(*axis, 1 << k)
    for event in reversed(events):
        if isinstance(event, Flip):
            for control in members(event.controls):
                by_x[control] ^= by_x[event.target]
                by_z[event.target] ^= by_z[control]
        elif isinstance(event, Turn):
            if (quarters := quarters_in(event.angle)) is None:
                include(event.x, event.z, 1 << (n_signs := n_signs - 1))
            elif quarters % 2:
                own = [*(by_x[q] for q in members(event.x)), *(by_z[q] for q in members(event.z))]
                include(event.x, event.z, reduce(xor, own, 0))
        else:
            masks, site = [0], defaultdict[int, float](float)
            for q in event.qubits:
                masks = [mask ^ own for mask in masks for own in (0, by_x[q], by_x[q] ^ by_z[q], by_z[q])]
            chances = pauli_chances(event.matrix)
            assert chances is not None
            for mask, chance in zip(masks, chances.tolist(), strict=True):
                if mask and chance:
                    site[mask] += chance
            yield from [site] if site else []

"""Trajectories whose chances depend on the state: damping, any other channel, measurement and reset.

A branch is drawn with its true chance p. The gradient is that of the branch without normalising it, over p;
that of the normalised state would miss how p itself changes.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from ketlearn.circuit.conditions import FIRST_BIT, Condition
from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term
from ketlearn.runtime.lanes import DOUBLES, aligned
from ketlearn.runtime.memory import require, size_text
from ketlearn.runtime.pauses import for_each_pausing
from ketlearn.simulate.request import Request
from ketlearn.simulate.structure import union
from ketlearn.simulate.trajectories import routines
from ketlearn.simulate.trajectories.blocks import Block, Event, blocks_of, turned
from ketlearn.simulate.trajectories.reading import Reading
from ketlearn.simulate.trajectories.sampler import Sampler

AMPLITUDES_PER_BATCH, MOST_PER_BATCH = 2**19, 256
MOST_GROWTH = 1e5  # of rounding errors as blocks are undone; past it, the state before a block is saved
SAVED_STATES = 2  # for each trajectory on average; past them, a state is found again from the start
LEAST_CALM = 0.2  # the chance of no jump at all, from which it pays to weigh that run exactly
CYCLES_PER_AMPLITUDE, CYCLES_PER_EVENT = 0.5, 20_000  # for each column of a block's matrix; for a batch


class Jumps(Sampler):
    """Qubits take the bits of a state's index in order of first use, and a block passes over those so far."""

    hazards: np.ndarray | None = None  # for one row: each event's chance of a jump, if none came before
    calm: np.ndarray  # what is read from that row with no jump

    def __init__(self, request: Request, operations: Sequence[Operation], reading: Reading) -> None:
        (self.blocks, angles), self.reading = blocks_of(request, operations), reading
        self.angles, self.places, self.passes = Angles(angles), dict[int, int](), []
        for block in self.blocks:
            offsets = [0]
            for q in block.qubits:
                bit = 1 << self.places.setdefault(q, len(self.places))
                offsets = [offset | own for offset in offsets for own in (0, bit)]
            self.passes.append((tuple(offsets), 1 << len(self.places)))
        for wire in members(mask_of(reading.wires) | union(term.support for term in reading.terms)):
            if wire < FIRST_BIT:
                self.places.setdefault(wire, len(self.places))
        self.bits = len(self.places)
        self.batch = min(max(AMPLITUDES_PER_BATCH >> self.bits, DOUBLES), MOST_PER_BATCH)
        self.state_bytes = 16 * (2 + SAVED_STATES) * self.batch << self.bits
        require(self.state_bytes, f"{self.batch} states of {self.bits} qubits, with their gradients,")
        self.n_events = sum(len(block.events) for block in self.blocks)
        self.state_bytes += 32 * self.batch * sum(len(b.events) << 2 * len(b.qubits) for b in self.blocks)
        self.numbers_each = reading.size

    def for_row(self, inputs: np.ndarray, weights: np.ndarray) -> Self:
        batch = _Batch(self, self.angles.values(inputs, weights)[0], self._draws(None), [])
        values = np.empty((self.batch, self.reading.size))
        for_each_pausing(lambda _: chain(batch.run(keep=False), batch.read(values)), [None], self.state_bytes)
        if (chance := np.prod(1 - np.array(batch.hazards))) < LEAST_CALM:
            return self
        own = copy.copy(self)
        own.share, own.hazards, own.calm = 1 - chance, np.array(batch.hazards), values[:1]
        return own

    def _draws(self, rng: np.random.Generator | None) -> np.ndarray:
        """For each event and trajectory; a low one jumps. Given `hazards`, the first jump is drawn first."""
        if rng is None:
            return np.full((self.n_events, self.batch), 1 - 1e-9)  # only an almost certain jump happens
        draws = rng.random((self.n_events, self.batch))
        if self.hazards is not None:
            by_now = 1 - np.cumprod(1 - self.hazards)
            first = np.searchsorted(by_now, rng.random(self.batch) * by_now[-1])
            draws[first, np.arange(self.batch)] *= self.hazards[first]
            draws[np.arange(self.n_events)[:, None] < first] = 1
        return draws

    def cost(self, count: int) -> float:
        work = sum(len(offsets) * size for offsets, size in self.passes) + (
            2 + len(self.reading.terms) << self.bits
        )
        return -(-count // self.batch) * (
            CYCLES_PER_AMPLITUDE * self.batch * work + CYCLES_PER_EVENT * self.n_events
        )

    def explain(self) -> str:
        return (
            f"Each is a state of {self.bits} qubits that jumps at random, in {len(self.blocks):,} passes. "
            f"Memory: up to {size_text(self.state_bytes)} for {self.batch} at a time."
        )

    def _each_batch(
        self,
        task: Callable[[_Batch, slice], Iterator[None]],
        angles: np.ndarray,
        rng: np.random.Generator | None,
        count: int,
    ) -> None:
        """Each has its own stream, so that no thread's pace changes what another draws."""
        parts = row_blocks(count, self.batch)
        own = zip(parts, rng.spawn(len(parts)) if rng else [None], strict=True)
        for_each_pausing(
            lambda each: task(_Batch(self, angles, self._draws(each[1])), each[0]), own, self.state_bytes
        )

    def values(
        self, inputs: np.ndarray, weights: np.ndarray, rng: np.random.Generator | None, count: int
    ) -> np.ndarray:
        if rng is None:
            return self.calm
        values = np.empty((count + self.batch, self.reading.size))

        def task(batch: _Batch, part: slice) -> Iterator[None]:
            yield from batch.run(keep=False)
            yield from batch.read(values[part.start : part.start + self.batch])

        self._each_batch(task, self.angles.values(inputs, weights)[0], rng, count)
        return values[:count]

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
        """The chances sum to 1, so taking `level` from the readout adds no bias, and spares variance."""
        angles = self.angles.values(inputs, weights)[0]
        slopes = np.zeros((-(-count // self.batch), len(angles)))

        def task(batch: _Batch, part: slice) -> Iterator[None]:
            yield from batch.run(keep=True)
            counted = np.arange(self.batch) < part.stop - part.start
            yield from batch.pull(cotangent, level, counted, slopes[part.start // self.batch])

        self._each_batch(task, angles, rng, count)
        by_inputs, by_weights = self.angles.pull(inputs, weights, slopes.sum(axis=0, keepdims=True), wrt)
        return np.concatenate([by_inputs[0], by_weights])


class _Passed(NamedTuple):
    """What a block did: its matrix; each event's own, the product so far, and where it acted."""

    matrix: np.ndarray
    events: list[tuple[np.ndarray, np.ndarray, np.ndarray | bool]]
    saved: dict[int, np.ndarray] | None  # states that undoing it would not give; None if too many


class _Batch:
    """Trajectories that run together. Their states are not normalised. `hazards`, if given, is filled for the first."""

    def __init__(
        self, plan: Jumps, angles: np.ndarray, draws: np.ndarray, hazards: list[float] | None = None
    ) -> None:
        self.plan, self.angles, self.count = plan, angles, plan.batch
        self.draws, self.hazards = iter(draws), hazards
        self.states, self.spare = self._zeros(1 << plan.bits), self._zeros(16)[0]
        self.states[:, 0] = 1
        self.records: dict[int, np.ndarray] = {}
        self.passed: list[_Passed] = []

    def _zeros(self, numbers: int) -> np.ndarray:
        return aligned(np.zeros, 2 * numbers * self.count).reshape(-1, 2 * numbers, DOUBLES)

    def _packed(self, numbers: np.ndarray) -> np.ndarray:
        lanes = self._zeros(numbers[0].size)
        lanes.mT[:] = np.ascontiguousarray(numbers, complex).view(float).reshape(lanes.mT.shape)
        return lanes

    def _unpacked(self, lanes: np.ndarray, *shape: int) -> np.ndarray:
        return np.ascontiguousarray(lanes.mT).view(complex).reshape(self.count, *shape)

    def _lane(self, states: np.ndarray, k: int, size: int) -> np.ndarray:
        return states[k // DOUBLES, : 2 * size, k % DOUBLES]

    def _holds(self, condition: Condition) -> np.ndarray:
        holds = np.zeros(self.count, bool)
        for case in condition.cases:
            holds ^= np.all([self.records[wire] == value for wire, value in case], axis=0)
        return holds

    def run(self, keep: bool) -> Iterator[None]:
        growth, room = np.ones(self.count), SAVED_STATES * self.count << self.plan.bits
        for block, (offsets, size) in zip(self.plan.blocks, self.plan.passes, strict=True):
            passed = self._draw(block, offsets, size)
            if keep:
                largest, *_, least = np.linalg.svd(passed.matrix, compute_uv=False).T
                lost = growth * largest > MOST_GROWTH * least
                growth = np.divide(growth * largest, least, out=np.ones(self.count), where=~lost)
                if (needed := size * int(lost.sum())) > room:
                    passed = passed._replace(saved=None)
                elif needed:
                    room -= needed
                    lanes = np.flatnonzero(lost).tolist()
                    passed = passed._replace(
                        saved={k: self._lane(self.states, k, size).copy() for k in lanes}
                    )
                self.passed.append(passed)
            yield routines.apply(self.states, self._packed(passed.matrix), offsets, size, self.spare)

    def _draw(self, block: Block, offsets: tuple[int, ...], size: int) -> _Passed:
        """The state is looked at only if some draw is low enough that it matters."""
        same, density, trail = np.eye(len(offsets)), None, []
        product = same
        for event, draws in zip(block.events, self.draws, strict=False):
            picks: np.ndarray | int = 0
            chances = np.zeros((1, 1))
            if event.bound and (draws.min() < event.bound or self.hazards is not None):
                if density is None:
                    routines.reduce(self.states, sums := self._zeros(same.size), offsets, size)
                    density = self._unpacked(sums, *same.shape)
                chances = _chances(event, product @ density @ product.conj().mT)
                picks = ((draws[:, None] >= chances.cumsum(axis=1)).sum(axis=1) + 1) % len(event.matrices)
            own = event.matrices[picks]
            own = own if event.slot is None else turned(own, self.angles[event.slot])
            acts: np.ndarray | bool = True
            if event.condition is not None:
                own = np.where((acts := self._holds(event.condition))[:, None, None], own, same)
            if self.hazards is not None:
                self.hazards.append(min(max(chances[0].sum(), 0), 1) * np.ravel(acts)[0])
            if event.bit is not None:
                self.records[event.bit] = np.broadcast_to(picks % 2 * acts, self.count)
            trail.append((own, product := own @ product, acts))
        if density is not None:  # so that the states stay near unit length
            scale = np.einsum("tab,tab->t", product @ density, np.broadcast_to(product.conj(), density.shape))
            scales = scale.real[:, None, None] ** -0.5
            trail.append((scales * same, product := scales * product, True))
        return _Passed(np.broadcast_to(product, (self.count, *same.shape)), trail, {})

    def _term(self, term: Term) -> tuple[list[int], np.ndarray]:
        """Its masks on the state's index, and a factor for each trajectory from its Ys and measured bits."""
        factors = np.full(self.count, 1j ** ((term.x & term.z).bit_count() % 4) * (term.x >> FIRST_BIT == 0))
        for wire in members(term.support >> FIRST_BIT << FIRST_BIT):
            bits = self.records[wire]
            factors *= bits == term.ones >> wire & 1 if term.projected >> wire & 1 else 1 - 2 * bits
        places = self.plan.places
        return [mask_of(places[q] for q in members(mask) if q < FIRST_BIT) for mask in term[1:]], factors

    def _value(self, term: Term) -> np.ndarray:
        masks, factors = self._term(term)
        routines.read(self.states, *masks, sums := self._zeros(1))
        return np.asarray((self._unpacked(sums) * factors).real)

    def _outcomes(self) -> Iterator[np.ndarray]:
        """For each trajectory, the column of each amplitude."""
        index, places = np.arange(1 << self.plan.bits), self.plan.places
        of_qubits, of_bits = np.zeros_like(index), np.zeros(self.count, np.int64)
        for shift, wire in enumerate(reversed(self.plan.reading.wires)):
            if wire < FIRST_BIT:
                of_qubits |= (index >> places[wire] & 1) << shift
            else:
                of_bits |= self.records[wire] << shift
        return (of_qubits | own for own in of_bits)

    def read(self, values: np.ndarray) -> Iterator[None]:
        for column, term in enumerate(self.plan.reading.terms):
            values[:, column] = self._value(term)
            yield
        for k, columns in enumerate(self._outcomes() if self.plan.reading.wires else ()):
            squares = self._lane(self.states, k, len(columns)) ** 2
            values[k] = np.bincount(columns, squares[::2] + squares[1::2], values.shape[1])
            yield
        values /= self._value(Term(1.0))[:, None]

    def pull(
        self, cotangent: np.ndarray, level: float, counted: np.ndarray, slopes: np.ndarray
    ) -> Iterator[None]:
        costates, scales = self._zeros(1 << self.plan.bits), counted / self._value(Term(1.0))
        for term, share in [(Term(1.0), -level), *zip(self.plan.reading.terms, cotangent, strict=False)]:
            if share:
                masks, factors = self._term(term)
                yield routines.read_back(
                    self.states, *masks, self._packed(share * scales * factors), costates
                )
        for k, columns in enumerate(self._outcomes() if self.plan.reading.wires else ()):
            own = self._lane(costates, k, len(columns))
            own += (scales[k] * cotangent[columns]).repeat(2) * self._lane(self.states, k, len(columns))
            yield
        for number, block in reversed(list(enumerate(self.plan.blocks))):
            (matrix, trail, saved), (offsets, size) = self.passed.pop(), self.plan.passes[number]
            to_undo, sums = matrix.copy(), self._zeros(len(offsets) ** 2)
            to_undo[slice(None) if saved is None else list(saved)] = np.eye(len(offsets))
            yield from self._restore(saved, size)
            inverses, adjoints = self._packed(np.linalg.inv(to_undo)), self._packed(matrix.conj().mT)
            yield routines.undo(self.states, inverses, costates, adjoints, sums, offsets, size, self.spare)
            outer = self._unpacked(sums, *matrix.shape[1:])
            for k, (own, so_far, acts) in reversed(list(enumerate(trail))):
                if k < len(block.events) and (event := block.events[k]).slot is not None:
                    traces = np.einsum("...ab,...ba->...", event.matrices[0] @ so_far, outer)
                    slopes[event.slot] = np.sum(traces.imag * acts)
                outer = outer @ own

    def _restore(self, saved: dict[int, np.ndarray] | None, size: int) -> Iterator[None]:
        for k, state in (saved or {}).items():
            self._lane(self.states, k, size)[:] = state
        if saved is None:
            self.states[:, 0], self.states[:, 1:] = 1, 0
            for passed, own in zip(self.passed, self.plan.passes, strict=False):
                yield routines.apply(self.states, self._packed(passed.matrix), *own, self.spare)


def _chances(event: Event, densities: np.ndarray) -> np.ndarray:
    """Of each operator but the first. Together they come to the event's bound at most."""
    later = event.matrices[1:]
    chances = np.einsum("kab,tba->tk", later.conj().mT @ later, densities).real
    return np.asarray(chances / np.trace(densities, axis1=1, axis2=2).real[:, None])

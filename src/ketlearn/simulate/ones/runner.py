"""Values and adjoint gradients of a circuit that keeps the number of ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import comb, prod
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import Turn, members
from ketlearn.errors import LimitError, TooEntangledError
from ketlearn.runtime.lanes import DOUBLES, aligned
from ketlearn.runtime.memory import require, size_text
from ketlearn.runtime.pauses import for_each_pausing
from ketlearn.simulate.method import Executable
from ketlearn.simulate.ones import routines
from ketlearn.simulate.ones.finding import MOST_FLIPPED, PHASE, Action, Found, is_balanced, patterns
from ketlearn.simulate.ones.sector import WORK_PER_CALL, Program, Sector, assemble, position
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull
from ketlearn.simulate.statevector.compile.frame import Frame
from ketlearn.simulate.structure import Body, light_cones, union

CYCLES_PER_CALL, CYCLES_PER_ANGLE = 300_000, 80
CYCLES_PER_PAIR, CYCLES_PER_PAIR_OF_VECTORS = 5, 12
MOST_STATES_IN_LANES = 2**18  # past this, a state for each lane would leave the cache
STATES_PER_TASK = 2**15
MOST_KEPT_BYTES = 2**26
MOST_STATES = 2**32 - 1


class _Task(NamedTuple):
    """Rows with one number of ones, which go through the routines together."""

    rows: np.ndarray
    starts: np.ndarray
    program: Program
    size: int
    lanes: int

    def zeros(self, entries: int) -> np.ndarray:
        groups = -(-len(self.rows) // self.lanes)
        shape = (groups, entries) if self.lanes == 1 else (groups, entries, self.lanes)
        return aligned(np.zeros, prod(shape)).reshape(shape)

    def by_lane(self, array: np.ndarray) -> np.ndarray:
        """A view as `(groups, entries, lanes)`."""
        return array.reshape(*array.shape[:2], self.lanes)

    def packed(self, by_row: np.ndarray) -> np.ndarray:
        array, (groups, lanes) = self.zeros(by_row.shape[1]), np.divmod(np.arange(len(by_row)), self.lanes)
        self.by_lane(array)[groups, :, lanes] = by_row
        return array

    def unpacked(self, array: np.ndarray) -> np.ndarray:
        groups, lanes = np.divmod(np.arange(len(self.rows)), self.lanes)
        return self.by_lane(array)[groups, :, lanes]


class OnesRunner(Executable):
    """Where features set the ones, it gives up on rows that are not bits, or that `rivals` run for less."""

    idea = "The gates only move ones among the qubits, so only bit strings with that many ones are held."

    def __init__(self, name: str, found: Found, request: Request, rivals: Sequence[Executable]) -> None:
        self.name, self.dtype, readout = name, request.dtype, request.readout
        self.draws, self.columns = request.draws, 0 if request.draws else request.columns
        self.may_give_up, self.rivals = bool(found.set_by), rivals if found.set_by else []
        observables = readout if isinstance(readout, tuple) else ()
        self.readings = _readings(observables, found)
        outcomes = readout.qubits or () if isinstance(readout, Probs) else ()
        self.outcome_bits = [_parity_of(q, found.frame) for q in outcomes]
        read_x = union(action.x for action, _, _ in self.readings)
        read = union([*(_support(action) for action, _, _ in self.readings), *dict(self.outcome_bits)])
        stand_ins = [Turn(action.x, _support(action), k) for k, (action, _) in enumerate(found.moves)]
        (cone,) = light_cones(Body([], stand_ins), [(read_x, read)])
        moves = [found.moves[int(step[-1])] for step in cone.steps]
        self.moves = [action for action, _ in moves]
        if all(action.kind == PHASE for action in self.moves):
            raise LimitError("No gate that the readout sees moves a one.")
        # But for a global phase, a turn about Z is a phase of twice its angle on the states of one parity.
        doubled = [found.parts.angle(form) * (2 if action.kind == PHASE else 1) for action, form in moves]
        self.angles, self.qubits = Angles(doubled), members(cone.qubits() | read)
        self.start = np.array([found.ones >> q & 1 for q in self.qubits], bool)
        self.set_places = [k for k, q in enumerate(self.qubits) if q in found.set_by]
        self.features = [found.set_by[self.qubits[k]] for k in self.set_places]
        self.ones = 1 if self.features else int(self.start.sum())  # the least that is likely, if it varies
        self._actions = [*self.moves, *(action for action, _, _ in self.readings)]
        self._programs: dict[int, Program] = {}
        self._works: dict[int, float] = {}
        self.state_bytes, self.numbers_per_row = self._bytes(self.ones), 4 * len(moves) + self.columns

    def _bytes(self, ones: int) -> int:
        """A state, its costate and their bits. Raises `LimitError` if they or the lists would not fit."""
        n, what = len(self.qubits), f"The states with {ones:,} ones among {len(self.qubits):,} qubits"
        require(size := (48 + n // 4) * comb(n, ones), what)
        if comb(n, ones) > MOST_STATES:
            raise LimitError(f"{what} number over {MOST_STATES:,}.")
        require(size + 24 * sum(_pairs(action, n, ones) for action in set(self._actions)), what)
        return size

    def _cycles(self, rows: int, ones: int) -> tuple[float, int]:
        """With the number of lanes that takes the fewest."""
        n = len(self.qubits)
        if ones not in self._works:
            self._works[ones] = float(comb(n, ones) + sum(_pairs(each, n, ones) for each in self._actions))
        ways = [(rows * CYCLES_PER_PAIR, 1), (-(-rows // DOUBLES) * CYCLES_PER_PAIR_OF_VECTORS, DOUBLES)]
        each, lanes = min(ways) if comb(n, ones) <= MOST_STATES_IN_LANES else ways[0]
        return each * self._works[ones] + rows * CYCLES_PER_ANGLE * len(self.moves), lanes

    def cost(self, rows: int) -> float:
        return CYCLES_PER_CALL + self._cycles(rows, self.ones)[0]

    def gradient_cost(self, rows: int) -> float:
        return 3.5 * self.cost(rows)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        n, moves = len(self.qubits), f"{len(self.moves):,} moves"
        if self.features:
            return f"Each row of bits sets the number of ones among {n:,} qubits, which {moves} keep."
        size = comb(n, self.ones)
        return f"{moves} keep {self.ones:,} one(s) among {n:,} qubits: {size:,} amplitudes, {size_text(16 * size)}."

    def shortcut(self) -> str:
        """With ones on a large share of the qubits, the cost is exponential again."""
        n, counts = len(self.qubits), list(self._programs) if self.features else [self.ones]
        return self.name if counts and all(comb(n, ones) ** 2 <= 2**n for ones in counts) else ""

    def _starts(self, inputs: np.ndarray) -> dict[int, list[tuple[int, int]]]:
        """For each number of ones, its rows and their first states."""
        if not self.features:
            start = position(np.flatnonzero(self.start).tolist())
            return {self.ones: [(row, start) for row in range(len(inputs))]}
        if not np.isin(values := inputs[:, self.features], (0, 1)).all():
            raise TooEntangledError("At this width, each feature that sets a qubit must be 0 or 1.")
        bits, starts = np.tile(self.start, (len(inputs), 1)), defaultdict(list)
        bits[:, self.set_places] ^= values == 1
        for row, own in enumerate(bits):
            places = np.flatnonzero(own).tolist()
            starts[len(places)].append((row, position(places)))
        try:
            for ones in starts.keys() - self._programs.keys():
                self._bytes(ones)
        except LimitError as refusal:
            raise TooEntangledError(str(refusal)) from None
        cycles = sum(self._cycles(len(rows), ones)[0] for ones, rows in starts.items())
        sure = (
            way for way in self.rivals if way.differentiable and not (way.may_give_up or way.shares_weights)
        )
        if any(way.cost(len(inputs)) < cycles for way in sure if way.state_bytes < MOST_KEPT_BYTES):
            raise TooEntangledError("Another method takes less for rows with so many ones.")
        return starts

    def _tasks(self, inputs: np.ndarray) -> list[_Task]:
        tasks = []
        for ones, listed in self._starts(inputs).items():
            (rows, starts), size = np.array(listed).T, comb(len(self.qubits), ones)
            if (program := self._programs.get(ones)) is None:
                known = None if self.features else starts[0]
                own = self.moves, self.readings, [] if self.draws else self.outcome_bits, self.columns
                program = self._programs[ones] = assemble(Sector(self.qubits, ones), known, *own)
            lanes = self._cycles(len(rows), ones)[1]
            groups = min(STATES_PER_TASK // (size * lanes), WORK_PER_CALL // 16 // int(self._works[ones]))
            for block in row_blocks(len(rows), lanes * max(groups, 1)):
                tasks.append(_Task(rows[block], starts[block], program, size, lanes))
        return tasks

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.vjp(inputs, weights, 0)[0]

    def draw(
        self, inputs: np.ndarray, weights: np.ndarray, shots: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        tasks, angles = self._tasks(inputs), self.angles.values(inputs, weights)
        bits, seeds = (
            np.empty((len(inputs), shots, len(self.outcome_bits)), np.int8),
            rng.integers(2**63, size=len(inputs)),
        )

        def find_bits(task: _Task) -> Iterator[None]:
            turns, states = _begin(task, angles)
            yield from _move(task, turns, states)
            for row, squares in zip(task.rows, task.unpacked(states) ** 2, strict=True):
                drawn = np.random.default_rng(seeds[row]).choice(
                    task.size, shots, p=squares[::2] + squares[1::2]
                )
                for k, (mask, flipped) in enumerate(self.outcome_bits):
                    bits[row, :, k] = task.program.sector.parity(mask, drawn) ^ flipped
                    yield

        for_each_pausing(find_bits, tasks, max(48 * task.size * task.lanes for task in tasks))
        return list(bits)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        """A feature that sets a qubit has no slope at 0 or 1, since no reading joins two numbers of ones."""
        tasks, angles = self._tasks(inputs), self.angles.values(inputs, weights)
        outputs, most = np.empty((len(inputs), self.columns)), max(48 * t.size * t.lanes for t in tasks)
        keeps = wrt and sum(16 * task.size * len(task.rows) for task in tasks) <= MOST_KEPT_BYTES
        kept: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def find_values(task: _Task) -> Iterator[None]:
            turns, states = begun = _begin(task, angles)
            yield from _move(task, turns, states)
            yield from _read(task, states, outputs)
            if keeps:
                kept[id(task)] = begun

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slopes = np.empty(angles.shape)

            def find_slopes(task: _Task) -> Iterator[None]:
                turns, states = (last := kept.pop(id(task), None)) or _begin(task, angles)
                yield from () if last else _move(task, turns, states)
                yield from _pull(task, turns, states, cotangent, slopes)

            for_each_pausing(find_slopes, tasks, most)
            return self.angles.pull(inputs, weights, slopes, wrt)

        for_each_pausing(find_values, tasks, most)
        return outputs.astype(self.dtype, copy=False), pull


def _begin(task: _Task, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moves' cosines and sines, and the first states."""
    own, states = angles[task.rows], task.zeros(2 * task.size)
    groups, lanes = np.divmod(np.arange(len(own)), task.lanes)
    task.by_lane(states)[groups, 2 * task.starts, lanes] = 1
    return task.packed(np.stack([np.cos(own), np.sin(own)], axis=2).reshape(len(own), -1)), states


def _move(task: _Task, turns: np.ndarray, states: np.ndarray) -> Iterator[None]:
    for entries in task.program.moves:
        yield routines.move(entries, task.program.lists, turns, states)


def _read(task: _Task, states: np.ndarray, outputs: np.ndarray) -> Iterator[None]:
    program, columns = task.program, outputs.shape[1]
    if len(program.outcomes):
        for row, squares in zip(task.rows, task.unpacked(states) ** 2, strict=True):
            outputs[row] = np.bincount(program.outcomes, squares[::2] + squares[1::2], columns)
        return
    values = task.zeros(columns)
    for entries in program.readings:
        yield routines.read(entries, program.lists, states, values)
    outputs[task.rows] = task.unpacked(values) + program.constants


def _pull(
    task: _Task, turns: np.ndarray, states: np.ndarray, cotangent: np.ndarray, slopes: np.ndarray
) -> Iterator[None]:
    program, shares, costates = task.program, task.packed(cotangent[task.rows]), task.zeros(2 * task.size)
    if len(program.outcomes):
        np.multiply((2 * shares)[:, program.outcomes.repeat(2)], states, out=costates)
    for entries in program.readings:
        yield routines.read_back(entries, program.lists, states, costates, shares)
    own = task.zeros(slopes.shape[1])
    for entries in reversed(program.moves):
        yield routines.move_back(entries, program.lists, turns, states, costates, own)
    slopes[task.rows] = task.unpacked(own)


def _support(action: Action) -> int:
    return action.x | action.z | union(mask for mask, _ in action.within)


def _pairs(action: Action, n: int, ones: int) -> int:
    """A bound on the length of its lists."""
    if action.kind == PHASE:
        return min(comb(n, ones), _support(action).bit_count() * comb(n - 1, max(min(ones, n - ones) - 1, 0)))
    half = action.x.bit_count() // 2
    return comb(n - 2 * half, ones - half) if ones >= half else 0


def _parity_of(qubit: int, frame: Frame) -> tuple[int, int]:
    """The stored bits whose parity a qubit reads, and whether it reads the opposite."""
    if (image := frame.image(0, 1 << qubit)).x:
        raise LimitError("Its last gates change the number of ones.")
    return image.z, image.power // 2


def _readings(observables: Sequence[Observable], found: Found) -> list[tuple[Action, int, float]]:
    shares: dict[tuple[Action, int], float] = defaultdict(float)
    for column, observable in enumerate(observables):
        for term in observable.terms:
            image = found.frame.image(term.x, term.z)
            if image.x.bit_count() % 2 and not found.set_by:
                continue
            if image.x.bit_count() % 2 or image.x.bit_count() > MOST_FLIPPED:
                raise LimitError(f"It cannot read {term}, which flips too many qubits or an odd number.")
            parities = ((q, *_parity_of(q, found.frame)) for q in members(term.projected))
            within = tuple((mask, flipped ^ term.ones >> q & 1) for q, mask, flipped in parities)
            for action, sign in patterns(image):
                if is_balanced(action):
                    shares[action._replace(within=within), column] += sign * float(term.coefficient)
    return [(action, column, share) for (action, column), share in shares.items() if share]

"""One assembled program: its cost, its working memory, and how its rows are shared among threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import typeof

from ketlearn.engine.assemble import Assembled
from ketlearn.engine.kernels.jobs import FAULTS, NEXT_CHUNK, Chunks, Job, run_rows
from ketlearn.engine.kernels.program import (
    AMPLITUDES,
    DIAGONAL,
    JOIN,
    MEASURE,
    PASS,
    SMALL_VECTORS,
    Space,
)
from ketlearn.engine.lanes import lane_count
from ketlearn.engine.memory import require
from ketlearn.engine.threads import for_each, thread_count, together
from ketlearn.errors import KetlearnError

# Costs are rough counts of processor cycles.
CYCLES_PER_AMPLITUDE = {PASS: 6, DIAGONAL: 12, JOIN: 10, MEASURE: 5}
CYCLES_PER_MEMBER, CYCLES_PER_GATHER, GRADIENT_FACTOR = 40, 16, 4
CHUNK_CYCLES = 40_000  # worth taking from a shared counter
THREAD_CYCLES = 400_000  # worth waking a thread for
CALL_CYCLES = 600_000_000  # Ctrl-C is seen only between calls
MOST_CHUNK_GROUPS = 64  # bounds the rounding of sums in single precision
MOST_TOTALS = 2**18
MOST_PARTS = 64
MOST_SPARE_BYTES = 40 * 2**20
MOST_PRIVATE_STATE_BYTES = 4 * 2**20  # threads share a larger state, so that memory does not grow with them
_PAGE, _STAGGER = 4096, 1088
_compiled: dict[np.dtype, Callable[..., None]] = {}


class NotFiniteError(KetlearnError):
    """An angle came out as NaN or infinite."""


class Plan:
    def __init__(self, assembled: Assembled, columns: int) -> None:
        self.assembled, self.program, self.columns = assembled, assembled.program, columns
        self.dtype, operations, stages = (
            self.program.signs.dtype,
            self.program.operations,
            self.program.stages,
        )
        self.lanes = lane_count(self.dtype)
        self.group = 1 if self.program.wide else self.lanes
        self.state_size = self.lanes * self.program.state_vectors
        self.state_bytes = self.state_size * self.dtype.itemsize
        tiles = np.repeat(stages["n_tiles"], stages["stop"] - stages["first"])
        each = (
            np.array([CYCLES_PER_AMPLITUDE[kind] for kind in operations["kind"].tolist()])
            * 2.0 ** operations["bits"]
        )
        gathered = (stages["tiles"] != 0) * stages["n_tiles"] @ 2.0 ** stages["bits_out"]
        work = tiles @ (each + CYCLES_PER_MEMBER * (operations["stop"] - operations["first"]))
        self.cycles = int(work + CYCLES_PER_GATHER * gathered) + self.state_size // 2 + 200
        self._spare: dict[tuple[bool, bool], list[Space]] = {}

    def run(self, job: Job, n_totals: int = 0) -> np.ndarray:
        """Run the job's rows, and return their `n_totals` totals."""
        rows, cycles = len(job.inputs), self.cycles * GRADIENT_FACTOR if job.wrt else self.cycles
        work, counters = -(-rows // self.group) * cycles, np.zeros(2, np.int64)
        if work < THREAD_CYCLES and rows <= MOST_CHUNK_GROUPS * self.group:
            totals = np.zeros((1 if n_totals else 0, n_totals))
            self._run_chunks(job, Chunks(rows, totals, counters), 0, rows)
            _check(counters)
            return totals.ravel()
        if self.program.wide and self._shares_state(rows, cycles):
            totals = np.zeros((1 if n_totals else 0, n_totals))
            self._run_sharing(job, Chunks(1, totals, counters))
            return totals.ravel()
        groups = min(max(CHUNK_CYCLES // cycles, 1), MOST_CHUNK_GROUPS)
        most = max(min(CALL_CYCLES // (groups * cycles), MOST_TOTALS // (n_totals + 1)), 1) * thread_count()
        count = min(-(-rows // (groups * self.group)), most)
        # Row 0 carries the sum so far, so chunks are added in one order however many a call takes.
        totals = np.zeros((1 + count if n_totals else 1, n_totals))
        chunks = Chunks(groups * self.group, totals[1:], counters)
        helping = Chunks(chunks.rows, chunks.totals, counters, bool(groups * cycles < THREAD_CYCLES))
        for first in range(0, rows, count * chunks.rows):
            if first:
                totals[0], totals[1:], counters[NEXT_CHUNK] = np.add.reduce(totals), 0, 0
            stop = min(first + count * chunks.rows, rows)
            own, lent = (partial(self._run_chunks, job, each, first, stop) for each in (chunks, helping))
            together(own, min(count, work // THREAD_CYCLES + 1), lent)
            _check(counters)
        return np.add.reduce(totals)

    def load(self, space: Space, job: Job, chunks: Chunks) -> None:
        """Run no rows. `run_batches` holds a copy of the kernel, which must never be the first to load."""
        if self.dtype not in _compiled:
            self._call(space, job, chunks, 0, 0, 0, 0, 1)

    def _call(self, *arguments: Any) -> None:
        """Their types never vary within a precision, and Numba takes as long to check as a small job to run."""
        if (compiled := _compiled.get(self.dtype)) is None:
            compiled = _compiled[self.dtype] = run_rows.compile(
                tuple(map(typeof, (self.program, *arguments)))
            )
        compiled(self.program, *arguments)

    def _shares_state(self, rows: int, cycles: int) -> bool:
        large = self.state_bytes > MOST_PRIVATE_STATE_BYTES or cycles > 2 * CALL_CYCLES
        return large or (rows == 1 and cycles > 8 * THREAD_CYCLES * len(self.program.stages))

    def _run_chunks(self, job: Job, chunks: Chunks, first: int, stop: int) -> None:
        space = self.take_space(job.wrt != 0)
        self._call(space, job, chunks, first, stop, -1, 0, 1)
        self.give_back(space)

    def _run_sharing(self, job: Job, chunks: Chunks) -> None:
        """One row at a time, with the tiles of each stage cut into parts that keep their own sums."""
        space, tiles = self.take_space(job.wrt != 0), self.program.stages["n_tiles"].tolist()
        most = min(max(self.state_bytes >> 22, 8), MOST_PARTS)
        sums = np.zeros((most, len(space.sums)), self.dtype)

        def run_part(task: tuple[int, int, int, int]) -> None:
            row, step, part, parts = task
            own = self.take_space(job.wrt != 0, with_state=False)
            view = own._replace(
                state=space.state, costate=space.costate, factors=space.factors, sums=sums[part]
            )
            self._call(view, job, chunks, row, row + 1, step, part, parts)
            self.give_back(own)

        for row in range(len(job.inputs)):
            for step, count in enumerate([0, *tiles, 0] + ([*tiles[::-1], 0] if job.wrt else [])):
                if parts := min(count, most):
                    for_each(run_part, [(row, step, part, parts) for part in range(parts)])
                    continue
                space.sums[:], sums[:] = sums.sum(axis=0), 0
                self._call(space, job, chunks, row, row + 1, step, 0, 1)
                _check(chunks.counters)
        self.give_back(space)

    def take_space(self, backward: bool, with_state: bool = True) -> Space:
        try:
            return self._spare.setdefault((backward, with_state), []).pop()
        except IndexError:
            return self._new_space(backward, with_state)

    def give_back(self, space: Space) -> None:
        if space.state.base.nbytes <= MOST_SPARE_BYTES:  # type: ignore[union-attr]
            self._spare[len(space.table_sums) > 0, len(space.state) > 0].append(space)

    def _new_space(self, backward: bool, with_state: bool) -> Space:
        program, lanes, n_sums = self.program, self.lanes, self.assembled.n_sums
        state, stages = self.state_size * with_state, program.stages
        tile = 2 * lanes << int(stages["bits_out"].max()) if stages["tiles"].any() else 0
        entries = lanes * (2 << int(program.operations["rank"].max(initial=0)))
        outputs = self.group * self.columns * (backward and with_state and program.readout != AMPLITUDES)
        sizes = [state, state * backward, tile, tile * backward, 2 * entries, entries * backward]
        sizes += [self.assembled.n_cached_phases, SMALL_VECTORS * lanes, 3 * n_sums * lanes, n_sums * lanes]
        *flat, sums, scores, cotangent = _carve([*sizes, outputs, outputs], self.dtype)
        values, adjoints = _carve([len(program.nodes) * lanes] * 2, np.dtype(float))
        sums[:], adjoints[:] = 0, 0
        shaped = (array.reshape(self.group, -1) for array in (scores, cotangent))
        return Space(*flat, sums, *shaped, values, adjoints, np.zeros(lanes, np.int64))  # type: ignore[call-arg]


def _check(counters: np.ndarray) -> None:
    if counters[FAULTS]:
        raise NotFiniteError("An angle is NaN or infinite.")


def _carve(sizes: list[int], dtype: np.dtype) -> list[np.ndarray]:
    """Aligned arrays from one allocation, staggered so that equal indices fall in different cache sets."""
    lengths = [-(-size * dtype.itemsize // _PAGE) * _PAGE + _STAGGER for size in sizes]
    require(sum(lengths), "The working memory of this circuit")
    memory = np.empty(sum(lengths) + _PAGE, np.uint8)
    arrays, at = [], -memory.ctypes.data % _PAGE
    for size, length in zip(sizes, lengths, strict=True):
        arrays.append(memory[at : at + size * dtype.itemsize].view(dtype))
        at += length
    return arrays

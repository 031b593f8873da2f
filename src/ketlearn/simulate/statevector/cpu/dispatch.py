"""One assembled program: its cost, and how its work is shared among threads."""

from typing import Any

import numpy as np

from ketlearn.errors import NotFiniteError
from ketlearn.runtime.lanes import lane_count
from ketlearn.runtime.native import Routine
from ketlearn.runtime.threads import for_each, share, thread_count
from ketlearn.simulate.recording import Replay
from ketlearn.simulate.statevector.compile.assemble import Assembled
from ketlearn.simulate.statevector.compile.program import (
    DIAGONAL,
    JOIN,
    MATRIX,
    MEASURE,
    PASS,
    PRODUCT,
    Program,
    Space,
    Stage,
)
from ketlearn.simulate.statevector.cpu.jobs import EVERY_STEP, FAULTS, NEXT_CHUNK, Chunks, Job, run_rows
from ketlearn.simulate.statevector.cpu.workspace import Workspace

# Costs are rough counts of processor cycles.
CYCLES_PER_AMPLITUDE = {PASS: 6, DIAGONAL: 12, JOIN: 10, MEASURE: 5, MATRIX: 3, PRODUCT: 5}
CYCLES_PER_MEMBER, CYCLES_PER_GATHER, GRADIENT_FACTOR = 40, 16, 4
CHUNK_CYCLES = 40_000  # worth taking from a shared counter
THREAD_CYCLES = 200_000  # worth another thread
CALL_CYCLES = 600_000_000  # Ctrl-C is seen only between calls
MOST_CHUNK_GROUPS = 64  # bounds the rounding of sums in single precision
MOST_TOTALS = 2**18
MOST_PARTS = 64
MOST_STORED_CALLS = 2048
MOST_PRIVATE_STATE_BYTES = 4 * 2**20  # threads share a larger state, so that memory does not grow with them
_routines: dict[np.dtype, Routine] = {}  # the types of the arguments never vary within a precision


class Dispatcher:
    def __init__(self, assembled: Assembled, columns: int) -> None:
        self.program, self.dtype = assembled.program, assembled.program.signs.dtype
        lanes = lane_count(self.dtype)
        self.group = 1 if self.program.wide else lanes  # the rows that run together
        self.state_size = lanes * self.program.state_vectors
        self.state_bytes = self.state_size * self.dtype.itemsize
        self.cycles = _stage_cycles(self.program) + self.state_size // 2 + 200  # for one group, forwards
        self.workspace = Workspace(assembled, self.group, columns)

    def run(self, job: Job, n_totals: int = 0) -> np.ndarray:
        """Run the job's rows, and return their `n_totals` totals."""
        rows, cycles = len(job.inputs), self.cycles * GRADIENT_FACTOR if job.wrt else self.cycles
        if self._is_one_chunk(rows, cycles):
            return self.run_alone(job, rows, rows, n_totals)
        if self._shares_state(rows, cycles):
            return self._run_sharing_state(job, n_totals)
        return self._run_sharing_rows(job, cycles, n_totals)

    def record(self, jobs: list[Job], zeroed: list[np.ndarray], n_totals: int = 0) -> Replay | None:
        """The calls that `run` makes for these like jobs. None if they take turns."""
        rows, wrt = len(jobs[0].inputs), jobs[0].wrt
        cycles = self.cycles * GRADIENT_FACTOR if wrt else self.cycles
        size, count = rows, 1
        if not self._is_one_chunk(rows, cycles):
            size, count = self._chunking(rows, cycles, n_totals)
            if self._shares_state(rows, cycles) or count * size < rows:
                return None
        threads = self._threads(
            len(jobs) * rows, cycles, min(len(jobs) * count, MOST_STORED_CALLS // len(jobs))
        )
        return self._replay(jobs, rows, size, np.zeros((len(jobs), count, n_totals)), threads, zeroed)

    def record_alone(self, job: Job, rows: int, chunk_rows: int, n_totals: int) -> Replay:
        """The call that `run_alone` makes."""
        return self._replay([job], rows, chunk_rows, np.zeros((1, 1, n_totals)), 1, [])

    def _replay(
        self,
        jobs: list[Job],
        rows: int,
        size: int,
        totals: np.ndarray,
        threads: int,
        zeroed: list[np.ndarray],
    ) -> Replay:
        counters = np.zeros((len(jobs), 2), np.int64)
        tasks = [(job, Chunks(size, totals[k], counters[k]), 0, rows) for k, job in enumerate(jobs)]
        spaces = [self.workspace.take(jobs[0].wrt != 0) for _ in range(threads)]
        zeroed = [each for each in (*zeroed, totals, counters) if each.size]
        held = self.program, spaces, tasks
        return Replay(self._stored(spaces, tasks), held, zeroed, counters[:, FAULTS], totals)

    def _stored(self, spaces: list[Space], tasks: list[tuple[Job, Chunks, int, int]]) -> np.ndarray:
        """Each thread goes through all tasks in a space of its own. They start apart, and so seldom meet."""
        shares = []
        for seat, space in enumerate(spaces):
            first = seat * len(tasks) // len(spaces)
            shares.append(
                [(self.program, space, *task, EVERY_STEP, 0, 1) for task in tasks[first:] + tasks[:first]]
            )
        return self._routine(shares[0][0]).stored(shares)

    def _threads(self, rows: int, cycles: int, most: int) -> int:
        return max(min(-(-rows // self.group) * cycles // THREAD_CYCLES + 1, most, thread_count()), 1)

    def _is_one_chunk(self, rows: int, cycles: int) -> bool:
        groups = -(-rows // self.group)
        return groups * cycles < THREAD_CYCLES and groups <= MOST_CHUNK_GROUPS

    def _chunking(self, rows: int, cycles: int, n_totals: int) -> tuple[int, int]:
        """The rows in a chunk, and the chunks in a call."""
        size = min(max(CHUNK_CYCLES // cycles, 1), MOST_CHUNK_GROUPS) * self.group
        count = -(-rows // size)
        most = max(min(CALL_CYCLES * self.group // (size * cycles), MOST_TOTALS // (n_totals + 1)), 1)
        return size, count if count <= most else min(count, most * thread_count())

    def run_alone(self, job: Job, rows: int, chunk_rows: int, n_totals: int) -> np.ndarray:
        """One call on this thread, for a job that is one chunk or an epoch."""
        totals, counters = np.zeros((1, n_totals)), np.zeros(2, np.int64)
        self._run_chunks(job, tuple.__new__(Chunks, (chunk_rows, totals, counters)), 0, rows)
        _check(counters)
        return totals[0]

    def _run_sharing_rows(self, job: Job, cycles: int, n_totals: int) -> np.ndarray:
        """Threads take chunks of rows, each into a state of its own."""
        rows, counters, backward = len(job.inputs), np.zeros(2, np.int64), job.wrt != 0
        size, count = self._chunking(rows, cycles, n_totals)
        threads = self._threads(rows, cycles, count)
        # Row 0 carries the sum so far, so chunks are added in one order however many a call takes.
        totals = np.zeros((1 + count, n_totals))
        chunks = Chunks(size, totals[1:], counters)
        for first in range(0, rows, count * size):
            if first:
                totals[0], totals[1:], counters[NEXT_CHUNK] = np.add.reduce(totals), 0, 0
            stop = min(first + count * size, rows)
            if threads == 1:
                self._run_chunks(job, chunks, first, stop)
            else:
                spaces = [self.workspace.take(backward) for _ in range(threads)]
                share(self._stored(spaces, [(job, chunks, first, stop)]))
                while spaces:  # the last first, so that each thread finds its own again, still in its cache
                    self.workspace.give_back(spaces.pop(), backward)
            _check(counters)
        return np.add.reduce(totals) if n_totals else totals[0]

    def _shares_state(self, rows: int, cycles: int) -> bool:
        large = self.state_bytes > MOST_PRIVATE_STATE_BYTES or cycles > 2 * CALL_CYCLES
        long_row = rows == 1 and cycles > 16 * THREAD_CYCLES * len(self.program.stages)
        return self.program.wide and (large or long_row)

    def _run_sharing_state(self, job: Job, n_totals: int) -> np.ndarray:
        """One row at a time, with the tiles of each stage cut into parts that keep their own sums."""
        chunks = Chunks(1, np.zeros((1, n_totals)), np.zeros(2, np.int64))
        space, tiles = self.workspace.take(job.wrt != 0), self.program.stages["n_tiles"].tolist()
        most = min(max(self.state_bytes >> 22, 8), MOST_PARTS)
        sums = np.zeros((most, len(space.sums)), self.dtype)

        def run_part(task: tuple[int, int, int, int]) -> None:
            row, step, part, parts = task
            own = self.workspace.take(job.wrt != 0, with_state=False)
            view = own._replace(
                state=space.state, costate=space.costate, factors=space.factors, sums=sums[part]
            )
            self._call(self.program, view, job, chunks, row, row + 1, step, part, parts)
            self.workspace.give_back(own, job.wrt != 0, with_state=False)

        for row in range(len(job.inputs)):
            for step, count in enumerate([0, *tiles, 0] + ([*tiles[::-1], 0] if job.wrt else [])):
                if parts := min(count, most):
                    for_each(run_part, [(row, step, part, parts) for part in range(parts)])
                    continue
                space.sums[:], sums[:] = sums.sum(axis=0), 0
                self._call(self.program, space, job, chunks, row, row + 1, step, 0, 1)
                _check(chunks.counters)
        self.workspace.give_back(space, job.wrt != 0)
        return chunks.totals[0]

    def _run_chunks(self, job: Job, chunks: Chunks, first: int, stop: int) -> None:
        space = self.workspace.take(backward := job.wrt != 0)
        self._call(self.program, space, job, chunks, first, stop, EVERY_STEP, 0, 1)
        self.workspace.give_back(space, backward)

    def _call(self, *arguments: Any) -> None:
        self._routine(arguments).call(*arguments)

    def _routine(self, arguments: tuple[object, ...]) -> Routine:
        return _routines.get(self.dtype) or _routines.setdefault(self.dtype, Routine(run_rows, arguments))


def _stage_cycles(program: Program) -> int:
    operations, total = program.operations, 0
    each = [
        (CYCLES_PER_AMPLITUDE[kind] << bits) + CYCLES_PER_MEMBER * count
        for kind, bits, count in zip(
            operations["kind"].tolist(),
            operations["bits"].tolist(),
            (operations["stop"] - operations["first"]).tolist(),
            strict=True,
        )
    ]
    for stage in map(Stage._make, program.stages.tolist()):
        gathering = (CYCLES_PER_GATHER << stage.bits_out) * (stage.tiles != 0)
        total += stage.n_tiles * (gathering + sum(each[stage.first : stage.stop]))
    return total


def _check(counters: np.ndarray) -> None:
    if counters[FAULTS]:
        raise NotFiniteError("An angle is NaN or infinite.")

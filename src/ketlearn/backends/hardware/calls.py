"""A call's circuits cut into jobs: its cost is stated first, and a job that has finished is only read back."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ketlearn.backends.hardware.jobs import Job, job_bits
from ketlearn.backends.hardware.journal import Parts, circuits_for
from ketlearn.backends.hardware.providers import gives_binary
from ketlearn.circuit.rows import row_blocks

if TYPE_CHECKING:
    from ketlearn.backends.hardware.backend import QiskitBackend
    from ketlearn.backends.hardware.program import Transpiled

BITS_PER_BLOCK = 2**22

Reader: TypeAlias = Callable[[int, np.ndarray, Parts, int], None]


class Call:
    """A sample for each row of weights. It is planned and run under one hold of the journal's lock.

    `read` gets the first of a few rows, their `(rows, shots, bits)`, their job's parts, and which of those they
    ran on.
    """

    def __init__(
        self, backend: QiskitBackend, program: Transpiled, weights: np.ndarray, read: Reader
    ) -> None:
        self.backend, self.program, self.weights, self.read = backend, program, weights, read
        self.key, self.jobs = _key(backend, program, weights), list[Job]()
        earlier, first = backend.journal.recorded(self.key), 0
        while first < len(weights):
            self.jobs.append(self._job(earlier, first))
            first = self.jobs[-1].rows.stop

    def _job(self, record: str | None, first: int) -> Job:
        """One that was already sent keeps its extent, even if the size of a job has changed since."""
        parts = self.program.parts_read
        if sent := self.backend.journal.sent(record, first) if record else None:
            own = tuple(map(tuple, sent.get("parts", parts[:1])))
            return Job(range(first, first + sent.get("rows", sent["circuits"])), own, True)
        return Job(
            range(first, min(first + self.program.job_size * len(parts), len(self.weights))), parts, False
        )

    def run(self, record: str) -> None:
        for job in self.jobs:
            first = job.rows.start
            if (packed := self.backend.journal.bits(record, first)) is None:
                packed = job_bits(
                    self.backend, self.program, record, job, self.weights[first : job.rows.stop]
                )
            parts = self._job(record, first).parts  # a lost job is sent again on today's
            for part, own in enumerate(row_blocks(len(packed), circuits_for(len(packed), parts))):
                for block in row_blocks(own.stop - own.start, BITS_PER_BLOCK // (8 * packed[0].size)):
                    bits = np.unpackbits(packed[own][block], axis=-1)[..., ::-1]
                    self.read(first + own.start + block.start, bits[..., : self.program.n_read], parts, part)


def state_cost(backend: QiskitBackend, calls: Sequence[Call], calibrations: Sequence[Call] = ()) -> None:
    """Refuse the calls if they would pass the budget together, and otherwise say what they cost."""
    jobs = [job for call in (*calls, *calibrations) for job in call.jobs]
    unsent, circuits = [job for job in jobs if not job.is_sent], _unsent_circuits([*calls, *calibrations])
    backend.afford(circuits)
    if not backend.verbose:
        return
    notes = ""
    if calibrating := _unsent_circuits(calibrations):
        notes += f"; {calibrating:,} of the circuits calibrate the readout"
    if (most := max((min(len(job.parts), len(job.rows)) for job in unsent), default=1)) > 1:
        notes += f"; up to {most} rows share a circuit, on separate parts of the chip"
    if recorded := len(jobs) - len(unsent):
        notes += f"; {recorded} more sent earlier"
    print(
        f"ketlearn: sending {circuits:,} circuits, {circuits * backend.shots:,} shots, in {len(unsent)} job(s) "
        f"to {backend.name}{notes}. Run {backend.run!r} has spent {backend.spent:,} shots so far.",
        file=sys.stderr,
    )


def _unsent_circuits(calls: Sequence[Call]) -> int:
    return sum(
        circuits_for(len(job.rows), job.parts) for call in calls for job in call.jobs if not job.is_sent
    )


def run_together(calls: Sequence[Call]) -> None:
    """If one fails, the records of all stay open, so that a repeat pays for none of their finished jobs."""
    with ExitStack() as records:
        for call in calls:
            call.run(records.enter_context(call.backend.journal.call(call.key)))


def _key(backend: QiskitBackend, program: Transpiled, weights: np.ndarray) -> str:
    asked = [backend.name, backend.shots, backend.layout, backend.optimization_level, weights.shape]
    if gives_binary(backend.device):
        asked.append("counts")  # version 0.1.0 recorded these devices' bits wrongly, under the plain key
    # In single precision, so that the last bits of a sum, which differ between machines, do not count.
    numbers = weights.astype("<f4").tobytes()
    return hashlib.sha256(f"{tuple(asked)}{program.description}".encode() + numbers).hexdigest()[:24]

"""Sending a call's circuits as jobs: within the budget, and never one that has already finished."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ketlearn.backends.hardware.providers import BadResultError, gives_binary, is_lost
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import DeviceError, KetlearnError

if TYPE_CHECKING:
    from ketlearn.backends.hardware.backend import QiskitBackend
    from ketlearn.backends.hardware.program import Transpiled

BITS_PER_BLOCK = 2**22


def run_call(
    backend: QiskitBackend, program: Transpiled, weights: np.ndarray, read: Callable[[int, np.ndarray], None]
) -> None:
    """Sample each row of weights. `read` gets the first of a few rows, and their `(rows, shots, bits)`."""
    journal, key = backend.journal, _key(backend, program, weights)
    with journal.lock:
        earlier = journal.recorded(key)
        jobs = _partition(backend, earlier, len(weights), program.job_size)
        unsent = [rows for rows in jobs if not (earlier and journal.sent(earlier, rows.start))]
        backend.afford(sum(map(len, unsent)))
        if backend.verbose:
            _announce(backend, jobs, unsent)
        with journal.call(key) as call:
            for rows in jobs:
                if (packed := journal.bits(call, rows.start)) is None:
                    packed = _job_bits(backend, program, call, rows, weights[rows.start : rows.stop])
                for block in row_blocks(len(rows), BITS_PER_BLOCK // (8 * packed[0].size)):
                    bits = np.unpackbits(packed[block], axis=-1)[..., ::-1]
                    read(rows.start + block.start, bits[..., : program.n_read])


def _key(backend: QiskitBackend, program: Transpiled, weights: np.ndarray) -> str:
    asked = [backend.name, backend.shots, backend.layout, backend.optimization_level, weights.shape]
    if gives_binary(backend.device):
        asked.append("counts")  # version 0.1.0 recorded these devices' bits wrongly, under the plain key
    # In single precision, so that the last bits of a sum, which differ between machines, do not count.
    numbers = weights.astype("<f4").tobytes()
    return hashlib.sha256(f"{tuple(asked)}{program.description}".encode() + numbers).hexdigest()[:24]


def _partition(backend: QiskitBackend, earlier: str | None, total: int, size: int) -> list[range]:
    """Jobs that were already sent keep their extent, even if the size of a job has changed since."""
    jobs, first = [], 0
    while first < total:
        sent = backend.journal.sent(earlier, first) if earlier else None
        jobs.append(range(first, min(first + (sent["circuits"] if sent else size), total)))
        first = jobs[-1].stop
    return jobs


def _announce(backend: QiskitBackend, jobs: list[range], unsent: list[range]) -> None:
    circuits, recorded = sum(map(len, unsent)), len(jobs) - len(unsent)
    print(
        f"ketlearn: sending {circuits:,} circuits, {circuits * backend.shots:,} shots, "
        f"in {len(unsent)} job(s) to {backend.name}{f'; {recorded} more sent earlier' * bool(recorded)}. "
        f"Run {backend.run!r} has spent {backend.spent:,} shots so far.",
        file=sys.stderr,
    )


def _job_bits(
    backend: QiskitBackend, program: Transpiled, call: str, rows: range, weights: np.ndarray
) -> np.ndarray:
    """From the job that was sent before, unless it is surely lost: then from a new one."""
    journal, provider = backend.journal, program.provider

    def collect(job: Any) -> np.ndarray:
        if (result := job.result()) is None:
            raise BadResultError("no results")
        bits = provider.bits(result, program.native.num_clbits)
        if len(bits) != len(rows):
            raise BadResultError(f"results for {len(bits)} circuits, not {len(rows)}")
        return bits

    sent, bits = journal.sent(call, rows.start), None
    job_id = sent["id"] if sent else None
    try:
        if sent:
            bits = _unless_lost(lambda: journal.waiting.get(sent["id"]) or provider.find(sent["id"]), collect)
        if bits is None:
            backend.afford(len(rows))
            journal.waiting.pop(str(job_id), None)
            job_id = None
            job = provider.send(program, weights, f"{call}/{rows.start}")
            job_id = str(job.job_id())
            journal.waiting[job_id] = job
            journal.note(call, rows.start, len(rows), backend.shots, job_id)
            provider.remember(job)
            bits = collect(job)
    except KetlearnError:
        raise
    except Exception as error:
        # The provider's own words stay out of the message, in case they quote a credential.
        cause = f"it gave {error}" if isinstance(error, BadResultError) else type(error).__name__
        raise DeviceError(
            f"{f'Job {job_id}' if job_id else 'Sending a job'} failed on {backend.name} ({cause}). Finished jobs "
            f"are kept in {journal.folder}: repeat the call, or the script with run={backend.run!r}."
        ) from error
    journal.keep(call, rows.start, bits)
    journal.waiting.pop(str(job_id), None)
    return bits


def _unless_lost(find: Callable[[], Any], collect: Callable[[Any], np.ndarray]) -> np.ndarray | None:
    """None if the job failed, is gone, or cannot be looked up on this device. A passing fault is raised."""
    try:
        if (job := find()) is None:
            return None
        status = job.status()
        return None if getattr(status, "name", status) in ("ERROR", "CANCELLED") else collect(job)
    except Exception as error:
        if is_lost(error):
            return None
        raise

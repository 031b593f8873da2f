"""Getting one job's bits from a device: it is sent within the budget, and again only if it is lost."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ketlearn.backends.hardware.journal import Parts, circuits_for
from ketlearn.backends.hardware.providers import BadResultError, is_lost
from ketlearn.errors import DeviceError, KetlearnError

if TYPE_CHECKING:
    from ketlearn.backends.hardware.backend import QiskitBackend
    from ketlearn.backends.hardware.program import Transpiled


class Job(NamedTuple):
    rows: range
    parts: Parts  # the qubits that it reads, which for a recorded job may not be today's
    is_sent: bool


def job_bits(
    backend: QiskitBackend, program: Transpiled, call: str, planned: Job, weights: np.ndarray
) -> np.ndarray:
    """Each row's, from the job that was sent before, unless it is surely lost: then from a new one."""
    journal, provider, rows = backend.journal, program.provider, planned.rows

    def collect(job: Any, parts: Parts = planned.parts) -> np.ndarray:
        if (result := job.result()) is None:
            raise BadResultError("no results")
        return program.bits(result, len(rows), parts)

    sent, bits = journal.sent(call, rows.start), None
    job_id = sent["id"] if sent else None
    try:
        if sent:
            bits = _unless_lost(lambda: journal.waiting.get(sent["id"]) or provider.find(sent["id"]), collect)
        if bits is None:
            backend.afford(circuits_for(len(rows), program.parts_read))
            journal.waiting.pop(str(job_id), None)
            job_id = None
            job = provider.send(program, weights, f"{call}/{rows.start}")
            job_id = str(job.job_id())
            journal.waiting[job_id] = job
            journal.note(call, rows, program.parts_read, backend.shots, job_id)
            provider.remember(job)
            bits = collect(job, program.parts_read)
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

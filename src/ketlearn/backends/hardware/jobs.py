"""Sending a call's circuits as jobs: within the budget, and never one that has already finished."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from qiskit.primitives import BackendSamplerV2

from ketlearn.errors import DeviceError, KetlearnError

if TYPE_CHECKING:
    from ketlearn.backends.hardware.backend import QiskitBackend
    from ketlearn.backends.hardware.program import Program


def run_call(
    backend: QiskitBackend, program: Program, weights: np.ndarray, read: Callable[[int, np.ndarray], None]
) -> None:
    """Sample each row of weights. `read` gets each job's first row, and its `(rows, shots, bits)`."""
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
                if not journal.has_bits(call, rows.start):
                    pubs = program.pubs(weights[rows.start : rows.stop])
                    journal.keep(call, rows.start, _job_bits(backend, call, rows, pubs))
                # A sampler packs the bits big-endian, with classical bit 0 last.
                bits = np.unpackbits(journal.bits(call, rows.start), axis=-1)[..., ::-1]
                read(rows.start, bits[..., : program.native.num_clbits])


def _key(backend: QiskitBackend, program: Program, weights: np.ndarray) -> str:
    asked = backend.name, backend.shots, backend.layout, backend.optimization_level, weights.shape
    # In single precision, so that the last bits of a sum, which differ between machines, do not count.
    digest = hashlib.sha256(f"{asked}{program.description}".encode() + weights.astype("<f4").tobytes())
    return digest.hexdigest()[:24]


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


def _job_bits(backend: QiskitBackend, call: str, rows: range, pubs: list[Any]) -> np.ndarray:
    journal, sent = backend.journal, backend.journal.sent(call, rows.start)
    job_id = sent["id"] if sent else None
    try:
        job = _earlier_job(backend, job_id) if job_id else None
        if job is None:
            backend.afford(len(rows))
            job_id = None
            job = _sampler(backend, f"{call}/{rows.start}").run(pubs, shots=backend.shots)
            job_id = str(job.job_id())
            journal.waiting[job_id] = job
            journal.note(call, rows.start, len(rows), backend.shots, job_id)
        parts = [bits.array for result in job.result() for bits in result.data.values()]
    except KetlearnError:
        raise
    except Exception as error:
        # The provider's own words stay out of the message, in case they quote a credential.
        raise DeviceError(
            f"{f'Job {job_id}' if job_id else 'Sending a job'} failed on {backend.name} "
            f"({type(error).__name__}). Finished jobs are kept in {journal.folder}: repeat the call, or "
            f"the script with run={backend.run!r}."
        ) from error
    journal.waiting.pop(str(job_id), None)
    bits = np.concatenate([part.reshape(-1, *part.shape[-2:]) for part in parts])
    if len(bits) != len(rows) or bits.shape[1] < backend.shots:
        raise DeviceError(
            f"Job {job_id} gave {bits.shape[1]} shots for {len(bits)} circuits, "
            f"not {backend.shots} for {len(rows)}."
        )
    return bits[:, : backend.shots]  # a sampler that twirls may round the shots up


def _earlier_job(backend: QiskitBackend, job_id: str) -> Any:
    """A job whose results were never collected, unless it failed or cannot be looked up."""
    job = backend.journal.waiting.get(job_id)
    # The ids of BackendSamplerV2 are its own, and no service knows them.
    if job is None and hasattr(backend.device, "service") and (backend.sampler or _is_ibms(backend.device)):
        job = backend.device.service.job(job_id)
    if job is None:
        return None
    status = job.status()
    return None if getattr(status, "name", status) in ("ERROR", "CANCELLED") else job


def _is_ibms(device: Any) -> bool:
    return any(kind.__name__ == "IBMBackend" for kind in type(device).__mro__)


def _sampler(backend: QiskitBackend, job_name: str) -> Any:
    if backend.sampler is not None:
        return backend.sampler
    if _is_ibms(backend.device):
        from qiskit_ibm_runtime import SamplerV2

        return SamplerV2(mode=backend.device)
    if backend.seed is None:
        return BackendSamplerV2(backend=backend.device)
    # One seed for every job would give a simulated device the same samples each time.
    digest = hashlib.sha256(f"{backend.seed}/{job_name}".encode()).digest()
    return BackendSamplerV2(
        backend=backend.device, options={"seed_simulator": int.from_bytes(digest[:4]) >> 1}
    )

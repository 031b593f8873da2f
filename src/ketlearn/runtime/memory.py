"""Refuse work that would not fit in memory, before any of it is allocated."""

from decimal import Decimal
from functools import cache

from ketlearn.errors import LimitError
from ketlearn.runtime.cgroups import memory_cap

SHARE_OF_MEMORY = 0.8
_ALWAYS_FITS = 2**24


@cache
def memory_limit() -> int:
    """The bytes that one request may take: a share of the machine's memory, or of this job's cap."""
    import psutil

    caps = [psutil.virtual_memory().total, memory_cap()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (cap := process.rlimit(kind)[0]) > 0:
                caps.append(max(cap - taken, 1))
    return int(SHARE_OF_MEMORY * min(caps))


def require(n_bytes: int, what: str) -> None:
    """Raise `LimitError`, with the size that `what` would need, unless it fits."""
    if n_bytes > _ALWAYS_FITS and n_bytes > memory_limit():
        raise LimitError(
            f"{what} would need {size_text(n_bytes)} of memory; the limit here is {size_text(memory_limit())}."
        )


def size_text(n_bytes: int) -> str:
    power = min(max(len(f"{Decimal(int(n_bytes)):f}") - 1, 0) // 3, 4)  # a float cannot hold every size
    return f"{Decimal(int(n_bytes)) / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"

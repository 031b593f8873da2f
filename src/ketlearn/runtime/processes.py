"""joblib's local workers, kept within this job's CPU quota and made to end when it does."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import joblib
import psutil
from joblib.parallel import BACKENDS

from ketlearn.runtime.cgroups import usable_cpus
from ketlearn.runtime.process_wide import ProcessWide, environment_variable

SECONDS_BETWEEN_LOOKS = 0.5


@ProcessWide
@contextmanager
def tied_workers() -> Iterator[None]:
    """Within this block, the processes that joblib starts count only usable CPUs, and end with this one.

    It changes what joblib's default stands for. To choose a back end would overrule the caller's choice, and
    that of estimators which prefer threads.
    """
    plain = BACKENDS["loky"]
    joblib.register_parallel_backend("loky", partial(plain, initializer=_end_with, initargs=(os.getpid(),)))
    try:
        with environment_variable("LOKY_MAX_CPU_COUNT", usable_cpus(joblib.cpu_count())):
            yield
    finally:
        joblib.register_parallel_backend("loky", plain)


def _end_with(parent: int) -> None:
    """A process that is killed cannot tell its workers, so each watches for itself."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(parent).status() != psutil.STATUS_ZOMBIE:
                time.sleep(SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    threading.Thread(target=watch, name="ketlearn parent watch", daemon=True).start()

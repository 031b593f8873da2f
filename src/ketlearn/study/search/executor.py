"""Running the tasks of a comparison or a benchmark, so that one that kills its worker cannot stop the rest."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from itertools import islice
from typing import TypeVar

from joblib import Parallel, delayed, effective_n_jobs

from ketlearn.runtime.processes import tied_workers
from ketlearn.study.search.cluster import CRASHES

Key = TypeVar("Key")
Result = TypeVar("Result")

CRASHED = "It ended its worker process; it may need more memory."
IN_FLIGHT_PER_WORKER = 4  # at least as many as joblib has handed out at any time


def run_tasks(
    tasks: Mapping[Key, Callable[[], Result]], n_jobs: int | None = None
) -> Generator[tuple[Key, Result | None], None, None]:
    """Each key with its result, as they finish on joblib's workers; None for a task that crashes even alone."""
    pending = dict(tasks)
    with tied_workers:
        while pending:
            try:
                calls = [delayed(_keyed)(*item) for item in pending.items()]
                parallel = Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
                with closing(parallel(calls)) as results:
                    for key, result in results:
                        del pending[key]
                        yield key, result
            except CRASHES:
                # It may have been any of those in flight, so each of them runs alone.
                for key in list(islice(pending, IN_FLIGHT_PER_WORKER * effective_n_jobs(n_jobs))):
                    try:
                        yield Parallel(n_jobs)([delayed(_keyed)(key, pending.pop(key))])[0]
                    except CRASHES:
                        yield key, None


def _keyed(key: Key, task: Callable[[], Result]) -> tuple[Key, Result]:
    return key, task()

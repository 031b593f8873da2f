"""Running every model on every split, in parallel, with a checkpoint."""

from collections.abc import Callable, Mapping
from contextlib import closing

import joblib

from ketlearn.engine.processes import tied_workers
from ketlearn.store.checkpoints import Checkpoint
from ketlearn.study.splits import Split
from ketlearn.study.trials import Candidate, Problem, Trial, run_trial


def run_trials(
    candidates: Mapping[str, Candidate],
    problem: Problem,
    splits: list[Split],
    n_jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> dict[str, list[Trial]]:
    """Each model on each split. They go split by split, so that the time left can be judged early."""
    jobs = [(name, k) for k in range(len(splits)) for name in candidates]
    done: dict[tuple[str, int], Trial] = dict((checkpoint and checkpoint.state) or {})
    waiting = [job for job in jobs if job not in done]
    if progress:
        progress(len(done), len(jobs))
    tasks = (
        joblib.delayed(_numbered_trial)(name, k, candidates[name], problem, splits[k]) for name, k in waiting
    )
    with (
        tied_workers,
        closing(joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(tasks)) as results,
    ):
        for job, trial in results:
            done[job] = trial
            if checkpoint:
                checkpoint.offer({job: trial._replace(model=None) for job, trial in done.items()})
            if progress:
                progress(len(done), len(jobs))
    return {name: [done[name, k] for k in range(len(splits))] for name in candidates}


def _numbered_trial(
    name: str, k: int, candidate: Candidate, problem: Problem, split: Split
) -> tuple[tuple[str, int], Trial]:
    return (name, k), run_trial(name, candidate, problem, split, keep_model=k == 0)

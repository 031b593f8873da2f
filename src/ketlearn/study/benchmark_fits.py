"""Running a benchmark's fits, so that none of them can stop the others."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import _safe_indexing

from ketlearn.datasets.split import Split
from ketlearn.engine.process_wide import ProcessWide
from ketlearn.kernels.blas import single_threaded
from ketlearn.study.benchmark_models import configured
from ketlearn.study.clock import clock
from ketlearn.study.cluster import CRASHES

SCORED, FAILED, NOT_CONVERGED = "ok", "failed", "not converged"
IN_FLIGHT_PER_WORKER = 4  # at least as many as joblib has handed out at any time


class Fit(NamedTuple):
    """`rows` are a fold's training and held-out rows; without them, the fit is scored on the test set."""

    estimator: Any
    setting: Mapping[str, Any]
    seed: int
    data: Split
    rows: tuple[np.ndarray, np.ndarray] | None


@ProcessWide
@contextmanager
def _warnings_judged() -> Iterator[None]:
    """A warning that is raised reaches its own fit; one that is recorded might reach another thread's."""
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", ConvergenceWarning)
        yield


def run_fit(key: str, fit: Fit) -> tuple[str, dict[str, Any]]:
    X, X_test, y, y_test = fit.data
    if fit.rows is not None:
        X, X_test, y, y_test = (_safe_indexing(part, rows) for part in (X, y) for rows in fit.rows)
    began = clock()
    try:
        with _warnings_judged, single_threaded():  # with more threads, BLAS may round differently
            model = configured(fit.estimator, fit.setting, fit.seed).fit(X.copy(), y.copy())
            outcome = {
                "status": SCORED,
                "test_acc": accuracy_score(y_test, model.predict(X_test.copy())),
                "train_acc": accuracy_score(y, model.predict(X.copy())) if fit.rows is None else None,
            }
    except ConvergenceWarning as warning:
        outcome = {"status": NOT_CONVERGED, "message": str(warning)}
    except (Exception, SystemExit) as error:
        outcome = {"status": FAILED, "message": f"{type(error).__name__}: {error}"}
    return key, outcome | {"seconds": round(clock() - began, 4)}


def run_fits(fits: Mapping[str, Fit]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each key with its outcome, as they finish on joblib's current workers."""
    pending = dict(fits)
    while pending:
        try:
            tasks = [delayed(run_fit)(*item) for item in pending.items()]
            for key, outcome in Parallel(return_as="generator_unordered", batch_size=1)(tasks):
                del pending[key]
                yield key, outcome
        except CRASHES:
            # It may have been any of those in flight, so each of them runs alone.
            for key in list(islice(pending, IN_FLIGHT_PER_WORKER * effective_n_jobs(None))):
                try:
                    yield Parallel()([delayed(run_fit)(key, pending.pop(key))])[0]
                except CRASHES:
                    yield (
                        key,
                        {
                            "status": FAILED,
                            "message": "It ended its worker process; it may need more memory.",
                        },
                    )

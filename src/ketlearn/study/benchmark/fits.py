"""One fit of a benchmark, which no error in it can turn into a failure of the others."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import _safe_indexing

from ketlearn.datasets.split import Split
from ketlearn.runtime.blas import single_threaded
from ketlearn.runtime.process_wide import ProcessWide
from ketlearn.study.search.candidates import configured
from ketlearn.study.search.clock import clock
from ketlearn.study.search.ledger import FAILED, SCORED, Record

NOT_CONVERGED = "not converged"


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


def run_fit(fit: Fit) -> Record:
    X, X_test, y, y_test = fit.data
    if fit.rows is not None:
        X, X_test, y, y_test = (_safe_indexing(part, rows) for part in (X, y) for rows in fit.rows)
    began = clock()
    try:
        with _warnings_judged, single_threaded:  # with more threads, BLAS may round differently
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
    return outcome | {"seconds": round(clock() - began, 4)}

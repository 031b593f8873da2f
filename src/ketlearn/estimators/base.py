"""What every estimator shares: checked data, roll-back, the compiled circuit, and training that can resume."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ketlearn.backends.function import Function, compile
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.estimators.derived import DerivedCache
from ketlearn.estimators.validation import checked_data, checked_weights
from ketlearn.training.loop import train
from ketlearn.training.plan import Plan, TrainingState
from ketlearn.training.problem import Problem


class Table(NamedTuple):
    """Checked training data. For a classifier, `y` holds positions in `classes_`; with no target, no columns."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Table":
        return Table(*(column[rows] for column in self))

    def counting(self) -> np.ndarray:
        """The rows whose weight is not zero."""
        if not self.weights.any():
            raise KetlearnError("The weights of all rows are zero.")
        return np.flatnonzero(self.weights)

    def merged(self) -> tuple["Table", np.ndarray]:
        """Equal rows as one heavier row, in a fixed order, so that neither order nor repeats change a fit.

        Also where each of them first stood.
        """
        table = np.ascontiguousarray(np.column_stack([self.X, self.y]))
        keys = table.view(f"V{table[0].nbytes}").ravel()
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        return self.take(first)._replace(weights=np.bincount(group, self.weights)), first

    def fingerprint(self) -> list[int]:
        return [zlib.crc32(np.ascontiguousarray(column).data) for column in self]


class Model(BaseEstimator, ABC):
    """An estimator that a failed fit leaves as it was. A subclass needs only `_learn`."""

    backend: Backend | None
    _unsaved: tuple[str, ...] = ("_derived",)

    @cached_property
    def _derived(self) -> DerivedCache:
        return DerivedCache()

    @abstractmethod
    def _learn(self, table: Table, fresh: bool) -> None:
        """Fit to checked data: afresh, or on from the last fit."""

    def _check_settings(self) -> None:
        """Refuse bad parameters."""

    def _table(self, X: Any, y: Any, sample_weight: Any, fresh: bool) -> Table:
        """Check the data; if `fresh`, learn its layout. By default there is no target."""
        return self._checked(X, None, sample_weight, fresh)

    def _goes_on(self) -> bool:
        """Whether `fit` starts from the last fit."""
        return False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from these rows. If they or a parameter are refused, the model stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Their labels or targets. Classifiers and regressors need them.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. By default, all the same.

        Returns
        -------
        self
            This model.
        """
        fresh = not self._goes_on()
        with self._rolled_back_on_error():
            if fresh:  # a device is read again, and a seeded back end starts its shots anew
                self._derived = DerivedCache()
            self._learn(self._table(X, y, sample_weight, fresh), fresh)
        return self

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook: scikit-learn's diagram, and under it the circuit that was fitted."""
        shown = super()._repr_mimebundle_(**options)
        if "text/html" in shown and (circuit := self._fitted_circuit()) is not None:
            shown["text/html"] += circuit._repr_html_()
        return shown

    def _fitted_circuit(self) -> Circuit | None:
        return getattr(self, "circuit_", getattr(getattr(self, "kernel_", None), "feature_map", None))

    @contextmanager
    def _rolled_back_on_error(self) -> Iterator[None]:
        self._check_settings()
        before = dict(vars(self))
        try:
            yield
        except BaseException as error:
            if not self._can_resume(before, error):
                self.__dict__ = before
            raise

    def _can_resume(self, before: dict[str, Any], error: BaseException) -> bool:
        return False

    def _checked(self, X: Any, y: Any, sample_weight: Any, fresh: bool, **rules: Any) -> Table:
        """The rules are those of `checked_data`."""
        if self.__sklearn_tags__().target_tags.required:
            X, y = checked_data(self, X, y, reset=fresh, **rules)
        else:
            X = checked_data(self, X, reset=fresh, **rules)
            y = np.empty((len(X), 0))
        return Table(X, y, checked_weights(sample_weight, X))

    def _runs_on(self, training: bool = False) -> Backend | None:
        """Where the model's circuits run. It stays the same object while the settings do."""
        return self.backend

    def _function(self, training: bool = False) -> Function:
        """`circuit_` and `readout_`, compiled. With shots, training has its own, with its own stream."""
        circuit, readout, backend = self.circuit_, self.readout_, self._runs_on(training)
        apart = backend is not self._runs_on() or (training and backend is not None and not backend.exact)
        sources = self._function_sources(backend)
        return self._derived.kept(("function", apart), sources, lambda: compile(circuit, readout, backend))

    def _function_sources(self, backend: Backend | None) -> list[Any]:
        readout = self.readout_
        return [self.circuit_, list(readout) if isinstance(readout, Collection) else readout, backend]

    def _outputs(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The circuit's `(rows, columns)` outputs for prepared rows, from which the model predicts."""
        return self._function()(rows, weights).reshape(len(rows), -1)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in self._unsaved}


class Run(NamedTuple):
    """The arguments of one call of the training loop."""

    problem: Problem
    plan: Plan
    state: TrainingState
    validation: Problem | None = None


class Trainable(Model):
    """A model that the one loop trains. `training_` is plain data, so a saved model is a checkpoint."""

    callback: Any
    n_iter_: int
    training_: dict[str, Any]

    @abstractmethod
    def _begin(self, table: Table, fresh: bool) -> None:
        """Set a new `training_`, with the states that the runs start from, and `table.fingerprint()` as "data"."""

    @abstractmethod
    def _runs(self, table: Table) -> Iterable[Run]:
        """What is left to train, on the states in `training_`."""

    @abstractmethod
    def _publish(self) -> None:
        """Bring the public attributes, `n_iter_` among them, up to `training_`."""

    def _learn(self, table: Table, fresh: bool) -> None:
        self._begin(table, fresh)
        self._train(self._runs(table))

    def resume(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Finish a fit that was interrupted, or that a callback saved.

        The weights end bit for bit as in an unbroken fit. A finished fit stays as it is, unless its number of
        epochs or steps has been raised.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The same rows as that fit had.
        y : array_like, default=None
            The same labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The same weights of rows.

        Returns
        -------
        self
            This model.
        """
        check_is_fitted(self)
        self._check_settings()
        table = self._table(X, y, sample_weight, fresh=False)
        if table.fingerprint() != vars(self).get("training_", {}).get("data"):
            raise KetlearnError(
                "resume needs the same rows, labels and weights as the fit that it continues. "
                "To train on other data, use fit (with warm_start=True, if it has that) or partial_fit."
            )
        self._train(self._runs(table))
        return self

    def _train(self, runs: Iterable[Run]) -> None:
        callbacks, stopped = callbacks_of(self), False

        def after_epoch() -> bool:
            nonlocal stopped
            self._publish()
            # All are called. Only True stops a fit, so that one may return a path or a score by the way.
            answers = [callback(self) for callback in callbacks]
            stopped = any(isinstance(answer, (bool, np.bool_)) and answer for answer in answers)
            return stopped

        try:
            for run in runs:
                train(*run, after_epoch if callbacks else None)
                if stopped:
                    break
        finally:
            self._publish()

    def _can_resume(self, before: dict[str, Any], error: BaseException) -> bool:
        """A new fit is kept if it has an epoch behind it, or met Ctrl-C."""
        run = vars(self).get("training_")
        begun = run is not None and run is not before.get("training_")
        interrupted = not isinstance(error, Exception)
        return begun and (interrupted or self.n_iter_ > self.training_.get("epochs_before", 0))


def callbacks_of(model: Trainable) -> list[Callable[[Any], Any]]:
    given = model.callback
    callbacks = [] if given is None else list(given) if isinstance(given, (list, tuple)) else [given]
    if not all(map(callable, callbacks)):
        raise KetlearnError(f"callback must be a function of the model, or a list of them, not {given!r}.")
    return callbacks

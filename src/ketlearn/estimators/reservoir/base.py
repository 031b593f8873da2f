"""What the transformers of sequences share: the layouts of series, their scale, and where a series starts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from ketlearn import schema
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import KetlearnError
from ketlearn.estimators.base import Model, Table
from ketlearn.estimators.validation import checked_data
from ketlearn.runtime.memory import require

EACH_ROW = ("step", "series")
SUMMARIES = ("last", "mean", "all")
DEVIATIONS_PER_MEDIAN = 1.4826  # for a normal distribution
NUMBERS_PER_BLOCK = 2**22


class Dynamics(ABC):
    """Series are `(series, steps, columns)`. A state has a row for each series, or one for all."""

    start: np.ndarray

    @abstractmethod
    def read(self, series: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `(series, steps, features)`, and the last state."""

    def skip(self, series: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The last state alone."""
        return self.read(series, state)[1]


class Windowed(Dynamics):
    """Features of the latest few steps. The state is the steps that came before."""

    @abstractmethod
    def of_windows(self, windows: np.ndarray) -> np.ndarray:
        """From `(series, steps, columns, window)`, oldest first."""

    def _joined(self, series: np.ndarray, state: np.ndarray) -> np.ndarray:
        return np.concatenate([np.broadcast_to(state, (len(series), *state.shape[1:])), series], axis=1)

    def read(self, series: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        windows = sliding_window_view(self._joined(series, state), state.shape[1] + 1, axis=1)
        return self.of_windows(windows), self.skip(series, state)

    def skip(self, series: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self._joined(series, state)[:, series.shape[1] :].copy()


@dataclass
class _Prepared:
    """What follows from a model's attributes, and is found again if one changes."""

    dynamics: Dynamics
    rest: np.ndarray
    reached: tuple[int, np.ndarray]  # so many rows of the history, and the state after them


class SequenceTransformer(TransformerMixin, Model):
    """A subclass draws its parts, gives their `Dynamics`, and names the features of one step."""

    each_row: str
    summary: str
    carry_state: bool
    scale_features: bool
    warm_up: int
    history_: np.ndarray

    @abstractmethod
    def _draw(self) -> None:
        """Set whatever is random. `center_` has a value for each column."""

    @abstractmethod
    def _dynamics(self) -> Dynamics: ...

    @abstractmethod
    def _step_width(self) -> int: ...

    @abstractmethod
    def _step_names(self, columns: list[str]) -> list[str]: ...

    def _inputs(self, series: np.ndarray) -> np.ndarray:
        """What the dynamics take."""
        with np.errstate(over="ignore"):
            return np.clip((series - self.center_) / self.scale_, -schema.LARGE, schema.LARGE)

    def _check_settings(self) -> None:
        kinds = {k: v for each in schema.declarations_of(type(self)) for k, v in each.settings.items()}
        for name, kind in kinds.items():
            if not kind.admits(value := getattr(self, name), {}):
                raise KetlearnError(f"{name} must be {kind.words}, not {value!r:.60}.")

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Learn each column's centre and scale, draw the random parts, and note where the series ends.

        Parameters
        ----------
        X : array_like
            One series, with a row for each step in order of time. With `each_row="series"`, a whole series in
            each row.
        y : array_like, default=None
            Ignored.

        Returns
        -------
        self
            This model.
        """
        return super().fit(X)

    def _table(self, X: Any, y: Any, sample_weight: Any, fresh: bool) -> Table:
        """Its `X` is `(series, steps, columns)`."""
        X = X.to_frame() if isinstance(X, pd.Series) else X
        if isinstance(X, list | tuple) and len({np.shape(each)[:1] for each in X}) > 1:
            raise KetlearnError("The series differ in length. Cut them to one length, or pad their starts.")
        is_long, is_cube = self.each_row == "step", np.asarray(X).ndim == 3
        if is_long and is_cube:
            raise KetlearnError('X has three axes. For (series, steps, columns), set each_row="series".')
        index = X.index if is_long and isinstance(X, pd.DataFrame) else None
        if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) and not index.is_monotonic_increasing:
            raise KetlearnError("The rows are not in order of time; sort them with sort_index().")
        X = checked_data(self, X, reset=fresh, allow_nd=is_cube, ensure_all_finite=False)
        if not np.isfinite(X).all():
            raise KetlearnError(
                f"X has a gap (NaN or inf) in row {np.argwhere(~np.isfinite(X))[0, 0]}. Fill it from earlier "
                "values, as pandas' ffill() does; interpolating would look ahead."
            )
        series = X[None] if is_long else np.atleast_3d(X)
        if not series.size:
            raise KetlearnError(f"Each series needs at least one step and one column, but X is {X.shape}.")
        if not fresh and series.shape[2] != len(self.center_):
            raise KetlearnError(f"X has {series.shape[2]} column(s) a step, but fit saw {len(self.center_)}.")
        return Table(series, np.empty((len(series), 0)), np.ones(len(series)))

    def _learn(self, table: Table, fresh: bool) -> None:
        steps = table.X.reshape(-1, table.X.shape[2])
        own = steps if self.each_row == "step" else steps[:0]
        self.history_ = own.copy() if fresh else np.concatenate([self.history_, own])
        if fresh:
            usual = [_usual(column) if self.scale_features else (0.0, 1.0) for column in steps.T]
            self.center_, self.scale_ = np.array(usual).T.copy()
            self._draw()
            self._prepared()

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Note that the series has gone on with these rows, so that `transform` starts after them.

        Parameters
        ----------
        X : array_like
            The next rows, laid out as in `fit`.
        y : array_like, default=None
            Ignored.

        Returns
        -------
        self
            This model.
        """
        if "history_" not in vars(self):
            return self.fit(X)
        with self._rolled_back_on_error():
            self._learn(self._table(X, y, None, fresh=False), fresh=False)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Give a row of features for each row of `X`. It changes nothing in the model.

        Parameters
        ----------
        X : array_like
            The rows, laid out as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out_)
            The features.
        """
        check_is_fitted(self)
        prepared = self._prepared()
        raw = self._table(X, None, None, fresh=False).X
        series = self._inputs(raw)
        width = self._step_width()
        require(16 * max(series.shape[1] * width, len(series) * self.n_features_out_), "These features")
        if self.each_row == "step":
            return self._continued(raw[0], series, prepared)
        blocks = row_blocks(
            len(series), NUMBERS_PER_BLOCK // (series.shape[1] * width + 2 * prepared.rest.size)
        )
        return np.concatenate([self._summarised(series[rows], prepared) for rows in blocks])

    def _summarised(self, series: np.ndarray, prepared: _Prepared) -> np.ndarray:
        dynamics, state = prepared.dynamics, prepared.rest
        if self.summary == "last":
            series, state = series[:, -1:], dynamics.skip(series[:, :-1], state)
        features = dynamics.read(series, state)[0]
        return features.mean(axis=1) if self.summary == "mean" else features.reshape(len(series), -1)

    def _continued(self, rows: np.ndarray, series: np.ndarray, prepared: _Prepared) -> np.ndarray:
        dynamics, history, (count, state) = prepared.dynamics, self.history_, prepared.reached
        if self.carry_state and not _starts_over(rows, history):
            state = dynamics.skip(self._inputs(history[None, count:]), state)
            prepared.reached = len(history), state
            return dynamics.read(series, state)[0][0]
        features, state = dynamics.read(series, prepared.rest)
        if np.array_equal(rows, history):
            prepared.reached = len(history), state
        return features[0]

    def _prepared(self) -> _Prepared:
        def prepare() -> _Prepared:
            self._check_settings()
            dynamics, calm = self._dynamics(), np.tile(self.center_, (1, self.warm_up, 1))
            rest = dynamics.skip(self._inputs(calm), dynamics.start)
            return _Prepared(dynamics, rest, (0, rest))

        sources = [value for name, value in vars(self).items() if name not in ("_derived", "history_")]
        return self._derived.kept("dynamics", sources, prepare)

    @property
    def n_features_out_(self) -> int:
        """The number of features that `transform` gives."""
        steps = self.n_features_in_ if (self.each_row, self.summary) == ("series", "all") else 1
        return steps * self._step_width()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the columns. By default, those seen in `fit`.

        Returns
        -------
        ndarray of str
            The name of each feature.
        """
        check_is_fitted(self)
        given, is_long = _check_feature_names_in(self, input_features), self.each_row == "step"
        names = self._step_names(list(given) if is_long else [f"x{k}" for k in range(len(self.center_))])
        if not is_long and self.summary == "all":
            names = [f"{step}_{name}" for step in given for name in names]
        return np.array(names, dtype=object)


def _starts_over(rows: np.ndarray, history: np.ndarray) -> bool:
    """Whether the rows begin with a stretch that the history has at its start, and nowhere else."""
    count = min(len(rows), len(history))
    shared = np.append((rows[:count] == history[:count]).all(axis=1), False).argmin()
    return bool(shared) and history.tobytes().find(history[:shared].tobytes(), 1) < 0


def _usual(column: np.ndarray) -> tuple[float, float]:
    """A centre and a scale that neither a wild value nor a long calm upsets."""
    center = np.quantile(column, 0.5, method="lower")
    halves = np.abs(column[column != center] / 2 - center / 2)
    scale = (
        2 * DEVIATIONS_PER_MEDIAN * float(np.quantile(halves, 0.5, method="lower")) if halves.size else 0.0
    )
    return center, min(scale, schema.LARGEST) or 1.0


schema.declare(
    SequenceTransformer,
    settings={
        "each_row": schema.words(*EACH_ROW),
        "summary": schema.words(*SUMMARIES),
        "carry_state": schema.FLAG,
    },
    learned={
        **schema.FEATURES,
        "center": schema.array("columns", most=schema.LARGEST).that("not empty", len),
        "scale": schema.array("columns", least=5e-324, most=schema.LARGEST),
        "history": schema.array(None, "columns", most=schema.LARGEST),
    },
)
WARM_UP = schema.whole(0, 10**6)

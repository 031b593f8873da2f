"""From a table's columns to numbers, as scikit-learn steps that are fitted on training rows only."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from ketlearn import schema
from ketlearn.errors import KetlearnError
from ketlearn.study.text import category, kept_apart, listing, name_key

MOST_OWN_COLUMNS = 32  # for the categories of one text column


def find_columns(wanted: Sequence[Any], present: Sequence[Any]) -> list[int]:
    """The position of each wanted column: by its exact name, or else in any letter case."""
    exact = {str(name): k for k, name in enumerate(present)}
    loose: dict[str, list[int]] = {}
    for k, name in enumerate(present):
        loose.setdefault(name_key(name), []).append(k)
    found = [[exact[str(n)]] if str(n) in exact else loose.get(name_key(n), []) for n in wanted]
    if absent := [repr(str(name)) for name, places in zip(wanted, found, strict=True) if not places]:
        raise KetlearnError(f"The table has no column {listing(absent)}. It has {listing(present, 20)}.")
    for name, places in zip(wanted, found, strict=True):
        if len(places) > 1:
            raise KetlearnError(
                f"{name!r} could be any of the columns {listing(present[k] for k in places)}."
            )
    return [places[0] for places in found]


class Columns(TransformerMixin, BaseEstimator):
    """Picks a table's columns by name, in the order seen in `fit`, and spells each category one way.

    `layout` lists every column of the training file and `target` the one predicted, so that a file with
    no header can be matched by position. `apart_` has the keys of each column whose spellings must not be merged.
    """

    def __init__(self, layout: list[str] | None = None, target: str | None = None) -> None:
        self.layout, self.target = layout, target

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.names_ = [str(name) for name in X.columns]
        text = {str(name): X[name] for name in X.columns if not is_numeric(X[name])}
        self.apart_ = {name: keys for name, column in text.items() if (keys := kept_apart(column))}
        self.categories_ = {name: sorted(set(self._spelled(name, column))) for name, column in text.items()}
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X).infer_objects()
            in_file_order = [name for name in self.layout or self.names_ if name in self.names_]
            if X.shape[1] != len(in_file_order):
                raise KetlearnError(
                    f"The model needs the columns {listing(in_file_order)}; got {X.shape[1]}."
                )
            X.columns = in_file_order
        picked = {}
        for name, k in zip(self.names_, find_columns(self.names_, list(X.columns)), strict=True):
            column = X.iloc[:, k]
            picked[name] = self._spelled(name, column) if name in self.categories_ else _numbers(column)
        return pd.DataFrame(picked)

    def unseen(self, X: pd.DataFrame) -> dict[str, pd.Series]:
        """The cells of each text column whose category `fit` did not see."""
        return {
            name: X[name][~pd.Series(self._spelled(name, X[name])).isin([*known, ""]).to_numpy()]
            for name, known in self.categories_.items()
        }

    def _spelled(self, name: str, column: pd.Series) -> np.ndarray:
        """A missing value is a category of its own, spelled as the empty string."""
        (codes, values), apart = pd.factorize(column), set(self.apart_.get(name, ()))
        return np.array([*(category(value, apart) for value in values), ""], object)[codes]


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _numbers(column: pd.Series) -> np.ndarray:
    try:
        values = column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise KetlearnError(f"Column {column.name!r} must hold numbers: {error}.") from error
    if np.isinf(values).any():
        raise KetlearnError(f"Column {column.name!r} holds an infinite value.")
    return values


class Encoder(TransformerMixin, BaseEstimator):
    """Fills gaps in numbers with the median, and gives each category a 0/1 column; a new one sets none.

    Past the commonest `MOST_OWN_COLUMNS`, categories are numbered from 1, in binary, in a few more columns.

    scikit-learn's imputer and encoder do this too, but their private state changes between its releases,
    and a model file has to outlive those.
    """

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.own_columns_ = MOST_OWN_COLUMNS
        self.medians_: dict[str, float] = {}
        self.places_: dict[str, dict[str, int]] = {}
        for name, column in X.items():
            if is_numeric(column):
                known = column.dropna()
                self.medians_[name] = float(known.median()) if len(known) else 0.0
            else:
                values, counts = np.unique(column.to_numpy(object), return_counts=True)
                ranked = values[np.argsort(-counts, kind="stable")]
                order = [*sorted(ranked[:MOST_OWN_COLUMNS]), *ranked[MOST_OWN_COLUMNS:]]
                self.places_[name] = {value: k for k, value in enumerate(order)}
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        numbers = X[list(self.medians_)].to_numpy(float)
        parts = [np.where(np.isnan(numbers), list(self.medians_.values()), numbers)]
        for name, places in self.places_.items():
            place, (own, digits) = X[name].map(places).fillna(-1).to_numpy(int)[:, None], self._widths(places)
            parts += [place == np.arange(own), np.maximum(place + 1 - own, 0) >> np.arange(digits) & 1]
        return np.ascontiguousarray(np.hstack(parts))

    @property
    def n_features_out_(self) -> int:
        return len(self.medians_) + sum(sum(self._widths(places)) for places in self.places_.values())

    def takes(self, columns: Columns) -> bool:
        """Whether it was fitted to what this step gives."""
        same_names = sorted([*self.medians_, *self.places_]) == sorted(columns.names_)
        return same_names and self.places_.keys() == columns.categories_.keys()

    def _widths(self, places: dict[str, int]) -> tuple[int, int]:
        count = max(places.values()) + 1
        own = min(count, self.own_columns_)
        return own, (count - own).bit_length()


def preparation(layout: list[str] | None = None, target: str | None = None) -> Pipeline:
    """Unfitted steps from a table's columns to numbers with no gaps."""
    return Pipeline([("columns", Columns(layout, target)), ("encode", Encoder())])


def _finish_columns(step: Columns) -> None:
    schema.expect(step.categories_.keys() <= set(step.names_), "a column has no name")


_NAMES = schema.each(schema.TEXT, container=list)
_PLACES = schema.mapping(schema.TEXT, schema.whole()).that(
    "numbered from 0", lambda places: places and max(places.values()) < len(places)
)
schema.declare(
    Columns,
    settings={"layout": schema.NONE | _NAMES, "target": schema.NONE | schema.TEXT},
    learned={
        "names": _NAMES,
        "categories": schema.mapping(schema.TEXT, _NAMES),
        "apart": schema.mapping(schema.TEXT, _NAMES).if_absent(lambda _: {}),  # it merged all spellings
    },
    finish=_finish_columns,
)
schema.declare(
    Encoder,
    learned={
        "medians": schema.mapping(schema.TEXT, schema.real(-schema.LARGEST, schema.LARGEST)),
        "places": schema.mapping(schema.TEXT, _PLACES),
        "own_columns": schema.COUNT,
    },
)

"""What all the zoo's models share: parameters, checks, scaling and labels."""

import dataclasses
import math
import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ketlearn import schema, zoo
from ketlearn.circuit.checks import positive, whole_number
from ketlearn.docstrings import other_parameters_from
from ketlearn.errors import KetlearnError
from ketlearn.estimators.base import Model, Table
from ketlearn.estimators.scaling import taming
from ketlearn.estimators.validation import bad_input, checked_data, seed_of
from ketlearn.knots import KNOTS, Knots, check_columns, moved

T = TypeVar("T")

RATES, SMALL_RATES, PENALTIES = [0.001, 0.01, 0.1], [0.0001, 0.001, 0.01], [0.1, 1.0, 10.0, 100.0]
# Angles stop this far out, short of wrapping round. The paper does not clip, and its test rows stay within it.
REACH = 1.7


@dataclass_transform(eq_default=False, kw_only_default=True)
def estimator(cls: type[T]) -> type[T]:
    """Make the class's annotated fields, and those that it inherits, its scikit-learn parameters.

    A model file holds them, and the fields that the class lists in `_learned`. Its own `_check_stored` checks
    that these agree with one another.
    """
    made: Any = dataclasses.dataclass(cls, eq=False, repr=False, kw_only=True)
    fields = [field for field in dataclasses.fields(made) if field.name != "callback"]
    schema.declare(
        made,
        settings={field.name: _kind_of(field, made._choices) for field in fields},
        left_out=("callback",),
        learned=vars(made).get("_learned", {}),
        finish=vars(made).get("_check_stored"),
    )
    return other_parameters_from(zoo)(made)


def _kind_of(field: dataclasses.Field[Any], choices: dict[str, tuple[str, ...]]) -> schema.Kind:
    if field.name in choices:
        return schema.words(*choices[field.name])
    by_type: dict[Any, schema.Kind] = dict.fromkeys([int, int | None, float], schema.NUMBER_FOR_FIT)
    by_type[bool] = schema.FLAG
    by_name = {"backend": schema.BACKEND, "random_state": schema.SEED}
    return by_name.get(field.name) or by_type.get(field.type, schema.ANYTHING)


class Scales(NamedTuple):
    """Knots that draw wild values in; each feature's factor and offset; the size at which one is clipped."""

    knots: Knots
    factors: np.ndarray
    offsets: np.ndarray
    bound: float = sys.float_info.max


def mapped_to_range(table: Table, pixels: bool, limit: float = np.pi / 2) -> Scales:
    """Take each feature's range to [-limit, limit]."""
    tamed = moved(table.X, knots := taming(table.X, table.weights, tails=not pixels))
    low, span = tamed.min(axis=0), np.ptp(tamed, axis=0)
    factors = 2 * limit / np.where(span > 1e-15 * np.abs(low) + 1e-307, span, 1.0)  # less is rounding
    return Scales(knots, factors, -limit - low * factors, REACH * limit)


def standardised(table: Table, pixels: bool) -> Scales:
    knots = taming(table.X, table.weights, tails=not pixels)
    scaler = StandardScaler().fit(moved(table.X, knots), sample_weight=uneven(table.weights))
    return Scales(knots, 1 / scaler.scale_, -scaler.mean_ / scaler.scale_)


def unchanged(table: Table, pixels: bool) -> Scales:
    return Scales({}, np.ones(table.X.shape[1]), np.zeros(table.X.shape[1]))


def uneven(weights: np.ndarray) -> np.ndarray | None:
    return weights if np.ptp(weights) else None


def image_side(n_features: int, least: int) -> int:
    side = math.isqrt(n_features)
    if side * side != n_features or side < least:
        raise KetlearnError(
            f"This model takes square images of at least {least} x {least} pixels, one to a row, "
            f"but X has {n_features} feature(s)."
        )
    return side


def two_sided(scores: np.ndarray) -> np.ndarray:
    """Two classes' probabilities, from scores between -1 and 1."""
    return np.clip(np.column_stack([1 - scores, 1 + scores]) / 2, 0, 1)


@estimator
class ZooModel(ClassifierMixin, Model):
    """A classifier that scales its own features. `grid` is the paper's search grid."""

    scaling: float = 1.0
    max_vmap: int | None = None  # without effect: the published settings name it
    random_state: Any = 42

    short_name: ClassVar[str]  # for `--model`; a class of this package that sets it is a model of the zoo
    grid: ClassVar[dict[str, list[Any]]]
    takes_images: ClassVar[bool] = False
    quantum: ClassVar[bool] = True
    costly: ClassVar[bool] = False  # a benchmark runs it only where it is named
    _scales: ClassVar[Callable[..., Scales]] = staticmethod(mapped_to_range)
    _choices: ClassVar[dict[str, tuple[str, ...]]] = {}
    _learned: ClassVar[dict[str, schema.Kind]] = {
        **schema.FEATURES,
        "classes": schema.CLASSES,
        "knots": KNOTS,
        "scale": schema.array("features", least=0, most=schema.LARGEST),
        "offset": schema.array("features"),
        "bound": schema.real(0, np.inf),
    }

    @abstractmethod
    def _odds(self, rows: np.ndarray) -> np.ndarray:
        """`(rows, classes)` numbers in proportion to the probabilities."""

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(seed_of(self.random_state))

    def _check_rows(self, X: np.ndarray) -> None:
        """Refuse a row that this model cannot take, while it still has the user's number."""

    def _table(self, X: Any, y: Any, sample_weight: Any, fresh: bool) -> Table:
        table = self._checked(X, y, sample_weight, fresh)
        with bad_input():
            check_classification_targets(table.y)
        self._check_rows(table.X)
        table = table.take(table.counting())
        classes, codes = np.unique(table.y, return_inverse=True)
        if len(classes) < 2:
            only = classes.tolist()[0]
            raise KetlearnError(f"A classifier needs two classes, but the data has one class: {only!r}.")
        if fresh:
            self.classes_ = classes
        # Rows that are all different and weigh the same keep their order, as in the paper.
        table = table._replace(y=codes)
        merged = table.merged()[0]
        return table if uneven(merged.weights) is None and len(merged.X) == len(table.X) else merged

    def _fit_scales(self, table: Table) -> Table:
        """Learn the scaling, and apply it."""
        self.knots_, factors, offsets, bound = self._scales(table, self.takes_images)
        self.scale_, self.offset_ = self.scaling * factors, self.scaling * offsets
        self.bound_ = min(float(self.scaling) * bound, sys.float_info.max)
        return table._replace(X=self._scaled(table.X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        odds = self._odds(self._rows(X)) + np.finfo(float).tiny
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's most probable class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        self._check_rows(X := checked_data(self, X, reset=False))
        return self._scaled(X)

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return np.clip(moved(X, self.knots_) * self.scale_ + self.offset_, -self.bound_, self.bound_)

    def _check_settings(self) -> None:
        """A field's type says what it may hold: a count, a positive number, a flag or one of some words."""
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            allowed = self._choices.get(name, (True, False))
            if field.type is int or (field.type == int | None and value is not None):
                whole_number(value, name, 1)
            elif field.type is float:
                positive(value, name)
            elif field.type in (str, bool) and value not in allowed:
                raise KetlearnError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")

    def _check_stored(self) -> None:
        check_columns(self.knots_, self.n_features_in_)

"""What all the zoo's models share: parameters, checks, scaling and labels."""

import dataclasses
import math
import sys
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ketlearn import schema
from ketlearn.circuit.checks import positive, whole_number
from ketlearn.errors import KetlearnError
from ketlearn.knots import KNOTS, Knots, check_columns, closing_wild_gaps, moved
from ketlearn.models.validation import bad_input, checked_data
from ketlearn.models.variational_settings import seed_of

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
    schema.declare(
        made,
        settings={field.name: _kind_of(field, made._choices) for field in dataclasses.fields(made)},
        learned=vars(made).get("_learned", {}),
        finish=vars(made).get("_check_stored"),
    )
    return made


def _kind_of(field: dataclasses.Field[Any], choices: dict[str, tuple[str, ...]]) -> schema.Kind:
    if field.name in choices:
        return schema.words(*choices[field.name])
    by_type: dict[Any, schema.Kind] = {int: schema.COUNT, int | None: schema.NONE | schema.COUNT}
    by_type |= {float: schema.POSITIVE, bool: schema.FLAG}
    return {"backend": schema.BACKEND, "random_state": schema.SEED}.get(field.name) or by_type.get(
        field.type, schema.ANYTHING
    )


class Scales(NamedTuple):
    """Knots that shorten wild gaps; each feature's factor and offset; the size at which one is clipped."""

    knots: Knots
    factors: np.ndarray
    offsets: np.ndarray
    bound: float = sys.float_info.max


def mapped_to(limit: float, X: np.ndarray) -> Scales:
    """Take each feature's range to [-limit, limit]."""
    knots = closing_wild_gaps(X)
    scaler = MinMaxScaler((-limit, limit)).fit(moved(X, knots))
    return Scales(knots, scaler.scale_, scaler.min_, REACH * limit)


def standardised(X: np.ndarray) -> Scales:
    knots = closing_wild_gaps(X)
    scaler = StandardScaler().fit(moved(X, knots))
    return Scales(knots, 1 / scaler.scale_, -scaler.mean_ / scaler.scale_)


def unchanged(X: np.ndarray) -> Scales:
    return Scales({}, np.ones(X.shape[1]), np.zeros(X.shape[1]))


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
class ZooModel(ClassifierMixin, BaseEstimator, ABC):
    """A classifier that scales its own features. `grid` is the paper's search grid."""

    scaling: float = 1.0
    max_vmap: int | None = None  # without effect: the published settings name it
    random_state: Any = 42

    short_name: ClassVar[str]  # for `--model`; a class of this package that sets it is a model of the zoo
    grid: ClassVar[dict[str, list[Any]]]
    takes_images: ClassVar[bool] = False
    quantum: ClassVar[bool] = True
    costly: ClassVar[bool] = False  # a benchmark runs it only where it is named
    _choices: ClassVar[dict[str, tuple[str, ...]]] = {}
    _learned: ClassVar[dict[str, schema.Kind]] = {
        **schema.FEATURES,
        "classes": schema.CLASSES,
        "knots": KNOTS,
        "scale": schema.array("features", least=0, most=schema.LARGEST),
        "offset": schema.array("features"),
        "bound": schema.real(0, schema.LARGEST),
    }

    @abstractmethod
    def _learn(self, rows: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> None:
        """Fit to scaled rows, and to their positions in `classes_`."""

    @abstractmethod
    def _odds(self, rows: np.ndarray) -> np.ndarray:
        """`(rows, classes)` numbers in proportion to the probabilities."""

    def _scales(self, X: np.ndarray) -> Scales:
        return mapped_to(np.pi / 2, X)

    def fit(self, X: Any, y: Any) -> Self:
        """Fit afresh. If that fails, the model stays as it was."""
        before = dict(vars(self))
        try:
            self._check_settings()
            X, y = checked_data(self, X, y, reset=True)
            with bad_input():
                check_classification_targets(y)
            self.classes_, codes = np.unique(y, return_inverse=True)
            if len(self.classes_) < 2:
                raise KetlearnError(
                    f"A classifier needs two classes, but the data has one class: {y.tolist()[0]!r}."
                )
            self.knots_, factors, offsets, bound = self._scales(X)
            self.scale_, self.offset_ = self.scaling * factors, self.scaling * offsets
            self.bound_ = min(self.scaling * bound, sys.float_info.max)
            self._learn(self._scaled(X), codes, np.random.default_rng(seed_of(self.random_state)))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """`(rows, classes)` probabilities, in the order of `classes_`."""
        odds = self._odds(self._rows(X)) + np.finfo(float).tiny
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label."""
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def _rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._scaled(checked_data(self, X, reset=False))

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return np.clip(moved(X, self.knots_) * self.scale_ + self.offset_, -self.bound_, self.bound_)

    def _check_settings(self) -> None:
        """A field's type says what it may hold: a count, a positive number, a flag or one of some words."""
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is int or (field.type == int | None and value is not None):
                whole_number(value, name, 1)
            elif field.type is float:
                positive(value, name)
            elif field.type in (str, bool) and value not in (
                allowed := self._choices.get(name, (True, False))
            ):
                raise KetlearnError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")

    def _check_stored(self) -> None:
        check_columns(self.knots_, self.n_features_in_)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_compiled"}

"""Checks on the data and settings that estimators are given."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import _check_sample_weight, validate_data

from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.errors import KetlearnError


@contextmanager
def bad_input() -> Iterator[None]:
    """Raise scikit-learn's complaints about data as `KetlearnError`, in the same words."""
    try:
        yield
    except KetlearnError:
        raise
    except ValueError as error:
        raise KetlearnError(str(error)) from error


def takes_states(circuit: Circuit | None) -> bool:
    """Whether a circuit starts from amplitudes, so that its rows may be complex."""
    return circuit is not None and any(operation.name == AMPLITUDES for operation in circuit.operations)


def checked_data(
    estimator: BaseEstimator,
    X: Any,
    y: Any = "no_validation",
    *,
    reset: bool,
    states: bool = False,
    **y_rules: Any,
) -> Any:
    """scikit-learn's `validate_data`, giving C-ordered float64 rows; complex ones pass only with `states`."""
    _check_column_order(estimator, X, reset)
    with bad_input():
        _check_labels(y)
        complex_rows = np.iscomplexobj(np.asarray(X))
        if complex_rows and not states:
            raise KetlearnError(  # scikit-learn's checks look for the first words
                "Complex data not supported by this model. To learn from state vectors, give a circuit that "
                "starts with kl.feature_maps.amplitude(n_qubits), and leave scale_features off. To use them as "
                "plain features, pass np.hstack([X.real, X.imag])."
            )
        if not complex_rows:
            return validate_data(estimator, X, y, reset=reset, dtype=np.float64, order="C", **y_rules)
        rows = np.ascontiguousarray(X, dtype=np.complex128)
        magnitudes = X.abs() if hasattr(X, "columns") else np.abs(rows)
        checked = validate_data(estimator, magnitudes, y, reset=reset, **y_rules)
        return (rows, checked[1]) if isinstance(checked, tuple) else rows


def checked_weights(sample_weight: Any, X: np.ndarray) -> np.ndarray:
    with bad_input():
        return _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)


def _check_labels(y: Any) -> None:
    """Name what would otherwise fail as a TypeError when the labels are sorted."""
    labels = np.asarray(y)
    if labels.dtype != object or not labels.ndim:
        return
    if len(missing := np.argwhere(pd.isna(labels))):
        raise KetlearnError(f"y has a missing value (NaN or None) in row {missing[0, 0]}.")
    if len({isinstance(label, str) for label in labels.flat}) > 1:
        raise KetlearnError("y mixes text and numbers; make all labels one or the other.")


def _check_column_order(estimator: BaseEstimator, X: Any, reset: bool) -> None:
    """scikit-learn refuses reordered columns too, but without naming them."""
    if reset or not hasattr(estimator, "feature_names_in_") or not hasattr(X, "columns"):
        return
    fitted, given = list(estimator.feature_names_in_), list(X.columns)
    if given != fitted and len(given) == len(fitted) and set(given) == set(fitted):
        moved = [k for k, name in enumerate(given) if name != fitted[k]][:10]
        raise KetlearnError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"Found {[given[k] for k in moved]} in place of {[fitted[k] for k in moved]}."
        )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def seed_of(random_state: Any) -> int:
    """One number that fixes a whole fit, from anything that scikit-learn or NumPy takes as a random state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if not isinstance(random_state, (numbers.Integral, np.random.Generator, type(None))):
        raise KetlearnError(
            f"random_state must be a whole number, a generator or None, not {random_state!r}."
        )
    if isinstance(random_state, numbers.Integral):
        random_state = whole_number(random_state, "random_state")
    return int(np.random.default_rng(random_state).integers(2**31))

"""The default preparation of raw features."""

from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.extmath import randomized_svd, svd_flip
from sklearn.utils.validation import _check_feature_names_in, _check_sample_weight, check_is_fitted
from threadpoolctl import threadpool_limits

from ketlearn.circuit.checks import whole_number
from ketlearn.models.validation import bad_input, checked_data

# Standard scores pass unchanged up to LINEAR, then bend smoothly towards LIMIT, which becomes pi / 2.
LINEAR, LIMIT = 2.0, 3.0
ANGLE_PER_DEVIATION = np.pi / 2 / LIMIT
MOST_COVARIANCE_FEATURES = 1500


class AngleScaler(TransformerMixin, BaseEstimator):
    """Turn raw features into angles in [-pi/2, pi/2], with a standard deviation of about 0.5.

    Each feature is clipped to its training range, so that a far-out value acts as the nearest end and
    never wraps round. Gross outliers count towards neither that range nor the scale. Past `max_features`
    (None for no limit), that many principal components are kept, in their natural proportions.

    Attributes: `low_`, `high_`, `center_` and `scale_`, one value a feature; `components_`, None or
    `(max_features, features)`, with `offset_` for each component; `n_features_out_`.
    """

    def __init__(self, max_features: int | None = 32) -> None:
        self.max_features = max_features

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn each feature's range and scale, and the principal components if there are too many."""
        X = checked_data(self, X, reset=True)
        width = (
            X.shape[1] if self.max_features is None else whole_number(self.max_features, "max_features", 1)
        )
        with bad_input():
            weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        self.low_, self.high_ = _range_without_outliers(X, weights)
        shares = weights / weights.sum()
        span = np.where(self.high_ > self.low_, self.high_ - self.low_, 1.0)
        # Moments are taken on [0, 1], where squares can neither overflow nor vanish.
        unit = (np.clip(X, self.low_, self.high_) - self.low_) / span
        mean = np.einsum("i,ij->j", shares, unit)
        unit -= mean
        deviation = np.sqrt(np.einsum("i,ij,ij->j", shares, unit, unit))
        self.center_, self.scale_ = self.low_ + span * mean, span * np.where(deviation > 0, deviation, 1.0)
        self.n_features_out_ = min(width, X.shape[1])
        self.components_ = self.offset_ = None
        if X.shape[1] > width:
            self.components_, self.offset_ = _principal_axes(self._scores(X), shares, width)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The `(rows, n_features_out_)` angles."""
        check_is_fitted(self)
        return self.angles(checked_data(self, X, reset=False))

    def angles(self, X: np.ndarray) -> np.ndarray:
        """`transform` for a float64 array that is already checked."""
        scores = self._scores(X)
        if self.components_ is not None:
            scores = _bend(scores @ self.components_.T - self.offset_)
        return np.ascontiguousarray(scores * ANGLE_PER_DEVIATION)

    def _scores(self, X: np.ndarray) -> np.ndarray:
        return _bend((np.clip(X, self.low_, self.high_) - self.center_) / self.scale_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The features' own names, or `component0`, `component1`, ... where they were reduced."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        if self.components_ is None:
            return names
        return np.array([f"component{k}" for k in range(self.n_features_out_)], dtype=object)


def _range_without_outliers(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's range, cut at twice the width of its central 80% beyond either end of that."""
    uneven = weights if np.ptp(weights) else None
    first, last = np.quantile(X, [0.1, 0.9], axis=0, method="inverted_cdf", weights=uneven)
    reach = np.where(last > first, 2 * (last - first), np.inf)
    return np.maximum(X.min(axis=0), first - reach), np.minimum(X.max(axis=0), last + reach)


def _bend(scores: np.ndarray) -> np.ndarray:
    far = np.abs(scores) > LINEAR
    excess = (np.abs(scores[far]) - LINEAR) / (LIMIT - LINEAR)
    scores[far] = np.copysign(LINEAR + (LIMIT - LINEAR) * np.tanh(excess), scores[far])
    return scores


def _principal_axes(scores: np.ndarray, shares: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Axes that give components of mean variance 1, and the mean of each. Axes past the rank are zero."""
    mean, width = np.einsum("i,ij->j", shares, scores), scores.shape[1]
    scores -= mean
    scores *= np.sqrt(shares)[:, None]
    with threadpool_limits(1, "blas"):  # LAPACK's rounding depends on its number of threads
        if width <= MOST_COVARIANCE_FEATURES:
            variances, columns = scipy.linalg.eigh(
                scores.T @ scores, subset_by_index=(width - count, width - 1)
            )
            variances, found = variances[::-1], columns.T[::-1]
        else:
            _, singular, found = randomized_svd(scores, count, random_state=0)
            variances = singular**2
    rank = np.count_nonzero(variances > 1e-10 * variances[0])
    axes = np.zeros((count, width))
    if rank:
        axes[:rank] = svd_flip(None, found[:rank], u_based_decision=False)[1]
        axes /= np.sqrt(variances[:rank].mean())
    return axes, axes @ mean

"""Regression on a quantum kernel."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.linalg
from sklearn.base import RegressorMixin
from sklearn.svm import SVR

from ketlearn import schema
from ketlearn.backends.protocol import settings_of
from ketlearn.circuit.checks import positive
from ketlearn.docstrings import other_parameters_from
from ketlearn.errors import KetlearnError
from ketlearn.estimators.base import Table
from ketlearn.estimators.hardware import stored_hardware
from ketlearn.estimators.kernel.base import Entries, KernelModel
from ketlearn.estimators.kernel.classifier import KernelClassifier
from ketlearn.estimators.kernel.landmarks import Landmarks
from ketlearn.estimators.kernel.trials import SEARCH_ROWS, Trial
from ketlearn.estimators.moving import FEWEST_PROBES, MOST_ERROR, MovingWarning
from ketlearn.estimators.validation import bad_input, is_auto
from ketlearn.kernels.bandwidth import sample_rows
from ketlearn.kernels.base import QuantumKernel
from ketlearn.runtime.blas import single_threaded

ALPHAS = np.logspace(-8, 2, 31)


@other_parameters_from(KernelClassifier)
@dataclass(eq=False, repr=False)
class KernelRegressor(RegressorMixin, KernelModel):
    """Kernel ridge regression on a quantum kernel, for one target or several; or support vector regression.

    Ridge regression fits the targets' differences from their mean. The other parameters are those of
    `KernelClassifier`, but for `class_weight` and `tol`.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The ridge penalty. A larger one gives a smoother fit. "auto" takes the one with the least leave-one-out
        error, on up to 1,000 rows.
    epsilon : float, default=None
        Give a number to use the machine of scikit-learn's `SVR` in place of ridge regression. That takes one
        target and no `landmarks`, and keeps only the rows that it misses by `epsilon` or more.
    C : float, default=1.0
        The penalty on errors of that machine.

    Attributes
    ----------
    alpha_ : float or None
        The ridge penalty that was used. It is None with `epsilon`.
    kernel_ : FidelityKernel or ProjectedKernel
        The fitted kernel.
    scaler_ : AngleScaler or None
        The fitted scaler, if the model scales its features.
    support_ : ndarray of shape (n_support,)
        The positions, among the training rows, of those that predictions depend on.
    support_vectors_ : ndarray of shape (n_support, n_inputs)
        Those rows, as `kernel_` takes them.
    dual_coef_ : ndarray of shape (n_support,) or (n_targets, n_support)
        Their coefficients.
    intercept_ : float or ndarray of shape (n_targets,)
        The constant in each prediction.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 25)[:, None]
    >>> kl.KernelRegressor().fit(X, np.sin(X[:, 0])).predict([[-1.1], [1.1]]).round(1)
    array([-0.9,  0.9])
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    epsilon: float | None = None
    C: float = 1.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.epsilon is None
        return tags

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, shaped as `y` was in `fit`.
        """
        return self._from_entries(X, self._predictions)

    def _predictions(self, entries: np.ndarray) -> np.ndarray:
        """Shots alone need no probes, but a small penalty leaves large coefficients, which magnify their scatter."""
        found, shots = self._margins(entries), settings_of(self.kernel_.backend).shots
        if shots and len(found) >= FEWEST_PROBES and not (self._needs_correction() or self._by_readings()):
            scatter = np.mean((entries * (1 - entries)) @ self.dual_coef_.T**2) / shots
            if scatter > MOST_ERROR * found.var(axis=0).mean():
                warnings.warn(
                    f"With {shots:,} shots each prediction scatters by about {scatter**0.5:.2g}, so they are "
                    "mostly noise. Use more shots, fit the model with these shots, or raise alpha.",
                    MovingWarning,
                    stacklevel=2,
                )
        return found

    def _table(self, X: Any, y: Any, sample_weight: Any, fresh: bool) -> Table:
        if self.epsilon is not None and self.landmarks is not None:
            raise KetlearnError("landmarks= works with ridge regression only; leave epsilon as None.")
        data = self._checked(X, y, sample_weight, fresh, multi_output=self.epsilon is None, y_numeric=True)
        with bad_input():
            return data._replace(y=np.asarray(data.y, dtype=float))

    def _fitted_kernel(self, data: Table) -> QuantumKernel:
        # As columns, whole numbers are aligned with as values, not as classes.
        return super()._fitted_kernel(data._replace(y=data.y.reshape(len(data.y), -1)))

    def _trial(self, data: Table, n_rows: int) -> Trial:
        _, y, weights = data.take(positions := sample_rows(len(data.y), min(n_rows, SEARCH_ROWS)))
        targets = (y - np.average(y, axis=0, weights=weights)).reshape(len(y), -1)
        alphas = ALPHAS
        if not is_auto(self.alpha) and self.epsilon is None:
            alphas = np.array([positive(self.alpha, "alpha", " or 'auto'") / weights.mean()])
        return Trial(positions, lambda gram: (_best_alpha(gram, targets, weights, alphas)[0], {}))

    def _solve(self, kernel: Entries, data: Table, landmarks: Landmarks | None) -> np.ndarray:
        rows, y, weights = data
        if self.epsilon is not None:
            with bad_input():
                machine = SVR(kernel="precomputed", C=self.C, epsilon=self.epsilon).fit(
                    self._gram(kernel, rows), y, weights
                )
            self.alpha_, self.dual_coef_, self.intercept_ = None, machine.dual_coef_[0], machine.intercept_[0]
            return machine.support_
        mean = np.average(y, axis=0, weights=weights)
        targets = (y - mean).reshape(len(y), -1)
        gram = self._gram(kernel, rows) if landmarks is None else None
        if is_auto(self.alpha):
            sample = sample_rows(len(rows), SEARCH_ROWS)
            small = kernel(rows[sample]) if gram is None else gram[np.ix_(sample, sample)]
            alpha = _best_alpha(small, targets[sample], weights[sample], ALPHAS)[1]
        else:
            alpha = positive(self.alpha, "alpha", " or 'auto'")
        if landmarks is not None:
            support = landmarks.chosen
            dual, shift = landmarks.coefficients(landmarks.ridge(targets, weights, alpha))
        elif gram is not None:
            support = np.arange(len(rows))
            # A repair drops directions of the Gram matrix that new rows' entries still have. Nothing has fitted
            # the coefficients there, and they can be huge.
            kept = _span(gram) if isinstance(kernel, QuantumKernel) and not kernel._exact else None
            dual, shift = _ridge(gram, targets, weights, alpha).T, np.zeros(mean.size)
            dual = dual if kept is None else dual @ kept @ kept.T
        self.alpha_, self.dual_coef_ = alpha, dual.reshape(*mean.shape, -1)
        self.intercept_ = mean + shift.reshape(mean.shape)
        return support


def _ridge(gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, alpha: float) -> np.ndarray:
    """The dual coefficients. The Gram matrix is overwritten, so that one copy of it is all that is held."""
    gram.flat[:: len(gram) + 1] += alpha / weights
    try:
        factor = scipy.linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError as error:
        raise KetlearnError(
            f"The Gram matrix is singular to rounding with alpha={alpha:g}; raise alpha."
        ) from error
    return scipy.linalg.cho_solve(factor, targets, check_finite=False)


def _span(gram: np.ndarray) -> np.ndarray:
    """The eigenvectors whose values are more than rounding."""
    with single_threaded:
        values, vectors = np.linalg.eigh(gram)
    return vectors[:, values > len(gram) * np.finfo(float).eps * values[-1]]


def _best_alpha(
    gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, alphas: np.ndarray
) -> tuple[float, float]:
    """The least leave-one-out error, and its penalty. One decomposition serves every row and penalty."""
    roots = np.sqrt(weights / weights.mean())[:, None]
    with single_threaded:
        values, vectors = np.linalg.eigh(roots * gram * roots.T)
    # Rounding in the entries shows as negative eigenvalues; the penalty must outweigh it.
    alphas = np.maximum(alphas, -100 * values[0])
    turned, squares, errors = vectors.T @ (roots * targets), vectors**2, []
    for alpha in alphas:
        inverse = 1 / (values + alpha)[:, None]
        errors.append(np.sum((vectors @ (inverse * turned) / (squares @ inverse)) ** 2))
    return min(errors), float(alphas[np.argmin(errors)] * weights.mean())


_IN_TARGET_UNITS = schema.real(-schema.LARGEST, schema.LARGEST)
schema.declare(
    KernelRegressor,
    settings={
        "C": schema.NUMBER_FOR_FIT,
        "alpha": schema.NUMBER_FOR_FIT,
        "epsilon": schema.NUMBER_FOR_FIT,
    },
    learned={
        "alpha": schema.NONE | schema.real(0, schema.LARGEST),
        "dual_coef": schema.array("support", most=schema.LARGEST)
        | schema.array("targets", "support", most=schema.LARGEST),
        "intercept": _IN_TARGET_UNITS | schema.array("targets", most=schema.LARGEST),
    },
    finish=lambda model: schema.expect(
        np.shape(model.intercept_) == model.dual_coef_.shape[:-1], "intercept does not fit dual_coef"
    ),
    parts=stored_hardware,
)

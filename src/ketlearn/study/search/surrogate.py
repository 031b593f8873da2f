"""A classical stand-in for angle-encoded circuits."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin


class FourierFeatures(TransformerMixin, BaseEstimator):
    """Sines and cosines of whole-number combinations of angles.

    A circuit that turns qubits by its inputs outputs a Fourier series in them, so a linear model on a sample
    of such terms shows how much of its skill needs no circuit. Every feature has its own first harmonic;
    the other terms mix up to three features, with frequencies up to `degree`.
    """

    def __init__(self, degree: int = 1, terms: int = 100, random_state: int | None = None) -> None:
        self.degree, self.terms, self.random_state = degree, terms, random_state

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        rng, width = np.random.default_rng(self.random_state), X.shape[1]
        mixed = np.zeros((self.terms, width))
        for _ in range(3):
            frequencies = rng.integers(-self.degree, self.degree + 1, self.terms)
            mixed[np.arange(self.terms), rng.integers(width, size=self.terms)] = frequencies
        self.frequencies_ = np.unique(np.vstack([np.eye(width), mixed[mixed.any(axis=1)]]), axis=0)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        phases = X @ self.frequencies_.T
        return np.hstack([np.cos(phases), np.sin(phases)]) * np.sqrt(X.shape[1] / len(self.frequencies_))

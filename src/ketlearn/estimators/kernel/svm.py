"""Support vector machines on Gram matrices, as plain arrays in libsvm's one-against-one layout."""

from collections.abc import Callable
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn import config_context
from sklearn.svm import SVC

from ketlearn.kernels.bandwidth import sample_rows

CALIBRATION_ROWS, CALIBRATION_FOLDS = 1000, 3


class Machine(NamedTuple):
    """Support vectors in order of class, with their coefficients.

    Between classes i < j, row j - 1 of `dual` weighs those of i, and row i those of j. As in scikit-learn,
    a positive margin favours the first class of a pair, but with only two classes the second.
    """

    support: np.ndarray
    counts: np.ndarray
    dual: np.ndarray
    intercepts: np.ndarray

    def margins(self, entries: np.ndarray) -> np.ndarray:
        """`(rows, pairs)`, from the entries with the support vectors."""
        if len(self.counts) == 2:
            return entries @ self.dual.T + self.intercepts
        spans = pairwise([0, *np.cumsum(self.counts)])
        sums = np.stack([entries[:, a:b] @ self.dual[:, a:b].T for a, b in spans], 1)
        i, j = np.triu_indices(len(self.counts), 1)
        return sums[:, i, j - 1] + sums[:, j, i] + self.intercepts


def solve(gram: np.ndarray, codes: np.ndarray, weights: np.ndarray, C: float, tol: float) -> Machine:
    with config_context(assume_finite=True, skip_parameter_validation=True):  # a search makes many calls
        svm = SVC(kernel="precomputed", C=C, tol=tol, random_state=0).fit(gram, codes, weights)
    return Machine(svm.support_.astype(int), svm.n_support_.astype(int), svm.dual_coef_, svm.intercept_)


def solve_by_pairs(
    gram_of: Callable[[np.ndarray], np.ndarray], codes: np.ndarray, weights: np.ndarray, C: float, tol: float
) -> Machine:
    """The same machine, holding only two classes' Gram matrix at a time."""
    n_classes = codes.max() + 1
    dual, intercepts = np.zeros((n_classes - 1, len(codes))), []
    for i, j in combinations(range(n_classes), 2):
        rows = np.flatnonzero((codes == i) | (codes == j))
        pair = solve(gram_of(rows), codes[rows], weights[rows], C, tol)
        support = rows[pair.support]
        dual[np.where(codes[support] == i, j - 1, i), support] = -pair.dual[0]
        intercepts.append(-pair.intercepts[0])
    support = np.flatnonzero(dual.any(axis=0))
    support = support[np.argsort(codes[support], kind="stable")]
    counts = np.bincount(codes[support], minlength=n_classes)
    return Machine(support, counts, dual[:, support], np.array(intercepts))


def tally(margins: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row and class: the contests that it wins, the sum of its margins, and the least of them."""
    votes, sums = np.zeros((2, n_classes, len(margins)))
    least = np.full(votes.shape, np.inf)
    for (i, j), margin in zip(combinations(range(n_classes), 2), margins.T, strict=True):
        margin = -margin if n_classes == 2 else margin
        for side, signed, wins in ((i, margin, margin > 0), (j, -margin, margin <= 0)):
            votes[side] += wins
            sums[side] += signed
            np.minimum(least[side], signed, out=least[side])
    return votes.T, sums.T, least.T


def calibration_rows(codes: np.ndarray, count: int = CALIBRATION_ROWS) -> np.ndarray:
    """A sample that holds every class, with each one's first row at the front."""
    first = np.unique(codes, return_index=True)[1]
    return np.concatenate([first, np.setdiff1d(sample_rows(len(codes), count), first)])


def held_out_sharpness(
    gram: np.ndarray, codes: np.ndarray, weights: np.ndarray, C: float, tol: float
) -> float:
    """`sharpness` from cross-validated margins of `calibration_rows`, whose front is never held out."""
    if len(codes) <= codes.max() + CALIBRATION_FOLDS:
        return 1.0
    return sharpness(*held_out(gram, codes, weights, C, tol, CALIBRATION_FOLDS))


def held_out(
    gram: np.ndarray, codes: np.ndarray, weights: np.ndarray, C: float, tol: float, folds: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cross-validated scores, with their codes and weights. Rows start with one of each class, which stay in."""
    n_classes = codes.max() + 1
    rest = n_classes + np.argsort(codes[n_classes:], kind="stable")
    scores = np.empty((len(codes), n_classes))
    for fold in range(folds):
        held = rest[fold::folds]
        kept = np.setdiff1d(np.arange(len(codes)), held)
        machine = solve(gram[kept].take(kept, axis=1), codes[kept], weights[kept], C, tol)
        scores[held] = tally(machine.margins(gram[held][:, kept[machine.support]]), n_classes)[2]
    return scores[rest], codes[rest], weights[rest]


def sharpness(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> float:
    """The factor that makes a softmax of scores fit best, with Platt's guard against certainty."""
    doubt = 1 / (len(codes) + 2)

    def loss(exponent: float) -> float:
        logs = log_softmax(np.exp(exponent) * scores, axis=1)
        return -weights @ ((1 - doubt) * logs[np.arange(len(codes)), codes] + doubt * logs.mean(axis=1))

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 8), method="bounded", options={"xatol": 1e-3}).x))

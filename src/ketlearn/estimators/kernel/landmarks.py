"""Linear models on Nyström features, streamed, so that time and memory are linear in the rows."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
from scipy.optimize import brentq
from sklearn.exceptions import ConvergenceWarning

from ketlearn.errors import LimitError
from ketlearn.kernels.base import QuantumKernel
from ketlearn.kernels.readings import Similarity
from ketlearn.runtime.blas import single_threaded
from ketlearn.runtime.memory import size_text
from ketlearn.runtime.streams import legacy_stream

SMALLEST_EIGENVALUE = 1e-11  # of the largest; below it, whitening would magnify rounding
FREE_INTERCEPT = 1e-8  # its penalty beside the others', only so that the system is never singular
MOST_NEWTON_STEPS, LEAST_PROGRESS = 100, 1e-6


class Landmarks:
    """Features whose inner products approximate the kernel, from its entries with some random rows.

    A model is `(features + 1, outputs)`, with the intercepts last.
    """

    def __init__(
        self,
        kernel: QuantumKernel | Similarity,
        rows: np.ndarray,
        count: int,
        budget: float,
        random_state: Any,
    ) -> None:
        count = min(count, len(rows))
        self.kernel, self.rows, self.count, self.budget = kernel, rows, count, budget
        self._require(4)
        self.chosen = np.sort(legacy_stream(random_state).choice(len(rows), count, replace=False))
        self.points = rows[self.chosen]
        self.gram = kernel(self.points)
        with single_threaded:
            values, vectors = np.linalg.eigh(self.gram)
        kept = values > SMALLEST_EIGENVALUE * values[-1]
        self.whitening = vectors[:, kept] / np.sqrt(values[kept])
        self.penalty = np.append(np.ones(kept.sum()), FREE_INTERCEPT)
        # Kept entries spare the later passes, and keep sampled ones the same in each.
        self.entries = kernel(rows, self.points) if 16 * len(rows) * count <= budget else None

    def _require(self, squares: int) -> None:
        if (size := 8 * squares * self.count**2) > self.budget:
            raise LimitError(
                f"landmarks={self.count} needs {size_text(size)}, and memory_budget is "
                f"{size_text(int(self.budget))}. Use fewer landmarks, or raise memory_budget."
            )

    def _blocks(self, which: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if self.entries is None:
            for part, block in self.kernel.blocks(self.rows[which], self.points):
                yield which[part], block
            return
        for rows in np.array_split(which, 1 + len(which) * self.count // 2**22):
            yield rows, self.entries[rows]

    def _add_rows(
        self, systems: np.ndarray, weights: np.ndarray, targets: list[np.ndarray], sides: np.ndarray
    ) -> None:
        """Add each row to each problem's normal equations, with its weight there, which may be negative."""
        for rows, block in self._blocks(np.flatnonzero(weights.any(axis=0))):
            features = np.ones((len(rows), len(self.penalty)))
            np.matmul(block, self.whitening, out=features[:, :-1])
            for system, side, shares, wanted in zip(systems, sides, weights[:, rows], targets, strict=True):
                side += features.T @ (shares * wanted[rows].T).T
                for sign in (1, -1):
                    picked = sign * shares > 0
                    if picked.any():
                        scaled = features[picked]
                        scaled *= np.sqrt(sign * shares[picked])[:, None]
                        system += sign * (scaled.T @ scaled)

    def _solution(self, system: np.ndarray, side: np.ndarray, alpha: float) -> np.ndarray:
        with single_threaded:
            return scipy.linalg.lu_solve(scipy.linalg.lu_factor(system + np.diag(alpha * self.penalty)), side)

    def coefficients(self, model: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A model as `(outputs, landmarks)` coefficients of kernel entries, and its intercepts."""
        return (self.whitening @ model[:-1]).T, model[-1]

    def scores(self, model: np.ndarray) -> np.ndarray:
        """`(outputs, rows)` for the training rows."""
        dual, intercepts = self.coefficients(model)
        out = np.empty((len(dual), len(self.rows)))
        for rows, block in self._blocks(np.arange(len(self.rows))):
            out[:, rows] = dual @ block.T + intercepts[:, None]
        return out

    def _normal_equations(self, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width = len(self.penalty)
        systems, sides = np.zeros((1, width, width)), np.zeros((1, width, targets.shape[1]))
        self._add_rows(systems, weights[None], [targets], sides)
        return systems[0], sides[0]

    def ridge(self, targets: np.ndarray, weights: np.ndarray, alpha: float) -> np.ndarray:
        """The model of least weighted squared error, plus `alpha` times its squared norm, in one pass."""
        return self._solution(*self._normal_equations(targets, weights), alpha)

    def squared_hinge(
        self, signs: np.ndarray, weights: np.ndarray, C: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A support vector machine for each row of `signs`, and its scores, by Newton's method.

        Each step is a ridge regression on the rows inside the margin; only those that cross it are visited.
        """
        self._require(4 + len(signs))
        alpha, (system, sides) = 0.5 / C, self._normal_equations(signs.T, weights)
        systems, sides = np.repeat(system[None], len(signs), axis=0), sides.T.copy()
        model, scores = np.zeros(sides.T.shape), np.zeros(signs.shape)
        inside, losses = np.ones(signs.shape, bool), np.full(len(signs), weights.sum())
        live, penalty = list(range(len(signs))), alpha * self.penalty
        for _ in range(MOST_NEWTON_STEPS):
            solutions = np.column_stack([self._solution(systems[c], sides[c], alpha) for c in live])
            steps = solutions - model[:, live]
            changes = np.zeros(signs.shape)
            for c, step, shift in zip(list(live), steps.T, self.scores(steps), strict=True):
                slack, gain = 1 - signs[c] * scores[c], signs[c] * shift
                length = _best_length(slack, gain, weights, penalty * step, model[:, c], step)
                model[:, c] += length * step
                scores[c] += length * shift
                slack = np.maximum(1 - signs[c] * scores[c], 0)
                before, losses[c] = losses[c], weights @ slack**2 + penalty @ model[:, c] ** 2
                if before - losses[c] <= LEAST_PROGRESS * before:
                    live.remove(c)
                    continue
                if np.count_nonzero(slack) < np.count_nonzero((slack > 0) != inside[c]):
                    systems[c], sides[c], inside[c] = 0, 0, False
                changes[c], inside[c] = weights * np.subtract(slack > 0, inside[c], dtype=float), slack > 0
            if not live:
                return model, scores
            self._add_rows(systems, changes, list(signs), sides)
        warnings.warn("The landmark classifier did not converge; lower C.", ConvergenceWarning, stacklevel=4)
        return model, scores


def _best_length(
    slack: np.ndarray,
    gain: np.ndarray,
    weights: np.ndarray,
    pull: np.ndarray,
    model: np.ndarray,
    step: np.ndarray,
) -> float:
    """How much of a Newton step lowers the loss most."""

    def slope(length: float) -> float:
        return pull @ (model + length * step) - (weights * gain) @ np.maximum(slack - length * gain, 0)

    if slope(1.0) <= 0:
        return 1.0
    return brentq(slope, 0.0, 1.0, xtol=1e-4) if slope(0.0) < 0 else 0.0

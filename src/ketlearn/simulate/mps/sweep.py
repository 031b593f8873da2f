"""The overlap of two matrix product states as a list of products to add up, less those that are always zero.

Gates that project on Z leave most of a site's entries empty, so this is often a quarter of the dense work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketlearn.runtime.memory import require


class Sweep(NamedTuple):
    """Two stages for each site: one takes in the bra's tensor, the next the ket's.

    Stage k makes the sums `stages[k, 0]` to `stages[k, 1]`. Sum m adds the rows `ends[m]` to `ends[m + 1]` of
    `terms`, each a sum of the stage before, counted from its first, times an entry of the site's tensor.
    """

    offsets: np.ndarray
    stages: np.ndarray
    ends: np.ndarray
    terms: np.ndarray

    @property
    def multiply_adds(self) -> int:
        return 4 * int(np.diff(self.ends[self.stages]).sum())


def plan_sweep(patterns: Sequence[np.ndarray]) -> Sweep:
    """`patterns` holds, for each site, which of its `(left, 2, right)` entries may be nonzero."""
    planned: dict[tuple[bytes, bytes, int], tuple[list[tuple[int, int]], np.ndarray]] = {}
    stages: list[tuple[int, int]] = []
    counts, terms, n_sums, n_bytes = [], [], 0, 0
    live = np.ones((1, 1), np.int64)
    for pattern in patterns:
        key = live.tobytes(), pattern.tobytes(), len(live)
        if key not in planned:
            both, after = _site(live, pattern)
            spans = []
            for count, stage_terms in both:
                spans.append((n_sums, n_sums := n_sums + len(count)))
                counts.append(count)
                terms.append(stage_terms)
                n_bytes += 2 * stage_terms.nbytes
            require(n_bytes, "The plan for overlaps of these matrix product states")
            planned[key] = spans, after
        stages += planned[key][0]
        live = planned[key][1]
    return Sweep(
        np.cumsum([0, *(pattern.size for pattern in patterns)]),
        np.array(stages, np.uint32),
        np.concatenate([[0], *counts]).cumsum().astype(np.uint32),  # unsigned indices need no wrapping
        np.concatenate(terms),
    )


def _site(live: np.ndarray, pattern: np.ndarray) -> tuple[list[list[np.ndarray]], np.ndarray]:
    """Both stages from the live entries of a (ket, bra) environment, and the next environment's."""
    left, _, right = pattern.shape
    half, *first = _product(live, pattern.reshape(left, 2 * right))
    # Sums keep their numbers when the half-made environment is read as (bra right, ket left and qubit).
    after, *second = _product(half.reshape(2 * left, right).T, pattern.reshape(2 * left, right))
    return [first, second], after.T


def _product(slots: np.ndarray, pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sparse matrix product. `slots` numbers the live entries from 1, and so does the result."""
    i, j, k = np.nonzero((slots > 0)[:, None, :] & pattern.T)
    counts = np.bincount(i * pattern.shape[1] + j, minlength=len(slots) * pattern.shape[1])
    numbers = np.cumsum(counts > 0) * (counts > 0)
    terms = np.column_stack([slots[i, k] - 1, k * pattern.shape[1] + j]).astype(np.uint32)
    return numbers.reshape(len(slots), -1), counts[counts > 0], terms

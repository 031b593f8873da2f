"""Choose the scale of a kernel's inputs from the data."""

import math
from collections.abc import Callable

import numpy as np

from ketlearn.errors import KetlearnError, LimitError

SAMPLE_ROWS = 96
TYPICAL_ENTRY = 0.25  # near what scikit-learn's gamma="scale" gives an RBF kernel
BISECTIONS, MOST_HALVINGS = 5, 60


def sample_rows(n_rows: int, count: int) -> np.ndarray:
    """Up to `count` row numbers, in order, the same every time."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(count, n_rows), replace=False))


def choose_bandwidth(gram_of: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, floor: float) -> float:
    """The least scale that takes the median entry from 1 to TYPICAL_ENTRY of the way above `floor`.

    Kernels are periodic, so the search comes from below. Where that level is out of reach, it takes the
    scale that came closest; where scale makes no difference, 1.
    """
    sample = np.unique(rows[sample_rows(len(rows), SAMPLE_ROWS)], axis=0)
    if len(sample) < 2:
        return 1.0
    target, pairs = floor + TYPICAL_ENTRY * (1 - floor), np.triu_indices(len(sample), 1)

    def median(scale: float) -> float:
        try:
            return float(np.median(gram_of(scale * sample)[pairs]))
        except LimitError:
            raise
        except KetlearnError:  # an angle has left its domain
            return -math.inf

    spread = sample.std(axis=0)
    low = 0.25 / float(np.linalg.norm(spread))
    for _ in range(MOST_HALVINGS):
        if (level := median(low)) > target:
            break
        low /= 2
    else:
        return 1.0
    levels = {low: level}
    while (level := median(2 * low)) > target:
        low *= 2
        levels[low] = level
        if low * np.median(spread[spread > 0]) > math.pi:
            return 1.0 if np.ptp(list(levels.values())) < 1e-9 else min(levels, key=levels.__getitem__)
    high = 2 * low
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if median(middle) > target else (low, middle)
    return low

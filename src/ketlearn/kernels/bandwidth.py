"""Choose the scale of a kernel's inputs from the data."""

import math
from collections.abc import Callable

import numpy as np

from ketlearn.errors import KetlearnError, LimitError
from ketlearn.knots import closing_wild_gaps, moved

SAMPLE_ROWS, LINE_POINTS = 96, 96
TYPICAL_ENTRY = 0.25  # near what scikit-learn's gamma="scale" gives an RBF kernel
BISECTIONS, MOST_HALVINGS = 5, 60


def sample_rows(n_rows: int, count: int) -> np.ndarray:
    """Up to `count` row numbers, in order, the same every time."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(count, n_rows), replace=False))


def choose_bandwidth(gram_of: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, floor: float) -> float:
    """The least scale that takes the median entry from 1 to TYPICAL_ENTRY of the way above `floor`.

    Kernels are periodic, so the search comes from below, and stops short of the scale at which distant rows
    would come round to look alike. Where that level is out of reach, it takes the scale that came closest;
    where scale makes no difference, 1.
    """
    sample = np.unique(rows[sample_rows(len(rows), SAMPLE_ROWS)], axis=0)
    if len(sample) < 2 or np.iscomplexobj(rows):  # states are normalised
        return 1.0
    target = floor + TYPICAL_ENTRY * (1 - floor)

    def entries(points: np.ndarray) -> np.ndarray:
        try:
            return gram_of(points)
        except LimitError:
            raise
        except KetlearnError:  # an angle has left its domain
            return np.full((len(points), len(points)), -math.inf)

    # A wild value would squash all others, so it alone may come round.
    ends = np.vstack([sample, rows.min(axis=0), rows.max(axis=0)])
    tamed, pairs = moved(ends, closing_wild_gaps(ends)), np.triu_indices(len(sample), 1)
    scale = _scale_for(
        lambda scale: np.median(entries(scale * sample)[pairs]), target, tamed[:-2].std(axis=0)
    )
    along = entries(scale * _line_across(tamed))[0]
    back = np.flatnonzero((along > target) & (np.minimum.accumulate(along) < target / 2))
    return float(scale * max(back[0] - 1, 1) / (len(along) - 1)) if len(back) else scale


def _line_across(rows: np.ndarray) -> np.ndarray:
    """Points through the middle of the rows, from end to end of their widest feature."""
    line, widest = np.tile(np.median(rows, axis=0), (LINE_POINTS, 1)), np.ptp(rows, axis=0).argmax()
    line[:, widest] = np.linspace(rows[:, widest].min(), rows[:, widest].max(), LINE_POINTS)
    return line


def _scale_for(median: Callable[[float], float], target: float, spread: np.ndarray) -> float:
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

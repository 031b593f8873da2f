"""What is being predicted: classes or a quantity."""

import numpy as np
import pandas as pd

from ketlearn.errors import KetlearnError
from ketlearn.study.text import listing

CLASSIFICATION, REGRESSION = "classification", "regression"
MOST_INFERRED_CLASSES = 20


def checked_task(y: np.ndarray, task: str | None = None) -> str:
    """The task asked for, or else the one that the targets suggest, after checking that they allow it."""
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise KetlearnError(f"The task is 'classification' or 'regression', not {task!r}.")
    numeric = y.dtype.kind in "iuf"
    if pd.isna(y).any() or (numeric and np.isinf(y).any()):
        raise KetlearnError("The target has missing or infinite values.")
    counts = pd.Series(y).value_counts()
    if len(counts) < 2:
        raise KetlearnError(
            f"The target has a single value ({listing(counts.index)}): there is nothing to learn."
        )
    if task is None:
        few = len(counts) <= min(MOST_INFERRED_CLASSES, len(y) / 2)
        few = few and not (len(counts) > MOST_INFERRED_CLASSES / 2 and (counts == 1).sum() > 1)
        labels = not numeric or len(counts) == 2 or (few and (y % 1 == 0).all())
        task = CLASSIFICATION if labels else REGRESSION
    if task == REGRESSION and not numeric:
        raise KetlearnError(
            f"Regression needs a numeric target, not values such as {listing(counts.index, 3)}."
        )
    if task == CLASSIFICATION and counts.min() < 2:
        lone = [repr(label) for label in counts.index[counts < 2].tolist()]
        raise KetlearnError(
            f"The class {listing(lone, 5)} has only one row, so it cannot be both learned and tested. "
            f"Remove or merge it{', or set the task to regression' if numeric else ''}."
        )
    if task == CLASSIFICATION and numeric and (y % 1 != 0).any() and len(counts) > MOST_INFERRED_CLASSES:
        raise KetlearnError(
            f"The target has {len(counts):,} different fractional values, too many for classes."
        )
    return task


def as_labels(y: np.ndarray) -> np.ndarray:
    """Class labels that scikit-learn accepts: 3.0 becomes 3, and fractions become text."""
    if y.dtype.kind != "f":
        return y
    return y.astype(np.int64) if (y % 1 == 0).all() and np.abs(y).max() < 2**53 else y.astype(str)

"""What a wide table's features say of the target.

Principal components follow variance alone, so among many independent features they would lose the signal.
"""

import numpy as np
from scipy.special import chdtri
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

FALSE_ALARMS = 0.05  # the chance that any feature of pure noise is stressed
TARGET_BINS = 4
# Clear features together gain this multiple of all features' variance, once their evidence adds up to enough.
GAIN, ENOUGH_EVIDENCE = 3.0, 5.0


def emphasis(scores: np.ndarray, guide: np.ndarray) -> np.ndarray | None:
    """A factor that lifts each feature whose mean or spread clearly differs between groups; None if none does."""
    evidence, groupings = np.zeros(scores.shape[1]), _groupings(guide)
    for values in (scores, np.abs(scores - scores.mean(axis=0))):
        variances = np.maximum(values.var(axis=0), 1e-12)
        for groups in groupings:
            bar = chdtri(max(len(groups) - 1, 1), FALSE_ALARMS / (2 * len(groupings) * len(evidence)))
            evidence = np.maximum(evidence, _between(values, groups) / variances / bar - 1)
    if not evidence.any():
        return None
    return np.sqrt(1 + GAIN * len(evidence) * evidence / max(evidence.sum(), ENOUGH_EVIDENCE))


def linear_signal(angles: np.ndarray, guide: np.ndarray, held: np.ndarray) -> float:
    """The share of the groups' variance that ridge regression explains on the held-out rows."""
    members = np.column_stack([rows for groups in _groupings(guide) for rows in groups]).astype(float)
    ridge = RidgeCV(alphas=np.logspace(-1, 4, 6)).fit(angles[~held], members[~held])
    return r2_score(members[held], ridge.predict(angles[held]), multioutput="variance_weighted")


def _groupings(guide: np.ndarray) -> list[list[np.ndarray]]:
    """For each target, masks of its groups of rows: the classes, or the quarters of a real number."""
    groupings = []
    for column in guide.reshape(len(guide), -1).T:
        if column.dtype.kind == "f":
            column = np.searchsorted(np.quantile(column, np.arange(1, TARGET_BINS) / TARGET_BINS), column)
        groupings.append([column == group for group in np.unique(column)])
    return groupings


def _between(values: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Each column's sum of squares between groups. For noise it is the variance times a chi-squared number."""
    mean = values.mean(axis=0)
    return np.sum([rows.sum() * (values[rows].mean(axis=0) - mean) ** 2 for rows in groups], axis=0)

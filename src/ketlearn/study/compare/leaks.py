"""What could make scores look better than they are."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ketlearn.study.data.preparation import is_numeric
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.data.splits import Split
from ketlearn.study.text import counted, printable

NEARLY = 0.97  # of balanced accuracy, or of R² on the target's ranks
FEWEST_ROWS, FEWEST_IN_CLASS, MOST_ROWS, FOLDS, NEIGHBOURS = 20, 5, 2000, 3, 2


def telling_columns(problem: LearningTask) -> list[str]:
    """A sentence for each column that, by itself, nearly determines the target of rows that it has not seen."""
    problem = problem.sample(MOST_ROWS)
    splits = problem.folds(FOLDS)
    if len(problem.y) < FEWEST_ROWS or not splits:
        return []
    classify = problem.classes is not None
    targets = np.equal.outer(problem.y, problem.labels) * 1.0 if classify else rankdata(problem.y)[:, None]
    tested, found = np.concatenate([test for _, test in splits]), []
    sizes = np.maximum(targets.sum(axis=0), 1) if classify else 1.0  # so that a rare class has an equal vote
    judged = targets[:, sizes >= FEWEST_IN_CLASS].any(axis=1) if classify else np.ones(len(targets), bool)
    for name, column in problem.X.items():
        values = column.to_numpy(float, na_value=np.nan) if is_numeric(column) else pd.factorize(column)[0]
        guessed = np.concatenate([_local_means(values, targets / sizes, *split) for split in splits])
        filled, score = column.notna().to_numpy(), 0.0
        # A copy of the target gives it away even if it has gaps.
        for rows in [judged, judged & filled] if 0.5 < filled.mean() < 1 else [judged]:
            pair = targets[tested][rows[tested]], guessed[rows[tested]]
            if classify:
                score = max(score, _balanced_accuracy(pair[0], pair[1].argmax(axis=1)))
            else:
                score = max(score, _explained(*pair), _trend(values[rows], targets[rows, 0]))
        if score >= NEARLY:
            found.append((score, name))
    measure = "balanced accuracy" if classify else "a rank correlation of"
    return [
        f"The column '{printable(name)}' alone nearly determines the target ({measure} "
        f"{score if classify else score**0.5:.3f}). If it is a copy of the target, or is known only afterwards, "
        "leave it out: every score here rests on it."
        for score, name in sorted(found, key=lambda pair: -pair[0])
    ]


def _local_means(values: np.ndarray, targets: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """For each test row, the mean target of the training rows with its value or, if none, with the nearest."""
    train = train[np.argsort(values[train], kind="stable")]
    first, last = (np.searchsorted(values[train], values[test], side) for side in ("left", "right"))
    reach = NEIGHBOURS * (first == last)
    first, last = np.maximum(first - reach, 0), np.minimum(last + reach, len(train))
    sums = np.cumsum(np.pad(targets[train], [(1, 0), (0, 0)]), axis=0)
    return (sums[last] - sums[first]) / (last - first)[:, None]


def _balanced_accuracy(truth: np.ndarray, guessed: np.ndarray) -> float:
    counts = truth.sum(axis=0)
    hits = np.bincount(guessed, truth[np.arange(len(truth)), guessed], len(counts))
    return float(np.mean(hits[counts > 0] / counts[counts > 0])) if np.count_nonzero(counts) > 1 else 0.0


def _explained(truth: np.ndarray, guessed: np.ndarray) -> float:
    return float(1 - np.mean((guessed - truth) ** 2) / truth.var()) if len(truth) and truth.var() else 0.0


def _trend(values: np.ndarray, ranks: np.ndarray) -> float:
    """Neighbours cannot follow a column into values that only later rows have; a rank correlation can."""
    own = rankdata(np.nan_to_num(values, nan=np.inf))
    return float(np.corrcoef(own, ranks)[0, 1] ** 2) if own.var() and ranks.var() else 0.0


def repeated_rows(problem: LearningTask, splits: list[Split]) -> list[str]:
    """A note on test rows that a user's own split lets the models see."""
    seen = sum(int(np.isin(problem.units[test], problem.units[train]).sum()) for train, test in splits)
    note = f"{counted(seen, 'test row')} repeat a training row or share its group, which flatters the scores."
    return [note] if seen and problem.times is None else []

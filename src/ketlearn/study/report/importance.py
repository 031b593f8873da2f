"""Which of a table's columns a model relies on: the score that it loses when one is shuffled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from ketlearn.kernels.bandwidth import sample_rows
from ketlearn.study.data.preparation import is_numeric
from ketlearn.study.text import PIXEL

if TYPE_CHECKING:
    from ketlearn.study.compare.comparison import Comparison

# Together these bound the work: about a hundred predictions of a few hundred rows.
USUAL_ROWS, MOST_COLUMNS, SHUFFLES = 400, 40, 100
CLASS_ROWS = 20  # so that a rare class is not sampled away
MOST_SCREENED_ROWS, PATCHES = 2000, 6


def importances(comparison: Comparison, name: str, parts: Mapping[str, Sequence[str]]) -> pd.Series:
    """The mean loss of score on the first split's held-out rows as each part's columns are shuffled together."""
    problem, rows = comparison.problem, _held_out_rows(comparison)
    X, y = problem.X.iloc[rows].reset_index(drop=True), problem.y[rows]
    rng = np.random.default_rng(problem.seed)
    orders = [rng.permutation(len(X)) for _ in range(np.clip(SHUFFLES // len(parts), 2, 10))]
    shuffles = [X.iloc[order].reset_index(drop=True) for order in orders]
    whole, lost = comparison.merit(name, X, y), {}
    for part, columns in parts.items():
        kept = X.drop(columns=columns)
        mixed = (pd.concat([kept, shuffled[columns]], axis=1) for shuffled in shuffles)
        lost[part] = np.mean([whole - comparison.merit(name, table, y) for table in mixed])
    return pd.Series(lost)


def _held_out_rows(comparison: Comparison) -> np.ndarray:
    test, classes = comparison.splits[0][1], comparison.problem.classes
    if classes is None:
        return test[sample_rows(len(test), USUAL_ROWS)]
    members = [test[classes[test] == label] for label in np.unique(classes[test])]
    least = min(CLASS_ROWS, USUAL_ROWS // len(members) + 1)
    return np.concatenate(
        [rows[sample_rows(len(rows), max(least, USUAL_ROWS * len(rows) // len(test)))] for rows in members]
    )


def column_parts(comparison: Comparison) -> dict[str, list[str]]:
    """Each column alone; in a wide table, those that a forest finds most useful, and the rest as one part."""
    problem, train = comparison.problem, comparison.splits[0][0]
    names = list(problem.X.columns)
    if len(names) <= MOST_COLUMNS:
        return {name: [name] for name in names}
    rows = train[sample_rows(len(train), MOST_SCREENED_ROWS)]
    ranks = [
        c.rank().fillna(0) if is_numeric(c) else pd.factorize(c)[0] for _, c in problem.X.iloc[rows].items()
    ]
    kind = ExtraTreesRegressor if problem.classes is None else ExtraTreesClassifier
    forest = kind(50, max_features="sqrt", random_state=problem.seed).fit(
        np.column_stack(ranks), problem.y[rows]
    )
    names = [names[k] for k in np.argsort(-forest.feature_importances_, kind="stable")]
    alone, rest = names[: MOST_COLUMNS - 1], names[MOST_COLUMNS - 1 :]
    return {name: [name] for name in alone} | {f"the other {len(rest):,} columns, together": rest}


def are_pictures(comparison: Comparison) -> bool:
    return all(PIXEL.fullmatch(str(column)) for column in comparison.problem.X.columns)


def patch_importances(comparison: Comparison, name: str) -> np.ndarray:
    """A picture in which each pixel has the importance of its patch, since one pixel alone seldom matters."""
    columns = comparison.problem.X.columns
    places = columns.str.extract(PIXEL)[[1, 2]].to_numpy(int)
    shape = places.max(axis=0) + 1
    patches = list(map(str, places * PATCHES // shape))
    picture = np.zeros(shape)
    picture[*places.T] = importances(comparison, name, columns.groupby(np.array(patches)))[patches]
    return picture

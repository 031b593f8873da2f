"""Columns that cannot help a model, judged without a look at the target."""

import re

import numpy as np
import pandas as pd

from ketlearn.cli.tables.dates import are_dates
from ketlearn.study.data.preparation import is_numeric
from ketlearn.study.text import category_key, kept_apart, name_key

IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|idx|row|no\.?|nr\.?|#|key|unnamed:? 0"
    r"|(sample|row|record|serial|case|patient|subject)( code)? ?(number|no\.?|nr\.?|num|names?)"
)
NAMELESS_FIRST = re.compile(r"0|(v|x|att|col|column) ?[01]")  # no header, or one that a program made up


def reason_to_drop(column: pd.Series, width: int, first: bool) -> str | None:
    values = column.dropna()
    distinct = values.nunique() if is_numeric(column) else len(set(map(category_key, values.unique())))
    if not distinct:
        return "empty"
    if distinct == 1 and (is_numeric(column) or (len(values) == len(column) and not kept_apart(values))):
        return "constant"
    name = name_key(re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", str(column.name)))
    named_so = IDENTIFIER.fullmatch(name) and distinct > min(20, len(values) / 2)
    if is_numeric(column):
        if "date" in name.split() and values.between(20_000, 60_000).all():
            return "dates"  # a spreadsheet's day numbers
        counts_rows = len(values) >= 10 and (np.diff(values) == 1).all()
        issued = (
            first and NAMELESS_FIRST.fullmatch(name) and distinct > 30 and _were_issued(values.to_numpy())
        )
        looks_so = width > 2 and (counts_rows or issued)
        return "an identifier" if (values % 1 == 0).all() and (named_so or looks_so) else None
    if are_dates(values):
        return "dates"
    if named_so or (distinct > len(values) / 2 and distinct > min(20, 0.9 * len(column))):
        return "an identifier or free text"
    return "mostly empty text" if len(values) < len(column) / 4 and distinct > 5 else None


def _were_issued(values: np.ndarray) -> bool:
    """Whether whole numbers were handed out one after another. Being large and all different is not enough."""
    steps, gaps = np.diff(values), pd.Series(np.diff(np.unique(values)))
    if (steps == 1).mean() > 0.8 or (len(gaps) == len(steps) and gaps.mean() < 1.5):
        return True  # a count that starts again, has holes, or was shuffled
    if np.median(values) < 100_000 or len(gaps) < 0.8 * len(steps) or (values % 10 == 0).mean() > 0.25:
        return False
    # Serial numbers mostly rise, whereas a table sorted by a measurement always does. They also come in
    # batches: of the gaps between measurements, only one in 20 is under a twentieth of those around it.
    close = (gaps < gaps.rolling(21, center=True, min_periods=1).mean() / 20).sum()
    expected = len(gaps) / 20
    return 0.75 < (steps >= 0).mean() < 1 or close > expected + 4 * np.sqrt(expected)

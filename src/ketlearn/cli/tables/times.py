"""Whether a table's rows follow one another in time, so that a model must be tested on the later ones."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ketlearn.cli.tables.dates import are_dates, readings
from ketlearn.errors import KetlearnError
from ketlearn.study.data.preparation import is_numeric
from ketlearn.study.text import counted, listing, name_key

CALENDAR = ("year|yr", "quarter|qtr", "month|mo|mnth", "week", "day", "hour|hr", "minute")
# "reaction time" and "hours per week" are measurements, so most words count only as the whole name.
PERIOD = re.compile(
    rf"({'|'.join(CALENDAR)}|period|time|time ?step)( (id|index|no\.?|number))?"
    r"|(.* )?(date|date ?time|time ?stamp)( .*)?"
)
YEAR = re.compile(r"(?<!per )\b(year|yr)\b")
FEWEST_TIMES, FEWEST_ROWS = 3, 8  # fewer may be in order by chance
MOST_DISORDER = 0.05  # a late entry or a mistyped year does not undo the order


def found_times(columns: Mapping[str, pd.Series], notes: list[str]) -> np.ndarray | None:
    """Each row's time, if the rows stand in the order of a column of dates or periods."""
    candidates = [((name,), times) for name, column in columns.items() for times in _as_times(column)]
    ordered = [pair for pair in (*candidates, *_calendars(columns)) if _in_order(pair[1])]
    if not ordered:
        dated = (
            name for (name,), _ in candidates if not is_numeric(columns[name]) and are_dates(columns[name])
        )
        if name := next(dated, None):
            notes.append(
                f"The rows are not in the order of {name}; to test on later rows, name it in --time."
            )
        return None
    names, times = max(ordered, key=lambda pair: pd.Series(pair[1]).nunique())
    notes.append(
        f"Time: the rows are in the order of {listing(names)}{_span(columns[names[0]], times)}, so models are "
        "tested on later rows than they learn from. --time names another column; --no-time shuffles the rows."
    )
    return _filled(times)


def named_times(column: pd.Series, unit: str, notes: list[str]) -> np.ndarray:
    """Each row's time by the column that the user named, which may hold anything that can be sorted."""
    found = [column.to_numpy(float)] if is_numeric(column) else readings(column)
    how = "" if found else ", sorted as text"
    found = found or [_text_ranks(column)]
    times = min(found, key=_disorder)
    if not _in_order(times):
        if np.isnan(times).any():
            line = column.index[np.argmax(np.isnan(times))]
            raise KetlearnError(f"The time {column.name!r} is missing, or is no date, in {unit} {line}.")
        if any(not np.array_equal(_ranks(other), _ranks(times)) for other in found):
            raise KetlearnError(
                f"The dates in {column.name!r}, such as {column.iloc[0]!r}, do not show which part is the day "
                "and which the month. Write them as YYYY-MM-DD, or sort the rows by date."
            )
    if (count := pd.Series(times).nunique()) < 2:
        raise KetlearnError(f"The time {column.name!r} has {counted(count, 'value')}, so no row is later.")
    notes.append(
        f"Time: {column.name} orders the rows{_span(column, times)}{how}, so models are tested on later rows "
        "than they learn from."
    )
    return _filled(times)


def _words(name: object) -> str:
    """A name without its unit, and with saleDate or sale.date as two words."""
    return name_key(re.sub(r"[(\[].*|(?<=[a-z])(?=[A-Z])|[.-](?=\w)", " ", str(name)))


def _as_times(column: pd.Series) -> list[np.ndarray]:
    if not is_numeric(column):
        return readings(column)
    values, name = column.to_numpy(float), _words(column.name)
    low, high = column.min(), column.max()
    stamps = low > 1e8 and {"time", "ts", "epoch", "unix"} & set(name.split())
    years = YEAR.search(name) and (0 <= low <= high < 100 or 1000 <= low <= high < 2200)
    if PERIOD.fullmatch(name) or stamps or years:
        return [values]
    # Whatever its name: 1949, 194901 or 19490131.
    for scale, format in (1, "%Y"), (100, "%Y%m"), (10_000, "%Y%m%d"):
        if 1700 * scale <= low <= high < 2100 * scale and (column.dropna() % 1 == 0).all():
            digits = column.dropna().drop_duplicates().astype(int).astype(str)
            return [values] if pd.to_datetime(digits, format=format, errors="coerce").notna().all() else []
    return []


def _calendars(columns: Mapping[str, pd.Series]) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """Times that are spread over columns: year and month, then year, month and day, and so on."""
    words = {_words(name): name for name in columns}
    parts: dict[str, np.ndarray] = {}
    for unit in CALENDAR:
        name = next((words[word] for word in unit.split("|") if word in words), None)
        if name is not None and (found := _as_times(columns[name])):
            parts[name] = found[0]
            yield tuple(parts), pd.DataFrame(parts).groupby(list(parts)).ngroup().to_numpy(float)


def _ranks(times: np.ndarray) -> np.ndarray:
    return pd.Series(times).dropna().rank().to_numpy()


def _disorder(times: np.ndarray) -> float:
    """0 for rising or falling times, and near 1 for shuffled ones or a run that starts again."""
    ranks = _ranks(times)
    rising = np.sort(ranks)
    near, far = sorted(np.abs(ranks - order).sum() for order in (rising, rising[::-1]))
    return near / far if far else 1.0


def _in_order(times: np.ndarray) -> bool:
    known = pd.Series(times).dropna()
    enough = len(known) >= max(FEWEST_ROWS, len(times) / 2) and known.nunique() >= FEWEST_TIMES
    return enough and _disorder(times) <= MOST_DISORDER


def _filled(times: np.ndarray) -> np.ndarray:
    """In a table that is in order, a row with no time has that of the row above."""
    return pd.Series(times).ffill().bfill().to_numpy(float)


def _text_ranks(words: pd.Series) -> np.ndarray:
    """In alphabetical order, but with week 9 before week 10."""
    keys = words.str.casefold().str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)
    return keys.rank(method="dense").to_numpy(float)


def _span(column: pd.Series, times: np.ndarray) -> str:
    first, last = (str(column.iloc[k]).removesuffix(".0") for k in (np.nanargmin(times), np.nanargmax(times)))
    return f" ({listing([first])} to {listing([last])})"

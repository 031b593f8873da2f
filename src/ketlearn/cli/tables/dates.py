"""What a column of dates says, in each way that it can be read."""

import re

import numpy as np
import pandas as pd

MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|[teo]*m?ber)?(?![a-z])"
CLOCK = re.compile(
    r"[t_ ]?(?<!\d)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?(?: ?(?:[+-]\d\d:?\d\d|[a-z]{1,4}\b))?"
)
# Applied in turn, these leave the parts of a date with one space between them.
PLAIN = {
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b": "",
    r"^\W*q(\d)\W*(\d{4})$|^(\d)q\W*(\d{4})$": r"\2\4 q\1\3",
    r"(?<=\d)\W*q([1-4])$": lambda found: f" {3 * int(found[1])}",
    r"(?<=\d{4})\W*w(\d\d?)$": r" w\1 1",
    r"(?<=\d{4})m(?=\d)": " ",
    MONTH: r" \1 ",
    r"[\s/.,年月日-]+": " ",
}
FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y", "%G w%V %u"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %b", "%b %y", "%Y%m%d"),
)
YEARLESS = ("%b", "%d %b", "%b %d", "")  # these may be categories; the last is a time of day alone
SAMPLE, LEAST_READ = 100, 0.9  # a few cells may hold a remark
CENTURY = 36_525 * 86_400


def are_dates(words: pd.Series) -> bool:
    return bool(readings(words.dropna().head(SAMPLE), FORMATS))


def readings(words: pd.Series, formats: tuple[str, ...] = FORMATS + YEARLESS) -> list[np.ndarray]:
    """Seconds for each cell, or NaN, by each format that fits best: 01/02/03 has three."""
    codes, distinct = pd.factorize(words)
    if len(distinct) > SAMPLE and not readings(pd.Series(distinct[:SAMPLE]), formats):
        return []
    text = pd.Series(distinct, dtype=object)
    if not text.str.contains(r"\d\D+\d").any() and not text.str.lower().str.count(MONTH).any():
        return []
    # Only ISO dates are moved to one time zone. They also turn up among others, where Excel took a cell for a date.
    iso = _seconds(text.where(text.str.match(r"\d{4}-\d\d")), "ISO8601")
    found = [iso] if not np.isnan(iso).any() else _by_formats(text, iso, formats)
    found = [np.append(seconds, np.nan)[codes] for seconds in found]
    counts = [np.count_nonzero(~np.isnan(seconds)) for seconds in found]
    least = max(*counts, LEAST_READ * np.count_nonzero(codes >= 0))
    return [seconds for seconds, count in zip(found, counts, strict=True) if count >= least]


def _by_formats(text: pd.Series, iso: np.ndarray, formats: tuple[str, ...]) -> list[np.ndarray]:
    text = text.str.lower()
    clock = text.str.extract(CLOCK)
    hours, minutes, seconds = clock[[0, 1, 2]].astype(float).fillna(0).to_numpy().T
    hours = np.where(clock[3].isna(), hours, hours % 12 + 12 * (clock[3] == "pm"))
    codes, days = pd.factorize(text.str.replace(CLOCK, " ", regex=True))
    for pattern, plain in PLAIN.items():
        days = days.str.replace(pattern, plain, regex=True)
    days, found = pd.Series(days.str.strip()), []
    for format in formats:
        midnight = _seconds(days, format) if format else np.where(days == "", 0.0, np.nan)
        if "%y" in format:
            midnight = _in_one_span(midnight)
        found.append(np.where(np.isnan(iso), midnight[codes] + 3600 * hours + 60 * minutes + seconds, iso))
    return found


def _seconds(text: pd.Series, format: str) -> np.ndarray:
    moments = pd.to_datetime(text, format=format, errors="coerce", utc=True)
    return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds().to_numpy(float)


def _in_one_span(seconds: np.ndarray) -> np.ndarray:
    """Two-digit years get the centuries that keep them closest together: 68 comes just before 69."""
    known = np.sort(seconds[~np.isnan(seconds)])
    if not len(known):
        return seconds
    last = known[np.argmax(np.diff(known, append=known[0] + CENTURY))]
    return np.where(seconds > last, seconds - CENTURY, seconds)

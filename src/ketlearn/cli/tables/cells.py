"""What the text in a cell means: a number, a gap or a word."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

MISSING = frozenset(["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N"])
# These may be real categories, so they are gaps only among numbers. They are matched in any letter case.
MISSING_NUMBERS = frozenset(
    {word.lower() for word in MISSING}
    | {"-", "--", "\u2013", "\u2014", ".", "none", "missing", "n.a.", "#div/0!", "#value!", "#num!", "#ref!"}
)


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+|\d+"
    digits = rf"(?:{whole})(?:[{point}]\d*)?|[{point}]\d+"
    return re.compile(rf"([+-]?)[$€£¥]? ?([+-]?)({digits})([eE][+-]?\d+)? ?([%$€£¥]?)")


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# The commonest form, which only a decimal point explains: three digits after it could be thousands.
PLAIN = re.compile(r"[+-]?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})(?:[eE][+-]?[0-9]+)?")
WITH_UNIT = re.compile(r"\s*[+-]?\d[\d.,]*\s*([^\d\s.,]\D{0,9})")
INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


def number(cell: str, decimal: str) -> float | None:
    """The value of a cell written with this decimal mark, or None if it is not a number."""
    if PLAIN.fullmatch(cell):
        return float(cell) if decimal == "." else None
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not (found := NUMBER[decimal].fullmatch(text)):
        return float(text) if INFINITY.fullmatch(text) else None
    sign, inner_sign, digits, exponent, unit = found.groups("")
    value = float((sign or inner_sign) + re.sub(rf"[^\d{decimal}]", "", digits).replace(",", ".") + exponent)
    return value / 100 if unit == "%" else value


def is_number(cell: str) -> bool:
    return any(number(cell, decimal) is not None for decimal in NUMBER)


def is_gap(cell: str, missing: Collection[str] = ()) -> bool:
    return cell.strip().lower() in MISSING_NUMBERS or cell.strip() in missing


def have_one_unit(cells: Iterable[str]) -> bool:
    """Whether these cells are all numbers followed by the same unit, as in 39.1 mm."""
    units = {found and found[1] for found in map(WITH_UNIT.fullmatch, cells)}
    return len(units) == 1 and None not in units


def comma_votes(cells: Iterable[str]) -> int:
    """How many more cells are numbers only with a decimal comma than only with a decimal point."""
    marked = (cell for cell in cells if "," in cell or "." in cell)
    return sum((number(cell, ",") is not None) - (number(cell, ".") is not None) for cell in marked)


def read_numbers(cells: np.ndarray, decimal: str, missing: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
    """A column's values, with NaN for gaps, and a mask of the cells that are neither number nor gap."""
    if decimal == "." and not missing and "_" not in "".join(cells):  # float() would read 1_2 as 12
        with suppress(ValueError):
            return cells.astype(float), np.zeros(len(cells), bool)
    codes, distinct = pd.factorize(cells)
    values = [np.nan if is_gap(cell, missing) else number(cell, decimal) for cell in distinct]
    return np.array(values, float)[codes], np.array([value is None for value in values], bool)[codes]


def tidy(cell: str) -> str:
    """Text without padding, and with each accent stored one way."""
    return unicodedata.normalize("NFC", cell.strip("\0\ufeff").strip())


def read_words(cells: np.ndarray, gaps: Collection[str]) -> np.ndarray:
    """A column's text, with None for gaps."""
    codes, distinct = pd.factorize(cells)
    words = [None if word in gaps else word for word in map(tidy, distinct)]
    return np.array(words, object)[codes]

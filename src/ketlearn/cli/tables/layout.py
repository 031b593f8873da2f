"""Finding the table in a file's first rows: its separator, its header and where its data start."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ketlearn.cli.tables.cells import is_gap, is_number, number, tidy
from ketlearn.study.text import name_key

# In order of preference: commas also occur inside the numbers of files that use the others.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
MOST_TITLE_ROWS = 50

Row = list[str]


class TableLayout(NamedTuple):
    names: list[str]
    header: Row | None  # as it stands in the file
    start: int  # the first row of data
    skipped: list[int]  # titles, notes and units


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """A CSV reader, for which a run of spaces is one separator."""
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_separator(lines: Sequence[str]) -> str:
    """The separator that gives the most rows one width."""

    def agreement(separator: str) -> float:
        try:
            widths = Counter(len(row) for row in split_lines(lines, separator) if not is_blank(row))
        except csv.Error:
            return 0
        if widths[1] > widths.total() / 2:
            return 0
        return max((count / widths.total() for width, count in widths.items() if width > 1), default=0)

    shares = {separator: agreement(separator) for separator in SEPARATORS}
    best = max(list(SEPARATORS)[:-1], key=shares.__getitem__)
    return best if shares[best] else " " if shares[" "] else ","


def find_layout(rows: Sequence[Row], header: bool | None, expected: Collection[str]) -> TableLayout:
    """Tell titles, header and data apart, in rows that are not blank.

    `header` says whether there is one, if that is known. A row that holds an `expected` name is one.
    """
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width > 1))
    body = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    used = [k for k in range(width) if any(row[k].strip() for row in body)]
    numeric = [k for k in used if 2 * sum(is_number(row[k]) or is_gap(row[k]) for row in body) > len(body)]
    keys = {name_key(name) for name in expected if not is_number(name)}

    def words(row: Row) -> int:
        """How many cells hold text where the column holds numbers."""
        return sum(k < len(row) and _is_word(row[k]) for k in numeric)

    def has_numbers(row: Row, columns: list[int]) -> bool:
        return any(k < len(row) and is_number(row[k]) for k in columns)

    def is_title(row: Row) -> bool:
        filled = [cell for cell in row if cell.strip()]
        if len(row) < width - 1 or len(filled) == 1 < len(used):
            return _is_word(filled[0]) and (len(used) > 2 or len(row) < width or not row[-1].strip())
        return 2 * len(filled) <= len(used) and _is_word(filled[0]) and not has_numbers(row, numeric[1:])

    first = end = next((k for k, row in enumerate(rows[:MOST_TITLE_ROWS]) if not is_title(row)), 0)
    # Group names may stand above the header and units below it; the row with the most names is the header.
    while end < min(len(rows), first + 3) and words(rows[end]) and not has_numbers(rows[end], numeric):
        end += 1
    place = max(range(first, end), key=lambda k: (len(set(rows[k]) - {""}), k), default=first)
    if header is None:
        named = bool(keys.intersection(map(name_key, rows[place])))
        worded = words(rows[place]) > 0 and _counts_up(rows[place], words(rows[place]))
        header = named or worded or _names_columns(rows[place], rows[place + 1 :], numeric)
    if not header:
        numbers = [str(k) for k in range(_filled_width(rows[first:], width))]
        return TableLayout(numbers, None, first, list(range(first)))
    start = max(end, place + 1)
    if start + 1 < len(rows) and _holds_units(rows[start], rows[place]):
        start += 1
    names = _names(rows[place], rows[start:], width)
    return TableLayout(names, rows[place], start, [k for k in range(start) if k != place])


def _is_word(cell: str) -> bool:
    return not is_gap(cell) and not is_number(cell)


def _holds_units(row: Row, header: Row) -> bool:
    filled = [cell.strip() for cell in row if cell.strip()]
    return 2 * len(filled) <= len(header) and all(cell[0] + cell[-1] in ("()", "[]") for cell in filled)


def _filled_width(rows: Sequence[Row], width: int) -> int:
    """The width without the empty columns that trailing separators leave."""
    while width > 1 and all(is_blank(row[width - 1 : width]) for row in rows):
        width -= 1
    return width


def _counts_up(row: Row, words: int) -> bool:
    """Numbers in a header are few, or in order as years are. Otherwise it is data with a mistake in it."""
    values = [value for cell in row if (value := number(cell, ".")) is not None]
    return len(values) <= words or sorted(set(values)) in (values, values[::-1])


def _names_columns(row: Row, below: Sequence[Row], numeric: list[int]) -> bool:
    """Whether a row with no text above numbers is still a header: 0, 1, 2 or new words above categories."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if len(cells) > 2 and any(cells == [str(k + base) for k in range(len(cells))] for base in (0, 1)):
        return True
    columns = {
        k: [other[k] for other in below if k < len(other)] for k in range(len(row)) if k not in numeric
    }
    repeating = [k for k, column in columns.items() if 0 < 4 * len(set(column)) <= len(column)]
    if not numeric and not repeating:
        return not any(row[k] in column for k, column in columns.items())
    return bool(repeating) and all(_is_word(row[k]) and row[k] not in columns[k] for k in repeating)


def _names(header: Row, data: Sequence[Row], width: int) -> list[str]:
    names = [" ".join(tidy(cell).split()) for cell in header]
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    if len(names) == width + 1 and names[0] == "#":
        names = names[1:]
    if len(names) == width - 1 and any(len(row) == width and row[-1].strip() for row in data):
        labels = [row[0] for row in data]
        if len(set(labels)) == len(labels) and not any("." in label for label in labels):
            names = ["", *names]  # R leaves its column of row names out of the header
    filled = _filled_width(data, width)
    while len(names) > filled and not names[-1]:
        names.pop()
    return distinct_names(names)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Name the unnamed, and number the repeats."""
    seen: Counter[str] = Counter()
    distinct = []
    for k, name in enumerate(names):
        name = name or f"unnamed {k}"
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct

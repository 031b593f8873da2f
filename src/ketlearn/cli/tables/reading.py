"""From a file's cells to columns of numbers and of text."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ketlearn.cli.tables import cells
from ketlearn.cli.tables.options import Options
from ketlearn.cli.tables.sources import SAMPLE_ROWS, open_source
from ketlearn.errors import KetlearnError
from ketlearn.study.data.preparation import Columns, find_columns, is_numeric
from ketlearn.study.text import counted, listing

MOST_NUMBERED_CATEGORIES = 10  # a column such as 1, 2, 3, "4+" is categories, not numbers with a mistake


class TableFile:
    """A file opened for one pass over its rows."""

    def __init__(self, path: Path, options: Options, expected: Collection[str] = ()) -> None:
        self.path, self.options = path, options
        self.source = open_source(path, options, expected)
        self.names = self.source.names
        first = next(self.source.blocks, None)
        if first is None or first.empty:
            raise KetlearnError(f"{path} has no rows of data.")
        self.blocks: Iterator[pd.DataFrame] = itertools.chain([first], self.source.blocks)
        sample = first.head(SAMPLE_ROWS)
        self._votes = {n: cells.comma_votes(c) for n, c in sample.items() if not is_numeric(c)}
        self._file_votes = sum(self._votes.values())
        if options.decimal == "," or (not options.decimal and self._file_votes > 0):
            self.source.notes.append("decimal commas")

    def description(self, rows: int) -> str:
        size = f"{counted(rows, 'row')} and {counted(len(self.names), 'column')}"
        size = counted(rows, "file") if self.source.pictures else size
        return f"Read {self.path}: {size}; {'; '.join(self.source.notes)}."

    def _where(self, column: pd.Series, mask: np.ndarray) -> str:
        k = int(np.argmax(mask))
        return (
            f"{self.path}, {self.source.unit} {column.index[k]}, column {column.name!r}: '{column.iloc[k]}'"
        )

    def _parse(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        if is_numeric(column):
            return column.to_numpy(float), np.zeros(len(column), bool)
        votes = self._votes.get(column.name) or self._file_votes
        decimal = self.options.decimal or ("," if votes > 0 else ".")
        return cells.read_numbers(column.to_numpy(object), decimal, self.options.missing)

    def numbers(self, column: pd.Series) -> pd.Series:
        """A column that must hold numbers, with NaN for gaps."""
        return self._checked(column, *self._parse(column))

    def _checked(self, column: pd.Series, values: np.ndarray, bad: np.ndarray) -> pd.Series:
        if bad.any():
            raise KetlearnError(
                f"{self._where(column, bad)} is not a number. Correct it, or name it as a gap with --missing."
            )
        if np.isinf(values).any():
            raise KetlearnError(f"{self._where(column, np.isinf(values))} is infinite.")
        undecided = not (self.options.decimal or self._file_votes or self._votes.get(column.name))
        if undecided and not is_numeric(column) and "," in "".join(column):
            unclear = np.array(["," in cell and "." not in cell for cell in column])
            if unclear.any():
                raise KetlearnError(
                    f"{self._where(column, unclear)} could have a decimal comma or a thousands comma. "
                    "Say which mark is the decimal one, with --decimal , or --decimal ."
                )
        if is_numeric(column) and self.options.missing:
            gaps = [cells.number(word, ".") for word in self.options.missing]
            values = np.where(np.isin(values, np.array(gaps, float)), np.nan, values)
        return pd.Series(values, column.index, name=column.name)

    def words(self, column: pd.Series) -> pd.Series:
        """A column as text, with None for gaps."""
        if is_numeric(column):
            column = column.astype(object).map(lambda value: str(value).removesuffix(".0"))
        usual = {""} if column.name in self.source.categories else cells.MISSING
        words = cells.read_words(column.to_numpy(object), {*usual, *self.options.missing})
        return pd.Series(words, column.index, object, column.name)

    def inferred(self, column: pd.Series) -> pd.Series:
        """A column as numbers if that is what it holds, and otherwise as text."""
        values, bad = self._parse(column)
        if bad.any():
            distinct = column[bad].unique()
            if len(distinct) > MOST_NUMBERED_CATEGORIES and cells.have_one_unit(distinct):
                raise KetlearnError(
                    f"{self._where(column, bad)} is a number with a unit. Move the unit to the header, "
                    "or name the column in --text or --drop."
                )
            numbers = values[~np.isnan(values)]
            varied = len(np.unique(numbers)) > MOST_NUMBERED_CATEGORIES
            mostly = bad.sum() <= len(numbers) / 9 or len(distinct) <= 2
            if not (mostly and varied) and not (bad.sum() == 1 and len(numbers) > 20):
                return self.words(column)
        return self._checked(column, values, bad)

    def whole(self) -> pd.DataFrame:
        """All the rows, their cells not yet read."""
        return pd.concat(self.blocks)

    def places(self, columns: Columns, with_target: bool = False) -> dict[str, int]:
        """Where this file has each column of a model: by name, or by position if either has no header."""
        wanted = columns.names_ + ([str(columns.target)] if with_target else [])
        layout = columns.layout or wanted
        if self.source.named and layout != [str(k) for k in range(len(layout))]:
            return dict(zip(wanted, find_columns(wanted, self.names), strict=True))
        if self.source.named and set(wanted) <= set(self.names):
            return {name: self.names.index(name) for name in wanted}
        width = len(self.source.positions)
        choices = [layout, [n for n in layout if n != columns.target], [n for n in layout if n in wanted]]
        for names in choices:
            if len(names) == width and set(wanted) <= set(names):
                return {name: names.index(name) for name in wanted}
        raise KetlearnError(
            f"{self.path} has {counted(width, 'column')}, to be matched by position for want of a header, "
            f"but the model was fitted on {len(layout)}: {listing(layout)}."
        )

    def features(self, block: pd.DataFrame, places: Mapping[str, int], text: Collection[str]) -> pd.DataFrame:
        """The columns at these places, read as the model read them."""
        read = {n: (self.words if n in text else self.numbers)(block.iloc[:, k]) for n, k in places.items()}
        return pd.DataFrame(read)

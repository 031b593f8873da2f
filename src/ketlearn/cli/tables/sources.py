"""Files as blocks of rows, so that a table of any length can be read in bounded memory."""

import csv
import itertools
import re
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from ketlearn.cli.tables import layout
from ketlearn.cli.tables.layout import Row
from ketlearn.cli.tables.options import Options
from ketlearn.errors import KetlearnError
from ketlearn.extras import require_extra
from ketlearn.study.text import counted, listed, listing

SAMPLE_ROWS = 300
BLOCK_CELLS, FEWEST_BLOCK_ROWS = 200_000, 2000
EXAMPLES = ("iris", "wine", "breast-cancer", "digits")
TARGET_ARRAYS = ("y", "labels", "label", "target", "targets")

Numbered = Iterator[tuple[int, Row]]


@dataclass
class TableSource:
    """An open table. A block's index holds line numbers; a column is numeric, or strings still to be read."""

    names: list[str]
    blocks: Iterator[pd.DataFrame]
    notes: list[str] = field(default_factory=list)
    named: bool = True
    target: str | None = None  # where the format has a usual one
    unit: str = "row"
    index: list[str] = field(default_factory=list)  # the last of `names`: those that only label the rows
    categories: set[str] = field(default_factory=set)  # where the format says so, even of 1, 2 and NA
    pictures: bool = False

    @property
    def positions(self) -> list[str]:
        """The columns that a position counts, which as in pandas leave out the index."""
        return self.names[: len(self.names) - len(self.index)]


def open_source(path: Path, options: Options, expected: Collection[str] = ()) -> TableSource:
    """Open a file, or one of scikit-learn's EXAMPLES. A row with an `expected` name is the header."""
    if str(path).replace("_", "-") in EXAMPLES and not path.is_file():
        return _example(str(path))
    if not path.exists():
        raise KetlearnError(f"There is no file {path}. (The built-in tables are {listing(EXAMPLES)}.)")
    if path.is_dir():
        return _pictures(path, options, expected)
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise KetlearnError(f"{path}: {suffix} files are not read. Save the sheet as .xlsx or CSV.")
    if suffix in (".parquet", ".pq"):
        return _parquet(path)
    if suffix == ".npz":
        return _arrays(path)
    if suffix == ".arff":
        return _arff(path, options)
    notes: list[str] = []
    excel = suffix in (".xlsx", ".xlsm")
    rows = (_sheet_rows if excel else _text_rows)(path, options, notes)
    return _from_rows(path, rows, options, expected, notes, "row" if excel else "line")


def _text_rows(path: Path, options: Options, notes: list[str]) -> Numbered:
    start = 1
    try:
        with path.open(encoding=options.encoding, newline="") as file:
            head = list(itertools.islice(file, SAMPLE_ROWS))
            if len(re.findall(r"[\x00-\x08]", text := "".join(head))) > len(text) / 20:
                raise UnicodeError
            separator = options.separator
            if head and (declared := re.fullmatch(r'"?sep=(.)"?[\r\n]*', head[0])):
                separator, head[0] = separator or declared[1], "\n"
            separator = separator or layout.find_separator(head)
            notes.append(f"separated by {layout.SEPARATORS.get(separator, repr(separator))}")
            reader = layout.split_lines(itertools.chain(head, file), separator)
            for row in reader:
                if reader.line_num > start and _swallowed_rows(row, separator):
                    raise csv.Error("a quotation mark is not closed")
                yield start, row
                start = reader.line_num + 1
    except UnicodeError as error:
        raise KetlearnError(
            f"{path} is binary, or not {options.encoding.removesuffix('-sig').upper()} text. "
            "Save it as 'CSV UTF-8', or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except csv.Error as error:
        raise KetlearnError(f"{path}, line {start}: {error}.") from error


def _swallowed_rows(row: Row, separator: str) -> bool:
    """Whether the later lines of a quoted cell look like rows of the table."""
    lines = [line for cell in row for line in cell.splitlines()[1:]]
    return (
        separator != " " and len(row) > 1 and any(line.count(separator) >= len(row) - 1 > 1 for line in lines)
    )


def _sheet_rows(path: Path, options: Options, notes: list[str]) -> Numbered:
    import openpyxl

    with path.open("rb") as file:
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError, OSError, ValueError, SyntaxError) as error:
            raise KetlearnError(f"{path} is not an Excel workbook, or is damaged ({error}).") from error
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if options.sheet is not None:
            sheets = [
                sheet for sheet in book.worksheets if sheet.title.casefold() == options.sheet.casefold()
            ]
        if not sheets:
            raise KetlearnError(f"{path} has no sheet {options.sheet!r}. It has {listing(book.sheetnames)}.")

        def cells(sheet: openpyxl.worksheet.worksheet.Worksheet) -> Iterator[Row]:
            sheet.reset_dimensions()  # some programs record a wrong size
            for values in sheet.iter_rows(values_only=True):
                yield ["" if value is None else str(value) for value in values]

        heads = {sheet: list(itertools.islice(cells(sheet), SAMPLE_ROWS)) for sheet in sheets}
        sheet = max(sheets, key=lambda sheet: sum(bool(cell) for row in heads[sheet] for cell in row))
        others = f" (the fullest of {len(sheets)}; --sheet picks another)" if len(sheets) > 1 else ""
        notes.append(f"sheet {sheet.title!r}{others}")
        width = max(map(len, heads[sheet]), default=0)
        for line, row in enumerate(cells(sheet), 1):
            yield line, row + [""] * (width - len(row))


def _from_rows(
    path: Path, rows: Numbered, options: Options, expected: Collection[str], notes: list[str], unit: str
) -> TableSource:
    rows, ahead = itertools.tee(rows)
    sample = list(itertools.islice((pair for pair in ahead if not layout.is_blank(pair[1])), SAMPLE_ROWS))
    del ahead  # or it would hold on to every later row
    if not sample:
        raise KetlearnError(f"{path} is empty.")
    found = layout.find_layout([row for _, row in sample], options.header, expected)
    if found.start == len(sample):
        raise KetlearnError(f"{path} has a header but no rows of data.")
    notes.append("with a header" if found.header else "no header (columns are numbered from 0)")
    if found.skipped:
        notes.append(f"title or notes on {unit} {listed(sample[k][0] for k in found.skipped)} skipped")
    width = len(found.names)
    least = max(k for k, name in enumerate(found.names, 1) if name != f"unnamed {k - 1}" or k == 1)

    def fitted(line: int, row: Row) -> Row:
        if len(row) < least or not layout.is_blank(row[width:]):
            raise KetlearnError(
                f"{path} is ragged: {unit} {line} has {counted(len(row), 'field')}, not {width} "
                f"(it starts {row[0][:30]!r})."
            )
        return (row + [""] * width)[:width]

    def blocks() -> Iterator[pd.DataFrame]:
        above = sample[found.start - 1][0] if found.header else sample[found.start][0] - 1
        # A header that comes again is where two files were joined.
        data: Numbered = (pair for pair in rows if pair[0] > above and pair[1] != found.header)
        data = _without_total(_without_blanks(data, width if options.keep_empty_rows else None), notes)
        while block := list(itertools.islice(data, _block_rows(width))):
            cells = [row if len(row) == width else fitted(line, row) for line, row in block]
            yield pd.DataFrame(np.array(cells, object), [line for line, _ in block], found.names, object)

    return TableSource(found.names, blocks(), notes, found.header is not None, unit=unit)


def _without_blanks(rows: Numbered, kept_width: int | None) -> Numbered:
    waiting = 0
    for line, row in rows:
        if layout.is_blank(row):
            waiting += kept_width is not None and len(row) >= kept_width and (len(row) > 1 or row == [""])
            continue
        if waiting:
            yield from ((k, [""] * (kept_width or 0)) for k in range(line - waiting, line))
            waiting = 0
        yield line, row


def _without_total(rows: Numbered, notes: list[str]) -> Numbered:
    """Leave out a last row that is marked as a total, unless other rows are marked so too."""
    held, is_category = None, False
    for line, row in rows:
        if held:
            yield held
            held, is_category = None, True
        if not is_category and row[0].strip(" :").lower() in ("total", "totals", "sum", "grand total"):
            held = line, row
        else:
            yield line, row
    if held:
        notes.append("a last row of totals skipped")


def _block_rows(width: int) -> int:
    return max(FEWEST_BLOCK_ROWS, BLOCK_CELLS // max(width, 1))


def _typed(names: list[str], frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Blocks of a format that has types: numbers stay, and all else is read as text would be."""
    line = 1
    for frame in frames:
        index = pd.RangeIndex(line, line := line + len(frame))
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
            yield frame.set_axis(index).set_axis(names, axis=1)
            continue
        columns = [
            column.to_numpy()
            if column.dtype.kind in "iuf"
            else column.astype(object).map(str).where(column.notna(), "").to_numpy(object)
            for _, column in frame.items()
        ]
        yield pd.DataFrame({n: pd.Series(c, index, c.dtype) for n, c in zip(names, columns, strict=True)})


def _parquet(path: Path) -> TableSource:
    require_extra("parquet", "Parquet")
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise KetlearnError(f"{path} is not a Parquet file, or is damaged ({error}).") from error
    # pandas stores each level of its index as a column, but a plain count only as its start, stop and step.
    levels = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    stored = [
        column.name
        for column in file.schema_arrow
        if not column.name.startswith("__index_level_") or re.search("date|time|period", str(column.type))
    ]
    kept = sorted(stored, key=lambda name: name in levels)
    counts = {
        str(level["name"]): count
        for level in levels
        if isinstance(level, dict)
        and level["name"] is not None
        and len(count := range(level["start"], level["stop"], level["step"])) == file.metadata.num_rows
    }

    def frames() -> Iterator[pd.DataFrame]:
        stop = 0
        for batch in file.iter_batches(_block_rows(len(kept)), columns=kept):
            rows = slice(stop, stop := stop + len(batch))
            counted_rows = pd.DataFrame({name: count[rows] for name, count in counts.items()})
            yield pd.concat([batch.to_pandas(ignore_metadata=True), counted_rows], axis=1)

    names = layout.distinct_names(
        re.sub(r"__index_level_\d+__", "index", n).strip() for n in [*kept, *counts]
    )
    index = names[sum(name not in levels for name in kept) :]
    return TableSource(names, _typed(names, frames()), ["Parquet"], index=index)


def _sliced(names: list[str], length: int, take: Callable[[slice], pd.DataFrame]) -> Iterator[pd.DataFrame]:
    step = _block_rows(len(names))
    return _typed(names, (take(slice(start, start + step)) for start in range(0, length, step)))


def _arrays(path: Path) -> TableSource:
    """Each array of the usual length is a column, or one column for each of its entries in a row."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise KetlearnError(
            f"{path} is not an .npz file of plain arrays, or is damaged ({error})."
        ) from error
    largest = max(arrays.values(), key=np.size, default=np.empty(0))
    if not largest.ndim or not largest.size:
        raise KetlearnError(f"{path} is empty.")
    length = len(largest)
    kept = {name: a.reshape(length, -1) for name, a in arrays.items() if a.ndim and len(a) == length}
    if any(array.dtype.kind not in "biufUSM" for array in kept.values()):
        raise KetlearnError(f"{path} holds complex or structured arrays; save real numbers or text.")
    kept = {name: array.astype(str) if array.dtype.kind == "S" else array for name, array in kept.items()}
    names = [name if a.shape[1] == 1 else f"{name}{k}" for name, a in kept.items() for k in range(a.shape[1])]
    names = layout.distinct_names(names)
    notes = [f"arrays {listed(kept)}"]
    if left_out := [name for name in arrays if name not in kept]:
        notes.append(f"{listed(left_out)} left out for not having {length:,} rows")
    blocks = _sliced(
        names, length, lambda rows: pd.concat([pd.DataFrame(a[rows]) for a in kept.values()], axis=1)
    )
    target = next((name for name in names if name.lower() in TARGET_ARRAYS), None)
    return TableSource(names, blocks, notes, target=target)


def _arff(path: Path, options: Options) -> TableSource:
    from ketlearn.cli.tables.weka import Arff

    file = Arff(path, options.encoding)
    names = layout.distinct_names(name.strip() for name in file.names)
    blocks, nominal = _typed(names, file.frames(_block_rows(len(names)))), {names[k] for k in file.nominal}
    return TableSource(names, blocks, ["ARFF"], target=names[-1], categories=nominal)


def _pictures(path: Path, options: Options, expected: Collection[str]) -> TableSource:
    from ketlearn.cli.tables.pictures import CLASS, FILE, Pictures

    folder = Pictures(path, options.side, expected)
    names = [*folder.pixels, CLASS, FILE]
    blocks = _sliced(names, len(folder.files), folder.rows)
    return TableSource(
        names, blocks, folder.notes, target=CLASS, index=[FILE], categories={CLASS}, pictures=True
    )


def _example(name: str) -> TableSource:
    import sklearn.datasets

    bunch = getattr(sklearn.datasets, "load_" + name.replace("-", "_"))(as_frame=True)
    frame = bunch.data.assign(target=np.asarray(bunch.target_names)[bunch.target])
    names = list(frame.columns)
    return TableSource(names, _typed(names, iter([frame])), ["from scikit-learn"], target="target")

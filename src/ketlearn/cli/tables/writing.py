"""Writing rows block by block. Text stays text: no cell becomes a formula in a spreadsheet."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd

from ketlearn.cli.tables.cells import is_number
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.extras import require_extra
from ketlearn.study.data.preparation import is_numeric
from ketlearn.study.text import printable

MOST_SHEET_ROWS = 1_048_576

Writer = Callable[[Iterable[pd.DataFrame], IO[bytes]], None]


@lru_cache(maxsize=1024)
def _inert(text: str) -> str:
    """Spreadsheets show text that follows an apostrophe, and run text that follows one of =+-@."""
    text = printable(text)
    is_formula = text.lstrip().startswith(tuple("=+-@")) and len(text) > 1 and not is_number(text)
    return "'" + text if is_formula else text


def _rows(block: pd.DataFrame, guard: Callable[[str], Any]) -> Iterable[tuple[Any, ...]]:
    columns = [
        column.tolist()
        if is_numeric(column)
        else [guard(v) if isinstance(v, str) else v for v in column.tolist()]
        for _, column in block.items()
    ]
    return zip(*columns, strict=True)


def write_text(blocks: Iterable[pd.DataFrame], file: IO[bytes], separator: str = ",") -> None:
    for k, block in enumerate(blocks):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        if k == 0:
            writer.writerow(map(_inert, block.columns))
        writer.writerows(_rows(block, _inert))
        file.write(text.getvalue().encode())


def write_json(blocks: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    """A list with one object for each row."""
    for k, block in enumerate(blocks):
        file.write((b", " if k else b"[") + json.dumps(block.to_dict("records"))[1:-1].encode())
    file.write(b"]")


def _write_sheet(blocks: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.writer.excel import ExcelWriter

    book = Workbook(write_only=True)
    sheet, rows = book.create_sheet("predictions"), 1

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, printable(text))
        cell.data_type = "s"
        return cell

    try:
        for block in blocks:
            if rows == 1:
                sheet.append(list(map(as_text, block.columns)))
            if (rows := rows + len(block)) > MOST_SHEET_ROWS:
                raise LimitError(
                    f"An Excel sheet holds {MOST_SHEET_ROWS:,} rows at most; write CSV or Parquet."
                )
            for row in _rows(block, as_text):
                sheet.append(row)
        sheet.close()
    except BaseException:
        # Left open, openpyxl's two streams would each meet a full disk again when collected, and say so.
        for stream in filter(None, (sheet._rows, sheet._writer)):
            with suppress(Exception):
                stream.close()
        raise
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:  # `book.save` leaves its own open if it fails
        ExcelWriter(book, archive).save()


def _write_parquet(blocks: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    tables = (pyarrow.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def writer_for(path: Path) -> Writer:
    """The writer that a file's extension asks for; CSV unless it names another format."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".npz", ".npy"):
        raise KetlearnError(f"Cannot write {suffix} files; use .csv, .tsv, .xlsx, .parquet or .json.")
    if suffix == ".parquet":
        require_extra("parquet", "Parquet")
    writers: dict[str, Writer] = {
        ".tsv": lambda blocks, file: write_text(blocks, file, "\t"),
        ".json": write_json,
        ".xlsx": _write_sheet,
        ".parquet": _write_parquet,
    }
    return writers.get(suffix, write_text)

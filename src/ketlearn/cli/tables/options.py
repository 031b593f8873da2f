"""What the user says about how a file is written."""

import codecs
from collections.abc import Collection
from dataclasses import dataclass
from types import SimpleNamespace

from ketlearn.errors import KetlearnError


@dataclass(frozen=True)
class Options:
    """What the user says about a file. Whatever is None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    missing: Collection[str] = ()
    keep_empty_rows: bool = False  # rows of empty cells above the last row, so that outputs line up
    side: int | None = None  # of pictures, in pixels


def reading_options(arguments: SimpleNamespace, keep_empty_rows: bool = False) -> Options:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(arguments.separator, arguments.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise KetlearnError(f"--sep takes one character, or 'tab' or 'space', not {separator!r}.")
    if arguments.decimal not in (None, ".", ","):
        raise KetlearnError(f"--decimal takes a point or a comma, not {arguments.decimal!r}.")
    try:
        encoding = codecs.lookup(arguments.encoding or "utf-8").name
    except LookupError as error:
        raise KetlearnError(f"There is no encoding named {arguments.encoding!r}.") from error
    return Options(
        separator,
        arguments.decimal,
        arguments.header,
        "utf-8-sig" if encoding == "utf-8" else encoding,
        arguments.sheet,
        frozenset(arguments.missing or ()),
        keep_empty_rows,
        getattr(arguments, "side", None),
    )

"""Text that can be printed where the encoding is not Unicode, as in a file or a pipe on Windows."""

import codecs
import locale
import sys
from typing import Any

SPELLED_OUT = "ketlearn-spelled-out"  # how a stream treats what its encoding lacks
_LINES = dict(zip("─│╭├╰●«»", "-|/|\\*<>", strict=True))
_SPELLINGS = str.maketrans(_LINES | {"²": "^2", "±": "+/-", "π": "pi", "†": "dg", "…": "..."})


def _spell_out(error: Any) -> tuple[str, int]:
    text = error.object[error.start : error.end].translate(_SPELLINGS)
    return text.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(SPELLED_OUT, _spell_out)


def writable(text: str) -> str:
    """The text, with whatever standard output or a newly opened file could not hold spelled out."""
    for encoding in getattr(sys.stdout, "encoding", None) or "utf-8", locale.getpreferredencoding(False):
        text = text.encode(encoding, SPELLED_OUT).decode(encoding)
    return text

"""Users' names and labels: when two are the same, and how to show one safely."""

import re
import unicodedata
from collections.abc import Iterable

# Control characters, line separators, surrogates, and the marks that reverse the direction of text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    """Text in which anything that a terminal would act on is spelled out."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def name_key(name: object) -> str:
    """Equal for column names that differ only in letter case, or in spaces against underscores."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def category_key(value: object) -> str:
    """Equal for spellings of one category. Single letters keep their case: codes A and a may differ."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    return text.casefold().removesuffix(".") if len(text) > 1 else text


def listing(values: Iterable[object], most: int = 12) -> str:
    """The first few values, and a count of the rest."""
    shown = [text if len(text) <= 60 else text[:57] + "..." for text in map(printable, values)]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"

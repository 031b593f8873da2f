"""Users' names and labels: when two are the same, and how to show one safely."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas as pd

# Control characters, line separators, surrogates, and the marks that reverse the direction of text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The name of a picture's column: its row comes first.
PIXEL = re.compile(r"(grey|red|green|blue) (\d+):(\d+)")


def printable(value: object) -> str:
    """Text in which anything that a terminal would act on is spelled out."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def name_key(name: object) -> str:
    """Equal for column names that differ only in letter case, or in spaces against underscores."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def _spelling(value: object, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    """Without the differences that no reader sees, such as padding."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return " ".join(unicodedata.normalize(form, str(value)).split())


def category_key(value: object) -> str:
    """Equal for what may be spellings of one category. Single letters keep their case: codes A and a may differ."""
    text = _spelling(value, "NFKC")
    return text.casefold().removesuffix(".") if len(text) > 1 else text


def kept_apart(values: "pd.Series") -> list[str]:
    """The keys that stand for several categories, as a second spelling is in regular use: hid and hId.

    A spelling is a slip if it is rare both beside the usual one and in itself, as one Male among male is.
    """
    alike: dict[str, Counter[str]] = {}
    for value, count in values.value_counts().items():
        alike.setdefault(category_key(value), Counter())[_spelling(value)] += count
    commonest = {
        key: [n for _, n in counts.most_common(2)] for key, counts in alike.items() if len(counts) > 1
    }
    return sorted(
        key for key, (usual, other) in commonest.items() if other**2 > usual or other >= max(10, usual / 100)
    )


def category(value: object, apart: Collection[str]) -> str:
    """Equal for the spellings of one category, given the keys that are `kept_apart`."""
    key = category_key(value)
    return _spelling(value) if key in apart else key


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(printable, values))


def shortened(line: str, most: int = 12) -> str:
    """A line for the terminal: each long list in it keeps its first few items and its last."""
    lists = (part.split(", ") for part in line.split("; "))
    return "; ".join(
        ", ".join(
            [*items[:most], f"{len(items) - most - 1:,} more", items[-1]] if items[most + 2 :] else items
        )
        for items in lists
    )


def listing(values: Iterable[object], most: int = 12) -> str:
    """The first few values, and a count of the rest."""
    shown = [text if len(text) <= 60 else text[:57] + "..." for text in map(printable, values)]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def figure(value: float, sign: str = "") -> str:
    """Three decimals, or a few digits where those would show too little or too much."""
    if math.isnan(value):
        return "unknown"
    if value and not 0.01 <= abs(value) < 1e7:
        return f"{value:{sign}.{2 if abs(value) < 1 else 3}g}"
    return f"{value:{sign}.{3 if abs(value) < 100 else 1}f}"

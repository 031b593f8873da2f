"""The plain values that JSON lacks: what the parts of each may be, and how it is built from them."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ketlearn.schema import (
    ANYTHING,
    LARGEST,
    NONE,
    TEXT,
    Kind,
    each,
    expect,
    instance,
    real,
    row,
    whole,
    words,
)
from ketlearn.store.circuits import CIRCUIT, circuit_from_data

BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
}


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    generator: Any = BIT_GENERATORS[state["bit_generator"]](0)
    inner = state["state"]
    # NumPy would read past its buffer, or draw zeros for ever.
    inside = 0 <= inner.get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    moves = inner.get("inc", 1) % 2 and (state["bit_generator"] != "MT19937" or inner["key"][1:].any())
    expect(inside and moves, "a random stream's state is not one that it can reach")
    generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    stream = np.random.RandomState(_bit_generator(state))
    stream.set_state(state)
    return stream


def _index(items: list[Any]) -> pd.Index:
    """Text stays as objects, since scikit-learn 1.7 does not know the string dtype of pandas 3."""
    return pd.Index(items, object if any(isinstance(item, str) for item in items) else None)


def implied_items(value: Any) -> int:
    """How many items a loop over this value could meet, beyond those that its stored form holds."""
    if isinstance(value, np.ndarray) and not value.nbytes:
        return math.prod(length or 1 for length in value.shape) - 1
    return len(value) if isinstance(value, range) else 0


ITEMS, INTEGER = instance(list), whole(-(2**63))
FLOAT = real(-LARGEST, LARGEST) | instance(float)
END = NONE | INTEGER | TEXT
DTYPE = TEXT.that("naming a plain dtype", lambda name: re.fullmatch(r"[<>|][biufcO]\d{0,2}", name))

TAGS: dict[str, tuple[Kind, Callable[[Any], Any]]] = {
    "scalar": (instance(np.ndarray).that("of no dimensions", lambda a: not a.ndim), lambda a: a[()]),
    "float": (words("inf", "-inf", "nan"), float),
    "complex": (row(FLOAT, FLOAT), lambda parts: complex(*parts)),
    "objects": (row(each(whole()), ITEMS), lambda parts: np.fromiter(parts[1], object).reshape(parts[0])),
    "index": (each(TEXT | FLOAT), _index),
    "slice": (row(END, END, END), lambda parts: slice(*parts)),
    "range": (row(INTEGER, INTEGER, INTEGER), lambda parts: range(*parts)),
    "dtype": (DTYPE, np.dtype),
    "number type": (DTYPE, lambda name: np.dtype(name).type),
    "path": (TEXT, Path),
    "circuit": (CIRCUIT, circuit_from_data),
    "generator": (instance(dict), lambda state: np.random.Generator(_bit_generator(state))),
    "random state": (instance(dict), _random_state),
    "pairs": (each(row(ANYTHING, ANYTHING)), dict),
    "tuple": (ITEMS, tuple),
    "set": (ITEMS, set),
    "frozenset": (ITEMS, frozenset),
}

"""What a class stores in a model file, and what each stored value may be.

The names in a declaration belong to the file format, and never change. Where the code's name for a value
does, `Kind.at` gives the new one.
"""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ketlearn.errors import KetlearnError

Sizes: TypeAlias = dict[str, int]  # the lengths that one object's fields share, by name

LARGEST = sys.float_info.max  # for numbers in the units of the user's data
LARGE = 1e100  # for all others, so that products of them stay finite


@dataclass(frozen=True)
class Kind:
    """The values that a field may hold. `a | b` admits those of either."""

    words: str
    admits: Callable[[Any, Sizes], Any]
    attribute: str | None = None
    required: bool = True
    default: Callable[[Any], Any] | None = None

    def __or__(self, other: Kind) -> Kind:
        return Kind(f"{self.words} or {other.words}", lambda *it: self.admits(*it) or other.admits(*it))

    def that(self, words: str, holds: Callable[[Any], Any]) -> Kind:
        return Kind(f"{self.words}, {words}", lambda value, sizes: self.admits(value, sizes) and holds(value))

    def at(self, attribute: str) -> Kind:
        """Kept in this attribute. By default it is the field's name, with an underscore if it is learned."""
        return replace(self, attribute=attribute)

    @property
    def apart(self) -> Kind:
        """With named lengths of its own, for one of several alike."""
        return Kind(self.words, lambda value, _: self.admits(value, {}))

    @property
    def if_present(self) -> Kind:
        return replace(self, required=False)

    def if_absent(self, default: Callable[[Any], Any]) -> Kind:
        """For a learned field that older files lack. It is then `default(made)`, once the others are set."""
        return replace(self, required=False, default=default)

    @property
    def none_if_absent(self) -> Kind:
        return (NONE | self).if_absent(lambda _: None)


def expect(holds: Any, what: str) -> None:
    if not holds:
        raise KetlearnError(f"{what}.")


def check_fields(kinds: Mapping[str, Kind], values: Mapping[str, Any], sizes: Sizes) -> None:
    for name in values:
        expect(name in kinds, f"it has no field named {name!r:.40}")
    for name, kind in kinds.items():
        expect(name in values or not kind.required, f"{name} is missing")
        if name in values and not kind.admits(values[name], sizes):
            known = ", ".join(f"{size} = {length}" for size, length in sizes.items() if size in kind.words)
            raise KetlearnError(f"{name} must be {kind.words}{f' ({known})' * bool(known)}.")


def instance(*classes: type) -> Kind:
    return Kind(" or ".join(f"a {c.__name__}" for c in classes), lambda value, _: isinstance(value, classes))


def words(*allowed: str) -> Kind:
    return Kind(" or ".join(map(repr, allowed)), lambda value, _: isinstance(value, str) and value in allowed)


def whole(least: int = 0, most: int = 2**63 - 1, size: str | None = None) -> Kind:
    """With `size`, the number is the length that goes by that name."""

    def admits(value: Any, sizes: Sizes) -> bool:
        fits = (
            isinstance(value, (int, np.integer)) and type(value) is not bool and least <= int(value) <= most
        )
        return fits and _agrees(int(value), size, sizes)

    return Kind(f"a whole number from {least} to {most:.6g}", admits)


def real(least: float = -LARGE, most: float = LARGE) -> Kind:
    def admits(value: Any, _: Sizes) -> bool:
        if isinstance(value, (np.generic, np.ndarray)) and not value.ndim:
            value = value.item()
        return isinstance(value, numbers.Real) and least <= value <= most  # type: ignore[operator]

    return Kind(f"a number from {least:.3g} to {most:.3g}", admits)


def array(
    *shape: int | str | None,
    of: str = "f",
    least: float | None = None,
    most: float = LARGE,
    gaps: bool = False,
) -> Kind:
    """Each length is a number, the name of a shared one, or None for any. `of` lists NumPy's kinds of dtype.

    Numbers lie between `least` (by default, `-most`) and `most`; with `gaps` they may be NaN.
    """
    low = -most if least is None else least

    def admits(value: Any, sizes: Sizes) -> Any:
        if not (isinstance(value, np.ndarray) and value.dtype.kind in of and value.ndim == len(shape)):
            return False
        if not all(_agrees(*lengths, sizes) for lengths in zip(value.shape, shape, strict=True)):
            return False
        if value.dtype.kind == "O":
            return all(item is None or isinstance(item, (str, numbers.Real, np.bool_)) for item in value.flat)
        if value.dtype.kind not in "iufc":
            return True
        sized = np.abs(value) if value.dtype.kind == "c" else value
        sized = sized[~np.isnan(sized)] if gaps else sized
        return not sized.size or low <= float(sized.min()) <= float(sized.max()) <= most

    lengths = ", ".join(str("any" if length is None else length) for length in shape)
    entries = "values" if "O" in of else f"{'finite' if 'f' in of else 'whole'} numbers"
    return Kind(f"an array of {entries}{f' from {low:.3g}' * (least is not None)} shaped ({lengths})", admits)


def _agrees(found: int, wanted: int | str | None, sizes: Sizes) -> bool:
    return wanted is None or found == (sizes.setdefault(wanted, found) if isinstance(wanted, str) else wanted)


def each(kind: Kind, length: int | str | None = None, container: Any = (list, tuple)) -> Kind:
    def admits(value: Any, sizes: Sizes) -> bool:
        fits = isinstance(value, container) and _agrees(len(value), length, sizes)
        return fits and all(kind.admits(item, sizes) for item in value)

    return Kind(f"a sequence{f' of length {length}' * bool(length)}, each item {kind.words}", admits)


def row(*kinds: Kind, container: Any = (list, tuple)) -> Kind:
    def admits(value: Any, sizes: Sizes) -> bool:
        fits = isinstance(value, container) and len(value) == len(kinds)
        return fits and all(kind.admits(item, sizes) for kind, item in zip(kinds, value, strict=True))

    return Kind(f"[{'; '.join(kind.words for kind in kinds)}]", admits)


def mapping(keys: Kind, values: Kind) -> Kind:
    items = each(row(keys, values))
    return Kind(
        f"a dict from {keys.words} to {values.words}",
        lambda value, sizes: isinstance(value, dict) and items.admits(list(value.items()), sizes),
    )


def fields(**kinds: Kind) -> Kind:
    """A dict with these keys. It raises for a wrong entry, to name it, so it comes last in a choice."""

    def admits(value: Any, sizes: Sizes) -> bool:
        if isinstance(value, dict):
            check_fields(kinds, value, sizes)
        return isinstance(value, dict)

    return Kind("a dict", admits)


def _are_numbers(value: Any, sizes: Sizes) -> bool:
    if isinstance(value, (list, tuple, range)):
        return all(_are_numbers(item, sizes) for item in value)
    kind = array(*value.shape, of="biuf") if isinstance(value, np.ndarray) else REAL
    return kind.admits(value, sizes)


ANYTHING = Kind("anything", lambda *_: True)
NONE = Kind("None", lambda value, _: value is None)
TEXT = Kind("text", lambda value, _: isinstance(value, str))
FLAG = Kind(
    "True or False", lambda value, _: isinstance(value, (int, np.integer, np.bool_)) and value in (0, 1)
)
AUTO, COUNT, REAL, POSITIVE = words("auto"), whole(1), real(), real(1 / LARGE)
# `fit` checks its range: a model predicts whatever `set_params` left here.
NUMBER_FOR_FIT = NONE | AUTO | real(-np.inf, np.inf)
NUMBERS = Kind("finite numbers", _are_numbers)
SEED = NONE | whole(0, 2**256) | instance(np.random.Generator, np.random.RandomState)
JOBS = NONE | whole(-512, 512)  # predicting starts this many processes
BACKEND = NONE | Kind("a back end", lambda value, _: hasattr(value, "runner"))
CLASS_WEIGHT = NONE | words("balanced") | mapping(ANYTHING, real(0))
CLASSES = array("classes", of="biufUSOMm", most=LARGEST).that(
    "two or more, all different", lambda labels: len(np.unique(labels)) == len(labels) > 1
)
FEATURES = {
    "features": whole(1, size="features").at("n_features_in_"),
    "feature_names": array("features", of="O")
    .that("all text", lambda names: all(isinstance(name, str) for name in names))
    .at("feature_names_in_")
    .if_present,
}


@dataclass(frozen=True)
class Declaration:
    """`settings` go to the constructor, and `learned` is what `fit` adds.

    `finish(made)` checks that a fitted object's fields agree with one another, and sets what follows from
    them; it may return another object to take its place. `left_out` names parameters and attributes that are
    not stored. Where the settings are not simply attributes, `parts(value)` gives them, and
    `build(**settings)` stands in for the constructor.
    """

    settings: Mapping[str, Kind] = field(default_factory=dict)
    learned: Mapping[str, Kind] = field(default_factory=dict)
    finish: Callable[[Any], Any] | None = None
    left_out: Collection[str] = ()
    parts: Callable[[Any], dict[str, Any]] | None = None
    build: Callable[..., Any] | None = None


_DECLARED: dict[type, Declaration] = {}


def declare(kind: type, **declaration: Any) -> None:
    """Say what a class stores, beside what its bases do. The keywords are those of `Declaration`."""
    _DECLARED[kind] = Declaration(**declaration)


def declarations_of(kind: type) -> list[Declaration]:
    """Those of its bases, then its own."""
    return [_DECLARED[base] for base in reversed(kind.__mro__) if base in _DECLARED]

"""Choosing what to learn from: the target, the features, and what is left out and why."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from ketlearn.cli.tables.options import Options
from ketlearn.cli.tables.reading import TableFile
from ketlearn.cli.tables.times import found_times, named_times
from ketlearn.cli.tables.useless import reason_to_drop
from ketlearn.errors import KetlearnError
from ketlearn.study.data.preparation import Columns, find_columns, is_numeric
from ketlearn.study.data.targets import CLASSIFICATION, as_labels, checked_task
from ketlearn.study.text import category, category_key, counted, kept_apart, listed, listing, name_key


@dataclass(frozen=True)
class Choices:
    """What the user says about the columns, each named or given by position."""

    target: str | None = None
    task: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    text: Sequence[str] = ()
    by_position: bool = False  # for a user's circuit or an image model: keep the order, and constant columns
    time: str | bool = False  # the column that orders the rows, or whether to look for one


@dataclass
class Dataset:
    """Rows to learn from. `test` marks those that came from a separate test file.

    `times` is given if models must be tested on later rows: greater is later, and the rows keep the file's order.
    """

    X: pd.DataFrame
    y: np.ndarray
    task: str
    target: str
    layout: list[str]
    groups: np.ndarray | None = None
    test: np.ndarray | None = None
    times: np.ndarray | None = None
    dropped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_dataset(path: Path, options: Options, choices: Choices, test: Path | None = None) -> Dataset:
    table = TableFile(path, options, [choices.target] if choices.target else [])
    cells = table.whole()
    notes = [table.description(len(cells))]
    target = _column(table, choices.target or table.source.target, notes)
    group = _column(table, choices.group, notes) if choices.group else None
    drop, keep, text = (
        {_column(table, c, notes) for c in cs} for cs in (choices.drop, choices.keep, choices.text)
    )
    text |= table.source.categories
    pictures = table.source.pictures  # every pixel stays, in its place
    if group == target:
        raise KetlearnError(f"{target!r} cannot be both the target and the group.")

    y = (table.words if target in text else table.inferred)(cells[target])
    cells, y = _with_target(table, cells, y, repr(target), notes)
    dropped = dict.fromkeys(sorted(drop - {target}), "as asked") | ({group: "the group"} if group else {})
    dropped |= {name: "an identifier" for name in table.source.index if name not in {target, *keep, *dropped}}
    layout = [name for name in table.names if name not in table.source.index or name not in dropped]
    columns, read = {}, {}
    for name in table.names:
        if name != target and name not in dropped:
            columns[name] = read[name] = (table.words if name in text else table.inferred)(cells[name])
            first = name == table.names[0]
            reason = None if name in keep or pictures else reason_to_drop(columns[name], len(layout), first)
            if reason and not (reason == "constant" and choices.by_position and is_numeric(columns[name])):
                dropped[name] = reason
                del columns[name]
    if not columns and "dates" in dropped.values():
        raise KetlearnError(
            f"{path} has nothing to learn {target!r} from: a model predicts it from the other columns of its "
            f"row, and dates are left out. Dropped: {_reasons(dropped)}. To forecast, add columns that are known "
            f"beforehand, such as the month's number and the {target!r} of earlier rows (in pandas, .shift(1))."
        )
    if not columns:
        reasons = f" Dropped: {_reasons(dropped)}. --keep keeps a column." if dropped else ""
        raise KetlearnError(f"{path} has no column to learn from besides the target.{reasons}")
    X = pd.DataFrame(columns)
    if not (choices.by_position or pictures):
        X = X[sorted(columns, key=lambda name: _content_order(columns[name]))]
    groups = table.words(cells[group]) if group else None
    if groups is not None and groups.isna().any():
        raise KetlearnError(
            f"{path}, {table.source.unit} {groups.isna().idxmax()}: the group {group!r} is missing."
        )

    in_test = np.zeros(len(X), bool)
    if test is not None:
        more_X, more_y = labelled_rows(test, options, Columns(layout, target).fit(X), is_numeric(y), notes)
        X, y = pd.concat([X, more_X]), pd.concat([y, more_y])
        in_test = np.arange(len(X)) >= len(in_test)
    X = X.reset_index(drop=True)
    targets = y.to_numpy(float) if is_numeric(y) else _one_spelling(y, in_test, notes)
    whole = is_numeric(y) and (targets % 1 == 0).all()
    task = checked_task((as_labels(targets) if whole else targets)[~in_test], choices.task)
    dataset = Dataset(X, as_labels(targets) if task == CLASSIFICATION else targets, task, target, layout)
    dataset.groups = None if groups is None else groups.to_numpy(str)
    dataset.test, dataset.dropped = None if test is None else in_test, dropped
    dataset.notes = notes + _summary(dataset, pictures)
    dataset.notes += [note for column in (y, *columns.values()) for note in _alike(column.iloc[: len(cells)])]
    if isinstance(choices.time, str):
        if (name := _column(table, choices.time, dataset.notes)) == target:
            raise KetlearnError(f"{target!r} cannot be both the target and the time.")
        dataset.times = named_times(_leniently(table, cells[name]), table.source.unit, dataset.notes)
    elif choices.time and not pictures:
        unread = {name: _leniently(table, cells[name]) for name in dropped if name not in read}
        dataset.times = found_times(read | unread, dataset.notes)
    return dataset


def _leniently(table: TableFile, cells: pd.Series) -> pd.Series:
    """A column that is no feature, so that a stray word in it stops nothing."""
    try:
        return table.inferred(cells)
    except KetlearnError:
        return table.words(cells)


def _column(table: TableFile, wanted: str | None, notes: list[str]) -> str:
    names = table.names
    if wanted is None:
        raise KetlearnError(
            f"Name the column to predict with --target. {table.path} has {listing(names, 20)}."
        )
    position = {"first": "0", "last": "-1"}.get(wanted.lower(), wanted)
    if not re.fullmatch(r"-?[0-9]+", position) or name_key(wanted) in map(name_key, names):
        return names[find_columns([wanted], names)[0]]
    names = table.source.positions
    if int(position) == len(names):
        notes.append(f"Positions count from 0, so there is no column {position}; the last one is used.")
        return names[-1]
    if not -len(names) <= int(position) < len(names):
        raise KetlearnError(
            f"There is no column {wanted}: positions run from 0 to {len(names) - 1}, or -1 for the last."
        )
    return names[int(position)]


def _with_target(
    table: TableFile, rows: pd.DataFrame, y: pd.Series, described: str, notes: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    known = y.notna()
    if not known.any():
        if table.source.pictures:
            raise KetlearnError(f"{table.path} needs a subfolder of pictures for each class.")
        raise KetlearnError(f"The target column {described} has no values.")
    if not known.all():
        notes.append(f"Dropped {counted(int((~known).sum()), 'row')} with no target.")
    return rows[known], y[known]


def _content_order(column: pd.Series) -> tuple[int, list[str]]:
    """The most varied column first, so that neither the order nor the names in a file change a result."""
    keys = column.head(200).map(category_key, na_action="ignore")
    return -(column.nunique() if is_numeric(column) else keys.nunique()), list(map(str, keys))


def labelled_rows(
    path: Path, options: Options, columns: Columns, numeric_target: bool, notes: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """Another file's features and target, read as the training file's were."""
    table = TableFile(path, options, columns.names_)
    cells = table.whole()
    text = [*columns.categories_, *([] if numeric_target else [str(columns.target)])]
    rows = table.features(cells, table.places(columns, with_target=True), text)
    notes.append(table.description(len(cells)))
    described = f"{columns.target!r} of {path}"
    return _with_target(table, rows[columns.names_], rows[columns.target], described, notes)


def _one_spelling(labels: pd.Series, in_test: np.ndarray, notes: list[str]) -> np.ndarray:
    """Labels with their slips mended. The training rows say how each is spelled."""
    apart, commonest = kept_apart(labels[~in_test]), dict[str, str]()
    spelling = {
        label: commonest.setdefault(category(label, apart), label)
        for part in (~in_test, in_test)
        for label in labels[part].value_counts().index
    }
    if merged := [f"{label!r} as {usual!r}" for label, usual in spelling.items() if label != usual]:
        notes.append(f"Read the label {listed(merged)}.")
    return labels.map(spelling).to_numpy(object)


def _alike(column: pd.Series) -> Iterator[str]:
    if not is_numeric(column) and (apart := kept_apart(column)):
        alike = sorted(
            {category(word, apart) for word in column.dropna().unique() if category_key(word) in apart}
        )
        yield f"Spelled alike in {column.name}, but kept apart as they are in regular use: {listed(alike)}."


def _reasons(dropped: dict[str, str], show: Callable[[list[str]], str] = listing) -> str:
    by_reason: dict[str, list[str]] = {}
    for name, reason in dropped.items():
        by_reason.setdefault(reason, []).append(name)
    return "; ".join(f"{show(names)} ({reason})" for reason, names in by_reason.items())


def _summary(data: Dataset, pictures: bool) -> list[str]:
    if data.task == CLASSIFICATION:
        labels, counts = np.unique(data.y, return_counts=True)
        sizes = listed(f"{label} ({count:,})" for label, count in zip(labels, counts, strict=True))
        lines = [f"Target: {data.target}, {counted(len(labels), 'class')}: {sizes}."]
    else:
        lines = [f"Target: {data.target}, a quantity from {data.y.min():g} to {data.y.max():g} (regression)."]
    if pictures:
        return lines
    used = [name for name in data.layout if name in data.X]
    for title, numeric in ("Numbers", True), ("Categories", False):
        if names := [name for name in used if is_numeric(data.X[name]) == numeric]:
            lines.append(f"{title}: {listed(names)}.")
    if gaps := int(data.X.isna().to_numpy().sum()):
        lines.append(f"Gaps: {gaps:,}; a number gets the training median, and text a category of its own.")
    if data.dropped:
        lines.append(f"Dropped: {_reasons(data.dropped, listed)}.")
    return lines

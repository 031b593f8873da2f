"""The data sets that `ketlearn benchmark` is given, each as training and test rows."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ketlearn.cli.tables.dataset import Choices, read_dataset
from ketlearn.cli.tables.options import reading_options
from ketlearn.cli.tables.reading import TableFile
from ketlearn.cli.terminal import say
from ketlearn.datasets import FAMILIES, Split, suite
from ketlearn.datasets.split import transformed
from ketlearn.errors import KetlearnError
from ketlearn.study.data.preparation import preparation
from ketlearn.study.text import shortened

TRAIN, TEST = "_train.csv", "_test.csv"


def datasets(given: str, arguments: SimpleNamespace) -> Iterator[tuple[str, Split]]:
    path = Path(given)
    if given in FAMILIES or any(given in members for members in FAMILIES.values()):
        yield from suite(given, mnist=_mnist(arguments.mnist) if given.startswith("mnist") else None).items()
    elif path.is_dir():
        if not (files := sorted(path.rglob("*" + TRAIN))):
            raise KetlearnError(f"The folder {path} holds no file named NAME{TRAIN}.")
        yield from (_pair(file, arguments) for file in files)
    elif given.endswith(TRAIN):
        yield _pair(path, arguments)
    else:
        try:
            yield path.stem, _table(path, None, arguments)
        except KetlearnError as error:
            if path.exists():
                raise
            raise KetlearnError(f"{error} The paper's families are {', '.join(FAMILIES)}.") from error


def _mnist(path: Path | None) -> tuple[np.ndarray, np.ndarray] | None:
    if path is None:
        return None
    try:
        with np.load(path) as arrays:
            return arrays["images"], arrays["labels"]
    except (KeyError, TypeError, ValueError) as error:
        raise KetlearnError(f"{path} must be an .npz file with arrays named images and labels.") from error


def _pair(train: Path, arguments: SimpleNamespace) -> tuple[str, Split]:
    """With --target, two tables; without it, the paper's layout: numbers used as they are, the label last."""
    name = train.name.removesuffix(TRAIN)
    test = train.with_name(name + TEST)
    if arguments.target is not None:
        return name, _table(train, test, arguments)
    parts = []
    for table in (TableFile(path, reading_options(arguments)) for path in (train, test)):
        parts.append(table.whole().apply(table.numbers))
        if parts[-1].isna().any(axis=None) or list(parts[-1]) != list(parts[0]):
            raise KetlearnError(
                f"{table.path} has gaps, or other columns than its twin; name the label with --target."
            )
    first, second = (part.to_numpy(float) for part in parts)
    return name, Split(first[:, :-1], second[:, :-1], first[:, -1], second[:, -1])


def _table(path: Path, test: Path | None, arguments: SimpleNamespace) -> Split:
    """Gaps are filled, categories encoded and columns standardised, all as the training rows call for."""
    lists = (arguments.drop or (), arguments.keep or (), arguments.text or ())
    choices = Choices(arguments.target, "classification", None, *lists, by_position=True)
    data = read_dataset(path, reading_options(arguments), choices, test)
    say(*map(shortened, data.notes), "", aside=True)
    if data.test is None:
        rows = Split(*train_test_split(data.X, data.y, test_size=0.2, stratify=data.y, random_state=0))
    else:
        rows = Split(data.X[~data.test], data.X[data.test], data.y[~data.test], data.y[data.test])
    return transformed(rows, make_pipeline(preparation(), StandardScaler()))

"""The tables of defaults.py, each as a list of `(X_train, y_train, X_test, y_test)`."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.io import arff
from sklearn import datasets
from sklearn.model_selection import KFold, StratifiedKFold

MOST_TRAINING_ROWS, MOST_TEST_ROWS = 2000, 5000
BARE = {"header": None}
# The file, its target, the identifiers and leaks to leave out, how to read it, and whether it shaped the rules.
CLASSIFICATION = [
    ("tables/Vowel.csv", "Class", [], {}, True),
    ("tables/LetterRecognition.csv", "lettr", [], {}, True),
    ("tables/german.csv", 20, [], BARE, True),
    ("tables/glass.data", 10, [0], BARE, True),
    ("tables/sonar.csv", 60, [], BARE, True),
    ("tables/hypothyroid.arff", "Class", [], {}, True),
    ("csv/processed.cleveland.data", 13, [], BARE, True),
    ("csv/penguins.csv", "species", [], {}, True),
    ("csv/winequality-red.csv", "quality", [], {"sep": ";"}, True),
    ("tables/Smarket.csv", "Direction", ["Today"], {}, False),
    ("tables/breast-cancer-wisconsin.data", 10, [0], BARE, False),
    ("tables/mammography.csv", 6, [], BARE, False),
    ("tables/oil-spill.csv", 49, [0], BARE, False),
    ("tables/titanic.csv", "survived", ["alive"], {}, False),
    ("tables/planets.csv", "method", [], {}, False),
    ("tables/vote.arff", "Class", [], {}, False),
    ("tables/iris.arff", "class", [], {}, False),
    ("csv/data_banknote_authentication.txt", 4, [], BARE, False),
]
REGRESSION = [
    ("tables/housing.data", 13, [], {**BARE, "sep": r"\s+"}, True),
    ("tables/cpu.with.vendor.arff", "class", [], {}, True),
    ("tables/abalone.csv", 8, [], BARE, False),
    ("tables/economics.csv", "unemploy", ["date"], {}, False),
]


class Table(NamedTuple):
    group: str
    name: str
    seen: bool  # whether the defaults' rules were developed on it
    splits: list


def tables(folder):
    """Those that need no file come first."""
    for name in ("wine", "breast_cancer", "digits"):
        X, y = getattr(datasets, "load_" + name)(return_X_y=True)
        yield Table("scikit-learn", name, False, _splits(X, y, StratifiedKFold))
    for width, n_classes in (5, 2), (10, 3), (15, 4):
        X, y = datasets.make_gaussian_quantiles(
            n_samples=1000, n_features=width, n_classes=n_classes, random_state=7
        )
        yield Table(
            "nested shells", f"{n_classes} in {width} dimensions", True, _splits(X, y, StratifiedKFold)
        )
    if not folder.exists():
        return
    for group, files, folds in ("real", CLASSIFICATION, StratifiedKFold), ("regression", REGRESSION, KFold):
        for file, target, left_out, options, seen in files:
            X, y = _read(folder / file, target, left_out, options)
            yield Table(
                group,
                file.partition("/")[2],
                seen,
                _splits(X, y.astype(float if folds is KFold else str), folds),
            )
    for family in sorted((folder / "suite").iterdir()):
        for k, path in enumerate(sorted(family.glob("*_train.csv"))):
            train, test = (
                np.loadtxt(p, delimiter=",")
                for p in (path, path.with_name(path.name.replace("_train", "_test")))
            )
            split = train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
            yield Table("suite", path.stem.removesuffix("_train"), k % 4 == 1, [split])


def _read(path, target, left_out, options):
    """Numbers, with a column for each category and the median for each gap."""
    frame = (
        pd.DataFrame(arff.loadarff(path)[0])
        if path.suffix == ".arff"
        else pd.read_csv(path, na_values="?", **options)
    )
    X = pd.get_dummies(frame.drop(columns=[target, *left_out]), dtype=float).dropna(axis=1, how="all")
    return X.fillna(X.median()).to_numpy(float), frame[target].to_numpy()


def _splits(X, y, folds):
    if len(X) > MOST_TRAINING_ROWS:
        parts = [np.split(np.random.default_rng(1).permutation(len(X)), [MOST_TRAINING_ROWS])]
    else:
        parts = folds(5, shuffle=True, random_state=1).split(X, y)
    return [(X[a], y[a], X[b[:MOST_TEST_ROWS]], y[b[:MOST_TEST_ROWS]]) for a, b in parts]

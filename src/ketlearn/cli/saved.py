"""A model file, applied to a table's columns."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ketlearn.cli.tables.dataset import labelled_rows
from ketlearn.cli.tables.options import reading_options
from ketlearn.cli.terminal import say
from ketlearn.errors import KetlearnError
from ketlearn.store.files import load
from ketlearn.study.data.preparation import Columns
from ketlearn.study.search.inspection import final_step
from ketlearn.study.text import category, category_key, listing, shortened


class Saved:
    """A saved model, and the columns that it needs."""

    def __init__(self, path: Path) -> None:
        self.model = model = load(path)
        self.own = isinstance(model, Pipeline) and isinstance(model[0], Columns)
        if self.own:
            self.columns = model[0]
        elif hasattr(model, "predict") and hasattr(model, "n_features_in_"):
            names = getattr(model, "feature_names_in_", range(model.n_features_in_))
            self.columns = Columns().fit(pd.DataFrame(columns=list(names), dtype=float))
            self.columns.categories_ = _categories(model, self.columns.names_)
        else:
            raise KetlearnError(
                f"{path} holds a {type(model).__name__}, not a fitted model that can predict."
            )
        steps = list(model) if isinstance(model, Pipeline) else [model]
        self._start = next((k for k, step in enumerate(steps) if hasattr(step, "backend")), len(steps) - 1)
        # What shots and noise can reach: the first step that runs a circuit, and all that follow it.
        self.final = model[self._start :] if self._start < len(steps) - 1 else steps[-1]
        self.reads_series = any(getattr(step, "each_row", None) == "step" for step in steps)

    def prepared(self, X: pd.DataFrame) -> Any:
        """The rows as `final` takes them."""
        rows = X if self.own or hasattr(self.model, "feature_names_in_") else X.to_numpy()
        return self.model[: self._start].transform(rows) if self._start else rows

    def labelled(self, path: Path, arguments: SimpleNamespace, notes: list[str]) -> tuple[Any, np.ndarray]:
        """A table's rows and targets, as `final` takes them."""
        self.columns.target = arguments.target or self.columns.target
        if self.columns.target is None:
            raise KetlearnError("Name the column that the model predicts with --target.")
        classes = getattr(self.final, "classes_", None)
        numeric = classes is None or classes.dtype.kind in "iuf"
        X, y = labelled_rows(path, reading_options(arguments), self.columns, numeric, notes)
        return self.prepared(X), y.to_numpy(float) if classes is None else _as_classes(y, classes)

    def held_out(self, arguments: SimpleNamespace) -> tuple[Any, np.ndarray]:
        """The same of the command's own table, after saying how it was read."""
        found = self.labelled(arguments.data, arguments, notes := list[str]())
        notes.append("Rows that the model was trained on would flatter it.")
        say(*map(shortened, notes), "", aside=arguments.json)
        return found

    def outputs(self, X: pd.DataFrame) -> dict[str, np.ndarray]:
        rows = self.prepared(X)
        if not hasattr(self.final, "predict_proba"):
            predicted = self.final.predict(rows)
            if predicted.ndim == 1:
                return {"prediction": predicted}
            return {f"prediction_{k}": column for k, column in enumerate(predicted.T)}
        classes, shares = self.final.classes_, self.final.predict_proba(rows)
        # Our classifiers predict their likeliest class, so one run serves, and shots cannot part the two.
        ours = type(final_step(self.final)).__module__.startswith("ketlearn.")
        predicted = classes[shares.argmax(axis=1)] if ours else self.final.predict(rows)
        names = [f"probability_{label}" for label in classes]
        return {"prediction": predicted} | dict(zip(names, shares.T, strict=True))


def _as_classes(labels: Any, classes: np.ndarray) -> np.ndarray:
    apart = {key for key, count in Counter(map(category_key, classes.tolist())).items() if count > 1}
    places = {category(label, apart): k for k, label in enumerate(classes.tolist())}
    found = labels.map(lambda label: category(label, apart)).map(places)
    if found.isna().any():
        raise KetlearnError(
            f"The model has no class {listing(labels[found.isna()].unique(), 5)}. It has {listing(classes)}."
        )
    return classes[found.to_numpy(int)]


def _categories(model: Any, names: list[str]) -> dict[str, list[str]]:
    """The columns in which a user's own pipeline expects text: those that one of its steps has text for."""
    found: dict[str, list[str]] = {}
    known = getattr(model, "categories_", None) or [[value] for value in getattr(model, "statistics_", [])]
    for name, values in zip(getattr(model, "feature_names_in_", []), known, strict=False):
        if name in names and any(isinstance(value, str) for value in values):
            found[name] = []
    for _, step, *_ in [*getattr(model, "steps", []), *getattr(model, "transformers_", [])]:
        found |= _categories(step, names)
    return found

"""A model file, applied to a table's columns."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ketlearn.errors import KetlearnError
from ketlearn.store.files import load
from ketlearn.study.data.preparation import Columns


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
        self.final = model[-1] if isinstance(model, Pipeline) else model

    def prepared(self, X: pd.DataFrame) -> Any:
        """The rows as the last step takes them."""
        rows = X if self.own or hasattr(self.model, "feature_names_in_") else X.to_numpy()
        return (
            self.model[:-1].transform(rows) if self.final is not self.model and len(self.model) > 1 else rows
        )

    def outputs(self, X: pd.DataFrame) -> dict[str, np.ndarray]:
        rows = self.prepared(X)
        if not hasattr(self.final, "predict_proba"):
            predicted = self.final.predict(rows)
            if predicted.ndim == 1:
                return {"prediction": predicted}
            return {f"prediction_{k}": column for k, column in enumerate(predicted.T)}
        classes, shares = self.final.classes_, self.final.predict_proba(rows)
        # Our classifiers predict their likeliest class, so one run serves, and shots cannot part the two.
        ours = type(self.final).__module__.startswith("ketlearn.")
        predicted = classes[shares.argmax(axis=1)] if ours else self.final.predict(rows)
        names = [f"probability_{label}" for label in classes]
        return {"prediction": predicted} | dict(zip(names, shares.T, strict=True))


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

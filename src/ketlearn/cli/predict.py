"""`ketlearn predict`. Rows go through in blocks, so memory does not grow with the table."""

import sys
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ketlearn.cli.learning import reading_options
from ketlearn.cli.paths import check_outputs
from ketlearn.cli.tables.layout import distinct_names
from ketlearn.cli.tables.reading import Table
from ketlearn.cli.tables.writing import write_json, write_text, writer_for
from ketlearn.cli.terminal import say, say_json
from ketlearn.errors import KetlearnError
from ketlearn.store.atomic import replacing
from ketlearn.store.files import load
from ketlearn.study.preparation import Columns, find_columns
from ketlearn.study.text import counted, listing

MOST_LISTED = 5


class Predictor:
    """A saved model, and the columns that it needs."""

    def __init__(self, path: Any) -> None:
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
        predicted = self.final.predict(rows)
        if predicted.ndim > 1:
            return {f"prediction_{k}": column for k, column in enumerate(predicted.T)}
        outputs = {"prediction": predicted}
        if hasattr(self.final, "predict_proba"):
            names = [f"probability_{label}" for label in self.final.classes_]
            outputs |= dict(zip(names, self.final.predict_proba(rows).T, strict=True))
        return outputs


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


def run(arguments: SimpleNamespace) -> None:
    output = arguments.output
    check_outputs([output], [arguments.model, arguments.data])
    write = writer_for(output) if output else write_json if arguments.json else write_text
    predictor = Predictor(arguments.model)
    table = Table(arguments.data, reading_options(arguments, keep_empty_rows=True), predictor.columns.names_)
    tally = _Tally()
    blocks = _predictions(predictor, table, arguments.copy or [], tally)
    if output:
        with replacing(output) as file:
            write(blocks, file)
    else:
        write(blocks, sys.stdout.buffer)
        sys.stdout.buffer.write(b"\n" * arguments.json)
        sys.stdout.buffer.flush()
    notes = [table.description(tally.rows), *tally.notes()]
    say(*notes, aside=True)
    if output and arguments.json:
        say_json(
            {"rows": tally.rows, "output": str(output), "new_categories": dict(tally.new), "reading": notes}
        )
    elif output:
        say(f"Wrote {counted(tally.rows, 'prediction')} to {output}.")


class _Tally:
    """What was unusual in the rows so far."""

    def __init__(self) -> None:
        self.rows = self.with_gaps = self.empty = 0
        self.new: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = {}

    def add(self, X: pd.DataFrame, unseen: dict[str, pd.Series]) -> None:
        gaps = X.isna().to_numpy()
        self.rows += len(X)
        self.with_gaps += int(gaps.any(axis=1).sum())
        self.empty += int(gaps.all(axis=1).sum())
        for name, cells in unseen.items():
            if len(cells):
                self.new[name] += len(cells)
                self.examples[name] = list(dict.fromkeys([*self.examples.get(name, []), *cells]))[
                    :MOST_LISTED
                ]

    def notes(self) -> Iterator[str]:
        if self.with_gaps:
            empty = f" ({self.empty:,} with no values at all)" if self.empty else ""
            yield f"Gaps in {counted(self.with_gaps, 'row')}{empty} were filled as in training."
        for name, count in self.new.items():
            yield (
                f"warning: column {name!r} has a new category in {counted(count, 'row')}, such as "
                f"{listing(map(repr, self.examples[name]))}. It counts as none of those seen in training."
            )


def _predictions(
    predictor: Predictor, table: Table, copied: list[str], tally: _Tally
) -> Iterator[pd.DataFrame]:
    columns = predictor.columns
    places, kept = table.places(columns), find_columns(copied, table.names)
    for block in table.blocks:
        X = table.features(block, places, columns.categories_)
        tally.add(X, columns.unseen(X) if predictor.own else {})
        outputs = predictor.outputs(X)
        names = distinct_names([*(table.names[k] for k in kept), *outputs])
        values = [*(block.iloc[:, k].to_numpy() for k in kept), *outputs.values()]
        yield pd.DataFrame(dict(zip(names, values, strict=True)))

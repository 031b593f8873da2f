"""`ketlearn robustness`."""

from collections import Counter
from types import SimpleNamespace
from typing import Any

import numpy as np

import ketlearn as kl
from ketlearn.cli.arguments import check_outputs, picture_format
from ketlearn.cli.saved import Saved
from ketlearn.cli.tables.dataset import labelled_rows
from ketlearn.cli.tables.options import reading_options
from ketlearn.cli.terminal import say, say_json
from ketlearn.errors import KetlearnError
from ketlearn.store.atomic import replacing
from ketlearn.study.text import category, category_key, listing, shortened


def run(arguments: SimpleNamespace) -> None:
    check_outputs([arguments.plot], [arguments.model, arguments.data])
    kind = arguments.plot and picture_format(arguments.plot)
    saved, notes = Saved(arguments.model), list[str]()
    saved.columns.target = arguments.target or saved.columns.target
    if saved.columns.target is None:
        raise KetlearnError("Name the column that the model predicts with --target.")
    classes = getattr(saved.final, "classes_", None)
    numeric = classes is None or classes.dtype.kind in "iuf"
    X, y = labelled_rows(arguments.data, reading_options(arguments), saved.columns, numeric, notes)
    notes.append("Rows that the model was trained on would flatter it.")
    say(*map(shortened, notes), "", aside=arguments.json)
    levels = {name: given for name in ("shots", "noise") if (given := getattr(arguments, name))}
    X, y = saved.prepared(X), y.to_numpy(float) if classes is None else _as_classes(y, classes)
    found = kl.robustness(saved.final, X, y, repeats=arguments.repeats, random_state=arguments.seed, **levels)
    if arguments.json:
        say_json(found.to_dict())
    else:
        say(*str(found).split("\n"))
    if arguments.plot:
        with replacing(arguments.plot) as file:
            kl.plot.robustness_curves(found).savefig(file, format=kind, dpi=150)
        say(f"Wrote {arguments.plot}.", aside=arguments.json)


def _as_classes(labels: Any, classes: np.ndarray) -> np.ndarray:
    apart = {key for key, count in Counter(map(category_key, classes.tolist())).items() if count > 1}
    places = {category(label, apart): k for k, label in enumerate(classes.tolist())}
    found = labels.map(lambda label: category(label, apart)).map(places)
    if found.isna().any():
        raise KetlearnError(
            f"The model has no class {listing(labels[found.isna()].unique(), 5)}. It has {listing(classes)}."
        )
    return classes[found.to_numpy(int)]

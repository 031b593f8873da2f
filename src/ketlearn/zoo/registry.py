"""The zoo's models: the classes in this package that set a `short_name`. Importing this loads them all."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

from ketlearn.zoo.base import ZooModel


def _find() -> list[type[ZooModel]]:
    """Only this package's own files count, since a model file may name any class found here."""
    names = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)], "ketlearn.zoo.")]
    kinds: list[Any] = [
        kind
        for name in names
        for kind in vars(import_module(name)).values()
        if isinstance(kind, type) and kind.__module__ == name and "short_name" in vars(kind)
    ]
    return sorted(kinds, key=lambda kind: kind.short_name)


CLASSES = {kind.__name__: kind for kind in _find()}
MODELS = {kind.short_name: name for name, kind in CLASSES.items()}

# Each model's twin without entanglement, where it has one.
SEPARABLE = {name: name + "Separable" for name in CLASSES if name + "Separable" in CLASSES}


def spelling(name: str) -> str:
    """A model's name, free of case, hyphens and the word "Classifier"."""
    return "".join(filter(str.isalnum, name.lower())).replace("classifier", "")

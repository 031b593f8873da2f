"""The only classes that a model file may name. Building one from its fields runs no code from the file."""

import dataclasses
from importlib import import_module

from sklearn.base import BaseEstimator

from ketlearn.errors import KetlearnError

LEFT_OUT = frozenset({"callback"})  # a function, which matters only while fitting

# Every estimator and plain record that these make public can be stored.
NAMESPACES = {"ketlearn": "", "ketlearn.zoo": "zoo."}
LISTED = {
    "ketlearn.circuit.readouts": "Observable Term",
    "ketlearn.backends.noise.model": "Rule Wiring",
    "ketlearn.backends.hardware.backend": "QiskitBackend",
    "ketlearn.models.unentangled": "Unentangled",
    "ketlearn.study.preparation": "Columns Encoder",
    "ketlearn.study.trials": "Trial",
    "sklearn.compose": "ColumnTransformer",
    "sklearn.impute": "SimpleImputer MissingIndicator",
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.feature_selection": "VarianceThreshold",
    "sklearn.linear_model": "LogisticRegression Ridge",
    "sklearn.preprocessing": "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler Normalizer OneHotEncoder "
    "OrdinalEncoder FunctionTransformer QuantileTransformer PowerTransformer",
}
MODULES = {name: module for module, names in LISTED.items() for name in names.split()}


def _find(name: str) -> type | None:
    if name in MODULES:
        return getattr(import_module(MODULES[name]), name)
    for module, prefix in NAMESPACES.items():
        short = name.removeprefix(prefix)
        if name.startswith(prefix) and "." not in short and short in import_module(module).__all__:
            kind = getattr(import_module(module), short)
            if isinstance(kind, type) and (
                issubclass(kind, (BaseEstimator, tuple)) or dataclasses.is_dataclass(kind)
            ):
                return kind
    return None


def name_of(kind: type) -> str | None:
    """The name under which a class is stored, or None if it cannot be."""
    if not kind.__module__.startswith(("ketlearn.", "sklearn.")):
        return None
    names = (prefix + kind.__name__ for prefix in NAMESPACES.values())
    return next((name for name in names if _find(name) is kind), None)


def class_named(name: str) -> type:
    if (kind := _find(name)) is None:
        raise KetlearnError(f"it holds a {name!r}, which this ketlearn does not know. Upgrade ketlearn.")
    return kind

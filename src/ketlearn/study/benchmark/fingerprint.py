"""Keys that tell a benchmark's data and estimators from any others."""

from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ketlearn.circuit.circuit import Circuit
from ketlearn.store.circuits import circuit_to_data
from ketlearn.zoo.base import ZooModel

LIBRARIES = ("ketlearn", "sklearn", "numpy", "scipy", "builtins", "abc", "typing", "dataclasses")


def fingerprint(value: Any) -> str:
    """A digest of data or of an estimator that is the same in every process.

    It covers the code of the user's own classes and functions, so that an edited model is fitted again.
    """
    return joblib.hash(repr(_described(value, ())))


def _described(value: Any, within: tuple[int, ...]) -> Any:
    if value is None or isinstance(value, (str, bytes, int, float)):
        return value
    if id(value) in within:
        return "itself"
    inner = partial(_described, within=(*within, id(value)))
    match value:
        case list() | tuple():
            return list(map(inner, value))
        case set() | frozenset():
            return sorted(map(repr, map(inner, value)))
        case Mapping():
            return sorted(repr(inner(item)) for item in value.items())
        case pd.DataFrame():
            return inner([(str(name), column.to_numpy()) for name, column in value.items()])
        case np.ndarray() if value.dtype.hasobject:
            return inner(value.tolist())
        case np.ndarray():
            return joblib.hash(np.ascontiguousarray(value))
        case Circuit():
            return inner(circuit_to_data(value))
        case CodeType():
            return inner([value.co_code, value.co_consts, value.co_names])
        case partial():
            return inner([value.func, value.args, value.keywords])
        case type() | FunctionType() if str(value.__module__).partition(".")[0] in LIBRARIES:
            return value.__qualname__
        case FunctionType():
            return inner(
                [value.__code__, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
            )
        case type():
            kept = (FunctionType, str, int, float, tuple)
            members = {k: v for k, v in vars(value).items() if isinstance(v, kept) and not k.startswith("__")}
            return inner([value.__qualname__, value.__bases__, members])
    if hasattr(value, "get_params"):
        parameters = value.get_params(deep=False)
        if isinstance(value, ZooModel) and parameters.get("callback", ...) is None:
            del parameters["callback"]  # ledgers written before the zoo had it keep their keys
        return inner([type(value), parameters])
    return joblib.hash(value)

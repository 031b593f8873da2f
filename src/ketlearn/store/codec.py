"""Objects to and from JSON values, with numeric arrays kept aside.

Anything that JSON lacks is an object with one key, which names its kind. docs/model-files.md lists them.
"""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.store.circuits import circuit_from_data, circuit_to_data
from ketlearn.store.classes import LEFT_OUT, class_named, name_of

BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
}


def encode(value: Any, arrays: list[np.ndarray], where: str = "model") -> Any:
    """The JSON form of a value. Its arrays are appended to `arrays`; `where` names it in errors."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is list:
        return [encode(item, arrays, where) for item in value]
    if type(value) is dict and all(type(key) is str for key in value):
        return {"fields": {key: encode(item, arrays, f"{where}.{key}") for key, item in value.items()}}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        # Memory order is kept, since BLAS may round differently in another.
        arrays.append(value if value.flags.forc else value.copy(order="K"))
        return {"array": len(arrays) - 1}
    kind, parts = _take_apart(value, where)
    return {kind: encode(parts, arrays, where)}


def _take_apart(value: Any, where: str) -> tuple[str, Any]:
    if name := name_of(type(value)):
        return "object", [name, _state_of(value)]
    match value:
        case np.generic():
            return "scalar", np.asarray(value)
        case float():
            return "float", repr(value)
        case complex():
            return "complex", [value.real, value.imag]
        case np.ndarray():
            return "objects", [list(value.shape), value.ravel().tolist()]
        case pd.Index():
            return "index", value.tolist()
        case slice() | range():
            return type(value).__name__, [value.start, value.stop, value.step]
        case np.dtype():
            return "dtype", value.str
        case type() if issubclass(value, np.number) or value in (float, int):
            return "number type", np.dtype(value).str
        case PurePath():
            return "path", str(value)
        case Pipeline() if type(value) is Pipeline:
            return "pipeline", [list(step) for step in value.steps]
        case Circuit():
            return "circuit", circuit_to_data(value)
        case np.random.Generator():
            return "generator", value.bit_generator.state
        case np.random.RandomState():
            return "random state", value.get_state(legacy=False)
    if type(value) is dict:
        return "pairs", [list(pair) for pair in value.items()]
    if type(value) in (tuple, set, frozenset):
        return type(value).__name__, list(value)  # type: ignore[arg-type]
    raise KetlearnError(
        f"{where} is a {type(value).__name__}, which a model file cannot hold: it holds no code, "
        "only ketlearn's own objects and scikit-learn's common preprocessing. Pickle can hold it."
    )


def _state_of(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and type(value).__getstate__ is object.__getstate__:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return {key: None if key in LEFT_OUT else item for key, item in (value.__getstate__() or {}).items()}


def _rebuild(name: str, state: dict[str, Any]) -> Any:
    kind: Any = class_named(name)
    if (dataclasses.is_dataclass(kind) or issubclass(kind, tuple)) and not issubclass(kind, BaseEstimator):
        return kind(**state)
    built = kind.__new__(kind)
    getattr(built, "__setstate__", vars(built).update)(dict(state))
    return built


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    generator: Any = BIT_GENERATORS[state["bit_generator"]](0)
    if not 0 <= state["state"].get("pos", 0) <= 624 or not 0 <= state.get("buffer_pos", 0) <= 4:
        raise ValueError("a random stream's position is out of range")  # NumPy would read past its buffer
    generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    stream = np.random.RandomState(_bit_generator(state))
    stream.set_state(state)
    return stream


BUILDERS: dict[str, Callable[[Any], Any]] = {
    "object": lambda parts: _rebuild(*parts),
    "scalar": lambda array: array[()],
    "float": float,
    "complex": lambda parts: complex(*parts),
    "objects": lambda parts: np.fromiter(parts[1], object).reshape(parts[0]),
    "index": pd.Index,
    "slice": lambda parts: slice(*parts),
    "range": lambda parts: range(*parts),
    "dtype": np.dtype,
    "number type": lambda name: np.dtype(name).type,
    "path": Path,
    "pipeline": lambda steps: Pipeline([tuple(step) for step in steps]),
    "circuit": circuit_from_data,
    "generator": lambda state: np.random.Generator(_bit_generator(state)),
    "random state": _random_state,
    "pairs": dict,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
}


def decode(data: Any, array: Callable[[int], np.ndarray]) -> Any:
    """The value that `encode` described, with `array(k)` for the arrays set aside."""
    if isinstance(data, list):
        return [decode(item, array) for item in data]
    if not isinstance(data, dict):
        return data
    ((kind, parts),) = data.items()
    if kind == "fields":
        return {key: decode(item, array) for key, item in parts.items()}
    return array(parts) if kind == "array" else BUILDERS[kind](decode(parts, array))

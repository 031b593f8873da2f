"""Values to and from JSON, with numeric arrays kept aside. docs/model-files.md describes the forms."""

import math
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.schema import expect
from ketlearn.store.circuits import circuit_to_data
from ketlearn.store.classes import class_named, name_of
from ketlearn.store.records import built, record_of
from ketlearn.store.tags import TAGS, implied_items

# A range or an empty array stands for items that the file does not hold. A whole file may imply this many.
MOST_IMPLIED_ITEMS = 2**18


def encode(value: Any, arrays: list[np.ndarray], where: str = "model") -> Any:
    """The JSON form of a value. Its arrays are appended to `arrays`; `where` names it in errors."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) is list:
        return [encode(item, arrays, where) for item in value]
    if type(value) is dict and all(type(key) is str for key in value):
        return {"fields": _encode_each(value, arrays, where)}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        # Memory order is kept, since BLAS may round differently in another.
        arrays.append(value if value.flags.forc else value.copy(order="K"))
        return {"array": len(arrays) - 1}
    if name := name_of(type(value)):
        record = record_of(value).items()
        return {"class": name} | {
            k: _encode_each(v, arrays, where) if type(v) is dict else v for k, v in record
        }
    tag, parts = _take_apart(value, where)
    return {tag: encode(parts, arrays, where)}


def _encode_each(values: dict[str, Any], arrays: list[np.ndarray], where: str) -> dict[str, Any]:
    return {name: encode(item, arrays, f"{where}.{name}") for name, item in values.items()}


def _take_apart(value: Any, where: str) -> tuple[str, Any]:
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
        case type() if issubclass(value, np.number) or value in (float, int, bool):
            return "number type", np.dtype(value).str
        case PurePath():
            return "path", str(value)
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


class FieldError(KetlearnError):
    """A wrong value, in a message that says where it is."""


class Decoder:
    """Gives back what `encode` described. `array(k)` gives the arrays that were set aside, each once."""

    def __init__(self, array: Callable[[int], np.ndarray]) -> None:
        self.array, self.implied = array, 0
        self.used: set[int] = set()

    def decode(self, data: Any, where: str = "model") -> Any:
        if isinstance(data, list):
            return [self.decode(item, where) for item in data]
        if not isinstance(data, dict):
            return data
        try:
            value = self._record(data, where) if "class" in data else self._tagged(data, where)
            self.implied += implied_items(value)
            expect(self.implied <= MOST_IMPLIED_ITEMS, "a range or an empty array is too long")
        except FieldError:
            raise
        except KetlearnError as error:
            raise FieldError(f"in {where}, {error}") from error
        except Exception as error:  # NumPy and scikit-learn refuse values in their own ways
            raise FieldError(f"{where} is damaged ({type(error).__name__}: {error!s:.300}).") from error
        return value

    def _each(self, data: dict[str, Any], where: str) -> dict[str, Any]:
        return {name: self.decode(item, f"{where}.{name:.40}") for name, item in data.items()}

    def _record(self, data: dict[str, Any], where: str) -> Any:
        kind = class_named(data["class"])
        parts = ((name, part) for name, part in data.items() if name != "class")
        return built(kind, {name: self._each(p, where) if isinstance(p, dict) else p for name, p in parts})

    def _tagged(self, data: dict[str, Any], where: str) -> Any:
        ((tag, parts),) = data.items()
        if tag == "fields":
            return self._each(parts, where)
        if tag == "array":
            expect(type(parts) is int and parts not in self.used, "an array's number is wrong or used twice")
            self.used.add(parts)
            return self.array(parts)
        (kind, build), parts = TAGS[tag], self.decode(parts, where)
        expect(kind.admits(parts, {}), f"the parts of a {tag} must be {kind.words}")
        return build(parts)

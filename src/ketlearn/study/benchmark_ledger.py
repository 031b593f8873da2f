"""A benchmark's finished fits on disk, each under a key that tells it from any other fit."""

import contextlib
import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.store.circuits import circuit_to_data

FILE_NAME = "fits.jsonl"
LIBRARIES = ("ketlearn", "sklearn", "numpy", "scipy", "builtins", "abc", "typing", "dataclasses")


class Ledger(dict[str, dict[str, Any]]):
    """Records by key. Given a folder, each is appended to a file there as one line of JSON."""

    def __init__(self, folder: str | os.PathLike[str] | None, name: str = FILE_NAME) -> None:
        self.path = None if folder is None else Path(folder) / name
        self.length = 0  # in lines, when it was opened
        self.lines: dict[str, int] = {}  # where each record then stood
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(0)
                line = b"\n"
                for line in file:
                    self.length += 1
                    with contextlib.suppress(ValueError, KeyError, TypeError):  # cut short by a crash
                        record = json.loads(line)
                        self[record["key"]], self.lines[record["key"]] = record, self.length - 1
                if not line.endswith(b"\n"):
                    file.write(b"\n")
        except OSError as error:
            raise KetlearnError(f"Cannot keep results in {folder}: {error.strerror}.") from error

    def add(self, record: dict[str, Any]) -> None:
        self[record["key"]] = record
        if self.path is not None:
            with self.path.open("ab") as file:
                file.write(json.dumps(record).encode() + b"\n")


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
        case np.ndarray():
            return (
                inner(value.tolist()) if value.dtype.hasobject else joblib.hash(np.ascontiguousarray(value))
            )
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
        return inner([type(value), value.get_params(deep=False)])
    return joblib.hash(value)

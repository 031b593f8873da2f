"""What a recorded fit rests on besides its estimator: the code that it calls, and libraries' versions."""

import dis
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import scipy
import sklearn

import ketlearn
from ketlearn.circuit.circuit import Circuit
from ketlearn.study.benchmark.fingerprint import LIBRARIES, fingerprint
from ketlearn.study.search.ledger import Ledger

FILE_NAME = "code.jsonl"
_WRAPPED = "__wrapped__", "__func__", "fget"  # where decorators, methods and properties hold a function


@contextmanager
def without_stale_fits(ledger: Ledger, models: Mapping[str, Any]) -> Iterator[None]:
    """Forget the recorded fits whose code or libraries have changed since. `models` has each by its key.

    A model that is not yet noted is taken to be unchanged.
    """
    if ledger.path is None:
        yield
        return
    notes = Ledger(ledger.path.with_name(FILE_NAME))

    def note(key: str, codes: list[str], since: int) -> None:
        """`since` is the first line of the ledger that these codes wrote."""
        if notes.get(key) != (record := {"key": key, "codes": sorted(set(codes)), "since": since}):
            notes.add(record)

    for key, model in models.items():
        code = code_digest(model)
        known = notes.get(key, {"codes": [code], "since": 0})
        if code in known["codes"]:
            note(key, known["codes"], min(known["since"], ledger.length))
        else:
            note(key, [code], ledger.length)
    for key, line in ledger.lines.items():
        if any(word in models and line < notes[word]["since"] for word in str(key).split()):
            del ledger[key]
    try:
        yield
    finally:  # what the fits themselves changed, such as a cache, is no edit
        for key, model in models.items():
            note(key, [*notes[key]["codes"], code_digest(model)], notes[key]["since"])


def code_digest(model: Any) -> str:
    """A digest of the user's code and constants that a model can reach, and of its libraries' versions."""
    return fingerprint(repr(_Reach().described([model, ketlearn, np, scipy, sklearn])))


class _Reach:
    def __init__(self) -> None:
        self.seen: dict[Any, Any] = {}  # it holds the objects, so that no other takes their id

    def described(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """`names` are those that the code at hand uses, and so may look up in a module."""
        inner = partial(self.described, names=names)
        match value:
            case (
                None | str() | bytes() | int() | float() | complex() | range() | np.generic() | os.PathLike()
            ):
                return repr(value)
            case tuple():
                return list(map(inner, value))
            case set() | frozenset():
                return sorted(repr(inner(item)) for item in value)
        if (mark := (id(value), names if isinstance(value, ModuleType) else ())) in self.seen:
            return "seen"
        self.seen[mark] = value
        match value:
            case list():
                return list(map(inner, value))
            case dict():
                return list(map(inner, list(value.items())))
            case np.ndarray() | pd.DataFrame() | pd.Series() | Circuit():
                return fingerprint(value)
            case partial():
                return inner((value.func, value.args, value.keywords))
            case ModuleType():
                return _library(value.__name__) or [inner(vars(value).get(name)) for name in names]
            case type():
                members = [(k, v) for k, v in vars(value).items() if callable(v) or not k.startswith("__")]
                return _library(value.__module__) or self.described((value.__bases__, members))
            case FunctionType():
                own = _library(value.__globals__.get("__name__")) or self._function(value)
                return [own, value.__qualname__, inner(getattr(value, "__wrapped__", None))]
        if hasattr(value, "get_params"):
            state = value.get_params(deep=False)
        elif _library(type(value).__module__):
            state = [getattr(value, name, None) for name in _WRAPPED]
        else:
            state = getattr(value, "__dict__", None)
        return inner((type(value), state))

    def _function(self, function: FunctionType) -> Any:
        codes = list(_nested(function.__code__))
        names = tuple(sorted({name for code in codes for name in code.co_names}))
        reached: list[Any] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                reached.append(cell.cell_contents)
        for step in (step for code in codes for step in dis.get_instructions(code)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                reached.append(function.__globals__.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                with suppress(Exception):  # the fit itself will report it, if it gets there
                    reached.append(importlib.import_module(step.argval))
        return [fingerprint(function.__code__), self.described(reached, names)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _library(module: str | None) -> str | None:
    """The name and version of the library that a module belongs to, unless it is the user's own."""
    name = str(module).partition(".")[0]
    package = sys.modules.get(name)
    installed = f"-packages{os.sep}" in (getattr(sys.modules.get(str(module)), "__file__", None) or "")
    if installed or name in LIBRARIES or name in sys.stdlib_module_names:
        return f"{name} {getattr(package, '__version__', '')}"
    return None

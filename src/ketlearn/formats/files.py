"""Circuit files, told apart by their suffix."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.formats import languages
from ketlearn.formats.languages import SUFFIXES
from ketlearn.formats.parameters import InputNames
from ketlearn.formats.source import read_text


def read_circuit(
    path: str | PathLike[str],
    inputs: InputNames = None,
    int_args: Iterable[int] | None = None,
    double_args: Iterable[float] | None = None,
) -> Circuit:
    """Read a file in the language that its suffix names, such as `.isq`, `.qcis` or `.qasm` (OpenQASM).

    The parameters named by `inputs` (by default `inputs` or `x`) are the features, and the others are
    weights in order of declaration. `int_args` and `double_args` are the arguments of an isQ `main`.
    """
    given = {"int_args": int_args, "double_args": double_args}
    options = {name: listed for name, each in given.items() if each is not None and (listed := list(each))}
    return _with_options("from", path, options)(read_text(path), inputs, path=path)


def writer_for(path: str | PathLike[str], **options: Any) -> Callable[[Circuit], str]:
    """The function that gives a circuit's text for a file of this name."""
    return _with_options("to", path, options)


def _with_options(direction: str, path: str | PathLike[str], options: dict[str, Any]) -> Callable[..., Any]:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise KetlearnError(f"Cannot tell the format of {path}: its name must end in {', '.join(SUFFIXES)}.")
    for option in options:
        if not _takes(direction, suffix, option):
            others = " and ".join(other for other in SUFFIXES if _takes(direction, other, option))
            raise KetlearnError(
                f"The option {option} is for {others} files, not for {path}."
                if others
                else f"No format has an option named {option!r}."
            )
    return partial(_function(direction, suffix), **options)


def _takes(direction: str, suffix: str, option: str) -> bool:
    return option in inspect.signature(_function(direction, suffix)).parameters


def _function(direction: str, suffix: str) -> Callable[..., Any]:
    return getattr(import_module(languages.__name__ + suffix), f"{direction}_{suffix[1:]}")

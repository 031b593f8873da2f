"""Planning code that runs as plain Python or compiled, with the same results, since it only shuffles whole numbers.

Python needs no compiling, and its masks may be of any width. So a first plan does not wait for the compiler, and
a long search over circuits does not wait for Python.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
from numba import types
from numba.core.typing.templates import infer_global
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import overload

from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import count_ones

F = TypeVar("F", bound=Callable[..., Any])

MOST_MASK_BITS = 60  # so that a mask with a bit or two more fits a signed word
# The seconds that a process plans in Python before it compiles, which takes about 5: for all later ones too, or
# for itself alone.
PATIENCE, PATIENCE_WITHOUT_CACHE = 2.5, 10.0
SECONDS_PER_NUMBER = 2e-5
_COMPILED: dict[Callable[..., Any], Any] = {}  # Numba refers to them only weakly


def either(function: F) -> F:
    """A Python function that compiled code may call too. It is optimised only within the caller, and so only once."""
    compiled = _COMPILED[function] = inlined(function)
    compiled.targetoptions["forceinline"] = False
    infer_global(function, types.Dispatcher(compiled))
    return function


class Tiered:
    """A function of whole numbers, and of sequences of them, of which the first is the longest."""

    seconds_in_python = 0.0

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.compiled = function, entry(function)

    def __call__(self, *arguments: Any) -> Any:
        if Tiered.seconds_in_python + SECONDS_PER_NUMBER * len(arguments[0]) < self._patience:
            start = perf_counter()
            result = self.in_python(*arguments)
            Tiered.seconds_in_python += perf_counter() - start
            return result
        self._patience = 0.0
        return self.compiled(*[words(each) if isinstance(each, list) else each for each in arguments])

    def in_python(self, *arguments: Any) -> Any:
        return self.function(*[each.tolist() if isinstance(each, np.ndarray) else each for each in arguments])

    @cached_property
    def _patience(self) -> float:
        if (folder := self.compiled.stats.cache_path) is None:
            return PATIENCE_WITHOUT_CACHE
        return 0.0 if any(Path(folder).glob(f"*.{self.function.__qualname__}-*.nbc")) else PATIENCE


def words(numbers: Sequence[int]) -> np.ndarray:
    return np.fromiter(numbers, np.int64, len(numbers))


@overload(words)
def _words(numbers):  # type: ignore[no-untyped-def]
    def copy(numbers):  # type: ignore[no-untyped-def]
        array = np.empty(len(numbers), np.int64)
        for k in range(len(numbers)):
            array[k] = numbers[k]
        return array

    return copy


@either
def filled(count: int, number: int) -> list[int]:
    """Also for an empty list, whose type the compiler could not otherwise tell."""
    return [number] * count


def bit_count(mask: int) -> int:
    return mask.bit_count()


def bit_length(mask: int) -> int:
    return mask.bit_length()


overload(bit_count)(lambda mask: lambda mask: count_ones(mask))
overload(bit_length)(lambda mask: lambda mask: 64 - leading_zeros(np.int64(mask)))

"""Compile routines on first use, and keep them in a disk cache that cannot go stale."""

import contextlib
import hashlib
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from ketlearn.runtime.cache import SafeCache
from ketlearn.runtime.inlining import Inlined

# Full fastmath would assume that there is no NaN, and would reorder the range reduction of angles.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_SECONDS_BEFORE_NOTICE = 1.5
_SHARED = (
    "runtime/*.py",
    "simulate/*.py",
    "simulate/statevector/cpu/*.py",
    "simulate/statevector/compile/program.py",
)


def inlined(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A compiled function that only other compiled functions call.

    It is always inlined. Otherwise each cached caller holds a copy, rounded as its own optimisation fell, and
    whichever loads first serves them all: the last bits would depend on what a process had run before.
    """
    if function is None:
        return lambda function: inlined(function, **options)
    return Inlined(function, _OPTIONS | options)


def entry(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A compiled function that Python calls, cached on disk."""
    if function is None:
        return lambda function: entry(function, **options)
    # Numba checks only the function's own file, so the name of the cache carries those of its callees.
    function.__qualname__ += "_" + _fingerprint(Path(function.__code__.co_filename).parent)
    compiled = numba.njit(function, **_OPTIONS, **options)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled._cache = SafeCache(function)
    return compiled


@cache
def _fingerprint(folder: Path) -> str:
    """A digest of the compiled code that a folder may call: its own, and what all folders share."""
    package = Path(__file__).parent.parent
    shared = (path for pattern in _SHARED for path in package.glob(pattern))
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for path in sorted({*folder.glob("*.py"), *shared}):
        source = path.read_bytes()
        if (
            path.parent == folder
            or path.name == "program.py"
            or b".jit import" in source
            or b"numba" in source
        ):
            digest.update(source)
    return digest.hexdigest()[:12]


class _Notice(event.Listener):
    """Says once why the first run is slow."""

    def __init__(self) -> None:
        self.depth, self.started, self.said = 0, 0.0, False

    def on_start(self, happening: Any) -> None:
        if _is_ours(happening):
            self.depth += 1
            if self.depth == 1:
                self.started = time.monotonic()
            elif not self.said and time.monotonic() - self.started > _SECONDS_BEFORE_NOTICE:
                self.said = True
                print("ketlearn: compiling the simulator for this CPU; later runs reuse it.", file=sys.stderr)

    def on_end(self, happening: Any) -> None:
        self.depth -= _is_ours(happening)


def _is_ours(happening: Any) -> bool:
    return str(happening.data["dispatcher"].py_func.__module__).startswith("ketlearn.")


event.register("numba:compile", _Notice())

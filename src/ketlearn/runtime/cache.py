"""Numba's disk cache, made safe against damage and against processes that share it.

Numba numbers a function's compiled files in one index, so two processes that compile at once, for different
CPUs or argument types, can take the same number. It also runs whatever machine code a file holds.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


class SafeCache(FunctionCache):
    """A function's compiled code on disk. What cannot be read is compiled again, and written over."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _SealedFiles(self.cache_path, self._impl.filename_base)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # such as a full disk, which costs only the next run's time
            super().save_overload(sig, data)


class _SealedFiles:
    """Each key, which holds the CPU and the argument types, has its own files and a checksum."""

    def __init__(self, folder: str, stem: str) -> None:
        self.folder, self.stem = folder, stem

    def load(self, key: Any) -> Any:
        name, files = self._files(key)
        with suppress(Exception):  # a damaged pickle can raise anything
            seal, code = files.load(name)
            if seal == _seal(name, code):
                return pickle.loads(code)
        return None

    def save(self, key: Any, data: Any) -> None:
        name, files = self._files(key)
        code = dumps(data)
        files.flush()  # the old index may be damaged
        files.save(name, (_seal(name, code), code))

    def _files(self, key: Any) -> tuple[str, IndexDataCacheFile]:
        digest = hashlib.sha256(repr((key, numba.__version__, llvmlite.__version__)).encode())
        name = f"{self.stem}.{digest.hexdigest()[:16]}"
        return name, IndexDataCacheFile(self.folder, name, source_stamp=None)


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()

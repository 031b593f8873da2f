"""Inner products of rows by BLAS, on the calling thread and without the GIL.

NumPy has no Hermitian product and copies to conjugate; SciPy's wrappers hold the GIL. So these call the
functions that SciPy exports for Cython.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from threadpoolctl import ThreadpoolController

# For each type of number: the general product, the product with itself, and the flag that conjugates.
ROUTINES = {
    "f": ("sgemm", "ssyrk", b"T"),
    "d": ("dgemm", "dsyrk", b"T"),
    "F": ("cgemm", "cherk", b"C"),
    "D": ("zgemm", "zherk", b"C"),
}


@cache
def _routine(name: str, n_arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def inner_products(a: np.ndarray, b: np.ndarray, upper: bool = False) -> np.ndarray:
    """`a @ b.conj().T`. With `upper`, `b` is `a` and the entries below the diagonal are zero."""
    dtype = np.result_type(a, b)
    a, b = np.ascontiguousarray(a, dtype), np.ascontiguousarray(b, dtype)
    general, hermitian, conjugate = ROUTINES[dtype.char]
    out, scalars = (np.zeros if upper else np.empty)((len(a), len(b)), dtype), np.array([1, 0], dtype)
    m, n, k = (ctypes.byref(ctypes.c_int(size)) for size in (len(b), *a.shape))
    one, zero = scalars.ctypes.data, scalars.ctypes.data + dtype.itemsize
    # BLAS reads these arrays transposed.
    if upper:
        _routine(hermitian, 10)(b"L", conjugate, n, k, one, a.ctypes.data, k, zero, out.ctypes.data, m)
    else:
        operands = b.ctypes.data, k, a.ctypes.data, k
        _routine(general, 13)(conjugate, b"N", m, n, k, one, *operands, zero, out.ctypes.data, m)
    return out


class _SingleThreaded:
    """BLAS's thread count is one setting for the process, so overlapping users share one limit."""

    def __init__(self) -> None:
        self.lock, self.users, self.limit = threading.Lock(), 0, ExitStack()

    def after_fork(self) -> None:
        self.lock, self.users = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limit.close()


@cache
def _libraries() -> ThreadpoolController:
    _routine("zherk", 10)  # loads SciPy's BLAS, so that it is found
    return ThreadpoolController()


single_threaded = _SingleThreaded()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded.after_fork)

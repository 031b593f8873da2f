"""Inner products of rows by BLAS, on the calling thread and without the GIL.

NumPy has no Hermitian product and copies to conjugate; SciPy's wrappers hold the GIL. So these call the
functions that SciPy exports for Cython.
"""

import ctypes
import os
import threading
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from threadpoolctl import ThreadpoolController

from ketlearn.runtime.process_wide import ProcessWide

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


@cache
def _libraries() -> ThreadpoolController:
    _routine("zherk", 10)  # loads SciPy's BLAS, so that it is found
    return ThreadpoolController()


single_threaded = ProcessWide(lambda: _libraries().limit(limits=1, user_api="blas"))
if hasattr(os, "register_at_fork"):  # the threads that were within it are not in the child
    os.register_at_fork(after_in_child=lambda: vars(single_threaded).update(lock=threading.Lock(), users=0))

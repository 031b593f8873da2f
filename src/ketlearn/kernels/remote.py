"""Blocks of a kernel matrix on joblib's workers, which may be a Dask cluster's."""

import math
from collections.abc import Callable

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from ketlearn.errors import KetlearnError
from ketlearn.simulate.overlaps.tiles import empty_matrix

# Each task makes its own states again, so blocks are as large as sharing out and sending back allow.
TASKS_PER_WORKER, LARGEST_SIDE = 3, 4096


def gathered(
    block: Callable[[np.ndarray, np.ndarray | None], np.ndarray],
    a: np.ndarray,
    b: np.ndarray | None,
    n_jobs: int,
) -> np.ndarray:
    """`block(a, b)`, put together from its values on parts of the rows. Only rows are sent, never states."""
    columns = a if b is None else b
    out = empty_matrix(len(a), len(columns))
    tasks = TASKS_PER_WORKER * effective_n_jobs(n_jobs)
    side = min(math.isqrt(out.size // tasks) + 1, LARGEST_SIDE)
    corners = [
        (i, j) for i in range(0, len(a), side) for j in range(i if b is None else 0, len(columns), side)
    ]
    jobs = (
        delayed(_block_at)(
            block, a[i : i + side], None if b is None and i == j else columns[j : j + side], i, j
        )
        for i, j in corners
    )
    for i, j, values in Parallel(n_jobs, return_as="generator_unordered")(jobs):
        out[i : i + side, j : j + side] = values
        if b is None and i != j:
            out[j : j + side, i : i + side] = values.T
    return out


def _block_at(
    block: Callable[..., np.ndarray], a: np.ndarray, b: np.ndarray | None, i: int, j: int
) -> tuple[int, int, np.ndarray]:
    try:
        return i, j, block(a, b)
    except KetlearnError as error:
        raise type(error)(f"{error} (In the block that starts at row {i} and column {j}.)") from error

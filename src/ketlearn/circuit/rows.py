"""Cut rows into blocks, so that the memory of a job does not grow with their number."""

from typing import Any


def row_blocks(count: int, most: int) -> list[slice]:
    """Consecutive ranges of `count` rows. Each holds `most` of them, or one where `most` is 0."""
    step = max(most, 1)
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def weights_of(rows: slice, weights: Any) -> Any:
    """A view of the weights that these rows use: their own sets, or the one set that all rows share."""
    return weights[rows] if weights.ndim == 2 else weights

"""Gram matrices of states, tile by tile."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce
from typing import TypeAlias

import numpy as np

from ketlearn.errors import KetlearnError, LimitError, TooEntangledError
from ketlearn.runtime.blas import single_threaded
from ketlearn.runtime.jit import entry
from ketlearn.runtime.memory import require, size_text
from ketlearn.runtime.threads import for_each

Embedded: TypeAlias = list[np.ndarray]  # each factor's states, one row of the array for each row of data
Back: TypeAlias = Callable[[np.ndarray], np.ndarray]

MEMORY_BUDGET = 2 * 10**9
# Cheap tiles stay in cache until they are placed; dear ones are larger, to read each state less often.
CHEAP_SIDE, DEAR_SIDE, DEAR_PAIR_COST, SIDE_STEP = 256, 512, 4000, 16
# In multiply-adds. A tile ends soon enough for Ctrl-C; a smaller job is not worth a second thread.
MOST_TILE_WORK, LEAST_SHARED_WORK = 5e9, 2e6


class Factor(ABC):
    """A kernel is a product of factors, each the squared modulus of an overlap between two rows' states."""

    row_bytes: int
    pair_cost: float  # multiply-adds
    description: str
    uses_blas = False

    @abstractmethod
    def states(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def overlaps(self, a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
        """A new array of overlaps or their moduli. With `upper`, those below the diagonal are unused."""

    @abstractmethod
    def vjp(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Back]:
        """This factor's Gram matrix, and the map from its symmetric cotangent to the gradient by weights."""

    def alike(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two sets of states, in arrays of one width."""
        return a, b

    def shortcut(self, width: int) -> str:
        """As `Runner.shortcut`, for its part of a circuit of this width."""
        return ""

    def truncation(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """As `Runner.truncation`."""
        return np.zeros(len(rows))

    def product(self, factors: Sequence["Factor"]) -> "Overlaps":
        """Factors of its own kind, multiplied where their states are."""
        return Overlaps(factors)

    def gram(self, states: np.ndarray) -> np.ndarray:
        return Overlaps([self]).fill([states], None, np.empty((len(states),) * 2))


class Overlaps:
    """The product of some factors."""

    on_host = True

    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors = factors
        self.row_bytes = sum(factor.row_bytes for factor in factors)
        self.pair_cost = sum(factor.pair_cost for factor in factors)

    def embed(
        self, rows: np.ndarray, weights: np.ndarray, start: int = 0, count: int | None = None
    ) -> Embedded:
        """The states of `count` rows from `start` on."""
        block = rows[start : None if count is None else start + count]
        try:
            with advising():
                return [factor.states(block, weights) for factor in self.factors]
        except KetlearnError as error:
            if not start:
                raise
            raise type(error)(f"{error} (Row 0 there is row {start} of the data.)") from error

    def rows_within(self, budget: float) -> int:
        """How many rows' states fit in half of the budget."""
        if 2 * self.row_bytes > budget:
            raise LimitError(
                f"Two states need {size_text(2 * self.row_bytes)} of memory, "
                f"and memory_budget is {size_text(int(budget))}."
            )
        return int(budget // (2 * self.row_bytes))

    def matrix(self, a: np.ndarray, b: np.ndarray | None, weights: np.ndarray, budget: float) -> np.ndarray:
        """All entries between two sets of rows, or within one. States past the budget are made again."""
        out, step = empty_matrix(len(a), len(a if b is None else b)), self.rows_within(budget)
        if b is None and len(a) <= 2 * step:
            step = len(a)
        for j in range(0, out.shape[1], step):
            columns = self.embed(a if b is None else b, weights, j, step)
            if b is None:
                self.fill(columns, None, out, j, j)
            for i in range(0, j if b is None else len(a), step):
                self.fill(self.embed(a, weights, i, step), columns, out, i, j, mirror=b is None)
            del columns
        return out

    def fill(
        self,
        a: Embedded,
        b: Embedded | None,
        out: np.ndarray,
        top: int = 0,
        left: int = 0,
        mirror: bool = False,
    ) -> np.ndarray:
        """Write the block at (`top`, `left`), and with `mirror` its transpose. No `b` means `a` again."""
        symmetric, columns = b is None, a if b is None else b
        height, width = len(a[0]), len(columns[0])
        shared = height * width * (self.pair_cost + 8) > LEAST_SHARED_WORK
        down = self._side(height, shared and (symmetric or height >= width))
        across = down if symmetric else self._side(width, shared and height < width)

        def tile(corner: tuple[int, int]) -> None:
            i, j = corner
            upper = symmetric and i == j
            parts = zip(self.factors, a, columns, strict=True)
            each = (f.overlaps(p[i : i + down], q[j : j + across], upper) for f, p, q in parts)
            values = reduce(np.multiply, each)
            place(np.ascontiguousarray(values), out, top + i, left + j, upper, symmetric or mirror)

        tops = range(0, height, down)
        corners = [(i, j) for i in tops for j in range(i if symmetric else 0, width, across)]
        corners.sort(key=lambda corner: symmetric and corner[0] == corner[1])  # half tiles last, to even out
        with single_threaded if any(factor.uses_blas for factor in self.factors) else nullcontext():
            if shared:
                for_each(tile, corners)
            else:
                for corner in corners:
                    tile(corner)
        return out

    def _side(self, length: int, split: bool) -> int:
        largest = DEAR_SIDE if self.pair_cost > DEAR_PAIR_COST else CHEAP_SIDE
        most = max(min(largest, int((MOST_TILE_WORK / self.pair_cost) ** 0.5)), SIDE_STEP)
        count = max(-(-length // most), 1 + split)
        return -(-length // (count * SIDE_STEP)) * SIDE_STEP

    def vjp(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Back]:
        """The Gram matrix, and the map from its symmetric cotangent to the gradient by weights."""
        row_bytes = 3 * self.row_bytes + 48 * len(rows) * len(self.factors)
        require(len(rows) * row_bytes, "An alignment gradient")
        grams, backs = zip(*(factor.vjp(rows, weights) for factor in self.factors), strict=True)
        if len(grams) == 1:
            return grams[0], backs[0]
        whole = reduce(np.multiply, grams)

        def back(cotangent: np.ndarray) -> np.ndarray:
            # Where a factor is zero it is at its minimum, so that its own slope is zero too.
            others = (np.divide(whole, gram, out=np.zeros_like(whole), where=gram > 0) for gram in grams)
            return np.sum([each(cotangent * rest) for each, rest in zip(backs, others, strict=True)], axis=0)

        return whole, back


@contextmanager
def advising() -> Iterator[None]:
    """Add to a refusal the options that only kernels have."""
    try:
        yield
    except TooEntangledError as error:
        advice = "A kernel can truncate with max_bond= (at most 64), or on up to 28 qubits use method='statevector'."
        raise TooEntangledError(f"{error} {advice}") from None


def empty_matrix(height: int, width: int) -> np.ndarray:
    what = f"A {height:,} x {width:,} kernel matrix (estimators avoid it with landmarks=)"
    require(8 * height * width, what)
    return np.empty((height, width))


@entry
def place(tile: np.ndarray, out: np.ndarray, top: int, left: int, upper: bool, mirror: bool) -> None:
    """Write a tile's squared moduli, and their mirror image while they are in cache."""
    height, width = tile.shape
    for i in range(height):
        first = i if upper else 0
        source, target = tile[i, first:], out[top + i, left + first : left + width]
        for j in range(len(source)):
            target[j] = min(source[j].real * source[j].real + source[j].imag * source[j].imag, 1.0)
        if upper:
            target[0] = 1.0
    if mirror:
        for j in range(width):
            column, target = tile[:, j], out[left + j, top : top + height]
            for i in range(j if upper else height):
                target[i] = min(column[i].real * column[i].real + column[i].imag * column[i].imag, 1.0)

"""The flat tables that the planner writes and the routines read. Each row type here is one record dtype.

A state is an array of vectors: the real, then the imaginary part of each amplitude. A vector's lanes are
different rows or, in a wide program, the lowest bits of the amplitude's index. Taking real and imaginary as
bit 0 of the index makes every Pauli turn a real rotation: it pairs index `r` with `r ^ flip`, and the parity
of `r & select` says which of the two comes first. Where all amplitudes stay real, bit 0 is the first qubit's
instead, so an "amplitude" is two real ones.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

PASS, DIAGONAL, JOIN, MEASURE, MATRIX, PRODUCT = range(6)
EXPECTATIONS, PROBABILITIES, AMPLITUDES = range(3)
ON_START = 4  # beside ON_INPUTS and ON_WEIGHTS: the gradient by a given first state
PER_ROW, SHARED = 1, 0  # the sections of the tape: what depends on inputs, and what does not

MOST_PER_PASS, MOST_PER_MEASURE = 3, 4
# A pass's shape: its turns, how many of PAIRS reverse each other's select, and what its flips move.
VECTORS, VECTORS_AND_LANES, LANES = range(3)
PAIRS = ((0, 1), (0, 2), (1, 2))
SHAPES = tuple(
    (count, crossings, moved)
    for moved in (VECTORS, VECTORS_AND_LANES, LANES)
    for count in range(1, MOST_PER_PASS + 1)
    for crossings in range(1 if moved == LANES else count * (count - 1) // 2 + 1)
)

_LEAVES = "number", "input", "weight"
_ARITHMETIC = "add", "subtract", "multiply", "negative", "divide", "power"
_TRIGONOMETRY = "sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh"
FUNCTIONS = (*_LEAVES, *_ARITHMETIC, *_TRIGONOMETRY, "exp", "log", "sqrt", "absolute", "sign")


class Member(NamedTuple):
    """One turn or measured Pauli string of an operation, in the coordinates of its tile."""

    slot: int  # where its cosine, sine and sum are
    flip: int
    select: int
    tile_select: int = 0  # the select as it applies to a tile's first address
    lane_flip: int = 0
    lane_select: int = 0


class Instruction(NamedTuple):
    """A MATRIX or a PRODUCT takes 2**bits products to make one circuit's first state from others' last.

    Its `keys` are where `walks` lists each amplitude's address in those, or -1 for a zero, and then in the new
    one. A MATRIX has a side of 2**rank; `cached` is where `matrices` holds it, and then its adjoint. A PRODUCT's
    second state has 2**rank amplitudes.
    """

    kind: int
    bits: int  # it covers 2**bits amplitudes of the tile; a JOIN doubles them
    first: int  # its members
    stop: int
    depends: int
    shape: int = 0  # PASS: a position in SHAPES; DIAGONAL: 1 if its phases are products from two tables
    pivots: int = 0  # PASS and DIAGONAL: the index bits that its flips can clear
    rank: int = 0  # DIAGONAL: its table has 2**rank phases, or its second table starts there
    keys: int = 0  # DIAGONAL: where in `walks` the position in that table is walked
    first_branch: int = 0
    stop_branch: int = 0
    cached: int = -1  # DIAGONAL: where its phases are kept, if they are the same for every row


class Branch(NamedTuple):
    """One step in building a table of phases at `at`.

    With `half` zero it is one phase: the product of the members from `low` to `high`. Otherwise it fills
    `2 * half` entries from the `low` entries at `at` and the `high` entries that follow the result. The latter
    are conjugated where the parity of `select`, in which the bit `half` is set, is odd.
    """

    at: int
    half: int
    low: int
    high: int
    select: int = 0


class Stage(NamedTuple):
    """Operations that run on one tile after another, each small enough for the cache."""

    first: int
    stop: int
    bits_in: int
    bits_out: int
    tiles: int  # the address bits that tell tiles apart; 0 where the state itself is the tile
    n_tiles: int
    addresses: int  # where in `walks` a tile's addresses are walked
    offset: int  # a program may run several circuits, whose states lie one after another
    opens: int  # whether it is the first stage of its circuit
    closes: int


class Node(NamedTuple):
    """A value on the tape. The operands are nodes, or the position of an input or weight."""

    function: int
    left: int = 0
    right: int = 0
    number: float = 0.0


class Slot(NamedTuple):
    """A turn by `factor` times a node."""

    node: int
    factor: float


class TapeLink(NamedTuple):
    """The chain rule: the derivative of node `source` by node `target` is node `slope`."""

    target: int
    source: int
    slope: int
    depends: int


class TapeSection(NamedTuple):
    first_node: int
    stop_node: int
    first_slot: int
    stop_slot: int
    first_link: int
    stop_link: int


class Entry(NamedTuple):
    """A term of an output: a coefficient times a slot's sum or, with slot -1, times one."""

    column: int
    slot: int
    coefficient: float


class Export(NamedTuple):
    """A walk over the state in the order of an outer array's columns. The three walks are places in `walks`."""

    bits: int
    summed_bits: int  # the first steps, which stay in one column
    addresses: int
    columns: int
    lane_columns: int
    twin: int = 0  # the change of column that bit 0 makes, which only a real state has


READOUT, START = range(2)  # the exports of a program


class Program(NamedTuple):
    operations: np.ndarray
    members: np.ndarray
    branches: np.ndarray
    stages: np.ndarray
    # A linear map over bits is walked by XOR: going to index i takes the step at the lowest set bit of i.
    walks: np.ndarray
    nodes: np.ndarray
    slots: np.ndarray
    links: np.ndarray
    sections: np.ndarray
    entries: np.ndarray
    exports: np.ndarray
    signs: np.ndarray  # vector 2 * mask + s holds (-1) ** (s + the parity of lane & mask)
    matrices: np.ndarray  # real and imaginary parts in turn
    state_vectors: int
    readout: int
    wide: bool


class Space(NamedTuple):
    """One thread's working memory. `sums` and `adjoints` are zero between uses."""

    state: np.ndarray
    costate: np.ndarray
    tile: np.ndarray
    cotile: np.ndarray
    table: np.ndarray
    table_sums: np.ndarray
    cached_phases: np.ndarray
    small: np.ndarray
    factors: np.ndarray  # for each slot, COSINE, SINE and TANGENT; a measured one has its weight as TANGENT
    sums: np.ndarray
    outputs: np.ndarray
    cotangent: np.ndarray
    values: np.ndarray
    adjoints: np.ndarray
    normalisers: np.ndarray  # one factor for each lane, and then another
    rows: np.ndarray  # the row in each lane


COSINE, SINE, TANGENT = range(3)
# What `cached_phases` is good for; rows with their own weights share none.
UNCACHED, STALE, CURRENT = range(3)
SMALL_VECTORS = 16


def table(row_type: Any, rows: Sequence[tuple[Any, ...]]) -> np.ndarray:
    return np.array(rows, _dtype(row_type))


@cache
def _dtype(row_type: Any) -> np.dtype:
    fields = [(name, "f8" if kind is float else "i8") for name, kind in row_type.__annotations__.items()]
    return np.dtype(fields, align=True)

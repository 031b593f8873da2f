"""A stage's turns and measured strings, as a block's threads see them.

An amplitude's position in a block has its lane in the low bits, and its place among that thread's amplitudes in
the high bits. A basis says which mask of the tile's index each of those bits stands for. A turn pairs amplitudes
that one thread holds, so its flip must be one of the high bits; where it is not, the amplitudes are regrouped
through shared memory, to a basis whose high bits are the next few flips.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ketlearn.simulate.statevector.compile.gf2 import Span, parities
from ketlearn.simulate.statevector.cuda.linear import spanned

HELD_BITS = 4  # a thread holds 2**HELD_BITS amplitudes
LEAST_THREADS = 64  # smaller tiles share a block
WARP = 32
IMAGE_BITS = 16  # of each offset in a regrouping
LOW_TILE_BITS = 7  # addresses are looked up by these bits of a tile's number, and by the rest


class TileTerm(NamedTuple):
    """A turn or measured string. Its flip and select are as in `compile.program`, on a tile's index."""

    slot: int
    flip: int
    select: int
    tile_select: int  # on the tile's number
    depends: int


class ThreadMember(NamedTuple):
    """A term in the basis that it runs in. The kernels read it as one word."""

    lane_select: int
    held_select: int
    kind: int  # twice the high bit that it flips, counted from 1; plus 1 if it swaps real and imaginary parts
    opens: int  # a run of members with one flip and held select, whose work on the amplitudes is done once
    closes: int
    regroups: int  # whether the next regrouping comes before it
    tile_select: int


SHIFTS = ThreadMember(0, 12, 16, 20, 21, 22, 32)  # where each field starts in that word


class ThreadBlock(NamedTuple):
    """The threads that share a tile, as bits, and those of a whole block."""

    lane_bits: int
    threads: int

    @classmethod
    def of_tile(cls, bits: int) -> "ThreadBlock":
        lane_bits = max(bits - HELD_BITS, 0)
        return cls(lane_bits, max(1 << lane_bits, LEAST_THREADS))

    def offset(self, position: int) -> int:
        """A position in the block's first tile, as an offset into `(held, threads)`."""
        held, lane = divmod(position, 1 << self.lane_bits)
        return held * self.threads + lane


class Placement:
    """One stage's members, and the bases that they run in."""

    def __init__(self, turns: Sequence[TileTerm], strings: Sequence[TileTerm], block: ThreadBlock) -> None:
        self.block, natural = block, [1 << j for j in range(block.lane_bits + HELD_BITS)]
        self.bases: list[list[int]] = []
        self.terms: list[TileTerm] = []
        self.members: list[ThreadMember] = []
        groups = list(_groups(turns))
        for k, (flips, group) in enumerate(groups):
            # The first and last are kept close to the index, so that neighbours in memory are moved together.
            self.bases.append(_basis_with(flips, self.bases[-1] if 0 < k < len(groups) - 1 else natural))
            for j, run in enumerate(_runs(group, self.bases[-1][-HELD_BITS:])):
                flip = run[0].flip
                bit = self.bases[-1].index(flip >> 1) - block.lane_bits + 1 if flip > 1 else 0
                self._add(run, bit << 1 | flip & 1, regroups=k > 0 and j == 0)
        for run in _alike(strings, self.bases[-1][-HELD_BITS:]):
            self._add(run, 0, regroups=False)
        last, flips = Span(self.bases[-1]), [string.flip for string in self.terms[len(turns) :]]
        self.flips = [block.offset(last.add(flip >> 1)) << 1 | flip & 1 for flip in flips]  # within the block

    def _add(self, run: Sequence[TileTerm], kind: int, regroups: bool) -> None:
        lanes, held = self.bases[-1][:-HELD_BITS], self.bases[-1][-HELD_BITS:]
        for k, term in enumerate(run):
            flags = k == 0, k == len(run) - 1, regroups
            selects = parities(term.select >> 1, lanes), parities(term.select >> 1, held)
            self.members.append(ThreadMember(*selects, kind, *flags, term.tile_select))
            self.terms.append(term)

    def regroups(self) -> np.ndarray:
        """A row of words for each regrouping, there and then back: the offset that each bit comes from."""
        path, per_word = self.bases + self.bases[-2::-1], 64 // IMAGE_BITS
        images = np.zeros((len(path) - 1, -(-len(path[0]) // per_word) * per_word), f"<u{IMAGE_BITS // 8}")
        for row, old, new in zip(images, map(Span, path), path[1:], strict=False):
            row[: len(new)] = [self.block.offset(old.add(mask)) for mask in new]
        return images.view("<i8")

    def addresses(self, images: Sequence[int], tiles: Sequence[int]) -> list[np.ndarray]:
        """Before the turns and after them: what the lane, the held place, and the low and high bits of the
        tile's number each add to an address, given what the bits of the index and of that number do.
        """
        low = [*tiles, *[0] * LOW_TILE_BITS][:LOW_TILE_BITS]
        of_index, outer = spanned(images), (spanned(low), spanned(tiles[LOW_TILE_BITS:]))

        def table(basis: list[int]) -> np.ndarray:
            lanes, held = spanned(basis[:-HELD_BITS]), spanned(basis[-HELD_BITS:])
            return np.concatenate([of_index[lanes], of_index[held], *outer])

        return [table(self.bases[0]), table(self.bases[-1])]

    def words(self) -> np.ndarray:
        return (np.array(self.members, np.int64).reshape(-1, len(SHIFTS)) << SHIFTS).sum(axis=1)


def _groups(turns: Sequence[TileTerm]) -> Iterator[tuple[list[int], list[TileTerm]]]:
    """Runs of turns that one basis serves, with their flips."""
    flips, group = list[int](), list[TileTerm]()
    for turn in turns:
        if turn.flip > 1 and (flip := turn.flip >> 1) not in flips:
            if len(flips) == HELD_BITS or flip in Span(flips):
                yield flips, group
                flips, group = [], []
            flips.append(flip)
        group.append(turn)
    yield flips, group


def _basis_with(flips: list[int], old: list[int]) -> list[int]:
    """A basis that ends with the flips.

    Each other mask is its old one, or that plus a higher one; so neighbouring threads read different banks.
    """
    span, basis = Span(flips), []
    for j, mask in enumerate(old[: len(old) - len(flips)]):
        basis.append(next(new for other in (0, *old[j + 1 :], *old) if (new := mask ^ other) not in span))
        span.add(basis[-1])
    return basis + flips


def _runs(turns: Sequence[TileTerm], held: list[int]) -> Iterator[list[TileTerm]]:
    """Each flipping turn is alone. Diagonal turns commute, so neighbours among them may be reordered."""
    for diagonal, group in groupby(turns, lambda turn: turn.flip == 1):
        if diagonal:
            yield from _alike(group, held)
        else:
            yield from ([turn] for turn in group)


def _alike(terms: Iterable[TileTerm], held: list[int]) -> Iterable[list[TileTerm]]:
    runs = defaultdict[tuple[int, int], list[TileTerm]](list)
    for term in terms:
        runs[term.flip, parities(term.select >> 1, held)].append(term)
    return runs.values()

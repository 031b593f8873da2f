"""Linear algebra on bit masks."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import xor


class Span:
    """The span of some masks, which remembers how each of its members is made from those it was given."""

    def __init__(self, masks: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self._rows: dict[int, tuple[int, int]] = {}  # by length: a reduced mask, and its coordinates
        for mask in masks:
            self.add(mask)

    def _reduce(self, mask: int) -> tuple[int, int]:
        coordinates = 0
        while row := self._rows.get(mask.bit_length()):
            mask, coordinates = mask ^ row[0], coordinates ^ row[1]
        return mask, coordinates

    def add(self, mask: int) -> int:
        """The mask's coordinates in `basis`, which it joins if it is independent."""
        rest, coordinates = self._reduce(mask)
        if not rest:
            return coordinates
        new = 1 << len(self.basis)
        self._rows[rest.bit_length()] = rest, coordinates | new
        self.basis.append(mask)
        return new

    def __contains__(self, mask: int) -> bool:
        return not self._reduce(mask)[0]

    def __len__(self) -> int:
        return len(self.basis)

    def pivots(self) -> int:
        """Bits such that each coset of the span has exactly one member with all of them clear."""
        return sum(1 << length - 1 for length in self._rows)

    def reduced_basis(self) -> list[int]:
        """The basis, in rising order, in which no mask has another's highest bit."""
        basis: list[int] = []
        for length in sorted(self._rows):
            mask = self._rows[length][0]
            for lower in basis:
                mask = min(mask, mask ^ lower)
            basis.append(mask)
        return basis


def parities(mask: int, basis: Sequence[int]) -> int:
    """Bit j is the parity of `mask & basis[j]`."""
    result = 0
    for vector in reversed(basis):
        result = result << 1 | (mask & vector).bit_count() & 1
    return result


def walk_steps(images: Iterable[int]) -> list[int]:
    """The steps that walk a linear map with these images of the bits, and a spare one past the end."""
    return [*accumulate(images, xor), 0]

"""Where a call's arrays lie among a circuit's inputs and weights, and how they get there."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit import checks
from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.expressions import INPUT, WEIGHT, symbol
from ketlearn.pennylane.libraries import NUMPY, Library


class Slot(NamedTuple):
    """What is known of an array before a call. Only inputs are `batched`; `shape` is that of one row."""

    shape: tuple[int, ...]
    on_host: bool
    is_input: bool = False
    batched: bool = False
    as_pairs: bool = False  # of real and imaginary parts
    stays_complex: bool = False

    @property
    def symbol_shape(self) -> tuple[int, ...]:
        return (*self.shape, 2) if self.as_pairs else self.shape


class _Group(NamedTuple):
    """Arrays with one slot, which are stacked by one operation."""

    slot: Slot
    members: list[int]
    size: int


class Layout:
    """Declares a circuit's symbols for some arrays. One whose slot is None is left out."""

    def __init__(self, slots: Sequence[Slot | None], circuit: Circuit) -> None:
        members = defaultdict(list)
        for k, slot in enumerate(slots):
            if slot is not None:
                members[slot].append(k)
        self._owner = circuit._owner
        self._places: dict[int, tuple[Slot, int]] = {}
        self._inputs: list[_Group] = []
        self._weights: list[_Group] = []
        for slot, listed in members.items():
            block = Block(
                "x" if slot.is_input else "w", (len(listed),) * (len(listed) > 1) + slot.symbol_shape
            )
            start = circuit._declare(INPUT if slot.is_input else WEIGHT, block, checks.MOST_DECLARED)
            self._places |= {k: (slot, start + n * prod(slot.symbol_shape)) for n, k in enumerate(listed)}
            (self._inputs if slot.is_input else self._weights).append(_Group(slot, listed, block.size))

    def symbols(self, k: int, ends_only: bool = False) -> np.ndarray:
        """Those of one row of array `k`; or just the first and the last, as a dense gate takes them."""
        slot, start = self._places[k]
        stop, kind = start + prod(slot.symbol_shape), INPUT if slot.is_input else WEIGHT
        indices = (start, stop - 1) if ends_only else range(start, stop)
        symbols = np.fromiter((symbol(kind, index, self._owner) for index in indices), object, len(indices))
        return symbols if ends_only else symbols.reshape(slot.symbol_shape)

    def arguments(self, values: Sequence[Any], library: Library, rows: int | None) -> tuple[Any, Any]:
        """The inputs, with a leading axis unless `rows` is None, and the weights."""
        leading, pieces = () if rows is None else (rows,), []
        for group in self._inputs:
            piece = _stacked(group, values, library)
            if piece.shape != (shape := (*leading, group.size) if group.slot.batched else (group.size,)):
                piece = piece.reshape(shape)
            pieces.append(piece if rows is None or group.slot.batched else library.spread(piece, rows))
        inputs = _joined(pieces, leading, values, library)
        if len(self._weights) == 1:
            return inputs, _stacked(self._weights[0], values, library)
        pieces = [_stacked(group, values, library).reshape(group.size) for group in self._weights]
        return inputs, _joined(pieces, (), values, library)


def _stacked(group: _Group, values: Sequence[Any], library: Library) -> Any:
    slot = group.slot
    own = NUMPY if slot.on_host else library
    array = own.widened(own.stack([values[k] for k in group.members], int(slot.batched)))
    if slot.as_pairs:
        parts = (
            (own.numpy.real(array), own.numpy.imag(array)) if own.is_complex(array) else (array, 0 * array)
        )
        array = own.numpy.stack(parts, -1)
    elif own.is_complex(array) and not slot.stays_complex:
        array = own.real(array)
    return library.adopt(array, values) if slot.on_host else array


def _joined(pieces: list[Any], leading: tuple[int, ...], values: Sequence[Any], library: Library) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if not pieces:
        return library.adopt(np.empty((*leading, 0)), values)
    return library.numpy.concatenate(pieces, axis=len(leading))

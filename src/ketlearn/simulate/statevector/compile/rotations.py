"""A circuit as real rotations of the stored state.

The state's index gets one bit for each independent flip, in order of first use. So a state starts as one
amplitude and doubles only when a gate needs it to, and a qubit that stays classical costs nothing.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ketlearn.circuit.expressions import Angle, apply
from ketlearn.circuit.steps import Step, mask_of, members
from ketlearn.simulate.statevector.compile.frame import Triple, absorbed, coded, image
from ketlearn.simulate.statevector.compile.gf2 import Echelon, included, new_echelon, parities, reduced
from ketlearn.simulate.statevector.compile.tiers import (
    MOST_MASK_BITS,
    Tiered,
    bit_count,
    bit_length,
    either,
    filled,
    words,
)
from ketlearn.simulate.structure import union

WINDOW = 2048  # rotations are reordered only within runs this long, which keeps planning linear
DIAGONAL_SHARE = 0.3  # of the work of a rotation that moves amplitudes

Merged: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, float]  # flips, selects, homes and work


class Axis(NamedTuple):
    """sign * X**flip Z**select on the real index, whose bit 0 tells real parts from imaginary ones."""

    flip: int
    select: int
    sign: int


class Rotations:
    """The rotations of some steps, on a state whose `start_qubits` are given, the first as the high bit.

    Rotation k is exp(axis * angle / 2), for the axis of `flips[k]` and `selects[k]`. Its angle is the sum of the
    `steps_angles` that have k in `homes`, times their `signs`. `work` is roughly the passes over one amplitude
    that they take. A state that no memory could hold has only its sizes.
    """

    is_real = False  # whether bit 0 is a qubit's

    def __init__(self, steps: Sequence[Step], start_qubits: Sequence[int], keep_phase: bool) -> None:
        self.keep_phase, self.start_bits = keep_phase, len(start_qubits)
        codes, starts = coded(steps), [1 << q for q in reversed(start_qubits)]
        width = max(max(codes, default=0), max(starts, default=0)).bit_length()
        self._places: dict[int, int] | None = None  # of the qubits, if they are renumbered to shorten masks
        if width > MOST_MASK_BITS:
            used = members(union({*codes[::3], *codes[1::3], *starts}))
            self._places, width = {q: place for place, q in enumerate(used)}, len(used)
            moved = cache(self._moved)
            codes[::3], codes[1::3], starts = (
                map(moved, codes[::3]),
                map(moved, codes[1::3]),
                [*map(moved, starts)],
            )
        run = _rotations if width <= MOST_MASK_BITS else _rotations.in_python
        (self._of_x, self._of_z), span, turning, self.signs, merged = run(
            codes, starts, width, keep_phase, WINDOW
        )
        self.steps_angles = [steps[position].angle for position in turning]
        self._span, (self.flips, self.selects, self.homes, work) = Echelon(*span), merged
        self.bits = len(self._span.basis)
        self.count = len(self.flips) if self.bits <= MOST_MASK_BITS else len(turning)
        self.work: float = work + (4 + self.count - len(self.flips)) * 2.0 ** min(self.bits, 900)

    def turns(self) -> tuple[list[Angle], list[int]]:
        """The angle and the sign of each."""
        angles, signs = list[Angle](), list[int]()
        for angle, sign, home in zip(
            self.steps_angles, self.signs.tolist(), self.homes.tolist(), strict=True
        ):
            if home == len(angles):
                angles.append(angle)
                signs.append(sign)
            else:
                angles[home] = apply("add" if sign == signs[home] else "subtract", angles[home], angle)
        return angles, signs

    def left_in_runs(self) -> np.ndarray:
        """For each, how many of its fused run are left from it on; 0 if it is in none."""
        return np.zeros(len(self.flips), np.int64)

    def measured(self, x: int, z: int) -> Axis | None:
        """A Pauli string at the end of the circuit; None if it leads out of the state, so that it reads 0."""
        within = (1 << len(self._of_x)) - 1  # the other qubits are still |0>
        own_x, own_z = (x & within, z & within) if self._places is None else map(self._moved, (x, z))
        image_x, image_z, power = image(self._of_x, self._of_z, own_x, own_z)
        outside, flip = reduced(self._span, image_x)
        if outside or own_x.bit_count() < x.bit_count():
            return None
        return _axis(flip, parities(image_z, self._span.basis), power)

    def _moved(self, mask: int) -> int:
        places = self._places or {}
        return mask_of(places[q] for q in members(mask) if q in places)


@either
def _axis(flip: int, select: int, power: int) -> Axis:
    """For i**power times a Pauli string on the index. i itself is X Z on bit 0."""
    return Axis(flip << 1 | power & 1, select << 1 | power & 1, -1 if power & 2 else 1)


@Tiered
def _rotations(
    codes: Sequence[int], starts: Sequence[int], width: int, keep_phase: bool, window: int
) -> tuple[tuple[list[Triple], ...], tuple[list[int], ...], list[int], np.ndarray, Merged]:
    """The frame after the `coded` steps, and the span of the flips. The steps that turn, their signs, and `_merged`."""
    of_x, of_z = [(1 << q, 0, 0) for q in range(width)], [(0, 1 << q, 0) for q in range(width)]
    paulis = []
    span, turning = new_echelon(), filled(0, 0)
    for start in starts:
        included(span, start)
    for k in range(len(codes) // 3):
        x, z = codes[3 * k], codes[3 * k + 1]
        if not absorbed(of_x, of_z, x, z, codes[3 * k + 2], keep_phase, False):
            x, z, power = image(of_x, of_z, x, z)
            turning.append(k)
            paulis.append((included(span, x), z, power))
    count = len(paulis) * (len(span.basis) <= MOST_MASK_BITS)
    flips, selects, signs = filled(count, 0), filled(count, 0), filled(count, 0)
    for k in range(count):
        flip, z, power = paulis[k]
        flips[k], selects[k], signs[k] = _axis(flip, parities(z, span.basis), power - 1)
    merged = _merged(flips, selects, len(starts), window)
    return (of_x, of_z), (span.basis, span.rows, span.coordinates), turning, words(signs), merged


@either
def clash(flip: int, select: int, other_flip: int, other_select: int) -> bool:
    """Whether rotations about two axes must keep their order."""
    return bit_count(flip & other_select ^ select & other_flip) & 1 != 0


@either
def _merged(turn_flips: list[int], turn_selects: list[int], start_bits: int, window: int) -> Merged:
    """Turns about one axis become one rotation where nothing between them is in the way. Each has its `home`."""
    flips, selects, homes = filled(0, 0), filled(0, 0), filled(len(turn_flips), 0)
    for k in range(len(turn_flips)):
        flip, select, homes[k] = turn_flips[k], turn_selects[k], len(flips)
        for j in range(len(flips) - 1, max(len(flips) - window, 0) - 1, -1):
            if flips[j] == flip and selects[j] == select:
                homes[k] = j
            if homes[k] == j or clash(flip, select, flips[j], selects[j]):
                break
        if homes[k] == len(flips):
            flips.append(flip)
            selects.append(select)
    return words(flips), words(selects), words(homes), _work(flips, selects, start_bits, window)


@either
def _work(flips: list[int], selects: list[int], start_bits: int, window: int) -> float:
    """Each rotation runs on the least state that it, and those that it must follow, need."""
    total, least, most = 0.0, start_bits, start_bits
    sizes = filled(len(flips), 0)  # negative for one that is folded into the product that brings its bit in
    for k in range(len(flips)):
        if k % window == 0:
            least = most
        flip, select, after = flips[k] >> 1, selects[k] >> 1, 0
        bit = flip if flip else select & -select
        folded = -bit_length(bit)
        for j in range(k - 1, k - 1 - k % window, -1):
            if after == most:
                break
            size = abs(sizes[j]) * (sizes[j] != folded)
            if size > after and clash(flips[k], selects[k], flips[j], selects[j]):
                after = size
        if after or bit_count(bit) != 1 or not bit >> least or select & bit - 1:
            sizes[k] = max(after, least, bit_length(flip), 1)
            total += (1.0 if flip else DIAGONAL_SHARE) * (1 << sizes[k])
        else:
            sizes[k] = folded
        most = max(most, abs(sizes[k]))
    return total

"""Order rotations into passes, diagonal layers and joins, and those into stages that fit the cache."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ketlearn.simulate.statevector.compile.gf2 import Span
from ketlearn.simulate.statevector.compile.program import (
    DIAGONAL,
    JOIN,
    MEASURE,
    MOST_PER_MEASURE,
    MOST_PER_PASS,
    PASS,
)
from ketlearn.simulate.statevector.compile.rotations import Axis, Rotation, Rotations

LOOK_AHEAD = 48  # ready rotations that are tried for one pass


class Geometry(NamedTuple):
    """The index's lowest `lane_bits` lie across lanes. A tile has `tile_bits` of the rest."""

    lane_bits: int
    tile_bits: int
    run_bits: int = 2  # a tile is gathered in runs of at least this many bits, for the memory's sake

    def outer(self, mask: int) -> int:
        """A mask on the real index, without the lanes."""
        return mask >> self.lane_bits + 1 << 1 | mask & 1

    def inner(self, mask: int) -> int:
        return mask >> 1 & (1 << self.lane_bits) - 1


class Scheduled(NamedTuple):
    """One operation, on a state of `bits` bits beyond the lanes: rotations, or for a MEASURE numbered axes."""

    kind: int
    bits: int
    members: list


@dataclass
class Tiling:
    """A stage: tasks whose flips lie in a small span of the `old_bits`, and of the bits that it joins."""

    old_bits: int
    span: Span
    in_place: bool = False
    joined: int = 0
    tasks: list[Scheduled] = field(default_factory=list)


def schedule(rotations: Rotations, measured: Sequence[Axis], layout: Geometry) -> list[Tiling]:
    scheduler = _Scheduler(layout, max(rotations.start_bits - layout.lane_bits, 0), rotations.keep_phase)
    for window in rotations.windows():
        scheduler.place(window)
    scheduler.measure(measured)
    return scheduler.stages


class _Ready:
    """The rotations of a window that could run now. Each of the others watches one that it waits for."""

    def __init__(self, window: Sequence[Rotation]) -> None:
        self.window, self.undone = window, (1 << len(window)) - 1
        self.watchers: dict[int, list[int]] = defaultdict(list)
        self.diagonal: list[int] = []
        self.flipping: list[int] = []
        self._review(range(len(window)))

    def _review(self, positions: Iterable[int]) -> None:
        for k in positions:
            if blockers := self.window[k].after & self.undone:
                self.watchers[blockers.bit_length() - 1].append(k)
            else:
                insort(self.diagonal if self.window[k].axis.flip == 1 else self.flipping, k)

    def take(self, positions: Sequence[int]) -> list[Rotation]:
        for k in positions:
            (self.diagonal if self.window[k].axis.flip == 1 else self.flipping).remove(k)
            self.undone ^= 1 << k
        for k in positions:
            self._review(self.watchers.pop(k, ()))
        return [self.window[k] for k in positions]


class _Scheduler:
    def __init__(self, layout: Geometry, bits: int, keep_phase: bool) -> None:
        self.layout, self.bits, self.keep_phase = layout, bits, keep_phase
        self.stages: list[Tiling] = []
        if bits <= layout.tile_bits:
            self.stages.append(Tiling(bits, Span(1 << j for j in range(bits)), in_place=True))
        else:
            self._open_stage()

    def place(self, window: Sequence[Rotation]) -> None:
        """Do all that the state so far allows before doubling it, and put off phases so that they merge."""
        ready = _Ready(window)
        while ready.undone:
            if phases := [] if self.keep_phase else self._global_phases(ready):
                ready.take(phases)
                continue
            chosen = self._fill_pass(ready, ready.flipping)
            if len(ready.diagonal) >= 2 and not chosen:
                self._add(DIAGONAL, ready.take(list(ready.diagonal)))
            elif chosen or ready.diagonal:
                if len(ready.diagonal) < 3:
                    chosen = self._fill_pass(ready, chosen + ready.diagonal)
                self._add(PASS, ready.take(chosen))
            elif any(self._reached(window[k].axis.flip) for k in ready.flipping) or not self._has_room():
                self._open_stage()
            else:
                self._join(ready)

    def measure(self, axes: Sequence[Axis]) -> None:
        groups: dict[int, list[tuple[int, Axis]]] = defaultdict(list)
        for number, axis in enumerate(axes):
            groups[axis.flip].append((number, axis))
        while groups:
            for flip in list(groups):
                if self._fits(flip, extend=True):
                    group = groups.pop(flip)
                    for first in range(0, len(group), MOST_PER_MEASURE):
                        self._add(MEASURE, group[first : first + MOST_PER_MEASURE])
            if groups:
                self._open_stage()

    def _global_phases(self, ready: _Ready) -> list[int]:
        present = (2 << self.layout.lane_bits + self.bits) - 2
        return [k for k in ready.diagonal[-LOOK_AHEAD:] if not ready.window[k].axis.select & present]

    def _fill_pass(self, ready: _Ready, candidates: Sequence[int]) -> list[int]:
        """Rotations with independent flips: first those that the tile holds, then those it can be grown for."""
        chosen: list[int] = []
        orbit = [0]
        for extend in (False,) if self.stages[-1].in_place else (False, True):
            within_reach = (k for k in candidates if self._reached(ready.window[k].axis.flip))
            for k in islice(within_reach, LOOK_AHEAD):
                flip = ready.window[k].axis.flip
                outer = self.layout.outer(flip)
                if not outer and not chosen:
                    return [k]  # a flip within lanes alone needs a pass of its own
                if outer not in orbit and self._fits(flip, extend):
                    chosen.append(k)
                    if len(chosen) == MOST_PER_PASS:
                        return chosen
                    orbit += [outer ^ other for other in orbit]
        return chosen

    def _reached(self, flip: int) -> bool:
        return not flip >> 1 + self.layout.lane_bits + self.bits

    def _fits(self, flip: int, extend: bool) -> bool:
        stage = self.stages[-1]
        old = flip >> 1 + self.layout.lane_bits & (1 << stage.old_bits) - 1
        if stage.in_place or old in stage.span:
            return True
        if extend and self._has_room():
            stage.span.add(old)
            return True
        return False

    def _has_room(self) -> bool:
        return len(self.stages[-1].span) + self.stages[-1].joined < self.layout.tile_bits

    def _join(self, ready: _Ready) -> None:
        """Double the state, folding in the rotations that act on the new bit alone."""
        alone, rotations = 2 << self.layout.lane_bits + self.bits, []

        def is_alone(k: int) -> bool:
            flip, select, _ = ready.window[k].axis
            return bool((flip | select) & alone) and not flip & ~(alone | 1) and not select & (alone - 2)

        while found := list(filter(is_alone, ready.flipping + ready.diagonal)):
            rotations += ready.take(found)
        self._add(JOIN, rotations)
        self.bits += 1
        self.stages[-1].joined += 1

    def _open_stage(self) -> None:
        run_bits = min(self.layout.run_bits, self.layout.tile_bits - 1)
        self.stages.append(Tiling(self.bits, Span(1 << j for j in range(run_bits))))

    def _add(self, kind: int, members: list) -> None:
        self.stages[-1].tasks.append(Scheduled(kind, self.bits, members))

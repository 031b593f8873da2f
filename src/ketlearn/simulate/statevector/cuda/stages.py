"""A program's stages as launches of the kernels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ketlearn.circuit.steps import members as bits_of
from ketlearn.simulate.statevector.compile.gf2 import parities
from ketlearn.simulate.statevector.compile.program import JOIN, ON_START, Program
from ketlearn.simulate.statevector.cuda.device import current, upload
from ketlearn.simulate.statevector.cuda.linear import images_of
from ketlearn.simulate.statevector.cuda.members import HELD_BITS, WARP, Placement, ThreadBlock, TileTerm
from ketlearn.simulate.statevector.cuda.passes import run_backwards, run_forwards

MOST_TILED_MEMBERS = 128  # in one launch: their sums then take at most 2 bytes for each amplitude
# A thread's registers forwards and backwards, by the bytes of a real number: the fewer, the more blocks run at once.
REGISTERS = {4: (80, 128), 8: (128, 255)}


class _Stage(NamedTuple):
    first: int  # its turns, then its measured strings
    middle: int
    stop: int
    size_in: int  # of a row's state
    size_out: int
    tile_bits: int  # of a tile's number
    block: ThreadBlock
    addresses: list[Tensor]
    regroups: Tensor

    @property
    def parts(self) -> int:
        """The sums that one row leaves for each member."""
        return max((1 << self.block.lane_bits) // WARP, 1) << self.tile_bits

    @property
    def changes(self) -> bool:
        return self.first < self.middle or self.size_in < self.size_out


class Stages:
    """The members are numbered as they run, so all turns come first; `slots` has each one's slot."""

    def __init__(self, program: Program, bits: int, device: torch.device) -> None:
        self.bits, self.device, self.n_turns = bits, device, len(program.slots)
        self.stages: list[_Stage] = []
        placements = [placement for stage in program.stages for placement in self._add(program, stage)]
        words = np.concatenate([each.words() for each in placements])
        flips = [flip for each in placements for flip in each.flips]
        self.tables = upload(words, device), upload(flips, device, np.int32)
        terms = [term for each in placements for term in each.terms]
        self.slots = np.array([term.slot for term in terms], np.int64)
        self.depends = np.array([term.depends for term in terms[: self.n_turns]], np.int64)
        self.row_bytes = 8 * max((each.stop - each.first) * each.parts for each in self.stages)

    def _add(self, program: Program, stage: np.void) -> Iterator[Placement]:
        """Add the launches of one of the program's stages."""
        bits, tiles = int(stage["bits_out"]), [1 << j for j in bits_of(int(stage["tiles"]))]
        size_in, size_out = 1 << int(stage["bits_in"]) + len(tiles), 1 << bits + len(tiles)
        # A tile too small for a thread is padded with amplitudes that lie past the state.
        images = images_of(program.walks, stage["addresses"], bits)
        images += [2 * size_out << j for j in range(HELD_BITS - bits)]
        terms, block = list(_terms(program, stage, tiles)), ThreadBlock.of_tile(bits)
        most = MOST_TILED_MEMBERS if tiles else len(terms) + 1
        for start in range(0, max(len(terms), 1), most):
            own, first = terms[start : start + most], self.stages[-1].stop if self.stages else 0
            n_turns = min(max(self.n_turns - first, 0), len(own))
            placement = Placement(own[:n_turns], own[n_turns:], block)
            addresses = [upload(each >> 1, self.device) for each in placement.addresses(images, tiles)]
            span = first, first + n_turns, first + len(own)
            sizes = size_out if start else size_in, size_out
            regroups = upload(placement.regroups(), self.device)
            self.stages.append(_Stage(*span, *sizes, len(tiles), block, addresses, regroups))
            yield placement

    def forwards(self, state: Tensor, phases: Tensor) -> Tensor:
        """Take `(rows, amplitudes)` from their start to the end. Returns the `(strings, rows)` measured.

        `phases` is `(rows, turns)`: each one's cosine, plus i times its sine.
        """
        sums = state.new_empty((len(self.slots) - self.n_turns, len(state)), dtype=torch.float64)
        arrays = [torch.view_as_real(each) for each in (state, phases)]
        with current(self.device):
            for stage in self.stages:
                own = sums[max(stage.middle - self.n_turns, 0) : max(stage.stop - self.n_turns, 0)]
                written = stage.size_out * stage.changes
                self._launch(run_forwards, stage, arrays, own, 0, stage.size_in, written)
        return sums

    def backwards(
        self, state: Tensor, costate: Tensor, phases: Tensor, shares: Tensor | None, wrt: int
    ) -> Tensor:
        """Undo the program on both arrays as far as `wrt` needs. Returns `(turns, rows)` gradients.

        With the measured strings' `shares`, the costate is made from them, and need not be set.
        """
        sums = state.new_zeros((self.n_turns, len(state)), dtype=torch.float64)
        earliest = -1 if wrt & ON_START else int(np.argmax(np.append(self.depends, wrt) & wrt != 0))
        arrays = [*map(torch.view_as_real, (state, costate, phases)), sums if shares is None else shares]
        with current(self.device):
            for stage in reversed(self.stages):
                goes_on, is_set = earliest < stage.first, shares is None or stage is not self.stages[-1]
                moved = stage.size_out, stage.size_in * (goes_on and stage.changes)
                co_moved = stage.size_out * is_set, stage.size_in * goes_on
                needed, way_back = stage._replace(first=max(stage.first, earliest)), len(stage.regroups) // 2
                own = sums[needed.first : stage.middle]
                self._launch(run_backwards, needed, arrays, own, way_back, *moved, *co_moved)
                if not goes_on:
                    break
        return sums

    def _launch(self, kernel: Any, stage: _Stage, arrays: list[Tensor], sums: Tensor, *rest: int) -> None:
        """Each warp keeps its own part of the `(members, rows)` sums, and those are added afterwards."""
        rows, apart, (lane_bits, threads) = sums.shape[1], stage.parts > 1 and len(sums), stage.block
        parts = sums.new_empty((*sums.shape, stage.parts)) if apart else sums
        tables = *stage.addresses, *self.tables, stage.regroups
        numbers = rows, self.bits, stage.tile_bits, self.n_turns, stage.first, stage.middle, stage.stop
        options = {"LANE_BITS": lane_bits, "THREADS": threads, "num_warps": threads // WARP, "num_stages": 1}
        blocks = -(-(rows << stage.tile_bits + lane_bits) // threads)
        registers = REGISTERS[arrays[0].element_size()][kernel is run_backwards]
        kernel[(blocks,)](*arrays, *tables, parts, *numbers, *rest, **options, maxnreg=registers)
        if apart:
            torch.sum(parts, 2, out=sums)


def _terms(program: Program, stage: np.void, tiles: list[int]) -> Iterator[TileTerm]:
    for op in program.operations[stage["first"] : stage["stop"]]:
        own = program.members[op["first"] : op["stop"]][["slot", "flip", "select", "tile_select"]]
        # A join's masks count from its new bit. As plain turns, they act on a tile padded with zeros.
        shift = int(op["bits"]) if op["kind"] == JOIN else 0
        for slot, *masks, outer in own.tolist():
            flip, select = ((mask & ~1) << shift | mask & 1 for mask in masks)
            yield TileTerm(slot, flip, select, parities(outer, tiles), int(op["depends"]))

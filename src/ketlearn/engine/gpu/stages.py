"""A program's stages as launches of the kernels."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ketlearn.circuit.steps import members as bits_of
from ketlearn.engine.gf2 import parities
from ketlearn.engine.gpu.device import current, upload
from ketlearn.engine.gpu.kernels import run_backwards, run_forwards
from ketlearn.engine.gpu.linear import images_of, spanned
from ketlearn.engine.kernels.program import JOIN, MEASURE, ON_START, Program

LEAST_BLOCK = 256  # amplitudes; smaller tiles share a block


def block_shape(bits: int) -> dict[str, int]:
    """The launch options for tiles of this many bits: four or eight amplitudes a thread."""
    block = max(1 << bits, LEAST_BLOCK)
    warps = max(min(block // 128, 8), block // 256)
    return {"GROUP": block >> bits, "SIZE": 1 << bits, "num_warps": warps, "num_stages": 1}


class _Stage(NamedTuple):
    first: int  # its turns, then its measured strings
    middle: int
    stop: int
    size_in: int
    size_out: int
    tile_bits: int  # of a tile's number
    addresses: Tensor
    options: dict[str, int]


class Stages:
    """The members are numbered as they run, so all turns come first; `slots` has each one's slot."""

    def __init__(self, program: Program, bits: int, device: torch.device) -> None:
        self.bits, self.device = bits, device
        self.stages: list[_Stage] = []
        table: list[tuple[int, ...]] = []
        for stage in program.stages:
            first, tiles, n_measured = len(table), [1 << j for j in bits_of(int(stage["tiles"]))], 0
            for op in program.operations[stage["first"] : stage["stop"]]:
                own = program.members[op["first"] : op["stop"]][["slot", "flip", "select", "tile_select"]]
                # A join's masks count from its new bit. As plain turns, they act on a tile padded with zeros.
                shift = int(op["bits"]) if op["kind"] == JOIN else 0
                for slot, *masks, outer in own.tolist():
                    flip, select = ((mask & ~1) << shift | mask & 1 for mask in masks)
                    table.append((slot, flip, select, parities(outer, tiles), int(op["depends"])))
                n_measured += len(own) if op["kind"] == MEASURE else 0
            bits_in, bits_out = int(stage["bits_in"]), int(stage["bits_out"])
            within = spanned(images_of(program.walks, stage["addresses"], bits_out))
            addresses = upload(np.concatenate([within, np.array(tiles, np.int64)]) >> 1, device)
            span = first, len(table) - n_measured, len(table)
            sizes = 1 << bits_in, 1 << bits_out, len(tiles)
            self.stages.append(_Stage(*span, *sizes, addresses, block_shape(bits_out)))
        columns = np.array(table, np.int64).reshape(-1, 5)
        self.slots = columns[:, 0]
        self.members = upload(np.column_stack([columns[:, 1:], *_runs(columns[:, 1] == 1)]), device, np.int32)
        self.n_turns = len(program.slots)
        self.depends = columns[: self.n_turns, 4]
        self.row_bytes = 8 * max((each.stop - each.first) << each.tile_bits for each in self.stages)

    def forwards(self, state: Tensor, turns: tuple[Tensor, Tensor]) -> Tensor:
        """Take `(rows, amplitudes)` from their start to the end. Returns the `(strings, rows)` measured."""
        sums = state.new_empty((len(self.slots) - self.n_turns, len(state)), dtype=torch.float64)
        with current(self.device):
            for stage in self.stages:
                arrays = torch.view_as_real(state), stage.addresses, self.members, *turns
                own = sums[max(stage.middle - self.n_turns, 0) : max(stage.stop - self.n_turns, 0)]
                written = stage.size_out if _changes(stage) else 0
                self._launch(run_forwards, stage, arrays, own, stage.first, stage.size_in, written)
        return sums

    def backwards(
        self, state: Tensor, costate: Tensor, turns: tuple[Tensor, Tensor], shares: Tensor | None, wrt: int
    ) -> Tensor:
        """Undo the program on both arrays as far as `wrt` needs. Returns `(turns, rows)` gradients.

        With the measured strings' `shares`, the costate is made from them, and need not be set.
        """
        sums = state.new_zeros((self.n_turns, len(state)), dtype=torch.float64)
        earliest = -1 if wrt & ON_START else int(np.argmax(np.append(self.depends, wrt) & wrt != 0))
        both = torch.view_as_real(state), torch.view_as_real(costate)
        with current(self.device):
            for stage in reversed(self.stages):
                first, goes_on = max(stage.first, earliest), earliest < stage.first
                arrays = *both, stage.addresses, self.members, *turns, sums if shares is None else shares
                read = 0 if shares is not None and stage is self.stages[-1] else stage.size_out
                written = stage.size_in * (goes_on and _changes(stage)), stage.size_in * goes_on
                self._launch(
                    run_backwards, stage, arrays, sums[first : stage.middle], first, read, *written, wrt
                )
                if not goes_on:
                    break
        return sums

    def _launch(
        self, kernel: Any, stage: _Stage, arrays: tuple[Tensor, ...], sums: Tensor, first: int, *rest: int
    ) -> None:
        """Each tile keeps its own part of the `(members, rows)` sums, and those are added afterwards."""
        rows, apart = sums.shape[1], stage.tile_bits and len(sums)
        parts = sums.new_empty((*sums.shape, 1 << stage.tile_bits)) if apart else sums
        blocks = -(-(rows << stage.tile_bits) // stage.options["GROUP"])
        numbers = rows, self.bits, stage.tile_bits, self.n_turns, first, stage.middle, stage.stop
        kernel[(blocks,)](*arrays, parts, *numbers, *rest, **stage.options)
        if apart:
            torch.sum(parts, 2, out=sums)


def _changes(stage: _Stage) -> bool:
    return stage.first < stage.middle or stage.size_in < stage.size_out


def _runs(diagonal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each member's run of diagonal turns begins and stops. Any other member is a run by itself."""
    run = np.cumsum(~(diagonal & np.roll(diagonal, 1)))
    return np.searchsorted(run, run), np.searchsorted(run, run, "right")

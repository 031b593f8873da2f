"""Run a stage: gather each tile into the cache, apply its operations, and put it back."""

from typing import Any

import numpy as np

from ketlearn.runtime.jit import inlined
from ketlearn.runtime.lanes import Vector, any_below, load, lowest_bit, prefetch, splat, store, width
from ketlearn.simulate.statevector.compile.program import (
    DIAGONAL,
    EXPECTATIONS,
    JOIN,
    MATRIX,
    MEASURE,
    ON_START,
    PASS,
    PRODUCT,
    Program,
    Space,
)
from ketlearn.simulate.statevector.cpu.diagonals import run_diagonal
from ketlearn.simulate.statevector.cpu.joins import run_join
from ketlearn.simulate.statevector.cpu.links import run_matrix, run_product
from ketlearn.simulate.statevector.cpu.measures import run_measure
from ketlearn.simulate.statevector.cpu.passes import run_pass

# Stored values are the true ones over `scale`. Past these they are multiplied out, long before they overflow.
_LEAST_DOUBLE_SCALE, _LEAST_SINGLE_SCALE = 2.0**-200, 2.0**-16
_AHEAD = 16  # amplitudes


@inlined(_nrt=False)
def rescale(target: np.ndarray, source: np.ndarray, vectors: int, scale: Vector) -> None:
    for i in range(vectors):
        store(target, i, load(source, i) * scale)


@inlined(_nrt=False)
def _move_tile(
    tile: np.ndarray,
    state: np.ndarray,
    steps: np.ndarray,
    address: int,
    bits: int,
    scale: Vector,
    gather: bool,
) -> None:
    """Gather a tile, or put it back times `scale`. No hardware prefetcher can guess these addresses."""
    size, later = 1 << bits, address
    for i in range(min(_AHEAD, size - 1)):
        later ^= steps[lowest_bit(i + 1)]
    for i in range(size):
        prefetch(state, later)
        prefetch(state, later + 1)
        if gather:
            store(tile, 2 * i, load(state, address))
            store(tile, 2 * i + 1, load(state, address + 1))
        else:
            store(state, address, load(tile, 2 * i) * scale)
            store(state, address + 1, load(tile, 2 * i + 1) * scale)
        address ^= steps[lowest_bit(i + 1)]
        later ^= steps[lowest_bit(min(i + 1 + _AHEAD, size))]


@inlined(_nrt=False)
def _first_address(tile: int, mask: int) -> int:
    address = 0
    while tile:
        address |= (mask & -mask) * (tile & 1)
        mask, tile = mask & (mask - 1), tile >> 1
    return address


@inlined(_nrt=False)
def run_stage(
    program: Program,
    space: Space,
    number: int,
    first_tile: int,
    stop_tile: int,
    wrt: int,
    earliest: int,
    cache: int,
    needed_later: bool,
) -> None:
    """Run forwards or, if `wrt` is not 0, backwards as far as operation `earliest`.

    A last state that is only measured is put back if it is `needed_later`, for a gradient.
    """
    stage, back, one = program.stages[number], wrt != 0, splat(space.state, 1)
    steps, tiled = program.walks[stage.addresses :], stage.tiles != 0
    whole, cowhole = (
        space.state[stage.offset * width(space.state) :],
        space.costate[stage.offset * width(space.state) :],
    )
    state, costate = (space.tile, space.cotile) if tiled else (whole, cowhole)
    bits_in, bits_out = (stage.bits_out, stage.bits_in) if back else (stage.bits_in, stage.bits_out)
    first = max(stage.first, earliest) if back else stage.first
    least_scale = _LEAST_DOUBLE_SCALE if state.itemsize == 8 else _LEAST_SINGLE_SCALE
    blank = back and program.readout == EXPECTATIONS and stage.closes != 0
    changes = stage.first < stage.stop and program.operations[stage.first].kind != MEASURE
    unread = stage.closes != 0 and program.readout == EXPECTATIONS and not needed_later
    spent = (earliest >= stage.first or (stage.opens != 0 and not wrt & ON_START)) if back else unread
    for tile in range(first_tile, stop_tile):
        base, scale = _first_address(tile, stage.tiles), one
        if tiled:
            for k in range(1 + (back and not blank)):
                _move_tile(costate if k else state, cowhole if k else whole, steps, base, bits_in, one, True)
        for i in range((2 << bits_in) * blank):
            store(costate, i, splat(costate, 0))
        for count in range(stage.stop - first):
            op: Any = program.operations[stage.stop - 1 - count if back else first + count]
            wanted = op.depends & wrt != 0
            if op.kind == PASS:
                scale = run_pass(program, space, op, state, costate, base, scale, back, wanted)
                if any_below(scale, least_scale):
                    for k in range(1 + back):
                        rescale(costate if k else state, costate if k else state, 2 << op.bits, scale)
                    scale = one
            elif op.kind == DIAGONAL:
                run_diagonal(program, space, op, state, costate, base, scale, back, wanted, cache)
            elif op.kind == JOIN:
                run_join(program, space, op, state, costate, scale, back)
            elif op.kind == MATRIX:
                run_matrix(program, space, op, back)
            elif op.kind == PRODUCT:
                run_product(program, space, op, back)
            else:
                run_measure(program, space, op, state, costate, base, scale, back)
        if spent:
            continue
        for k in range(0 if changes else 1, 1 + back):
            source, target = (costate, cowhole) if k else (state, whole)
            if tiled:
                _move_tile(source, target, steps, base, bits_out, scale, False)
            else:
                rescale(target, source, 2 << bits_out, scale)

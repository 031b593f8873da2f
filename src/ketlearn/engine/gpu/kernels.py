"""The Triton kernels: one stage of a program, forwards or backwards.

A unit is one tile of one row's state. A block loads `GROUP` units of `SIZE` amplitudes into registers, takes
them through every turn of the stage, and stores them. Units share no address, and no block reads what it or
another block wrote, so there are no atomics and results do not depend on the order of blocks.

`members` has four numbers for each turn, then for each measured string: the flip and select within a tile (as
in `engine.kernels.program`), the select on the tile's number, and what the angle depends on.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# Triton would otherwise compile again whenever one of these is 1 or a multiple of 16.
_NUMBERS = ("rows", "state_bits", "tile_bits", "n_turns", "first", "middle", "stop", "read", "written")


@triton.jit
def _units(rows, tile_bits, GROUP: tl.constexpr):
    """The block's units, their rows and tiles, and which of them exist. Those that do not read row 0."""
    unit = tl.program_id(0).to(tl.int64) * GROUP + tl.arange(0, GROUP)[:, None]
    row = unit >> tile_bits
    live = row < rows
    return unit, tl.where(live, row, 0), (unit - (row << tile_bits)).to(tl.int32), live


@triton.jit
def _places(addresses, row, tile, state_bits, tile_bits, SIZE: tl.constexpr):
    """64-bit offsets of the real and imaginary parts. `addresses` has a tile's, then those of its bits."""
    base = row << state_bits
    for j in range(tile_bits):
        base ^= tl.where(((tile >> j) & 1) != 0, tl.load(addresses + SIZE + j), 0)
    amplitude = base ^ tl.load(addresses + tl.arange(0, SIZE)[None, :])
    return 2 * amplitude[:, :, None] + tl.arange(0, 2)[None, None, :]


@triton.jit
def _load(state, places, live, count, SIZE: tl.constexpr):
    """The first `count` amplitudes of each unit. The others belong to qubits that are still |0>."""
    wanted = live & (tl.arange(0, SIZE)[None, :] < count)
    return tl.split(tl.load(state + places, mask=wanted[:, :, None], other=0.0))


@triton.jit
def _store(state, places, live, count, re, im, SIZE: tl.constexpr):
    wanted = live & (tl.arange(0, SIZE)[None, :] < count)
    tl.store(state + places, tl.join(re, im), mask=wanted[:, :, None])


@triton.jit
def _member(members, k, tile, SIZE: tl.constexpr):
    """A member's flip, and where its select is odd on the real parts."""
    select, tile_select = tl.load(members + 4 * k + 1), tl.load(members + 4 * k + 2)
    bits = (tl.arange(0, SIZE)[None, :] & (select >> 1)) ^ (tile & tile_select)
    if _INTERPRETED:  # the interpreter has no libdevice
        for shift in tl.static_range(5):
            bits ^= bits >> (16 >> shift)
    else:
        bits = libdevice.popc(bits)
    return tl.load(members + 4 * k), (bits & 1) != 0


@triton.jit
def _flipped(re, im, flip, GROUP: tl.constexpr, SIZE: tl.constexpr):
    """Each number's partner, with the sign that the select has on imaginary parts."""
    if flip > 1:
        # Gathering from one flat axis goes through shared memory; from an axis of a matrix, Triton would
        # move each unit into one warp, at a number of shuffles that grows with the square of its size.
        partner = tl.arange(0, GROUP * SIZE) ^ (flip >> 1)
        re = tl.reshape(tl.gather(tl.reshape(re, (GROUP * SIZE,)), partner, 0), (GROUP, SIZE))
        im = tl.reshape(tl.gather(tl.reshape(im, (GROUP * SIZE,)), partner, 0), (GROUP, SIZE))
    if (flip & 1) != 0:
        re, im = im, -re
    return re, im


@triton.jit(do_not_specialize=_NUMBERS, do_not_specialize_on_alignment=("sums",))
def run_forwards(
    state, addresses, members, cosines, sines, sums,
    rows, state_bits, tile_bits, n_turns, first, middle, stop, read, written,
    GROUP: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    """Apply members `first` to `middle`, and measure the rest up to `stop` into `sums[member, unit]`."""
    unit, row, tile, live = _units(rows, tile_bits, GROUP)
    re, im = _load(state, _places(addresses, row, tile, state_bits, tile_bits, SIZE), live, read, SIZE)
    for k in range(first, middle):
        flip, odd = _member(members, k, tile, SIZE)
        cosine, sine = tl.load(cosines + row * n_turns + k), tl.load(sines + row * n_turns + k)
        sine_here = tl.where(odd, -sine, sine)
        other_re, other_im = _flipped(re, im, flip, GROUP, SIZE)
        re, im = cosine * re - sine_here * other_re, cosine * im - sine_here * other_im
    tl.debug_barrier()  # every thread has loaded before any stores
    _store(state, _places(addresses, row, tile, state_bits, tile_bits, SIZE), live, written, re, im, SIZE)
    for k in range(middle, stop):
        flip, odd = _member(members, k, tile, SIZE)
        other_re, other_im = _flipped(re, im, flip, GROUP, SIZE)
        product = re * other_re + im * other_im
        total = tl.sum(tl.where(odd, -product, product), 1, keep_dims=True)
        tl.store(sums + (k - middle) * (rows.to(tl.int64) << tile_bits) + unit, total, mask=live)


@triton.jit(
    do_not_specialize=(*_NUMBERS, "co_written", "wrt"), do_not_specialize_on_alignment=("sums",)
)  # fmt: skip
def run_backwards(
    state, costate, addresses, members, cosines, sines, shares, sums,
    rows, state_bits, tile_bits, n_turns, first, middle, stop, read, written, co_written, wrt,
    GROUP: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    """Add each measured string's image to the costate, weighted by `shares[string, row]`; then undo the turns
    on both, with the gradient by each angle in `sums[turn, unit]`. `read` counts the costate's amplitudes.
    """
    unit, row, tile, live = _units(rows, tile_bits, GROUP)
    places = _places(addresses, row, tile, state_bits, tile_bits, SIZE)
    re, im = _load(state, places, live, SIZE, SIZE)
    co_re, co_im = _load(costate, places, live, read, SIZE)
    for k in range(middle, stop):
        flip, odd = _member(members, k, tile, SIZE)
        share = tl.load(shares + (k - n_turns) * rows.to(tl.int64) + row).to(re.dtype)
        share_here = tl.where(odd, -share, share)
        other_re, other_im = _flipped(re, im, flip, GROUP, SIZE)
        co_re, co_im = co_re + share_here * other_re, co_im + share_here * other_im
    for done in range(middle - first):
        turn = middle - 1 - done
        flip, odd = _member(members, turn, tile, SIZE)
        cosine, sine = tl.load(cosines + row * n_turns + turn), tl.load(sines + row * n_turns + turn)
        sine_here = tl.where(odd, -sine, sine)
        other_re, other_im = _flipped(re, im, flip, GROUP, SIZE)
        total = tl.zeros((GROUP, 1), re.dtype)
        if (tl.load(members + 4 * turn + 3) & wrt) != 0:
            product = co_re * other_re + co_im * other_im
            total = tl.sum(tl.where(odd, product, -product), 1, keep_dims=True)
        tl.store(sums + (turn - first) * (rows.to(tl.int64) << tile_bits) + unit, total, mask=live)
        re, im = cosine * re + sine_here * other_re, cosine * im + sine_here * other_im
        other_re, other_im = _flipped(co_re, co_im, flip, GROUP, SIZE)
        co_re, co_im = cosine * co_re + sine_here * other_re, cosine * co_im + sine_here * other_im
    tl.debug_barrier()  # every thread has loaded before any stores
    places = _places(addresses, row, tile, state_bits, tile_bits, SIZE)
    _store(state, places, live, written, re, im, SIZE)
    _store(costate, places, live, co_written, co_re, co_im, SIZE)

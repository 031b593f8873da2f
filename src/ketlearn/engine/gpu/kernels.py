"""The Triton kernels: one stage of a program, forwards or backwards.

A unit is one tile of one row's state. A block loads `GROUP` units of `SIZE` amplitudes into registers, takes
them through every turn of the stage, and stores them. Units share no address, and no block reads what it or
another block wrote, so there are no atomics and results do not depend on the order of blocks.

`members` has a row for each turn, then for each measured string: the flip and select within a tile (as in
`engine.kernels.program`), the select on the tile's number, what the angle depends on, and for a diagonal turn
the run of such turns that it is in. A run's phases are multiplied together and applied once.
"""

# Triton reads annotations as the types of a kernel's arguments.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl
from triton.language.extra import libdevice

_FLIP, _SELECT, _TILE_SELECT, _DEPENDS, _RUN_FIRST, _RUN_STOP, _WIDTH = map(tl.constexpr, range(7))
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
def _odd(member, tile, SIZE: tl.constexpr):
    """Where a member's select is odd on the real parts."""
    select, tile_select = tl.load(member + _SELECT), tl.load(member + _TILE_SELECT)
    bits = (tl.arange(0, SIZE)[None, :] & (select >> 1)) ^ (tile & tile_select)
    if _INTERPRETED:  # the interpreter has no libdevice
        for shift in tl.static_range(5):
            bits ^= bits >> (16 >> shift)
    else:
        bits = libdevice.popc(bits)
    return (bits & 1) != 0


@triton.jit
def _flipped(re, im, flip, GROUP: tl.constexpr, SIZE: tl.constexpr):
    """Each number's partner, with the sign that the select has on imaginary parts."""
    # Gathering from one flat axis goes through shared memory. From an axis of a matrix, Triton would move
    # each unit into one warp, at a number of shuffles that grows with the square of its size.
    partner = tl.arange(0, GROUP * SIZE) ^ (flip >> 1)
    re = tl.reshape(tl.gather(tl.reshape(re, (GROUP * SIZE,)), partner, 0), (GROUP, SIZE))
    im = tl.reshape(tl.gather(tl.reshape(im, (GROUP * SIZE,)), partner, 0), (GROUP, SIZE))
    if (flip & 1) != 0:
        re, im = im, -re
    return re, im


@triton.jit
def _store_sum(targets, live, values, odd, wanted):
    """Each unit's sum of the values, negated where `odd`; or zero."""
    total = tl.zeros(targets.shape, values.dtype)
    if wanted:
        total = tl.sum(tl.where(odd, -values, values), 1, keep_dims=True)
    tl.store(targets, total, mask=live)


@triton.jit(do_not_specialize=_NUMBERS, do_not_specialize_on_alignment=("sums",))
def run_forwards(
    state, addresses, members, cosines, sines, sums,
    rows, state_bits, tile_bits, n_turns, first, middle, stop, read, written,
    GROUP: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    """Apply members `first` to `middle`, and measure the rest up to `stop` into `sums[member, unit]`."""
    unit, row, tile, live = _units(rows, tile_bits, GROUP)
    units, own = rows.to(tl.int64) << tile_bits, row * n_turns
    re, im = _load(state, _places(addresses, row, tile, state_bits, tile_bits, SIZE), live, read, SIZE)
    turn = first
    while turn < middle:
        member = members + turn * _WIDTH
        flip, following = tl.load(member + _FLIP), tl.minimum(tl.load(member + _RUN_STOP), middle)
        cosine, sine = tl.load(cosines + own + turn), tl.load(sines + own + turn)
        signed = tl.where(_odd(member, tile, SIZE), -sine, sine)
        if flip == 1:
            real, imag = tl.broadcast_to(cosine, (GROUP, SIZE)), signed
            for k in range(turn + 1, following):
                c, s = tl.load(cosines + own + k), tl.load(sines + own + k)
                here = tl.where(_odd(members + k * _WIDTH, tile, SIZE), -s, s)
                real, imag = real * c - imag * here, imag * c + real * here
            re, im = real * re - imag * im, real * im + imag * re
        else:
            other_re, other_im = _flipped(re, im, flip, GROUP, SIZE)
            re, im = cosine * re - signed * other_re, cosine * im - signed * other_im
        turn = following
    tl.debug_barrier()  # every thread has loaded before any stores
    _store(state, _places(addresses, row, tile, state_bits, tile_bits, SIZE), live, written, re, im, SIZE)
    for k in range(middle, stop):
        string = members + k * _WIDTH
        its_flip, image_re, image_im = tl.load(string + _FLIP), re, im
        if its_flip != 0:
            image_re, image_im = _flipped(re, im, its_flip, GROUP, SIZE)
        overlap = re * image_re + im * image_im
        _store_sum(sums + (k - middle) * units + unit, live, overlap, _odd(string, tile, SIZE), True)


@triton.jit(do_not_specialize=(*_NUMBERS, "co_written", "wrt"), do_not_specialize_on_alignment=("sums",))
def run_backwards(
    state, costate, addresses, members, cosines, sines, shares, sums,
    rows, state_bits, tile_bits, n_turns, first, middle, stop, read, written, co_written, wrt,
    GROUP: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    """Add each measured string's image to the costate, weighted by `shares[string, row]`; then undo the turns
    on both, with the gradient by each angle in `sums[turn, unit]`. `read` counts the costate's amplitudes.
    """
    unit, row, tile, live = _units(rows, tile_bits, GROUP)
    units, own = rows.to(tl.int64) << tile_bits, row * n_turns
    places = _places(addresses, row, tile, state_bits, tile_bits, SIZE)
    re, im = _load(state, places, live, SIZE, SIZE)
    co_re, co_im = _load(costate, places, live, read, SIZE)
    for k in range(middle, stop):
        string = members + k * _WIDTH
        its_flip, image_re, image_im = tl.load(string + _FLIP), re, im
        if its_flip != 0:
            image_re, image_im = _flipped(re, im, its_flip, GROUP, SIZE)
        share = tl.load(shares + (k - n_turns) * rows.to(tl.int64) + row).to(re.dtype)
        weight = tl.where(_odd(string, tile, SIZE), -share, share)
        co_re, co_im = co_re + weight * image_re, co_im + weight * image_im
    turn = middle - 1
    while turn >= first:
        member = members + turn * _WIDTH
        flip, earliest = tl.load(member + _FLIP), tl.maximum(tl.load(member + _RUN_FIRST), first)
        if flip == 1:
            slopes = co_im * re - co_re * im  # no phase changes these
            real, imag = tl.full((GROUP, SIZE), 1, re.dtype), tl.zeros((GROUP, SIZE), re.dtype)
            for j in range(earliest, turn + 1):
                c, s = tl.load(cosines + own + j), tl.load(sines + own + j)
                odd_here = _odd(members + j * _WIDTH, tile, SIZE)
                here = tl.where(odd_here, -s, s)
                real, imag = real * c - imag * here, imag * c + real * here
                needed = (tl.load(members + j * _WIDTH + _DEPENDS) & wrt) != 0
                _store_sum(sums + (j - first) * units + unit, live, slopes, odd_here, needed)
            re, im = real * re + imag * im, real * im - imag * re
            co_re, co_im = real * co_re + imag * co_im, real * co_im - imag * co_re
        else:
            cosine, sine = tl.load(cosines + own + turn), tl.load(sines + own + turn)
            odd, wanted = _odd(member, tile, SIZE), (tl.load(member + _DEPENDS) & wrt) != 0
            signed = tl.where(odd, -sine, sine)
            other_re, other_im = _flipped(re, im, flip, GROUP, SIZE)
            gains = -(co_re * other_re + co_im * other_im)
            _store_sum(sums + (turn - first) * units + unit, live, gains, odd, wanted)
            re, im = cosine * re + signed * other_re, cosine * im + signed * other_im
            other_re, other_im = _flipped(co_re, co_im, flip, GROUP, SIZE)
            co_re, co_im = cosine * co_re + signed * other_re, cosine * co_im + signed * other_im
        turn = earliest - 1
    tl.debug_barrier()  # every thread has loaded before any stores
    places = _places(addresses, row, tile, state_bits, tile_bits, SIZE)
    _store(state, places, live, written, re, im, SIZE)
    _store(costate, places, live, co_written, co_re, co_im, SIZE)

"""The Triton kernels: one stage of a program, forwards or backwards.

A unit is one tile of one row's state. `2**LANE_BITS` threads share it, each with `HELD` amplitudes in registers,
and a block has `THREADS` threads; so amplitudes are `(HELD, THREADS)` and a thread's own values `(1, THREADS)`.
A block loads its units, takes them through every turn of the stage, and stores them. Units share no address, and
no block reads what it or another block wrote, so there are no atomics and the order of blocks does not matter.

`members` describes the tables. A turn's entries are loaded one turn early, to hide the wait for them.
"""

# Triton reads annotations as the types of a kernel's arguments.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl
from triton.language.extra import libdevice

from ketlearn.simulate.statevector.cuda.members import HELD_BITS, IMAGE_BITS, LOW_TILE_BITS, SHIFTS, WARP

_LANE_SELECT, _HELD_SELECT, _KIND, _OPENS, _CLOSES, _REGROUPS, _TILE_SELECT = map(tl.constexpr, SHIFTS)
_HELD_BITS, HELD, _IMAGE_BITS, _LOW_TILE_BITS, _WARP = map(
    tl.constexpr, (HELD_BITS, 1 << HELD_BITS, IMAGE_BITS, LOW_TILE_BITS, WARP)
)
_KINDS, _DIAGONAL = tl.constexpr(2 * HELD_BITS + 2), tl.constexpr(1)
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# Triton would otherwise compile again whenever one of these is 1 or a multiple of 16.
_SIZES = "rows", "state_bits", "tile_bits", "n_turns", "read", "written"
_NUMBERS = (*_SIZES, "first", "middle", "stop", "regroup")


@triton.jit
def _threads(rows, tile_bits, LANE_BITS: tl.constexpr, THREADS: tl.constexpr):
    """Each thread's number, row, tile and lane, and whether its unit exists. Those that do not read row 0."""
    own = tl.arange(0, THREADS)[None, :]
    unit = tl.program_id(0).to(tl.int64) * (THREADS >> LANE_BITS) + (own >> LANE_BITS)
    row, lane = unit >> tile_bits, own & (1 << LANE_BITS) - 1
    tile = (unit - (row << tile_bits)).to(tl.int32)
    return (unit << LANE_BITS) + lane, tl.where(row < rows, row, 0), tile, lane, row < rows


@triton.jit
def _addresses(table, tile, lane, LANE_BITS: tl.constexpr):
    """Each amplitude's 64-bit index in its row, from the four parts of a table of addresses."""
    held = table + (1 << LANE_BITS)
    low, high = tile & 2**_LOW_TILE_BITS - 1, (tile >> _LOW_TILE_BITS) + 2**_LOW_TILE_BITS
    own = tl.load(table + lane) ^ tl.load(held + HELD + low) ^ tl.load(held + HELD + high)
    return own ^ tl.load(held + tl.arange(0, HELD)[:, None])


@triton.jit
def _pairs(numbers, places):
    """Pointers to real and imaginary parts. On a flat axis, neighbouring threads take neighbouring places."""
    return numbers + 2 * tl.ravel(places)[:, None] + tl.arange(0, 2)[None, :]


@triton.jit
def _load(numbers, places, wanted):
    re, im = tl.split(tl.load(_pairs(numbers, places), mask=tl.ravel(wanted)[:, None], other=0.0))
    return tl.reshape(re, places.shape), tl.reshape(im, places.shape)


@triton.jit
def _store(numbers, places, wanted, re, im):
    tl.store(_pairs(numbers, places), tl.join(tl.ravel(re), tl.ravel(im)), mask=tl.ravel(wanted)[:, None])


@triton.jit
def _turn(members, phases, turn, first, stop):
    """A turn's member, and each thread's cosine and sine; nothing is read if `first` to `stop` is empty."""
    # Triton 3.9's interpreter cannot spread a comparison of two scalars into a mask.
    cosine, sine = tl.split(tl.load(phases + 2 * turn, mask=tl.full(phases.shape, first, tl.int32) < stop))
    return tl.load(members + turn, mask=first < stop), cosine, sine


@triton.jit
def _is_set(member, SHIFT: tl.constexpr):
    return member.to(tl.int32) & 2**SHIFT != 0


@triton.jit
def _kind(member):
    return member.to(tl.int32) >> _KIND & 2 ** (_OPENS - _KIND) - 1


@triton.jit
def _gathered(values, sources):
    # Gathering from one flat axis goes through shared memory. From an axis of a matrix, Triton would move
    # each unit into one warp, at a number of shuffles that grows with the square of its size.
    return tl.reshape(tl.gather(tl.ravel(values), tl.ravel(sources), 0), values.shape)


@triton.jit
def _sources(regroups, number, lane, LANE_BITS: tl.constexpr):
    """Where in the block each amplitude comes from, under a linear map given by the images of the bits."""
    EACH: tl.constexpr = 64 // _IMAGE_BITS
    words = regroups + number * ((LANE_BITS + _HELD_BITS + EACH - 1) // EACH)
    of_thread, of_held = tl.arange(0, lane.shape[1])[None, :] ^ lane, tl.zeros((HELD, 1), tl.int32)
    for j in tl.static_range(LANE_BITS + _HELD_BITS):
        image = (tl.load(words + j // EACH) >> j * _IMAGE_BITS % 64).to(tl.int32) & 2**_IMAGE_BITS - 1
        if j < LANE_BITS:
            of_thread ^= ((lane >> j) & 1) * image
        else:
            of_held ^= ((tl.arange(0, HELD)[:, None] >> j - LANE_BITS) & 1) * image
    return of_thread ^ of_held


@triton.jit
def _as_integers(values):
    return values.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)


@triton.jit
def _negated(values, odd):
    """The values, negated where bit 0 of `odd` is set. This leaves the floating-point units free."""
    whole = _as_integers(values)
    return (whole ^ odd.to(whole.dtype) << whole.dtype.primitive_bitwidth - 1).to(values.dtype, bitcast=True)


@triton.jit
def _by_thread(values, member, tile, lane):
    """The values, negated where the member's select is odd on the thread's tile and lane."""
    bits = (lane & member.to(tl.int32)) ^ (tile & (member >> _TILE_SELECT).to(tl.int32))
    if _INTERPRETED:  # the interpreter has no libdevice
        for shift in tl.static_range(5):
            bits ^= bits >> (16 >> shift)
    else:
        bits = libdevice.popc(bits)
    return _negated(values, bits)


@triton.jit
def _by_held(values, member):
    """The values, negated where the member's select is odd on the place among a thread's amplitudes."""
    values, held = tl.broadcast_to(values, (HELD, values.shape[1])), tl.arange(0, HELD)[:, None]
    for j in tl.static_range(_HELD_BITS):
        values = tl.where(
            held >> j & 1 != 0, _negated(values, member.to(tl.int32) >> _HELD_SELECT + j), values
        )
    return values


@triton.jit
def _swapped(values, FLIP: tl.constexpr):
    """Swap each thread's values in pairs. The compiler reduces this sum of integers to a renaming."""
    pairs = tl.reshape(_as_integers(values), (HELD // FLIP // 2, 2, FLIP, values.shape[1]))
    return tl.reshape(tl.sum(pairs, 1, keep_dims=True) - pairs, values.shape).to(values.dtype, bitcast=True)


@triton.jit
def _partners(re, im, KIND: tl.constexpr):
    """Each number's partner in its own thread, with the sign that the select has on imaginary parts."""
    if KIND > _DIAGONAL:
        re, im = _swapped(re, 2 ** (KIND // 2 - 1)), _swapped(im, 2 ** (KIND // 2 - 1))
    if KIND & 1:
        re, im = im, -1.0 * re  # this is folded into the next product, where `-re` would be a subtraction
    return re, im


@triton.jit
def _image(re, im, flip):
    """As `_partners`, for a measured string, whose partners may be in any thread."""
    if flip > 1:
        sources = tl.reshape(tl.arange(0, re.numel), re.shape) ^ (flip >> 1)
        re, im = _gathered(re, sources), _gathered(im, sources)
    if (flip & 1) != 0:
        re, im = im, -re
    return re, im


@triton.jit
def _overlap(re, im, other_re, other_im, member):
    """Each thread's inner product, with the member's signs within the thread."""
    return tl.sum(_by_held(re * other_re + im * other_im, member), 0, keep_dims=True)


@triton.jit
def _parts(sums, thread, live, units, LANE_BITS: tl.constexpr):
    """Where each thread's part of a sum goes, whether it is the one to store that, and the step to the next sum.

    There is a part for each warp, or unit if that is smaller: adding across warps would make them wait.
    """
    SUMMED: tl.constexpr = min(1 << LANE_BITS, _WARP)
    return sums + thread // SUMMED, live & (thread % SUMMED == 0), units * ((1 << LANE_BITS) // SUMMED)


@triton.jit
def _summed(values, LANE_BITS: tl.constexpr):
    SUMMED: tl.constexpr = min(1 << LANE_BITS, _WARP)
    parts = tl.reshape(values, (values.numel // SUMMED, SUMMED))
    return tl.reshape(tl.broadcast_to(tl.sum(parts, 1, keep_dims=True), parts.shape), values.shape)


@triton.jit(do_not_specialize=_NUMBERS, do_not_specialize_on_alignment=("sums",))
def run_forwards(
    state, phases, before, after, members, flips, regroups, sums,
    rows, state_bits, tile_bits, n_turns, first, middle, stop, regroup,
    read: tl.int64, written: tl.int64,
    LANE_BITS: tl.constexpr, THREADS: tl.constexpr,
):  # fmt: skip
    """Apply members `first` to `middle`, and measure the rest up to `stop` into `sums[member, row, part]`.

    `before` and `after` are the addresses around the turns. `read` and `written` count the amplitudes of a row
    that are loaded and stored; the others belong to qubits that are still |0>.
    """
    thread, row, tile, lane, live = _threads(rows, tile_bits, LANE_BITS, THREADS)
    phases += 2 * (row * n_turns)[:, :, None] + tl.arange(0, 2)[None, None, :]
    coming, coming_c, coming_s = _turn(members, phases, first, first, middle)
    addresses = _addresses(before, tile, lane, LANE_BITS)
    re, im = _load(state, (row << state_bits) + addresses, live & (addresses < read))
    cosine, sine = coming_c, coming_s
    for turn in range(first, middle):
        member, c, s = coming, coming_c, _by_thread(coming_s, coming, tile, lane)
        coming, coming_c, coming_s = _turn(members, phases, tl.minimum(turn + 1, middle - 1), 0, 1)
        if _is_set(member, _REGROUPS):
            sources = _sources(regroups, regroup, lane, LANE_BITS)
            re, im, regroup = _gathered(re, sources), _gathered(im, sources), regroup + 1
        if not _is_set(member, _OPENS):
            c, s = cosine * c - sine * s, sine * c + cosine * s
        cosine, sine = c, s
        if _is_set(member, _CLOSES):
            signed = _by_held(sine, member)
            for kind in tl.static_range(_DIAGONAL, _KINDS):
                if _kind(member) == kind:
                    other_re, other_im = _partners(re, im, kind)
                    re, im = cosine * re - signed * other_re, cosine * im - signed * other_im
    addresses = _addresses(after, tile, lane, LANE_BITS)
    tl.debug_barrier()  # every thread has loaded before any stores
    _store(state, (row << state_bits) + addresses, live & (addresses < written), re, im)
    sums, stores, step = _parts(sums, thread, live, rows.to(tl.int64) << tile_bits, LANE_BITS)
    overlap = tl.zeros_like(cosine)
    for k in range(middle, stop):
        string = tl.load(members + k)
        if _is_set(string, _OPENS):
            image_re, image_im = _image(re, im, tl.load(flips + k - n_turns))
            overlap = _overlap(re, im, image_re, image_im, string)
        tl.store(sums, _summed(_by_thread(overlap, string, tile, lane), LANE_BITS), mask=stores)
        sums += step


@triton.jit(do_not_specialize=(*_NUMBERS, "co_read", "co_written"), do_not_specialize_on_alignment=("sums",))
def run_backwards(
    state, costate, phases, shares, before, after, members, flips, regroups, sums,
    rows, state_bits, tile_bits, n_turns, first, middle, stop, regroup,
    read: tl.int64, written: tl.int64, co_read: tl.int64, co_written: tl.int64,
    LANE_BITS: tl.constexpr, THREADS: tl.constexpr,
):  # fmt: skip
    """Add each measured string's image to the costate, weighted by `shares[string, row]`; then undo the turns
    on both, with the gradient by each angle in `sums[turn, row, part]`.
    """
    thread, row, tile, lane, live = _threads(rows, tile_bits, LANE_BITS, THREADS)
    phases += 2 * (row * n_turns)[:, :, None] + tl.arange(0, 2)[None, None, :]
    coming, coming_c, coming_s = _turn(members, phases, middle - 1, first, middle)
    addresses = _addresses(after, tile, lane, LANE_BITS)
    re, im = _load(state, (row << state_bits) + addresses, live & (addresses < read))
    co_re, co_im = _load(costate, (row << state_bits) + addresses, live & (addresses < co_read))
    weight = tl.zeros_like(coming_c)
    for k in range(middle, stop):
        string, share = tl.load(members + k), tl.load(shares + (k - n_turns) * rows.to(tl.int64) + row)
        weight += _by_thread(share.to(re.dtype), string, tile, lane)
        if _is_set(string, _CLOSES):
            image_re, image_im = _image(re, im, tl.load(flips + k - n_turns))
            signed, weight = _by_held(weight, string), tl.zeros_like(weight)
            co_re, co_im = co_re + signed * image_re, co_im + signed * image_im
    sums, stores, step = _parts(sums, thread, live, rows.to(tl.int64) << tile_bits, LANE_BITS)
    sums += (middle - first) * step
    cosine, sine, slope = coming_c, coming_s, coming_c
    for turn in range(middle - 1, first - 1, -1):
        member, c, s = coming, coming_c, _by_thread(coming_s, coming, tile, lane)
        coming, coming_c, coming_s = _turn(members, phases, tl.maximum(turn - 1, first), 0, 1)
        if not _is_set(member, _CLOSES):
            c, s = cosine * c - sine * s, sine * c + cosine * s
        elif _kind(member) == _DIAGONAL:  # no phase of the run changes this
            other_re, other_im = _partners(re, im, _DIAGONAL)
            slope = _overlap(co_re, co_im, other_re, other_im, member)
        cosine, sine = c, s
        if _is_set(member, _OPENS):
            signed = _by_held(sine, member)
            for kind in tl.static_range(_DIAGONAL, _KINDS):
                if _kind(member) == kind:
                    other_re, other_im = _partners(re, im, kind)
                    if kind != _DIAGONAL:
                        slope = _overlap(co_re, co_im, other_re, other_im, member)
                    re, im = cosine * re + signed * other_re, cosine * im + signed * other_im
                    other_re, other_im = _partners(co_re, co_im, kind)
                    co_re, co_im = cosine * co_re + signed * other_re, cosine * co_im + signed * other_im
        sums -= step
        tl.store(sums, -1.0 * _summed(_by_thread(slope, member, tile, lane), LANE_BITS), mask=stores)
        if _is_set(member, _REGROUPS):
            sources = _sources(regroups, regroup, lane, LANE_BITS)
            re, im, regroup = _gathered(re, sources), _gathered(im, sources), regroup + 1
            co_re, co_im = _gathered(co_re, sources), _gathered(co_im, sources)
    addresses = _addresses(before, tile, lane, LANE_BITS)
    tl.debug_barrier()  # every thread has loaded before any stores
    _store(state, (row << state_bits) + addresses, live & (addresses < written), re, im)
    _store(costate, (row << state_bits) + addresses, live & (addresses < co_written), co_re, co_im)

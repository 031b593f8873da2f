"""Overlaps between many matrix product states, one pair in each SIMD lane.

A strip is a complex number for each of WIDTH pairs: the real parts, then the imaginary ones.
"""

import numpy as np

from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import DOUBLES, Vector, aligned, load, prefetch, splat, store, total
from ketlearn.runtime.memory import require
from ketlearn.runtime.threads import for_each
from ketlearn.simulate.mps.sweep import Sweep

Strip = tuple[Vector, Vector, Vector, Vector]

WIDTH = 2 * DOUBLES
BRA_STRIPS = 64  # gathered at once, to stay in the first cache
STRIPS_IN_CACHE, FEWEST_KETS = 512, 8  # the kets of a group share the work of gathering each site's bras
GRADIENT_PARTS = 4  # fixed, so that the order of sums does not depend on the number of threads


def moduli(a: np.ndarray, b: np.ndarray, sweep: Sweep, upper: bool) -> np.ndarray:
    """The moduli of the overlaps of rows of tensors. With `upper`, some below the diagonal are left 0."""
    entries, sums = max(int(np.diff(sweep.offsets).max()), BRA_STRIPS), int(np.diff(sweep.stages[1::2]).max())
    group, out = min(max(STRIPS_IN_CACHE // sums, FEWEST_KETS), len(a)), np.zeros((len(a), len(b)))
    _moduli(sweep, a, b, upper, entries, sums, _strips(2 * entries + group * sums), out)
    return out


def gram_cotangent(tensors: np.ndarray, sweep: Sweep, cotangent: np.ndarray) -> np.ndarray:
    """The cotangent of the tensors, from a symmetric one of their squared overlaps."""
    starts = np.concatenate([[tensors.shape[1], 1], np.diff(sweep.stages).ravel()]).cumsum()
    require(GRADIENT_PARTS * (32 * WIDTH * int(starts[-1]) + tensors.nbytes), "This alignment gradient")
    parts, cotangent = np.zeros((GRADIENT_PARTS, *tensors.shape), complex), np.ascontiguousarray(cotangent)

    def work(part: int) -> None:
        for first in range(part * WIDTH, len(tensors), GRADIENT_PARTS * WIDTH):
            strips, slopes = _strips(starts[-1]), _strips(starts[-1])
            _pull(sweep, starts, tensors, first, cotangent, strips, slopes, parts[part])

    for_each(work, reversed(range(GRADIENT_PARTS)))
    return parts.sum(axis=0)


def _strips(count: int) -> np.ndarray:
    return aligned(np.zeros, 2 * WIDTH * count).reshape(count, -1)


@inlined
def _read(strips: np.ndarray, k: int) -> Strip:
    return load(strips, 4 * k), load(strips, 4 * k + 1), load(strips, 4 * k + 2), load(strips, 4 * k + 3)


@inlined
def _write(strips: np.ndarray, k: int, value: Strip) -> None:
    for part in range(4):
        store(strips, 4 * k + part, value[part])


@inlined
def _everywhere(strips: np.ndarray, number: complex) -> Strip:
    real, imaginary = splat(strips, number.real), splat(strips, number.imag)
    return real, real, imaginary, imaginary


@inlined
def _plus_product(s: Strip, x: Strip, y: Strip) -> Strip:
    return (
        s[0] + x[0] * y[0] - x[2] * y[2],
        s[1] + x[1] * y[1] - x[3] * y[3],
        s[2] + x[0] * y[2] + x[2] * y[0],
        s[3] + x[1] * y[3] + x[3] * y[1],
    )


@inlined(_nrt=False)
def _advance(
    sweep: Sweep,
    site: int,
    ket: np.ndarray,
    strips: np.ndarray,
    bras: int,
    before: int,
    half: int,
    after: int,
) -> None:
    """Carry an environment past a site. The last four are positions in `strips`; `after` may be `before`."""
    offsets, stages, ends, terms = sweep
    zero, first = _everywhere(strips, 0j), stages[2 * site, 0]
    for m in range(first, stages[2 * site, 1]):
        value = zero
        for t in range(ends[m], ends[m + 1]):
            factor = _read(strips, bras + terms[t, 1])
            value = _plus_product(value, _read(strips, before + terms[t, 0]), factor)
        _write(strips, half + m - first, value)
    first, start = stages[2 * site + 1, 0], np.uint32(offsets[site])
    for m in range(first, stages[2 * site + 1, 1]):
        value = zero
        for t in range(ends[m], ends[m + 1]):
            factor = _everywhere(strips, ket[start + terms[t, 1]])
            value = _plus_product(value, _read(strips, half + terms[t, 0]), factor)
        _write(strips, after + m - first, value)


@inlined(_nrt=False)
def _conjugate_strips(b: np.ndarray, first: int, start: int, stop: int, strips: np.ndarray) -> None:
    for j in range(min(WIDTH, len(b) - first)):
        for k in range(start, stop):
            strips[k - start, j], strips[k - start, WIDTH + j] = b[first + j, k].real, -b[first + j, k].imag


@entry(_nrt=False)
def _moduli(
    sweep: Sweep,
    a: np.ndarray,
    b: np.ndarray,
    upper: bool,
    entries: int,
    sums: int,
    strips: np.ndarray,
    out: np.ndarray,
) -> None:
    """`strips` holds the bras of some sites, a half-made environment, and one for each ket of a group."""
    group, offsets = (len(strips) - 2 * entries) // sums, sweep.offsets
    for first in range(0, len(b), WIDTH):
        height = min(len(a), first + WIDTH) if upper else len(a)
        for top in range(0, height, group):
            count = min(group, height - top)
            for i in range(count):
                _write(strips, 2 * entries + i * sums, _everywhere(strips, 1 + 0j))
            start = stop = 0
            while start < len(offsets) - 1:
                while stop < len(offsets) - 1 and offsets[stop + 1] - offsets[start] <= entries:
                    stop += 1
                _conjugate_strips(b, first, offsets[start], offsets[stop], strips)
                for i in range(count):
                    here, coming = 2 * entries + i * sums, (top + i + 1) * a.shape[1]
                    for site in range(start, stop):
                        for k in range(offsets[site], offsets[site + 1], DOUBLES // 2):
                            prefetch(a, (coming + k) // (DOUBLES // 2))
                        bras = offsets[site] - offsets[start]
                        _advance(sweep, site, a[top + i], strips, bras, here, entries, here)
                start = stop
            for i in range(count):
                last = strips[2 * entries + i * sums]
                for j in range(min(WIDTH, len(b) - first)):
                    out[top + i, first + j] = np.sqrt(last[j] ** 2 + last[WIDTH + j] ** 2)


@entry(_nrt=False)
def _pull(
    sweep: Sweep,
    starts: np.ndarray,
    tensors: np.ndarray,
    first: int,
    cotangent: np.ndarray,
    strips: np.ndarray,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Run the sweep forwards and then backwards, between WIDTH bras from `first` on and each earlier ket.

    `strips` holds the bras, then stage k's input from `starts[k]` on; `slopes` holds the derivatives by each.
    """
    offsets, stages, ends, terms = sweep
    size, count, zero = tensors.shape[1], min(WIDTH, len(tensors) - first), _everywhere(strips, 0j)
    _conjugate_strips(tensors, first, 0, size, strips)
    _write(strips, size, _everywhere(strips, 1 + 0j))
    for i in range(first + count - 1):
        for site in range(len(offsets) - 1):
            k = 2 * site
            _advance(sweep, site, tensors[i], strips, offsets[site], starts[k], starts[k + 1], starts[k + 2])
        for k in range(size, len(slopes)):
            _write(slopes, k, zero)
        for j in range(max(i + 1 - first, 0), count):
            share = 4 * cotangent[i, first + j]
            slopes[-1, j], slopes[-1, WIDTH + j] = share * strips[-1, j], -share * strips[-1, WIDTH + j]
        for k in range(len(stages) - 1, -1, -1):
            for m in range(stages[k, 0], stages[k, 1]):
                slope = _read(slopes, starts[k + 1] + m - stages[k, 0])
                for t in range(ends[m], ends[m + 1]):
                    source, at = starts[k] + terms[t, 0], offsets[k // 2] + terms[t, 1]
                    if k % 2:
                        factor = _everywhere(strips, tensors[i, at])
                        by_ket = _plus_product(zero, slope, _read(strips, source))
                        out[i, at] += complex(total(by_ket[0] + by_ket[1]), -total(by_ket[2] + by_ket[3]))
                    else:
                        factor = _read(strips, at)
                        _write(slopes, at, _plus_product(_read(slopes, at), slope, _read(strips, source)))
                    _write(slopes, source, _plus_product(_read(slopes, source), slope, factor))
    for j in range(count):
        for at in range(size):
            out[first + j, at] += complex(slopes[at, j], slopes[at, WIDTH + j])

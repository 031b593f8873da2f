"""Overlaps between many matrix product states, one pair in each SIMD lane.

A strip is a complex number for each of WIDTH pairs: the real parts, then the imaginary ones.
"""

import numpy as np

from ketlearn.engine.jit import entry, kernel
from ketlearn.engine.memory import require
from ketlearn.engine.mps.sweep import Sweep
from ketlearn.engine.threads import for_each

WIDTH = 64
STRIPS_IN_CACHE = 128
GRADIENT_PARTS = 4  # fixed, so that the order of sums does not depend on the number of threads


def moduli(a: np.ndarray, b: np.ndarray, sweep: Sweep, upper: bool) -> np.ndarray:
    """The modulus of each overlap between rows of tensors. With `upper`, those below the diagonal may be left 0."""
    out = np.zeros((len(a), len(b)))
    _moduli(*sweep, a, b, upper, out)
    return out


def gram_cotangent(tensors: np.ndarray, sweep: Sweep, cotangent: np.ndarray) -> np.ndarray:
    """The cotangent of the tensors, from a symmetric one of their squared overlaps."""
    strips = 2 * int(np.diff(sweep.stages).sum()) + 3 * tensors.shape[1]
    require(GRADIENT_PARTS * (16 * WIDTH * strips + tensors.nbytes), "This alignment gradient")
    parts, cotangent = np.zeros((GRADIENT_PARTS, *tensors.shape), complex), np.ascontiguousarray(cotangent)

    def work(part: int) -> None:
        for first in range(part * WIDTH, len(tensors), GRADIENT_PARTS * WIDTH):
            _pull(*sweep, tensors, first, cotangent, parts[part])

    for_each(work, reversed(range(GRADIENT_PARTS)))
    return parts.sum(axis=0)


@kernel
def _add_product(out: np.ndarray, m: int, x: np.ndarray, i: int, y: np.ndarray, k: int) -> None:
    for j in range(WIDTH):
        xr, xi, yr, yi = x[i, j], x[i, WIDTH + j], y[k, j], y[k, WIDTH + j]
        out[m, j] += xr * yr - xi * yi
        out[m, WIDTH + j] += xr * yi + xi * yr


@kernel
def _add_multiple(out: np.ndarray, m: int, x: np.ndarray, i: int, y: complex) -> None:
    for j in range(WIDTH):
        xr, xi = x[i, j], x[i, WIDTH + j]
        out[m, j] += xr * y.real - xi * y.imag
        out[m, WIDTH + j] += xr * y.imag + xi * y.real


@kernel
def _advance(
    stages: np.ndarray,
    ends: np.ndarray,
    terms: np.ndarray,
    site: int,
    bras: np.ndarray,
    ket: np.ndarray,
    before: np.ndarray,
    half: np.ndarray,
    after: np.ndarray,
) -> None:
    """Carry an environment past a site. `after` may be `before`."""
    first = stages[2 * site, 0]
    for m in range(stages[2 * site, 1] - first):
        half[m] = 0.0
        for t in range(ends[first + m], ends[first + m + 1]):
            _add_product(half, m, before, terms[t, 0], bras, terms[t, 1])
    first = stages[2 * site + 1, 0]
    for m in range(stages[2 * site + 1, 1] - first):
        after[m] = 0.0
        for t in range(ends[first + m], ends[first + m + 1]):
            _add_multiple(after, m, half, terms[t, 0], ket[terms[t, 1]])


@kernel
def _conjugate_strips(b: np.ndarray, first: int, start: int, stop: int, bras: np.ndarray) -> None:
    for j in range(min(WIDTH, len(b) - first)):
        for k in range(start, stop):
            bras[k - start, j], bras[k - start, WIDTH + j] = b[first + j, k].real, -b[first + j, k].imag


@entry
def _moduli(
    offsets: np.ndarray,
    stages: np.ndarray,
    ends: np.ndarray,
    terms: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    upper: bool,
    out: np.ndarray,
) -> None:
    """Several kets share each site's strips of bras, which then are worth gathering."""
    most_sums = most_entries = 1
    for site in range(len(offsets) - 1):
        most_sums = max(most_sums, stages[2 * site + 1, 1] - stages[2 * site + 1, 0])
        most_entries = max(most_entries, offsets[site + 1] - offsets[site])
    group = max(STRIPS_IN_CACHE // most_sums, 4)
    environments = np.zeros((group, most_sums, 2 * WIDTH))
    bras, half = np.zeros((most_entries, 2 * WIDTH)), np.zeros((most_entries, 2 * WIDTH))
    for first in range(0, len(b), WIDTH):
        height = min(len(a), first + WIDTH) if upper else len(a)
        for top in range(0, height, group):
            count = min(group, height - top)
            for i in range(count):
                for j in range(WIDTH):
                    environments[i, 0, j], environments[i, 0, WIDTH + j] = 1.0, 0.0
            for site in range(len(offsets) - 1):
                _conjugate_strips(b, first, offsets[site], offsets[site + 1], bras)
                for i in range(count):
                    here = environments[i]
                    _advance(stages, ends, terms, site, bras, a[top + i, offsets[site] :], here, half, here)
            for i in range(count):
                for j in range(min(WIDTH, len(b) - first)):
                    real, imaginary = environments[i, 0, j], environments[i, 0, WIDTH + j]
                    out[top + i, first + j] = np.sqrt(real * real + imaginary * imaginary)


@entry
def _pull(
    offsets: np.ndarray,
    stages: np.ndarray,
    ends: np.ndarray,
    terms: np.ndarray,
    tensors: np.ndarray,
    first: int,
    cotangent: np.ndarray,
    out: np.ndarray,
) -> None:
    """Run the sweep forwards and then backwards, between WIDTH bras from `first` on and each earlier ket."""
    size, count = tensors.shape[1], min(WIDTH, len(tensors) - first)
    starts = np.zeros(len(stages) + 2, np.int64)  # where each stage's input lies in the trail
    starts[1] = 1
    for k in range(len(stages)):
        starts[k + 2] = starts[k + 1] + stages[k, 1] - stages[k, 0]
    trail, slopes = np.zeros((starts[-1], 2 * WIDTH)), np.zeros((starts[-1], 2 * WIDTH))
    bras, by_bras, by_ket = (
        np.zeros((size, 2 * WIDTH)),
        np.zeros((size, 2 * WIDTH)),
        np.zeros((size, 2 * WIDTH)),
    )
    _conjugate_strips(tensors, first, 0, size, bras)
    for j in range(WIDTH):
        trail[0, j] = 1.0
    for i in range(first + count - 1):
        ket = tensors[i]
        for site in range(len(offsets) - 1):
            k, at = 2 * site, offsets[site]
            before, half, after = trail[starts[k] :], trail[starts[k + 1] :], trail[starts[k + 2] :]
            _advance(stages, ends, terms, site, bras[at:], ket[at:], before, half, after)
        slopes.fill(0.0)
        by_ket.fill(0.0)
        for j in range(max(i + 1 - first, 0), count):
            share = 4 * cotangent[i, first + j]
            slopes[-1, j], slopes[-1, WIDTH + j] = share * trail[-1, j], -share * trail[-1, WIDTH + j]
        for k in range(len(stages) - 1, -1, -1):
            for m in range(stages[k, 0], stages[k, 1]):
                made = starts[k + 1] + m - stages[k, 0]
                for t in range(ends[m], ends[m + 1]):
                    source, at = starts[k] + terms[t, 0], offsets[k // 2] + terms[t, 1]
                    _add_product(by_ket if k % 2 else by_bras, at, slopes, made, trail, source)
                    if k % 2:
                        _add_multiple(slopes, source, slopes, made, ket[at])
                    else:
                        _add_product(slopes, source, slopes, made, bras, at)
        for at in range(size):
            out[i, at] += complex(by_ket[at, :WIDTH].sum(), -by_ket[at, WIDTH:].sum())
    for j in range(count):
        for at in range(size):
            out[first + j, at] += complex(by_bras[at, j], by_bras[at, WIDTH + j])

"""The compiled passes over a density matrix. Lanes run along a block's outputs, one row at a time."""

from itertools import accumulate, pairwise

import numpy as np

from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import DOUBLES, Vector, aligned, load, splat, store, total
from ketlearn.simulate.density.program import (
    DEPENDS,
    FACTORS,
    INNER,
    KIND,
    MATRIX,
    N_FACTORS,
    N_INNER,
    N_OUTER,
    N_OWN,
    N_SHARED,
    N_SLOT,
    OUTER,
    OWN,
    SIDE,
    SIZE,
    SLOT,
    STAGES,
)
from ketlearn.simulate.density.route import APPLY, JOIN, PARK

Array = np.ndarray
MOST_SIDE = 256
_COUNTING = np.arange(MOST_SIDE)
SHIFT = DOUBLES.bit_length() - 1


def workspace(states: int, stages: int, matrices: int) -> list[Array]:
    """A thread's states, partial products, gradients by those, transposes and a tile, all aligned."""
    ends = list(accumulate((0, states, stages, stages, matrices, 4 * MOST_SIDE)))
    space = aligned(np.empty, ends[-1])
    return [space[start:stop] for start, stop in pairwise(ends)]


@inlined(_nrt=False)
def _load(array: Array, at: int) -> Vector:
    """Positions here count numbers, as the gathers need, and not vectors."""
    return load(array, at >> SHIFT)


@inlined(_nrt=False)
def _store(array: Array, at: int, value: Vector) -> None:
    store(array, at >> SHIFT, value)


@inlined(_nrt=False)
def _clear(array: Array, start: int, count: int) -> None:
    for at in range(start, start + count, DOUBLES):
        _store(array, at, splat(array, 0))


@inlined(_nrt=False)
def _wave(waves: Array, index: int) -> tuple[float, float]:
    return (waves[index, 0], waves[index, 1]) if index >= 0 else (0.0, 0.0)


@inlined(_nrt=False)
def _stage(block: Array, count: int) -> int:
    """Where the product of a block's first `count` factors lies."""
    return block[STAGES] + count * block[SIDE] * block[SIDE]


@inlined(_nrt=False)
def _kept(block: Array, per_row: bool) -> int:
    """How many of a block's factors are the same for every row."""
    return 0 if per_row and block[DEPENDS] else block[N_SHARED]


@inlined(_nrt=False)
def _begin(block: Array, stages: Array) -> None:
    """The product of no factors."""
    at, side = block[STAGES], block[SIDE]
    _clear(stages, at, side * side)
    for k in range(side):
        stages[at + k * side + k] = 1.0


@inlined(_nrt=False)
def _build(block: Array, start: int, sparse: tuple, waves: Array, stages: Array) -> None:
    """The partial products of a block's factors, from number `start` up to its matrix."""
    (factors, entries, values), side = sparse, block[SIDE]
    for k in range(start, block[N_FACTORS]):
        f, old, new = block[FACTORS] + k, _stage(block, k), _stage(block, k + 1)
        cosine, sine = _wave(waves, factors[f, 0])
        _clear(stages, new, side * side)
        for e in range(factors[f, 1], factors[f, 2]):
            kind, to, source = entries[e, 2], new + entries[e, 0], old + entries[e, 1]
            share = splat(stages, values[e] * (1.0 if kind == 0 else cosine if kind == 1 else sine))
            for low in range(0, side, 2 * DOUBLES):
                high = low + DOUBLES
                _store(stages, to + low, _load(stages, to + low) + share * _load(stages, source + low))
                _store(stages, to + high, _load(stages, to + high) + share * _load(stages, source + high))


@inlined(_nrt=False)
def _unbuild(
    block: Array,
    start: int,
    stop: int,
    sparse: tuple,
    waves: Array,
    stages: Array,
    gradients: Array,
    by_angles: Array,
) -> None:
    """Empty the gradient by partial product `stop` into that by `start`, and by the angles between."""
    (factors, entries, values), side = sparse, block[SIDE]
    for k in range(stop - 1, start - 1, -1):
        f, old, new = block[FACTORS] + k, _stage(block, k), _stage(block, k + 1)
        (cosine, sine), slope = _wave(waves, factors[f, 0]), splat(stages, 0)
        for e in range(factors[f, 1], factors[f, 2]):
            kind, row, overlap = entries[e, 2], new + entries[e, 0], splat(stages, 0)
            share = splat(stages, values[e] * (1.0 if kind == 0 else cosine if kind == 1 else sine))
            for c in range(0, side, 2 * DOUBLES):
                low, high = _load(gradients, row + c), _load(gradients, row + c + DOUBLES)
                to = old + entries[e, 1] + c
                _store(gradients, to, _load(gradients, to) + share * low)
                _store(gradients, to + DOUBLES, _load(gradients, to + DOUBLES) + share * high)
                overlap += low * _load(stages, to) + high * _load(stages, to + DOUBLES)
            slope += overlap * (values[e] * (0.0 if kind == 0 else -sine if kind == 1 else cosine))
        _clear(gradients, new, side * side)
        if factors[f, 0] >= 0:
            by_angles[factors[f, 0]] = total(slope)


@inlined(_nrt=False)
def _four(tables: Array, block: Array, base: int, i: int) -> tuple[int, int, int, int]:
    """Where four neighbouring groups of a block's inputs start. Past the end, the last is repeated."""
    first, last = block[INNER] + i, block[INNER] + block[N_INNER] - 1
    return (
        base + tables[first],
        base + tables[min(first + 1, last)],
        base + tables[min(first + 2, last)],
        base + tables[min(first + 3, last)],
    )


@inlined(_nrt=False)
def _four_rows(block: Array, base: int, o: int, i: int) -> tuple[int, int, int, int]:
    """Where their outputs start."""
    side, spare = block[SIDE], block[N_INNER] - 1 - i
    first = base + (o * block[N_INNER] + i) * side
    return first, first + min(1, spare) * side, first + min(2, spare) * side, first + min(3, spare) * side


@inlined(_nrt=False)
def _multiply(
    source: Array, starts: tuple, steps: Array, matrix: Array, at: int, side: int, out: Array, ends: tuple
) -> None:
    """Four gathered rows times a matrix, with all eight sums in registers."""
    for c in range(0, side, 2 * DOUBLES):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(source, 0.0)
        for k in range(len(steps)):
            step, low, high = (
                steps[k],
                _load(matrix, at + k * side + c),
                _load(matrix, at + k * side + c + DOUBLES),
            )
            u, v = (
                splat(source, source[np.uint64(starts[0] + step)]),
                splat(source, source[np.uint64(starts[1] + step)]),
            )
            a0, a1, b0, b1 = a0 + u * low, a1 + u * high, b0 + v * low, b1 + v * high
            u, v = (
                splat(source, source[np.uint64(starts[2] + step)]),
                splat(source, source[np.uint64(starts[3] + step)]),
            )
            c0, c1, d0, d1 = c0 + u * low, c1 + u * high, d0 + v * low, d1 + v * high
        for end, low, high in ((ends[0], a0, a1), (ends[1], b0, b1), (ends[2], c0, c1), (ends[3], d0, d1)):
            _store(out, end + c, low)
            _store(out, end + c + DOUBLES, high)


@inlined(_nrt=False)
def _apply(block: Array, tables: Array, stages: Array, states: Array, source: int, target: int) -> None:
    side, own = block[SIDE], tables[block[OWN] : block[OWN] + block[N_OWN]]
    matrix = _stage(block, block[N_FACTORS])
    for o in range(block[N_OUTER]):
        for i in range(0, block[N_INNER], 4):
            starts = _four(tables, block, source + tables[block[OUTER] + o], i)
            _multiply(states, starts, own, stages, matrix, side, states, _four_rows(block, target, o, i))


@inlined(_nrt=False)
def _pull(
    block: Array,
    tables: Array,
    transposes: Array,
    states: Array,
    later: int,
    earlier: int,
    tile: Array,
) -> None:
    """Carry the cotangent back through a block. Entries that the block does not read are left alone."""
    side, own = block[SIDE], tables[block[OWN] : block[OWN] + block[N_OWN]]
    steps, ends = _COUNTING[:side], (0, side, 2 * side, 3 * side)
    for o in range(block[N_OUTER]):
        for i in range(0, block[N_INNER], 4):
            _multiply(
                states, _four_rows(block, later, o, i), steps, transposes, block[MATRIX], side, tile, ends
            )
            a, b, c, d = _four(tables, block, earlier + tables[block[OUTER] + o], i)
            for k in range(len(own)):
                step = own[k]
                states[np.uint64(a + step)] = tile[np.uint64(k)]
                states[np.uint64(b + step)] = tile[np.uint64(k + side)]
                states[np.uint64(c + step)] = tile[np.uint64(k + 2 * side)]
                states[np.uint64(d + step)] = tile[np.uint64(k + 3 * side)]


@inlined(_nrt=False)
def _correlate(block: Array, tables: Array, states: Array, source: int, later: int, gradients: Array) -> None:
    """Add the products of a block's inputs with its outputs' cotangent to the gradient by its matrix."""
    matrix = _stage(block, block[N_FACTORS])
    side, own = block[SIDE], tables[block[OWN] : block[OWN] + block[N_OWN]]
    for o in range(block[N_OUTER]):
        for i in range(0, block[N_INNER], 4):
            a, b, c, d = _four(tables, block, source + tables[block[OUTER] + o], i)
            rows, count = _four_rows(block, later, o, i), block[N_INNER] - i
            second, third, fourth = (
                splat(states, 1.0 * (count > 1)),
                splat(states, 1.0 * (count > 2)),
                splat(states, 1.0 * (count > 3)),
            )
            for low in range(0, side, 2 * DOUBLES):
                high = low + DOUBLES
                a0, a1 = _load(states, rows[0] + low), _load(states, rows[0] + high)
                b0, b1 = second * _load(states, rows[1] + low), second * _load(states, rows[1] + high)
                c0, c1 = third * _load(states, rows[2] + low), third * _load(states, rows[2] + high)
                d0, d1 = fourth * _load(states, rows[3] + low), fourth * _load(states, rows[3] + high)
                for k in range(len(own)):
                    step, at = own[k], matrix + k * side
                    t, u = (
                        splat(states, states[np.uint64(a + step)]),
                        splat(states, states[np.uint64(b + step)]),
                    )
                    v, w = (
                        splat(states, states[np.uint64(c + step)]),
                        splat(states, states[np.uint64(d + step)]),
                    )
                    _store(
                        gradients, at + low, _load(gradients, at + low) + t * a0 + u * b0 + v * c0 + w * d0
                    )
                    _store(
                        gradients, at + high, _load(gradients, at + high) + t * a1 + u * b1 + v * c1 + w * d1
                    )


@inlined(_nrt=False)
def _park(block: Array, tables: Array, states: Array, at: int, parked: Array, backward: bool) -> None:
    """Copy the useful entries of a state to its slot, or their cotangent back."""
    for o in range(block[N_OUTER]):
        for i in range(block[N_INNER]):
            here = np.uint64(at + tables[block[OUTER] + o] + tables[block[INNER] + i])
            there = np.uint64(block[SLOT] + o * block[N_INNER] + i)
            if backward:
                states[here] = parked[there]
            else:
                parked[there] = states[here]


@inlined(_nrt=False)
def _join(
    block: Array, tables: Array, states: Array, source: int, product: int, earlier: int, parked: Array
) -> None:
    """Multiply a parked state by this one. With `earlier` >= 0, carry the product's cotangent back to both."""
    slot = parked[block[SLOT] : block[SLOT] + block[N_SLOT]]
    for o in range(block[N_OUTER]):
        for i in range(block[N_INNER]):
            at = tables[block[OUTER] + o] + tables[block[INNER] + i]
            row = states[product + (o * block[N_INNER] + i) * len(slot) :]
            factor, slope = states[source + at], 0.0
            if earlier < 0:
                for j in range(len(slot)):
                    row[j] = factor * slot[j]
                continue
            for j in range(len(slot)):
                slope += row[j] * slot[j]
                states[np.uint64(product + j)] = factor * row[j] + (
                    states[np.uint64(product + j)] if o + i else 0.0
                )
            states[earlier + at] = slope
    for j in range(len(slot) if earlier >= 0 else 0):
        slot[j] = states[product + j]  # its cotangent was summed in the product's first row


@inlined(_nrt=False)
def _advance(
    block: Array, tables: Array, stages: Array, states: Array, source: int, target: int, parked: Array
) -> None:
    if block[KIND] == APPLY:
        _apply(block, tables, stages, states, source, target)
    elif block[KIND] == JOIN:
        _join(block, tables, states, source, target, -1, parked)
    else:
        states[target] = 1.0


@inlined(_nrt=False)
def _transpose(block: Array, stages: Array, transposes: Array) -> None:
    side = block[SIDE]
    matrix = _stage(block, block[N_FACTORS])
    for i in range(side):
        for j in range(side):
            transposes[np.uint64(block[MATRIX] + j * side + i)] = stages[np.uint64(matrix + i * side + j)]


@inlined(_nrt=False)
def _pick(picks: tuple, number: int, states: Array, at: int, outputs: Array, backward: bool) -> None:
    """Add what is read from a state to a row's outputs, or their cotangent to the state's."""
    firsts, columns, entries, coefficients = picks
    for k in range(firsts[number], firsts[number + 1]):
        if backward:
            states[at + entries[k]] += coefficients[k] * outputs[columns[k]]
        else:
            outputs[columns[k]] += coefficients[k] * states[at + entries[k]]


@entry(_nrt=False)
def run(
    blocks: Array,
    tables: Array,
    factors: Array,
    entries: Array,
    values: Array,
    pick_firsts: Array,
    pick_columns: Array,
    pick_entries: Array,
    pick_coefficients: Array,
    places: Array,
    runs: Array,
    states: Array,
    stages: Array,
    gradients: Array,
    transposes: Array,
    tile: Array,
    waves: Array,
    parked: Array,
    outputs: Array,
    by_angles: Array,
    per_row: bool,
    wrt: int,
    abreast: int,
) -> None:
    """Add each row's result to `outputs`; or with `wrt`, take `outputs` as a cotangent and carry it back.

    The gradients go to `by_angles`, and replace the `parked` states. Factors that are the same for every
    row are multiplied once, and their gradient, summed over the rows, goes to the last row.

    Several rows may go through each block `abreast`, each in its own share of `states`, if there is a single
    run. Then no matrix is kept: all blocks are built in one place, once for each such group of rows.
    """
    n_blocks, sparse = len(blocks), (factors, entries, values)
    picks = pick_firsts, pick_columns, pick_entries, pick_coefficients
    if wrt:
        _clear(gradients, 0, len(gradients))
    share, keeps = len(states) // abreast, abreast == 1
    for first in range(0, len(waves), abreast):
        last = min(first + abreast, len(waves))
        opening, closing = (0, len(waves) - 1) if keeps else (first, last - 1)
        for row in range(first, last):
            states[(row - first) * share + places[0]] = 1.0
            if not wrt:
                _pick(picks, 0, states, (row - first) * share + places[0], outputs[row], False)
        for b in range(n_blocks):
            block = blocks[b]
            for row in range(first, last):
                own, start = states[(row - first) * share :], 0 if row == opening else _kept(block, per_row)
                if row == opening:
                    _begin(block, stages)
                if start < block[N_FACTORS]:
                    _build(block, start, sparse, waves[row], stages)
                    if wrt and keeps:
                        _transpose(block, stages, transposes)
                if block[KIND] == PARK:
                    _park(block, tables, own, places[b], parked[row], False)
                _advance(block, tables, stages, own, places[b], places[b + 1], parked[row])
                if not wrt:
                    _pick(picks, b + 1, own, places[b + 1], outputs[row], False)
        for row in range(first, last if wrt else first):
            _clear(states, (row - first) * share, blocks[-1, SIZE] if n_blocks else 1)

        later, earlier = 0, places[0] // 2
        for r in range(len(runs) - 2, -1, -1):  # a forward pass has no runs
            if r < len(runs) - 2:
                for b in range(runs[r], runs[r + 1] - 1):
                    _advance(blocks[b], tables, stages, states, places[b], places[b + 1], parked[first])
            for b in range(min(runs[r + 1], n_blocks) - 1, runs[r] - 1, -1):
                block, size = blocks[b], blocks[b - 1, SIZE] if b else 1
                for row in range(first, last):
                    own, kept, stop = states[(row - first) * share :], _kept(block, per_row), block[N_FACTORS]
                    _pick(picks, b + 1, own, later, outputs[row], True)
                    if not keeps and (row == opening or kept < stop):
                        if row == opening:
                            _begin(block, stages)
                            _clear(gradients, 0, _stage(block, stop + 1))
                        _build(block, 0 if row == opening else kept, sparse, waves[row], stages)
                        _transpose(block, stages, transposes)
                    if block[DEPENDS] & wrt:
                        _correlate(block, tables, own, places[b], later, gradients)
                        start = kept if row < closing else 0
                        _unbuild(block, start, stop, sparse, waves[row], stages, gradients, by_angles[row])
                    if block[N_OUTER] * block[N_INNER] * block[N_OWN] < size:
                        _clear(own, earlier, size)
                    if block[KIND] == APPLY:
                        _pull(block, tables, transposes, own, later, earlier, tile)
                    elif block[KIND] == JOIN:
                        _join(block, tables, own, places[b], later, earlier, parked[row])
                    else:
                        _park(block, tables, own, earlier, parked[row], True)
                later, earlier = earlier, later

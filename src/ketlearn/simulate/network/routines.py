"""Run a program's contractions with a row in each lane, and then backwards for the slopes of its value."""

from typing import Any

import numpy as np

from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import DOUBLES, Vector, load, lowest_bit, splat, store, unsigned
from ketlearn.simulate.network.program import MIRROR, Tables

SUMMED = 192  # where, in `walk`, the strides of summed indices start

Complex = tuple[Vector, Vector]


@inlined(_nrt=False)
def _get(room: np.ndarray, at: int) -> Complex:
    return load(room, at), load(room, at + 1)


@inlined(_nrt=False)
def _put(room: np.ndarray, at: int, value: Complex) -> None:
    store(room, at, value[0])
    store(room, at + 1, value[1])


@inlined(_nrt=False)
def _plus(total: Complex, u: Complex, v: Complex) -> Complex:
    return total[0] + u[0] * v[0] - u[1] * v[1], total[1] + u[0] * v[1] + u[1] * v[0]


@inlined(_nrt=False)
def _product(
    room: np.ndarray,
    strides: np.ndarray,
    walk: np.ndarray,
    roles: tuple[int, int, int],
    a: int,
    b: int,
    c: int,
) -> None:
    """The tensor at `c` from those at `a` and `b`. `roles` are their columns of `strides`.

    Indices are walked in Gray code, so each step changes one bit of each address, and a sum may start where the last
    one ended. Where each operand has an index of its own, four entries are found at once, from half as many loads.
    """
    own_a = own_b = -1
    for k in range(len(strides) - 1, -1, -1):
        if not strides[k, roles[1]] and own_a < 0:
            own_a = k
        if not strides[k, roles[0]] and own_b < 0:
            own_b = k
    in_fours, kept, summed = own_a >= 0 and own_b >= 0, 0, 0
    for k in range(len(strides)):
        if not strides[k, roles[2]]:
            for role in range(2):
                walk[SUMMED + 2 * summed + role] = strides[k, roles[role]]
            summed += 1
        elif not in_fours or (k != own_a and k != own_b):
            for role in range(3):
                walk[3 * kept + role] = strides[k, roles[role]]
            kept += 1
    next_a, down = strides[own_a, roles[0]] if in_fours else 0, strides[own_a, roles[2]] if in_fours else 0
    next_b, right = strides[own_b, roles[1]] if in_fours else 0, strides[own_b, roles[2]] if in_fours else 0
    i = j = at = 0
    zero = splat(room, 0.0), splat(room, 0.0)
    for position in range(1, (1 << kept) + 1):
        p = q = r = s = zero
        term = 1
        while True:
            u, v = _get(room, a + i), _get(room, b + j)
            p = _plus(p, u, v)
            if in_fours:
                other_u, other_v = _get(room, a + i + next_a), _get(room, b + j + next_b)
                q, r, s = _plus(q, u, other_v), _plus(r, other_u, v), _plus(s, other_u, other_v)
            if term >> summed:
                break
            step = unsigned(SUMMED + 2 * lowest_bit(term))
            i, j, term = i ^ walk[step], j ^ walk[step + 1], term + 1
        _put(room, c + at, p)
        if in_fours:
            _put(room, c + at + right, q)
            _put(room, c + at + down, r)
            _put(room, c + at + down + right, s)
        step = unsigned(3 * lowest_bit(position))
        i, j, at = i ^ walk[step], j ^ walk[step + 1], at ^ walk[step + 2]


@inlined(_nrt=False)
def _copy(room: np.ndarray, source: int, target: int, size: int, sign: float) -> None:
    for k in range(0, size, 2):
        _put(room, target + k, (load(room, source + k), load(room, source + k + 1) * sign))


@entry(_nrt=False)
def run_group(
    tables: Tables, halves: np.ndarray, room: np.ndarray, walk: np.ndarray, results: np.ndarray
) -> None:
    """`halves` has the cosine and the sine of half of each angle. `results` gets the value, and if it has room, the
    slope by each of the `turns`.
    """
    zero, count = splat(room, 0.0), len(tables.contractions)
    for k in range(len(tables.places)):
        store(room, tables.places[k], splat(room, tables.constants[k]))
    for k in range(len(tables.turns)):
        at, (cos, sin) = tables.turns[k, 0], _get(halves, 2 * tables.turns[k, 1])
        _put(room, at, (cos, zero))
        _put(room, at + 2, (sin, zero))
    # One loop serves all three kinds of product, so that `_product` is compiled once.
    for step in range(3 * count if len(results) > DOUBLES else count):
        is_back = step >= count
        row: Any = tables.contractions[(3 * count - 1 - step) // 2 if is_back else step]
        a, b, c, roles = row.larger, row.smaller, row.result, (0, 1, 2)
        is_last = is_back and (step - count) % 2 == 1
        if is_last:  # the larger operand is no longer needed, so its slope takes its place
            a, c, roles = c, a, (2, 1, 0)
        elif is_back:
            b, c, roles = c, tables.spare, (0, 2, 1)
        if not is_back and b == MIRROR:
            _copy(room, a, c, row.size, -1.0)
        elif not is_back or (row.larger_varies if is_last else row.smaller_varies):
            _product(room, tables.strides[row.first : row.stop], walk, roles, a, b, c)
        if is_last and row.smaller_varies:
            _copy(room, tables.spare, b, row.size, 1.0)
        if step == count - 1:
            store(results, 0, load(room, c))
            _put(room, c, (zero + 1, zero))
    for k in range(len(results) // DOUBLES - 1):  # the mirror doubles the slope, and the half angle halves it
        at, (cos, sin) = tables.turns[k, 0], _get(halves, 2 * tables.turns[k, 1])
        store(results, k + 1, load(room, at + 2) * cos - load(room, at) * sin)

"""Any number of commuting turns with the same flip in one pass, through a table of phases.

Z strings all flip bit 0, from the real part to the imaginary. Any other flip pairs up two numbers in the same
way, so the turns of a controlled rotation or an excitation are also one phase for each pair.

The table is a sparse Walsh transform of the angles, built by multiplying; the same tree, run backwards with
sums, gives every turn's gradient. A large one is kept as two, and each phase is a product of their entries.
"""

from typing import Any

from ketlearn.runtime.jit import inlined
from ketlearn.runtime.lanes import Vector, exchanged, load, lowest_bit, parity, splat, store, unsigned, width
from ketlearn.simulate.statevector.compile.program import COSINE, SINE, STALE, UNCACHED, Program, Space
from ketlearn.simulate.statevector.cpu.passes import sign_of

# The kinds of loop: with one number a phase, one vector, two tables, or one table and a flip that moves lanes.
_CACHED, _PLAIN, _HALVED, _MOVING = range(4)


@inlined(_nrt=False)
def _build(program: Program, space: Space, op: Any, base: int) -> None:
    table = space.table
    for position in range(op.first_branch, op.stop_branch):
        branch = program.branches[position]
        at, half, low, high, select = branch.at, branch.half, branch.low, branch.high, branch.select
        if half == 0:
            re, im = splat(table, 1), splat(table, 0)
            for k in range(low, high):
                member = program.members[k]
                cosine = load(space.factors, 3 * member.slot + COSINE)
                sine = load(space.factors, 3 * member.slot + SINE) * sign_of(program.signs, member, base)
                re, im = re * cosine - im * sine, re * sine + im * cosine
            store(table, 2 * at, re)
            store(table, 2 * at + 1, im)
            continue
        for i in range(half - 1, -1, -1):  # downwards, since the result overwrites the low entries
            a, b = 2 * (at + (i & (low - 1))), 2 * (at + 2 * half + (i & (high - 1)))
            re, im, cosine, sine = load(table, a), load(table, a + 1), load(table, b), load(table, b + 1)
            even = i + half * parity(i & select)
            plain, conjugated = 2 * (at + even), 2 * (at + (even ^ half))
            store(table, plain, re * cosine - im * sine)
            store(table, plain + 1, im * cosine + re * sine)
            store(table, conjugated, re * cosine + im * sine)
            store(table, conjugated + 1, im * cosine - re * sine)


@inlined(_nrt=False)
def _share_out(program: Program, space: Space, op: Any, base: int, weight: Vector) -> None:
    """From the gradient by each phase of the table to that by each member."""
    sums = space.table_sums
    for position in range(op.stop_branch - 1, op.first_branch - 1, -1):
        branch = program.branches[position]
        at, half, low, high, select = branch.at, branch.half, branch.low, branch.high, branch.select
        if half == 0:
            for k in range(low, high):
                member = program.members[k]
                gain = load(sums, at) * weight * sign_of(program.signs, member, base)
                store(space.sums, member.slot, load(space.sums, member.slot) + gain)
            continue
        for j in range(high):
            difference, i = splat(sums, 0), j
            while i < half:
                even = i if select == half else i + half * parity(i & select)  # the first is a quicker loop
                plain, conjugated = load(sums, at + even), load(sums, at + (half + 2 * i - even))
                difference += plain - conjugated
                store(sums, at + i, plain + conjugated)
                i += high
            store(sums, at + 2 * half + j, difference)
        while half > low:
            half >>= 1
            for i in range(at, at + half):
                store(sums, i, load(sums, i) + load(sums, i + half))


@inlined(_nrt=False)
def _turn_pairs(
    program: Program, space: Space, op: Any, state: Any, costate: Any, kind: int, back: bool
) -> None:
    """The last two arguments are constants in each call, so that the loop is compiled without their tests."""
    table, sums, entries, rank = space.table, space.table_sums, 1 << op.rank, op.rank
    phases, steps, member = (
        space.cached_phases[max(op.cached, 0) :],
        program.walks[op.keys :],
        program.members[op.first],
    )
    flip, lane_flip, above, keys = member.flip, member.lane_flip, -op.pivots, 0
    # A sum stays in a register while its key lasts, since each trip through memory would wait for the last.
    gain = other_gain = zero = splat(table, 0)
    for i in range(1 << op.bits):
        key, other = keys & entries - 1 if kind == _HALVED else keys, entries + (keys >> (rank & 63))
        if kind == _CACHED:
            cosine, sine = (
                splat(table, phases[unsigned(2 * key)]),
                splat(table, phases[unsigned(2 * key) + 1]),
            )
        else:
            cosine, sine = load(table, 2 * key), load(table, 2 * key + 1)
        if kind == _HALVED:
            re, im = load(table, 2 * other), load(table, 2 * other + 1)
            cosine, sine = cosine * re - sine * im, sine * re + cosine * im
        at, step = i + (i & above), steps[lowest_bit(i + 1)]  # a 0 is put in at the pivot
        re, im = load(state, at), _moved(load(state, at ^ flip), lane_flip, kind)
        if back:
            co_re, co_im = load(costate, at), _moved(load(costate, at ^ flip), lane_flip, kind)
            store(state, at, re * cosine + im * sine)
            store(state, at ^ flip, _moved(im * cosine - re * sine, lane_flip, kind))
            store(costate, at, co_re * cosine + co_im * sine)
            store(costate, at ^ flip, _moved(co_im * cosine - co_re * sine, lane_flip, kind))
            part = co_im * re - co_re * im
            gain, other_gain = gain + part, other_gain + part
            if step & entries - 1:
                store(sums, key, load(sums, key) + gain)
                gain = zero
            if kind == _HALVED and step >= entries:
                store(sums, other, load(sums, other) + other_gain)
                other_gain = zero
        else:
            store(state, at, re * cosine - im * sine)
            store(state, at ^ flip, _moved(im * cosine + re * sine, lane_flip, kind))
        keys ^= step
    if back:
        key, other = keys & entries - 1, entries + (keys >> rank)
        store(sums, key, load(sums, key) + gain)
        if kind == _HALVED:
            store(sums, other, load(sums, other) + other_gain)


@inlined(_nrt=False)
def _moved(vector: Vector, lane_flip: int, kind: int) -> Vector:
    return exchanged(vector, lane_flip) if kind == _MOVING else vector


@inlined(_nrt=False)
def _turn_either_way(
    program: Program, space: Space, op: Any, state: Any, costate: Any, kind: int, back: bool
) -> None:
    if back:
        _turn_pairs(program, space, op, state, costate, kind, True)
    else:
        _turn_pairs(program, space, op, state, costate, kind, False)


@inlined(_nrt=False)
def run_diagonal(
    program: Program,
    space: Space,
    op: Any,
    state: Any,
    costate: Any,
    base: int,
    scale: Vector,
    back: bool,
    wanted: bool,
    cache: int,
) -> None:
    """Apply the phases, or undo them on both arrays."""
    table, entries, cached = space.table, 1 << op.rank, op.cached >= 0 and cache != UNCACHED
    if cache == STALE or not cached:
        _build(program, space, op, base)
        for i in range(2 * entries * cached):
            space.cached_phases[op.cached + i] = table[i * width(table)]
    for i in range((entries << op.shape) * back):
        store(space.table_sums, i, splat(table, 0))
    if cached:
        _turn_either_way(program, space, op, state, costate, _CACHED, back)
    elif op.shape:
        _turn_either_way(program, space, op, state, costate, _HALVED, back)
    elif program.members[op.first].lane_flip:
        _turn_either_way(program, space, op, state, costate, _MOVING, back)
    else:
        _turn_either_way(program, space, op, state, costate, _PLAIN, back)
    if wanted:
        _share_out(program, space, op, base, scale * scale)

"""Any number of Z-string turns in one pass, through a table of phases.

The table is a sparse Walsh transform of the angles, built by multiplying; the same tree, run backwards with
sums, gives every turn's gradient.
"""

from typing import Any

from ketlearn.runtime.jit import inlined
from ketlearn.runtime.lanes import Vector, load, lowest_bit, parity, splat, store, unsigned, width
from ketlearn.simulate.statevector.compile.program import COSINE, SINE, STALE, UNCACHED, Program, Space
from ketlearn.simulate.statevector.cpu.passes import sign_of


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
                even = i + half * parity(i & select)
                plain, conjugated = load(sums, at + even), load(sums, at + (even ^ half))
                difference += plain - conjugated
                store(sums, at + i, plain + conjugated)
                i += high
            store(sums, at + 2 * half + j, difference)
        while half > low:
            half >>= 1
            for i in range(at, at + half):
                store(sums, i, load(sums, i) + load(sums, i + half))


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
    table, sums, entries = space.table, space.table_sums, 1 << op.rank
    cached, steps, key = op.cached >= 0 and cache != UNCACHED, program.walks[op.keys :], 0
    phases = space.cached_phases[max(op.cached, 0) :]
    if cache == STALE or not cached:
        _build(program, space, op, base)
        for i in range(2 * entries * cached):
            phases[i] = table[i * width(table)]
    if wanted:
        for i in range(entries):
            store(sums, i, splat(sums, 0))
    for i in range(1 << op.bits):
        if cached:
            cosine, sine = (
                splat(table, phases[unsigned(2 * key)]),
                splat(table, phases[unsigned(2 * key) + 1]),
            )
        else:
            cosine, sine = load(table, 2 * key), load(table, 2 * key + 1)
        re, im = load(state, 2 * i), load(state, 2 * i + 1)
        if back:
            co_re, co_im = load(costate, 2 * i), load(costate, 2 * i + 1)
            if wanted:
                store(sums, key, load(sums, key) + co_im * re - co_re * im)
            store(state, 2 * i, re * cosine + im * sine)
            store(state, 2 * i + 1, im * cosine - re * sine)
            store(costate, 2 * i, co_re * cosine + co_im * sine)
            store(costate, 2 * i + 1, co_im * cosine - co_re * sine)
        else:
            store(state, 2 * i, re * cosine - im * sine)
            store(state, 2 * i + 1, im * cosine + re * sine)
        key ^= steps[lowest_bit(i + 1)]
    if wanted:
        _share_out(program, space, op, base, scale * scale)

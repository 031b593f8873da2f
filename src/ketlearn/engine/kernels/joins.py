"""Bring one more qubit into the state, with the turns that it takes before it meets the others."""

from typing import Any

from ketlearn.engine.jit import kernel
from ketlearn.engine.kernels.program import COSINE, SINE, Program, Space
from ketlearn.engine.lanes import Vector, load, splat, store

_CO = 4  # in `Space.small`, the qubit's four real numbers come first, then their cotangents


@kernel(_nrt=False, forceinline=True)
def _rotate(small: Any, at: int, member: Any, cosine: Vector, sine: Vector) -> None:
    for i in (0, _other_even(member)):
        first, second = load(small, at + i), load(small, at + (i ^ member.flip))
        store(small, at + i, first * cosine - second * sine)
        store(small, at + (i ^ member.flip), second * cosine + first * sine)


@kernel(_nrt=False, forceinline=True)
def _other_even(member: Any) -> int:
    """The index below 4, other than 0, on which the member's select is even."""
    return (member.select & 1) << 1 | member.select >> 1


@kernel(_nrt=False, forceinline=True)
def run_join(
    program: Program, space: Space, op: Any, state: Any, costate: Any, scale: Vector, back: bool
) -> None:
    """Double the state by a product with the new qubit, or with `back` project both arrays onto it."""
    small, factors, half = space.small, space.factors, 2 << op.bits
    for i in range(4):
        store(small, i, splat(small, 1 if i == 0 else 0))
    for k in range(op.first, op.stop):
        member = program.members[k]
        _rotate(
            small, 0, member, load(factors, 3 * member.slot + COSINE), load(factors, 3 * member.slot + SINE)
        )
    re0, im0, re1, im1 = load(small, 0), load(small, 1), load(small, 2), load(small, 3)
    if not back:
        for pair in range(half >> 1):
            i = 2 * pair
            re, im = load(state, i), load(state, i + 1)
            store(state, i, re * re0 - im * im0)
            store(state, i + 1, re * im0 + im * re0)
            store(state, half + i, re * re1 - im * im1)
            store(state, half + i + 1, re * im1 + im * re1)
        return
    by_re0 = by_im0 = by_re1 = by_im1 = splat(small, 0)
    for pair in range(half >> 1):
        i = 2 * pair
        a, b, c, d = load(state, i), load(state, i + 1), load(state, half + i), load(state, half + i + 1)
        re, im = a * re0 + b * im0 + c * re1 + d * im1, b * re0 - a * im0 + d * re1 - c * im1
        a, b, c, d = (
            load(costate, i),
            load(costate, i + 1),
            load(costate, half + i),
            load(costate, half + i + 1),
        )
        by_re0, by_im0 = by_re0 + (a * re + b * im), by_im0 + (b * re - a * im)
        by_re1, by_im1 = by_re1 + (c * re + d * im), by_im1 + (d * re - c * im)
        store(state, i, re)
        store(state, i + 1, im)
        store(costate, i, a * re0 + b * im0 + c * re1 + d * im1)
        store(costate, i + 1, b * re0 - a * im0 + d * re1 - c * im1)
    store(small, _CO, by_re0)
    store(small, _CO + 1, by_im0)
    store(small, _CO + 2, by_re1)
    store(small, _CO + 3, by_im1)
    for k in range(op.stop - 1, op.first - 1, -1):
        member = program.members[k]
        gain = splat(small, 0)
        for i in (0, _other_even(member)):
            j = i ^ member.flip
            gain += load(small, _CO + j) * load(small, i) - load(small, _CO + i) * load(small, j)
        store(space.sums, member.slot, load(space.sums, member.slot) + gain * scale * scale)
        cosine, sine = load(factors, 3 * member.slot + COSINE), load(factors, 3 * member.slot + SINE) * -1
        _rotate(small, 0, member, cosine, sine)
        _rotate(small, _CO, member, cosine, sine)

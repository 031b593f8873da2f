"""Up to three commuting turns in one pass over a tile.

A turn is applied as `a - t b, b + t a` with t the tangent: half the arithmetic of a rotation. The caller owes
the state the cosines. The loop for each shape of pass is unrolled here, so its vectors stay in registers.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ketlearn.runtime.jit import inlined
from ketlearn.runtime.lanes import CONTRACT, VECTOR_BYTES, Lanes, Vector, exchange, load, parity, splat, store
from ketlearn.simulate.statevector.compile.program import (
    COSINE,
    LANES,
    PAIRS,
    SHAPES,
    TANGENT,
    VECTORS_AND_LANES,
    Program,
    Space,
)

# Vectors of `Space.small`: each turn's tangent and its negative, then 1 and -1, then each turn's sum.
_ONES, _SUMS = 6, 8
_INT = ir.IntType(64)
_REGISTERS = 32 if VECTOR_BYTES == 64 else 16  # on NEON a vector takes two of the 32


class _Loop:
    """Writes the loop of one shape. An orbit is the `2**count` vectors that its flips reach from a base."""

    def __init__(
        self, builder: Any, lanes: Lanes, shape: tuple[int, int, int], masks: list[list[Any]]
    ) -> None:
        self.builder, self.lanes = builder, lanes
        self.count, crossings, self.moved = shape
        flips, selects, self.lane_flips = (column[: self.count] for column in masks)
        self.flips, self.selects = (
            [builder.mul(mask, _INT(VECTOR_BYTES)) for mask in ms] for ms in (flips, selects)
        )
        self.crossed = [
            sum(1 << a + b - g for a, b in PAIRS[:crossings] if g in (a, b)) for g in range(self.count)
        ]

    def write(self, arrays: list[Any], small: Any, size: Any, pivots: Any) -> None:
        """With a state and a costate, also sum each turn's gradient. Offsets count bytes."""
        b = self.builder
        sums = [cgutils.alloca_once_value(b, self.lanes.llvm(None)) for _ in range(self.count)]
        skipped = b.or_(b.mul(pivots, _INT(VECTOR_BYTES)), _INT(VECTOR_BYTES - 1))
        end, stride = b.mul(size, _INT(VECTOR_BYTES)), b.add(skipped, _INT(1))
        before, body, after = b.block, b.append_basic_block("orbit"), b.append_basic_block("done")
        b.branch(body)
        b.position_at_end(body)
        base = b.phi(_INT)
        odd = [b.mul(b.and_(b.ctpop(b.and_(base, s)), _INT(1)), _INT(VECTOR_BYTES)) for s in self.selects]
        visit = self._visit_lanes if self.moved == LANES else self._visit_orbit
        for g, gain in enumerate(visit(arrays, base, lambda g: self._load(small, odd[g], 2 * g))):
            part = self._times(gain, self._load(small, odd[g], _ONES))
            b.store(b.fadd(b.load(sums[g]), part, flags=CONTRACT), sums[g])
        following = b.and_(b.add(base, stride), b.not_(skipped))
        base.add_incoming(_INT(0), before)
        base.add_incoming(following, b.block)
        b.cbranch(b.icmp_unsigned("<", following, end), body, after)
        b.position_at_end(after)
        for g in range(self.count if len(arrays) == 2 else 0):
            b.store(b.load(sums[g]), self._pointer(small, _INT(0), _SUMS + g), align=VECTOR_BYTES)

    def _visit_orbit(self, arrays: list[Any], base: Any, tangent: Callable[[int], Any]) -> list[Any]:
        """Turn it. With two arrays, returns each turn's gradient but for the base's sign."""
        places = list(zip(self._orbit(base, self.flips), self._orbit(_INT(0), self.lane_flips), strict=True))

        def read(array: Any) -> list[Any]:
            return [self._moved(self._load(array, at), shift) for at, shift in places]

        orbits = [*map(read, arrays)]
        gains = self._gradients(*orbits) if len(arrays) == 2 else []
        for array, orbit in zip(arrays, orbits, strict=True):
            if array is not arrays[0] and 2 << self.count >= _REGISTERS:
                orbit = read(array)  # quicker than spilling it while the state is turned
            for g in range(self.count):
                self._turn(g, orbit, tangent(g))
            for value, (at, shift) in zip(orbit, places, strict=True):
                self.builder.store(self._moved(value, shift), self._pointer(array, at), align=VECTOR_BYTES)
        return gains

    def _visit_lanes(self, arrays: list[Any], base: Any, tangent: Callable[[int], Any]) -> list[Any]:
        """The same for flips within lanes, where one vector is a whole orbit."""
        b, vectors = self.builder, [self._load(array, base) for array in arrays]
        flips = self.lane_flips if len(arrays) == 2 else []
        gains = [self._times(exchange(b, vectors[1], flip), vectors[0]) for flip in flips]
        for array, vector in zip(arrays, vectors, strict=True):
            for g, flip in enumerate(self.lane_flips):
                vector = b.fsub(vector, self._times(tangent(g), exchange(b, vector, flip)), flags=CONTRACT)
            b.store(vector, self._pointer(array, base), align=VECTOR_BYTES)
        return gains

    def _pairs(self, g: int) -> list[tuple[int, int]]:
        """The pairs that turn g mixes, in the order that its select gives where the base is even."""
        lows = [e for e in range(1 << self.count) if not e >> g & 1]
        return [(e | 1 << g, e) if (e & self.crossed[g]).bit_count() & 1 else (e, e | 1 << g) for e in lows]

    def _turn(self, g: int, orbit: list[Any], tangent: Any) -> None:
        for i, j in self._pairs(g):
            first, second = orbit[i], orbit[j]
            orbit[i] = self.builder.fsub(first, self._times(tangent, second), flags=CONTRACT)
            orbit[j] = self.builder.fadd(second, self._times(tangent, first), flags=CONTRACT)

    def _gradients(self, state: list[Any], costate: list[Any]) -> list[Any]:
        """A vector of the costate at a time, so that it needs one register."""
        b = self.builder
        gains = [b.fneg(self._times(costate[0], state[1 << g])) for g in range(self.count)]
        for e, g in product(range(1, len(costate)), range(self.count)):
            add = b.fadd if (e ^ 1 << g, e) in self._pairs(g) else b.fsub
            gains[g] = add(gains[g], self._times(costate[e], state[e ^ 1 << g]), flags=CONTRACT)
        return gains

    def _orbit(self, base: Any, flips: list[Any]) -> list[Any]:
        reached = [base]
        for flip in flips:
            reached += [self.builder.xor(value, flip) for value in reached]
        return reached

    def _moved(self, vector: Any, shift: Any) -> Any:
        moves = self.moved == VECTORS_AND_LANES and not isinstance(shift, ir.Constant)
        return exchange(self.builder, vector, shift) if moves else vector

    def _times(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(a, b, flags=CONTRACT)

    def _pointer(self, array: Any, offset: Any, vectors: int = 0) -> Any:
        at = self.builder.gep(array, [self.builder.add(offset, _INT(vectors * VECTOR_BYTES))])
        return self.builder.bitcast(at, self.lanes.llvm.as_pointer())

    def _load(self, array: Any, offset: Any, vectors: int = 0) -> Any:
        return self.builder.load(self._pointer(array, offset, vectors), align=VECTOR_BYTES)


@intrinsic
def _sweep(_: Any, shape: Any, arrays: Any, small: Any, size: Any, pivots: Any, masks: Any) -> Any:
    """Run the loop of a shape over a tuple of one or two arrays of `size` vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = []
        for array in (*cgutils.unpack_tuple(builder, args[1]), args[2]):
            data = context.make_array(small)(context, builder, array).data
            pointers.append(builder.bitcast(data, ir.IntType(8).as_pointer()))
        columns = [cgutils.unpack_tuple(builder, column) for column in cgutils.unpack_tuple(builder, args[5])]
        end = builder.append_basic_block("swept")
        switch = builder.switch(args[0], end)
        for number, each in enumerate(SHAPES):
            block = builder.append_basic_block("shape")
            switch.add_case(_INT(number), block)
            builder.position_at_end(block)
            _Loop(builder, Lanes(small.dtype), each, columns).write(
                pointers[:-1], pointers[-1], args[3], args[4]
            )
            builder.branch(end)
        builder.position_at_end(end)

    return types.void(types.int64, arrays, small, types.int64, types.int64, masks), emit


@inlined(_nrt=False)
def sign_of(signs: np.ndarray, member: Any, base: int) -> Vector:
    """What a member's select gives in each lane of the tile at `base`."""
    return load(signs, 2 * member.lane_select + parity(member.tile_select & base))


@inlined(_nrt=False)
def run_pass(
    program: Program,
    space: Space,
    op: Any,
    state: Any,
    costate: Any,
    base: int,
    scale: Vector,
    back: bool,
    wanted: bool,
) -> Vector:
    """Apply a pass, or with `back` undo it on both arrays. Return the new factor that the arrays are owed."""
    members, small, first, last = program.members, space.small, op.first, op.stop - 1
    a, b, c = members[first], members[min(first + 1, last)], members[last]
    masks = (a.flip, b.flip, c.flip), (a.select, b.select, c.select), (a.lane_flip, b.lane_flip, c.lane_flip)
    size, owed = 2 << op.bits, scale
    for g in range(op.stop - first):
        member = members[first + g]
        tangent = load(space.factors, 3 * member.slot + TANGENT) * sign_of(program.signs, member, base)
        store(small, 2 * g + back, tangent)
        store(small, 2 * g + 1 - back, tangent * -1)
        owed *= load(space.factors, 3 * member.slot + COSINE)
    if not wanted:
        for k in range(1 + back):
            _sweep(op.shape, (costate if k else state,), small, size, op.pivots, masks)
        return owed
    store(small, _ONES, splat(small, 1))
    store(small, _ONES + 1, splat(small, -1))
    _sweep(op.shape, (state, costate), small, size, op.pivots, masks)
    weight = scale * scale
    for g in range(op.stop - first):
        member = members[first + g]
        gain = load(small, _SUMS + g) * sign_of(program.signs, member, base) * weight
        store(space.sums, member.slot, load(space.sums, member.slot) + gain)
    return owed

"""The simple links. A state's index has one bit for each of a list of axes, the first the highest."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ketlearn.circuit import expressions
from ketlearn.circuit.expressions import INPUT, ON_INPUTS, ON_WEIGHTS, WEIGHT, Expression
from ketlearn.circuit.steps import Step, Turn
from ketlearn.simulate.segments.call import Array, Back, Call, Link, Source, run
from ketlearn.simulate.statevector.compile.program import ON_START
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import union

CYCLES_PER_COPY, CYCLES_PER_ENTRY = 10, 0.3  # for each amplitude, and each entry of a matrix that it meets


class Local(NamedTuple):
    """Steps over symbols of their own, so that like stretches share a program, and each reads only its own."""

    steps: list[Step]
    inputs: list[int]
    weights: list[int]

    @classmethod
    def of(cls, steps: Sequence[Step]) -> Local:
        places: dict[str, dict[int, Expression]] = {INPUT: {}, WEIGHT: {}}

        def renamed(s: Expression) -> Expression:
            return places[s.op].setdefault(s.index, expressions.symbol(s.op, len(places[s.op])))

        angles = [step.angle for step in steps if isinstance(step, Turn)]
        supply = iter(expressions.fold(angles, renamed, expressions.apply))
        own = [Turn(step.x, step.z, next(supply)) if isinstance(step, Turn) else step for step in steps]
        return cls(own, list(places[INPUT]), list(places[WEIGHT]))

    def key(self) -> Hashable:
        angles = expressions.structure_of(step.angle for step in self.steps if isinstance(step, Turn))
        return tuple((len(step), *step[:2]) for step in self.steps), angles


class Gates(Link):
    """A program of the state-vector engine. Each row of `inputs` and `weights` lists the symbols of one branch.

    Where there is one such row, it serves all branches.
    """

    name = "stretch(es) of gates"

    def __init__(
        self, program: StateVector, inputs: Sequence[Sequence[int]], weights: Sequence[Sequence[int]]
    ) -> None:
        self.program, self.inputs, self.weights = program, np.array(inputs, int), np.array(weights, int)
        if (self.weights == self.weights[0]).all():
            self.weights = self.weights[:1]
        self._depends = ON_INPUTS * bool(self.inputs.size) | ON_WEIGHTS * bool(self.weights.size)

    @property
    def depends(self) -> int:
        return self._depends

    def cost(self, states: int) -> float:
        return self.program.cost(states) + states * (CYCLES_PER_COPY << self.program.bits)

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        shape, wrt = state.shape[:2], call.wrt & self._depends
        shared = not self.weights.size or (call.weights.ndim == 1 and len(self.weights) == 1)
        inputs = _gathered(call.inputs.real, self.inputs, shape)
        if shared:
            weights = call.weights.ravel()[self.weights[0]]
        else:
            weights = _gathered(np.atleast_2d(call.weights), self.weights, shape)
        starts = state.reshape(len(inputs), -1) if self.program.rotations.start_bits else None
        result, pull = self.program.vjp(inputs, weights, wrt | ON_START * through, starts)

        def back(cotangent: Array) -> Array:
            by_inputs, by_weights, by_starts = pull(cotangent.reshape(result_shape))
            if wrt & ON_INPUTS:
                _scatter(call.by_inputs, self.inputs, by_inputs.reshape(*shape, -1))
            if wrt & ON_WEIGHTS and shared:
                call.by_weights[self.weights[0]] += by_weights
            elif wrt & ON_WEIGHTS:
                _scatter(np.atleast_2d(call.by_weights), self.weights, by_weights.reshape(*shape, -1))
            return by_starts.reshape(*shape, -1) if through else cotangent

        result_shape = result.shape
        return result.reshape(*shape, -1), back


def _gathered(symbols: Array, places: Array, shape: tuple[int, ...]) -> Array:
    result = np.empty((*shape, places.shape[1]))
    if places.size:
        result[:] = symbols[:, places].swapaxes(0, 1)
    return result.reshape(shape[0] * shape[1], places.shape[1])


def _scatter(total: Array, places: Array, parts: Array) -> None:
    parts = parts if len(total) == parts.shape[1] else parts.sum(axis=1, keepdims=True)
    if len(places) == 1:
        total[:, places[0]] += parts.sum(axis=0)
    else:
        np.add.at(total.T, places, parts.swapaxes(1, 2))


class Arrange(Link):
    """Another order of the axes. Those that are new start in |0>."""

    def __init__(self, before: Sequence[int], after: Sequence[int]) -> None:
        self.order = [0, 1, *(2 + before.index(axis) for axis in after if axis in before)]
        self.place = (..., *(slice(None) if axis in before else 0 for axis in after))
        self.cycles = CYCLES_PER_COPY << len(after)

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        lead, narrow, wide = state.shape[:2], (2,) * (len(self.order) - 2), (2,) * (len(self.place) - 1)
        result = (np.empty if narrow == wide else np.zeros)(lead + wide, complex)
        result[self.place] = state.reshape(lead + narrow).transpose(self.order)

        def back(cotangent: Array) -> Array:
            own = cotangent.reshape(lead + wide)[self.place].transpose(np.argsort(self.order))
            return np.ascontiguousarray(own).reshape(*lead, -1)

        return result.reshape(*lead, -1), back


class Matrix(Link):
    """A matrix, or its conjugate, on the last axes."""

    name = "matrix product(s)"

    def __init__(self, source: Source, width: int, bits: int, conjugate: bool) -> None:
        self.sources, self.conjugate = [source], conjugate
        self.cycles = (CYCLES_PER_ENTRY * 2**width + 2) * 2**bits

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        (source,), lead = self.sources, state.shape[:2]
        matrix = call.value(source).conj() if self.conjugate else call.value(source)
        # One matrix for all rows takes one product; otherwise each row has its own.
        matrix, outer = (matrix[0], (-1,)) if len(matrix) == 1 else (matrix, (*lead, -1))
        before = state.reshape(*outer, matrix.shape[-1])
        kept = before if call.wants(source) else None

        def back(cotangent: Array) -> Array:
            after = cotangent.reshape(*outer, matrix.shape[-2])
            if kept is not None:
                by_matrix = after.mT @ kept.conj()
                by_matrix = by_matrix[None] if matrix.ndim == 2 else by_matrix.sum(axis=0)
                call.add(source, by_matrix.conj() if self.conjugate else by_matrix)
            if not through:
                return cotangent
            by_state = after @ matrix.conj() if matrix.size < after.size else (after.conj() @ matrix).conj()
            return by_state.reshape(*lead, -1)

        return (before @ matrix.mT).reshape(*lead, -1), back


class Diagonal(Link):
    """Phases, or their conjugates, on the last axes."""

    name = "diagonal(s)"

    def __init__(self, source: Source, bits: int, conjugate: bool) -> None:
        self.sources, self.conjugate, self.cycles = [source], conjugate, 3 << bits

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        (source,), shape = self.sources, state.shape
        phases = (call.value(source).conj() if self.conjugate else call.value(source))[:, None]
        before = state.reshape(*shape[:2], -1, phases.shape[-1])

        def back(cotangent: Array) -> Array:
            after = cotangent.reshape(before.shape)
            if call.wants(source):
                by_rows = (after * before.conj()).sum(axis=(0, 2))
                by_phases = by_rows if len(phases) == len(by_rows) else by_rows.sum(axis=0, keepdims=True)
                call.add(source, by_phases.conj() if self.conjugate else by_phases)
            return (after * phases.conj()).reshape(shape)

        return (before * phases).reshape(shape), back


class Part(Link):
    """Links that act only in some branches, or only where the first axes, the controls, all read 1."""

    name = "controlled part(s)"

    def __init__(self, links: Sequence[Link], branches: Array | slice, controls: int, bits: int) -> None:
        self.links, self.place = links, (branches, slice(None), slice(-(1 << bits - controls), None))
        self.sources, self.cycles = [source for link in links for source in link.sources], 4 << bits
        self._depends = union(link.depends for link in links)

    @property
    def depends(self) -> int:
        return self._depends

    def cost(self, states: int) -> float:
        return super().cost(states) + sum(link.cost(states) for link in self.links)

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        result = state.copy()
        result[self.place], back_inside = run(
            self.links, np.ascontiguousarray(state[self.place]), call, through
        )

        def back(cotangent: Array) -> Array:
            inside = back_inside(np.ascontiguousarray(cotangent[self.place]))
            if through:
                cotangent = cotangent.copy()
                cotangent[self.place] = inside
            return cotangent

        return result, back


class Mix(Link):
    """A sparse map on the branches and the first axes together, for measurements, resets and merges.

    Each move is (branch, entry) before, (branch, entry) after, and a share. `sizes` counts the entries.
    """

    name = "split(s) and merge(s)"

    def __init__(
        self,
        moves: Sequence[tuple[int, int, int, int, float]],
        branches: tuple[int, int],
        sizes: tuple[int, int],
        bits: int,
    ) -> None:
        old, entry, new, place, shares = np.array(moves, float).reshape(-1, 5).T
        at = (new * sizes[1] + place).astype(int), (old * sizes[0] + entry).astype(int)
        self.matrix = sparse.csr_array((shares, at), (branches[1] * sizes[1], branches[0] * sizes[0]))
        self.sizes, self.cycles = sizes, 3 * CYCLES_PER_COPY << bits

    def apply(self, state: Array, call: Call, through: bool) -> tuple[Array, Back]:
        return _mixed(self.matrix, state, *self.sizes), lambda by: _mixed(
            self.matrix.T, by, *self.sizes[::-1]
        )


def _mixed(matrix: sparse.sparray, state: Array, before: int, after: int) -> Array:
    branches, rows = state.shape[:2]
    flat = state.reshape(branches, rows, before, -1).swapaxes(1, 2).reshape(branches * before, -1)
    result = (matrix @ np.ascontiguousarray(flat).view(float)).view(complex)
    result = result.reshape(len(result) // after, after, rows, -1).swapaxes(1, 2)
    return np.ascontiguousarray(result).reshape(len(result), rows, -1)

"""The one parameter-shift engine: exact derivatives of any order, as sums of runs at shifted points."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, starmap
from math import pi
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import dependence
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL
from ketlearn.circuit.readouts import State
from ketlearn.errors import KetlearnError
from ketlearn.simulate.method import Plan
from ketlearn.simulate.noisy import Placed
from ketlearn.simulate.request import Request
from ketlearn.transforms.angles import has_root, split_angles
from ketlearn.transforms.postselection import kept_outcomes

AMPLITUDE_STEP = 1.25  # near 1 for the least variance, but no multiple of it can cancel a unit vector
# An output is a + b p + c sqrt(1 - p) in a channel's strength, so b and c follow from runs at fixed strengths.
# They stop short of 1, where the slope is infinite.
STRENGTHS = np.array([0, 0.7, 0.99])
_, _BY_STRENGTH, _BY_ROOT = np.linalg.inv(
    np.transpose([np.ones(3), STRENGTHS, np.sqrt(1 - STRENGTHS)])
).tolist()


class NoRuleError(KetlearnError):
    """A derivative cannot be found exactly from shifted runs."""


class Entries(NamedTuple):
    """Those of a sparse matrix, in the order of its rows."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Stencil(NamedTuple):
    """Run s is at the point plus row s of `steps`. Derivative j is row j of `factors` times the runs' outputs.

    A step in a channel's strength is taken from 0, not from the point.
    """

    n_runs: int
    steps: Entries
    factors: Entries


class Shifts:
    """A circuit's output as a function of a point: the `angles` of `split_angles`, then its `amplitudes`.

    The output is a sinusoid of each angle, so a controlled rotation, which is two turns, gets its four-term
    rule. Amplitudes that depend on the `moving` symbols must be unit vectors. The output is continued off their
    `spheres` as the quadratic (for `State()`, linear) form that it is, so central differences are exact.
    """

    def __init__(self, request: Request, plan: Plan, moving: int) -> None:
        if kept_outcomes(request.circuit):
            raise NoRuleError(
                "A postselected output is a quotient, which shifts do not cover; use compile()."
            )
        self.degree = 1 if isinstance(request.readout, State) else 2
        split = split_angles(request.circuit, global_phase=self.degree == 1)
        channels: dict[int, list[Placed]] = defaultdict(list)
        for count, placed in sorted((request.channels or {}).items()):
            channels[bisect_left(split.origins, count)] += placed
        noise = None if request.channels is None else dict(channels)
        self.request = replace(request, circuit=split.circuit, channels=noise)
        self.runner, self.columns = plan(self.request), request.columns
        self.n_turns, self.n_angles, self._owners = split.n_turns, len(split.angles), split.owners
        self.coordinates = split.angles + split.amplitudes
        self.is_strength = np.zeros(len(self.coordinates), bool)
        self.roots: list[int] = []  # the coordinates sqrt(1 - p), each of which follows its p
        for k, owner in enumerate(split.owners, self.n_turns):
            if owner.name == CHANNEL and self.roots[-1:] != [k]:
                self.is_strength[k] = True
                self.roots += [k + 1] * has_root(owner)
        starts = [op.angles for op in split.circuit.operations if op.name == AMPLITUDES]
        ends = accumulate([self.n_angles, *(len(entries) for entries in starts if dependence(entries[0]))])
        self.spheres = [
            sphere
            for sphere in starmap(slice, pairwise(ends))
            if any(dependence(entry) & moving for entry in self.coordinates[sphere])
        ]

    def _rule(self, axis: int) -> list[tuple[complex, float]]:
        """The steps and factors of a first derivative. Past the coordinates, an axis is along i."""
        if axis < self.n_turns:
            return [(pi, 0.5)] if self.degree == 1 else [(pi / 2, 0.5), (-pi / 2, -0.5)]
        if axis < self.n_angles:
            if (owner := self._owners[axis - self.n_turns]).name != CHANNEL:
                raise NoRuleError(
                    f"No exact shift rule covers the symbols of {owner}, so they have no gradient with shots or on "
                    "hardware, and no second or forward-mode derivative. Write it in rotations, or hold them fixed."
                )
            if not has_root(owner):
                return [(0.0, -1.0), (1.0, 1.0)]
            return list(
                zip(STRENGTHS.tolist(), _BY_STRENGTH if self.is_strength[axis] else _BY_ROOT, strict=True)
            )
        step = AMPLITUDE_STEP if axis < len(self.coordinates) else 1j * AMPLITUDE_STEP
        return [(step, 0.5 / AMPLITUDE_STEP), (-step, -0.5 / AMPLITUDE_STEP)]

    def stencil(self, derivatives: Sequence[tuple[int, ...]]) -> Stencil:
        """The runs that give these derivatives, each of which lists the axes that it is taken along."""
        runs: dict[tuple[tuple[int, complex], ...], int] = {}
        factors, roots, strengths = [], set(self.roots), set(np.flatnonzero(self.is_strength).tolist())
        for j, axes in enumerate(derivatives):
            terms: list[tuple[dict[int, complex], float]] = [({}, 1.0)]
            for axis in axes:
                k = axis - (axis in roots)
                terms = [
                    (moves | {k: moves.get(k, 0.0) + step}, factor * share)
                    for moves, factor in terms
                    if not (k in strengths and k in moves)  # it is linear in p and its root together
                    for step, share in self._rule(axis)
                ]
            for moves, factor in terms:
                key = tuple(sorted(move for move in moves.items() if move[1] or move[0] in strengths))
                factors.append((j, runs.setdefault(key, len(runs)), factor))
        steps = [(s, k % len(self.coordinates), step) for key, s in runs.items() for k, step in key]
        return Stencil(len(runs), _entries(steps), _entries(factors))

    def moved(self, points: np.ndarray, stencil: Stencil, runs: slice, axis: int = 0) -> np.ndarray:
        """Some of the stencil's points around each row, with the runs on this `axis` and the rows on the other."""
        moved = np.expand_dims(points, axis).repeat(runs.stop - runs.start, axis)
        self.clear_strengths(moved.swapaxes(0, axis), stencil, runs)
        run, coordinate, step = _steps_of(stencil, runs)
        moved.swapaxes(0, axis)[run, :, coordinate] += step[:, None]
        return moved

    def clear_strengths(self, array: np.ndarray, stencil: Stencil, runs: slice) -> None:
        """In a `(runs, rows, coordinates)` array, zero the strengths that these runs set."""
        run, coordinate, _ = _steps_of(stencil, runs)
        fixed = self.is_strength[coordinate]
        array[run[fixed], :, coordinate[fixed]] = 0

    def arguments(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(..., coordinates)` points as the inputs and weights of `runner`."""
        parts = points[..., self.n_angles :], points[..., : self.n_angles].real
        rows = math.prod(points.shape[:-1])
        amplitudes, turns = (np.ascontiguousarray(each).reshape(rows, each.shape[-1]) for each in parts)
        return amplitudes, turns

    def values(self, points: np.ndarray) -> np.ndarray:
        """The output at `(..., coordinates)` points."""
        outputs = self.runner.forward(*self.arguments(points)).reshape(*points.shape[:-1], self.columns)
        for sphere in self.spheres:
            outputs = outputs * self.squares(points, sphere) ** (self.degree / 2)
        return outputs

    @staticmethod
    def squares(points: np.ndarray, sphere: slice) -> np.ndarray:
        return np.vecdot(points[..., sphere], points[..., sphere]).real[..., None]


def _steps_of(stencil: Stencil, runs: slice) -> Entries:
    own = slice(*np.searchsorted(stencil.steps.rows, [runs.start, runs.stop]))
    run, coordinate, step = (each[own] for each in stencil.steps)
    return Entries(run - runs.start, coordinate, step)


def _entries(entries: Sequence[tuple[int, int, complex]]) -> Entries:
    rows, columns, values = np.array(entries).reshape(-1, 3).T
    return Entries(rows.real.astype(int), columns.real.astype(int), values)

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
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.circuit.readouts import State
from ketlearn.simulate.density.noisy import Placed
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.transforms.angles import split_angles

AMPLITUDE_STEP = 1.25  # near 1 for the least variance, but no multiple of it can cancel a unit vector


class Entries(NamedTuple):
    """Those of a sparse matrix, in the order of its rows."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Stencil(NamedTuple):
    """Run s is at the point plus row s of `steps`. Derivative j is row j of `factors` times the runs' outputs."""

    n_runs: int
    steps: Entries
    factors: Entries


class Shifts:
    """A circuit's output as a function of a point: its turns' angles, then the entries of its `amplitudes()`.

    The output is a sinusoid of each angle, so a controlled rotation, which is two turns, gets its four-term
    rule. Amplitudes that depend on the `moving` symbols must be unit vectors. The output is continued off their
    `spheres` as the quadratic (for `State()`, linear) form that it is, so central differences are exact.
    """

    def __init__(self, request: Request, plan: Plan, moving: int) -> None:
        self.degree = 1 if isinstance(request.readout, State) else 2
        split = split_angles(request.circuit, global_phase=self.degree == 1)
        channels: dict[int, list[Placed]] = defaultdict(list)
        for count, placed in sorted((request.channels or {}).items()):
            channels[bisect_left(split.origins, count)] += placed
        noise = None if request.channels is None else dict(channels)
        self.request = replace(request, circuit=split.circuit, channels=noise)
        self.runner, self.columns = plan(self.request), request.columns
        self.n_turns, self.coordinates = len(split.angles), split.angles + split.amplitudes
        starts = [op.angles for op in split.circuit.operations if op.name == AMPLITUDES]
        ends = accumulate([self.n_turns, *(len(entries) for entries in starts if dependence(entries[0]))])
        self.spheres = [
            sphere
            for sphere in starmap(slice, pairwise(ends))
            if any(dependence(entry) & moving for entry in self.coordinates[sphere])
        ]

    def _rule(self, axis: int) -> list[tuple[complex, float]]:
        """The steps and factors of a first derivative. Past the coordinates, an axis is along i."""
        if axis < self.n_turns:
            return [(pi, 0.5)] if self.degree == 1 else [(pi / 2, 0.5), (-pi / 2, -0.5)]
        step = AMPLITUDE_STEP if axis < len(self.coordinates) else 1j * AMPLITUDE_STEP
        return [(step, 0.5 / AMPLITUDE_STEP), (-step, -0.5 / AMPLITUDE_STEP)]

    def stencil(self, derivatives: Sequence[tuple[int, ...]]) -> Stencil:
        """The runs that give these derivatives, each of which lists the axes that it is taken along."""
        runs: dict[tuple[tuple[int, complex], ...], int] = {}
        factors = []
        for j, axes in enumerate(derivatives):
            terms: list[tuple[dict[int, complex], float]] = [({}, 1.0)]
            for k in axes:
                terms = [
                    (moves | {k: moves.get(k, 0.0) + step}, factor * share)
                    for moves, factor in terms
                    for step, share in self._rule(k)
                ]
            for moves, factor in terms:
                key = tuple(sorted(move for move in moves.items() if move[1]))
                factors.append((j, runs.setdefault(key, len(runs)), factor))
        steps = [(s, k % len(self.coordinates), step) for key, s in runs.items() for k, step in key]
        return Stencil(len(runs), _entries(steps), _entries(factors))

    def moved(self, points: np.ndarray, stencil: Stencil, runs: slice, axis: int = 0) -> np.ndarray:
        """Some of the stencil's points around each row, with the runs on this `axis` and the rows on the other."""
        moved = np.expand_dims(points, axis).repeat(runs.stop - runs.start, axis)
        own = slice(*np.searchsorted(stencil.steps.rows, [runs.start, runs.stop]))
        run, coordinate, step = (each[own] for each in stencil.steps)
        moved.swapaxes(0, axis)[run - runs.start, :, coordinate] += step[:, None]
        return moved

    def arguments(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(..., coordinates)` points as the inputs and weights of `runner`."""
        parts = points[..., self.n_turns :], points[..., : self.n_turns].real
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


def _entries(entries: Sequence[tuple[int, int, complex]]) -> Entries:
    rows, columns, values = np.array(entries).reshape(-1, 3).T
    return Entries(rows.real.astype(int), columns.real.astype(int), values)

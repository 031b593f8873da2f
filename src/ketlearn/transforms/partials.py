"""Exact partial derivatives of any order, as sums of runs at shifted angles."""

import math
from collections.abc import Iterator, Sequence
from math import pi
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, Angle, apply, dependence
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.circuit.readouts import Resolved, State, resolve
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import KetlearnError
from ketlearn.simulate.protocol import Backend
from ketlearn.transforms.angles import shiftable, split_angles

BLOCK_BYTES = 2**25  # the most that one batch of runs holds, unless a single run needs more
AMPLITUDE_STEP = 2.0  # no multiple of it can cancel a unit vector


def blocks(count: int, bytes_each: int) -> list[slice]:
    """Consecutive ranges of `count` items, each within BLOCK_BYTES or a single item."""
    return row_blocks(count, BLOCK_BYTES // max(1, bytes_each))


class Stencil(NamedTuple):
    """Derivative j is the sum over s of `factors[j, s]` times the output at the point + `shifts[s]`."""

    shifts: sparse.csr_array
    factors: sparse.csr_array


class Partials:
    """A circuit's output as a function of its `coordinates`: its turn angles, then its amplitudes.

    The output is a sinusoid of each angle. Amplitudes that depend on the `moving` symbols are normalised
    in `coordinates`, and the output is continued off the unit sphere as the quadratic (for `State()`,
    linear) form that it is, so central differences of any step are exact for them too.
    """

    def __init__(self, circuit: Circuit, readout: Resolved, backend: Backend, moving: int) -> None:
        self._degree = 1 if isinstance(readout, State) else 2
        split = split_angles(circuit, global_phase=self._degree == 1)
        self._runner = backend.runner(split.circuit, readout)
        self._n_turns = len(split.angles)
        self.columns = math.prod(resolve(readout, circuit)[1])
        self.dtype = np.dtype(complex if self._degree == 1 else float)
        self.coordinates: list[Angle] = list(split.angles)
        self.spheres: list[slice] = []
        for operation in circuit.operations:
            if operation.name == AMPLITUDES and any(map(dependence, operation.angles)):
                entries, start = operation.angles, len(self.coordinates)
                if any(dependence(entry) & moving for entry in entries):
                    scale = max((abs(e) for e in entries if isinstance(e, float)), default=0) or 1.0
                    entries = tuple(entry / scale for entry in entries)
                    squares = sum(entry * entry for entry in entries)
                    # The last term is NaN where the squares leave the range of doubles, so that it is mended.
                    norm = apply("sqrt", squares) + 0 * (squares + 1 / squares)
                    entries = tuple(entry / norm for entry in entries)
                    self.spheres.append(slice(start, start + len(entries)))
                self.coordinates += entries

    def _rule(self, coordinate: int) -> list[tuple[float, float]]:
        """The shifts and factors of a first derivative."""
        if coordinate >= self._n_turns:
            return [(AMPLITUDE_STEP, 0.5 / AMPLITUDE_STEP), (-AMPLITUDE_STEP, -0.5 / AMPLITUDE_STEP)]
        return [(pi, 0.5)] if self._degree == 1 else [(pi / 2, 0.5), (-pi / 2, -0.5)]

    def stencil(self, partials: Sequence[tuple[int, ...]]) -> Stencil:
        """The runs that give these derivatives, each listing the coordinates it is taken by."""
        runs: dict[tuple[tuple[int, float], ...], int] = {}
        factors = []
        for j, partial in enumerate(partials):
            terms: list[tuple[dict[int, float], float]] = [({}, 1.0)]
            for k in partial:
                terms = [
                    (moves | {k: moves.get(k, 0.0) + step}, factor * share)
                    for moves, factor in terms
                    for step, share in self._rule(k)
                ]
            for moves, factor in terms:
                key = tuple(sorted(move for move in moves.items() if move[1]))
                factors.append((j, runs.setdefault(key, len(runs)), factor))
        shifts = [(s, k, step) for key, s in runs.items() for k, step in key]
        return Stencil(
            _sparse(shifts, (len(runs), len(self.coordinates))), _sparse(factors, (len(partials), len(runs)))
        )

    def batches(self, points: np.ndarray, stencil: Stencil) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """The shifted points, `(shifts, rows, coordinates)`, in pieces with the ranges that they cover."""
        self._check(points)
        points = np.hstack([shiftable(points[:, : self._n_turns].real), points[:, self._n_turns :]])
        run_bytes, count = 16 * (len(self.coordinates) + self.columns), stencil.shifts.shape[0]
        for shifts in blocks(count, run_bytes):
            steps = (stencil.shifts if shifts == slice(0, count) else stencil.shifts[shifts]).toarray()[
                :, None
            ]
            for rows in blocks(len(points), run_bytes * len(steps)):
                yield shifts, rows, points[rows] + steps

    def values(self, points: np.ndarray) -> np.ndarray:
        """The output at `(..., coordinates)` points."""
        flat = _as_rows(points)
        outputs = self._runner.forward(*self._arguments(flat))
        if self.spheres:
            outputs = outputs * self._growth(flat)[0]
        return outputs.reshape(*points.shape[:-1], self.columns)

    def values_and_gradients(
        self, points: np.ndarray, cotangent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The output at `(..., coordinates)` points, and the cotangent carried back to them."""
        flat, weighting = _as_rows(points), np.ascontiguousarray(_as_rows(cotangent), self.dtype)
        has_amplitudes = len(self.coordinates) > self._n_turns
        outputs, pull = self._runner.vjp(*self._arguments(flat), ON_WEIGHTS | ON_INPUTS * has_amplitudes)
        by_amplitudes, by_turns = pull(weighting)
        gradients = np.hstack([by_turns, by_amplitudes]) if has_amplitudes else by_turns
        if self.spheres:
            growth, log_slopes = self._growth(flat)
            level = (weighting.conj() * outputs).real.sum(1, keepdims=True)
            outputs, gradients = outputs * growth, (gradients + level * log_slopes) * growth
        return outputs.reshape(cotangent.shape), gradients.reshape(points.shape)

    def _check(self, points: np.ndarray) -> None:
        is_complex = np.iscomplexobj(points)
        if not np.isfinite(points).all() or (is_complex and points[:, : self._n_turns].imag.any()):
            raise KetlearnError("An angle is not a finite real number, or a row of amplitudes is all zeros.")
        if is_complex and any(points[:, sphere].imag.any() for sphere in self.spheres):
            raise KetlearnError(
                "This derivative is not supported where amplitudes() holds both complex inputs and weights."
            )

    def _arguments(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        turns, amplitudes = points[:, : self._n_turns].real, points[:, self._n_turns :]
        return np.ascontiguousarray(amplitudes), np.ascontiguousarray(turns)

    def _growth(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factor that undoes the engine's normalisation, and the gradient of its logarithm."""
        growth, log_slopes = np.ones((len(points), 1)), np.zeros(points.shape)
        for sphere in self.spheres:
            vectors = points[:, sphere].real
            squares = (vectors * vectors).sum(1, keepdims=True)
            growth *= squares ** (self._degree / 2)
            log_slopes[:, sphere] = self._degree * vectors / squares
        return growth, log_slopes


def _as_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _sparse(entries: Sequence[tuple[int, int, float]], shape: tuple[int, int]) -> sparse.csr_array:
    rows, columns, values = np.array(entries).reshape(-1, 3).T
    return sparse.csr_array((values, (rows.astype(int), columns.astype(int))), shape=shape)

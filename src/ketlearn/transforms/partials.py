"""Shifts for exact runners, where the chain rule is symbolic and many runs are summed by sparse products."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, apply
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import KetlearnError
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.transforms.angles import shiftable
from ketlearn.transforms.shifts import Shifts, Stencil

BLOCK_BYTES = 2**25  # the most that one batch of runs holds, unless a single run needs more


def blocks(count: int, bytes_each: int) -> list[slice]:
    """Consecutive ranges of `count` items, each within BLOCK_BYTES or a single item."""
    return row_blocks(count, BLOCK_BYTES // max(1, bytes_each))


def factor_matrix(stencil: Stencil, n_derivatives: int) -> sparse.csr_array:
    rows, columns, values = stencil.factors
    return sparse.csr_array((values, (rows, columns)), shape=(n_derivatives, stencil.n_runs))


class Partials(Shifts):
    """Its `coordinates` normalise the moving amplitudes themselves."""

    def __init__(self, request: Request, plan: Plan, moving: int) -> None:
        super().__init__(request, plan, moving)
        self.dtype = np.dtype(complex if self.degree == 1 else float)
        for sphere in self.spheres:
            scale = max((abs(e) for e in self.coordinates[sphere] if isinstance(e, float)), default=0) or 1.0
            entries = [entry / scale for entry in self.coordinates[sphere]]
            squares = sum(entry * entry for entry in entries)
            # The last term is NaN where the squares leave the range of doubles, so that it is mended.
            norm = apply("sqrt", squares) + 0 * (squares + 1 / squares)
            self.coordinates[sphere] = [entry / norm for entry in entries]

    def batches(self, points: np.ndarray, stencil: Stencil) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """The shifted points, `(runs, rows, coordinates)`, in pieces with the ranges that they cover."""
        is_complex = np.iscomplexobj(points)
        if not np.isfinite(points).all() or (is_complex and points[:, : self.n_angles].imag.any()):
            raise KetlearnError("An angle is not a finite real number, or a row of amplitudes is all zeros.")
        if is_complex and any(points[:, sphere].imag.any() for sphere in self.spheres):
            raise KetlearnError(
                "This derivative is not supported where amplitudes() holds both complex inputs and weights."
            )
        points = np.hstack([shiftable(points[:, : self.n_turns].real), points[:, self.n_turns :]])
        run_bytes = 16 * (len(self.coordinates) + self.columns)
        for runs in blocks(stencil.n_runs, run_bytes):
            for rows in blocks(len(points), run_bytes * (runs.stop - runs.start)):
                yield runs, rows, self.moved(points[rows], stencil, runs)

    def values_and_gradients(
        self, points: np.ndarray, cotangent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The output at `(..., coordinates)` points, and the cotangent carried back to them."""
        has_amplitudes = len(self.coordinates) > self.n_angles
        outputs, pull = self.runner.vjp(*self.arguments(points), ON_WEIGHTS | ON_INPUTS * has_amplitudes)
        by_amplitudes, by_turns = pull(np.ascontiguousarray(cotangent, self.dtype).reshape(outputs.shape))
        gradients = (np.hstack([by_turns, by_amplitudes]) if has_amplitudes else by_turns).reshape(
            points.shape
        )
        outputs = outputs.reshape(cotangent.shape)
        for sphere in self.spheres:  # undo the engine's normalisation
            squares, level = self.squares(points, sphere), np.vecdot(cotangent, outputs).real[..., None]
            gradients[..., sphere] += level * self.degree * points[..., sphere].real / squares
            outputs, gradients = (each * squares ** (self.degree / 2) for each in (outputs, gradients))
        return outputs, gradients

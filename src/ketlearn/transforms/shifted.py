"""Gradients as a device gives them: from one run a row, and two more for each turn that matters."""

import numpy as np

from ketlearn.circuit import evaluation
from ketlearn.circuit.arguments import NamingFaults, check_angles, check_slopes
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, WEIGHT, dependence
from ketlearn.circuit.operations import Operation, angles_of
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.runtime.memory import require
from ketlearn.simulate.method import Plan
from ketlearn.simulate.noisy import causes, read_qubits
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull, Runner
from ketlearn.simulate.statevector.starts import unit_rows
from ketlearn.simulate.structure import outline, symbols_used
from ketlearn.transforms.angles import shiftable
from ketlearn.transforms.measurement import refuse_state
from ketlearn.transforms.shifts import NoRuleError, Shifts, Stencil


class Shifted(Runner):
    """A transform that needs only values from the runner below it."""

    def __init__(self, request: Request, plan: Plan) -> None:
        refuse_state(request.readout)
        self.circuit, self.shifts = request.circuit, Shifts(request, plan, ON_INPUTS | ON_WEIGHTS)
        self.inner, self._seen = self.shifts.runner, _seen_angles(self.shifts)
        self.shots, self.rng = self.inner.shots, self.inner.rng
        self._stencils: dict[tuple[int, bool], tuple[np.ndarray, Stencil]] = {}
        self._run_size = len(self.shifts.coordinates) + self.shifts.columns

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self.inner.afford(len(inputs))
        outputs = np.empty((len(inputs), self.shifts.columns))
        for rows in self._batches(len(inputs), 1):
            outputs[rows] = self._values(self._points(inputs, weights, rows)[0], inputs, weights)
        return outputs

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        shifts, rows, (axes, stencil) = self.shifts, len(inputs), self._stencil(wrt, np.iscomplexobj(inputs))
        self._afford_gradient(rows, rows * stencil.n_runs)
        batches = self._batches(rows, stencil.n_runs)
        require(16 * rows * (self._run_size + len(axes) * shifts.columns), "This gradient by shifts")
        points, norms = self._points(inputs, weights, slice(None))
        slopes: list[np.ndarray] = []

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if not slopes:  # a second pull, as for each column of a Jacobian, costs no more runs
                slopes.append(np.concatenate([self._slopes(points[batch], stencil) for batch in batches]))
            size = len(shifts.coordinates)
            by_points = np.zeros((rows, 2 * size))
            by_points[:, axes] = np.einsum("rmc,rc->rm", slopes[0], cotangent)
            real, imaginary = np.hsplit(by_points, 2)
            by_points = real + 1j * imaginary if np.iscomplexobj(points) else real
            for sphere, norm in zip(shifts.spheres, norms, strict=True):  # less what only changes the norm
                unit, own = points[:, sphere], by_points[:, sphere]
                own[:] = (own - unit * np.vecdot(unit, own).real[:, None]) / norm[:, None]
            moved, needed = axes[axes < size], cotangent.any(axis=1, keepdims=True)
            angles = [shifts.coordinates[k] for k in moved]
            gradients = evaluation.pull_back(angles, inputs.real, weights, by_points[:, moved], wrt, needed)
            if np.isfinite(cotangent).all() and not all(np.isfinite(each).all() for each in gradients):
                check_slopes(self.circuit, inputs, weights, (wrt,), needed)
            return gradients

        return self._values(points, inputs, weights), pull

    def _values(self, points: np.ndarray, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with NamingFaults(self.circuit, inputs, weights):
            return self.inner.forward(*self.shifts.arguments(points))

    def shortcut(self) -> str:
        return self.inner.shortcut()

    def afford(self, rows: int) -> None:
        self.inner.afford(rows)

    def _afford_gradient(self, values: int, shifts: int) -> None:
        self.inner.afford(values + shifts)

    def circuits_per_row(self, wrt: int) -> int:
        return self._runs_per_row(wrt) * self.inner.circuits_per_row(0)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        text = f"{self.inner.explain(rows)}\nGradients come from more runs at shifted angles (parameter shifts): "
        try:
            text += f"{self._runs_per_row(ON_WEIGHTS)} runs a row by the weights, "
            return f"{text}{self._runs_per_row(ON_INPUTS | ON_WEIGHTS)} with the inputs too."
        except NoRuleError as refusal:
            return f"{text}but no more. {refusal}" if text.endswith(", ") else f"{text}none. {refusal}"

    def _runs_per_row(self, wrt: int) -> int:
        return 1 + self._stencil(wrt, False)[1].n_runs

    def _batches(self, rows: int, runs_per_row: int) -> list[slice]:
        row_bytes = 16 * max(runs_per_row, 1) * self._run_size
        step = max(int(min(self.inner.batch_bytes / row_bytes, rows)), 1)
        require(step * row_bytes, "The angles of these runs")
        return row_blocks(rows, step)

    def _points(
        self, inputs: np.ndarray, weights: np.ndarray, rows: slice
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Some rows' points, and the norms that each sphere's amplitudes were divided by."""
        shifts, own, norms = self.shifts, weights_of(rows, weights), list[np.ndarray]()
        points = evaluation.evaluate(shifts.coordinates[: shifts.n_angles], inputs[rows].real, own)
        points[:, : shifts.n_turns] = shiftable(points[:, : shifts.n_turns])
        for sphere in shifts.spheres:
            unit, norm = unit_rows(evaluation.evaluate(shifts.coordinates[sphere], inputs[rows], own))
            points, norms = np.hstack([points, unit]), [*norms, norm]
        if not np.isfinite(points).all():
            check_angles(self.circuit, inputs.real if np.all(norms) else inputs, weights)
        return points, norms

    def _stencil(self, wrt: int, complex_inputs: bool) -> tuple[np.ndarray, Stencil]:
        """The axes along which this gradient moves, and the runs for them."""
        if (wrt, complex_inputs) not in self._stencils:
            coordinates = self.shifts.coordinates
            spheres = (s for s in self.shifts.spheres if any(dependence(a) & wrt for a in coordinates[s]))
            entries = [k for sphere in spheres for k in range(sphere.start, sphere.stop)]
            axes = [k for k in self._seen if dependence(coordinates[k]) & wrt] + entries
            axes += [len(coordinates) + k for k in entries if complex_inputs]
            self._stencils[wrt, complex_inputs] = (
                np.array(axes, int),
                self.shifts.stencil([(k,) for k in axes]),
            )
        return self._stencils[wrt, complex_inputs]

    def _slopes(self, points: np.ndarray, stencil: Stencil) -> np.ndarray:
        """`(rows, axes, columns)`, from one batch. A row's runs stay together: journals record their order."""
        if not stencil.n_runs:
            return np.zeros((len(points), 0, self.shifts.columns))
        outputs = self.shifts.values(self.shifts.moved(points, stencil, slice(0, stencil.n_runs), axis=1))
        axes, runs, factors = stencil.factors
        firsts = np.flatnonzero(np.diff(axes, prepend=-1))
        return np.add.reduceat(outputs[:, runs] * factors[:, None], firsts, axis=1)


def _seen_angles(shifts: Shifts) -> list[int]:
    """The coordinates in the readout's light cone, which noise widens."""
    request = shifts.request
    if request.channels and any(request.channels.values()):
        events = causes(request.noisy.events(), read_qubits(refuse_state(request.readout)))
        angles = angles_of(event for event in events if isinstance(event, Operation))
    else:
        angles = outline(request.circuit, request.readout).angles()
    seen = symbols_used(request.circuit, angles, WEIGHT)
    seen[shifts.roots] = seen[[k - 1 for k in shifts.roots]]
    return list(np.flatnonzero(seen).tolist())

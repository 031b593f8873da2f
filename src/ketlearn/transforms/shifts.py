"""Gradients as a device gives them: from runs at shifted angles."""

from collections.abc import Sequence
from math import pi
from typing import NamedTuple, Protocol

import numpy as np

from ketlearn.circuit import expressions
from ketlearn.circuit.arguments import check_angles, check_slopes
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, WEIGHT, Angle, dependence
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.circuit.readouts import Resolved
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.circuit.steps import Turn
from ketlearn.runtime.memory import require
from ketlearn.simulate.protocol import Pull
from ketlearn.simulate.statevector.starts import unit_rows
from ketlearn.simulate.structure import Body, visible
from ketlearn.transforms.angles import AngleCircuit, shiftable

AMPLITUDE_STEP = 1.25  # near 1 for the least variance, but unable to cancel a unit vector


class Estimator(Protocol):
    """Samples of the circuit that `split_angles` gave."""

    columns: int
    batch_bytes: float  # the arguments that it takes at once, unless one row's shifts need more

    def estimate(self, amplitudes: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """`(runs, columns)` for the amplitudes and angles of each run."""

    def afford(self, runs: int) -> None:
        """Refuse this many more runs, if they are too many."""

    def explain(self) -> str: ...


class _Moves(NamedTuple):
    """The angles that a gradient shifts, and the amplitudes, each along 1 or i."""

    angles: np.ndarray
    amplitudes: np.ndarray
    directions: np.ndarray

    @property
    def size(self) -> int:
        return len(self.angles) + len(self.amplitudes)


class ShiftRunner:
    """Values from one run a row, and derivatives from two more for each turn that matters.

    A controlled rotation is two turns, which makes its four-term rule. The output times the squared norm
    is quadratic in the entries of `amplitudes()`, so a central difference is exact for those.
    """

    def __init__(
        self, circuit: Circuit, split: AngleCircuit, estimator: Estimator, seen: Sequence[int]
    ) -> None:
        """Only the angles of `split` at the positions `seen` can change the output."""
        self.circuit, self.estimator = circuit, estimator
        self._angles, self._amplitudes, self._seen = split.angles, split.amplitudes, seen
        starts = [op.angles for op in split.circuit.operations if op.name == AMPLITUDES]
        sizes = [len(entries) for entries in starts if dependence(entries[0])]
        self._vector_of = np.repeat(np.arange(len(sizes)), sizes)
        self._vectors = [self._vector_of == k for k in range(len(sizes))]
        self._moves: dict[tuple[int, bool], _Moves] = {}
        self._run_size = len(split.angles) + len(split.amplitudes) + estimator.columns
        self.rng = getattr(estimator, "rng", None)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self.estimator.afford(len(inputs))
        outputs = np.empty((len(inputs), self.estimator.columns))
        for rows in self._batches(len(inputs), 1):
            amplitudes, _, angles = self._point(inputs, weights, rows)
            outputs[rows] = self.estimator.estimate(amplitudes, angles)
        return outputs

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        moves, rows = self._moves_for(wrt, np.iscomplexobj(inputs)), len(inputs)
        self.estimator.afford(rows * (1 + 2 * moves.size))
        batches = self._batches(rows, 2 * moves.size)
        require(16 * rows * (self._run_size + moves.size * self.estimator.columns), "This gradient by shifts")
        amplitudes, norms, angles = self._point(inputs, weights, slice(None))
        measured: list[np.ndarray] = []

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            # A second pull, as for each column of a Jacobian, costs no more runs.
            if not measured:
                measured.append(
                    np.concatenate([self._slopes(amplitudes[b], angles[b], moves) for b in batches])
                )
            by_angles, along = np.hsplit(np.einsum("rmc,rc->rm", measured[0], cotangent), [len(moves.angles)])
            moved = [self._angles[k] for k in moves.angles]
            needed = cotangent.any(axis=1, keepdims=True)
            by_inputs, by_weights = expressions.pull_back(moved, inputs.real, weights, by_angles, wrt, needed)
            if along.size:
                by_entries = self._by_amplitudes(amplitudes, along, moves) / norms
                more = expressions.pull_back(self._amplitudes, inputs.real, weights, by_entries, wrt, needed)
                by_inputs, by_weights = by_inputs + more[0], by_weights + more[1]
            if np.isfinite(cotangent).all() and not (
                np.isfinite(by_inputs).all() and np.isfinite(by_weights).all()
            ):
                check_slopes(self.circuit, inputs, weights, (wrt,), needed)
            return by_inputs, by_weights

        return self.estimator.estimate(amplitudes, angles), pull

    def runs_per_row(self, wrt: int) -> int:
        """The runs for a value and its gradient by `wrt`, which may be 0 for none."""
        return 1 + 2 * self._moves_for(wrt, False).size

    def explain(self) -> str:
        return (
            f"{self.estimator.explain()}\nGradients by parameter shifts: {self.runs_per_row(ON_WEIGHTS)} "
            f"runs a row by the weights, {self.runs_per_row(ON_INPUTS | ON_WEIGHTS)} with the inputs too."
        )

    def _batches(self, rows: int, runs_per_row: int) -> list[slice]:
        row_bytes = 16 * max(runs_per_row, 1) * self._run_size
        step = max(int(min(self.estimator.batch_bytes / row_bytes, rows)), 1)
        require(step * row_bytes, "The angles of these runs")
        return row_blocks(rows, step)

    def _point(
        self, inputs: np.ndarray, weights: np.ndarray, rows: slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For some rows: the unit amplitudes, the norm that each was divided by, and the angles."""
        features, own = inputs[rows], weights_of(rows, weights)
        amplitudes = np.ascontiguousarray(expressions.evaluate(self._amplitudes, features, own))
        angles = np.ascontiguousarray(expressions.evaluate(self._angles, features.real, own))
        norms = np.ones(amplitudes.shape)
        for vector in self._vectors:
            amplitudes[:, vector], norm = unit_rows(amplitudes[:, vector])
            norms[:, vector] = norm[:, None]
        if not (np.isfinite(angles).all() and np.isfinite(amplitudes).all()):
            check_angles(self.circuit, inputs.real if norms.all() else inputs, weights)
        return amplitudes, norms, shiftable(angles)

    def _moves_for(self, wrt: int, complex_inputs: bool) -> _Moves:
        if (wrt, complex_inputs) not in self._moves:
            angles = [k for k in self._seen if dependence(self._angles[k]) & wrt]
            moving = [k for k, entry in enumerate(self._amplitudes) if dependence(entry) & wrt]
            entries = np.flatnonzero(np.isin(self._vector_of, self._vector_of[moving]))
            directions = np.array([1, 1j] if complex_inputs else [1.0])
            self._moves[wrt, complex_inputs] = _Moves(
                np.array(angles, int), np.tile(entries, len(directions)), directions.repeat(len(entries))
            )
        return self._moves[wrt, complex_inputs]

    def _slopes(self, amplitudes: np.ndarray, angles: np.ndarray, moves: _Moves) -> np.ndarray:
        """`(rows, moves, columns)`, from all of the shifts in one batch."""
        shape, first = (len(angles), moves.size, 2), len(moves.angles)
        if not moves.size:
            return np.zeros((*shape[:2], self.estimator.columns))
        signs, every = np.array([1.0, -1.0]), np.arange(moves.size)
        turned, stepped = (
            np.tile(array[:, None, None], (1, *shape[1:], 1)) for array in (angles, amplitudes)
        )
        turned[:, every[:first], :, moves.angles] += pi / 2 * signs
        steps = AMPLITUDE_STEP * moves.directions[:, None] * signs
        stepped[:, every[first:], :, moves.amplitudes] += steps[:, None]
        factors = np.tile(signs / 2, (*shape[:2], 1))
        squares = 1 + AMPLITUDE_STEP**2 + 2 * (amplitudes[:, moves.amplitudes, None].conj() * steps).real
        factors[:, first:] *= squares / AMPLITUDE_STEP
        outputs = self.estimator.estimate(*(a.reshape(factors.size, a.shape[-1]) for a in (stepped, turned)))
        return np.einsum("rms,rmsc->rmc", factors, outputs.reshape(*shape, -1))

    def _by_amplitudes(self, amplitudes: np.ndarray, along: np.ndarray, moves: _Moves) -> np.ndarray:
        """The gradient of the quadratic form, without its part that only changes the norm."""
        gradient = np.zeros_like(amplitudes)
        np.add.at(gradient.T, moves.amplitudes, (along * moves.directions).T)
        for vector in self._vectors:
            unit = amplitudes[:, vector]
            gradient[:, vector] -= unit * (unit.conj() * gradient[:, vector]).real.sum(axis=1, keepdims=True)
        return gradient


def seen_angles(split: AngleCircuit, readout: Resolved) -> list[int]:
    """The angles in the readout's light cone, where there is no noise."""
    steps = visible(Body.of(split.circuit), readout).steps
    return weights_under([step.angle for step in steps if isinstance(step, Turn)])


def weights_under(angles: Sequence[Angle]) -> list[int]:
    return sorted({node.index for node in expressions.walk(angles) if node.op == WEIGHT})

"""Moving a fitted model to other noise: a few probes show how its outputs have changed, and that is undone."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ketlearn import schema
from ketlearn.backends.cost import Cost, afford, circuits_in_calls
from ketlearn.backends.function import Function, compile
from ketlearn.backends.protocol import Backend, is_ideal, settings_of
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.checks import whole_number
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.estimators.diagnosis import TrainingWarning
from ketlearn.estimators.hardware import HardwareModel
from ketlearn.kernels.bandwidth import sample_rows
from ketlearn.simulate.runner import Runner

# From outputs to what they would have been where the model was fitted.
Correction: TypeAlias = Callable[[np.ndarray], np.ndarray]
Measure: TypeAlias = Callable[[int], np.ndarray]  # runs the first so many probes
# From the probes' expected and corrected outputs, what the model makes of each.
Effect: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

UNCORRECTED: Correction = np.asarray
PROBES, FEWEST_PROBES, CANDIDATES = 32, 8, 256
FEWEST_SUMMED_ROWS, MOST_SUMMED_ROWS = 10, 1000  # the mean and spread of fewer would give the rows away
# What noise is thought to do before any probe is run: the spread of a scale about 1, and of an offset about 0.
SCALE_SPREAD, OFFSET_SPREAD = 0.5, 0.1
LEAST_SCATTER = 1e-9  # of the outputs' size, for rounding
MOST_ERROR = (
    0.5  # the mean square that is left after the correction, over the variance of the model's outputs
)


class MovingWarning(TrainingWarning):
    """A model may not predict on its new back end as it did where it was fitted.

    Its outputs there may be mostly noise, or it could not run the probes that would have corrected them.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=kl.MovingWarning):
    ...     kl.KernelClassifier().fit([[0.0], [1.0]], [0, 1]).predict([[0.9]])
    array([1])
    """


def undoing(expected: np.ndarray, measured: np.ndarray) -> Correction:
    """For each column, the inverse of the line `measured = scale * expected + offset`.

    The line is a Bayesian fit, so that a column which hardly varies over the probes gets no wild slope.
    """
    size = np.abs(expected).max() or 1.0
    x, y = expected.T / size, measured.T / size
    design = np.stack([x, np.ones_like(x)], axis=2)
    residuals = y[..., None] - design @ (np.linalg.pinv(design, 1e-9) @ y[..., None])
    scatter = np.sum(residuals**2, axis=(1, 2)) / (len(expected) - 2) + LEAST_SCATTER**2
    # The prior is two more rows of the least-squares problem.
    prior = np.sqrt(scatter)[:, None, None] * np.diag([1 / SCALE_SPREAD, 1 / OFFSET_SPREAD])
    solver = np.linalg.pinv(np.concatenate([design, prior], axis=1))
    scale, offset = (solver[..., : len(expected)] @ (y - x)[..., None])[..., 0].T + np.array([[1], [0]])
    # Noise does not turn an output upside down: a negative scale is the scatter's doing.
    slope = np.abs(scale) / (scale**2 + scatter * np.sum(solver[:, 0] ** 2, axis=1))
    middle = x.mean(axis=1)
    bias = size * (middle - slope * (scale * middle + offset))
    return lambda outputs: slope * outputs + bias


def _warn(message: str) -> None:
    warnings.warn(message, MovingWarning, stacklevel=2)


class Recalibration:
    """Probes, with their outputs where the model was fitted. They run before its first rows on a new back end."""

    def __init__(self, measure: Measure, expected: np.ndarray, effect: Effect | None = None) -> None:
        self.measure, self.expected, self.effect = measure, expected, effect
        self.pending, self.correct = len(expected), UNCORRECTED

    def correction(self, runners: Sequence[Runner], runs: int) -> Correction:
        """For so many runs on each runner, which are refused if they alone pass the budget.

        The probes are a call of their own. Their number depends on the budget, and a restarted run must still
        recognise the rows that it has paid for.
        """
        afford(runners, runs)
        count = self.pending
        while self.pending and count >= FEWEST_PROBES:
            with suppress(LimitError):
                afford(runners, runs, count)
                self._learn(self.measure(count))
            count //= 2
        if self.pending:
            _warn(
                "The budget leaves no room for a calibration run, so the outputs are used as measured, and noise "
                "may shift every prediction. Raise budget=, or set recalibrate=False."
            )
        return self.correct

    def _learn(self, measured: np.ndarray) -> None:
        expected = self.expected[: len(measured)]
        self.pending, self.correct = 0, undoing(expected, measured)
        found = self.correct(measured)
        if self.effect is not None:
            expected, found = self.effect(expected, found)
        spread = expected.var(axis=0).mean()
        varies = spread > LEAST_SCATTER * np.mean(expected**2)
        if varies and np.mean((found - expected) ** 2) > MOST_ERROR * spread:
            _warn(
                "On this back end the model's outputs may be mostly noise, which no scale and bias can undo. Use "
                "more shots, or fit the model under this noise, as hardware= does."
            )


NO_PROBES = Recalibration(lambda count: np.empty(0), np.empty(0))


def simulated_noise(backend: Backend | None) -> Simulator | None:
    """The simulator whose outputs are the means of this back end's; None where there is none, as for a device."""
    plain = settings_of(backend or Simulator()).without_shots()
    if not isinstance(plain, Simulator):
        return None
    return Simulator(
        noise=plain.noise, tolerance=plain.tolerance, seed=plain.seed if plain.tolerance else None
    )


class MovableModel(HardwareModel):
    """A model with the parameter `recalibrate`. `fitted_on_` simulates the noise that it was fitted under.

    By default its outputs are those of `circuit_`, and its probes are made-up rows.
    """

    recalibrate: bool
    fitted_on_: Simulator | None
    input_moments_: np.ndarray | None

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.recalibrate, bool | np.bool_):
            raise KetlearnError(f"recalibrate must be True or False, not {self.recalibrate!r}.")

    def cost(self, rows: int = 1) -> Cost:
        """What predicting so many rows would send to the model's device; nothing on a simulator.

        Parameters
        ----------
        rows : int, default=1
            The rows of one call.

        Returns
        -------
        Cost
            The `circuits` and `shots`, with those of the calibration run if it has yet to be made.

        Examples
        --------
        >>> model = kl.KernelClassifier().fit([[0.0], [1.0]], [0, 1])
        >>> model.cost(100)
        Cost(circuits=0, shots=0)
        """
        check_is_fitted(self)
        runners, runs = self._runners(), self._runs_for(whole_number(rows, "rows"))
        probes = self._recalibration().pending if runs else 0
        circuits = [circuits_in_calls(runner, runs, probes) for runner in runners]
        return Cost(
            sum(circuits), sum(n * (each.shots or 0) for n, each in zip(circuits, runners, strict=True))
        )

    def _settle(self, rows: np.ndarray | None = None) -> None:
        """Note the noise that the model is being fitted under and, for a new fit, where its prepared rows lie."""
        self.fitted_on_ = self._training_noise()
        if rows is not None:
            sample = rows.real
            enough = len(sample) >= FEWEST_SUMMED_ROWS and np.abs(sample).max(initial=0) < schema.LARGE
            self.input_moments_ = np.array([sample.mean(axis=0), sample.std(axis=0)]) if enough else None

    def _training_noise(self) -> Simulator | None:
        placement = vars(self).get("hardware_")
        return placement.backend_for(None) if placement else simulated_noise(self._runs_on())

    def _needs_correction(self) -> bool:
        """Whether it runs under other noise than it was fitted under. Shots alone move no mean."""
        home, backend = self.fitted_on_, self._runs_on()
        if home is None or not self.recalibrate:
            return False
        here = Simulator() if is_ideal(backend) else simulated_noise(backend)
        return here is None or here.noise != home.noise

    def _recalibration(self) -> Recalibration:
        if not self._needs_correction():
            return NO_PROBES
        return self._derived.kept("recalibration", self._probed_for(), self._probing)

    def _correction(self, rows: int) -> Correction:
        """With room left in the budget for so many rows."""
        runners = self._runners()  # first, as it may bring a kernel to the model's back end
        return self._recalibration().correction(runners, self._runs_for(rows))

    def _outputs(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        correct = self._correction(len(rows)) if self._needs_correction() else UNCORRECTED
        return correct(super()._outputs(rows, weights))

    def _runners(self) -> Sequence[Runner]:
        return [self._function().runner]

    def _runs_for(self, rows: int) -> int:
        return rows

    def _probed_for(self) -> list[Any]:
        """What a calibration depends on. Users may edit the model in place."""
        return [self.fitted_on_, self._function(), np.asarray(self.weights_).tobytes()]

    def _probing(self) -> Recalibration:
        home, weights, moments = self.fitted_on_, np.array(self.weights_), self.input_moments_
        try:
            probes, expected = self._derived.kept(  # the same for every back end that it moves to
                "probes",
                [*self._function_sources(home), weights.tobytes(), moments],
                lambda: _made_up_probes(compile(self.circuit_, self.readout_, home), weights, moments),
            )
        except KetlearnError as error:
            _warn(f"The outputs are used as measured, since no probes could be simulated. {error}")
            return NO_PROBES
        run = self._function()
        return Recalibration(lambda count: run(probes[:count], weights).reshape(count, -1), expected)


def _made_up_probes(
    home: Function, weights: np.ndarray, moments: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows like those of the fit, and their outputs. Every second one takes an output to an end of its range."""
    unit = np.random.default_rng(0).uniform(-1, 1, (CANDIDATES, home.circuit.n_inputs))
    # The later boxes are for a circuit whose angles are undefined somewhere in the earlier.
    boxes = [] if moments is None else [(moments[0], reach * moments[1]) for reach in (2.0, 1.0, 0.25)]
    for middle, reach in [*boxes, (0.0, np.pi / 2)]:
        with suppress(KetlearnError):
            outputs = home(rows := middle + reach * unit, weights)
            break
    else:
        outputs = home(rows := (1 + unit) / 2, weights)
    outputs = outputs.reshape(CANDIDATES, -1)
    ranked = np.argsort(outputs[:, sample_rows(outputs.shape[1], PROBES)], axis=0, kind="stable")
    ends = np.stack([ranked, ranked[::-1]], axis=2).ravel()[: PROBES // 2]
    chosen = np.column_stack([ends, np.arange(PROBES // 2)]).ravel()
    return rows[chosen], outputs[chosen]


schema.declare(
    MovableModel,
    settings={"recalibrate": schema.instance(bool, np.bool_)},
    # An older file is taken to have been fitted on the back end that it names.
    learned={"fitted_on": (schema.NONE | schema.instance(Simulator)).if_absent(MovableModel._training_noise)},
)

"""Exact values with the scatter of so many shots added, and exact gradients: for training towards a device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ketlearn.backends.protocol import Backend, Settings, runner_for
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Probs, Resolved
from ketlearn.circuit.terms import Term
from ketlearn.simulate.runner import Pull, Runner
from ketlearn.transforms.linear import Linear
from ketlearn.transforms.measurement import refuse_state, settings_for
from ketlearn.transforms.summed import Over


@dataclass(frozen=True)
class Scattered(Settings):
    """Each term or probability of `backend` gets a normal error, with the variance of its mean over `shots`.

    True shots need the joint outcomes of all qubits, and this only each term's light cone. So the errors of
    different terms are independent. With `repeating`, every call draws the same numbers, which a line search needs.
    """

    backend: Backend
    shots: int
    repeating: bool = False
    exact = False

    def runner(self, circuit: Circuit, readout: Resolved) -> Runner:
        if isinstance(measured := refuse_state(readout), Probs):
            return _Scatter(runner_for(circuit, measured, self.backend), np.zeros(1), self)
        terms, lowest, sums = separate_terms(measured)
        return Linear(
            _Scatter(runner_for(circuit, terms, self.backend), lowest, self), len(lowest), lambda: [sums]
        )


def separate_terms(columns: Sequence[Observable]) -> tuple[tuple[Observable, ...], np.ndarray, np.ndarray]:
    """The constant 1 and each measured term; the lowest value of each; and their coefficients in the columns."""
    constants, settings = settings_for(columns)
    terms = [term for setting in settings for term in setting.terms]
    lowest = np.array([1.0, *(-1.0 if term.x | term.z else 0.0 for term in terms)])
    sums = np.vstack([constants, *(setting.coefficients for setting in settings)])
    return tuple(Observable((term,)) for term in (Term(1.0), *terms)), lowest, sums


class _Scatter(Over):
    """A shot gives each column either its `lowest` value or 1."""

    def __init__(self, inner: Runner, lowest: np.ndarray, settings: Scattered) -> None:
        super().__init__([inner])
        self.lowest, self.count = lowest, settings.shots
        self.rng = None if settings.repeating else np.random.default_rng(0)

    def _scattered(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values with their errors, and the slope of each by its exact value."""
        draws = (self.rng or np.random.default_rng(0)).standard_normal(values.shape) / self.count**0.5
        draws *= self.lowest < 1
        # The floor, far below one shot's worth, keeps the slope finite where an outcome is certain.
        spread = np.sqrt(np.maximum((1 - values) * (values - self.lowest), 0) + 0.01 / self.count)
        return values + draws * spread, 1 + draws * (1 + self.lowest - 2 * values) / (2 * spread)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._scattered(self.inner.forward(inputs, weights))[0]

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        exact, pull = self.inner.vjp(inputs, weights, wrt)
        values, slopes = self._scattered(exact)
        return values, lambda cotangent: pull(cotangent * slopes)

"""Several runners as one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from textwrap import indent

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull, Runner


class Over(Runner):
    """A runner that calls each of these once for a call of its own, and so declares what they do."""

    def __init__(self, runners: Sequence[Runner]) -> None:
        self.runners, self.shots, self.rng = runners, runners[0].shots, runners[0].rng
        self.numbers_per_row = sum(each.numbers_per_row for each in runners)
        self.state_bytes = max(each.state_bytes for each in runners)
        self.held_bytes = sum(each.held_bytes for each in runners)
        self.tolerance = next((each.tolerance for each in runners if each.tolerance), None)

    @property
    def inner(self) -> Runner:
        return self.runners[0]

    def tightened(self, factor: float) -> Runner:
        twin = copy(self)
        twin.runners = [each.tightened(factor) if each.tolerance else each for each in self.runners]
        twin.tolerance = self.tolerance and self.tolerance * factor
        return twin

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        first, *others = (each.explain(rows) for each in self.runners)
        head = [f"It takes {len(self.runners)} separate runs. The first:"] * bool(others)
        return "\n".join([*head, first, *(indent(f"The next: {text}", "  ") for text in others)])

    def afford(self, rows: int) -> None:
        for each in self.runners:
            each.afford(rows)

    def circuits_per_row(self, wrt: int) -> int:
        return sum(each.circuits_per_row(wrt) for each in self.runners)

    def circuits(self, rows: int, wrt: int) -> int:
        return sum(each.circuits(rows, wrt) for each in self.runners)

    def afford_circuits(self, circuits: int) -> None:
        self.inner.afford_circuits(circuits)

    def shortcut(self) -> str:
        return min((each.shortcut() for each in self.runners), key=bool)

    def truncation(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.max([each.truncation(inputs, weights) for each in self.runners], axis=0))


class Summed(Over):
    """Each runner's columns are added to the output's at its `places`."""

    def __init__(self, runners: Sequence[Runner], places: Sequence[Sequence[int]], columns: int) -> None:
        super().__init__(runners)
        self.places, self.columns = [np.asarray(each) for each in places], columns

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self.afford_circuits(self.circuits(len(inputs), 0))
        values = []
        for runner in self.runners:
            with self._lending_stream(runner):
                values.append(runner.forward(inputs, weights))
        return self._sum(values)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        self.afford_circuits(self.circuits(len(inputs), wrt))
        results = []
        for runner in self.runners:
            with self._lending_stream(runner):
                results.append(runner.vjp(inputs, weights, wrt))

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            totals = np.zeros_like(inputs), np.zeros(weights.shape)
            for runner, places, (_, pull_own) in zip(self.runners, self.places, results, strict=True):
                with self._lending_stream(runner):
                    add_gradients(totals, pull_own(cotangent.take(places, axis=1)), wrt)
            return totals

        return self._sum([values for values, _ in results]), pull

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._sum([each.error(inputs, weights) for each in self.runners])

    def _sum(self, values: Sequence[np.ndarray]) -> np.ndarray:
        outputs = np.zeros((len(values[0]), self.columns), values[0].dtype)
        for places, own in zip(self.places, values, strict=True):
            np.add.at(outputs.T, places, own.T)
        return outputs

    @contextmanager
    def _lending_stream(self, runner: Runner) -> Iterator[None]:
        """One seed starts every runner's stream alike. Taking turns on the first keeps their draws apart."""
        if self.rng is None or runner.rng is None:
            yield
            return
        runner.rng.bit_generator.state = self.rng.bit_generator.state
        yield
        self.rng.bit_generator.state = runner.rng.bit_generator.state


def add_gradients(totals: Sequence[np.ndarray], gradients: Sequence[np.ndarray], wrt: int) -> None:
    for total, gradient, flag in zip(totals, gradients, (ON_INPUTS, ON_WEIGHTS), strict=False):
        if wrt & flag:
            total += gradient

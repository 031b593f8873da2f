"""Draw trajectories for each row until the mean's estimated error is within the tolerance."""

from math import ceil
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.readouts import State
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import TooEntangledError
from ketlearn.runtime.memory import require
from ketlearn.simulate.method import Executable
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import NUMBERS_PER_BLOCK, ROWS_EXPLAINED, Pull
from ketlearn.simulate.sampling import SLOPES, STANDARD_ERRORS, VALUES, stream_for
from ketlearn.simulate.trajectories.jumps import Jumps
from ketlearn.simulate.trajectories.reading import Reading
from ketlearn.simulate.trajectories.sampler import Sampler, operations_of
from ketlearn.simulate.trajectories.signs import Signs, are_signs

FIRST_COUNT, MOST_COUNT = 32, 10**7
LIKELY_SPREAD = 0.15  # of a column's range, for estimating costs
CYCLES_PER_ROW = 2e6


class _Estimate(NamedTuple):
    values: np.ndarray
    errors: np.ndarray
    drawn: int
    sampler: Sampler


class TrajectoryRunner(Executable):
    """It holds no random state: with a seed, a row's draws follow from that and the row's own numbers.

    A gradient takes as many trajectories as the value did, but other ones. So its error is independent of the
    value's, and their product, as in the gradient of a square loss, has no bias.
    """

    name, may_give_up = "trajectories", True
    idea = "The circuit is run many times with errors drawn at random, and the outputs are averaged."

    def __init__(self, request: Request, tolerance: float) -> None:
        assert not isinstance(request.readout, State)
        self._tolerance, self.seed, self.dtype = tolerance, request.seed, request.dtype
        require(64 * request.columns, "The outputs of one trajectory")
        self.reading = Reading(request.readout, request.misreads)
        operations = operations_of(request.noisy, request.readout)
        self.sampler: Sampler = (Signs if are_signs(operations) else Jumps)(request, operations, self.reading)
        self.state_bytes, self.columns = self.sampler.state_bytes, request.columns
        self.numbers_per_row = 2 * self.columns
        self._most_at_once = NUMBERS_PER_BLOCK // (self.sampler.numbers_each + self.columns)

    def _needed(self, variances: np.ndarray, share: float) -> float:
        """The count at which `_errors` would reach the tolerance."""
        scale = min(STANDARD_ERRORS * share / self._tolerance, 1e30)
        half = variances * scale**2 / 2
        return float(np.max(half + np.hypot(half, self.reading.ranges * scale)))

    def _errors(self, variances: np.ndarray, count: int, share: float) -> np.ndarray:
        """As if one more trajectory had lain a whole range away, since a rare outcome may not have come up yet."""
        spread = np.sqrt(variances / count + (self.reading.ranges / count) ** 2)
        return np.asarray(STANDARD_ERRORS * share * spread)

    def cost(self, rows: int) -> float:
        count = max(self._needed((LIKELY_SPREAD * self.reading.ranges) ** 2, self.sampler.share), FIRST_COUNT)
        return rows * (CYCLES_PER_ROW + self.sampler.cost(ceil(min(count, 1e15))))

    def gradient_cost(self, rows: int) -> float:
        return 5 * self.cost(rows)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return (
            f"The mean of random trajectories, drawn for each row until {STANDARD_ERRORS} standard errors are "
            f"within {self._tolerance:g}. {self.sampler.explain()}"
        )

    def shortcut(self) -> str:
        return self.sampler.shortcut()

    def _estimate(self, inputs: np.ndarray, weights: np.ndarray) -> _Estimate:
        sampler, reading = self.sampler.for_row(inputs, weights), self.reading
        rng = stream_for(self.seed, VALUES, inputs, weights)
        clean = reading.mixed(sampler.values(inputs, weights, None, 1))[0] if sampler.share < 1 else 0.0
        mean, squares, errors = np.zeros((3, self.columns))
        count, wanted = 0, FIRST_COUNT if sampler.share else 0
        while count < wanted:
            for block in row_blocks(wanted - count, self._most_at_once):
                values = reading.mixed(sampler.values(inputs, weights, rng, block.stop - block.start))
                count, apart = count + len(values), values - mean
                mean = mean + apart.sum(axis=0) / count
                squares = squares + np.sum(apart * (values - mean), axis=0)
            variances = np.maximum(squares, 0) / (count - 1)
            if (errors := self._errors(variances, count, sampler.share)).max() > self._tolerance:
                if (needed := self._needed(variances, sampler.share)) > MOST_COUNT:
                    raise TooEntangledError(
                        f"{count:,} trajectories reached an error of {errors.max():.2g}. A tolerance of "
                        f"{self._tolerance:g} would take about {needed:.1g}; the limit is {MOST_COUNT:,} a row."
                    )
                wanted = FIRST_COUNT * ceil(min(1.02 * needed, 4 * count) / FIRST_COUNT)
        return _Estimate((1 - sampler.share) * clean + sampler.share * mean, errors, count, sampler)

    def _estimates(self, inputs: np.ndarray, weights: np.ndarray) -> list[_Estimate]:
        self.sampler.angles.values(inputs, weights)  # a fault is found here, where its row is known
        return [self._estimate(*row) for row in _rows(inputs, weights)]

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.vjp(inputs, weights, 0)[0]

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([each.errors for each in self._estimates(inputs, weights)])

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        estimates = self._estimates(inputs, weights)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = zip(_rows(inputs, weights), estimates, cotangent, strict=True)
            slopes = np.array([self._slopes(*row, estimate, own, wrt) for row, estimate, own in rows])
            by_inputs, by_weights = np.split(slopes, [inputs.shape[1]], axis=1)
            return by_inputs, by_weights.real if weights.ndim == 2 else by_weights.real.sum(axis=0)

        return (np.array([each.values for each in estimates]) + self.reading.constants).astype(
            self.dtype
        ), pull

    def _slopes(
        self, inputs: np.ndarray, weights: np.ndarray, estimate: _Estimate, cotangent: np.ndarray, wrt: int
    ) -> np.ndarray:
        sampler, rng = estimate.sampler, stream_for(self.seed, SLOPES, inputs, weights)
        asked = self.reading.pulled(cotangent), float(cotangent @ estimate.values), wrt
        total = np.zeros(inputs.size + len(weights), inputs.dtype)
        if sampler.share < 1:
            total += (1 - sampler.share) * sampler.slopes(inputs, weights, None, 1, *asked)
        for block in row_blocks(estimate.drawn, self._most_at_once):
            own = sampler.slopes(inputs, weights, rng, block.stop - block.start, *asked)
            total += sampler.share / estimate.drawn * own
        return total


def _rows(inputs: np.ndarray, weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(inputs[k : k + 1], weights[k] if weights.ndim == 2 else weights) for k in range(len(inputs))]

"""Observables as sums of parities: exact, or with random signs until their errors are within a tolerance."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.observables import Observable
from ketlearn.errors import LimitError, TooEntangledError
from ketlearn.simulate.iqp.finding import Found
from ketlearn.simulate.iqp.strings import sums_for
from ketlearn.simulate.iqp.sums import as_rows
from ketlearn.simulate.method import Executable
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull
from ketlearn.simulate.sampling import SLOPES, STANDARD_ERRORS, VALUES, stream_for

Array = np.ndarray

FIRST_COUNT, MOST_COUNT = 256, 2**26
MOST_EXACT_CYCLES = 3e10  # for a row
LIKELY_VARIANCE = 0.1  # of a term, for estimating costs
CYCLES_PER_ROW, CYCLES_PER_GATE = 1e6, 60


class _Estimate(NamedTuple):
    values: Array
    errors: Array
    terms: int  # of each parity


class ParityRunner(Executable):
    """It holds no random state: with a seed, a row's signs follow from that and the row's angles.

    A gradient draws other signs than the value did, so that their product, as in a square loss, has no bias.
    """

    polynomial = True
    idea = (
        "The gates can act in any order, so each output is an average over bit strings, and no state is held."
    )

    def __init__(self, name: str, found: Found, observables: Sequence[Observable], request: Request) -> None:
        self.name, self.dtype, self.seed = name, request.dtype, request.seed
        self._tolerance, n_qubits = request.tolerance, request.circuit.n_qubits
        terms = [
            (k, each) for k, own in enumerate(observables) for term in own.terms for each in term.paulis()
        ]
        numbers = {read: k for k, read in enumerate(dict.fromkeys((term.x, term.z) for _, term in terms))}
        self.parities, signs = as_rows(found.parities(numbers), n_qubits)
        columns, places = np.array([(k, numbers[term.x, term.z]) for k, term in terms], int).reshape(-1, 2).T
        shares = np.array([term.coefficient for _, term in terms]) * signs[places]
        self.mixing = csr_array((shares, (columns, places)), shape=(len(observables), len(numbers)))
        self.sums = sums_for(*as_rows(found.strings, n_qubits))
        self.sizes, self.held_bytes = self.sums.sizes(self.parities), 100 * len(found.angles)
        self.n_gates, self.numbers_per_row = len(found.angles), 4 * len(found.angles)
        self.may_give_up = self._tolerance is not None and self.sizes.max(initial=0) > FIRST_COUNT
        if self._tolerance is None and self._cycles(np.inf) > MOST_EXACT_CYCLES:
            raise LimitError(
                "An exact sum needs gates on one or two qubits, and doubles with each qubit of a parity. "
                "With Simulator(tolerance=...) it is sampled."
            )
        self.angles = Angles(found.angles)

    def _cycles(self, count: float) -> float:
        terms = float(np.minimum(self.sizes, count) @ self.sums.cycles(self.parities))
        return CYCLES_PER_ROW + CYCLES_PER_GATE * self.n_gates + self.sums.nbytes / 8 + terms

    def _errors(self, variances: Array, count: float) -> Array:
        """As if one more term had lain a whole range away, since a rare one may not have come up yet."""
        spreads = variances + (self.sizes > count) * (2 / count) ** 2
        if self.sums.independent:
            return np.asarray(STANDARD_ERRORS * np.sqrt(self.mixing.power(2) @ spreads))
        return np.asarray(STANDARD_ERRORS * (abs(self.mixing) @ np.sqrt(spreads)))

    def cost(self, rows: int) -> float:
        if self._tolerance is None:
            return rows * self._cycles(np.inf)
        likely = self._errors((self.sizes > FIRST_COUNT) * LIKELY_VARIANCE / FIRST_COUNT, FIRST_COUNT)
        excess = min(max(likely.max(initial=0) / self._tolerance, 1), 1e30)
        return rows * self._cycles(FIRST_COUNT * excess**2)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        head = f"{len(self.sizes):,} parities of an IQP circuit of {self.n_gates:,} turns, as sums over signs"
        if not self.may_give_up:
            return f"{head}: all {self.sizes.sum():,.0f} of them."
        return f"{head}, drawn for each row until {STANDARD_ERRORS} standard errors are within {self._tolerance:g}."

    def _estimate(self, angles: Array) -> _Estimate:
        """Each round starts afresh, so that a parity becomes exact once that costs no more."""
        rng, most = stream_for(self.seed, VALUES, angles), self.sizes.max(initial=1)
        count = int(most) if self._tolerance is None else FIRST_COUNT
        while True:
            means, variances = self.sums.means(angles, self.parities, count, rng)
            errors = self._errors(variances, count)
            if self._tolerance is None or errors.max() <= self._tolerance:
                return _Estimate(self.mixing @ means, errors, count)
            # The variance's share of the error falls as the root of the count, and the rest as the count.
            worst, varying = errors.max(), self._errors(variances, np.inf).max()
            scale = 1 / max(self._tolerance, 1e-30)
            needed = min(1.2 * count * max(worst * scale, (varying * scale) ** 2), most)
            if needed > MOST_COUNT:
                raise TooEntangledError(
                    f"{count:,} terms for each parity reached an error of {errors.max():.2g}. A tolerance of "
                    f"{self._tolerance:g} would take about {needed:.1g}; the limit is {MOST_COUNT:,}."
                )
            count = ceil(needed)

    def _estimates(self, inputs: Array, weights: Array) -> tuple[Array, list[_Estimate]]:
        angles = np.ascontiguousarray(self.angles.values(inputs, weights))
        return angles, list(map(self._estimate, angles))

    def forward(self, inputs: Array, weights: Array) -> Array:
        return self.vjp(inputs, weights, 0)[0]

    def error(self, inputs: Array, weights: Array) -> Array:
        return np.array([each.errors for each in self._estimates(inputs, weights)[1]])

    def vjp(self, inputs: Array, weights: Array, wrt: int) -> tuple[Array, Pull]:
        angles, estimates = self._estimates(inputs, weights)

        def pull(cotangent: Array) -> tuple[Array, Array]:
            slopes = [
                self.sums.slopes(
                    own, self.parities, shares, estimate.terms, stream_for(self.seed, SLOPES, own)
                )
                for own, shares, estimate in zip(angles, cotangent @ self.mixing, estimates, strict=True)
            ]
            return self.angles.pull(inputs, weights, np.array(slopes), wrt)

        return np.array([each.values for each in estimates], self.dtype), pull

"""Where a model's parities come from, and the loss that they give the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from ketlearn.backends.function import compile
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.steps import mask_of
from ketlearn.circuit.synthesis import walsh
from ketlearn.circuit.terms import Term
from ketlearn.estimators.generative.bits import Bits
from ketlearn.estimators.generative.mmd import Estimates, Parities, with_variances
from ketlearn.simulate.iqp.finding import find
from ketlearn.simulate.iqp.strings import sums_for
from ketlearn.simulate.iqp.sums import as_rows, odd
from ketlearn.simulate.structure import Body, visible
from ketlearn.training.problem import Evaluated, Problem, Rows

Array = np.ndarray
NO_INPUTS = np.empty((1, 0))
SCORING_TERMS = 4  # times those of a training step


class Source(ABC):
    """A model whose parities need no plan, so that each step can take new ones."""

    @abstractmethod
    def misfit(
        self, weights: Array, parities: csr_array, targets: Array, shares: Array, rng: np.random.Generator
    ) -> Evaluated:
        """`shares @ (values - targets) ** 2` and its gradient, both without bias."""


class IqpSource(Source):
    @abstractmethod
    def estimates(self, weights: Array, parities: csr_array, rng: np.random.Generator) -> Estimates: ...

    @abstractmethod
    def flips(self, n_bits: int) -> csr_array:
        """The bits that each gate can flip."""


class Iqp(IqpSource):
    """An IQP circuit with a weight for each gate, read on its first qubits."""

    def __init__(self, gates: csr_array, signs: Array | None = None) -> None:
        self.gates, self.sums = gates, sums_for(gates, np.ones(gates.shape[0]) if signs is None else signs)

    def _widened(self, rows: csr_array) -> csr_array:
        return csr_array((rows.data, rows.indices, rows.indptr), shape=(rows.shape[0], self.gates.shape[1]))

    def flips(self, n_bits: int) -> csr_array:
        return self.gates[:, :n_bits]

    def estimates(self, weights: Array, parities: csr_array, rng: np.random.Generator) -> Estimates:
        return self.sums.means(weights, self._widened(parities), SCORING_TERMS * self.sums.usual_count, rng)

    def misfit(
        self, weights: Array, parities: csr_array, targets: Array, shares: Array, rng: np.random.Generator
    ) -> Evaluated:
        return self.sums.misfit(weights, self._widened(parities), targets, shares, self.sums.usual_count, rng)


class FoundIqp(IqpSource):
    """Any IQP circuit: its angles may be expressions, and a bit may be the parity of several qubits."""

    def __init__(self, circuit: Circuit, wires: Sequence[int]) -> None:
        """Raises `LimitError` for any other."""
        found = find(visible(Body.of(circuit), Probs.on(wires)))
        self.reads, signs = as_rows(found.parities((0, 1 << wire) for wire in wires), circuit.n_qubits)
        self.inner, self.angles = Iqp(*as_rows(found.strings, circuit.n_qubits)), Angles(found.angles)
        self.negated = (signs < 0).astype(int)

    def flips(self, n_bits: int) -> csr_array:
        return odd(self.inner.gates @ self.reads.T)

    def _inward(self, weights: Array, parities: csr_array) -> tuple[Array, csr_array, Array]:
        signs = 1 - 2 * (parities @ self.negated & 1)
        return self.angles.values(NO_INPUTS, weights)[0], odd(parities @ self.reads), signs

    def estimates(self, weights: Array, parities: csr_array, rng: np.random.Generator) -> Estimates:
        angles, own, signs = self._inward(weights, parities)
        means, variances = self.inner.estimates(angles, own, rng)
        return signs * means, variances

    def misfit(
        self, weights: Array, parities: csr_array, targets: Array, shares: Array, rng: np.random.Generator
    ) -> Evaluated:
        angles, own, signs = self._inward(weights, parities)
        loss, by_angles = self.inner.misfit(angles, own, signs * targets, shares, rng)
        return loss, self.angles.pull(NO_INPUTS, weights, by_angles[None], ON_WEIGHTS)[1]


@dataclass(eq=False)
class FreshMmd(Problem):
    """The mean MMD² to some bits, estimated from new parities at each call."""

    source: Source
    bits: Bits
    draw: Callable[[np.random.Generator], Parities]
    rng: np.random.Generator
    n_rows = 1

    def loss_and_gradient(self, parameters: Array, rows: Rows) -> Evaluated:
        parities = self.draw(self.rng)
        assert parities.rows is not None
        return self.source.misfit(
            parameters, parities.rows, parities.of(self.bits), parities.shares.mean(axis=0), self.rng
        )


class Planned:
    """Given parities of any circuit's `wires`, on any back end. All of them come from its probabilities."""

    def __init__(
        self, circuit: Circuit, wires: Sequence[int], parities: Parities, backend: Backend | None
    ) -> None:
        self.parities = parities
        self.outward: Callable[[Array], Array] = walsh
        self.inward: Callable[[Array], Array] = walsh
        if (rows := parities.rows) is None:
            self.function = compile(circuit, Probs.on(wires), backend)
            return
        masks = [mask_of(wires[k] for k in rows.indices[start:stop]) for start, stop in pairwise(rows.indptr)]
        numbers = {mask: k for k, mask in enumerate(dict.fromkeys(masks))}
        places = np.array([numbers[mask] for mask in masks])
        self.function = compile(circuit, [Observable((Term(1.0, z=mask),)) for mask in numbers], backend)
        self.outward = lambda outputs: outputs[places]
        self.inward = lambda slopes: np.bincount(places, slopes)

    def estimates_from(self, outputs: Array) -> Estimates:
        return with_variances(self.outward(outputs[0].astype(float)), self.function.runner.shots)

    def estimates(self, weights: Array) -> Estimates:
        return self.estimates_from(self.function(weights=weights))


class PlannedMmd(Problem):
    """The mean MMD² to some bits, on parities that stay the same."""

    n_rows = 1

    def __init__(self, planned: Planned, bits: Bits) -> None:
        self.planned, self.rng = planned, planned.function.runner.rng
        self.targets, self.shares = planned.parities.of(bits), planned.parities.shares.mean(axis=0)

    def _misfit(self, means: Array, variances: Array) -> float:
        return float(np.sum(self.shares * ((means - self.targets) ** 2 - variances)))

    def loss(self, parameters: Array, rows: Rows) -> float:
        return self._misfit(*self.planned.estimates(parameters))

    def loss_and_gradient(self, parameters: Array, rows: Rows) -> Evaluated:
        outputs, pull = self.planned.function.runner.vjp(NO_INPUTS, parameters, ON_WEIGHTS)
        means, variances = self.planned.estimates_from(outputs)
        slopes = self.planned.inward(2 * self.shares * (means - self.targets))
        return self._misfit(means, variances), pull(slopes[None])[1]

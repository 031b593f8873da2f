"""Derivatives by shifts for a `Combination`, whose coefficients the shifts know nothing of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ketlearn.circuit import expressions
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import INPUT, ON_INPUTS, ON_WEIGHTS, WEIGHT, Angle, dependence, symbol
from ketlearn.circuit.readouts import Combination, Resolved
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Pull, Runner
from ketlearn.transforms.combined import combined
from ketlearn.transforms.postselection import kept_outcomes
from ketlearn.transforms.quotients import QuotientTangent, tangent_of
from ketlearn.transforms.reduced import Mapped, as_complex
from ketlearn.transforms.summed import Summed
from ketlearn.transforms.tangents import Tangent
from ketlearn.transforms.weighted import Weighted, separated


@dataclass(frozen=True, eq=False)
class _Combining(Request):
    """For a `plan` that takes combinations, as `plan_on(backend)` does."""

    readout: Combination  # type: ignore[assignment]

    @property
    def columns(self) -> int:
        return self.readout.columns


def request_for(circuit: Circuit, readout: Resolved | Combination) -> Request:
    """What to shift, for a readout with constant coefficients. A density matrix comes as pairs of reals."""
    if isinstance(readout, Combination):
        return _Combining(circuit, Combination(readout.parts))
    return Request(circuit, readout)


AnyTangent: TypeAlias = "Tangent | QuotientTangent | ProductRule"


def tangent_for(
    circuit: Circuit, readout: Resolved | Combination, plan: Plan, directions: Sequence[int]
) -> AnyTangent:
    if isinstance(readout, Combination):
        return ProductRule(circuit, readout, plan, directions)
    return tangent_of(Request(circuit, readout), plan, directions)


class _Share(NamedTuple):
    """One way to share the directions between the circuit's outputs and their coefficients."""

    directions: tuple[int, ...]  # the circuit's
    features: list[int]  # where the inputs of its derivative lie, among all
    coefficients: Sequence[Angle]  # differentiated along the other directions


class ProductRule:
    """What `Tangent` gives, for outputs that are sums of coefficients times a constant readout's."""

    def __init__(self, circuit: Circuit, readout: Combination, plan: Plan, directions: Sequence[int]) -> None:
        constant, coefficients, counts = separated(readout)
        # The directions' symbols belong to no circuit, so the circuit's own are swapped for such ones.
        coefficients = expressions.fold(coefficients, lambda s: symbol(s.op, s.index), expressions.apply)
        shares, width = [_Share((), list(range(circuit.n_inputs)), coefficients)], circuit.n_inputs
        for wrt in directions:
            starts = {INPUT: width, WEIGHT: width * (2 if wrt & ON_INPUTS else 1)}
            width = starts[WEIGHT] + circuit.n_weights * bool(wrt & ON_WEIGHTS)
            shares = [each for share in shares for each in _differentiated(share, wrt, starts, width)]
        runners = [Weighted(_Along(circuit, constant, plan, s), s.coefficients, counts) for s in shares]
        self._runner: Runner = Summed(runners, [range(len(counts))] * len(runners), len(counts))
        if readout.is_complex:
            self._runner = Mapped(self._runner, as_complex, circuit)

    def values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._runner.forward(inputs, weights)

    def gradients(
        self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        by_inputs, by_weights = self._runner.vjp(inputs, weights, wrt)[1](cotangent)
        return by_inputs, by_weights


def _differentiated(share: _Share, wrt: int, starts: dict[str, int], width: int) -> list[_Share]:
    """The direction's entries for the inputs and for the weights begin at `starts`, and end at `width`."""
    moved = [starts[INPUT] + k for k in share.features if wrt & ON_INPUTS] + [*range(starts[WEIGHT], width)]
    rates = [
        sum(
            (slope * symbol(INPUT, starts[s.op] + s.index) for s, slope in links if s.depends & wrt),
            start=0.0,
        )
        for links in map(expressions.gradient, share.coefficients)
    ]
    on_circuit = _Share((*share.directions, wrt), share.features + moved, share.coefficients)
    return [on_circuit, share._replace(coefficients=rates)] if any(map(dependence, rates)) else [on_circuit]


class _Along(Runner):
    """The constant readout, differentiated along its share of the directions."""

    def __init__(self, circuit: Circuit, constant: Combination, plan: Plan, share: _Share) -> None:
        def differentiated(request: Request) -> Runner:
            return _AsRunner(tangent_of(request, plan, share.directions))

        self.features = share.features
        if share.directions and kept_outcomes(circuit):  # the quotient rule takes only plain readouts
            self.inner = combined(circuit, constant, differentiated, exact=True)
        else:
            self.inner = (differentiated if share.directions else plan)(request_for(circuit, constant))

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.inner.forward(inputs.take(self.features, axis=1), weights)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        outputs, pull_own = self.inner.vjp(inputs.take(self.features, axis=1), weights, wrt)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradients, by_inputs = pull_own(cotangent), np.zeros_like(inputs)
            if wrt & ON_INPUTS:
                by_inputs[:, self.features] = gradients[0]
            return by_inputs, gradients[1]

        return outputs, pull


class _AsRunner(Runner):
    def __init__(self, tangent: Tangent | QuotientTangent) -> None:
        self.tangent = tangent

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.tangent.values(inputs, weights)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        return self.forward(inputs, weights), partial(self.tangent.gradients, inputs, weights, wrt=wrt)

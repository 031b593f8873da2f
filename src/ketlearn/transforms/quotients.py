"""Higher derivatives through postselection, by the quotient rule.

A jet holds a function's derivative along each subset of the directions; its key is the mask of that subset.
"""

from collections.abc import Sequence

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.readouts import State
from ketlearn.circuit.steps import members, subsets
from ketlearn.errors import KetlearnError
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.transforms.postselection import Postselected, kept_outcomes
from ketlearn.transforms.tangents import Tangent

Jet = list[np.ndarray]


class QuotientTangent:
    """As `Tangent`, from the tangents of the runs that are kept, which are sinusoids as the quotient is not."""

    def __init__(self, request: Request, plan: Plan, directions: Sequence[int]) -> None:
        if isinstance(request.readout, State):
            raise KetlearnError("A postselected State() has no second or forward-mode derivatives.")
        self._quotient, circuit = Postselected(request, plan), request.circuit
        (self._fraction,) = self._quotient.fractions
        self._places = [np.arange(circuit.n_inputs)]  # of each subset's inputs in a row
        size = circuit.n_inputs
        for wrt in directions:
            inputs, weights = size * bool(wrt & ON_INPUTS), circuit.n_weights * bool(wrt & ON_WEIGHTS)
            along_weights = size + inputs + np.arange(weights)
            self._places += [np.r_[own, size + own[:inputs], along_weights] for own in self._places]
            size += inputs + weights
        self._tangents = [
            Tangent(self._fraction.request, plan, [directions[k] for k in members(subset)])
            for subset in range(len(self._places))
        ]

    def _jets(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[Jet, Jet]:
        """Those of the quotient, and of the chance."""
        fraction, outputs = self._fraction, self._quotient.forward(inputs[:, self._places[0]].copy(), weights)
        kept, chances = [np.zeros(outputs.shape) for _ in self._places], []
        for own, tangent, places in zip(kept, self._tangents, self._places, strict=True):
            values = tangent.values(inputs[:, places], weights)
            own[:, fraction.given] = values[:, fraction.taken]
            chances.append(values[:, fraction.counted].sum(axis=1, keepdims=True))
        return _divided(kept, chances), chances

    def values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._jets(inputs, weights)[0][-1]

    def gradients(
        self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, np.ndarray]:
        fraction, (quotients, chances) = self._fraction, self._jets(inputs, weights)
        one = [np.full((1, 1), float(subset == 0)) for subset in range(len(chances))]
        # The result's derivative by a part of one jet is the part of another along the other directions.
        by_kept, by_chance = _divided(one, chances)[::-1], _divided(quotients, chances)[::-1]
        by_inputs, by_weights = np.zeros_like(inputs), np.zeros(weights.shape)
        for k, (tangent, places) in enumerate(zip(self._tangents, self._places, strict=True)):
            inner = np.zeros((len(inputs), fraction.request.columns))
            inner[:, fraction.taken] = (cotangent * by_kept[k])[:, fraction.given]
            inner[:, fraction.counted] -= np.vecdot(cotangent, by_chance[k])[:, None]
            parts = tangent.gradients(inputs[:, places], weights, inner, wrt)
            by_inputs[:, places] += parts[0]
            by_weights += parts[1]
        return by_inputs, by_weights


def tangent_of(request: Request, plan: Plan, directions: Sequence[int]) -> Tangent | QuotientTangent:
    return (QuotientTangent if kept_outcomes(request.circuit) else Tangent)(request, plan, directions)


def _divided(top: Jet, bottom: Jet) -> Jet:
    result: Jet = []
    for subset, part in enumerate(top):
        known = sum(result[fewer] * bottom[subset ^ fewer] for fewer in subsets(subset) if fewer != subset)
        result.append((part - known) / bottom[0])
    return result

"""Observables as sums of products of factors, each read from the smallest circuit that can change it."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.steps import members, turns_to_z
from ketlearn.circuit.terms import Term
from ketlearn.simulate.method import Executable
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull
from ketlearn.simulate.statevector.compile.readers import Expectations, Parities
from ketlearn.simulate.statevector.starts import Started, state_vector
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import Body, axes, connected, light_cones, union

MOST_EXPANDED_QUBITS = 4  # a wider projector is read as a probability
MOST_FREE_QUBITS = 4  # factors share a state this small even where their cones differ
PARTS_EXPLAINED = 3

Value = tuple[int, int]  # a row of the parts' outputs, and a sign


def is_wide_projector(term: Term) -> bool:
    return term.projected.bit_count() > MOST_EXPANDED_QUBITS


def _factors(term: Term, group_of: dict[int, int]) -> list[Term]:
    groups = sorted({group_of[q] for q in members(term.support)})
    return [Term(1.0, *(mask & group for mask in term[1:])) for group in groups]


class LightCones(Executable):
    name = "separate light cones"
    bits: int
    idea = (
        "Each output depends on only some gates and qubits, its light cone, and each of those is simulated "
        "alone."
    )

    def __init__(self, body: Body, observables: Sequence[Observable], dtype: Any) -> None:
        terms = [(k, term) for k, each in enumerate(observables) for term in (Term(0.0), *each.terms)]
        named = members(union(term.support for _, term in terms))
        has_products = any(term.support.bit_count() > 1 for _, term in terms)
        groups = connected([*(body.supports() if has_products else ()), *(1 << q for q in named)])
        group_of = {q: group for group in groups for q in members(group)}
        factored = [_factors(term, group_of) for _, term in terms]
        self.parts: list[StateVector | Started] = []
        self.dtype, self.n_values = dtype, 1  # value 0 is the number one
        values = self._add_parts(body, list(dict.fromkeys(factor for each in factored for factor in each)))
        columns, coefficients, factors = [], [], []
        for (column, term), each in zip(terms, factored, strict=True):
            for choice in product(*(values[factor] for factor in each)):
                columns.append(column)
                coefficients.append(term.coefficient * prod(sign for _, sign in choice))
                factors.append([value for value, _ in choice])
        most = max(max(map(len, factors)), 1)
        self.factors = np.array([each + [0] * (most - len(each)) for each in factors]).T
        self.columns, self.coefficients = np.array(columns), np.array(coefficients)[:, None]
        self.bits = max((part.bits for part in self.parts), default=0)
        self.state_bytes = max((part.state_bytes for part in self.parts), default=0)
        in_parts = sum(part.numbers_per_row + (2 << part.bits) for part in self.parts)
        self.numbers_per_row = 4 * self.factors.size + in_parts

    def _add_parts(self, body: Body, factors: list[Term]) -> dict[Term, list[Value]]:
        """Factors share a part where one's light cone covers another's qubits."""
        cones = dict(zip(factors, light_cones(body, [axes([factor]) for factor in factors]), strict=True))
        values, shared = {}, dict[int, list[Term]]()
        reach = {factor: cone.qubits() for factor, cone in cones.items()}
        for factor, qubits in sorted(reach.items(), key=lambda pair: -pair[1].bit_count()):
            if is_wide_projector(factor):
                values[factor] = self._add_projector(cones[factor], factor)
                continue
            homes = (h for h in shared if not qubits & ~h or (h | qubits).bit_count() <= MOST_FREE_QUBITS)
            home = next(homes, 0)
            shared[home | qubits] = shared.pop(home, []) + shared.get(home | qubits, []) + [factor]
        groups = list(shared.values())
        for group, cone in zip(groups, light_cones(body, [axes(group) for group in groups]), strict=True):
            values |= {factor: [(self.n_values + k, 1)] for k, factor in enumerate(group)}
            self._add(cone, Expectations([Observable((factor,)) for factor in group]))
        return values

    def _add_projector(self, cone: Body, factor: Term) -> list[Value]:
        """The probabilities of the projected bits with the Pauli string, turned to Zs, even and odd."""
        to_z = turns_to_z(factor.x, factor.z)
        qubits, pauli = members(factor.projected), factor.x | factor.z
        ones = sum((factor.ones >> q & 1) << len(qubits) - k for k, q in enumerate(qubits))
        reader = Parities([*(1 << q for q in qubits), pauli], 2, ones)
        self._add(Body(cone.starts, [*cone.steps, *to_z]), reader)
        return [(self.n_values - 2, 1), (self.n_values - 1, -1)][: 2 if pauli else 1]

    def _add(self, body: Body, reader: Expectations | Parities) -> None:
        self.parts.append(state_vector(body, reader, self.dtype))
        self.n_values += reader.columns

    def cost(self, rows: int) -> float:
        return sum(part.cost(rows) for part in self.parts) + 10.0 * rows * self.factors.size + 50_000

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        widest = sorted(self.parts, key=lambda part: -part.bits)[:PARTS_EXPLAINED]
        head = f"{len(self.parts)} separate light cone(s) of up to {self.bits} qubits."
        return "\n  ".join([head, *(part.explain(rows) for part in widest)])

    def _values(self, rows: int, outputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ones((1, rows)), *(output.T for output in outputs)])

    def _combined(self, values: np.ndarray) -> np.ndarray:
        terms = self.coefficients * values[self.factors].prod(axis=0)
        firsts = np.flatnonzero(np.diff(self.columns, prepend=-1))
        return np.ascontiguousarray(np.add.reduceat(terms, firsts).T, self.dtype)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        outputs = [part.forward(inputs, weights) for part in self.parts]
        return self._combined(self._values(len(inputs), outputs))

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        results = [part.vjp(inputs, weights, wrt) for part in self.parts]
        values = self._values(len(inputs), [outputs for outputs, _ in results])

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            factors, by_values = values[self.factors], np.zeros_like(values)
            others = np.ones_like(factors) * (self.coefficients * cotangent.T[self.columns])
            others[1:] *= np.cumprod(factors[:-1], axis=0)
            others[:-1] *= np.cumprod(factors[:0:-1], axis=0)[::-1]
            np.add.at(by_values, self.factors, others)
            by_inputs, by_weights, first = np.zeros_like(inputs), np.zeros(weights.shape), 1
            for outputs, pull_part in results:
                gradients = pull_part(by_values[first : (first := first + outputs.shape[1])].T)
                if wrt & ON_INPUTS:
                    by_inputs += gradients[0]
                by_weights += gradients[1]
            return by_inputs, by_weights

        return self._combined(values), pull

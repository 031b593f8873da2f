"""A readout's coefficients that are expressions, applied to the outputs of one that has none."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ketlearn.circuit import expressions
from ketlearn.circuit.arguments import SlopeError
from ketlearn.circuit.expressions import INPUT, ON_INPUTS, ON_WEIGHTS, Angle, dependence
from ketlearn.circuit.formulas import ChainRule, Formulas
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import Combination, DensityMatrix, Part, columns_of
from ketlearn.errors import KetlearnError
from ketlearn.simulate.runner import Pull, Runner
from ketlearn.transforms.summed import Over, add_gradients


def separated(readout: Combination) -> tuple[Combination, list[Angle], list[int]]:
    """A constant readout, a coefficient for each of its columns, and how many of those each output sums."""
    parts: list[Part] = []
    coefficients: list[Angle] = []
    counts: list[int] = []
    for part in readout.parts:
        pieces = _pieces(part) if isinstance(part, Observable) else [(part, [1.0] * columns_of(part))]
        parts += [piece for piece, _ in pieces]
        coefficients += (own := [share for _, shares in pieces for share in shares])
        counts += [len(own)] if isinstance(part, Observable) else [1] * len(own)
    return Combination(tuple(parts)), coefficients, counts


def _pieces(observable: Observable) -> list[tuple[Part, list[Angle]]]:
    pieces: list[tuple[Part, list[Angle]]] = []
    strings, blocks = [], []
    for term in observable.strings:
        if dependence(term.coefficient):
            pieces.append((Observable((term._replace(coefficient=1.0),)), [term.coefficient]))
        else:
            strings.append(term)
    for block in observable.blocks:
        if angles := block.angles:  # Tr(H rho) sums the products of their entries' parts
            pieces.append((DensityMatrix(block.qubits), [block.coefficient * angle for angle in angles]))
        elif dependence(block.coefficient):
            pieces.append((Observable((), (block._replace(coefficient=1.0),)), [block.coefficient]))
        else:
            blocks.append(block)
    if strings or blocks or not pieces:
        pieces.append((Observable(tuple(strings), tuple(blocks)), [1.0]))
    return pieces


class Weighted(Over):
    """Each output sums the next `counts[k]` columns of `inner`, each times its coefficient."""

    def __init__(self, inner: Runner, coefficients: Sequence[Angle], counts: Sequence[int]) -> None:
        super().__init__([inner])
        self.coefficients, self.counts = coefficients, np.array(counts)
        self._firsts, self._values = np.cumsum(self.counts) - self.counts, Formulas(coefficients)
        self._features = sorted({node.index for node in expressions.walk(coefficients) if node.op == INPUT})
        self._rules: dict[int, ChainRule] = {}
        self.numbers_per_row += 3 * len(coefficients) + self._values.size * bool(self._features)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shares = self._shares(inputs, weights)
        return self._sums(self._held(inputs, weights, shares).forward(inputs, weights), shares)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        shares = self._shares(inputs, weights)
        values, pull_values = self._held(inputs, weights, shares).vjp(inputs, weights, wrt)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            totals = np.zeros_like(inputs), np.zeros(weights.shape)
            spread = cotangent.repeat(self.counts, axis=1)
            add_gradients(totals, pull_values(spread * shares), wrt)
            for total, flag in zip(totals, (ON_INPUTS, ON_WEIGHTS), strict=True):
                if wrt & flag:
                    self._add_chain_rule(total, spread * values, inputs, weights, flag)
            return totals

        return self._sums(values, shares), pull

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shares = self._shares(inputs, weights)
        return self._error(self._held(inputs, weights, shares), inputs, weights, shares)

    def _error(
        self, inner: Runner, inputs: np.ndarray, weights: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        return self._sums(inner.error(inputs, weights), np.abs(shares))

    def _held(self, inputs: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> Runner:
        """Coefficients magnify the error of `inner`, so it is tightened to match."""
        inner, tolerance = self.inner, self.tolerance
        while tolerance and (error := self._error(inner, inputs, weights, shares).max()) > tolerance:
            inner = inner.tightened(0.5 if error < 2 * tolerance else 0.25)
        return inner

    def _sums(self, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * shares, self._firsts, axis=1).astype(values.dtype, copy=False)

    def _evaluated(self, formulas: Formulas, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Just one row, where all would be alike."""
        return formulas(inputs.real if self._features or weights.ndim == 2 else inputs.real[:1], weights)

    def _shares(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        for feature in self._features if np.iscomplexobj(inputs) else ():
            if inputs[:, feature].imag.any():
                raise KetlearnError(f"Feature {feature} is complex, but only entries of amplitudes() may be.")
        shares = self._evaluated(self._values, inputs, weights)
        if not np.isfinite(shares).all():
            row, k = np.argwhere(~np.isfinite(shares))[0]
            raise KetlearnError(
                f"In row {row}, the readout's coefficient {self.coefficients[k]} is {shares[row, k]}."
            )
        return shares

    def _add_chain_rule(
        self, total: np.ndarray, by_shares: np.ndarray, inputs: np.ndarray, weights: np.ndarray, flag: int
    ) -> None:
        if flag not in self._rules:
            self._rules[flag] = ChainRule(self.coefficients, flag)
        rule = self._rules[flag]
        slopes, by_links = self._evaluated(rule.slopes, inputs, weights), by_shares[:, rule.owners]
        if not np.isfinite(slopes).all():
            for row, k in np.argwhere(~np.isfinite(slopes) & (by_links != 0))[:1]:
                raise SlopeError(
                    f"In row {row}, the readout's coefficient {self.coefficients[rule.owners[k]]} has an "
                    "infinite or undefined derivative."
                )
            slopes = np.where(np.isfinite(slopes), slopes, 0)
        rule.add_to(total, by_links * slopes)

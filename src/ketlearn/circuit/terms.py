"""The terms of an observable, and their algebra."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ketlearn.circuit import checks
from ketlearn.circuit.conditions import wire_name
from ketlearn.circuit.expressions import INPUT, OPERATORS, Angle, dependence, fold
from ketlearn.circuit.steps import members, subsets
from ketlearn.errors import LimitError

MOST_EXPANDED_PROJECTOR_QUBITS = 16
ROUNDING = 1e-14  # of a sum, relative to the size of what is added
_PROBES = np.array([0.3, 0.9, -0.7, 5.0, -20.0])


class Term(NamedTuple):
    """A coefficient, times a Pauli string (masks as in `Turn`), times a projector.

    The projector is on the qubits of `projected` reading 1 where `ones` is set and 0 elsewhere.
    """

    coefficient: Angle
    x: int = 0
    z: int = 0
    projected: int = 0
    ones: int = 0

    @property
    def support(self) -> int:
        return self.x | self.z | self.projected

    def paulis(self, within: int = -1) -> list[Term]:
        """The same operator as a sum of terms with no projector, or with none on the qubits of a mask."""
        opened = self.projected & within
        width = opened.bit_count()
        if width > MOST_EXPANDED_PROJECTOR_QUBITS:
            raise LimitError(
                f"A projector on {width} qubits is too wide to write as Pauli strings; "
                f"the limit is {MOST_EXPANDED_PROJECTOR_QUBITS}."
            )
        share, projected, ones = self.coefficient / 2**width, self.projected & ~opened, self.ones & ~opened
        return [
            Term(share * (-1) ** (s & self.ones).bit_count(), self.x, self.z | s, projected, ones)
            for s in subsets(opened)
        ]

    def __str__(self) -> str:
        factors = [
            f"{' XZY'[(self.x >> q & 1) + 2 * (self.z >> q & 1)]}({wire_name(q)})"
            for q in members(self.x | self.z)
        ]
        if qubits := members(self.projected):
            names = ", ".join(map(wire_name, qubits))
            factors.append(f"Projector({[self.ones >> q & 1 for q in qubits]}, [{names}])")
        share = f"({self.coefficient})" if dependence(self.coefficient) else f"{self.coefficient:g}"
        return (f"{share} * " * (share != "1") + " @ ".join(factors)) if factors else share


Parts = tuple[Sequence[Term], Sequence[Term]]  # an operator: the first sum, plus i times the second


def multiplied(left: Parts, right: Parts) -> tuple[list[Term], list[Term]]:
    """The terms of a product, with like ones not yet merged."""
    factors = [[(k, term) for k, part in enumerate(side) for term in part] for side in (left, right)]
    if (count := len(factors[0]) * len(factors[1])) > checks.MOST_TERMS:
        raise LimitError(
            f"A product of observables may have {checks.MOST_TERMS:,} terms at most, not {count:,}."
        )
    parts: tuple[list[Term], list[Term]] = [], []
    for (j, a), (k, b) in product(*factors):
        for power, term in _products(a, b, j + k):
            parts[power % 2].append(term._replace(coefficient=-term.coefficient) if power & 2 else term)
    return parts


def _products(left: Term, right: Term, power: int) -> Iterator[tuple[int, Term]]:
    """Each term with its power of i. A projector that meets X or Y is first written with I and Z."""
    opens = left.projected & right.x or right.projected & left.x
    for a, b in product(left.paulis(right.x), right.paulis(left.x)) if opens else [(left, right)]:
        if not (a.ones ^ b.ones) & a.projected & b.projected:
            x, z, projected, ones = a.x ^ b.x, a.z ^ b.z, a.projected | b.projected, a.ones | b.ones
            ys = (a.x & a.z).bit_count() + (b.x & b.z).bit_count() - (x & z).bit_count()
            signs = (a.z & b.x).bit_count() + (z & ones).bit_count()
            term = Term(a.coefficient * b.coefficient, x, z & ~projected, projected, ones)
            yield power + ys + 2 * signs, term


def merged(terms: Iterable[Term], probing: bool = False) -> list[Term]:
    """Like terms added up, less those that cancel. Expressions can cancel only with `probing`."""
    shares: dict[tuple[int, ...], list[Angle]] = defaultdict(list)
    for term in terms:
        shares[term[1:]].append(term.coefficient)
    return [Term(sum(own), *masks) for masks, own in shares.items() if not _cancel(own, probing)]


def _cancel(shares: Sequence[Angle], probing: bool) -> bool:
    if not any(map(dependence, shares)):
        return bool(abs(sum(shares)) <= ROUNDING * sum(abs(share) for share in shares))
    if not probing or len(shares) == 1:
        return False
    values = probed(shares)
    return not (np.abs(values.sum(axis=0)) > ROUNDING * np.abs(values).sum(axis=0)).any()


def probed(angles: Sequence[Angle]) -> np.ndarray:
    """`(angles, points)`: values at a few unrelated points, which tell expressions apart. Some may be NaN."""
    with np.errstate(all="ignore"):
        values = fold(
            angles,
            lambda s: _PROBES * np.abs(np.sin(_PROBES * (2 * s.index + (s.op == INPUT) + 1) ** 2)),
            lambda name, *operands: OPERATORS[name].ufunc(*operands),
            lambda number: np.full(len(_PROBES), number),
        )
    return np.where(np.isfinite(values), values, np.nan)

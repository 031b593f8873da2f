"""Overlaps of matrix product states, for the parts of a circuit where they beat state vectors."""

from collections.abc import Sequence

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.simulate.mps import choice, pairs
from ketlearn.simulate.mps.chain import Chain, States
from ketlearn.simulate.mps.compressed import Compressed
from ketlearn.simulate.mps.layout import Layout, X, Y, lay_out
from ketlearn.simulate.mps.products import product_cotangent, product_moduli
from ketlearn.simulate.overlaps.tiles import Back, Factor

# The cost model, in BLAS multiply-adds for one pair. It ignores the number of rows, so that all calls agree.
TYPICAL_PAIRS_PER_ROW = 300
PASS_COST = 100  # multiplying one more factor's tile into the result
CHAIN_SLOWNESS = 1.5
ALWAYS_DENSE_QUBITS, MOST_DENSE_QUBITS = 16, 28


class MatrixProducts(Factor):
    """Each matrix product state once, then one sweep a pair."""

    def __init__(self, source: States, truncated: bool = False) -> None:
        self.source, self.row_bytes = source, 16 * source.size
        self.pair_cost = CHAIN_SLOWNESS * source.sweep.multiply_adds
        size = f"{len(source.bonds) - 1} qubits, bond dimension {source.bonds.max()}"
        self.description = f"{'truncated' if truncated else 'exact'} matrix product states on {size}"

    def states(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.source.tensors(rows, weights)

    def overlaps(self, a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
        a, b = self.alike(a, b)
        return pairs.moduli(a, b, self.source.owner_of(a).sweep, upper)

    def shortcut(self, width: int) -> str:
        return "matrix product states"

    def truncation(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.source.errors(rows, weights)

    def alike(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if a.shape[1] == b.shape[1]:
            return a, b
        owner = self.source.owner_of(a if a.shape[1] > b.shape[1] else b)
        return self.source.widened(a, owner), self.source.widened(b, owner)

    def vjp(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Back]:
        bonds, tensors, pull = self.source.vjp(rows, weights, ON_WEIGHTS)
        gram = self.gram(tensors if bonds is self.source else self.states(rows, weights))
        return gram, lambda cotangent: pull(pairs.gram_cotangent(tensors, bonds.sweep, cotangent))[1]


class SingleQubits(MatrixProducts):
    """A product of one-qubit overlaps. Turns about only X, or only Y, keep them real."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        super().__init__(Chain(layouts))
        self.planar = all({link.axes[0] for link in layout.links} in ({X}, {Y}) for layout in layouts)
        self.pair_cost = len(layouts) * (3.0 if self.planar else 8.0)
        self.description = f"a product of {len(layouts)} one-qubit overlaps"

    def states(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._parts(self.source.tensors(rows, weights).reshape(len(rows), -1, 2))

    def _parts(self, qubits: np.ndarray) -> np.ndarray:
        if self.planar:
            return qubits.real + qubits.imag
        # A global phase makes the first amplitude real.
        first = np.abs(qubits[..., 0])
        phase = np.divide(qubits[..., 0], first, out=np.ones(first.shape, complex), where=first > 0)
        second = qubits[..., 1] * phase.conj()
        return np.stack([first, second.real, second.imag], axis=-1)

    def overlaps(self, a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
        return product_moduli(a, b, upper)

    def vjp(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Back]:
        _, tensors, pull = self.source.vjp(rows, weights, ON_WEIGHTS)
        gram = self.gram(self._parts(qubits := tensors.reshape(len(rows), -1, 2)))
        return gram, lambda cotangent: pull(product_cotangent(qubits, cotangent * gram))[1]


def chain_factors(
    parts: list[Circuit], method: str, max_bond: int | None
) -> tuple[list[Factor], list[Circuit]]:
    """Their factors, and the parts that are left to state vectors."""
    factors: list[Factor] = []
    dense, singles, chained = [], list[Layout](), list[Layout]()
    for part in parts:
        if (chosen := _choose(part, method, max_bond)) is None:
            dense.append(part)
        elif isinstance(chosen, Layout):
            (singles if part.n_qubits == 1 else chained).append(chosen)
        else:
            factors.append(chosen)
    factors += [MatrixProducts(Chain(chained))] if chained else []
    factors += [SingleQubits(singles)] if singles else []
    return factors, dense


def _choose(part: Circuit, method: str, max_bond: int | None) -> Layout | Factor | None:
    """A layout to join the exact chain, compressed states, or None for state vectors."""
    n, free = part.n_qubits, method == "auto" and max_bond is None
    if any(operation.name == AMPLITUDES for operation in part.operations):
        if method == "mps":
            raise KetlearnError("method='mps' cannot start from amplitudes(); use method='auto'.")
        return None
    if free and any(operation.obstacle_to_steps() for operation in part.operations):
        return None
    wide_gates = any(len(operation.qubits + operation.controls) > 4 for operation in part.operations)
    if free and wide_gates and n <= ALWAYS_DENSE_QUBITS:
        return None
    layout = lay_out(part)
    if n == 1:
        return layout
    may_be_dense = free and n <= MOST_DENSE_QUBITS
    # An overlap takes at least about 4**bits products at each cut; this spares planning one that cannot pay.
    if may_be_dense and n <= ALWAYS_DENSE_QUBITS and np.sum(4.0**layout.least_bits) > 2**n:
        return None
    try:
        states = choice.states_for(layout, max_bond)
    except LimitError:
        if may_be_dense:
            return None
        raise
    factor = MatrixProducts(states, choice.truncates(layout, max_bond))
    cost = factor.pair_cost + states.flops_per_row / (2 * TYPICAL_PAIRS_PER_ROW)
    if may_be_dense and PASS_COST + 2**n * (4 + 4 * len(part.operations) / TYPICAL_PAIRS_PER_ROW) < cost:
        return None
    return factor if isinstance(states, Compressed) else layout

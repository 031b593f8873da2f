"""The ways to get a fidelity exactly, and the choice among them for each unconnected part of a map."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ketlearn.backends.function import compile
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, dependence
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.circuit.readouts import State
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.kernels.blas import inner_products, single_threaded
from ketlearn.kernels.tiles import Back, Factor, Overlaps, place
from ketlearn.simulate.mps import choice, pairs
from ketlearn.simulate.mps.chain import Chain, States
from ketlearn.simulate.mps.compressed import Compressed
from ketlearn.simulate.mps.layout import Layout, X, Y, lay_out
from ketlearn.simulate.mps.products import product_cotangent, product_moduli
from ketlearn.simulate.structure import components

METHODS = ("auto", "statevector", "mps")
# The cost model, in BLAS multiply-adds for one pair. It ignores the number of rows, so that all calls agree.
TYPICAL_PAIRS_PER_ROW = 300
PASS_COST = 100  # multiplying one more factor's tile into the result
CHAIN_SLOWNESS = 1.5
MOST_UNTHREADED_WORK = 2**15  # a product this small takes less time than setting BLAS's threads does
ALWAYS_DENSE_QUBITS, MOST_DENSE_QUBITS = 16, 28


class StateVectors(Factor):
    """Each state once, then matrix products."""

    uses_blas = True

    def __init__(self, circuit: Circuit, backend: Any) -> None:
        self.function = compile(circuit, State(), backend)
        self.row_bytes, self.pair_cost = 16 << circuit.n_qubits, 4.0 * 2**circuit.n_qubits
        self.description = f"state vectors on {circuit.n_qubits} qubits, once a row, then BLAS"

    def states(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        states = self.function(rows, weights)
        # Real states take a quarter of the arithmetic.
        return states if states[-1].imag.any() or states.imag.any() else np.ascontiguousarray(states.real)

    def overlaps(self, a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
        return inner_products(a, b, upper)

    def vjp(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Back]:
        states, pull = self.function.vjp(rows, weights, wrt="weights")
        one_thread = single_threaded if len(states) * states.size > MOST_UNTHREADED_WORK else nullcontext
        with one_thread():
            overlaps = inner_products(states, states, upper=True)
        gram = np.empty(overlaps.shape)
        place(overlaps, gram, 0, 0, True, True)

        def back(cotangent: np.ndarray) -> np.ndarray:
            weighted = 4 * cotangent * overlaps
            weighted += weighted.conj().T  # the diagonal counts twice, but no weight changes a norm
            with one_thread():
                by_states = weighted @ states
            return np.asarray(pull(by_states)[1]).ravel()

        return gram, back


class MatrixProducts(Factor):
    """Each matrix product state once, then one sweep a pair."""

    def __init__(self, source: States, truncated: bool = False) -> None:
        self.source, self.row_bytes = source, 16 * source.size
        self.pair_cost = CHAIN_SLOWNESS * source.sweep.multiply_adds
        self.description = (
            f"{'truncated' if truncated else 'exact'} matrix product states on {len(source.bonds) - 1} "
            f"qubits, bond dimension {source.bonds.max()}"
        )

    def states(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.source.tensors(rows, weights)

    def overlaps(self, a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
        a, b = self.alike(a, b)
        return pairs.moduli(a, b, self.source.owner_of(a).sweep, upper)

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
        second = (
            qubits[..., 1]
            * np.divide(qubits[..., 0], first, out=np.ones(first.shape, complex), where=first > 0).conj()
        )
        return np.stack([first, second.real, second.imag], axis=-1)

    def overlaps(self, a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
        return product_moduli(a, b, upper)

    def vjp(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Back]:
        _, tensors, pull = self.source.vjp(rows, weights, ON_WEIGHTS)
        gram = self.gram(self._parts(qubits := tensors.reshape(len(rows), -1, 2)))
        return gram, lambda cotangent: pull(
            product_cotangent(qubits, cotangent * gram).reshape(len(rows), -1)
        )[1]


def without_shared_tail(circuit: Circuit) -> Circuit:
    """Drop global phases, and the last gates that are the same for all rows: they cancel in every overlap."""
    kept, busy = [], set[int]()
    for operation in reversed(circuit.operations):
        qubits = operation.qubits + operation.controls
        if busy.intersection(qubits) or (qubits and any(dependence(a) & ON_INPUTS for a in operation.angles)):
            kept.append(operation)
            busy.update(qubits)
    return circuit.copy(reversed(kept))


def plan_fidelity(circuit: Circuit, backend: Any, method: str, max_bond: int | None) -> Overlaps:
    """The cheapest exact method for each unconnected part."""
    factors: list[Factor] = []
    singles: list[Layout] = []
    chained: list[Layout] = []
    for _, part in components(without_shared_tail(circuit)):
        if not part.operations:
            continue
        chosen = _choose(part, method, max_bond)
        if isinstance(chosen, Layout):
            (singles if part.n_qubits == 1 else chained).append(chosen)
        else:
            factors.append(chosen or StateVectors(part, backend))
    if chained:
        factors.append(MatrixProducts(Chain(chained)))
    if singles or not factors:
        factors.append(SingleQubits(singles or [lay_out(Circuit(1))]))
    return Overlaps(factors)


def _choose(part: Circuit, method: str, max_bond: int | None) -> Layout | Factor | None:
    """A layout to join the exact chain, compressed states, or None for state vectors."""
    n, free = part.n_qubits, method == "auto" and max_bond is None
    if any(operation.name == AMPLITUDES for operation in part.operations):
        if method == "mps":
            raise KetlearnError("method='mps' cannot start from amplitudes(); use method='auto'.")
        return None
    wide_gates = any(len(operation.qubits + operation.controls) > 4 for operation in part.operations)
    if method == "statevector" or (free and wide_gates and n <= ALWAYS_DENSE_QUBITS):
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

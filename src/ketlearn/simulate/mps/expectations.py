"""Expectation values of matrix product states, and their gradients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.circuit.steps import members
from ketlearn.circuit.terms import Term
from ketlearn.runtime.threads import for_each
from ketlearn.simulate.method import Executable
from ketlearn.simulate.mps.choice import states_for
from ketlearn.simulate.mps.layout import PAULIS, lay_out
from ketlearn.simulate.mps.tangents import Sites, after, mirrored
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull
from ketlearn.simulate.structure import Body, visible

ENTRIES_PER_TASK = 2**21
CYCLES_PER_FLOP, CYCLES_PER_QUBIT = 0.22, 40_000  # it contracts small matrices through NumPy
SMALL_PRODUCT_FLOPS = 5000  # what starting the matrix products of one site costs


class _Product(NamedTuple):
    """One term: a matrix for each site from `first` on, with None for the identity."""

    column: int
    coefficient: float
    first: int
    matrices: list[np.ndarray | None]


class ChainRunner(Executable):
    """A circuit and its observables on matrix product states."""

    name, polynomial = "matrix product states", True
    idea = (
        "The state is held as a few small matrices for each qubit. Their size, the bond dimension, grows "
        "with entanglement."
    )

    def __init__(
        self,
        circuit: Circuit,
        observables: Sequence[Observable],
        max_bond: int | None = None,
        dtype: DTypeLike = float,
    ) -> None:
        layout = lay_out(circuit, visible(Body.of(circuit), tuple(observables)))
        self.states, self.columns = states_for(layout, max_bond), len(observables)
        self.held_entries = 0  # for each row, beside its tensors
        self.site_of = {qubit: site for site, qubit in enumerate(layout.order)}
        terms = [(column, term) for column, each in enumerate(observables) for term in each.terms]
        self.products = [_product(column, term, self.site_of) for column, term in terms]
        bonds = self.states.bonds.astype(float)
        left, right = bonds[:-1], bonds[1:]
        self.transfers = transfers = 16 * left * right * (left + right) + SMALL_PRODUCT_FLOPS
        spans = sum(transfers[each.first : each.first + len(each.matrices)].sum() for each in self.products)
        self.flops_per_row = float(2 * transfers.sum() + spans + self.states.flops_per_row)
        self.overhead, self.dtype = CYCLES_PER_QUBIT * (circuit.n_qubits + len(self.products)), dtype
        self.may_give_up, self.differentiable = self.states.may_give_up, not self.states.max_bond

    def cost(self, rows: int) -> float:
        return self.overhead + rows * CYCLES_PER_FLOP * self.flops_per_row

    def truncation(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.states.errors(inputs.real, weights)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        bonds = self.states.bonds
        return (
            f"Matrix product states on {len(bonds) - 1} qubits, with bond dimension {bonds.max()}: "
            f"{16 * self.states.size:,} bytes a row."
        )

    def _in_chunks(
        self, task: Callable[[slice, np.ndarray], None], rows: int, weights: np.ndarray, size: int
    ) -> None:
        chunks = row_blocks(rows, ENTRIES_PER_TASK // (size + self.held_entries))
        for_each(lambda chunk: task(chunk, weights_of(chunk, weights)), chunks)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        out = np.zeros((len(inputs), self.columns))

        def measure(rows: slice, weights: np.ndarray) -> None:
            self._measure(self.states.sites(self.states.tensors(inputs[rows].real, weights)), out[rows])

        self._in_chunks(measure, len(inputs), weights, self.states.size)
        return out.astype(self.dtype, copy=False)

    def _measure(self, sites: Sites, out: np.ndarray) -> None:
        lefts, rights = _environments(sites)
        for column, coefficient, first, matrices in self.products:
            *_, left = _carried(lefts[first], sites[first : first + len(matrices)], matrices)
            out[:, column] += coefficient * np.einsum("nab,nab->n", left, rights[first + len(matrices)]).real

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            parts = {}

            def back(rows: slice, weights: np.ndarray) -> None:
                bonds, tensors, pull_tensors = self.states.vjp(inputs[rows].real, weights, wrt)
                by_tensors = np.zeros_like(tensors)
                self._pull(bonds.sites(tensors), bonds.sites(by_tensors), 2 * cotangent[rows])
                parts[rows.start] = pull_tensors(by_tensors)

            self._in_chunks(back, len(inputs), weights, self.states.gradient_size)
            by_inputs, by_weights = zip(*(parts[start] for start in sorted(parts)), strict=True)
            joined = np.concatenate(by_weights) if weights.ndim == 2 else np.sum(by_weights, axis=0)
            return np.concatenate(by_inputs), joined

        return self.forward(inputs, weights), pull

    def _pull(self, sites: Sites, slopes: Sites, cotangent: np.ndarray) -> None:
        """Add to the bras' slopes. Terms wholly to one side of a site are summed on the way, in linear time."""
        lefts, rights = _environments(sites)
        ended, started = [np.zeros_like(e) for e in lefts], [np.zeros_like(e) for e in rights]
        for column, coefficient, first, matrices in self.products:
            share, stop = coefficient * cotangent[:, column, None, None], first + len(matrices)
            span = sites[first:stop]
            before = _carried(share * lefts[first], span, matrices)
            beyond = _carried(rights[stop], mirrored(span), matrices[::-1])[::-1]
            for k, matrix in enumerate(matrices):
                ket = span[k] if matrix is None else matrix @ span[k]
                slopes[first + k] += sandwich(before[k], ket, beyond[k + 1])
            ended[stop] += before[-1]
            started[first] += share * beyond[0]
        for s, site in enumerate(sites):
            ended[s + 1] += transfer(ended[s], site, None)
        for s in reversed(range(len(sites))):
            started[s] += transfer(started[s + 1], sites[s].swapaxes(1, 3), None)
            slopes[s] += sandwich(ended[s], sites[s], rights[s + 1])
            slopes[s] += sandwich(lefts[s], sites[s], started[s + 1])


def _product(column: int, term: Term, site_of: dict[int, int]) -> _Product:
    matrices = {
        site_of[q]: np.diag([0, 1 + 0j] if term.ones >> q & 1 else [1 + 0j, 0])
        if term.projected >> q & 1
        else PAULIS[(term.x >> q & 1) + 2 * (term.z >> q & 1)]
        for q in members(term.support)
    }
    first, last = min(matrices, default=0), max(matrices, default=0)
    return _Product(column, float(term.coefficient), first, [matrices.get(s) for s in range(first, last + 1)])


def transfer(environment: np.ndarray, site: np.ndarray, matrix: np.ndarray | None) -> np.ndarray:
    """Carry a `(rows, bra, ket)` environment past a site."""
    ket = after(environment, site if matrix is None else matrix @ site)
    return _unfolded(site).conj().mT @ _unfolded(ket)


def _carried(environment: np.ndarray, sites: Sites, matrices: Sequence[np.ndarray | None]) -> Sites:
    found = [environment]
    for site, matrix in zip(sites, matrices, strict=True):
        found.append(transfer(found[-1], site, matrix))
    return found


def _environments(sites: Sites) -> tuple[Sites, Sites]:
    """For each cut, the contraction of everything to its left, and of everything to its right."""
    edge, plain = np.ones((len(sites[0]), 1, 1), complex), [None] * len(sites)
    return _carried(edge, sites, plain), _carried(edge, mirrored(sites), plain)[::-1]


def sandwich(left: np.ndarray, site: np.ndarray, right: np.ndarray) -> np.ndarray:
    slope = _unfolded(after(left, site)) @ right.mT
    return slope.reshape(*slope.shape[:-2], *site.shape[-3:])


def _unfolded(site: np.ndarray) -> np.ndarray:
    return site.reshape(*site.shape[:-3], -1, site.shape[-1])

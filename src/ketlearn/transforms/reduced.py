"""Density matrices, wide Hermitian matrices and fidelities, from the state or from Pauli strings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import TypeAlias

import numpy as np

from ketlearn.circuit import paulis
from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.dense import MOST_STRING_QUBITS, Dense, check_string_width
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.readouts import State
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import NUMBERS_PER_BLOCK, Pull, Runner
from ketlearn.transforms.summed import Over, add_gradients

# From a runner's outputs to others, with the pullback.
Read: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]]


class Mapped(Over):
    """A function of another runner's outputs. Those of `numbers_per_row` are held for a few rows at a time."""

    def __init__(self, inner: Runner, read: Read, circuit: Circuit, numbers_per_row: int = 0) -> None:
        super().__init__([inner])
        self.read, self.circuit = read, circuit
        self.numbers_per_row += numbers_per_row
        self._most_rows = NUMBERS_PER_BLOCK // max(numbers_per_row, 1)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with NamingFaults(self.circuit, inputs, weights):
            pieces = [
                self.read(self.inner.forward(inputs[rows], weights_of(rows, weights)))[0]
                for rows in row_blocks(len(inputs), self._most_rows)
            ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """States are exact, and a density matrix's entry is a mean of strings."""
        return np.asarray(self.inner.error(inputs, weights).max(axis=1, keepdims=True))

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        if len(blocks := row_blocks(len(inputs), self._most_rows)) == 1:
            with NamingFaults(self.circuit, inputs, weights):
                values, pull_values = self.inner.vjp(inputs, weights, wrt)
            outputs, back = self.read(values)
            return outputs, lambda cotangent: pull_values(back(cotangent))

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_inputs, by_weights = np.zeros_like(inputs), np.zeros(weights.shape)
            for rows in blocks:
                own = self.vjp(inputs[rows], weights_of(rows, weights), wrt)[1](cotangent[rows])
                add_gradients((by_inputs[rows], weights_of(rows, by_weights)), own, wrt)
            return by_inputs, by_weights

        return self.forward(inputs, weights), pull


def past_of(circuit: Circuit, qubits: Sequence[int]) -> Circuit:
    """The gates that can reach these qubits, on just their own qubits, of which these come first."""
    reached, kept = mask_of(qubits), []
    for op in reversed(circuit.operations):
        if (mask := mask_of(op.wires)) & reached:
            reached |= mask
            kept.append(op)
    place = {q: k for k, q in enumerate([*qubits, *members(reached & ~mask_of(qubits))])}.__getitem__
    past = circuit.copy(
        op._replace(qubits=tuple(map(place, op.qubits)), controls=tuple(map(place, op.controls)))
        for op in reversed(kept)
    )
    past.n_qubits, past.measured = reached.bit_count(), []
    return past


def state_of(circuit: Circuit, qubits: Sequence[int], plan: Plan) -> tuple[Runner, int] | None:
    """On an exact back end: a runner for the state of `past_of`, and its length; None if strings are better.

    Strings are quicker for two qubits, and let the planner find a way round a state that is far wider.
    """
    if len(qubits) > 2 and not circuit.is_dynamic:
        past = past_of(circuit, qubits)
        if past.n_qubits <= 14 + 2 * len(qubits):
            try:
                require(48 << past.n_qubits, f"The state of the {past.n_qubits} qubits that the readout sees")
                return plan(Request(past, State())), 1 << past.n_qubits
            except KetlearnError:
                if len(qubits) > MOST_STRING_QUBITS:
                    raise
    return None


def density_matrix(circuit: Circuit, qubits: Sequence[int], plan: Plan, exact: bool) -> Runner:
    """Its columns are the real and the imaginary part of each entry."""
    side = 1 << len(qubits)
    require(48 * side**2, f"A density matrix of {len(qubits)} qubits")
    if exact and (found := state_of(circuit, qubits, plan)):
        return Mapped(found[0], partial(_traced, side), circuit, 6 * found[1])
    return Mapped(plan(Request(circuit, all_strings(qubits))), _from_strings, circuit)


def all_strings(qubits: Sequence[int]) -> tuple[Observable, ...]:
    """In the order of `paulis.strings`."""
    check_string_width("DensityMatrix", len(qubits))
    xs, zs = (
        map(sum, product(*([bit << q for bit in bits] for q in qubits)))
        for bits in ((0, 1, 1, 0), (0, 0, 1, 1))
    )
    return tuple(Observable((Term(1.0, x, z),)) for x, z in zip(xs, zs, strict=True))


def expectations(circuit: Circuit, blocks: Sequence[Dense], plan: Plan) -> Runner | None:
    """A column for each of some constant blocks on the same qubits, if the state is the way to them."""
    if found := state_of(circuit, blocks[0].qubits, plan):
        return Mapped(found[0], partial(_expected, blocks), circuit, (4 + 2 * len(blocks)) * found[1])
    return None


def as_complex(values: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    return _joined(values), _parted


def _joined(pairs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pairs).view(np.result_type(pairs, np.complex64))


def _parted(entries: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(entries).reshape(len(entries), -1).view(entries.real.dtype)


def _from_strings(values: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    matrices = paulis.combinations(values).astype(np.result_type(values, np.complex64))
    side = matrices.shape[1]
    return _parted(matrices / side), lambda by: np.ascontiguousarray(
        paulis.traces(_joined(by).reshape(matrices.shape)).real / side
    )


def _traced(side: int, states: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    folded = states.reshape(len(states), side, -1)

    def back(cotangent: np.ndarray) -> np.ndarray:
        by_entries = _joined(cotangent).reshape(-1, side, side)
        return np.reshape((by_entries + by_entries.conj().mT) @ folded, states.shape)

    return _parted(folded @ folded.conj().mT), back


def _expected(
    blocks: Sequence[Dense], states: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    # With the read qubits last, all rows go through one product.
    folded = states.reshape(len(states), 1 << len(blocks[0].qubits), -1).mT
    flat = folded.reshape(-1, folded.shape[-1])
    images = np.empty((len(blocks), *flat.shape), complex)
    for image, (coefficient, entries, *_) in zip(images, blocks, strict=True):
        assert isinstance(entries, np.ndarray)
        image[:] = flat @ entries.T if entries.ndim == 2 else np.outer(flat @ entries.conj(), entries)
        image *= coefficient
    images = images.reshape(len(blocks), *states.shape)

    def back(cotangent: np.ndarray) -> np.ndarray:
        return np.einsum("rb,brs->rs", 2 * cotangent, images).reshape(folded.shape).mT.reshape(states.shape)

    return np.vecdot(flat.reshape(states.shape), images).real.T.astype(states.real.dtype, order="C"), back

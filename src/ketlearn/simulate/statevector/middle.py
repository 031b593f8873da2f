"""Meet in the middle: carry the readout back through the closing block once, to where each row is a product.

The block U turns an observable O into U^ O U, a sum of Pauli strings. Where no gate before the block joins two
qubits, a string reads the product of its letters' values. So a row needs no state vector: its outputs are
polynomials in those values, with about 3**n coefficients that all rows share.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import ON_WEIGHTS, dependence
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.paulis import PAULIS
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import Step, Turn, support
from ketlearn.circuit.terms import Term
from ketlearn.runtime.lanes import lane_count
from ketlearn.simulate.method import Executable
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull
from ketlearn.simulate.statevector.bundle import Bundle
from ketlearn.simulate.statevector.compile.program import ON_START
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Expectations, Reader
from ketlearn.simulate.statevector.cones import LightCones
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import Body, union

LEAST_QUBITS, LEAST_STEPS = 3, 24  # a smaller block costs a row less than NumPy's share here
NUMBERS_IN_CACHE, LEAST_ROWS = 2**17, 128  # larger arrays would be new pages at each call
MOST_ENTRIES = 2**20  # of all the columns' matrices
CYCLES_PER_CALL, CYCLES_PER_STEP, CYCLES_PER_QUBIT = 500_000, 1.2, 80
CYCLES_PER_PRODUCT, CYCLES_PER_NUMBER = 0.5, 5.0  # a real multiply-add of BLAS; an entry of a NumPy array

# I, X, Y and Z, keyed by whether they have an X part and a Z part.
_LETTERS = dict(zip([(0, 0), (1, 0), (1, 1), (0, 1)], PAULIS, strict=True))

Letter = tuple[int, int]
Products = tuple[np.ndarray, Callable[[np.ndarray], list[np.ndarray]]]


def may_pay(body: Body, qubits: Sequence[int], cut: int, reader: Reader) -> bool:
    if body.starts or isinstance(reader, Amplitudes) or reader.columns << 2 * len(qubits) > MOST_ENTRIES:
        return False
    is_large = len(qubits) >= LEAST_QUBITS and len(body.steps) - cut >= LEAST_STEPS
    return is_large and all(support(step).bit_count() <= 1 for step in body.steps[:cut])


class CarriedBack(Executable):
    """The block is the steps from `cut` on. Nothing is planned before a call has rows enough to choose this."""

    name, shares_weights = "the readout carried back", True
    bits: int
    idea = "The last gates take no features, so their effect on the readout is found once for all rows."

    def __init__(self, body: Body, qubits: Sequence[int], cut: int, reader: Reader, dtype: Any) -> None:
        self.opening, self.closing, self.qubits = body.steps[:cut], body.steps[cut:], qubits
        self.reader, self.dtype, self.bits, self.side = reader, dtype, len(qubits), 1 << len(qubits)
        self.letters = _letters(self.opening, qubits)
        self.halves = slice(self.bits // 2), slice(self.bits // 2, None)
        self.left, self.right = (prod(map(len, self.letters[half])) for half in self.halves)
        self.numbers_per_row = 8 * self.bits + reader.columns
        self.numbers_in_use = (2 * reader.columns + 4) * self.left + 4 * self.right
        self.held_bytes = 16 * reader.columns * self.side**2

    def cost(self, rows: int) -> float:
        columns, entries = self.reader.columns, self.side**2
        block = CYCLES_PER_STEP * len(self.closing) * entries / lane_count(self.dtype)
        products = columns * (4 * entries * (self.side + self.left) + rows * self.left * self.right)
        numbers = columns * (4 * entries + rows * self.left) + 1.5 * rows * (self.left + self.right)
        fixed = CYCLES_PER_CALL + CYCLES_PER_QUBIT * self.bits * rows
        return fixed + 2 * block + CYCLES_PER_PRODUCT * products + CYCLES_PER_NUMBER * numbers

    def gradient_cost(self, rows: int) -> float:
        return 2 * self.cost(rows)  # a product has one more for its pullback, where a turn has three

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return (
            f"The readout carried back through the closing block, as {self.left * self.right:,} Pauli strings "
            f"that each row reads from its separate qubits.\n  The block: {self._block.explain(self.side)}"
        )

    @cached_property
    def _head(self) -> Bundle:
        """Its columns are the values of each qubit's letters, I among them."""
        pairs = zip(self.qubits, self.letters, strict=True)
        read = [Observable((Term(1.0, x << q, z << q),)) for q, letters in pairs for x, z in letters]
        return Bundle(LightCones(Body([], self.opening), read, self.dtype))

    @cached_property
    def _head_depends(self) -> int:
        return union(map(dependence, Body([], self.opening).angles()))

    @cached_property
    def _block(self) -> StateVector:
        return StateVector(self.closing, Amplitudes(self.qubits), self.dtype, self.qubits)

    @cached_property
    def _observables(self) -> np.ndarray:
        """Each column's transposed matrix or, if all are diagonal, one row that is its diagonal."""
        reader, basis = self.reader, np.eye(self.side)
        tail = StateVector([], reader, self.dtype, self.qubits)
        diagonals, pull = tail.vjp(np.empty((self.side, 0)), np.empty(0), ON_START, basis)
        if not isinstance(reader, Expectations) or not any(t.x for o in reader.observables for t in o.terms):
            return np.ascontiguousarray(diagonals.T[:, None])
        matrices = np.array([pull(np.tile(row, (self.side, 1)))[2] / 2 for row in np.eye(reader.columns)])
        matrices[:, basis > 0] = diagonals.T  # a constant term has no gradient
        return matrices

    @cached_property
    def _strings(self) -> list[np.ndarray]:
        """For each half of the qubits, a row for each string: its share of the density matrix, flattened."""
        stacks = [np.array([_LETTERS[letter] for letter in letters]) / 2 for letters in self.letters]
        halves = (
            reduce(lambda a, b: np.kron(a, b), stacks[half], np.ones((1, 1, 1))) for half in self.halves
        )
        return [half.reshape(len(half), -1).astype(self._block.complex_dtype) for half in halves]

    def _coefficients(self, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Callable[[np.ndarray], Any]]:
        """Those of each column, left string and right string, with their pullback to the weights."""
        matrix, pull_block = self._block.vjp(np.empty((self.side, 0)), weights, wrt, np.eye(self.side))
        observables, (left, right) = self._observables, self._strings
        weighed = matrix * observables if observables.shape[1] == 1 else matrix @ observables
        low = self.side >> self.bits // 2
        high, flat = self.side // low, weighed.reshape(-1, self.side)
        carried = (flat @ matrix.conj().T).reshape(-1, high, low, high, low)
        by_halves = carried.transpose(0, 1, 3, 2, 4).reshape(-1, high * high, low * low)

        def pull(cotangent: np.ndarray) -> np.ndarray:
            states = (left.T @ (2 * cotangent @ right)).reshape(-1, high, high, low, low)
            return pull_block(states.transpose(0, 1, 3, 2, 4).reshape(-1, self.side).T @ flat)[1]

        return np.ascontiguousarray((left @ by_halves @ right.T).real), pull

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.vjp(inputs, weights, 0)[0]

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        """Rows lie along the last axis, so that NumPy's loops are long."""
        coefficients, pull_coefficients = self._coefficients(weights, wrt & ON_WEIGHTS)
        values, pull_head = self._head.vjp(inputs, weights, wrt & self._head_depends)
        flat, outputs = (
            coefficients.reshape(-1, self.right),
            np.empty((len(inputs), len(coefficients)), self.dtype),
        )
        blocks = row_blocks(len(inputs), max(NUMBERS_IN_CACHE // self.numbers_in_use, LEAST_ROWS))
        for rows in blocks:
            (left, _), (right, _) = self._halves(values[rows])
            outputs[rows] = np.einsum("clr,lr->cr", (flat @ right).reshape(-1, *left.shape), left).T

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_values, by_flat = np.empty_like(values), np.zeros_like(flat)
            for rows in blocks:
                (left, pull_left), (right, pull_right) = self._halves(values[rows])
                shares = np.ascontiguousarray(cotangent[rows].T, self.dtype)
                by_sums = (shares[:, None] * left).reshape(len(flat), -1)
                if wrt & self._head_depends:
                    by_left = np.einsum("clr,cr->lr", (flat @ right).reshape(-1, *left.shape), shares)
                    by_values[rows] = np.concatenate([*pull_left(by_left), *pull_right(flat.T @ by_sums)]).T
                if wrt & ON_WEIGHTS:
                    by_flat += by_sums @ right.T
            by_inputs, by_weights = np.empty((0, 0)), np.zeros(weights.shape)
            if wrt & self._head_depends:
                by_inputs, by_weights, _ = pull_head(by_values)
            if wrt & ON_WEIGHTS:
                by_weights += pull_coefficients(by_flat.reshape(coefficients.shape))
            return by_inputs, by_weights

        return outputs, pull

    def _halves(self, values: np.ndarray) -> list[Products]:
        """What each row reads for the strings of each half."""
        letters, ends = np.ascontiguousarray(values.T), [0, *accumulate(map(len, self.letters))]
        factors = [letters[first:stop] for first, stop in pairwise(ends)]
        return [_products(factors[half], values) for half in self.halves]


def _letters(steps: Sequence[Step], qubits: Sequence[int]) -> list[list[Letter]]:
    """For each qubit, those that may not read 0. One that turns only about X, or only about Y, has no part along it."""
    axes = {(step.x, step.z) for step in steps if isinstance(step, Turn)}
    own = ({(x >> q & 1, z >> q & 1) for x, z in axes if (x | z) >> q & 1} for q in qubits)
    return [[letter for letter in _LETTERS if turned - {letter} or not letter[0]] for turned in own]


def _products(factors: Sequence[np.ndarray], values: np.ndarray) -> Products:
    """Each product of one row from every factor, and the pullback to the factors."""
    rows = len(values)
    prefixes = [np.ones((1, rows), values.dtype)]
    for factor in factors:
        prefixes.append((prefixes[-1][:, None] * factor).reshape(-1, rows))

    def pull(cotangent: np.ndarray) -> list[np.ndarray]:
        by_factors = []
        for prefix, factor in zip(prefixes[-2::-1], reversed(factors), strict=True):
            cotangent = cotangent.reshape(len(prefix), len(factor), rows)
            by_factors.append(np.einsum("pfr,pr->fr", cotangent, prefix))
            cotangent = np.einsum("pfr,fr->pr", cotangent, factor)
        return by_factors[::-1]

    return prefixes[-1], pull

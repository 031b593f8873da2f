"""A closing block that no input reaches, built once as a matrix and applied to all rows by BLAS."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, dependence
from ketlearn.circuit.steps import Turn
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.method import Executable
from ketlearn.simulate.runner import ROWS_EXPLAINED, Loss, Pull
from ketlearn.simulate.statevector.compile.program import ON_START
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Reader
from ketlearn.simulate.statevector.starts import Register, state_vector
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import Body, union

MOST_QUBITS = 10
CYCLES_PER_ENTRY, CYCLES_PER_COPY = 1.0, 16


def block_start(body: Body) -> int:
    """The position of the first step after the last one that depends on inputs."""
    for cut in range(len(body.steps), 0, -1):
        if isinstance(step := body.steps[cut - 1], Turn) and dependence(step.angle) & ON_INPUTS:
            return cut
    return 0


def may_pay(body: Body, qubits: Sequence[int], cut: int) -> bool:
    return len(body.steps) - cut > (1 << len(qubits)) + 32


class MatrixBlock(Executable):
    """The block is the steps from `cut` on."""

    name, shares_weights = "a matrix for the closing block", True
    idea = "The last gates take no features, so they are multiplied into one matrix that serves every row."

    def __init__(self, body: Body, qubits: Sequence[int], cut: int, reader: Reader, dtype: Any) -> None:
        opening = Body(body.starts, body.steps[:cut])
        self.head = state_vector(opening, Amplitudes(qubits), dtype)
        self.block = StateVector(body.steps[cut:], Amplitudes(qubits), dtype, qubits)
        self.tail = StateVector([], reader, dtype, qubits)
        self.head_depends = union(map(dependence, opening.angles()))
        self.bits, self.side = len(qubits), 1 << len(qubits)
        self.numbers_per_row = 10 * self.side
        # Then real inputs give real states, whose products take half the arithmetic.
        self.only_features = not cut and all(Register(start).features for start in body.starts)
        self.entry_cycles = CYCLES_PER_ENTRY / (2 if self.only_features else 1)

    def cost(self, rows: int) -> float:
        products = rows * self.side * (self.entry_cycles * self.side + CYCLES_PER_COPY)
        return self.head.cost(rows) + self.block.cost(self.side) + self.tail.cost(rows) + products

    def gradient_cost(self, rows: int) -> float:
        return 4 * self.cost(rows) - 1.6 * self.entry_cycles * rows * self.side**2  # it has fewer products

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return (
            f"The closing block as one {self.side} x {self.side} matrix, applied to every row.\n"
            f"  Before it: {self.head.explain(rows)}\n  The matrix: {self.block.explain(self.side)}"
        )

    def _matrix(self, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        """Row k is what the block makes of basis state k."""
        return self.block.vjp(np.empty((self.side, 0)), weights, wrt, np.eye(self.side))

    def _states(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        states, pull = self.head.vjp(inputs, weights, wrt & self.head_depends)
        return states.real.copy() if self.only_features and inputs.dtype.kind != "c" else states, pull

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        states, matrix = self._states(inputs, weights, 0)[0], self._matrix(weights, 0)[0]
        return self.tail.forward(inputs, weights, _product(states, matrix))

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        states, pull_head = self._states(inputs, weights, wrt)
        matrix, pull_block = self._matrix(weights, wrt & ON_WEIGHTS)
        outputs, pull_tail = self.tail.vjp(inputs, weights, ON_START, _product(states, matrix))

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            by_inputs, by_weights, by_results = pull_tail(cotangent)
            if wrt & self.head_depends:
                by_inputs, by_weights, *_ = pull_head(by_results @ matrix.conj().T)
            if wrt & ON_WEIGHTS:
                by_weights = by_weights + pull_block(_by_matrix(states, by_results))[1]
            return by_inputs, by_weights

        return outputs, pull

    def evaluate_block(self, inputs: np.ndarray, weights: np.ndarray, objective: Objective) -> Loss:
        """The loss is applied in the routines, which write each row's gradient over its state."""
        states, pull_head = self._states(inputs, weights, ON_WEIGHTS)
        matrix, pull_block = self._matrix(weights, ON_WEIGHTS)
        results = by_results = _product(states, matrix)
        loss, _, by_head = self.tail.evaluate_block(inputs, weights, objective, results, by_results)
        by_weights = pull_block(_by_matrix(states, by_results))[1]
        if ON_WEIGHTS & self.head_depends:
            by_weights += pull_head(by_results @ matrix.conj().T)[1]
        return loss, by_weights, by_head


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """NumPy would make a real `first` complex."""
    return (first @ second.view(first.dtype)).view(second.dtype)


def _by_matrix(states: np.ndarray, by_results: np.ndarray) -> np.ndarray:
    """`states.conj().T @ by_results`, as a product of real views so that no conjugate is copied."""
    parts = _product(states.view(states.real.dtype).T, by_results)
    return parts[::2] - 1j * parts[1::2] if states.dtype.kind == "c" else parts

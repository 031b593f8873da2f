"""Overlaps from any runner that gives state vectors."""

from contextlib import nullcontext

import numpy as np

from ketlearn.circuit.arguments import checked_inputs
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.runtime.blas import inner_products, single_threaded
from ketlearn.runtime.memory import require
from ketlearn.simulate.method import is_small_part
from ketlearn.simulate.overlaps.tiles import Back, Factor, place
from ketlearn.simulate.runner import Runner

MOST_UNTHREADED_WORK = 2**15  # a product this small takes less time than setting BLAS's threads does


class StateVectors(Factor):
    """Each state once, then matrix products."""

    uses_blas = True

    def __init__(self, circuit: Circuit, runner: Runner) -> None:
        self.circuit, self.runner = circuit, runner
        self.row_bytes, self.pair_cost = 16 << circuit.n_qubits, 4.0 * 2**circuit.n_qubits
        self.description = (
            f"state vectors on {circuit.n_qubits} qubits, once a row, then the overlap of each pair"
        )

    def states(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        require(len(rows) * self.row_bytes, "The states of these rows")
        states = self.runner.forward(checked_inputs(self.circuit, rows), weights)
        # Real states take a quarter of the arithmetic.
        return states if states[-1].imag.any() or states.imag.any() else np.ascontiguousarray(states.real)

    def shortcut(self, width: int) -> str:
        return "state vectors of its small, unconnected parts" * is_small_part(self.circuit.n_qubits, width)

    def overlaps(self, a: np.ndarray, b: np.ndarray, upper: bool) -> np.ndarray:
        return inner_products(a, b, upper)

    def vjp(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Back]:
        states, pull = self.runner.vjp(checked_inputs(self.circuit, rows), weights, ON_WEIGHTS)
        one_thread = single_threaded if len(states) * states.size > MOST_UNTHREADED_WORK else nullcontext()
        with one_thread:
            overlaps = inner_products(states, states, upper=True)
        gram = np.empty(overlaps.shape)
        place(overlaps, gram, 0, 0, True, True)

        def back(cotangent: np.ndarray) -> np.ndarray:
            weighted = 4 * cotangent * overlaps
            weighted += weighted.conj().T  # the diagonal counts twice, but no weight changes a norm
            with one_thread:
                by_states = weighted @ states
            return pull(by_states)[1]

        return gram, back

"""Matrix product states as one of the planner's methods."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Observable
from ketlearn.simulate.mps.expectations import ChainRunner

CYCLES_PER_FLOP, CYCLES_PER_QUBIT = 4, 200_000  # it contracts small matrices through NumPy


class Chains:
    name = "matrix product states"
    bits = numbers_per_row = 0

    def __init__(self, circuit: Circuit, observables: Sequence[Observable], dtype: Any) -> None:
        self.runner, self.dtype = ChainRunner(circuit, observables), dtype
        self.overhead = CYCLES_PER_QUBIT * (circuit.n_qubits + sum(len(each.terms) for each in observables))

    def cost(self, rows: int) -> float:
        return self.overhead + rows * (self.overhead / 50 + CYCLES_PER_FLOP * self.runner.flops_per_row)

    def explain(self, rows: int) -> str:
        return self.runner.explain()

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.runner.forward(inputs.real, weights).astype(self.dtype, copy=False)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Callable[..., Any]]:
        outputs, pull = self.runner.vjp(inputs.real, weights, wrt)
        return outputs.astype(self.dtype, copy=False), pull

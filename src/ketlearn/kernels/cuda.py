"""Fidelity kernels on a GPU: states stay on the device, and only the entries come back."""

from typing import Any

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.kernels.factors import StateVectors, without_shared_tail
from ketlearn.kernels.tiles import Overlaps
from ketlearn.simulate.statevector.cuda.gram import bytes_for_states, fill_fidelities, states_on_device
from ketlearn.simulate.structure import components


class _DeviceStates(StateVectors):
    def __init__(self, circuit: Circuit, backend: Any) -> None:
        super().__init__(circuit, backend)
        self.description = f"state vectors on {circuit.n_qubits} qubits, on {backend.device}, then cuBLAS"

    def states(self, rows: np.ndarray, weights: np.ndarray) -> Any:
        return states_on_device(self.function.runner, rows, weights)


class DeviceOverlaps(Overlaps):
    """State vectors for each unconnected part of the map."""

    def __init__(self, circuit: Circuit, backend: Any) -> None:
        parts = [part for _, part in components(without_shared_tail(circuit))]
        active = [part for part in parts if part.operations] or parts[:1]
        factors = [_DeviceStates(part, backend) for part in active]
        super().__init__(factors)
        self.runner = factors[0].function.runner

    def rows_within(self, budget: float) -> int:
        fitting = bytes_for_states(self.runner) // (2 * self.row_bytes)
        return min(super().rows_within(budget), max(fitting, 1))

    def fill(
        self, a: Any, b: Any, out: np.ndarray, top: int = 0, left: int = 0, mirror: bool = False
    ) -> np.ndarray:
        rows, columns = slice(top, top + len(a[0])), slice(left, left + len((a if b is None else b)[0]))
        fill_fidelities(a, b, out[rows, columns])
        if mirror:
            out[columns, rows] = out[rows, columns].T
        return out

"""A density matrix of the qubits in use, for a noiseless circuit that is wide but has a narrow waist."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs
from ketlearn.simulate.density.noisy import Event, Measured, Noisy, narrowed
from ketlearn.simulate.density.reading import Terms, qubits_read
from ketlearn.simulate.density.runner import DensityRunner
from ketlearn.simulate.structure import Body, axes, light_cones

CYCLES_PER_PART, CYCLES_PER_REGISTER, CYCLES_PER_STOP, CYCLES_PER_MULTIPLY_ADD = 3e5, 1e6, 2000, 0.25
THIN_CYCLES = 20_000  # for each qubit and row; matrix product states take more, at any bond


class LiveQubits(DensityRunner):
    name = "density matrices of the live qubits"
    numbers_per_row = 0

    def __init__(self, circuit: Circuit, body: Body, readout: Measured, dtype: Any, bits: int) -> None:
        """Raises `LimitError` unless its states are smaller than a state vector of so many `bits`."""
        self.body, self.dtype = body, dtype
        super().__init__(Noisy(circuit, {}, {}), readout, circuit, 1 << bits)
        self.bits = max(max(part.route.sizes) - 1 for part in self.parts).bit_length()
        self.is_thin = self.cost(1) - self.cost(0) <= THIN_CYCLES * circuit.n_qubits

    def _cones(self, reads: Sequence[Terms | Probs]) -> Iterable[Iterable[Event]]:
        readers = [
            (0, qubits_read(read)) if isinstance(read, Probs) else axes(term for _, term in read)
            for read in reads
        ]
        for some in readers[:1], readers[1:]:  # where the first is too wide, the others are not asked for
            for cone in light_cones(self.body, some) if some else ():
                yield narrowed([*cone.starts, *cone.steps])

    def cost(self, rows: int) -> float:
        return sum(
            CYCLES_PER_PART
            + CYCLES_PER_REGISTER * len(part.registers)
            + CYCLES_PER_STOP * len(part.route.stops)
            + CYCLES_PER_MULTIPLY_ADD * rows * part.route.cost
            for part in self.parts
        )

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return super().forward(inputs, weights).astype(self.dtype, copy=False)

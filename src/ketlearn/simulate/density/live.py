"""A density matrix of the qubits in use, for a noiseless circuit that is wide but has a narrow waist."""

from collections.abc import Iterable, Sequence

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs
from ketlearn.simulate.density.noisy import Event, Measured, Noisy, narrowed
from ketlearn.simulate.density.reading import Terms, qubits_read
from ketlearn.simulate.density.runner import DensityRunner
from ketlearn.simulate.structure import Body, axes, light_cones


class LiveQubits(DensityRunner):
    name = "density matrices of the live qubits"

    def __init__(self, circuit: Circuit, body: Body, readout: Measured, dtype: np.dtype, bits: int) -> None:
        """Raises `LimitError` unless its states are smaller than a state vector of so many `bits`."""
        self.body, self.dtype = body, dtype
        super().__init__(Noisy(circuit, {}, {}), readout, 1 << bits)

    def _cones(self, reads: Sequence[Terms | Probs]) -> Iterable[Iterable[Event]]:
        readers = [
            (0, qubits_read(read)) if isinstance(read, Probs) else axes(term for _, term in read)
            for read in reads
        ]
        for some in readers[:1], readers[1:]:  # where the first is too wide, the others are not asked for
            for cone in light_cones(self.body, some) if some else ():
                yield narrowed([*cone.starts, *cone.steps])

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return super().forward(inputs, weights).astype(self.dtype, copy=False)

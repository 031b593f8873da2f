"""A density matrix of the qubits in use, for a noiseless circuit that is wide but has a narrow waist."""

from collections.abc import Iterable, Sequence

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs
from ketlearn.errors import LimitError
from ketlearn.simulate.density.reading import Terms, qubits_read
from ketlearn.simulate.density.runner import DensityRunner
from ketlearn.simulate.mps.layout import MOST_BITS, lay_out
from ketlearn.simulate.noisy import Event, Measured, Noisy, narrowed
from ketlearn.simulate.structure import Body, axes, light_cones

MOST_OVERLAP = 8  # the steps of all light cones, over those of the circuit


class LiveQubits(DensityRunner):
    name = "density matrices of the live qubits"
    polynomial = True
    idea = "Each qubit is held only from its first gate to its last, so few are in memory at once."

    def __init__(self, circuit: Circuit, body: Body, readout: Measured, dtype: np.dtype, bits: int) -> None:
        """Raises `LimitError` unless its states are smaller than a state vector of so many `bits`."""
        self.body = body
        super().__init__(Noisy(circuit, {}, {}), readout, dtype, 1 << bits)

    def _cones(self, reads: Sequence[Terms | Probs]) -> Iterable[Iterable[Event]]:
        readers = [
            (0, qubits_read(read)) if isinstance(read, Probs) else axes(term for _, term in read)
            for read in reads
        ]
        if len(readers) > MOST_OVERLAP and not self.body.starts:
            some = light_cones(self.body, readers[len(readers) // 6 :: len(readers) // 3])
            steps = len(readers) * sum(len(cone.steps) for cone in some) / len(some)
            if steps > MOST_OVERLAP * len(self.body.steps) and self._has_better():
                raise LimitError("The readout needs many of them, whose light cones overlap.")
        for few in readers[:1], readers[1:]:  # where the first is too wide, the others are not asked for
            for cone in light_cones(self.body, few) if few else ():
                yield narrowed([*cone.starts, *cone.steps])

    def _has_better(self) -> bool:
        """Whether small state vectors serve it, or one matrix product state."""
        return not self.is_last_resort or lay_out(self.noisy.circuit, self.body).bits.max() <= MOST_BITS

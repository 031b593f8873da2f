"""A model's compiled circuit, which is kept only while the model still describes it."""

from collections.abc import Collection

from ketlearn.backends.function import compile, is_unchanged
from ketlearn.backends.protocol import Backend
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Readout


class Compiled:
    """The function of a model's `circuit_`, `readout_` and `backend`. Users may edit any of them in place."""

    def __init__(self, circuit: Circuit, readout: Readout, backend: Backend | None) -> None:
        self.function = compile(circuit, readout, backend)
        self.circuit, self.readout, self.backend = circuit.copy(), _snapshot(readout), backend

    def serves(self, circuit: Circuit, readout: Readout, backend: Backend | None) -> bool:
        same_circuit = is_unchanged(circuit, self.circuit) and circuit.measured == self.circuit.measured
        return same_circuit and backend is self.backend and _snapshot(readout) == self.readout


def _snapshot(readout: Readout) -> Readout:
    return list(readout) if isinstance(readout, Collection) else readout

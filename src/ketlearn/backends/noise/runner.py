"""A noisy circuit, handed to the engine in gates that are narrow enough for it."""

from collections import defaultdict

from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.formats.lowering import lower
from ketlearn.simulate.density.noisy import Measured, Noisy, Placed, qubits_of
from ketlearn.simulate.density.runner import DensityRunner

MOST_GATE_QUBITS = 3


def density_runner(noisy: Noisy, readout: Measured) -> DensityRunner:
    """A wider gate becomes noiseless narrow ones, and its channels follow the last of them."""
    narrow = noisy.circuit.copy(())
    channels: dict[int, list[Placed]] = defaultdict(list)
    for event in noisy.events():
        if isinstance(event, Placed):
            channels[len(narrow.operations)].append(event)
        elif len(qubits_of(event)) <= MOST_GATE_QUBITS or event.name == AMPLITUDES:
            narrow.operations.append(event)
        else:
            narrow.operations += lower(narrow.copy([event]), ("rx", "ry", "rz", "cnot")).operations
    return DensityRunner(Noisy(narrow, dict(channels), noisy.misreads), readout, noisy.circuit)

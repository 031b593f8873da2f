"""Measurements, resets and conditions, as gates and channels on qubits that come and go."""

import numpy as np

from ketlearn.circuit.operations import CHANNEL, Operation
from ketlearn.simulate.deferral import DEPHASING, Deferral
from ketlearn.simulate.noisy import Measured, Noisy, misreading, read_qubits


def rewired(noisy: Noisy, readout: Measured) -> tuple[Noisy, Measured]:
    """The same question, with the noise among the operations. A bit is a qubit that leaves after its last use."""
    circuit, channels, misreads = noisy
    operations = [Operation(CHANNEL, (), qubits, matrix=matrix) for qubits, matrix in channels.get(0, ())]
    used = {wire for op in circuit.operations if op.condition is not None for wire in op.condition.wires}
    read = read_qubits(readout)
    for count, op in enumerate(circuit.operations, 1):
        after: list[tuple[tuple[int, ...], np.ndarray]] = [*channels.get(count, ())]
        wanted = op.bit is not None and (op.bit in used or read >> op.bit & 1)
        if op.bit is not None and wanted and any(chances := misreads.get(op.qubits[0], (0.0, 0.0))):
            after.insert(0, ((op.bit,), DEPHASING @ misreading(*chances)))
        operations += [op, *(Operation(CHANNEL, (), q, matrix=m, condition=op.condition) for q, m in after)]
    deferral = Deferral(circuit.copy(operations), readout, mixed=True)
    moved = {deferral.places[q]: each for q, each in misreads.items() if read >> q & 1}
    return Noisy(deferral.circuit, {}, moved), deferral.readout

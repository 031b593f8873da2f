"""One transpiled circuit that serves every row, shift and measurement setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit import transpile
from qiskit.transpiler import TranspilerError

from ketlearn.backends.hardware.preparation import add_preparation, preparation_angles
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import dependence
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.qiskit.writer import to_qiskit

# IBM's limits on one job, which also keep any provider's results to a size that fits in memory.
MOST_EXECUTIONS = 10_000_000
MOST_INSTRUCTIONS_PER_QUBIT = 26_800_000
# Generous counts of its control system's instructions: for any gate, and to reset and read a qubit.
INSTRUCTIONS_PER_GATE, INSTRUCTIONS_PER_CIRCUIT = 5, 100


class Program:
    """A circuit from `split_angles`, for a device. Classical bit k holds `measured[k]`, wherever it ends up.

    Its weights are the preparations' angles, the circuit's, then a change of basis for each `turned` qubit.
    """

    def __init__(
        self, turns: Circuit, measured: Sequence[int], turned: Sequence[int], phases: bool, settings: Any
    ) -> None:
        circuit, self._sizes = Circuit(turns.n_qubits), []
        rest = []
        for op in turns.operations:
            if op.name == AMPLITUDES and dependence(op.angles[0]):
                add_preparation(circuit, op.qubits, len(op.angles), phases)
                self._sizes.append(len(op.angles))
            else:
                rest.append(op)
        circuit.append(turns.copy(rest), inputs=[0.0] * turns.n_inputs)
        for q in turned:
            about_z, about_y = circuit.weights(2)
            circuit.rz(about_z, q).ry(about_y, q)
        circuit.measured = list(measured)
        # What is asked for, however the transpiler lays it out on another day's calibration.
        gates = [(*op[:-1], None if op.matrix is None else op.matrix.tolist()) for op in circuit.operations]
        self.description = repr((gates, circuit.measured))
        logical = to_qiskit(circuit)
        logical.metadata = {}
        try:
            self.native = transpile(
                logical,
                settings.device,
                initial_layout=settings.layout and list(settings.layout[: circuit.n_qubits]),
                optimization_level=settings.optimization_level,
                seed_transpiler=settings.seed or 0,
            )
        except TranspilerError as error:
            raise KetlearnError(
                f"The circuit cannot be transpiled for {settings.name}: {error.message}"
            ) from error
        self._kept = [parameter.index for parameter in self.native.parameters]
        instructions = INSTRUCTIONS_PER_GATE * self.native.depth() + INSTRUCTIONS_PER_CIRCUIT
        limits = [MOST_EXECUTIONS // settings.shots, MOST_INSTRUCTIONS_PER_QUBIT // instructions]
        self.job_size: int = min(limits + [n for n in (settings.device.max_circuits, settings.job_size) if n])
        if not self.job_size:
            raise LimitError(
                f"One circuit of depth {self.native.depth():,} with {settings.shots:,} shots is too much for "
                f"a job, which takes {MOST_EXECUTIONS:,} shots and "
                f"{MOST_INSTRUCTIONS_PER_QUBIT:,} instructions a qubit."
            )

    def weights(self, amplitudes: np.ndarray, angles: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """A row for each run in each of `bases`, the settings of a run together."""
        vectors = np.hsplit(amplitudes, np.cumsum(self._sizes, dtype=int))[:-1]
        runs = np.hstack([*map(preparation_angles, vectors), angles])
        return np.hstack([runs.repeat(len(bases), axis=0), np.tile(bases, (len(runs), 1))])

    def pubs(self, weights: np.ndarray) -> list[tuple[Any, ...]]:
        """What a sampler takes: the circuit, and values in the order of the parameters that it still has."""
        # IBM's sampler runs a circuit without parameters once, however many empty rows it is given.
        return [(self.native, weights[:, self._kept])] if self._kept else [(self.native,)] * len(weights)

    def explain(self) -> str:
        layout = self.native.layout
        places = f" on its qubits {layout.initial_index_layout(filter_ancillas=True)}" if layout else ""
        return (
            f"depth {self.native.depth():,} with {self.native.num_nonlocal_gates():,} two-qubit gates{places}"
        )

"""One transpiled circuit that serves every row, shift and measurement setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit.transpiler import TranspilerError, generate_preset_pass_manager
from qiskit.transpiler.passes import BarrierBeforeFinalMeasurements

from ketlearn.backends.hardware.placement import measuring, transpiled, varying_starts, working
from ketlearn.backends.hardware.preparation import preparation_angles
from ketlearn.backends.hardware.providers import DeviceJobs, provider_for
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.operations import NOT_UNITARY, Operation
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.qiskit.writer import to_qiskit

# IBM's limits on one job, which also keep any provider's results to a size that fits in memory.
MOST_EXECUTIONS = 10_000_000
MOST_INSTRUCTIONS_PER_QUBIT = 26_800_000
# Generous counts of its control system's instructions: for any gate, and to reset and read a qubit.
INSTRUCTIONS_PER_GATE, INSTRUCTIONS_PER_CIRCUIT = 5, 100
# Other makers take each row as a circuit of its own. IonQ allows 5,000 of them in a job and this many gates, but
# only 40,000 characters of metadata, in which its provider describes each circuit.
MOST_BOUND_CIRCUITS, MOST_BOUND_GATES = 1000, 150_000


class Transpiled:
    """The circuit that `measuring` gives, in a device's gates and on its qubits."""

    def __init__(
        self, turns: Circuit, measured: Sequence[int], turned: Sequence[int], phases: bool, settings: Any
    ) -> None:
        circuit = measuring(turns, measured, turned, phases)
        self.n_read, self._sizes = len(measured), [len(op.angles) for op in varying_starts(turns)]
        # What is asked for, however the transpiler lays it out on another day's calibration.
        self.description = repr((list(map(_described, circuit.operations)), circuit.measured))
        logical = to_qiskit(circuit)
        logical.metadata = {}
        device, self.provider = settings.device, provider_for(settings)
        # AQT's last stage needs numbers: it brings each angle into the range that the device can play.
        self._last_stage = None
        if getattr(device, "get_scheduling_stage_plugin", str)() == "aqt":
            self._last_stage = generate_preset_pass_manager(settings.optimization_level, device).scheduling
        try:
            self.native = transpiled(
                logical,
                backend=device,
                target=working(device.target),
                scheduling_method=None if self._last_stage is None else "default",
                initial_layout=settings.layout and list(settings.layout[: circuit.n_qubits]),
                optimization_level=settings.optimization_level,
                seed_transpiler=settings.seed or 0,
            )
        except TranspilerError as error:
            raise KetlearnError(
                f"The circuit cannot be transpiled for {settings.name}: {error.message}"
            ) from error
        self._layout = self.native.layout
        if self._last_stage is not None:  # it lets no gate follow any measurement
            self.native = BarrierBeforeFinalMeasurements()(self.native)
        self._kept = [parameter.index for parameter in self.native.parameters]
        size, within = self.native.size(), sum(block.size() for block in _branches(self.native))
        events = sum(op.name in NOT_UNITARY for op in circuit.operations)
        instructions = INSTRUCTIONS_PER_GATE * (self.native.depth() + within)
        instructions += INSTRUCTIONS_PER_CIRCUIT * (1 + events)
        limits = [MOST_EXECUTIONS // settings.shots, MOST_INSTRUCTIONS_PER_QUBIT // instructions]
        if isinstance(self.provider, DeviceJobs):
            limits += [MOST_BOUND_CIRCUITS, max(MOST_BOUND_GATES // (size + within), 1)]
        self.job_size: int = min(limits + [n for n in (device.max_circuits, settings.job_size) if n])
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

    def circuits(self, weights: np.ndarray) -> list[Any]:
        """What a device takes: one circuit for each row, with its numbers in place."""
        bound = [self.native.assign_parameters(row) for row in weights[:, self._kept]]
        return bound if self._last_stage is None else list(map(self._last_stage.run, bound))

    def pubs(self, weights: np.ndarray) -> list[tuple[Any, ...]]:
        """What a sampler takes: the circuit, and values in the order of the parameters that it still has."""
        if self._last_stage is not None:
            return [(circuit,) for circuit in self.circuits(weights)]
        # IBM's sampler runs a circuit without parameters once, however many empty rows it is given.
        return [(self.native, weights[:, self._kept])] if self._kept else [(self.native,)] * len(weights)

    def explain(self) -> str:
        layout = self._layout
        places = f" on its qubits {layout.initial_index_layout(filter_ancillas=True)}" if layout else ""
        parts = [self.native, *_branches(self.native)]
        gates = sum(part.size(_is_two_qubit_gate) for part in parts)
        feedback = f" and {len(parts) - 1:,} branch(es)" * (len(parts) > 1)
        return f"depth {self.native.depth():,} with {gates:,} two-qubit gates{feedback}{places}"


def _described(op: Operation) -> tuple[Any, ...]:
    """A plain gate has no entries for a condition and a bit, which keeps the keys of existing journals."""
    gate = *op[:5], None if op.matrix is None else op.matrix.tolist()
    return (*gate, None if op.condition is None else op.condition.cases, op.bit) if op.is_dynamic else gate


def _branches(native: Any) -> list[Any]:
    return [block for each in native.data if each.is_control_flow() for block in each.operation.blocks]


def _is_two_qubit_gate(each: Any) -> bool:
    return len(each.qubits) > 1 and not (each.is_directive() or each.is_control_flow())

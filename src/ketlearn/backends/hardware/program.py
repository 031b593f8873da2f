"""One transpiled circuit that serves every row, shift and measurement setting."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from qiskit.circuit import CircuitError, Gate
from qiskit.transpiler import TranspilerError, generate_preset_pass_manager
from qiskit.transpiler.passes import BarrierBeforeFinalMeasurements

from ketlearn.backends.hardware.journal import Parts, circuits_for
from ketlearn.backends.hardware.parts import other_parts, side_by_side, taken_apart
from ketlearn.backends.hardware.placement import measuring, transpiled, varying_starts, working
from ketlearn.backends.hardware.preparation import preparation_angles
from ketlearn.backends.hardware.providers import BadResultError, DeviceJobs, is_simulated, provider_for
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.operations import NOT_UNITARY, Operation
from ketlearn.circuit.rows import row_blocks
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
    """The circuit that `measuring` gives, in a device's gates and on its qubits: once for each part of the chip.

    Without `layouts`, the first part is the settings' `layout` or the transpiler's choice, and others are sought.
    """

    def __init__(
        self,
        turns: Circuit,
        measured: Sequence[int],
        turned: Sequence[int],
        phases: bool,
        settings: Any,
        layouts: Parts = (),
    ) -> None:
        circuit = measuring(turns, measured, turned, phases)
        self.n_read, self._sizes = len(measured), [len(op.angles) for op in varying_starts(turns)]
        # What is asked for, however the transpiler lays it out on another day's calibration.
        self.description = repr((list(map(_described, circuit.operations)), circuit.measured, *layouts))
        logical = to_qiskit(circuit)
        logical.metadata = {}
        device, self.provider, self._settings = settings.device, provider_for(settings), settings
        self._events = sum(op.name in NOT_UNITARY for op in circuit.operations)
        # AQT's last stage needs numbers: it brings each angle into the range that the device can play.
        self._last_stage = None
        if getattr(device, "get_scheduling_stage_plugin", str)() == "aqt":
            self._last_stage = generate_preset_pass_manager(settings.optimization_level, device).scheduling
        place = partial(self._placed, logical, working(device.target))
        if layouts:
            natives = list(map(place, layouts))
        else:
            natives = [place(settings.layout and settings.layout[: circuit.n_qubits])]
            if settings.most_parts > 1 and not circuit.is_dynamic and self._last_stage is None:
                natives += islice(other_parts(natives[0], place, device), settings.most_parts - 1)
        ends = [
            native.layout.final_index_layout() if native.layout else range(native.num_qubits)
            for native in natives
        ]
        self.parts_read: Parts = tuple(tuple(end[q] for q in measured if q < FIRST_BIT) for end in ends)
        self._layouts = [native.layout for native in natives]
        if self._last_stage is not None:  # it lets no gate follow any measurement
            natives = list(map(BarrierBeforeFinalMeasurements(), natives))
        self._take(natives)

    def _placed(self, logical: Any, target: Any, layout: Sequence[int] | None) -> Any:
        settings = self._settings
        try:
            return transpiled(
                logical,
                backend=settings.device,
                target=target,
                scheduling_method=None if self._last_stage is None else "default",
                initial_layout=layout and list(layout),
                optimization_level=settings.optimization_level,
                seed_transpiler=0,  # so that what is sent is what `deployment` rehearsed
            )
        except TranspilerError as error:
            raise KetlearnError(
                f"The circuit cannot be transpiled for {settings.name}: {error.message}"
            ) from error

    def _take(self, natives: list[Any]) -> None:
        """Hold these circuits, one for each part, and find how many of them a job takes."""
        settings, self.natives = self._settings, natives
        self._kept = [[parameter.index for parameter in native.parameters] for native in natives]
        within = sum(block.size() for block in _branches(natives[0]))
        size, depth = sum(each.size() for each in natives), max(each.depth() for each in natives)
        instructions = INSTRUCTIONS_PER_GATE * (depth + within) + INSTRUCTIONS_PER_CIRCUIT * (
            1 + self._events
        )
        limits = [MOST_EXECUTIONS // settings.shots, MOST_INSTRUCTIONS_PER_QUBIT // instructions]
        limits.append(max(limits[0] // len(natives), 1))  # each part's bits are held apart
        if isinstance(self.provider, DeviceJobs):
            limits += [MOST_BOUND_CIRCUITS, max(MOST_BOUND_GATES // (size + within), 1)]
        self.job_size: int = min(limits + [n for n in (settings.device.max_circuits, settings.job_size) if n])
        if not self.job_size:
            raise LimitError(
                f"One circuit of depth {depth:,} with {settings.shots:,} shots is too much for "
                f"a job, which takes {MOST_EXECUTIONS:,} shots and "
                f"{MOST_INSTRUCTIONS_PER_QUBIT:,} instructions a qubit."
            )

    def folded(self, gain: int) -> Transpiled:
        """The same on the same qubits, with each gate's noise multiplied. Nothing optimises it afterwards."""
        twin, device = copy(self), self._settings.device
        twin.description += f" gain {gain}"
        translation = generate_preset_pass_manager(0, device, target=working(device.target)).translation
        try:
            twin._take([translation.run(_folded(native, gain)) for native in self.natives])
        except (CircuitError, TranspilerError) as error:
            raise KetlearnError(
                f"The gates of {self._settings.name} cannot be folded: {error.message}"
            ) from error
        return twin

    def weights(self, amplitudes: np.ndarray, angles: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """A row for each run in each of `bases`, the settings of a run together."""
        vectors = np.hsplit(amplitudes, np.cumsum(self._sizes, dtype=int))[:-1]
        runs = np.hstack([*map(preparation_angles, vectors), angles])
        return np.hstack([runs.repeat(len(bases), axis=0), np.tile(bases, (len(runs), 1))])

    def _batches(self, weights: np.ndarray) -> list[tuple[Any, np.ndarray]]:
        """Circuits, each with rows of values in the order of the parameters that it still has."""
        shares = row_blocks(len(weights), count := circuits_for(len(weights), self.parts_read))
        own = [
            (native, weights[rows][:, kept])
            for native, kept, rows in zip(self.natives, self._kept, shares, strict=False)
        ]
        if len(own) == 1 or is_simulated(self._settings.device):
            return own
        # The last part may run out of rows before the others, and then repeats one.
        values = np.hstack([each[np.minimum(np.arange(count), len(each) - 1)] for _, each in own])
        return [(side_by_side(self.natives[: len(own)]), values)]

    def circuits(self, weights: np.ndarray) -> list[Any]:
        """What a device takes: circuits with their numbers in place."""
        bound = [native.assign_parameters(row) for native, values in self._batches(weights) for row in values]
        return bound if self._last_stage is None else list(map(self._last_stage.run, bound))

    def pubs(self, weights: np.ndarray) -> list[tuple[Any, ...]]:
        """What a sampler takes."""
        if self._last_stage is not None:
            return [(circuit,) for circuit in self.circuits(weights)]
        pubs: list[tuple[Any, ...]] = []
        for native, values in self._batches(weights):
            # IBM's sampler runs a circuit without parameters once, however many empty rows it is given.
            pubs += [(native, values)] if values.size else [(native,)] * len(values)
        return pubs

    def bits(self, result: Any, rows: int, parts: Parts) -> np.ndarray:
        """Each row's packed shots, from the result of a job that was sent for these parts."""
        circuits = rows if is_simulated(self._settings.device) else circuits_for(rows, parts)
        used, width = -(-rows // circuits), self.natives[0].num_clbits
        bits = self.provider.bits(result, used * width)
        if len(bits) != circuits:
            raise BadResultError(f"results for {len(bits)} circuits, not {circuits}")
        return bits if used == 1 else taken_apart(bits, used, width)[:rows]

    def explain(self) -> str:
        native, starts = self.natives[0], [each.initial_index_layout(True) for each in self._layouts if each]
        places = f" on its qubits {starts[0]}" if starts else ""
        blocks = [native, *_branches(native)]
        gates = sum(block.size(_is_two_qubit_gate) for block in blocks)
        feedback = f" and {len(blocks) - 1:,} branch(es)" * (len(blocks) > 1)
        others = f", and {len(starts) - 1} more run(s) at once on {', '.join(map(str, starts[1:]))}"
        return f"depth {native.depth():,} with {gates:,} two-qubit gates{feedback}{places}{others * (len(starts) > 1)}"


def _folded(native: Any, gain: int) -> Any:
    """Each gate done, undone and done again, with barriers between. An RZ takes no time, and has no noise."""
    folded = native.copy_empty_like()
    for each in native.data:
        if each.is_control_flow():
            blocks = [_folded(block, gain) for block in each.operation.blocks]
            each = each.replace(operation=each.operation.replace_blocks(blocks))
        folded.append(each)
        if isinstance(each.operation, Gate) and each.name != "rz":
            for gate in [each.operation.inverse(), each.operation] * (gain // 2):
                folded.barrier(each.qubits)
                folded.append(gate, each.qubits)
    return folded


def _described(op: Operation) -> tuple[Any, ...]:
    """A plain gate has no entries for a condition and a bit, which keeps the keys of existing journals."""
    gate = *op[:5], None if op.matrix is None else op.matrix.tolist()
    return (*gate, None if op.condition is None else op.condition.cases, op.bit) if op.is_dynamic else gate


def _branches(native: Any) -> list[Any]:
    return [block for each in native.data if each.is_control_flow() for block in each.operation.blocks]


def _is_two_qubit_gate(each: Any) -> bool:
    return len(each.qubits) > 1 and not (each.is_directive() or each.is_control_flow())

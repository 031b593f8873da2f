"""A program on the compiled routines: values, adjoint gradients, fused losses and whole epochs."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.errors import NotFiniteError
from ketlearn.runtime.lanes import VECTOR_BYTES, lane_count
from ketlearn.runtime.memory import size_text
from ketlearn.simulate.descent import Descent, Epoch
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.method import Executable
from ketlearn.simulate.recording import Recording, Replay
from ketlearn.simulate.runner import ROWS_EXPLAINED, Loss
from ketlearn.simulate.statevector.compile.assemble import Assembled
from ketlearn.simulate.statevector.compile.program import ON_START
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.cpu.dispatch import (
    GRADIENT_FACTOR,
    THREAD_CYCLES,
    Dispatcher,
)
from ketlearn.simulate.statevector.cpu.jobs import NO_LOSS, Job

TILE_BITS = 12  # with its costate, a megabyte in 64-byte vectors
MOST_NARROW_BITS = 13  # past this, a state for each lane would leave the cache
SPARE_BITS = 0 if VECTOR_BYTES == 64 else 2  # short vectors go slowly enough for the last level of the cache
SHARED_BITS = 3  # tiles take the spare bits only while eight are left for threads
LEAST_THREADED_BITS = 10  # from here one group of rows is worth two threads
WIDE_PENALTY, WIDE_OVERHEAD = 1.2, 24  # a factor on all work; more work for each operation, in vectors
MOST_KEPT_BYTES = 2**28
MOST_REUSED_BYTES = 2**25  # a larger array is new pages each time, at about a cycle a byte
MOST_RECORDED_BYTES = 2**26
CYCLES_PER_CALL = 50_000

_NO_DOUBLES, _NO_ORDER = np.empty((0, 0)), np.empty(0, np.int64)
_NO_FEATURES = slice(0, 0)
_NO_OBJECTIVE = Objective(NO_LOSS, _NO_DOUBLES, np.empty(0), _NO_DOUBLES)
_NO_EPOCH = Epoch(_NO_ORDER, 0, Descent.start(np.empty(0), 0.0), np.empty(0))

Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]  # by inputs, weights and starts; empty if not wanted
# Each row's first state; or a run of real features to normalise, whose gradient goes to the inputs.
Starts = np.ndarray | slice | None


class Simulation(Executable):
    """`bits` is the width of the widest state. A subclass says how the program is assembled.

    `is_complex` is said of the outputs, and `is_real` of that state, which then takes half the room.
    """

    bits: int

    def __init__(
        self, bits: int, columns: int, dtype: Any, is_complex: bool = False, is_real: bool = False
    ) -> None:
        self.bits, self.columns, self.is_complex, self.is_real = bits, columns, is_complex, is_real
        self._stored_bits = bits = bits - is_real
        self.dtype, self.complex_dtype = np.dtype(dtype), np.result_type(dtype, np.complex64)
        self.state_bytes = self.complex_dtype.itemsize << bits
        self.lanes, self._none = lane_count(dtype), np.empty((0, 0), dtype)
        # What one row costs with lanes across amplitudes, in groups of one row a lane.
        self._wide_share = WIDE_PENALTY / self.lanes + WIDE_OVERHEAD * 0.5**bits
        self._plans: dict[Geometry, Dispatcher] = {}
        self._last_plan: tuple[int, Dispatcher | None] = 0, None  # with its rows

    @property
    @abstractmethod
    def group_cycles(self) -> float:
        """Rough cycles for one row in each lane, known without planning."""

    @abstractmethod
    def _assemble(self, layout: Geometry) -> Assembled: ...

    def cost(self, rows: int) -> float:
        """Rough cycles for a forward pass."""
        groups = rows * self._wide_share if self._is_wide(rows) else -(-rows // self.lanes)
        return CYCLES_PER_CALL + groups * self.group_cycles

    def _is_wide(self, rows: int) -> bool:
        together = 2 if self._stored_bits >= LEAST_THREADED_BITS else 1
        narrow = -(-rows // (together * self.lanes)) * together
        return self._stored_bits > MOST_NARROW_BITS or rows * self._wide_share < narrow

    def plan(self, rows: int) -> Dispatcher:
        known, plan = self._last_plan
        if rows == known and plan is not None:
            return plan
        if (layout := self._layout(rows)) not in self._plans:
            self._plans[layout] = Dispatcher(self._assemble(layout), self.columns)
        self._last_plan = rows, self._plans[layout]
        return self._plans[layout]

    def _layout(self, rows: int) -> Geometry:
        """Tiles must be moved in and out, so a state that the cache holds has them only for threads to share."""
        bits, lane_bits = self._stored_bits, self.lanes.bit_length() - 1
        if bits < lane_bits or not self._is_wide(rows):
            return Geometry(0, bits, fuses=True)
        tile_bits = bits - lane_bits
        if rows == 1 or tile_bits > MOST_NARROW_BITS + SPARE_BITS:
            tile_bits = min(tile_bits - SHARED_BITS, TILE_BITS + SPARE_BITS)
        return Geometry(lane_bits, max(tile_bits, TILE_BITS), fuses=True)

    def forward(self, inputs: np.ndarray, weights: np.ndarray, starts: Starts = None) -> np.ndarray:
        return self._forward(inputs, weights, starts, None)

    def vjp(
        self, inputs: np.ndarray, weights: np.ndarray, wrt: int, starts: Starts = None
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Gradients]]:
        """The last states are kept for the pullback where that pays; otherwise it finds them again."""
        plan, kept, per_row = self.plan(len(inputs)), None, weights.ndim == 2
        groups = -(-len(inputs) // plan.group)
        most = MOST_KEPT_BYTES if plan.cycles > plan.state_bytes else min(MOST_KEPT_BYTES, MOST_REUSED_BYTES)
        if wrt and groups * plan.state_bytes < most:
            kept = np.empty((groups, plan.state_size), self.dtype)

        def pull(cotangent: np.ndarray) -> Gradients:
            by_inputs = np.zeros(inputs.shape) if wrt & ON_INPUTS else _NO_DOUBLES
            by_starts = self._none
            if wrt & ON_START and isinstance(starts, np.ndarray):
                by_starts = np.zeros(starts.shape, self.complex_dtype).view(self.dtype)
            by_weights = np.zeros(weights.shape)
            wanted = wrt, by_inputs, by_weights if per_row else _NO_DOUBLES, by_starts
            job = self._job(inputs, weights, starts, self._reals(cotangent, self.is_complex), kept, wanted)
            if wrt & ON_WEIGHTS and not per_row:
                by_weights = plan.run(job, len(weights) + 1)[:-1]
            elif wrt:
                plan.run(job)
            return by_inputs, by_weights, by_starts.view(self.complex_dtype)

        return self._forward(inputs, weights, starts, kept), pull

    def record(
        self, inputs: np.ndarray, weights: np.ndarray, wrt: int, features: slice | None = None
    ) -> Recording | None:
        """Not for work so large that Python's share is nothing, since a recording keeps its memory."""
        (sets, rows), per_row = inputs.shape[:2], weights.ndim == 3
        plan, columns = self.plan(rows), self.columns << self.is_complex
        groups = -(-rows // plan.group) if wrt else 0
        if (sets * groups + 4) * plan.state_bytes + 16 * sets * rows * columns > MOST_RECORDED_BYTES:
            return None
        kept = np.empty((sets, groups, plan.state_size), self.dtype)
        outputs, cotangent = np.zeros((2, sets, rows, columns), self.dtype)
        by_inputs = np.zeros(inputs.shape if wrt & ON_INPUTS else (sets, 0, 0))
        by_rows = np.zeros(weights.shape if per_row else (sets, 0, 0))
        forward, backward = [], []
        for k in range(sets):
            wanted = wrt, by_inputs[k], by_rows[k], self._none
            forward.append(self._job(inputs[k], weights[k], features, outputs[k], kept[k]))
            backward.append(self._job(inputs[k], weights[k], features, cotangent[k], kept[k], wanted))
        n_totals = weights.shape[1] + 1 if wrt & ON_WEIGHTS and not per_row else 0
        there = plan.record(forward, [outputs])
        back = plan.record(backward, [by_inputs, by_rows], n_totals) if wrt else there
        if there is None or back is None:
            return None
        by_weights = by_rows if per_row else back.totals[..., :-1]
        return Recording(outputs, cotangent, by_inputs, by_weights, there, back)

    def record_loss(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        objective: Objective,
        epoch: Epoch | None = None,
        features: slice | None = None,
    ) -> Replay | None:
        job = self._job(inputs, weights, features, objective=objective, epoch=epoch)
        n_totals = len(weights) + objective.head.size + 1
        if epoch is None:
            return self.plan(len(inputs)).record([job], [], n_totals)
        size = epoch.batch_size
        return (
            self.plan(size).record_alone(job, len(epoch.order), size, n_totals)
            if self.is_small(size)
            else None
        )

    def evaluate_block(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        objective: Objective,
        starts: Starts = None,
        by_starts: np.ndarray | None = None,
    ) -> Loss:
        """`by_starts` is filled if given, and may be `starts` itself: each row is read before it is written."""
        wanted, count = None, len(weights)
        if by_starts is not None:
            wanted = ON_WEIGHTS | ON_START, _NO_DOUBLES, _NO_DOUBLES, by_starts.view(self.dtype)
        job = self._job(inputs, weights, starts, wanted=wanted, objective=objective)
        totals = self.plan(len(inputs)).run(job, count + objective.head.size + 1)
        return float(totals[-1]), totals[:count], totals[count:-1].reshape(2, -1)

    def is_small(self, batch_size: int) -> bool:
        """Whether a batch is quicker on one thread without Python than on several with it."""
        plan = self.plan(batch_size)
        return -(-batch_size // plan.group) * plan.cycles * GRADIENT_FACTOR <= 4 * THREAD_CYCLES

    def descend(
        self,
        inputs: np.ndarray,
        objective: Objective,
        order: np.ndarray,
        batch_size: int,
        descent: Descent,
        starts: Starts = None,
    ) -> np.ndarray:
        """`starts` needs batches that are small. As an array, it has a row for each entry of `order`."""
        if not self.is_small(batch_size):
            return super().descend(inputs, objective, order, batch_size, descent)
        parameters, losses = descent.parameters, np.empty(-(-len(order) // batch_size))
        losses.fill(np.nan)
        weights, epoch = (
            parameters[: -objective.head.size],
            Epoch(_plain(order, np.int64), batch_size, descent, losses),
        )
        job = self._job(inputs, weights, starts, objective=objective, epoch=epoch)
        try:
            self.plan(batch_size).run_alone(job, len(order), batch_size, len(parameters) + 1)
        except NotFiniteError:
            if np.isfinite(parameters).all():  # otherwise the fit diverged, as the losses show
                raise
        return losses

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        plan = self.plan(rows)
        states = int(plan.program.stages["opens"].sum())
        head = (
            "State vector of" if states == 1 else f"{states} state vectors, one for each light cone, of up to"
        )
        real = ", whose amplitudes are all real" * self.is_real
        return (
            f"{head} {self.bits} qubits{real}. The gates become {len(plan.program.slots):,} rotations. It runs "
            f"{plan.group} row(s) at a time in {size_text(plan.state_bytes)} of memory, or twice that for a gradient."
        )

    def _job(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        starts: Starts = None,
        outputs: np.ndarray | None = None,
        kept: np.ndarray | None = None,
        wanted: tuple[int, np.ndarray, np.ndarray, np.ndarray] | None = None,
        objective: Objective | None = None,
        epoch: Epoch | None = None,
    ) -> Job:
        per_row, none = weights.ndim == 2, self._none
        loss, targets, row_weights, head = objective or _NO_OBJECTIVE
        if objective is not None:
            targets, row_weights, head = _plain(targets), _plain(row_weights), _plain(head)
        usual = 0 if objective is None else ON_WEIGHTS, _NO_DOUBLES, _NO_DOUBLES, none
        wrt, by_inputs, by_row_weights, by_starts = wanted or usual
        order, _, descent, batch_losses = epoch or _NO_EPOCH
        features = starts if isinstance(starts, slice) else _NO_FEATURES
        fields = (
            _plain(inputs.real),
            _plain(weights if per_row else weights[None]),
            per_row,
            self._reals(starts, True) if isinstance(starts, np.ndarray) else none,
            features.start,
            features.stop,
            none if outputs is None else outputs,
            none if kept is None else kept,
            wrt,
            by_inputs,
            by_row_weights,
            by_starts,
            order,
            loss,
            targets,
            row_weights,
            head,
            descent,
            batch_losses,
        )
        return tuple.__new__(Job, fields)  # twice as quick as calling the class

    def _forward(
        self, inputs: np.ndarray, weights: np.ndarray, starts: Starts, kept: np.ndarray | None
    ) -> np.ndarray:
        outputs = np.zeros((len(inputs), self.columns), self.complex_dtype if self.is_complex else self.dtype)
        self.plan(len(inputs)).run(self._job(inputs, weights, starts, outputs.view(self.dtype), kept))
        return outputs

    def _reals(self, array: np.ndarray, is_complex: bool) -> np.ndarray:
        return _plain(array, self.complex_dtype if is_complex else self.dtype).view(self.dtype)


def _plain(array: np.ndarray, dtype: Any = float) -> np.ndarray:
    """Any other layout, or a read-only flag, would compile the routines again."""
    return np.ascontiguousarray(array, dtype) if array.flags.writeable else np.array(array, dtype, order="C")

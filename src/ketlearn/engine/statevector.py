"""State vectors on the compiled kernels: values, adjoint gradients, fused losses and whole epochs."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.steps import Step
from ketlearn.engine.assemble import assemble
from ketlearn.engine.descent import Descent
from ketlearn.engine.kernels.jobs import FAULTS, NO_LOSS, Job, run_batches
from ketlearn.engine.kernels.program import DIAGONAL, JOIN, MEASURE, ON_START, PASS
from ketlearn.engine.lanes import lane_count
from ketlearn.engine.losses import Objective
from ketlearn.engine.memory import size_text
from ketlearn.engine.objectives import descend_by_batches
from ketlearn.engine.plan import GRADIENT_FACTOR, THREAD_CYCLES, NotFiniteError, Plan
from ketlearn.engine.readers import Amplitudes, Expectations, Reader
from ketlearn.engine.rotations import Rotations
from ketlearn.engine.schedule import Layout

TILE_BITS = 11  # with its costate, half a megabyte in 64-byte vectors
MOST_NARROW_BITS = 13  # past this, a state for each lane would leave the cache
LEAST_WIDE_BITS = 2  # beyond the lanes
WIDE_PENALTY = 1.6
MOST_KEPT_BYTES = 2**28
CYCLES_PER_CALL = 50_000

Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]  # by inputs, weights and starts


class StateVector:
    """Some steps and a reader. `start_qubits` begin in each row's given state, and the others in |0>."""

    numbers_per_row = 0  # beyond its arguments and results

    def __init__(
        self, steps: Sequence[Step], reader: Reader, dtype: Any, start_qubits: Sequence[int] = ()
    ) -> None:
        self.reader, self.dtype = reader, np.dtype(dtype)
        self.is_complex, self.lanes = isinstance(reader, Amplitudes), lane_count(dtype)
        self.complex_dtype = np.result_type(dtype, np.complex64)
        self.rotations = Rotations(steps, start_qubits, keep_phase=self.is_complex)
        self.bits = self.rotations.bits
        self._plans: dict[bool, Plan] = {}
        reals, doubles, numbers = np.empty((0, 0), dtype), np.empty((0, 0)), np.empty(0, np.int64)
        self._blank = Job(
            *(doubles, doubles, numbers, reals, reals, reals, doubles, doubles, reals, doubles),
            *(doubles, np.empty(0), doubles, numbers, False, NO_LOSS, 0, 0, 0),
        )

    def cost(self, rows: int) -> float:
        """Rough cycles for a forward pass, known without planning."""
        terms = (
            sum(len(each.terms) for each in self.reader[0]) if isinstance(self.reader, Expectations) else 8
        )
        rotations = self.rotations
        per_amplitude = 3 * rotations.flipping + (rotations.count - rotations.flipping) + 3 * terms + 8
        groups = -(-rows // self.lanes) if not self._is_wide(rows) else WIDE_PENALTY * rows / self.lanes
        return CYCLES_PER_CALL + groups * (per_amplitude * 2.0 ** min(self.bits, 900) + 40 * rotations.count)

    def _is_wide(self, rows: int) -> bool:
        few = WIDE_PENALTY * rows < self.lanes and 1 << self.bits >= self.lanes << LEAST_WIDE_BITS
        return few or self.bits > MOST_NARROW_BITS

    def plan(self, rows: int) -> Plan:
        wide = self._is_wide(rows) and 1 << self.bits >= self.lanes
        if wide not in self._plans:
            layout = Layout(self.lanes.bit_length() - 1 if wide else 0, TILE_BITS)
            self._plans[wide] = Plan(
                assemble(self.rotations, self.reader, layout, self.dtype), self.reader.columns
            )
        return self._plans[wide]

    def forward(
        self, inputs: np.ndarray, weights: np.ndarray, starts: np.ndarray | None = None
    ) -> np.ndarray:
        return self._forward(self._job(inputs, weights, starts))

    def vjp(
        self, inputs: np.ndarray, weights: np.ndarray, wrt: int, starts: np.ndarray | None = None
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Gradients]]:
        """The last states are kept for the pullback where they fit; otherwise it finds them again."""
        rows, job = len(inputs), self._job(inputs, weights, starts)
        plan = self.plan(rows)
        groups = -(-rows // plan.group)
        if wrt and groups * plan.state_bytes <= MOST_KEPT_BYTES:
            job = job._replace(kept=np.empty((groups, plan.state_size), self.dtype))

        def pull(cotangent: np.ndarray) -> Gradients:
            blank, by_shared = self._blank, wrt & ON_WEIGHTS and not job.per_row
            back = job._replace(
                outputs=self._reals(cotangent, self.is_complex),
                by_inputs=np.zeros(inputs.shape) if wrt & ON_INPUTS else blank.by_inputs,
                by_row_weights=np.zeros(weights.shape) if job.per_row else blank.by_row_weights,
                by_starts=np.zeros_like(job.starts) if wrt & ON_START else blank.by_starts,
                wrt=wrt if starts is not None else wrt & ~ON_START,
            )
            totals = plan.run(back, rows, len(weights) + 1 if by_shared else 0) if back.wrt else weights
            by_weights = (
                totals[:-1]
                if by_shared
                else np.zeros(weights.shape)
                if not job.per_row
                else back.by_row_weights
            )
            by_inputs = back.by_inputs if wrt & ON_INPUTS else np.broadcast_to(0.0, inputs.shape)
            return by_inputs, by_weights, back.by_starts.view(self.complex_dtype)

        return self._forward(job), pull

    def evaluate(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective, starts: np.ndarray | None = None
    ) -> tuple[float, np.ndarray, np.ndarray]:
        job, count = self._scored_job(inputs, weights, objective, starts), len(weights)
        totals = self.plan(len(inputs)).run(job, len(inputs), count + objective.head.size + 1)
        return float(totals[-1]), totals[:count], totals[count:-1].reshape(2, -1)

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        plan, parameters = self.plan(batch_size), descent.parameters
        if -(-batch_size // plan.group) * plan.cycles * GRADIENT_FACTOR > 4 * THREAD_CYCLES:
            return descend_by_batches(self, inputs, objective, order, batch_size, descent)
        count = len(parameters) - objective.head.size
        job = self._scored_job(inputs, parameters[:count], objective, None)._replace(
            order=np.require(order, np.int64, "CW"),
            totals=np.zeros((1, len(parameters) + 1)),
            counters=np.zeros(2, np.int64),
            earliest=plan.earliest[ON_WEIGHTS],
            chunk_rows=batch_size,
        )
        space, trained = plan.take_space(True), len(parameters) if descent.train_head else count
        losses = np.full(-(-len(order) // batch_size), np.nan)
        run_batches(plan.program, space, job, batch_size, *descent[:4], trained, losses)
        plan.give_back(space)
        if job.counters[FAULTS] and np.isfinite(parameters).all():
            raise NotFiniteError("An angle is NaN or infinite.")
        return losses

    def explain(self, rows: int) -> str:
        plan = self.plan(rows)
        program, kinds = plan.program, Counter(plan.program.operations["kind"].tolist())
        lanes = f"{self.lanes} {'amplitudes' if program.wide else 'rows'} in each SIMD vector"
        work = (
            f"{kinds[JOIN]} products, {kinds[PASS]} passes, {kinds[DIAGONAL]} diagonal layers and "
            f"{kinds[MEASURE]} measuring passes"
        )
        return (
            f"State vector of {self.bits} qubits, {lanes}: {len(program.slots):,} rotations as {work}, in "
            f"{len(program.stages)} cache-sized stage(s). Memory: {size_text(plan.state_bytes)} for "
            f"{plan.group} row(s) at a time, and as much again for an adjoint gradient."
        )

    def _job(self, inputs: np.ndarray, weights: np.ndarray, starts: np.ndarray | None) -> Job:
        per_row, blank = weights.ndim == 2, self._blank
        return blank._replace(
            inputs=_plain(inputs.real),
            weights=_plain(weights if per_row else weights[None]),
            per_row=per_row,
            starts=blank.starts if starts is None else self._reals(starts, True),
        )

    def _scored_job(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective, starts: np.ndarray | None
    ) -> Job:
        loss, targets, row_weights, head = objective
        return self._job(inputs, weights, starts)._replace(
            targets=_plain(targets),
            row_weights=_plain(row_weights),
            head=_plain(head),
            loss=loss,
            wrt=ON_WEIGHTS,
        )

    def _forward(self, job: Job) -> np.ndarray:
        rows = len(job.inputs)
        outputs = np.zeros((rows, self.reader.columns), self.complex_dtype if self.is_complex else self.dtype)
        self.plan(rows).run(job._replace(outputs=outputs.view(self.dtype)), rows, 0)
        return outputs

    def _reals(self, array: np.ndarray, is_complex: bool) -> np.ndarray:
        return _plain(array, self.complex_dtype if is_complex else self.dtype).view(self.dtype)


def _plain(array: np.ndarray, dtype: Any = float) -> np.ndarray:
    """Any other layout, or a read-only flag, would compile the kernels again."""
    return np.ascontiguousarray(array, dtype) if array.flags.writeable else np.array(array, dtype, order="C")

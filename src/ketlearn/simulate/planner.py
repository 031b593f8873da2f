"""Ask every method for its ways to answer a request, and give each call to the cheapest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.operations import DENSE, MEASURE, NOT_UNITARY
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.errors import KetlearnError, LimitError, TooEntangledError
from ketlearn.runtime.memory import require
from ketlearn.simulate.cache import cached
from ketlearn.simulate.clean_resets import without_clean_resets
from ketlearn.simulate.density.method import DensityMatrices
from ketlearn.simulate.descent import Descent
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.method import Executable, Method, is_small_part
from ketlearn.simulate.mps.method import MatrixProductStates
from ketlearn.simulate.ones.method import FixedOnes, OnesFromRows
from ketlearn.simulate.paulis.method import PauliPropagation
from ketlearn.simulate.recording import Recording
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import NUMBERS_PER_BLOCK, ROWS_EXPLAINED, Loss, Pull, Runner, TensorPull
from ketlearn.simulate.segments.method import Segments, is_dense
from ketlearn.simulate.statevector.method import ClosingMatrix, OnGpu, SeparateCones, WholeState
from ketlearn.simulate.structure import is_opaque
from ketlearn.simulate.trajectories.method import Trajectories

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")

# Each is shown what those before it have planned, so those that are quick to plan come first.
METHODS: tuple[Method, ...] = (
    Segments(),
    WholeState(),
    ClosingMatrix(),
    SeparateCones(),
    FixedOnes(),
    DensityMatrices(),
    MatrixProductStates(),
    OnesFromRows(),
    PauliPropagation(),
    Trajectories(),
    OnGpu(),
)
CALLS_REMEMBERED = 64
CALLS_EXPECTED = 200  # over which the planning of a dense gate's rotations may pay
FEW_EVENTS = 24  # measurements and resets; up to so many, a deferral is always planned
PLANNING_CYCLES = 1e5  # for each operation of a deferral, and each rotation of a dense gate


def plan(request: Request) -> Runner:
    """The planner of this request, shared with all that have the same structure."""
    return shared(request, partial(Planner, request))


def shared(request: Request, make: Callable[[], Runner]) -> Runner:
    """`make()`, once for each structure. Not on a GPU, where the cache would keep the device's memory."""
    return cached((request.key, METHODS), make) if request.device == "cpu" else make()


def covering(request: Request) -> list[Method]:
    """The methods that declare what the request needs."""
    if methods := [method for method in METHODS if not method.obstacle(request)]:
        return methods
    raise KetlearnError(_listed("No method covers this.", {m.name: m.obstacle(request) for m in METHODS}))


class Planner(Runner):
    """`executables` are all the ways that were planned, and `refusals` the reasons of the other methods."""

    def __init__(self, request: Request) -> None:
        is_prunable = request.channels is None and request.circuit.is_dynamic
        self._as_given = request.circuit.copy()  # errors number the gates as the user does
        circuit = without_clean_resets(self._as_given) if is_prunable else self._as_given
        self.request = request = request.about(circuit, request.readout)
        self.refusals: dict[str, LimitError] = {}
        self.executables: list[Executable] = []
        self._rankings: dict[tuple[int, bool, bool], list[Executable]] = {}
        rivals: list[Executable] = []
        self._plain, methods = request, covering(request)
        if events := [op for op in request.circuit.operations if op.name in NOT_UNITARY]:
            if any(op.name == MEASURE and op.word for op in events):
                raise KetlearnError("A back end's runner does not postselect; use compile().")
            methods.sort(key=lambda method: not method.dynamic)
        dense = (op for op in request.circuit.operations if op.name in DENSE and is_dense(op))
        lowering = PLANNING_CYCLES * sum(op.rotations() for op in dense)
        for method in methods:
            try:
                if not method.dense and any(
                    CALLS_EXPECTED * way.cost(1) < lowering for way in self.executables
                ):
                    raise LimitError("Writing the dense gates as rotations would not pay.")
                for each in method.plan(request if method.dynamic else self._deferred(len(events)), rivals):
                    rivals.append(each)
                    qubits = f"the {each.bits} entangled qubits" if each.bits else "the qubits"
                    require(each.state_bytes, f"The state of {qubits} that the readout sees")
                    self.executables.append(each)
            except LimitError as refusal:
                self.refusals[method.name] = refusal.with_traceback(None)
        if not self.executables:
            raise self._refusal("No method can simulate this.")
        self.takes_tensors, self.tolerance = self.executables[0].takes_tensors, request.tolerance
        self.state_bytes = min(each.state_bytes for each in self.executables)
        self.held_bytes = sum(  # a few spare states for each SIMD lane, and the tables
            min(24 * each.state_bytes, 2**26)
            + each.held_bytes
            + 192 * each.numbers_per_row
            + 2000 * len(request.circuit.operations)
            for each in self.executables
        )

    def _deferred(self, events: int) -> Request:
        """What a method gets that takes only gates, unless a call already costs less than planning that would."""
        planning = PLANNING_CYCLES * len(self.request.circuit.operations)
        is_first = self._plain is self.request
        if is_first and events > FEW_EVENTS and any(way.cost(1) < planning for way in self.executables):
            raise LimitError(f"Deferring {events:,} measurements, resets and channels would not pay.")
        self._plain = self.request.deferred
        return self._plain

    def __reduce__(self) -> tuple[Callable[[Request], Runner], tuple[Request]]:
        return plan, (self.request,)

    def _refusal(self, head: str, more: dict[str, str] | None = None) -> LimitError:
        entangled = any(isinstance(refusal, TooEntangledError) for refusal in self.refusals.values())
        reasons = {name: str(refusal) for name, refusal in self.refusals.items()}
        is_exact = self.request.tolerance is None and self.request.device == "cpu"
        if is_exact and not self.request.circuit.is_dynamic and self.request.observables(0):
            head += " Simulator(tolerance=...) allows an approximation, which may help."
        return (TooEntangledError if entangled else LimitError)(_listed(head, (more or {}) | reasons))

    def ranked(self, rows: int, gradient: bool = False, per_row: bool = False) -> list[Executable]:
        """The ways that can serve such a call, the cheapest first."""
        if (ranking := self._rankings.get((rows, gradient, per_row))) is None:
            obstacles = {each.name: _obstacle(each, gradient, per_row) for each in self.executables}
            if not (ranking := [each for each in self.executables if not obstacles[each.name]]):
                raise self._refusal("No method can serve this call.", obstacles)
            if len(ranking) > 1:
                ranking.sort(key=lambda each: each.gradient_cost(rows) if gradient else each.cost(rows))
            if len(self._rankings) > CALLS_REMEMBERED:
                self._rankings.clear()
            self._rankings[rows, gradient, per_row] = ranking
        return ranking

    def _run(
        self, task: Callable[..., T], gradient: bool, inputs: np.ndarray, weights: np.ndarray, *rest: object
    ) -> T:
        ranking = self.ranked(len(inputs), gradient, weights.ndim == 2)
        with NamingFaults(self._as_given, inputs, weights):
            for each in ranking[:-1]:
                try:
                    return task(each, inputs, weights, *rest)
                except TooEntangledError:
                    continue
            return task(ranking[-1], inputs, weights, *rest)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._run(_forward, False, inputs, weights)

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        return self._run(_vjp, wrt != 0, inputs, weights, wrt)

    def draw(
        self, inputs: np.ndarray, weights: np.ndarray, shots: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        return self._run(_draw, False, inputs, weights, shots, rng)

    def evaluate(self, inputs: np.ndarray, weights: np.ndarray, objective: Objective) -> Loss:
        return self._run(_evaluate, True, inputs, weights, objective)

    def descend(
        self, inputs: np.ndarray, objective: Objective, order: np.ndarray, batch_size: int, descent: Descent
    ) -> np.ndarray:
        best = self.ranked(batch_size, True)[0]
        with NamingFaults(self._as_given, inputs, descent.parameters[: self.request.circuit.n_weights]):
            descend = super().descend if best.may_give_up else best.descend
            return descend(inputs, objective, order, int(batch_size), descent)

    def on_tensors(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, TensorPull]:
        return self.ranked(len(inputs), wrt != 0, weights.ndim == 2)[0].on_tensors(inputs, weights, wrt)

    def record(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> Recording | None:
        best = self.ranked(inputs.shape[1], wrt != 0, weights.ndim == 3)[0]
        return None if _blocks(best, inputs.shape[1]) else best.record(inputs, weights, wrt)

    def shortcut(self) -> str:
        best = self.ranked(ROWS_EXPLAINED)[0]
        is_local = is_small_part(best.bits, self.request.circuit.n_qubits)
        return best.shortcut() or f"light cones of at most {best.bits} qubits" * is_local

    def truncation(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.ranked(len(inputs))[0].truncation(inputs, weights)

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.request.tolerance is None:
            return super().error(inputs, weights)
        return self._run(_error, False, inputs, weights)

    def tightened(self, factor: float) -> Runner:
        return plan(self.request.tightened(factor))

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        request, ranking, lines = self._plain, self.ranked(rows), []
        if request is not self.request:
            added = request.circuit.n_qubits - self.request.circuit.n_qubits
            lines.append(f"Deferring its measurements and resets adds {added:,} qubit(s).")
        if request.channels is None and not any(map(is_opaque, request.circuit.operations)):
            lines.append(
                f"The readout sees {len(request.body.steps):,} of the circuit's {len(request.everything.steps):,} "
                f"elementary steps, on {request.body.qubits().bit_count()} of its {request.circuit.n_qubits} qubits."
            )
        costs = "; ".join(f"{each.cost(rows):.2g} with {each.name}" for each in ranking)
        lines += [f"Estimated cycles for {rows:,} row(s): {costs}.", ranking[0].explain(rows)]
        if (
            any(each.differentiable for each in ranking)
            and (other := self.ranked(rows, True)[0]) is not ranking[0]
        ):
            lines.append(f"A gradient takes {other.name}.")
        return "\n".join([*lines, *(f"Not {name}: {refusal}" for name, refusal in self.refusals.items())])


def _listed(head: str, reasons: dict[str, str]) -> str:
    return "\n".join([head, *(f"- Not {name}: {reason}" for name, reason in reasons.items())])


def _obstacle(way: Executable, gradient: bool, per_row: bool) -> str:
    if gradient and not way.differentiable:
        return "It has no gradient for this circuit."
    return "It needs one set of weights for all rows." if per_row and way.shares_weights else ""


def _evaluate(way: Executable, inputs: np.ndarray, weights: np.ndarray, objective: Objective) -> Loss:
    return way.evaluate(inputs, weights, objective)


def _draw(
    way: Executable, inputs: np.ndarray, weights: np.ndarray, shots: int, rng: np.random.Generator
) -> list[np.ndarray]:
    blocks = _blocks(way, len(inputs)) or [slice(None)]
    return [bits for rows in blocks for bits in way.draw(inputs[rows], weights_of(rows, weights), shots, rng)]


def _blocks(way: Executable, rows: int) -> list[slice]:
    """Runs of rows short enough to bound its own memory; none if all fit."""
    fits = rows == 1 or way.numbers_per_row * rows <= NUMBERS_PER_BLOCK
    return [] if fits else row_blocks(rows, NUMBERS_PER_BLOCK // way.numbers_per_row)


def _forward(way: Executable, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not (blocks := _blocks(way, len(inputs))):
        return way.forward(inputs, weights)
    return np.concatenate([way.forward(inputs[rows], weights_of(rows, weights)) for rows in blocks])


def _error(way: Executable, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    blocks = _blocks(way, len(inputs)) or [slice(None)]
    return np.concatenate([way.error(inputs[rows], weights_of(rows, weights)) for rows in blocks])


def _vjp(way: Executable, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
    if not (blocks := _blocks(way, len(inputs))):
        outputs, pull_all = way.vjp(inputs, weights, wrt)
        return outputs, lambda cotangent: _typed(inputs, *pull_all(cotangent)[:2])

    def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_inputs, by_weights = np.zeros_like(inputs), np.zeros(weights.shape)
        for rows in blocks:
            gradients = way.vjp(inputs[rows], weights_of(rows, weights), wrt)[1](cotangent[rows])
            by_inputs[rows], part = _typed(inputs[rows], *gradients[:2])
            weights_of(rows, by_weights)[...] += part
        return by_inputs, by_weights

    return _forward(way, inputs, weights), pull


def _typed(
    inputs: np.ndarray, by_inputs: np.ndarray, by_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A method gives an empty gradient by the inputs where none is wanted, or they have no effect."""
    return by_inputs.astype(inputs.dtype, copy=False) if by_inputs.size else np.zeros_like(inputs), by_weights

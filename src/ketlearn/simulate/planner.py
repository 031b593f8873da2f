"""Ask every method for its ways to answer a request, and give each call to the cheapest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import itemgetter, methodcaller
from textwrap import indent
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.operations import DENSE, MEASURE, NOT_UNITARY
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.errors import KetlearnError, LimitError, TooEntangledError
from ketlearn.runtime.memory import require
from ketlearn.simulate.cache import cached, is_searching
from ketlearn.simulate.clean_resets import without_clean_resets
from ketlearn.simulate.density.method import DensityMatrices
from ketlearn.simulate.descent import Descent, Epoch
from ketlearn.simulate.iqp.method import IqpParities
from ketlearn.simulate.losses import Objective
from ketlearn.simulate.method import Executable, Method, Postponed, is_small_part
from ketlearn.simulate.mps.method import MatrixProductStates
from ketlearn.simulate.network.method import TensorNetworks
from ketlearn.simulate.ones.method import FixedOnes, OnesFromRows
from ketlearn.simulate.paulis.method import PauliPropagation
from ketlearn.simulate.recording import Recording, Replay
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import NUMBERS_PER_BLOCK, ROWS_EXPLAINED, Loss, Pull, Runner, TensorPull
from ketlearn.simulate.segments.method import Segments, is_dense
from ketlearn.simulate.statevector.method import ClosingMatrix, OnGpu, SeparateCones, TwoRegisters, WholeState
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
    TwoRegisters(),
    IqpParities(),
    FixedOnes(),
    DensityMatrices(),
    MatrixProductStates(),
    OnesFromRows(),
    PauliPropagation(),
    Trajectories(),
    TensorNetworks(),
    OnGpu(),
)
CALLS_REMEMBERED = 64
FEW_GATES, FEW_QUBITS = 256, 12  # so little is lost where such a circuit is planned twice
_WIRING = itemgetter(0, 2)  # an operation's name and qubits
SHORT_CALL_CYCLES = 250_000  # another method could save such a call a tenth of what asking them all costs
CALLS_EXPECTED = 200  # over which the planning of a dense gate's rotations may pay
GRADIENTS_EXPECTED = 4  # over which the planning of a postponed method may pay
FEW_EVENTS = 24  # measurements and resets; up to so many, a deferral is always planned
PLANNING_CYCLES = 1e5  # for each operation of a deferral, and each rotation of a dense gate


def plan(request: Request) -> Runner:
    """The planner of this request, shared with all that have the same structure, except within a search."""
    circuit = request.circuit
    is_small = len(circuit.operations) <= FEW_GATES and circuit.n_qubits <= FEW_QUBITS
    if is_small and is_searching(tuple(map(_WIRING, circuit.operations))):
        return Planner(request)
    return shared(request, partial(Planner, request))


def shared(request: Request, make: Callable[[], Runner]) -> Runner:
    """`make()`, once for each structure. Not on a GPU, where the cache would keep the device's memory."""
    return cached((request.key, METHODS), make) if request.device == "cpu" else make()


def covering(request: Request) -> list[Method]:
    """The methods that declare what the request needs."""
    if methods := [method for method in METHODS if not method.obstacle(request)]:
        return methods
    raise KetlearnError(_listed("No method covers this.", {m.name: m.obstacle(request) for m in METHODS}))


class _Answers(NamedTuple):
    """What the methods that were asked have said. `rivals` also holds the ways that would not fit in memory."""

    executables: list[Executable]
    refusals: dict[str, LimitError]
    rivals: list[Executable]
    unasked: tuple[Method, ...]


class Planner(Runner):
    """If the first way that is found is quick, it takes all short calls that want no gradient.

    The other methods are then asked only at another call. So the way always follows from the call alone.
    """

    def __init__(self, request: Request) -> None:
        self._as_given = circuit = request.circuit.copy()  # errors number the gates as the user does
        names = circuit.gate_names()
        if request.channels is None and not names.isdisjoint(NOT_UNITARY):
            names = (circuit := without_clean_resets(circuit)).gate_names()
        self.request = self._plain = request = request.about(circuit, request.readout)
        self._rankings: dict[tuple[int, bool, bool], list[Executable]] = {}
        self._events, self._lowering, methods = 0, 0.0, METHODS
        if not names.isdisjoint(NOT_UNITARY):
            events = [op for op in circuit.operations if op.name in NOT_UNITARY]
            if any(op.name == MEASURE and op.word for op in events):
                raise KetlearnError("A back end's runner does not postselect; use compile().")
            self._events, methods = len(events), tuple(sorted(methods, key=lambda method: not method.dynamic))
        if not names.isdisjoint(DENSE):
            dense = (op for op in circuit.operations if op.name in DENSE and is_dense(op))
            self._lowering = PLANNING_CYCLES * sum(op.rotations() for op in dense)
        self._answers = _Answers([], {}, [], methods)
        self._ask(until_first=True)
        if not (ways := self._answers.executables):
            covering(request)  # which refuses if none does
            raise self._refusal("No method can simulate this.")
        first = ways[0]
        is_sure = request.device == "cpu" and not first.may_give_up and not first.shares_weights
        self._quick = first if is_sure and first.cost(1) < SHORT_CALL_CYCLES else None
        self.takes_tensors, self.tolerance = first.takes_tensors, request.tolerance
        self.state_bytes = min(each.state_bytes for each in (ways if self._quick else self.executables))

    @property
    def executables(self) -> list[Executable]:
        """The ways of all methods."""
        return self._ask().executables

    @property
    def refusals(self) -> dict[str, LimitError]:
        """The reasons of the methods that have none."""
        return self._ask().refusals

    def _ask(self, until_first: bool = False) -> _Answers:
        """It works on copies, so threads that race each get the same answers."""
        if not (answers := self._answers).unasked:
            return answers
        ways, refusals, rivals = [*answers.executables], {**answers.refusals}, [*answers.rivals]
        methods = iter(answers.unasked)
        for method in methods:
            if method.obstacle(self.request):
                continue
            try:
                if (
                    self._lowering
                    and not method.dense
                    and any(CALLS_EXPECTED * way.cost(1) < self._lowering for way in ways)
                ):
                    raise LimitError("Writing the dense gates as rotations would not pay.")
                for each in method.plan(self.request if method.dynamic else self._deferred(ways), rivals):
                    rivals.append(each)
                    qubits = f"the {each.bits} entangled qubits" if each.bits else "the qubits"
                    require(each.state_bytes, f"The state of {qubits} that the readout sees")
                    ways.append(each)
            except LimitError as refusal:
                refusals[method.name] = refusal.with_traceback(None)
            if ways and until_first:
                break
        self.held_bytes = sum(  # a few spare states for each SIMD lane, and the tables
            min(24 * each.state_bytes, 2**26)
            + each.held_bytes
            + 192 * each.numbers_per_row
            + 2000 * len(self.request.circuit.operations)
            for each in ways
        )
        self._answers = answers = _Answers(ways, refusals, rivals, tuple(methods))
        return answers

    def _deferred(self, ways: list[Executable]) -> Request:
        """What a method gets that takes only gates, unless a call already costs less than planning that would."""
        if not (events := self._events):
            return self.request
        planning = PLANNING_CYCLES * len(self.request.circuit.operations)
        is_first = self._plain is self.request
        if is_first and events > FEW_EVENTS and any(way.cost(1) < planning for way in ways):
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
        obstacles = {each.name: _obstacle(each, gradient, per_row) for each in self.executables}
        if not (ranking := [each for each in self.executables if not obstacles[each.name]]):
            raise self._refusal("No method can serve this call.", obstacles)
        cost = methodcaller("gradient_cost" if gradient else "cost", rows)
        calls = GRADIENTS_EXPECTED if gradient else 1
        for later in self.refusals.values():
            if isinstance(later, Postponed) and calls * min(map(cost, ranking)) > later.cycles:
                ranking += [each for each in later.ways if not _obstacle(each, gradient, per_row)]
        return sorted(ranking, key=cost) if len(ranking) > 1 else ranking

    def chosen(self, rows: int, gradient: bool = False, per_row: bool = False) -> list[Executable]:
        """The way that takes such a call, and then those that take over if it gives up."""
        if (ranking := self._rankings.get((rows, gradient, per_row))) is None:
            if self._quick and not gradient and self._quick.cost(rows) < SHORT_CALL_CYCLES:
                ranking = [self._quick]
            else:
                ranking = self.ranked(rows, gradient, per_row)
            if len(self._rankings) > CALLS_REMEMBERED:
                self._rankings.clear()
            self._rankings[rows, gradient, per_row] = ranking
        return ranking

    def _run(
        self, task: Callable[..., T], gradient: bool, inputs: np.ndarray, weights: np.ndarray, *rest: object
    ) -> T:
        ranking = self.chosen(len(inputs), gradient, weights.ndim == 2)
        try:
            for each in ranking[:-1]:
                try:
                    return task(each, inputs, weights, *rest)
                except TooEntangledError:
                    continue
            return task(ranking[-1], inputs, weights, *rest)
        except KetlearnError:
            with NamingFaults(self._as_given, inputs, weights):  # entered only now, for short calls' sake
                raise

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
        best = self.chosen(batch_size, True)[0]
        with NamingFaults(self._as_given, inputs, descent.parameters[: self.request.circuit.n_weights]):
            descend = super().descend if best.may_give_up else best.descend
            return descend(inputs, objective, order, int(batch_size), descent)

    def on_tensors(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, TensorPull]:
        return self.chosen(len(inputs), wrt != 0, weights.ndim == 2)[0].on_tensors(inputs, weights, wrt)

    def record(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> Recording | None:
        best = self.chosen(inputs.shape[1], wrt != 0, weights.ndim == 3)[0]
        return None if _blocks(best, inputs.shape[1]) else best.record(inputs, weights, wrt)

    def record_loss(
        self, inputs: np.ndarray, weights: np.ndarray, objective: Objective, epoch: Epoch | None = None
    ) -> Replay | None:
        rows = epoch.batch_size if epoch else len(inputs)
        best = self.chosen(rows, True)[0]
        return None if _blocks(best, rows) else best.record_loss(inputs, weights, objective, epoch)

    def shortcut(self) -> str:
        best = self.ranked(ROWS_EXPLAINED)[0]
        is_local = is_small_part(best.bits, self.request.circuit.n_qubits)
        return best.shortcut() or f"light cones of at most {best.bits} qubits" * is_local

    def truncation(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.chosen(len(inputs))[0].truncation(inputs, weights)

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.request.tolerance is None:
            return super().error(inputs, weights)
        return self._run(_error, False, inputs, weights)

    def tightened(self, factor: float) -> Runner:
        return plan(self.request.tightened(factor))

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        ranking, chosen, request = self.ranked(rows), self.chosen(rows)[0], self._plain
        lines = [f"Simulated with {chosen.name}."]
        if (
            any(each.differentiable for each in ranking)
            and (other := self.ranked(rows, True)[0]) is not chosen
        ):
            lines[0] += f" A gradient takes {other.name}."
        lines += [chosen.idea] * bool(chosen.idea)
        if request is not self.request:
            added = request.circuit.n_qubits - self.request.circuit.n_qubits
            lines.append(f"{added:,} more qubit(s) stand in for its measurements and resets.")
        if request.channels is None and not any(map(is_opaque, request.circuit.operations)):
            lines.append(
                f"The output depends on {len(request.body.steps):,} of the circuit's {len(request.everything.steps):,} "
                f"elementary steps, on {request.body.qubits().bit_count()} of its {request.circuit.n_qubits} qubits."
            )
        costs = "; ".join(f"{each.cost(rows):.2g} with {each.name}" for each in ranking)
        details = [f"Estimated processor cycles for {rows:,} row(s): {costs}."]
        if chosen is not ranking[0]:
            details.append(f"So short a call is not worth planning {ranking[0].name} for.")
        ranked = {each.name for each in ranking}
        if unused := {name: str(reason) for name, reason in self.refusals.items() if name not in ranked}:
            details.append(_listed("The other methods:", unused))
        return "\n".join([*lines, chosen.explain(rows), indent("\n".join(details), "  ")])


def _listed(head: str, reasons: dict[str, str]) -> str:
    """A line for each reason, with all the methods that gave it."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return "\n".join([head, *(f"- Not {', nor '.join(each)}: {reason}" for reason, each in names.items())])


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
    return by_inputs.astype(inputs.dtype, copy=False) if by_inputs.size else np.zeros(
        inputs.shape, inputs.dtype
    ), by_weights

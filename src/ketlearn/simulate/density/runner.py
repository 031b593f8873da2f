"""Exact values and gradients of a noisy circuit."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, dependence
from ketlearn.circuit.operations import AMPLITUDES, Operation, angles_of
from ketlearn.circuit.readouts import Probs, State, Term
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.circuit.steps import mask_of
from ketlearn.errors import LimitError
from ketlearn.runtime.memory import memory_limit, require, size_text
from ketlearn.runtime.threads import for_each, thread_count
from ketlearn.simulate.density import passes
from ketlearn.simulate.density.noisy import Event, Measured, Noisy, causes
from ketlearn.simulate.density.paulis import combinations, traces
from ketlearn.simulate.density.program import (
    N_FACTORS,
    SIDE,
    DensityProgram,
    Places,
    assemble,
    backward_places,
    forward_places,
)
from ketlearn.simulate.density.reading import Reading, Terms
from ketlearn.simulate.density.route import plan_route
from ketlearn.simulate.density.waves import Waves
from ketlearn.simulate.planner import Planner
from ketlearn.simulate.statevector.cpu.dispatch import NotFiniteError

MOST_QUBITS = 12
CHEAP = 2**20  # multiply-adds a row, below which no other plan is looked for
WORK_PER_TASK = 2**22  # multiply-adds; fixed, so that sums do not depend on the number of threads
NUMBERS_PER_BATCH = 2**21
SMALL_BYTES = 2**24

Gradients = tuple[np.ndarray, np.ndarray]


class DensityRunner:
    """One program for the whole readout, or one for each set of qubits that is read, if that is cheaper.

    Operations may act on three qubits at most. Amplitudes may act on any number.
    """

    def __init__(self, noisy: Noisy, readout: Measured, written: Circuit) -> None:
        """Errors name the gates of `written`, the circuit that this one came from."""
        self.circuit, events = written, noisy.events()
        if isinstance(readout, Probs):
            self.columns, self.parts = 2 ** len(readout.qubits or ()), [_Part(noisy, events, readout)]
        else:
            terms = [(k, term) for k, column in enumerate(readout) for term in column.terms]
            self.columns, self.parts = len(readout), [_Part(noisy, events, terms)]
            if self.parts[0].cost > CHEAP and len(groups := _by_support(terms)) > 1:
                apart = [_Part(noisy, events, group) for group in groups]
                self.parts = min(
                    self.parts, apart, key=lambda p: (_too_wide(p), sum(part.cost for part in p))
                )
        if _too_wide(self.parts):
            raise LimitError(
                f"With noise, this readout needs a density matrix of {_width(self.parts)} qubits at once; "
                f"the limit is {MOST_QUBITS}. Use fewer qubits or layers, or read fewer qubits."
            )

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        outputs = np.zeros((len(inputs), self.columns))
        with NamingFaults(self.circuit, inputs, weights):
            for part in self.parts:
                for rows in part.batches(len(inputs)):
                    part.forward(inputs[rows], weights_of(rows, weights), outputs[rows])
        return outputs

    def vjp(
        self, inputs: np.ndarray, weights: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Gradients]]:
        for part in self.parts:
            require(part.bytes(part.checkpointed), f"The gradient of {part.width} noisy qubits")

        def pull(cotangent: np.ndarray) -> Gradients:
            by_inputs, by_weights = np.zeros_like(inputs), np.zeros_like(weights)
            for part in self.parts:
                for rows in part.batches(len(inputs)):
                    gradients = part.backward(inputs[rows], weights_of(rows, weights), cotangent[rows], wrt)
                    by_inputs[rows] += gradients[0]
                    weights_of(rows, by_weights)[...] += gradients[1]
            return by_inputs, by_weights

        return self.forward(inputs, weights), pull

    def explain(self) -> str:
        blocks = sum(len(part.route.stops) for part in self.parts)
        forward = max(part.bytes(part.alternating) for part in self.parts)
        backward = max(part.bytes(part.checkpointed) for part in self.parts)
        return (
            f"Density matrices of up to {_width(self.parts)} qubits at once, since there is noise: "
            f"{len(self.parts)} light cone(s), {blocks:,} fused blocks, about "
            f"{sum(part.cost for part in self.parts):,} multiply-adds a row. "
            f"A thread needs {size_text(forward)}, or {size_text(backward)} for a gradient."
        )


def _width(parts: Sequence["_Part"]) -> int:
    return max(part.width for part in parts)


def _too_wide(parts: Sequence["_Part"]) -> bool:
    return _width(parts) > MOST_QUBITS


def _by_support(terms: Terms) -> list[Terms]:
    groups: dict[int, list[tuple[int, Term]]] = {}
    for column, term in sorted(terms, key=lambda pair: -pair[1].support.bit_count()):
        home = next((support for support in groups if not term.support & ~support), term.support)
        groups.setdefault(home, []).append((column, term))
    return list(groups.values())


class _Part:
    """What can reach some of the readout."""

    def __init__(self, noisy: Noisy, events: Sequence[Event], read: Terms | Probs) -> None:
        self.circuit, self.reading = noisy.circuit, Reading(read)
        self.starts: list[Operation] = []
        rest: list[Event] = []
        for event in causes(events, mask_of(self.reading.operators)):
            if isinstance(event, Operation) and event.name == AMPLITUDES:
                self.starts.append(event)
            else:
                rest.append(event)
        self.prepared = [q for start in self.starts for q in start.qubits]
        read_sizes = {q: len(operators) for q, operators in self.reading.operators.items()}
        self.route = plan_route(rest + self.reading.channels(noisy.misreads), self.prepared, read_sizes)
        self.cost, self.width = self.route.cost, ((max(self.route.sizes) - 1).bit_length() + 1) // 2

    @cached_property
    def _assembled(self) -> tuple[DensityProgram, Waves]:
        strides = {q: stride for q, (_, stride) in self.route.last_digits.items()}
        program, angles = assemble(self.route, self.reading.picks(strides))
        return program, Waves(angles)

    @cached_property
    def alternating(self) -> Places:
        return forward_places(self.route.sizes)

    @cached_property
    def checkpointed(self) -> Places:
        return backward_places(self.route.sizes)

    @cached_property
    def _preparation(self) -> Planner:
        """The pure state of the qubits that `amplitudes()` starts."""
        place = {q: k for k, q in enumerate(self.prepared)}
        circuit = self.circuit.copy(
            op._replace(qubits=tuple(place[q] for q in op.qubits)) for op in self.starts
        )
        circuit.n_qubits, circuit.measured = len(place), []
        return Planner(circuit, State(), "double")

    @cached_property
    def _scratch_sizes(self) -> tuple[int, int]:
        """The entries of all blocks' partial products, and of one matrix for each block."""
        blocks = self._assembled[0].blocks
        return int(((blocks[:, N_FACTORS] + 1) * blocks[:, SIDE] ** 2).sum()), int(
            (blocks[:, SIDE] ** 2).sum()
        )

    def bytes(self, places: Places) -> int:
        return 8 * (places.size + 2 * self._scratch_sizes[0] + self._scratch_sizes[1])

    def batches(self, rows: int) -> list[slice]:
        return row_blocks(
            rows, NUMBERS_PER_BATCH // (3 * len(self._assembled[1]) + 4 * self.route.first_size)
        )

    def forward(self, inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
        """Add this part's share to the outputs."""
        first = _pure(self._preparation.forward(inputs, weights) if self.starts else None, len(inputs))
        self._run(self.alternating, inputs, weights, first, outputs, np.empty((0, 0)), 0)

    def backward(self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int) -> Gradients:
        waves = self._assembled[1]
        states, pull = self._preparation.vjp(inputs, weights, wrt) if self.starts else (None, None)
        first, by_angles = _pure(states, len(inputs)), np.zeros((len(inputs), len(waves)))
        self._run(self.checkpointed, inputs, weights, first, np.array(cotangent, order="C"), by_angles, wrt)
        by_inputs, by_weights = waves.pull_back(inputs, weights, by_angles, wrt)
        if pull and states is not None and any(dependence(entry) & wrt for entry in angles_of(self.starts)):
            more = pull(2 * np.einsum("rij,rj->ri", combinations(first), states))
            by_inputs = by_inputs + more[0] if wrt & ON_INPUTS else by_inputs
            by_weights = by_weights + more[1] if wrt & ON_WEIGHTS else by_weights
        return by_inputs, by_weights

    def _run(
        self,
        places: Places,
        inputs: np.ndarray,
        weights: np.ndarray,
        first: np.ndarray,
        outputs: np.ndarray,
        by_angles: np.ndarray,
        wrt: int,
    ) -> None:
        needed, step = self.bytes(places), max(WORK_PER_TASK // self.cost, 1)
        require(needed, f"A density matrix of {self.width} qubits")
        program, waves = self._assembled[0], self._assembled[1].evaluate(inputs, weights)
        if waves is None:
            raise NotFiniteError
        spaces: list[list[np.ndarray]] = []

        def task(start: int) -> None:
            try:
                space = spaces.pop()
            except IndexError:
                space = passes.workspace(places.size, *self._scratch_sizes)
            own = (array[start : start + step] for array in (waves, first, outputs, by_angles))
            passes.run(*program, places.states, places.runs, *space, *own, weights.ndim == 2, wrt)
            spaces.append(space)

        starts = range(0, len(inputs), step)
        affordable = max(memory_limit() // (2 * needed), 1) if needed > SMALL_BYTES else thread_count()
        batch = len(starts) if affordable >= thread_count() else affordable  # bounds the workspaces in use
        for k in range(0, len(starts), batch):
            for_each(task, starts[k : k + batch])


def _pure(states: np.ndarray | None, rows: int) -> np.ndarray:
    """The Pauli coefficients of each state vector; without any, of no qubits."""
    if states is None:
        return np.ones((rows, 1))
    return np.ascontiguousarray(traces(states[:, :, None] * states[:, None].conj()).real)

"""Exact values and gradients from density matrices."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.operations import AMPLITUDES, Operation
from ketlearn.circuit.paulis import combinations, traces
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.rows import row_blocks, weights_of
from ketlearn.circuit.steps import members
from ketlearn.circuit.terms import Term
from ketlearn.errors import LimitError
from ketlearn.runtime.memory import memory_limit, require, size_text
from ketlearn.runtime.threads import for_each, thread_count
from ketlearn.simulate.density import passes
from ketlearn.simulate.density.program import (
    MATRIX,
    N_FACTORS,
    SIDE,
    STAGES,
    DensityProgram,
    Places,
    assemble,
    backward_places,
    forward_places,
)
from ketlearn.simulate.density.reading import Reading, Terms, qubits_read
from ketlearn.simulate.density.route import Route, plan_route
from ketlearn.simulate.density.waves import Waves
from ketlearn.simulate.method import Executable, is_small_part
from ketlearn.simulate.noisy import Event, Measured, Noisy, causes, narrowed
from ketlearn.simulate.runner import ROWS_EXPLAINED
from ketlearn.simulate.statevector.starts import Register

MOST_QUBITS = 12
CHEAP = 2**20  # multiply-adds a row, below which no other plan is looked for
WORK_PER_TASK = 2**22  # multiply-adds; fixed, so that sums do not depend on the number of threads
WORK_PER_STOP = 2**14  # so that in a long program, too, rows share the work of building the matrices
CYCLES_PER_PART, CYCLES_PER_REGISTER, CYCLES_PER_STOP, CYCLES_PER_MULTIPLY_ADD = 7e4, 3e5, 1000, 0.18
NUMBERS_PER_BATCH = 2**21
SMALL_BYTES = 2**24
CACHED, MOST_ABREAST = 2**18, 32  # entries; rows

Gradients = tuple[np.ndarray, np.ndarray]
Spaces = list[list[np.ndarray]]  # the idle workspaces of one call


class DensityRunner(Executable):
    """One program for the whole readout, or one for each set of qubits that is read, if that is cheaper."""

    name = "density matrices"
    idea = (
        "A density matrix describes a state that noise or measurement has left uncertain: n qubits take 4^n "
        "numbers."
    )

    def __init__(self, noisy: Noisy, readout: Measured, dtype: np.dtype, most: int = 4**MOST_QUBITS) -> None:
        """`most` bounds a state."""
        self.noisy, self.dtype, self.most = noisy, dtype, min(most, 4**MOST_QUBITS)
        self.polynomial |= is_small_part(MOST_QUBITS, noisy.circuit.n_qubits)
        self.is_last_resort = self.most == 4**MOST_QUBITS  # no state vector is smaller
        if isinstance(readout, Probs):
            self.columns, plans = 2 ** len(readout.qubits or ()), [self._plan([readout])]
        else:
            terms = [(k, term) for k, column in enumerate(readout) for term in column.terms]
            self.columns, plans = len(readout), [self._plan([terms])]
            if (not plans[0] or _cost(plans[0]) > CHEAP) and len(groups := _by_support(terms)) > 1:
                plans.append(self._plan(groups, _cost(plans[0]) or math.inf))
            if not any(plans) and self.is_last_resort and len(groups) < len(terms):
                plans.append(self._plan([[term] for term in terms]))
        if not any(plans):
            raise LimitError(
                f"This readout needs a density matrix of over {(self.most.bit_length() - 1) // 2} qubits at once"
                + (f"; the limit is {MOST_QUBITS}. Use or read fewer qubits." if self.is_last_resort else ".")
            )
        self.parts: list[_Part] = min(filter(None, plans), key=_cost)
        self.state_bytes = 8 * max(max(part.route.sizes) for part in self.parts)

    def _cones(self, reads: Sequence[Terms | Probs]) -> Iterable[Iterable[Event]]:
        """The events that can reach each part of the readout."""
        events = list(narrowed(self.noisy.events()))
        return (causes(events, qubits_read(read)) for read in reads)

    def _plan(self, reads: Sequence[Terms | Probs], budget: float = math.inf) -> "list[_Part]":
        """A part for each, or none at all if one is too wide or they cost too much."""
        parts = []
        for read, cone in zip(reads, self._cones(reads), strict=True):
            reading, starts, rest = Reading(read), list[Operation](), list[Event]()
            for event in cone:
                if isinstance(event, Operation) and event.name == AMPLITUDES:
                    starts.append(event)
                else:
                    rest.append(event)
            rest += reading.channels(self.noisy.misreads)
            registers, has_bits = [start.qubits for start in starts], self.noisy.circuit.n_bits > 0
            if not (route := plan_route(rest, registers, reading.sizes, self.most, has_bits)):
                return []
            if (budget := budget - route.cost) < 0:
                return []
            parts.append(_Part(route, reading, starts))
        return parts

    def cost(self, rows: int) -> float:
        return sum(
            CYCLES_PER_PART
            + CYCLES_PER_REGISTER * len(part.registers)
            + CYCLES_PER_STOP * len(part.route.stops)
            + CYCLES_PER_MULTIPLY_ADD * rows * part.route.cost
            for part in self.parts
        )

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        outputs = np.zeros((len(inputs), self.columns))
        for part in self.parts:
            spaces: Spaces = []
            for rows in part.batches(len(inputs)):
                part.run(inputs[rows], weights_of(rows, weights), outputs[rows], np.empty((0, 0)), 0, spaces)
        return outputs.astype(self.dtype, copy=False)

    def vjp(
        self, inputs: np.ndarray, weights: np.ndarray, wrt: int
    ) -> tuple[np.ndarray, Callable[[np.ndarray], Gradients]]:
        for part in self.parts:
            require(part.bytes(part.checkpointed), f"The gradient of a density matrix of {part.width} qubits")

        def pull(cotangent: np.ndarray) -> Gradients:
            by_inputs, by_weights = np.zeros_like(inputs), np.zeros_like(weights)
            for part in self.parts:
                spaces: Spaces = []
                for rows in part.batches(len(inputs)):
                    gradients = part.backward(
                        inputs[rows], weights_of(rows, weights), cotangent[rows], wrt, spaces
                    )
                    by_inputs[rows] += gradients[0]
                    weights_of(rows, by_weights)[...] += gradients[1]
            return by_inputs, by_weights

        return self.forward(inputs, weights), pull

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        blocks = sum(len(part.route.stops) for part in self.parts)
        forward = max(part.bytes(part.alternating) for part in self.parts)
        backward = max(part.bytes(part.checkpointed) for part in self.parts)
        return (
            f"Density matrices of up to {max(part.width for part in self.parts)} qubits at once. "
            f"Each core needs {size_text(forward)} of memory, or {size_text(backward)} for a gradient.\n"
            f"  {len(self.parts)} light cone(s), {blocks:,} fused blocks, about {_cost(self.parts):,} "
            "multiply-adds a row."
        )


def _cost(parts: Sequence["_Part"]) -> int:
    return sum(part.route.cost for part in parts)


def _by_support(terms: Terms) -> list[Terms]:
    """Each term joins a group whose first and widest term covers its qubits. Those on the last qubits come first."""
    groups: dict[int, list[tuple[int, Term]]] = {}
    covering: dict[int, list[int]] = defaultdict(list)
    for column, term in sorted(terms, key=lambda pair: -pair[1].support.bit_count()):
        homes = covering[term.support.bit_length() - 1] if term.support else groups
        home = next((support for support in homes if not term.support & ~support), term.support)
        for q in () if home in groups else members(home):
            covering[q].append(home)
        groups.setdefault(home, []).append((column, term))
    return [groups[support] for support in sorted(groups, reverse=True)]


class _Part:
    """What can reach some of the readout."""

    def __init__(self, route: Route, reading: Reading, starts: Sequence[Operation]) -> None:
        self.route, self.reading, self.registers = route, reading, [Register(start) for start in starts]
        self.width = ((max(route.sizes) - 1).bit_length() + 1) // 2
        self.slots = list(starmap(slice, pairwise(accumulate([0, *(r.size**2 for r in self.registers)]))))

    @cached_property
    def _assembled(self) -> tuple[DensityProgram, Waves]:
        program, waves = assemble(self.route, self.reading.picks(self.route))
        return program, Waves(waves)

    @cached_property
    def alternating(self) -> Places:
        return forward_places(self.route.sizes)

    @cached_property
    def checkpointed(self) -> Places:
        return backward_places(self.route.sizes)

    @cached_property
    def _scratch_sizes(self) -> tuple[list[int], list[int]]:
        """The entries of partial products and of matrices: for all blocks together, and for the largest."""
        blocks = self._assembled[0].blocks
        sizes = np.array([blocks[:, N_FACTORS] + 1, np.ones(len(blocks), int)]) * blocks[:, SIDE] ** 2
        return sizes.sum(axis=1).tolist(), sizes.max(axis=1, initial=0).tolist()

    @cached_property
    def _in_one_place(self) -> DensityProgram:
        program = self._assembled[0]
        blocks = program.blocks.copy()
        blocks[:, [STAGES, MATRIX]] = 0
        return program._replace(blocks=blocks)

    def _scratch(self, places: Places) -> tuple[int, int, int]:
        """How many rows go abreast, and the room for partial products and for matrices.

        Where all blocks' would leave the cache and the states are smaller, rows share each visit to a block.
        """
        (stages, matrices), largest = self._scratch_sizes
        if stages > CACHED and len(places.runs) <= 2 and (abreast := stages // places.size) > 1:
            return min(abreast, MOST_ABREAST), largest[0], largest[1]
        return 1, stages, matrices

    def bytes(self, places: Places) -> int:
        abreast, stages, matrices = self._scratch(places)
        return 8 * (places.size * abreast + self.route.parked + 2 * stages + matrices)

    def batches(self, rows: int) -> list[slice]:
        return row_blocks(
            rows, NUMBERS_PER_BATCH // (3 * len(self._assembled[1]) + 4 * self.route.parked + 1)
        )

    def backward(
        self, inputs: np.ndarray, weights: np.ndarray, cotangent: np.ndarray, wrt: int, spaces: Spaces
    ) -> Gradients:
        waves = self._assembled[1]
        by_angles = np.zeros((len(inputs), len(waves)))
        by_parked = self.run(inputs, weights, np.array(cotangent, float, order="C"), by_angles, wrt, spaces)
        by_inputs, by_weights = waves.pull_back(inputs, weights, by_angles, wrt)
        for register, slot in zip(self.registers, self.slots, strict=True):
            if register.depends & wrt:
                state = register.normalised(inputs, weights)[0]
                by_state = 2 * np.einsum("rij,rj->ri", combinations(by_parked[:, slot]), state)
                more = register.pull(inputs, weights, by_state, wrt)
                by_inputs = by_inputs + more[0] if wrt & ON_INPUTS else by_inputs
                by_weights = by_weights + more[1] if wrt & ON_WEIGHTS else by_weights
        return by_inputs, by_weights

    def run(
        self,
        inputs: np.ndarray,
        weights: np.ndarray,
        outputs: np.ndarray,
        by_angles: np.ndarray,
        wrt: int,
        spaces: Spaces,
    ) -> np.ndarray:
        """Add to `outputs`; or with `wrt`, carry them back to `by_angles` and the parked states, the result."""
        places = self.checkpointed if wrt else self.alternating
        needed, cost, (abreast, *scratch) = self.bytes(places), self.route.cost + 1, self._scratch(places)
        step = max(WORK_PER_TASK // cost, WORK_PER_STOP * len(self.route.stops) // cost, 1)
        require(needed, f"A density matrix of {self.width} qubits")
        program = self._assembled[0] if abreast == 1 else self._in_one_place
        waves = self._assembled[1].evaluate(inputs, weights)
        parked = np.empty((len(inputs), self.route.parked))
        for register, slot in zip(self.registers, self.slots, strict=True):
            state = register.normalised(inputs, weights)[0]
            parked[:, slot] = traces(state[:, :, None] * state[:, None].conj()).real

        def task(start: int) -> None:
            try:
                space = spaces.pop()
            except IndexError:
                space = passes.workspace(places.size * abreast, *scratch)
            own = (array[start : start + step] for array in (waves, parked, outputs, by_angles))
            passes.run(*program, places.states, places.runs, *space, *own, weights.ndim == 2, wrt, abreast)
            spaces.append(space)

        starts = range(0, len(inputs), step)
        affordable = max(memory_limit() // (2 * needed), 1) if needed > SMALL_BYTES else thread_count()
        batch = len(starts) if affordable >= thread_count() else affordable  # bounds the workspaces in use
        for k in range(0, len(starts), batch):
            for_each(task, starts[k : k + batch])
        return parked

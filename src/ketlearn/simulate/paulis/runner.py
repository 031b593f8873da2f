"""The two ways to propagate: with every string, or with as many as a tolerance needs."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ketlearn.errors import LimitError, TooEntangledError
from ketlearn.runtime.lanes import DOUBLES
from ketlearn.runtime.memory import require, size_text
from ketlearn.simulate.method import Executable
from ketlearn.simulate.paulis.graph import Call, Graph, Overfull, afford, from_lanes, table_bytes
from ketlearn.simulate.paulis.guide import guide_for
from ketlearn.simulate.paulis.program import Column, Program
from ketlearn.simulate.paulis.search import Guide
from ketlearn.simulate.paulis.tables import Tables
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull

Array = np.ndarray

FEWEST_SLOTS, MOST_SLOTS = 2**8, 2**24
GROWTH = 4  # each search has so many times the slots of the last
COMPARED = 3  # so many searches precede the first estimate
CONFIDENCE = 0.95
LEAST_PROGRESS = 0.04  # the share by which a squared loss counts as having fallen, if it has not
CYCLES_PER_MEETING, CYCLES_PER_MOVE, CYCLES_PER_LETTER = 60, 5, 3
CYCLES_PER_COLUMN, CYCLES_PER_ANGLE, CYCLES_PER_LEVEL = 1.2e5, 100, 5e4  # the last two, of the first state
LEAST_THREADED_STEPS = 200


class _Found(NamedTuple):
    graph: Graph
    values: Array
    errors: Array


class _Propagation(Executable):
    polynomial = True
    idea = "No state is held. The readout is taken back through the gates, as a sum of strings of X, Y and Z."

    def __init__(self, program: Program, dtype: np.dtype) -> None:
        self.program, self.dtype, start = program, dtype, program.start
        turns = len(program.waves) * program.reuploads
        self.numbers_per_row = 4 * start.possible.size + 7 * len(start.angles) + 6 * turns

    @abstractmethod
    def _find(self, call: Call, vectors: Array, waves: Array, gradient: bool) -> list[_Found]:
        """Each column."""

    def _running_cost(self, rows: int, moves: float, letters: float, folds: bool) -> float:
        program, blocks = self.program, -(-rows // DOUBLES)
        replays = 2 * blocks if (folds or program.reuploads) and rows > 1 else 1
        angles = rows * len(program.start.angles) + (replays if program.reuploads else 1) * len(program.waves)
        fixed = CYCLES_PER_COLUMN * (len(program.columns) + 1) + CYCLES_PER_LEVEL * len(program.start.levels)
        return (
            fixed
            + CYCLES_PER_ANGLE * angles
            + CYCLES_PER_MOVE * replays * moves
            + CYCLES_PER_LETTER * blocks * letters
        )

    def _cost_of(self, graphs: Sequence[Graph], rows: int) -> float:
        letters = sum(len(graph.letters) + 4 * len(graph.firsts) for graph in graphs)
        return self._running_cost(rows, sum(graph.n_moves for graph in graphs), letters, graphs[0].folds)

    def _run(
        self, inputs: Array, weights: Array, gradient: bool = False
    ) -> tuple[list[_Found], Callable[[Array, int], tuple[Array, Array]]]:
        program = self.program
        rows = inputs if program.reuploads or weights.ndim == 2 else inputs[:1]
        require(64 * len(rows) * len(program.waves), "The angles of these rows")
        (vectors, pull_vectors), waves = (
            program.start.vectors(inputs, weights),
            program.waves.evaluate(rows, weights),
        )
        found = self._find(call := Call(vectors, waves), vectors, waves, gradient)

        def pull(cotangent: Array, wrt: int) -> tuple[Array, Array]:
            call.resume()
            by_vectors, by_angles = np.zeros_like(call.vectors), np.zeros_like(call.waves[:, ::2])
            for each, own in zip(found, cotangent.T, strict=True):
                if own.any():
                    for total, part in zip((by_vectors, by_angles), each.graph.pull(call, own), strict=True):
                        total += part
            by_angles = by_angles if call.shared else np.ascontiguousarray(from_lanes(by_angles, len(rows)).T)
            by_first = pull_vectors(from_lanes(by_vectors, len(inputs)).reshape(vectors.shape))
            by_inputs, by_weights = program.start.waves.pull_back(inputs, weights, by_first, wrt)
            later = program.waves.pull_back(rows, weights, by_angles, wrt)
            return by_inputs + later[0], by_weights + later[1]

        return found, pull

    def forward(self, inputs: Array, weights: Array) -> Array:
        return self.vjp(inputs, weights, 0)[0]

    def vjp(self, inputs: Array, weights: Array, wrt: int) -> tuple[Array, Pull]:
        found, pull = self._run(inputs, weights, wrt != 0)
        outputs = np.column_stack([each.values for each in found]).astype(self.dtype, copy=False)
        return outputs, lambda cotangent: pull(cotangent, wrt)


def _slots_for(column: Column, least: int) -> int:
    return max(least, 1 << (2 * len(column.axes)).bit_length())


class Exact(_Propagation):
    """The strings follow from the wiring, so they are found once. It gives up past `most_slots` or `most_cycles`."""

    name = "Pauli propagation"

    def __init__(
        self, program: Program, tables: Tables, dtype: np.dtype, most_slots: int, most_cycles: float
    ) -> None:
        super().__init__(program, dtype)
        self.graphs: list[Graph] = []
        work, slots = most_cycles / CYCLES_PER_MEETING, FEWEST_SLOTS
        while len(self.graphs) < len(program.columns):
            slots = _slots_for(column := program.columns[len(self.graphs)], slots)
            try:
                if slots > most_slots:
                    raise LimitError(f"The readout spreads over more than {most_slots // 2:,} strings.")
                self.graphs.append(graph := Graph(program, tables, column, slots, None, work))
            except Overfull:
                slots = min(16 * slots, most_slots) if slots < most_slots else 2 * slots
                continue
            except TooEntangledError as error:
                raise LimitError(str(error)) from None
            work, self.held_bytes = work - graph.work, self.held_bytes + graph.nbytes
            require(2 * self.held_bytes, "The strings of these readouts")

    def cost(self, rows: int) -> float:
        return self._cost_of(self.graphs, rows)

    def _find(self, call: Call, vectors: Array, waves: Array, gradient: bool) -> list[_Found]:
        return [_Found(graph, graph.values(call), np.zeros(call.rows)) for graph in self.graphs]

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        strings = sum(graph.n_values for graph in self.graphs)
        return (
            f"Pauli propagation, exactly: {strings:,} strings on {len(self.program.start.first)} qubits, "
            f"in {size_text(self.held_bytes)}."
            + " One propagation serves all rows."
            * (not self.graphs[0].folds)
        )


def estimated_errors(values: Array, losses: Array, n_qubits: int) -> Array:
    """For the last of some searches, from each one's values and the norm of what it dropped.

    Dropped strings add to the value as independent terms do, so the variance of their sum is some multiple of their
    squared norm. Each search takes in a part of that norm, and how far it moves the value is a sample of the multiple.
    Strings too small for any search add what they would in a random state.
    """
    falls = np.maximum(-np.diff(losses**2), LEAST_PROGRESS * losses[1:] ** 2 + np.finfo(float).tiny)
    multiples = np.mean(np.diff(values, axis=0) ** 2 / falls[:, None], axis=0) + 0.5**n_qubits
    return np.asarray(stdtrit(len(falls), (1 + CONFIDENCE) / 2) * losses[-1] * np.sqrt(multiples))


class Tightening(_Propagation):
    """Each call searches afresh, with more and more strings, until `estimated_errors` are within the tolerance.

    It gives up once one of the `exact` ways would be quicker.
    """

    name, may_give_up = "truncated Pauli propagation", True

    def __init__(
        self, program: Program, dtype: np.dtype, tolerance: float, exact: Sequence[Executable]
    ) -> None:
        super().__init__(program, dtype)
        self.tolerance, self.exact = tolerance, exact

    def cost(self, rows: int) -> float:
        """A guess: errors fall roughly as the root of the number of strings."""
        scales = np.array([np.abs(column.coefficients).sum() for column in self.program.columns])
        slots = np.clip(scales / self.tolerance, (FEWEST_SLOTS * GROWTH**COMPARED) ** 0.5, 1e30) ** 2
        meetings = float(slots.sum()) * self.program.n_steps / 10
        return CYCLES_PER_MEETING * meetings + self._running_cost(
            rows, meetings / 4, 3 * float(slots.sum()), False
        )

    def gradient_cost(self, rows: int) -> float:
        return 2 * self.cost(rows)

    def _find(self, call: Call, vectors: Array, waves: Array, gradient: bool) -> list[_Found]:
        program, columns = self.program, len(self.program.columns)
        kinds = [program.folded] + [program.shared] * (call.shared and call.rows > DOUBLES)
        guides = [(tables, guide_for(program, tables, vectors, waves)) for tables in kinds]
        costs = (way.gradient_cost(call.rows) if gradient else way.cost(call.rows) for way in self.exact)
        cycles = min(costs, default=np.inf) / columns

        def tighten(number: int) -> _Found:
            """Where many rows could share their coefficients, both kinds of search get equal time."""
            ladders = {self._ladder(call, *each, number, cycles): 0.0 for each in guides}
            while True:
                ladder = min(ladders, key=ladders.__getitem__)
                try:
                    found = next(ladder)
                except TooEntangledError:
                    del ladders[ladder]
                    if not ladders:
                        raise
                    continue
                if found.errors.max() <= self.tolerance:
                    return found
                ladders[ladder] += CYCLES_PER_MEETING * found.graph.work + self._cost_of(
                    [found.graph], call.rows
                )

        return call.each(tighten, columns, program.n_steps >= LEAST_THREADED_STEPS)

    def _ladder(
        self, call: Call, tables: Tables, guide: Guide, number: int, cycles: float
    ) -> Iterator[_Found]:
        """Larger and larger searches for one column, and then a refusal."""
        program, column, reached = self.program, self.program.columns[number], ""
        slots, values, losses = _slots_for(column, FEWEST_SLOTS), [], []
        try:
            while slots <= MOST_SLOTS:
                with call.room_for(table_bytes(program, slots)):
                    graph = Graph(
                        program, tables, column, slots, guide, cycles / CYCLES_PER_MEETING, call.check
                    )
                afford(graph.nbytes * len(program.columns))
                values.append(graph.values(call))
                losses.append(graph.lost)
                errors = np.full(call.rows, 0.0 if graph.is_exact else np.inf)
                if len(values) > COMPARED and not graph.is_exact:
                    errors = estimated_errors(np.array(values), np.array(losses), len(program.start.first))
                    reached = f" With {slots:,} strings, its estimated error is {errors.max():.2g}."
                yield _Found(graph, values[-1], errors)
                slots *= GROWTH
            cause = f"It may hold {slots // GROWTH:,} strings at most."
        except TooEntangledError as error:
            cause = str(error)
        raise TooEntangledError(
            f"Pauli propagation cannot bring output {number} within the tolerance of {self.tolerance:g}."
            f"{reached} {cause}"
        )

    def error(self, inputs: Array, weights: Array) -> Array:
        return np.column_stack([each.errors for each in self._run(inputs, weights)[0]])

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        program = self.program
        return (
            f"Truncated Pauli propagation through {len(program.waves):,} turns on {len(program.start.first)} qubits, "
            f"to a tolerance of {self.tolerance:g}. One search for strings serves all rows."
        )

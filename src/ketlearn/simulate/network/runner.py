"""Observables as sums of terms, each the value of its own network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import Angle, dependence
from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.rows import row_blocks
from ketlearn.circuit.steps import Flip, Step, Turn, support
from ketlearn.circuit.terms import Term
from ketlearn.errors import LimitError
from ketlearn.runtime.lanes import DOUBLES, VECTOR_BYTES, aligned
from ketlearn.runtime.memory import require, size_text
from ketlearn.runtime.pauses import for_each_pausing
from ketlearn.simulate.method import Executable, is_small_part
from ketlearn.simulate.network import routines
from ketlearn.simulate.network.method import MOST_STEPS, MOST_STEPS_EACH
from ketlearn.simulate.network.order import cheap_tree
from ketlearn.simulate.network.program import Program, Tables
from ketlearn.simulate.network.tensors import network
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull
from ketlearn.simulate.statevector.compile.frame import Frame, quarters_in
from ketlearn.simulate.structure import Body, axes, light_cones, union

CYCLES_PER_CALL, CYCLES_PER_TERM, CYCLES_PER_ANGLE = 300_000, 30_000, 80
CYCLES_PER_WORK, CYCLES_PER_CONTRACTION = 4, 150
MOST_WORK = 2**28  # of one network; Ctrl-C is seen only between them
MOST_TASKS = 16  # for each network


class _Network(NamedTuple):
    tables: Tables
    work: int
    rank: int  # of its largest tensor


class Networks(Executable):
    """Planning stops with `LimitError` once a vector of rows would take over `most_cycles`."""

    def __init__(
        self, name: str, request: Request, observables: Sequence[Observable], most_cycles: float
    ) -> None:
        self.name, self.dtype, steps = name, request.dtype, list(request.body.steps)
        angles: list[Angle] = []
        for k, step in enumerate(steps):
            if isinstance(step, Turn):
                varies = dependence(step.angle)
                steps[k] = step._replace(angle=len(angles) if varies else float(step.angle))
                angles += [step.angle] if varies else []
        steps, shares = _without_last_cliffords(steps, observables)
        self.constants = shares.pop(Term(1.0), np.zeros(len(observables)))
        self.shares = np.array([*shares.values()]).reshape(-1, len(observables))
        self.networks, self._cycles = list[_Network](), 0
        cones = light_cones(Body([], steps), [axes([each]) for each in shares])
        if (
            sum(sizes := [len(cone.steps) for cone in cones]) > MOST_STEPS
            or max(sizes, default=0) > MOST_STEPS_EACH
        ):
            raise LimitError(
                f"A term may see {MOST_STEPS_EACH:,} steps at most, and all together {MOST_STEPS:,}."
            )
        for term, cone in zip(shares, cones, strict=True):
            planned = _planned(
                cone.steps, term, min((most_cycles - self._cycles) / CYCLES_PER_WORK, MOST_WORK)
            )
            self._cycles += CYCLES_PER_WORK * planned.work
            self._cycles += CYCLES_PER_CONTRACTION * len(planned.tables.contractions)
            self.networks.append(planned)
        self.angles, self._n_angles = Angles(angles), len(angles)
        self.rank = max((each.rank for each in self.networks), default=0)
        self.polynomial = is_small_part(self.rank, request.circuit.n_qubits)
        self.state_bytes = VECTOR_BYTES * max((each.tables.size for each in self.networks), default=0)
        self.numbers_per_row = 6 * len(angles) + sum(len(each.tables.turns) + 2 for each in self.networks)
        require(self.state_bytes, "The tensors of one network")

    def cost(self, rows: int) -> float:
        fixed = CYCLES_PER_CALL + CYCLES_PER_TERM * len(self.networks)
        return fixed + -(-rows // DOUBLES) * self._cycles + CYCLES_PER_ANGLE * rows * self._n_angles

    def gradient_cost(self, rows: int) -> float:
        return 3 * self.cost(rows)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        contractions = sum(len(each.tables.contractions) for each in self.networks)
        return (
            f"{len(self.networks):,} tensor network(s), one for each term: {contractions:,} contractions, with at "
            f"most {self.rank} indices in a tensor. Memory: {size_text(self.state_bytes)} for {DOUBLES} rows at a time."
        )

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.vjp(inputs, weights, 0)[0]

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        """A network has one value, so all its slopes are found with it, and no tensor is kept for the pullback."""
        rows, groups = len(inputs), -(-len(inputs) // DOUBLES)
        angles = np.zeros((groups * DOUBLES, self._n_angles))
        angles[:rows] = self.angles.values(inputs, weights) / 2
        by_lane = angles.reshape(groups, DOUBLES, self._n_angles).mT
        halves = np.ascontiguousarray(np.stack([np.cos(by_lane), np.sin(by_lane)], axis=2)).reshape(
            groups, -1
        )
        results = [
            np.empty((groups, (1 + len(each.tables.turns) * bool(wrt)) * DOUBLES)) for each in self.networks
        ]

        def run(task: tuple[int, slice]) -> Iterator[None]:
            tables, walk = self.networks[task[0]].tables, np.zeros(2 * routines.SUMMED, np.int64)
            room = aligned(np.empty, tables.size * DOUBLES)
            for own, result in zip(halves[task[1]], results[task[0]][task[1]], strict=True):
                yield routines.run_group(tables, own, room, walk, result)

        blocks = row_blocks(groups, -(-groups // MOST_TASKS))
        for_each_pausing(run, [(k, block) for k in range(len(results)) for block in blocks], self.state_bytes)
        found = [
            each.reshape(groups, -1, DOUBLES).mT.reshape(groups * DOUBLES, -1)[:rows] for each in results
        ]
        values = np.array([each[:, 0] for each in found]).reshape(-1, rows)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slopes = np.zeros((rows, self._n_angles))
            for each, own, shares in zip(self.networks, found, self.shares @ cotangent.T, strict=True):
                slopes[:, each.tables.turns[: own.shape[1] - 1, 1]] += own[:, 1:] * shares[:, None]
            return self.angles.pull(inputs, weights, slopes, wrt)

        return (values.T @ self.shares + self.constants).astype(self.dtype, copy=False), pull


def _without_last_cliffords(
    steps: Sequence[Step], observables: Sequence[Observable]
) -> tuple[list[Step], dict[Term, np.ndarray]]:
    """The other steps, and each term as it is read after them, with its share of each column."""
    busy, kept, last = union(term.projected for each in observables for term in each.terms), [], []
    for step in reversed(steps):
        if support(step) & busy or not (isinstance(step, Flip) or quarters_in(step.angle) is not None):
            busy |= support(step)
            kept.append(step)
        else:
            last.append(step)
    frame, shares = Frame(keep_phase=False, every_quarter=True), dict[Term, np.ndarray]()
    frame.absorb(last[::-1])
    for column, observable in enumerate(observables):
        for term in observable.terms:
            x, z, power = frame.image(term.x, term.z)
            own = shares.setdefault(term._replace(coefficient=1.0, x=x, z=z), np.zeros(len(observables)))
            own[column] += float(term.coefficient) * (1 - (power - (x & z).bit_count() & 2))
    return kept[::-1], shares


def _planned(steps: Sequence[Step], term: Term, most_work: float) -> _Network:
    program = Program()
    tensors = dict(enumerate(network(program, steps, term)))
    tree = cheap_tree([tensor.indices for tensor in tensors.values()], most_work)
    for node in tree.in_order():
        a, b = map(tensors.pop, tree.pairs[node])
        tensors[node] = program.contract(a, b, tree.indices[node])
    return _Network(program.tables(), tree.work(), max(mask.bit_count() for mask in tree.indices))

"""What follows from a circuit's wiring alone: light cones and unconnected parts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import INPUT, ON_INPUTS, Angle, dependence, walk
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import (
    AMPLITUDES,
    DENSE,
    DIAGONAL,
    MEASURE,
    NOT_UNITARY,
    Operation,
    angles_of,
)
from ketlearn.circuit.readouts import Probs, Resolved, State
from ketlearn.circuit.steps import Flip, Step, Turn, mask_of, members, support
from ketlearn.circuit.terms import Term
from ketlearn.errors import LimitError
from ketlearn.simulate.deferral import Deferral

MOST_OPENED_QUBITS = 3  # of a matrix whose steps are worth finding just to see what it can change
FEW_READERS = 4  # whose light cones are quicker to find one by one


class Body(NamedTuple):
    """A circuit as the engine sees it: the `amplitudes` operations that start it, then plain steps."""

    starts: Sequence[Operation]
    steps: Sequence[Step]

    @classmethod
    def of(cls, circuit: Circuit) -> Body:
        """Raises `LimitError` for an operation that has no steps."""
        starts, steps = [], list[Step]()
        for op in circuit.operations:
            if op.name == AMPLITUDES:
                starts.append(op)
            elif op.name in NOT_UNITARY:
                raise LimitError("It does not cover measurements, resets or channels.")
            else:
                steps += op.steps()
        return cls(starts, steps)

    def angles(self) -> list[Angle]:
        return [*angles_of(self.starts), *(step.angle for step in self.steps if isinstance(step, Turn))]

    def supports(self) -> list[int]:
        return [mask_of(start.qubits) for start in self.starts] + [*map(support, self.steps)]

    def qubits(self) -> int:
        """The mask of the qubits that it acts on."""
        mask = union([mask_of(start.qubits) for start in self.starts])
        for step in self.steps:  # as `support`, which would take three times as long
            mask |= step.x | step.z if isinstance(step, Turn) else step.controls | 1 << step.target
        return mask


def union(masks: Iterable[int]) -> int:
    total = 0
    for mask in masks:
        total |= mask
    return total


def axes(terms: Iterable[Term]) -> tuple[int, int]:
    """The qubits on which these terms have an X part, and a Z part."""
    x = z = 0
    for term in terms:
        x, z = x | term.x, z | term.z | term.projected
    return x, z


def light_cones(body: Body, readers: Sequence[tuple[int, int]]) -> list[Body]:
    """For each pair of `axes`, the part of the body that can change what is read there.

    Going backwards, each qubit holds the set of readers that may by now have an X part on it, and likewise
    a Z part. A turn that commutes with all of a reader's parts leaves it alone.
    """
    if len(readers) <= FEW_READERS:
        return [light_cone(body, *reader) for reader in readers]
    positions = cache(members)
    with_x: dict[int, int] = defaultdict(int)
    with_z: dict[int, int] = defaultdict(int)
    for k, (x, z) in enumerate(readers):
        for holders, mask in ((with_x, x), (with_z, z)):
            for q in members(mask):
                holders[q] |= 1 << k
    kept: list[list[Step]] = [[] for _ in readers]
    for step in reversed(body.steps):
        if isinstance(step, Flip):
            reached = with_z[step.target]
            if step.controls:
                control = step.controls.bit_length() - 1
                with_z[control] |= reached
                with_x[step.target] |= with_x[control]
                reached |= with_x[control]
        else:
            xs, zs, reached = positions(step.x), positions(step.z), 0
            for q in xs:
                reached |= with_z[q]
            for q in zs:
                reached |= with_x[q]
            for q in xs:
                with_x[q] |= reached
            for q in zs:
                with_z[q] |= reached
        for k in positions(reached):
            kept[k].append(step)
    touched = [union(with_x[q] | with_z[q] for q in start.qubits) for start in body.starts]
    return [
        Body([start for start, by in zip(body.starts, touched, strict=True) if by >> k & 1], steps[::-1])
        for k, steps in enumerate(kept)
    ]


def visible(body: Body, readout: Resolved) -> Body:
    """The part of the body that the readout can see."""
    return body if isinstance(readout, State) else light_cone(body, *_axes_read(readout))


def light_cone(body: Body, x: int, z: int) -> Body:
    """As `light_cones` for one reader, whose parts are then just two masks."""
    kept: list[Step] = []
    for step in reversed(body.steps):
        if isinstance(step, Turn):
            if step.x & z or step.z & x:
                x, z = x | step.x, z | step.z
                kept.append(step)
        elif z >> step.target & 1 or x & step.controls:
            z |= step.controls * (z >> step.target & 1)
            x |= bool(x & step.controls) << step.target
            kept.append(step)
    return Body([start for start in body.starts if mask_of(start.qubits) & (x | z)], kept[::-1])


def _axes_read(readout: tuple[Observable, ...] | Probs) -> tuple[int, int]:
    if isinstance(readout, Probs):
        return 0, mask_of(readout.qubits or ())
    return axes(term for column in readout for term in column.terms)


def is_opaque(op: Operation) -> bool:
    """Whether it has no steps, or so many that only a simulation should ask for them."""
    if op.name in DENSE and op.name != DIAGONAL:
        return len(op.qubits) > MOST_OPENED_QUBITS or bool(op.obstacle_to_steps())
    return op.name in NOT_UNITARY


def outline(circuit: Circuit, readout: Resolved) -> Body:
    """For any circuit, steps that hold each angle that the readout can see. They are not for running."""
    if circuit.is_dynamic:
        every = (1 << circuit.n_qubits) - 1
        x, z = (every, every) if isinstance(readout, State) else _axes_read(readout)
        z |= mask_of(op.bit for op in circuit.operations if op.name == MEASURE and op.word and op.bit)
        deferral = Deferral(circuit, (Observable((Term(1.0, x, z),)),))
        circuit, readout = deferral.circuit, readout if isinstance(readout, State) else deferral.readout
    steps: list[Step] = []
    for op in circuit.operations:
        if is_opaque(op):  # turns that reach all of its qubits, along every axis, from any one
            mask, controls = mask_of(op.qubits), mask_of(op.controls)
            steps += [Turn(mask, controls, angle) for angle in (*op.angles, 1.0)]
            steps += [Turn(0, mask | controls, 1.0), Turn(mask, controls, 1.0)]
        elif op.name != AMPLITUDES:
            steps += op.steps()
    return visible(Body([op for op in circuit.operations if op.name == AMPLITUDES], steps), readout)


def symbols_used(circuit: Circuit, angles: Iterable[Angle], kind: str) -> np.ndarray:
    """A mask of the inputs or weights under some of a circuit's angles. A run's ends stand for all of it."""
    used = np.zeros(circuit.n_inputs if kind == INPUT else circuit.n_weights, bool)
    used[[node.index for node in walk(angles) if node.op == kind]] = True
    for first, last in filter(None, (op.run for op in circuit.operations)):
        if first.op == kind and used[first.index] and used[last.index]:
            used[first.index : last.index] = True
    return used


def unused_inputs(circuit: Circuit, readout: Resolved) -> list[int]:
    """The features that cannot affect the output: outside the light cone, or only ever a global phase."""
    starts, steps = outline(circuit, readout)
    angles = angles_of(starts)
    spread = union(mask_of(start.qubits) for start in starts)  # the qubits that may have left |0> and |1>
    for step in steps:
        if isinstance(step, Turn):
            if step.x or step.z & spread or isinstance(readout, State):
                angles.append(step.angle)
            spread |= step.x
        elif step.controls & spread:
            spread |= 1 << step.target
    return list(np.flatnonzero(~symbols_used(circuit, angles, INPUT)).tolist())


def connected(masks: Iterable[int]) -> list[int]:
    """The sets of qubits that these masks join, ordered by their first qubit."""
    groups: dict[int, list[int]] = {}  # each qubit's, shared by its members
    for mask in set(masks):
        joined = {id(group): group for group in (groups.setdefault(q, [q]) for q in members(mask))}
        for smaller in (ranked := sorted(joined.values(), key=len))[:-1]:
            ranked[-1] += smaller
            groups.update(dict.fromkeys(smaller, ranked[-1]))
    distinct = {id(groups[q]): groups[q] for q in sorted(groups)}
    return [mask_of(group) for group in distinct.values()]


def banded_order(joints: Iterable[Sequence[int]], n_qubits: int) -> list[int]:
    """The qubits on a line on which those of each joint lie near each other."""
    from scipy.sparse import coo_array, csgraph

    edges = np.array([edge for joint in joints for edge in pairwise(joint)], np.int32).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(n_qubits, n_qubits))
    return list(csgraph.reverse_cuthill_mckee(graph.tocsr()).tolist())


def components(circuit: Circuit) -> list[tuple[tuple[int, ...], Circuit]]:
    """Each set of qubits that no gate joins to the rest, with its own circuit over the same symbols.

    A global phase goes with the first set. A dynamic circuit is left whole.
    """
    if circuit.is_dynamic:
        return [(tuple(range(circuit.n_qubits)), circuit)]
    masks = [mask_of(op.qubits + op.controls) for op in circuit.operations]
    groups = [tuple(members(group)) for group in connected(masks + [1 << q for q in range(circuit.n_qubits)])]
    parts = [circuit.copy(()) for _ in groups]
    home, place = {}, {}
    for qubits, part in zip(groups, parts, strict=True):
        part.n_qubits, part.measured = len(qubits), []
        for position, q in enumerate(qubits):
            home[q], place[q] = part, position
    for op, mask in zip(circuit.operations, masks, strict=True):
        qubits, controls = (tuple(place[q] for q in group) for group in (op.qubits, op.controls))
        home[max(mask.bit_length() - 1, 0)].operations.append(op._replace(qubits=qubits, controls=controls))
    return list(zip(groups, parts, strict=True))


def without_shared_tail(circuit: Circuit) -> Circuit:
    """Drop global phases, and the last gates that are the same for all rows: they cancel in every overlap."""
    if circuit.is_dynamic:  # where a postselection is, nothing need cancel
        return circuit
    kept, busy = [], set[int]()
    for operation in reversed(circuit.operations):
        qubits = operation.qubits + operation.controls
        if busy.intersection(qubits) or (qubits and any(dependence(a) & ON_INPUTS for a in operation.angles)):
            kept.append(operation)
            busy.update(qubits)
    return circuit.copy(reversed(kept))

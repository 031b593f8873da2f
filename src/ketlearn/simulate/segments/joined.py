"""Stretches of gates and the small, fixed matrices between them as one program, with one row in each lane.

A chain takes all rows through each link in turn. Here a group of rows stays in the cache from start to end,
threads share the groups, and a loss or an epoch needs no Python.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ketlearn.circuit.operations import AMPLITUDES, UNITARY, Operation
from ketlearn.circuit.steps import mask_of, members
from ketlearn.errors import LimitError
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED
from ketlearn.simulate.segments.events import events_of
from ketlearn.simulate.segments.method import is_dense
from ketlearn.simulate.statevector.compile.program import MATRIX
from ketlearn.simulate.statevector.compile.readers import Amplitudes
from ketlearn.simulate.statevector.cpu import simulation
from ketlearn.simulate.statevector.cpu.links import packed
from ketlearn.simulate.statevector.linked import MOST_AMPLITUDES, Link, Linked
from ketlearn.simulate.statevector.method import reader_for
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import Body, union, visible

LEAST_QUBITS, MOST_QUBITS = 2, 6  # of a matrix, with its controls; BLAS is as quick for a larger one


class Joined(Linked):
    """Each stretch is a part. Raises `LimitError` for a circuit that one program cannot hold."""

    name = "segments in one program"
    idea = "The state goes through ordinary gates and small matrices in turn."

    def __init__(self, request: Request) -> None:
        if request.channels is not None or request.circuit.is_dynamic:
            raise LimitError("One program holds only gates.")
        gates = [event for event in events_of(request) if isinstance(event, Operation)]
        self.dense = [op for op in gates if is_dense(op)]
        if (
            not self.dense
            or not all(map(_is_small, self.dense))
            or any(op.name == AMPLITUDES for op in gates)
        ):
            raise LimitError("One program holds only small, fixed matrices, and starts from zeros.")
        *stretches, (last, every) = _stretches(gates)
        sizes = [1 << qubits.bit_count() for qubits in (every, *(qubits for _, qubits in stretches))]
        if sizes[0] > 1 << simulation.MOST_NARROW_BITS or sum(sizes) + sizes[0] > MOST_AMPLITUDES:
            raise LimitError("The states are too large for one program.")
        parts, links, order, dtype = list[StateVector](), dict[int, Link](), list[int](), request.dtype
        for (stretch, qubits), op in zip(stretches, self.dense, strict=True):
            before, order, rank = order, [*members(qubits & ~mask_of(op.wires)), *op.wires], len(op.wires)
            parts.append(StateVector(_body(stretch).steps, Amplitudes(order), dtype, before))
            links[len(parts)] = Link([len(links)], MATRIX, len(order) + rank, rank, packed(_whole_matrix(op)))
        end = StateVector(visible(_body(last), request.readout).steps, reader_for(request), dtype, order)
        super().__init__([*parts, end], links)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return f"Segments in one program, with {len(self.dense):,} matrix product(s). {super().explain(rows)}"


def _is_small(op: Operation) -> bool:
    return op.name == UNITARY and not op.angles and LEAST_QUBITS <= len(op.wires) <= MOST_QUBITS


def _body(gates: Sequence[Operation]) -> Body:
    return Body([], [step for op in gates for step in op.steps()])


def _stretches(gates: Sequence[Operation]) -> Iterator[tuple[list[Operation], int]]:
    """The gates before each matrix, and then the rest, with the mask of the qubits so far.

    Gates on other qubits wait, so that the state grows as late as it can.
    """
    waiting, reached = list[Operation](), 0
    for op in gates:
        if not is_dense(op):
            waiting.append(op)
            continue
        taken, left, reached = [], [], reached | mask_of(op.wires)
        for gate in reversed(waiting):
            if (mask := mask_of(gate.wires)) & reached:
                taken.append(gate)
                reached |= mask
            else:
                left.append(gate)
        waiting = left[::-1]
        yield taken[::-1], reached
    yield waiting, reached | union(mask_of(gate.wires) for gate in waiting)


def _whole_matrix(op: Operation) -> np.ndarray:
    whole, side = np.eye(1 << len(op.wires), dtype=complex), 1 << len(op.qubits)
    whole[-side:, -side:] = op.matrix
    return whole

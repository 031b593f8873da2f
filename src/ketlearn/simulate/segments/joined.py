"""Stretches of gates and the small, fixed matrices between them as one program, with one row in each lane.

A chain takes all rows through each link in turn. Here a group of rows stays in the cache from start to end,
threads share the groups, and a loss or an epoch needs no Python.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ketlearn.circuit.operations import AMPLITUDES, UNITARY, Operation
from ketlearn.circuit.steps import mask_of, members
from ketlearn.errors import LimitError
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED
from ketlearn.simulate.segments.events import events_of
from ketlearn.simulate.segments.method import is_dense
from ketlearn.simulate.statevector.compile.assemble import Assembled, assemble_together, columns_of
from ketlearn.simulate.statevector.compile.program import MATRIX, Instruction, Stage, table
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Expectations
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.cpu import simulation
from ketlearn.simulate.statevector.cpu.dispatch import CYCLES_PER_AMPLITUDE
from ketlearn.simulate.statevector.cpu.matrices import packed
from ketlearn.simulate.statevector.cpu.simulation import Simulation
from ketlearn.simulate.statevector.method import reader_for
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import Body, union, visible

LEAST_QUBITS, MOST_QUBITS = 2, 6  # of a matrix, with its controls; BLAS is as quick for a larger one
MOST_AMPLITUDES = 2**17  # all of its states are held at once


class Joined(Simulation):
    """Each stretch has a state of its own, so a gradient undoes no matrix. Raises `LimitError` if it cannot."""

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
        self.parts, order, dtype = list[StateVector](), list[int](), request.dtype
        for (stretch, qubits), op in zip(stretches, self.dense, strict=True):
            before, order = order, [*members(qubits & ~mask_of(op.wires)), *op.wires]
            self.parts.append(StateVector(_body(stretch).steps, Amplitudes(order), dtype, before))
        end = StateVector(visible(_body(last), request.readout).steps, reader_for(request), dtype, order)
        self.parts.append(end)
        super().__init__(max(part.bits for part in self.parts), end.columns, dtype, end.is_complex)
        self.state_bytes = sum(part.state_bytes for part in self.parts)

    @cached_property
    def group_cycles(self) -> float:
        products = sum(
            part.columns << len(op.wires) for part, op in zip(self.parts, self.dense, strict=False)
        )
        return sum(part.group_cycles for part in self.parts) + CYCLES_PER_AMPLITUDE[MATRIX] * products

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        return f"Segments in one program, with {len(self.dense):,} matrix product(s). {super().explain(rows)}"

    def _is_wide(self, rows: int) -> bool:
        return False

    def _assemble(self, layout: Geometry) -> Assembled:
        """Each part is one stage. Their states lie in reverse order, since the routines read out the first."""
        *early, end = self.parts
        circuits = [*((part.on_cpu, Expectations(())) for part in early), (end.on_cpu, end.reader)]
        assembled = assemble_together(circuits, layout, self.dtype)
        program, operations, stages = assembled.program, list[Instruction](), list[Stage]()
        walks, matrices, n_steps, n_numbers = [program.walks], [], len(program.walks), 0
        offset = program.state_vectors
        for k, (part, stage) in enumerate(
            zip(self.parts, map(Stage._make, program.stages.tolist()), strict=True)
        ):
            offset -= 2 << part.bits
            first, ends = len(operations), {"opens": int(k == 0), "closes": int(part is end)}
            operations += program.operations[stage.first : stage.stop].tolist()
            if len(operations) > first or any(ends.values()):
                stages.append(stage._replace(first=first, stop=len(operations), offset=offset, **ends))
            if part is not end:
                rank, following = len(self.dense[k].wires), offset - (2 << self.parts[k + 1].bits)
                bits = len(part.reader.qubits) + rank  # type: ignore[union-attr]
                stages.append(Stage(len(operations), len(operations) + 1, 0, 0, 0, 1, 0, 0, 0, 0))
                operations.append(
                    Instruction(MATRIX, bits, 0, 0, 0, rank=rank, keys=n_steps, cached=n_numbers)
                )
                walks += _addresses(part, offset), following + 2 * np.arange(part.columns)
                matrices.append(packed(_whole_matrix(self.dense[k])))
                n_steps, n_numbers = n_steps + 2 * part.columns, n_numbers + len(matrices[-1])
        program = program._replace(
            operations=table(Instruction, operations),
            stages=table(Stage, stages),
            walks=np.concatenate(walks),
            matrices=np.concatenate(matrices, dtype=self.dtype),
        )
        return assembled._replace(program=program)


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


def _addresses(part: StateVector, offset: int) -> np.ndarray:
    """Where the part leaves each of the amplitudes that it reads; -1 for one that is always zero."""
    (_, *changes), first = columns_of(part.on_cpu, part.reader)
    columns, addresses = np.array([first]), np.full(part.columns, -1)
    for change in changes:
        columns = np.concatenate([columns, columns ^ change])
    addresses[columns] = offset + 2 * np.arange(len(columns))
    return addresses


def _whole_matrix(op: Operation) -> np.ndarray:
    whole, side = np.eye(1 << len(op.wires), dtype=complex), 1 << len(op.qubits)
    whole[-side:, -side:] = op.matrix
    return whole

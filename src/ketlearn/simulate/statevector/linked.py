"""Several circuits as one program with a row in each lane, where later ones start from earlier ones' states."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ketlearn.simulate.statevector.compile.assemble import Assembled, assemble_together, columns_of
from ketlearn.simulate.statevector.compile.program import Instruction, Stage, table
from ketlearn.simulate.statevector.compile.readers import Expectations
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.cpu.dispatch import CYCLES_PER_AMPLITUDE
from ketlearn.simulate.statevector.cpu.simulation import Simulation
from ketlearn.simulate.statevector.whole import StateVector

MOST_AMPLITUDES = 2**17  # all of its states are held at once


class Link(NamedTuple):
    """Makes a part's first state from the last states of the `sources`. The rest is as in `Instruction`."""

    sources: Sequence[int]
    kind: int
    bits: int
    rank: int
    matrix: np.ndarray = np.empty(0)


class Linked(Simulation):
    """A part with no link starts from zeros. The last part is read; the others give their `Amplitudes`.

    Each has a state of its own, so a gradient undoes no link.
    """

    def __init__(self, parts: Sequence[StateVector], links: dict[int, Link]) -> None:
        self.parts, self.links, end = parts, links, parts[-1]
        super().__init__(max(part.bits for part in parts), end.columns, end.dtype, end.is_complex)
        self.state_bytes = sum(part.state_bytes for part in parts)

    @cached_property
    def group_cycles(self) -> float:
        linking = sum(CYCLES_PER_AMPLITUDE[link.kind] << link.bits for link in self.links.values())
        return sum(part.group_cycles for part in self.parts) + linking

    def _is_wide(self, rows: int) -> bool:
        return False

    def _assemble(self, layout: Geometry) -> Assembled:
        """Each part is one stage. Their states lie in reverse order, since the routines read out the first."""
        *early, end = self.parts
        circuits = [*((part.on_cpu, Expectations(())) for part in early), (end.on_cpu, end.reader)]
        assembled = assemble_together(circuits, layout, self.dtype)
        program, operations, stages = assembled.program, list[Instruction](), list[Stage]()
        walks, matrices, n_steps, n_numbers = [program.walks], [], len(program.walks), 0
        offsets = (program.state_vectors - np.cumsum([2 << part.bits for part in self.parts])).tolist()
        for k, stage in enumerate(map(Stage._make, program.stages.tolist())):
            if link := self.links.get(k):
                sources, kind, bits, rank, matrix = link
                stages.append(Stage(len(operations), len(operations) + 1, 0, 0, 0, 1, 0, 0, 0, 0))
                operations.append(Instruction(kind, bits, 0, 0, 0, rank=rank, keys=n_steps, cached=n_numbers))
                addresses = [_addresses(self.parts[source], offsets[source]) for source in sources]
                addresses.append(offsets[k] + 2 * np.arange(1 << self.parts[k].rotations.start_bits))
                walks += addresses
                matrices.append(matrix)
                n_steps, n_numbers = n_steps + sum(map(len, addresses)), n_numbers + len(matrix)
            first, ends = len(operations), {"opens": int(not link), "closes": int(k == len(early))}
            operations += program.operations[stage.first : stage.stop].tolist()
            if len(operations) > first or any(ends.values()):
                stages.append(stage._replace(first=first, stop=len(operations), offset=offsets[k], **ends))
        program = program._replace(
            operations=table(Instruction, operations),
            stages=table(Stage, stages),
            walks=np.concatenate(walks),
            matrices=np.concatenate(matrices, dtype=self.dtype),
        )
        return assembled._replace(program=program)


def _addresses(part: StateVector, offset: int) -> np.ndarray:
    """Where the part leaves each of the amplitudes that it reads; -1 for one that is always zero."""
    (_, *changes), first = columns_of(part.on_cpu, part.reader)
    columns, addresses = np.array([first]), np.full(part.columns, -1)
    for change in changes:
        columns = np.concatenate([columns, columns ^ change])
    addresses[columns] = offset + 2 * np.arange(len(columns))
    return addresses

"""Separate light cones whose values are only added: one program runs them all, fused losses included."""

from collections import defaultdict
from functools import cached_property

from ketlearn.simulate.statevector.compile.assemble import Assembled, assemble_together
from ketlearn.simulate.statevector.compile.program import Entry, table
from ketlearn.simulate.statevector.compile.readers import Expectations
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.cones import LightCones
from ketlearn.simulate.statevector.cpu.simulation import Simulation
from ketlearn.simulate.statevector.whole import StateVector

MOST_AMPLITUDES = 2**18  # all of its states are held at once


def can_bundle(split: LightCones) -> bool:
    readers = [part.reader if isinstance(part, StateVector) else None for part in split.parts]
    plain = all(isinstance(reader, Expectations) for reader in readers)
    small = 0 < sum(1 << part.bits for part in split.parts) <= MOST_AMPLITUDES
    return plain and small and len(split.factors) == 1


class Bundle(Simulation):
    name = "light cones in one program"
    idea = LightCones.idea

    def __init__(self, split: LightCones) -> None:
        self.split, self.parts = split, [part for part in split.parts if isinstance(part, StateVector)]
        is_real = split.bits > 0 and all(part.is_real for part in self.parts if part.bits == split.bits)
        super().__init__(split.bits, int(split.columns[-1]) + 1, split.dtype, is_real=is_real)

    @cached_property
    def group_cycles(self) -> float:
        return sum(part.group_cycles for part in self.parts)

    def _assemble(self, layout: Geometry) -> Assembled:
        split, circuits = self.split, [(part.on_cpu, part.reader) for part in self.parts]
        assembled = assemble_together(circuits, layout, self.dtype)
        made_from = defaultdict(list, {0: [(-1, 1.0)]})  # each of the split's values, from the routines' sums
        for column, slot, coefficient in assembled.program.entries.tolist():
            made_from[1 + column].append((slot, coefficient))
        terms, entries = zip(split.columns, split.factors[0], split.coefficients.flat, strict=True), []
        for column, value, outer in terms:
            if outer:
                entries += [Entry(column, slot, outer * inner) for slot, inner in made_from[value]]
        return assembled._replace(program=assembled.program._replace(entries=table(Entry, entries)))

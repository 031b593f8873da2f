"""One circuit as one state vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from ketlearn.circuit.steps import Step
from ketlearn.simulate.recording import Recording
from ketlearn.simulate.statevector.compile.assemble import Assembled, assemble
from ketlearn.simulate.statevector.compile.fusion import fused_where_possible
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Expectations, Reader
from ketlearn.simulate.statevector.compile.real import real_if_possible
from ketlearn.simulate.statevector.compile.rotations import Rotations
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.cpu.simulation import Simulation, Starts
from ketlearn.simulate.statevector.direct import Direct, most_rows

CYCLES_PER_PASS, CYCLES_PER_TERM, CYCLES_PER_ROTATION = 3, 3, 40


class StateVector(Simulation):
    """Some steps and a reader. `start_qubits` begin in each row's given state, and the others in |0>.

    `real_starts` promises that those states are runs of real features.
    """

    name = "one state vector"
    idea = "A state vector has a number, its amplitude, for each bit string: n qubits take 2^n of them."

    def __init__(
        self,
        steps: Sequence[Step],
        reader: Reader,
        dtype: Any,
        start_qubits: Sequence[int] = (),
        real_starts: bool = False,
    ) -> None:
        is_complex = isinstance(reader, Amplitudes)
        self.reader, self.rotations = reader, Rotations(steps, start_qubits, keep_phase=is_complex)
        may_be_real = not is_complex and (real_starts or not start_qubits)
        self._stored = real_if_possible(self.rotations) if may_be_real else self.rotations
        super().__init__(self.rotations.bits, reader.columns, dtype, is_complex, self._stored.is_real)
        observables = reader.observables if isinstance(reader, Expectations) else ()
        self._n_terms = sum([len(each.terms) for each in observables]) if observables else 4
        may_be_direct = observables and not start_qubits and self.dtype == float
        self._most_direct_rows = most_rows(self._stored, self._n_terms) if may_be_direct else 0

    def forward(self, inputs: np.ndarray, weights: np.ndarray, starts: Starts = None) -> np.ndarray:
        outputs = self._direct.forward(inputs, weights) if self._is_direct(len(inputs)) else None
        return self._forward(inputs, weights, starts, None) if outputs is None else outputs

    def record(
        self, inputs: np.ndarray, weights: np.ndarray, wrt: int, features: slice | None = None
    ) -> Recording | None:
        if not wrt and len(inputs) == 1 and self._is_direct(inputs.shape[1]):
            return self._direct.record(inputs, weights)
        return super().record(inputs, weights, wrt, features)

    def _is_direct(self, rows: int) -> bool:
        return 0 < rows <= self._most_direct_rows and self._direct.is_linear

    @cached_property
    def _direct(self) -> Direct:
        return Direct(self._stored, cast(Expectations, self.reader))

    @cached_property
    def on_cpu(self) -> Rotations:
        """The rotations with the shortcuts that only the CPU's routines take."""
        return fused_where_possible(self._stored)

    @cached_property
    def group_cycles(self) -> float:
        rotations = self.on_cpu
        reading = CYCLES_PER_TERM * self._n_terms * 2.0 ** min(rotations.bits, 900)
        return CYCLES_PER_PASS * rotations.work + reading + CYCLES_PER_ROTATION * rotations.count

    def _assemble(self, layout: Geometry) -> Assembled:
        return assemble(self.on_cpu, self.reader, layout, self.dtype)

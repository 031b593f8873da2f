"""State vectors on the device: the values and adjoint gradients of one batch of rows."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ketlearn.runtime.memory import size_text
from ketlearn.simulate.statevector.compile.assemble import assemble
from ketlearn.simulate.statevector.compile.program import EXPECTATIONS, ON_START
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.cuda.angles import DeviceTape, Gradients
from ketlearn.simulate.statevector.cuda.device import upload
from ketlearn.simulate.statevector.cuda.readouts import Exported, Measured
from ketlearn.simulate.statevector.cuda.stages import Stages
from ketlearn.simulate.statevector.whole import StateVector

TILE_BITS = 11  # larger tiles would save passes over memory, but leave room for too few blocks at once
RUN_BITS = 3  # neighbouring amplitudes that are always moved together
CALL_COST = 2**26  # the 0.1 ms that replaying one program takes on an H100, in turns of one amplitude

Pull = Callable[[Tensor], Gradients]


class _Plan(NamedTuple):
    stages: Stages
    tape: DeviceTape
    readout: Measured | Exported


class DeviceStateVector:
    """The rotations and reader of a `StateVector`. Inputs and weights come in double precision."""

    def __init__(self, host: StateVector, device: torch.device) -> None:
        self.rotations, self.reader, self.bits = host.rotations, host.reader, host.bits
        self.device, self.real_dtype = device, host.dtype
        self.dtype = torch.complex64 if host.dtype.itemsize == 4 else torch.complex128
        self.state_bytes = self.dtype.itemsize << self.bits

    @cached_property
    def plan(self) -> _Plan:
        layout, columns = Geometry(0, TILE_BITS, RUN_BITS), self.reader.columns
        program = assemble(self.rotations, self.reader, layout, self.real_dtype).program
        stages = Stages(program, self.bits, self.device)
        turns, strings = stages.slots[: stages.n_turns], stages.slots[stages.n_turns :]
        tape = DeviceTape(program.nodes, program.slots[turns], program.links, self.device)
        if program.readout == EXPECTATIONS:
            return _Plan(stages, tape, Measured(program, strings, columns, self.device))
        return _Plan(stages, tape, Exported(program, columns, self.device))

    @cached_property
    def _one(self) -> Tensor:
        return upload(1, self.device, float)

    def cost(self, rows: int) -> float:
        return CALL_COST + rows * (self.rotations.count + 8) * 2.0 ** min(self.bits, 900)

    def row_bytes(self, backward: bool) -> int:
        stages, tape, readout = self.plan
        states = (1 + backward + readout.spare_states) * self.state_bytes
        return states + stages.row_bytes + tape.row_bytes + 40 * len(stages.slots) + 32 * self.reader.columns

    def explain(self) -> str:
        stages = self.plan.stages
        return (
            f"State vector of {self.bits} qubits: {stages.n_turns:,} rotations in {len(stages.stages)} "
            f"stage(s), each one pass over memory. Memory: {size_text(self.row_bytes(False))} a row, or "
            f"{size_text(self.row_bytes(True))} with an adjoint gradient."
        )

    def vjp(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, Pull]:
        outputs, pull = self.vjp_from(None, inputs, weights, wrt)
        return outputs, lambda cotangent: pull(cotangent)[0]

    def vjp_from(
        self, starts: Tensor | None, inputs: Tensor, weights: Tensor, wrt: int
    ) -> tuple[Tensor, Callable[[Tensor], tuple[Gradients, Tensor]]]:
        """The pullback also gives the costate at the start, which is right with ON_START in `wrt`.

        It uses up the last state, so a second call finds that again.
        """
        stages, tape, readout = self.plan
        angles, values = tape.evaluate(inputs, weights)
        phases = torch.polar(self._one, angles).to(self.dtype)
        start = slice(1 << self.rotations.start_bits)

        def run() -> tuple[Tensor, Tensor]:
            state = torch.empty((len(inputs), 1 << self.bits), dtype=self.dtype, device=self.device)
            state[:, start] = 1 if starts is None else starts
            return state, stages.forwards(state, phases)

        def pull(cotangent: Tensor) -> tuple[Gradients, Tensor]:
            state = kept.pop() if kept else run()[0]
            costate, shares = readout.turn_round(state, cotangent)
            by_angles = stages.backwards(state, costate, phases, shares, wrt)
            return tape.pull(inputs, weights, values, by_angles, wrt & ~ON_START), costate[:, start]

        last, measured = run()
        kept = [last] if wrt else []
        return readout.read(last, measured), pull

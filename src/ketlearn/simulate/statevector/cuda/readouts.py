"""From a last state to the outputs, and from their cotangent to the costate."""

import numpy as np
import torch
from torch import Tensor

from ketlearn.simulate.statevector.compile.program import AMPLITUDES, READOUT, Program
from ketlearn.simulate.statevector.cuda.device import upload
from ketlearn.simulate.statevector.cuda.linear import BitMap, Sparse, images_of


class Measured:
    """Columns that are sums of measured strings. `slots` has each string's slot, in the order they run."""

    spare_states = 0

    def __init__(self, program: Program, slots: np.ndarray, columns: int, device: torch.device) -> None:
        entries = program.entries
        terms, constants = entries[entries["slot"] >= 0], entries[entries["slot"] < 0]
        strings = np.argsort(slots)[terms["slot"] - len(program.slots)]
        self.sums = Sparse(columns, terms["column"], strings, terms["coefficient"], device)
        self.shares = Sparse(len(slots), strings, terms["column"], 2 * terms["coefficient"], device)
        offsets = np.bincount(constants["column"], constants["coefficient"], columns)
        self.offsets = upload(offsets, device, float)

    def read(self, state: Tensor, measured: Tensor) -> Tensor:
        return (self.sums @ measured).T + self.offsets

    def turn_round(self, state: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor | None]:
        return torch.empty_like(state), self.shares @ cotangent.T.to(torch.float64)


class Exported:
    """Columns that are amplitudes, or sums of their squares."""

    spare_states = 6  # two tables of positions, and the copies that gathering and squaring make

    def __init__(self, program: Program, columns: int, device: torch.device) -> None:
        export = program.exports[READOUT]
        addresses = [mask >> 1 for mask in images_of(program.walks, export["addresses"], export["bits"])]
        steps = images_of(program.walks, export["columns"], export["bits"])
        address, column = 0, int(program.walks[export["lane_columns"]])
        # The steps rise, and the columns kept are a power of two: the steps past them can only cancel a bit.
        while steps and steps[-1] >= columns:
            step, moved = steps.pop(), addresses.pop()
            if column ^ step < column:
                address, column = address ^ moved, column ^ step
        self.width, self.is_complex, self.reached = columns, program.readout == AMPLITUDES, column < columns
        self.addresses = BitMap(addresses, address, device)
        self.columns = BitMap(steps[export["summed_bits"] :], column, device)

    def read(self, state: Tensor, measured: Tensor) -> Tensor:
        outputs = (state if self.is_complex else measured).new_zeros((len(state), self.width))
        if self.reached:
            found, columns = state.index_select(1, self.addresses.values()), self.columns.values()
            if not self.is_complex:
                squares = torch.view_as_real(found).square_().reshape(len(state), len(columns), -1)
                found = squares.sum(2).to(outputs.dtype)
            outputs.index_copy_(1, columns, found)
        return outputs

    def turn_round(self, state: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor | None]:
        costate = torch.zeros_like(state)
        if self.reached:
            addresses = self.addresses.values()
            found = cotangent.index_select(1, self.columns.values()).to(state.dtype)
            if not self.is_complex:
                seen = state.index_select(1, addresses).reshape(*found.shape, -1)
                found = seen.mul_(2 * found[:, :, None]).flatten(1)
            costate.index_copy_(1, addresses, found)
        return costate, None

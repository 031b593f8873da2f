"""Amplitude encoding on the device."""

from collections.abc import Callable
from functools import cached_property
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ketlearn.circuit.expressions import INPUT, ON_INPUTS, Angle, Expression
from ketlearn.simulate.statevector.compile.program import ON_START
from ketlearn.simulate.statevector.compile.tape import record
from ketlearn.simulate.statevector.cuda.angles import DeviceTape, Gradients, added
from ketlearn.simulate.statevector.cuda.device import upload
from ketlearn.simulate.statevector.cuda.linear import Sparse
from ketlearn.simulate.statevector.cuda.whole import DeviceStateVector, Pull
from ketlearn.simulate.statevector.starts import Started


class DeviceStarted:
    """The registers of a `Started`. An entry is a feature, which may be complex, or comes from a tape."""

    def __init__(self, host: Started, device: torch.device) -> None:
        self.inner, self.depends = DeviceStateVector(host.inner, device), host.depends
        self.bits, self.state_bytes = self.inner.bits, self.inner.state_bytes
        self.sizes = [register.size for register in host.registers]
        self.entries = [register.entries for register in host.registers]

    @cached_property
    def tape(self) -> DeviceTape:
        angles = [entry for entries in self.entries for entry in entries if _feature(entry) < 0]
        tape = record(angles, [1.0] * len(angles))
        return DeviceTape(tape.nodes, tape.slots, tape.links, self.inner.device)

    @cached_property
    def _tables(self) -> tuple[list[Tensor], Sparse]:
        """Each register's places among the tape's slots and then the features; and the map back to those."""
        slots, n_slots, device = count(), len(self.tape.turned), self.inner.device
        places = [[next(slots) if k < 0 else n_slots + k for k in map(_feature, own)] for own in self.entries]
        flat = np.concatenate(places)
        back = Sparse(int(flat.max()) + 1, flat, np.arange(len(flat)), 1.0, device)
        return [upload(own, device) for own in places], back

    def cost(self, rows: int) -> float:
        return self.inner.cost(0) + self.inner.cost(rows)

    def row_bytes(self, backward: bool) -> int:
        copies = 16 * (6 + 6 * backward) << self.inner.rotations.start_bits
        return self.inner.row_bytes(backward) + self.tape.row_bytes + copies

    def explain(self) -> str:
        return f"{self.inner.explain()} It starts from each row's normalised amplitudes."

    def _starts(self, entries: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The product of the normalised registers, and its pullback to the entries.

        torch's autograd would share the caller's hooks for saved tensors, which checkpointing relies on.
        """
        places, back = self._tables
        product, steps = entries.new_ones((len(entries), 1)), []
        for size, own in zip(self.sizes, places, strict=True):
            values = entries[:, own]
            largest = values.abs().amax(1, keepdim=True)  # dividing by it keeps squares in range
            norm = torch.linalg.vector_norm(values := values / largest, dim=1, keepdim=True)
            unit = pad(values / norm, (0, size - len(own)))
            steps.append((product, unit, largest * norm, len(own)))
            product = (product[:, :, None] * unit[:, None, :]).flatten(1)

        def pull(costate: Tensor) -> Tensor:
            rest, found = (costate if entries.is_complex() else costate.real).to(entries.dtype), []
            for earlier, unit, length, n_entries in reversed(steps):
                both = rest.reshape(len(entries), earlier.shape[1], unit.shape[1])
                by_unit = (both * earlier.conj()[:, :, None]).sum(1)
                rest = (both * unit.conj()[:, None]).sum(2)
                along = (unit.conj() * by_unit).real.sum(1, keepdim=True)
                found.append(((by_unit - unit * along) / length)[:, :n_entries].T)
            stacked = torch.cat(found[::-1]).contiguous()
            by_entries = (back @ stacked.view(torch.float64)).view(entries.dtype).T
            return pad(by_entries, (0, entries.shape[1] - back.height))

        return product.to(self.inner.dtype), pull

    def vjp(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, Pull]:
        computed, values = self.tape.evaluate(inputs, weights)
        starts, pull_starts = self._starts(torch.cat([computed.to(inputs.dtype), inputs], 1))
        through, counts = ON_START if self.depends & wrt else 0, (computed.shape[1], inputs.shape[1])
        outputs, pull_inner = self.inner.vjp_from(starts, inputs, weights, wrt | through)

        def pull(cotangent: Tensor) -> Gradients:
            gradients, by_starts = pull_inner(cotangent)
            if not through:
                return gradients
            by_computed, by_features = pull_starts(by_starts).split(counts, 1)
            gradients = added(gradients, self.tape.pull(inputs, weights, values, by_computed.real.T, wrt))
            return added(gradients, (by_features if wrt & ON_INPUTS else None, None))

        return outputs, pull


def _feature(entry: Angle) -> int:
    return entry.index if isinstance(entry, Expression) and entry.op == INPUT else -1

"""Amplitude encoding on the device."""

from functools import cached_property, reduce
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import pad

from ketlearn.circuit.expressions import INPUT, ON_INPUTS, Angle, Expression
from ketlearn.engine.gpu.angles import DeviceTape, Gradients, added
from ketlearn.engine.gpu.autograd import differentiated
from ketlearn.engine.gpu.device import upload
from ketlearn.engine.gpu.statevector import DeviceStateVector, Pull
from ketlearn.engine.kernels.program import ON_START
from ketlearn.engine.starts import Started
from ketlearn.engine.tape import record


class DeviceStarted:
    """The registers of a `Started`. An entry is a feature, which may be complex, or comes from a tape."""

    def __init__(self, host: Started, device: torch.device) -> None:
        self.inner, self.depends = DeviceStateVector(host.inner, device), host.depends
        self.bits, self.state_bytes = self.inner.bits, self.inner.state_bytes
        self.entries = [(register.size, register.entries) for register in host.registers]

    @cached_property
    def tape(self) -> DeviceTape:
        tape = record(
            [(entry, 1.0) for _, entries in self.entries for entry in entries if _feature(entry) < 0]
        )
        return DeviceTape(tape.nodes, tape.slots, tape.links, self.inner.device)

    @cached_property
    def registers(self) -> list[tuple[int, Tensor]]:
        """Each one's size, and its entries' places among the tape's slots followed by the features."""
        slots, n_slots = count(), len(self.tape.turned)
        return [
            (
                size,
                upload(
                    [next(slots) if k < 0 else n_slots + k for k in map(_feature, entries)], self.inner.device
                ),
            )
            for size, entries in self.entries
        ]

    def cost(self, rows: int) -> float:
        return self.inner.cost(0) + self.inner.cost(rows)

    def row_bytes(self, backward: bool) -> int:
        copies = 16 * (6 + 6 * backward) << self.inner.rotations.start_bits
        return self.inner.row_bytes(backward) + self.tape.row_bytes + copies

    def explain(self) -> str:
        return f"{self.inner.explain()} It starts from each row's normalised amplitudes."

    def _starts(self, computed: Tensor, inputs: Tensor) -> Tensor:
        entries, states = torch.cat([computed.to(inputs.dtype), inputs], 1), []
        for size, places in self.registers:
            values = entries[:, places]
            values = values / values.detach().abs().amax(1, keepdim=True)  # so that squares stay in range
            values = values / torch.linalg.vector_norm(values, dim=1, keepdim=True)
            states.append(pad(values, (0, size - len(places))))
        product = reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).flatten(1), states)
        return product.to(torch.complex128).to(self.inner.dtype)

    def vjp(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, Pull]:
        computed, values = self.tape.evaluate(inputs, weights)
        through = ON_START if self.depends & wrt else 0
        outputs, pull_inner = self.inner.vjp_from(
            self._starts(computed, inputs), inputs, weights, wrt | through
        )

        def pull(cotangent: Tensor) -> Gradients:
            gradients, by_starts = pull_inner(cotangent)
            if not through:
                return gradients
            by_computed, by_features = differentiated(self._starts, (computed, inputs), by_starts)
            gradients = added(gradients, self.tape.pull(inputs, weights, values, by_computed.T, wrt))
            return added(gradients, (by_features if wrt & ON_INPUTS else None, None))

        return outputs, pull


def _feature(entry: Angle) -> int:
    return entry.index if isinstance(entry, Expression) and entry.op == INPUT else -1

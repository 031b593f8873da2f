"""The one question that everything asks of a simulator."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ketlearn.circuit.checks import MOST_QUBITS, at_most
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable, Projector
from ketlearn.circuit.operations import CHANNEL
from ketlearn.circuit.readouts import Overlap, Probs, Resolved, State, Wish, Wished
from ketlearn.errors import LimitError
from ketlearn.simulate.deferral import Deferral
from ketlearn.simulate.noisy import Noisy, Placed
from ketlearn.simulate.structure import Body, visible


@dataclass(frozen=True, eq=False)
class Request:
    """A circuit, what to read from it, and how. `channels` and `misreads` are as in `Noisy`, or None if ideal."""

    circuit: Circuit
    readout: Resolved
    precision: str = "double"
    device: str = "cpu"
    channels: Mapping[int, Sequence[Placed]] | None = None
    misreads: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    tolerance: float | None = None  # the absolute error that each output may have; without one, none
    seed: int | None = None  # for a method that samples, and may keep no stream of its own
    draws: bool = False  # whether `Probs` is wanted only through `Runner.draw`

    def about(self, circuit: Circuit, readout: Resolved) -> Request:
        """Another question, with the same settings and noise."""
        settings = self.precision, self.device, self.channels, self.misreads, self.tolerance, self.seed
        return Request(circuit, readout, *settings, self.draws)

    def tightened(self, factor: float) -> Request:
        return replace(self, tolerance=self.tolerance and self.tolerance * factor)

    def __reduce__(self) -> tuple[type[Request], tuple[object, ...]]:
        return Request, (
            self.circuit,
            self.readout,
            self.precision,
            self.device,
            self.channels,
            self.misreads,
            self.tolerance,
            self.seed,
            self.draws,
        )

    @cached_property
    def key(self) -> Hashable:
        """Equal for requests that one plan can serve, whichever objects they are made of."""
        placed = [(count, each) for count, channels in (self.channels or {}).items() for each in channels]
        distinct = {id(each.transfer): each.transfer for _, each in placed}
        contents = {name: transfer.tobytes() for name, transfer in distinct.items()}
        noise = tuple((count, each.qubits, contents[id(each.transfer)]) for count, each in placed)
        settings = self.precision, self.device, self.wish, self.channels is None, *self.misreads.items()
        return self.circuit.key(), self.readout, settings, noise, self.tolerance, self.seed, self.draws

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.precision == "single" else np.float64)

    @property
    def columns(self) -> int:
        if isinstance(self.readout, Probs):
            return 1 << len(self.readout.qubits or ())
        return len(self.readout) if isinstance(self.readout, tuple) else 1 << self.circuit.n_qubits

    @property
    def wish(self) -> Wish:
        return self.readout.wish if isinstance(self.readout, Overlap | Wished) else Wish()

    @property
    def noisy(self) -> Noisy:
        return Noisy(self.circuit, self.channels or {}, self.misreads)

    @property
    def deferred(self) -> Request:
        """The same question about a circuit of gates alone, where there is no noise. Raises `LimitError` if none."""
        return self._deferred or self

    @cached_property
    def _deferred(self) -> Request | None:
        if not self.circuit.is_dynamic:
            return None
        if isinstance(self.readout, State):
            raise LimitError("A circuit with measurements, resets or channels has no one state vector.")
        for op in self.circuit.operations:
            if op.name == CHANNEL:
                raise LimitError(
                    f"It does not cover channels, such as {op.word} on qubits {list(op.qubits)}."
                )
        deferral = Deferral(self.circuit, self.readout)
        at_most(
            deferral.circuit.n_qubits, MOST_QUBITS, "qubits, with those that its measurements and resets add,"
        )
        return self.about(deferral.circuit, deferral.readout)

    @cached_property
    def everything(self) -> Body:
        return Body.of(self.circuit)

    @cached_property
    def body(self) -> Body:
        """The steps that the readout can see, where there is no noise."""
        return visible(self.everything, self.readout)

    def observables(self, most_qubits: int) -> tuple[Observable, ...]:
        """The readout as observables, or none. Probabilities of a few of many qubits become projectors."""
        if not isinstance(self.readout, Probs):
            return self.readout if isinstance(self.readout, tuple) else ()
        qubits = self.readout.qubits or ()
        if len(qubits) > min(most_qubits, self.body.qubits().bit_count() // 2):
            return ()
        return tuple(Projector(bits, qubits) for bits in np.ndindex((2,) * len(qubits)))

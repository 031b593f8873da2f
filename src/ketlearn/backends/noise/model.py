"""Which noise follows which gate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ketlearn import schema
from ketlearn.backends.noise.rules import Rule, Wiring, gate_name
from ketlearn.circuit.channels import Channel, probability
from ketlearn.circuit.checks import MOST_QUBITS, qubit_tuple
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import AMPLITUDES, DENSE, MEASURE, PAULI_ROT, RESET
from ketlearn.circuit.readouts import QUBITS
from ketlearn.errors import KetlearnError
from ketlearn.extras import require_extra
from ketlearn.simulate.noisy import Measured, Noisy, Placed


@dataclass(frozen=True, repr=False)
class NoiseModel:
    """The noise of a device: channels after gates, and errors in reading qubits. Give it to `Simulator(noise=...)`.

    Start from `NoiseModel()`, which has no noise, or from `NoiseModel.from_qiskit(device)`. Each method returns
    a new model, so calls can be chained. The methods fill in the parameters for you.

    Parameters
    ----------
    rules : tuple, default=()
        The channels, and the gates that they follow. `after` adds one.
    misreads : tuple, default=()
        The readout errors. `with_readout_error` adds one.
    wiring : Wiring, default=None
        A device's own gates and links. `from_qiskit` sets it.

    Examples
    --------
    >>> noise = kl.NoiseModel().after(kl.Channel.depolarizing(0.2, 2), "cnot").with_readout_error(0.05)
    >>> f = kl.compile(kl.Circuit(2).cnot(0, 1), kl.Z(1), kl.Simulator(noise=noise))
    >>> f().round(6)  # 0.8 from the gate, times 0.9 from the reading
    array([0.72])
    """

    rules: tuple[Rule, ...] = ()
    misreads: tuple[tuple[float, float, tuple[int, ...] | None], ...] = ()
    wiring: Wiring | None = None

    def after(self, channel: Channel, gates: Any = None, qubits: Any = None) -> NoiseModel:
        """Add a channel after some gates.

        Channels act in the order in which they were added. One follows a gate within `when` only in the runs
        where that gate acts.

        Parameters
        ----------
        channel : Channel
            The noise. A one-qubit channel acts on each qubit of the gate. A wider one follows only the gates of
            its own width, with controls as its first qubits.
        gates : str or list of str, default=None
            The names of the gates, such as "cnot". By default all of them, but for "measure" and "reset", which
            must be named.
        qubits : sequence of int, default=None
            The qubits that get this noise. A wider channel needs its whole gate to lie within them. By default,
            all of them.

        Returns
        -------
        NoiseModel
            A new model. This one is unchanged.
        """
        if not isinstance(channel, Channel):
            raise KetlearnError(f"Expected a Channel, such as Channel.depolarizing(0.01), not {channel!r}.")
        names = None if gates is None else tuple(gates) if isinstance(gates, (list, tuple, set)) else (gates,)
        for name in names or ():
            self._check_gate(name, channel.n_qubits)
        places = None if qubits is None else qubit_tuple(qubits, "after")
        if places is not None and len(places) < channel.n_qubits:
            raise KetlearnError(f"A channel on {channel.n_qubits} qubits cannot act within {list(places)}.")
        return replace(self, rules=(*self.rules, Rule(channel, names, places)))

    def with_readout_error(self, p01: float, p10: float | None = None, qubits: Any = None) -> NoiseModel:
        """Add errors in reading qubits, at the end of a circuit and at each measurement within it.

        Parameters
        ----------
        p01 : float
            The chance of reading 1 for a 0.
        p10 : float, default=None
            The chance of reading 0 for a 1. By default, the same as `p01`.
        qubits : sequence of int, default=None
            The qubits that have these errors, in place of any set earlier. By default, all of them.

        Returns
        -------
        NoiseModel
            A new model. This one is unchanged.
        """
        chances = probability(p01, "p01"), probability(p01 if p10 is None else p10, "p10")
        places = None if qubits is None else qubit_tuple(qubits, "with_readout_error")
        return replace(self, misreads=(*self.misreads, (*chances, places)))

    @classmethod
    def from_qiskit(cls, backend: Any, qubits: Any = None) -> NoiseModel:
        """Make the noise of a device from its calibration: gate errors, relaxation and readout errors.

        Under this model a circuit is first translated to the device's gates and routed among its qubits,
        without optimisation.

        Parameters
        ----------
        backend : qiskit BackendV2
            The device, real or fake.
        qubits : sequence of int, default=None
            A circuit's qubit k starts on the device's `qubits[k]`. By default, where `QiskitBackend` would put
            it.

        Returns
        -------
        NoiseModel
            The device's noise.
        """
        require_extra("qiskit", "A device's calibration")
        from ketlearn.backends.noise.calibration import calibrated

        whole = NoiseModel(*calibrated(backend))
        return whole if qubits is None else whole.on(qubit_tuple(qubits, "qubits", backend.num_qubits))

    def attach(self, circuit: Circuit, readout: Measured) -> tuple[Noisy, Measured]:
        """The circuit with each channel in its place, and the readout wherever routing leaves its qubits."""
        names = [op.name for op in circuit.operations]
        if self.wiring is not None:
            require_extra("qiskit", "A device's noise model")
            from ketlearn.backends.noise.native import best_qubits, routed

            if self.wiring.errors:
                return self.on(best_qubits(circuit, readout, self.wiring)).attach(circuit, readout)
            circuit, names, readout = routed(circuit, readout, self.wiring)

        @cache
        def following(name: str, qubits: tuple[int, ...]) -> list[Placed]:
            found = ((rule, targets) for rule in self.rules for targets in rule.targets(name, qubits))
            return [Placed(targets, np.array(rule.channel.transfer)) for rule, targets in found]

        operations = enumerate(zip(names, circuit.operations, strict=True), 1)
        channels = {count: following(name, op.controls + op.qubits) for count, (name, op) in operations}
        misreads: dict[int, tuple[float, float]] = {}
        for p01, p10, qubits in self.misreads:
            misreads |= dict.fromkeys(range(circuit.n_qubits) if qubits is None else qubits, (p01, p10))
        return Noisy(circuit, channels, misreads), readout

    def on(self, qubits: Sequence[int]) -> NoiseModel:
        """For a model of a whole device: the model of these of its qubits, numbered from 0."""
        wiring = self.wiring
        assert wiring is not None
        place = {physical: k for k, physical in enumerate(qubits)}

        def within(*places: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
            return tuple(tuple(place[q] for q in each) for each in places if place.keys() >= set(each))

        rules: list[Rule] = []
        for rule in self.rules:
            rules += (
                [rule._replace(qubits=own) for own in within(rule.qubits or ())] if rule.exact else [rule]
            )
        gates = tuple((name, within(*places)) for name, places in wiring.gates)
        misreads = ((*wiring.misreads[q], (k,)) for q, k in place.items() if any(wiring.misreads[q]))
        part = wiring._replace(n_qubits=len(place), gates=gates, errors=(), misreads=())
        return NoiseModel(tuple(rules), (*misreads, *self.misreads), part)

    def _check_gate(self, name: Any, width: int) -> None:
        known = [*GATES, PAULI_ROT, *DENSE, AMPLITUDES, MEASURE, RESET]
        if self.wiring is not None:
            known = list(
                dict.fromkeys([*(gate_name(native) for native, _ in self.wiring.gates), MEASURE, RESET])
            )
        if name not in known:
            raise KetlearnError(f"There is no gate named {name!r}; the gates are {', '.join(known)}.")
        own = GATES[name].n_qubits if name in GATES else 1 if name in (MEASURE, RESET) else width
        if width not in (1, own):
            raise KetlearnError(f"A channel on {width} qubits cannot follow {name}, which acts on {own}.")

    def __deepcopy__(self, memo: dict[int, Any]) -> NoiseModel:
        """It never changes, and a large device's has a thousand channels."""
        return self

    def __repr__(self) -> str:
        device = f" of {self.wiring.name}" if self.wiring else ""
        names = [rule.channel.name for rule in self.rules]
        channels = ", ".join(names) if 0 < len(names) <= 3 else f"{len(names)} channels"
        misreads = self.misreads or (self.wiring and any(map(any, self.wiring.misreads)))
        return f"<NoiseModel{device}: {channels}{', readout error' * bool(misreads)}>"


def _tuple_of(*kinds: schema.Kind) -> schema.Kind:
    return schema.each(kinds[0] if len(kinds) == 1 else schema.row(*kinds, container=tuple), container=tuple)


def _stored_wiring(**settings: Any) -> Wiring:
    wiring = Wiring(**settings)
    places = [qubits for _, each in wiring.gates for qubits in each]
    for qubits in places + [qubits for _, qubits, _ in wiring.errors]:
        qubit_tuple(qubits, "A device's gate", wiring.n_qubits)
    schema.expect(
        not wiring.errors or len(wiring.misreads) == wiring.n_qubits, "each qubit needs its misreads"
    )
    return wiring


_CHANCE = schema.real(0, 1)
schema.declare(
    Rule,
    settings={
        "channel": schema.instance(Channel),
        "gates": schema.NONE | _tuple_of(schema.TEXT),
        "qubits": schema.NONE | QUBITS,
        "exact": schema.FLAG,
    },
)
schema.declare(
    Wiring,
    settings={
        "name": schema.TEXT,
        "n_qubits": schema.whole(1, MOST_QUBITS),
        "gates": _tuple_of(schema.TEXT, _tuple_of(QUBITS)),
        "errors": _tuple_of(schema.TEXT, QUBITS, _CHANCE),
        "misreads": _tuple_of(_CHANCE, _CHANCE),
        "date": schema.TEXT,
        "seconds": _tuple_of(schema.TEXT, schema.real(0)),
    },
    build=_stored_wiring,
)
schema.declare(
    NoiseModel,
    settings={
        "rules": _tuple_of(schema.instance(Rule)),
        "misreads": _tuple_of(_CHANCE, _CHANCE, schema.NONE | QUBITS),
        "wiring": schema.NONE | schema.instance(Wiring),
    },
)

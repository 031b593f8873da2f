"""What the estimators that take `hardware=` share: their place on the device, and where their circuits run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sklearn.base import clone

from ketlearn import schema
from ketlearn.backends.function import own_readout
from ketlearn.backends.hardware.chip import Chip, Link, Pair, calibration_of, is_device
from ketlearn.backends.noise.model import NoiseModel
from ketlearn.backends.protocol import Backend, settings_of
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import QUBITS, Probs, Readout, resolve
from ketlearn.estimators.base import Model
from ketlearn.extras import require_extra

SHOTS = 1024  # what a model is trained for, unless its back end has a number of its own


@dataclass(frozen=True)
class Placement:
    """Where on a device a model lives, and the calibration that it was trained under.

    Attributes
    ----------
    device : str
        The device's name.
    date : str
        When it was calibrated, in ISO 8601; empty if the device does not say.
    qubits : tuple of int
        The circuit's qubit k starts on the device's `qubits[k]`. Any further ones help to route it.
    links : tuple of pairs
        The device's links that the circuit may use, each in the direction of the device's own gate.
    noise : NoiseModel
        The noise of those qubits, numbered as in the circuit.
    shots : int
        The shots a row that the model was trained for.
    """

    device: str
    date: str
    qubits: tuple[int, ...]
    links: tuple[Pair, ...]
    noise: NoiseModel = field(repr=False)
    shots: int

    @classmethod
    def on(cls, chip: Chip, qubits: Sequence[int], links: Sequence[Link], shots: int = SHOTS) -> Placement:
        """On these qubits and links, such as `chip.pick` gives."""
        pairs = tuple(link.qubits for link in links)
        return cls(chip.name, chip.wiring.date, tuple(qubits), pairs, chip.noise.on(qubits), shots)

    @classmethod
    def of(cls, circuit: Circuit, readout: Readout, chip: Chip, shots: int = SHOTS) -> Placement:
        """For any circuit: where the transpiler would put it, with the qubits that its routing needs."""
        require_extra("qiskit", "hardware=")
        from ketlearn.backends.noise.native import best_qubits

        resolved, _ = resolve(own_readout(readout), circuit)
        read = resolved if isinstance(resolved, tuple | Probs) else Probs.on(range(circuit.n_qubits))
        qubits = best_qubits(circuit, read, chip.wiring)
        return cls.on(chip, qubits, chip.links_among(qubits), shots)

    def renewed(self, chip: Chip, shots: int) -> Placement | None:
        """The same qubits under this calibration, if it is of the same device and they still work."""
        links = [chip.links[pair] for pair in map(frozenset, self.links) if pair in chip.links]
        works = len(links) == len(self.links) and chip.qubit_errors.keys() >= set(self.qubits)
        if chip.name != self.device or not works:
            return None
        return self if (new := self.on(chip, self.qubits, links, shots)) == self else new

    @property
    def pairs(self) -> list[Pair]:
        """The links in the circuit's numbering. A CZ on one of them is one two-qubit gate of the device."""
        place = {physical: k for k, physical in enumerate(self.qubits)}
        return [(place[a], place[b]) for a, b in self.links]

    def backend_for(self, backend: Backend | None) -> Backend:
        """What runs the model's circuits, given its `backend=`."""
        if backend is None:
            return Simulator(noise=self.noise)
        return settings_of(backend).on_qubits(self.device, self.qubits) or backend


class HardwareModel(Model):
    """A model with the parameters `hardware` and `n_qubits`. Its fit sets `hardware_`, to None without a device.

    A clone, a pickle or a file holds the device's calibration in place of the device. For the file, the last
    class's declaration needs `parts=stored_hardware`.
    """

    hardware: Any
    n_qubits: int | None
    hardware_: Placement | None

    def _check_settings(self) -> None:
        if self.n_qubits is not None:
            whole_number(self.n_qubits, "n_qubits", 1)
        if not (self.hardware is None or isinstance(self.hardware, str) or is_device(self.hardware)):
            calibration_of(self.hardware)  # which refuses all but a whole device's

    def _chip(self) -> Chip | None:
        """The device as it was calibrated when the last fit began. That is slow to read."""
        if self.hardware is None:
            return None
        return self._derived.kept("chip", [self.hardware], lambda: Chip.of(self.hardware))

    def _shots(self) -> int:
        return settings_of(self.backend).shots or SHOTS

    def _runs_on(self, training: bool = False) -> Backend | None:
        """A model with a place on a device trains here, under its noise: only predictions go to `backend`."""
        if (placement := vars(self).get("hardware_")) is None:
            return self.backend
        given = None if training else self.backend
        return self._derived.kept(
            ("backend", given is None), [placement, given], lambda: placement.backend_for(given)
        )

    def __sklearn_clone__(self) -> Self:
        if not is_device(self.hardware):
            return super().__sklearn_clone__()
        plain = object.__new__(type(self))
        plain.__dict__.update(vars(self), **stored_hardware(self))
        return clone(plain)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | stored_hardware(self)


def stored_hardware(model: HardwareModel) -> dict[str, Any]:
    if not is_device(model.hardware):
        return {"hardware": model.hardware}
    chip = model._chip() if model._derived.holds("chip", [model.hardware]) else None
    return {"hardware": calibration_of(model.hardware) if chip is None else chip.noise}


def _stored_placement(**settings: Any) -> Placement:
    placement = Placement(**settings)
    qubits, wiring = set(placement.qubits), placement.noise.wiring
    schema.expect(all(qubits >= set(link) for link in placement.links), "links must join its qubits")
    fits = (
        wiring is not None and not wiring.errors and wiring.n_qubits == len(placement.qubits) == len(qubits)
    )
    schema.expect(fits, "noise must be that of its qubits")
    return placement


schema.declare(
    Placement,
    settings={
        "device": schema.TEXT,
        "date": schema.TEXT,
        "qubits": QUBITS,
        "links": schema.each(QUBITS.that("two of them", lambda link: len(link) == 2), container=tuple),
        "noise": schema.instance(NoiseModel),
        "shots": schema.COUNT,
    },
    build=_stored_placement,
)
schema.declare(
    HardwareModel,
    settings={
        "hardware": schema.NONE | schema.TEXT | schema.instance(NoiseModel),
        "n_qubits": schema.NUMBER_FOR_FIT,
    },
    learned={"placement": schema.instance(Placement).none_if_absent.at("hardware_")},
)

"""A circuit just as `QiskitBackend` would send it, found from the calibration alone, with its noise in place."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ketlearn.backends.hardware.chip import Chip
from ketlearn.backends.hardware.placement import measuring, read_and_turned
from ketlearn.backends.noise.model import NoiseModel
from ketlearn.backends.noise.native import NativeReader, as_sent, moved
from ketlearn.backends.noise.rules import Wiring, gate_name
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.operations import MEASURE, Operation
from ketlearn.formats.qiskit.writer import classical_wires
from ketlearn.simulate.noisy import Measured, Placed
from ketlearn.simulate.request import Request


class Native:
    """The transpiled form of a circuit from `split_angles`, whose inputs are complex if it has `phases`.

    Its weights are those of `measuring`.
    A noise model alone would route without optimising, and so charge a deep circuit for gates that are never sent.
    """

    def __init__(
        self, turns: Circuit, readout: Measured, phases: bool, chip: Chip, layout: Sequence[int] | None
    ) -> None:
        noise, wiring = chip.noise, chip.wiring
        circuit = measuring(turns, *read_and_turned(readout), phases)
        starts, self.swaps = layout and list(layout[: circuit.n_qubits]), 0
        native, self.qubits = as_sent(circuit, wiring, initial_layout=starts, callback=self._count_swaps)
        self.depth = native.depth()

        own = Circuit(len(self.qubits))
        angles = own.weights(circuit.n_weights)
        symbols = {parameter: angles[parameter.index] for parameter in native.parameters}
        reader = NativeReader(symbols, [], wiring.name, native.num_clbits)
        place = {physical: k for k, physical in enumerate(self.qubits)}
        reader.add(
            native, [place.get(q, -1) for q in range(native.num_qubits)], range(native.num_clbits), None
        )
        steps = list(zip(reader.names, reader.operations, strict=True))
        self.pairs = [[self.qubits[q] for q in op.qubits] for _, op in steps if len(op.qubits) > 1]
        self.seconds = _longest_path(steps, wiring)

        # Without feedback, a measurement is the last thing on its qubit, which can be read in its place.
        last = {} if turns.is_dynamic else {op.bit: op.qubits[0] for name, op in steps if name == MEASURE}
        bits = (bit.bit for bit in reader.memory.bits)
        self._ends = {
            wire: last.get(bit, bit) for wire, bit in zip(classical_wires(circuit), bits, strict=True)
        }
        steps = [(name, op) for name, op in steps if not (name == MEASURE and op.bit in last)]
        own.operations = [op for _, op in steps]
        own.n_bits = sum(name == MEASURE for name, _ in steps)
        self._request = _noisy(Request(own, ()), steps, noise.on(self.qubits))

    def request(self, readout: Measured) -> Request:
        """For a readout of Z alone, on the wires of the circuit as it was given."""
        return self._request.about(self._request.circuit, moved(readout, self._ends))

    def _count_swaps(self, pass_: Any, dag: Any, **_: Any) -> None:
        """After routing, and before they become the device's gates."""
        if pass_.name().startswith("Sabre"):
            self.swaps = dag.count_ops().get("swap", 0)


def _noisy(request: Request, steps: Sequence[tuple[str, Operation]], noise: NoiseModel) -> Request:
    @cache
    def following(name: str, qubits: tuple[int, ...]) -> list[Placed]:
        found = ((rule, targets) for rule in noise.rules for targets in rule.targets(name, qubits))
        return [Placed(targets, np.array(rule.channel.transfer)) for rule, targets in found]

    channels = {count: following(name, op.qubits) for count, (name, op) in enumerate(steps, 1)}
    misreads = replace(noise, rules=(), wiring=None).attach(request.circuit, ())[0].misreads
    return replace(request, channels=channels, misreads=misreads)


def _longest_path(steps: Iterable[tuple[str, Operation]], wiring: Wiring) -> float:
    """The seconds from the first gate to the last reading, with every branch taken."""
    lengths = {gate_name(name): seconds for name, seconds in wiring.seconds}
    clocks = defaultdict[int, float](float)
    for name, op in steps:
        clocks |= dict.fromkeys(op.wires, max(clocks[wire] for wire in op.wires) + lengths.get(name, 0.0))
    return max(clocks.values(), default=0.0)

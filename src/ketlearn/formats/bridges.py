"""The readers that need another library. Each imports it when called, so `help(ketlearn)` needs none."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Readout
from ketlearn.formats.parameters import InputNames


def from_qiskit(qc: Any, inputs: Any = None, weights: Any = None) -> Circuit:
    """Read a Qiskit `QuantumCircuit`, with its parameters, their expressions and its global phase.

    `inputs` and `weights` list parameters, vectors or their names, in order. By default the inputs are
    those called `inputs` or `x`, with `x[k]` as feature k, and the weights are the rest in the order of
    `qc.parameters`. That is refused where first use disagrees, unless they all belong to one vector.
    """
    from ketlearn.formats import qiskit

    return qiskit.from_qiskit(qc, inputs, weights)


def from_pennylane(
    source: Any,
    shapes: Mapping[str, Any] | None = None,
    inputs: InputNames = None,
    wires: int | Iterable[Hashable] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Circuit:
    """Read a QNode, a quantum function or a tape.

    `shapes` gives the shape of each argument that stays symbolic, as in `{"x": 4, "w": (2, 4, 3)}`, and
    `fixed` the value of any other. Those named by `inputs` (by default `inputs` or `x`) are the features;
    the rest are weights, in the order of the signature. `wires` lists the wire of each qubit: by default
    the device's wires, or else wire q as qubit q, or other labels in order of first use.
    """
    from ketlearn.formats import pennylane

    return pennylane.from_pennylane(source, shapes, inputs, wires, fixed)


def readout_from_pennylane(measured: Any, wires: Sequence[Hashable] | None = None) -> Readout:
    """The readout for a PennyLane observable, `expval`, `probs` or `state`, or for a list of expectations.

    `wires` lists the wire of each qubit, as for `from_pennylane`; by default wire q is qubit q.
    """
    from ketlearn.formats import pennylane

    return pennylane.readout_from_pennylane(measured, wires)

"""Which of a program's measurements are steps of its circuit, and which only say what to read at the end."""

from collections.abc import Sequence

from ketlearn.circuit import checks
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT, MOST_BITS, Condition
from ketlearn.circuit.operations import MEASURE, Operation


def with_results(circuit: Circuit, operations: Sequence[Operation], results: Sequence[int]) -> Circuit:
    """A copy with these operations, whose `measured` lists the bits of `results`.

    A qubit stands for its measurement if nothing comes to depend on it. The other bits are numbered afresh.
    """
    needed: set[int] = set()
    kept, places = [], dict(zip(results, results, strict=True))
    for op in reversed(operations):
        if op.bit in places and op.condition is None and needed.isdisjoint(op.wires):
            places[op.bit] = op.qubits[0]
        else:
            kept.append(op)
        needed.update(op.wires)
    kept.reverse()
    wires = {op.bit: FIRST_BIT + k for k, op in enumerate(op for op in kept if op.name == MEASURE)}
    checks.at_most(len(wires), MOST_BITS, "measurements")

    def renumbered(op: Operation) -> Operation:
        if op.condition is not None:
            cases = tuple(tuple((wires[wire], value) for wire, value in case) for case in op.condition.cases)
            op = op._replace(condition=Condition(cases))
        return op if op.bit is None else op._replace(bit=wires[op.bit])

    circuit = circuit.copy(map(renumbered, kept))
    circuit.n_bits, circuit.measured = len(wires), [wires.get(wire, wire) for wire in places.values()]
    return circuit

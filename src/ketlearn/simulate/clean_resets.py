"""Resets of qubits that are sure to be |0> already, as a spare qubit is once it has been uncomputed."""

from collections import defaultdict
from functools import reduce
from itertools import count

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import ALWAYS, NEVER, Condition, bit_on
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import DIAGONAL, MEASURE, RESET, Operation
from ketlearn.circuit.steps import Turn

MOST_TERMS = 256


def without_clean_resets(circuit: Circuit) -> Circuit:
    """The same circuit where there is no noise. Each qubit's value is followed as a polynomial in unknown bits."""
    values: defaultdict[int, Condition] = defaultdict(lambda: NEVER)
    unknowns, kept = map(bit_on, count()), []

    def product(a: Condition, b: Condition) -> Condition:
        return a & b if len(a.cases) * len(b.cases) <= MOST_TERMS else next(unknowns)

    for op in circuit.operations:
        if op.name == RESET and not values[op.qubits[0]].cases:
            continue
        kept.append(op)
        if op.condition is None and op.name == RESET:
            values[op.qubits[0]] = NEVER
        elif op.condition is None and op.name in GATES and "x" in (op.name, GATES[op.name].base):
            *controls, target = op.controls + op.qubits
            value = values[target] ^ reduce(product, (values[q] for q in controls), ALWAYS)
            values[target] = value if len(value.cases) <= MOST_TERMS else next(unknowns)
        elif not _keeps_values(op):
            values.update((q, next(unknowns)) for q in op.qubits)
    return circuit.copy(kept)


def _keeps_values(op: Operation) -> bool:
    if op.name not in GATES:
        return op.name in (MEASURE, DIAGONAL)
    return all(isinstance(step, Turn) and not step.x for step in op._replace(controls=()).steps())

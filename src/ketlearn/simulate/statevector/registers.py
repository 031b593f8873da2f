"""Two registers that run apart until a gate joins them, as in a swap test.

One growing state would run the later register's gates on the product with the earlier one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ketlearn.circuit.steps import Step, Turn, members, support
from ketlearn.simulate.statevector.compile.program import PRODUCT
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Reader
from ketlearn.simulate.statevector.compile.rotations import DIAGONAL_SHARE
from ketlearn.simulate.statevector.linked import Link, Linked
from ketlearn.simulate.statevector.whole import StateVector
from ketlearn.simulate.structure import union


class Registers(Linked):
    """`masks` are the qubits of the two. Each takes the steps that it can before they meet."""

    name = "two registers and their product"
    idea = "Two groups of qubits are simulated apart until a gate joins them."

    def __init__(self, steps: Sequence[Step], masks: Sequence[int], reader: Reader, dtype: Any) -> None:
        own, rest, met = (list[Step](), list[Step]()), [], 0
        for step in steps:
            qubits = support(step)
            if homes := [taken for taken, mask in zip(own, masks, strict=True) if not qubits & (met | ~mask)]:
                homes[0].append(step)
            else:
                rest.append(step)
                met |= qubits
        first, second = orders = [members(mask) for mask in masks]
        parts = [
            StateVector(taken, Amplitudes(order), dtype) for taken, order in zip(own, orders, strict=True)
        ]
        link = Link([0, 1], PRODUCT, len(first) + len(second), len(second))
        super().__init__([*parts, StateVector(rest, reader, dtype, [*first, *second])], {2: link})


class _Group(NamedTuple):
    qubits: int
    work: float  # as in `Rotations`, where the turns of a lone qubit are free


def best_registers(steps: Sequence[Step]) -> tuple[float, tuple[int, ...]]:
    """Of the groups of qubits that a step joins, the two that spare most work by running apart, and that work."""
    groups, best = list[_Group](), (0.0, tuple[int, ...]())
    every = union(supports := [*map(support, steps)])
    for step, qubits in zip(steps, supports, strict=True):
        met = [group for group in groups if group.qubits & qubits]
        if len(met) > 1:
            spared = met[1].work * (2.0 ** met[0].qubits.bit_count() - 1)
            best = max(best, (spared, (met[0].qubits, met[1].qubits)))
        if (qubits := qubits | union(group.qubits for group in met)) == every:
            break
        work, size = sum(group.work for group in met), qubits.bit_count()
        if isinstance(step, Turn) and size > 1:
            work += (1.0 if step.x else DIAGONAL_SHARE) * 2.0**size
        place = groups.index(met[0]) if met else len(groups)  # they stay in the order in which they began
        groups[place:] = [_Group(qubits, work), *(group for group in groups[place:] if group not in met)]
    return best

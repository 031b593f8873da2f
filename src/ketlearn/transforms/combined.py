"""A `Combination`, from the plain readouts that every back end takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.dense import MOST_STRING_QUBITS, Dense, check_string_width
from ketlearn.circuit.observables import Observable, Projector
from ketlearn.circuit.operations import AMPLITUDES
from ketlearn.circuit.readouts import Combination, DensityMatrix, Probs, State, columns_of, expressions_of
from ketlearn.circuit.terms import Term
from ketlearn.runtime.memory import require
from ketlearn.simulate import planner
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Runner
from ketlearn.transforms.reduced import Mapped, as_complex, density_matrix, expectations
from ketlearn.transforms.summed import Summed
from ketlearn.transforms.weighted import Weighted, separated

MOST_TARGET_QUBITS = 20  # of a circuit that is turned into its vector, where it could be undone instead


def combined(circuit: Circuit, readout: Combination, plan: Plan, exact: bool) -> Runner:
    """`exact` says that `plan` adds no noise and draws no shots, so that it may be asked about other circuits."""
    require(8 * readout.columns, f"One row of this readout on {circuit.n_qubits} qubits")
    if expressions_of(readout):
        constant, coefficients, counts = separated(readout)
        return Weighted(combined(circuit, constant, plan, exact), coefficients, counts)
    sources: list[tuple[Runner, Sequence[int]]] = []
    strings: dict[int, list[Term]] = defaultdict(list)  # by their column
    blocks: dict[tuple[int, ...], list[tuple[int, Dense]]] = defaultdict(list)  # by their qubits
    end = 0
    for part in readout.parts:
        places = range(end, end := end + columns_of(part))
        if isinstance(part, Probs):
            sources.append((of_probs := plan(Request(circuit, part)), places))
            if of_probs.draws:
                of_probs.afford(1)  # which refuses
        elif isinstance(part, DensityMatrix):
            sources.append((density_matrix(circuit, part.qubits or (), plan, exact), places))
        else:
            if part.strings or not part.blocks:
                strings[places[0]] += part.strings
            for block in part.blocks:
                if exact and (undone := _undoing(circuit, block)):
                    sources.append((plan(undone), places))
                else:
                    blocks[block.qubits].append((places[0], with_vector(block, exact)))
    for group in blocks.values():
        if exact and (runner := expectations(circuit, [block for _, block in group], plan)):
            sources.append((runner, [column for column, _ in group]))
        else:
            for column, block in group:
                strings[column] += block.paulis()
    if strings:
        observables = tuple(Observable(tuple(terms)) for terms in strings.values())
        sources.append((plan(Request(circuit, observables)), list(strings)))
    runner, first_places = sources[0]
    if len(sources) > 1 or first_places not in (range(end), [*range(len(readout.parts))]):
        runner = Summed([each for each, _ in sources], [each for _, each in sources], end)
    return Mapped(runner, as_complex, circuit) if readout.is_complex else runner


def _undoing(circuit: Circuit, block: Dense) -> Request | None:
    """The fidelity to a wide circuit's state is the chance of all zeros after its inverse."""
    target, most = block.entries, MOST_STRING_QUBITS if circuit.is_dynamic else MOST_TARGET_QUBITS
    if isinstance(target, np.ndarray) or target.n_qubits <= most:
        return None
    if any(op.name == AMPLITUDES for op in target.operations):
        return None
    zeros = block.coefficient * Projector([0] * target.n_qubits, block.qubits)
    return Request(circuit.copy().append(target.inverse(), block.qubits), (zeros,))


def with_vector(block: Dense, exact: bool) -> Dense:
    if isinstance(block.entries, np.ndarray):
        return block
    if not exact:
        check_string_width(block.name, len(block.qubits))
    require(32 << len(block.qubits), f"The state of a Fidelity on {len(block.qubits)} qubits")
    state = planner.plan(Request(block.entries, State())).forward(np.empty((1, 0)), np.empty(0))
    return block._replace(entries=state[0])

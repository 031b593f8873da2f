"""An order for the gates in which the readout, going backwards, is done with one qubit after another.

Layer by layer, its strings would spread over the whole light cone before any qubit reached its first state.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np

from ketlearn.circuit.steps import Flip, Turn, members
from ketlearn.simulate.noisy import qubits_of
from ketlearn.simulate.paulis.start import Plain

ANY, X, Z = range(3)  # a letter is x + 2 z. Two events commute on a qubit where they have the same one
Letters = Sequence[tuple[int, int]]


def qubit_by_qubit(events: Iterable[Plain]) -> list[Plain]:
    """Only events that commute change places. Those on no qubit are left out."""
    acting = [(event, letters) for event in events if (letters := _letters(event))]
    spelt = [letters for _, letters in acting]
    qubits = sorted({q for letters in spelt for q, _ in letters})
    own = {q: 1 << k for k, q in enumerate(qubits)}
    futures, pasts = (list(_spread(each, own, or_)[1].values()) for each in (spelt[::-1], spelt))
    places = {qubits[k]: place for place, k in enumerate(_finishing_order(futures, pasts))}
    needed_by = _spread(spelt, places, min)[0]
    return [acting[k][0] for k in sorted(range(len(acting)), key=needed_by.__getitem__, reverse=True)]


def _letters(event: Plain) -> Letters:
    if isinstance(event, Turn):
        return [(q, (event.x >> q & 1) + 2 * (event.z >> q & 1)) for q in members(event.x | event.z)]
    if isinstance(event, Flip):
        return [(event.target, X), *((q, Z) for q in members(event.controls))]
    return [(q, ANY) for q in qubits_of(event)]


def _spread(
    events: Iterable[Letters], own: Mapping[int, int], join: Callable[[int, int], int]
) -> tuple[list[int], dict[int, int]]:
    """Join the values of the qubits that can influence each event, and each qubit's last state."""
    after, before, last, found = dict(own), dict(own), dict.fromkeys(own, ANY), []
    for letters in events:
        for q, letter in letters:
            if letter == ANY or letter != last[q]:
                before[q], last[q] = after[q], letter
        found.append(value := reduce(join, [before[q] for q, _ in letters]))
        for q, _ in letters:
            after[q] = join(after[q], value)
    return found, after


def _finishing_order(futures: Sequence[int], pasts: Sequence[int]) -> list[int]:
    """Next is the qubit whose future holds the fewest qubits not yet met and, among those, the most that are."""
    weight, met, order = len(futures) + 1, 0, []
    costs = np.array([weight * future.bit_count() for future in futures], float)
    for _ in futures:
        order.append(chosen := int(costs.argmin()))
        for new in members(futures[chosen] & ~met):
            costs[members(pasts[new])] -= weight + 1
        costs[chosen], met = np.inf, met | futures[chosen]
    return order

"""Readout correction, and tolerance of flipped bits, where there are only means and no single shots.

A term's corrected mean is a sum of the means of other terms, in the same basis and on the same qubits.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from math import comb, pi

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable, Z
from ketlearn.circuit.operations import MEASURE
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.steps import mask_of, members, subsets
from ketlearn.circuit.terms import Term
from ketlearn.errors import LimitError
from ketlearn.runtime.memory import require
from ketlearn.simulate.deferral import like
from ketlearn.simulate.method import Plan
from ketlearn.simulate.noisy import read_qubits
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Runner
from ketlearn.transforms.linear import Linear
from ketlearn.transforms.measurement import Misreads, Scoring, refuse_state

MOST_EXPANDED_QUBITS = 12
MOST_TOLERATED_STRINGS = 2**14
MOST_CALIBRATION_RUNS = 10_000


def tolerant(request: Request, plan: Plan, flips: int) -> Runner:
    """A transform: each projector also takes in the strings that differ from its own in at most so many bits."""
    if not flips or not isinstance(request.readout, tuple):
        return plan(request)
    columns = ([near for term in column.terms for near in _near(term, flips)] for column in request.readout)
    return plan(request.about(request.circuit, like(request.readout, columns)))


def _near(term: Term, flips: int) -> list[Term]:
    wires = members(term.projected)
    if (count := sum(comb(len(wires), k) for k in range(flips + 1))) > MOST_TOLERATED_STRINGS:
        raise LimitError(
            f"flips={flips} on {len(wires)} qubits takes in {count:,} strings, and only a device can count more "
            f"than {MOST_TOLERATED_STRINGS:,}."
        )
    masks = (mask_of(flipped) for k in range(flips + 1) for flipped in combinations(wires, k))
    return [term._replace(ones=term.ones ^ mask) for mask in masks]


def without_misreads(request: Request, plan: Plan) -> Runner:
    """A transform that undoes the request's own `misreads` of each last reading, exactly.

    It leaves them out, but for the qubits that are also measured earlier, where they still act.
    """
    earlier = {op.qubits[0] for op in request.circuit.operations if op.name == MEASURE}
    kept = {q: chances for q, chances in request.misreads.items() if q in earlier}
    return corrected(replace(request, misreads=kept), plan, kept, kept.copy)


def calibrated(request: Request, plan: Plan, shots: int) -> Runner:
    """A transform for a back end that reads a qubit alike in every circuit. Its first call measures the errors."""
    circuit = Circuit(request.circuit.n_qubits)
    qubits = [q for q in members(read_qubits(refuse_state(request.readout))) if q < circuit.n_qubits]
    if not qubits:
        return plan(request)
    turn = circuit.inputs(1)[0]
    for q in qubits:
        circuit.ry(turn, q)
    runner = plan(Request(circuit, tuple(map(Z, qubits))))
    repeats = min(-(-shots // (runner.shots or shots)), MOST_CALIBRATION_RUNS)
    return corrected(request, plan, qubits, partial(_measured_misreads, runner, qubits, repeats))


def _measured_misreads(runner: Runner, qubits: Sequence[int], repeats: int) -> Misreads:
    means = runner.forward(np.repeat([[0.0], [pi]], repeats, axis=0), np.empty(0))
    of_zero, of_one = means.reshape(2, repeats, -1).mean(axis=1)
    return {q: ((1 - of_zero[k]) / 2, (1 + of_one[k]) / 2) for k, q in enumerate(qubits)}


def corrected(
    request: Request, plan: Plan, qubits: Collection[int], misreads: Callable[[], Misreads]
) -> Runner:
    """A transform that undoes the misreads of these qubits, which it asks for once, at its first call."""
    readout = refuse_state(request.readout)
    if not (faulty := mask_of(qubits) & read_qubits(readout)):
        return plan(request)
    if isinstance(readout, Probs):
        return Linear(plan(request), request.columns, partial(_for_probs, readout, misreads))
    places: dict[Term, int] = {}
    for term in (term for column in readout for term in column.terms):
        for other in _others(term, faulty):
            places.setdefault(other, len(places))
    require(8 * len(places) * len(readout), "Correcting this readout")
    asked = request.about(request.circuit, tuple(Observable((term,)) for term in places))
    return Linear(plan(asked), len(places), partial(_for_terms, readout, places, faulty, misreads))


def _for_probs(readout: Probs, misreads: Callable[[], Misreads]) -> list[np.ndarray]:
    return Scoring.undoing(misreads()).factors(readout.qubits or ())


def _for_terms(
    readout: Sequence[Observable], places: Mapping[Term, int], faulty: int, misreads: Callable[[], Misreads]
) -> list[np.ndarray]:
    scoring, matrix = Scoring.undoing(misreads()), np.zeros((len(places), len(readout)))
    for k, column in enumerate(readout):
        for term in column.terms:
            rows = [places[other] for other in _others(term, faulty)]
            matrix[rows, k] += term.coefficient * _shares(term, faulty, scoring)
    return [matrix]


def _others(term: Term, faulty: int) -> Iterator[Term]:
    """For each subset of its faulty qubits, in order, the term with no Pauli there, or with the opposite bit."""
    if (width := (own := term.support & faulty).bit_count()) > MOST_EXPANDED_QUBITS:
        raise LimitError(
            f"Without single shots, Mitigated corrects a term on at most {MOST_EXPANDED_QUBITS} qubits, not "
            f"{width}. Simulator and QiskitBackend have no such limit; or give readout=False."
        )
    for subset in subsets(own):
        yield Term(
            1.0, term.x & ~subset, term.z & ~subset, term.projected, term.ones ^ subset & term.projected
        )


def _shares(term: Term, faulty: int, scoring: Scoring) -> np.ndarray:
    """The coefficient of each of `_others`."""
    shares: np.ndarray = np.ones(1)
    for q in members(term.support & faulty):
        for_0, for_1 = scoring.scores(term, q)
        if term.projected >> q & 1:
            pair = (for_1, for_0) if term.ones >> q & 1 else (for_0, for_1)
        else:
            pair = (for_0 - for_1) / 2, (for_0 + for_1) / 2
        shares = np.kron(pair, shares)
    return shares

"""Expressibility and entangling capability, after Sim, Johnson and Aspuru-Guzik (2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ketlearn.analysis.entanglement import checked_states, reduced_states
from ketlearn.analysis.sampling import Draw, Seed, generator, random_rows, uniform_angles
from ketlearn.backends.function import compile
from ketlearn.circuit import observables
from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.operations import NOT_UNITARY
from ketlearn.circuit.readouts import State
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require

BINS, MOST_EVEN_QUBITS = 75, 8


@dataclass(frozen=True)
class Expressibility:
    """`value` is the Kullback-Leibler divergence of `observed` from `haar`: 0 is the most expressive.

    Those two are the shares of the `fidelities`, and of Haar-random states' fidelities, between `edges`.
    """

    value: float
    fidelities: np.ndarray
    edges: np.ndarray
    observed: np.ndarray
    haar: np.ndarray

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class EntanglingCapability:
    """`value` is the mean of the states' Meyer-Wallach `measures`; `haar` is that of Haar-random states."""

    value: float
    measures: np.ndarray
    haar: float

    def __float__(self) -> float:
        return self.value


def expressibility(
    circuit: Circuit | np.ndarray,
    X: Any = None,
    *,
    samples: int = 5000,
    bins: int | None = None,
    draw: Draw = uniform_angles,
    random_state: Seed = None,
) -> Expressibility:
    """How far the fidelities of `samples` random pairs of a circuit's states are from Haar-random ones.

    Weights come from `draw(rng, shape)`; inputs are random rows of `X`, or else uniform on [0, 2 pi).
    In place of a circuit, give an ensemble of states as rows: they are paired in order.
    `bins` are of equal width. By default there are 75, and past 8 qubits the first is halved once a qubit.
    """
    refined, bins = bins is None, BINS if bins is None else whole_number(bins, "bins", 2)
    require(64 * bins, f"A histogram of {bins:,} bins")
    if isinstance(circuit, Circuit):
        require(16 * whole_number(samples, "samples", 1), f"The fidelities of {samples:,} pairs")
        n_qubits = circuit.n_qubits
        fidelities = np.concatenate(list(_sampled_fidelities(circuit, X, samples, draw, random_state)))
    else:
        states, n_qubits = _ensemble(circuit, 2)
        fidelities = _fidelities(states[:-1:2], states[1::2])
    edges = np.linspace(0, 1, bins + 1)
    if refined and n_qubits > MOST_EVEN_QUBITS:  # Haar fidelities are about 2**-n, so all share the first bin
        edges = np.insert(edges, 1, edges[1] * 0.5 ** np.arange(n_qubits, 0, -1))
    counts = np.histogram(fidelities, edges)[0]
    observed = counts / len(fidelities)
    # A Haar fidelity exceeds F with probability (1 - F)^(2^n - 1), which would underflow: keep logarithms.
    with np.errstate(divide="ignore"):
        log_tails = (2.0**n_qubits - 1) * np.log1p(-edges)
    log_haar = log_tails[:-1] + np.log(-np.expm1(np.diff(log_tails)))
    seen = counts > 0
    divergence = observed[seen] @ (np.log(observed[seen]) - log_haar[seen])
    return Expressibility(float(divergence), fidelities, edges, observed, np.exp(log_haar))


def _sampled_fidelities(
    circuit: Circuit, X: Any, samples: int, draw: Draw, random_state: Seed
) -> Iterator[np.ndarray]:
    require(48 << circuit.n_qubits, f"A pair of states of {circuit.n_qubits} qubits")
    function, generators = compile(circuit, State()), generator(random_state).spawn(2)
    sides = [random_rows(function, samples, rng, X, draw, 32 << circuit.n_qubits) for rng in generators]
    for left, right in zip(*sides, strict=True):
        yield _fidelities(function(*left, per_row=True), function(*right, per_row=True))


def _fidelities(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.minimum(np.abs(np.vecdot(left, right)) ** 2, 1.0)


def entangling_capability(
    circuit: Circuit | np.ndarray,
    X: Any = None,
    *,
    samples: int = 1000,
    draw: Draw = uniform_angles,
    random_state: Seed = None,
) -> EntanglingCapability:
    """The mean Meyer-Wallach entanglement of a circuit's states: 0 for product states, 1 for GHZ states.

    States are drawn as in `expressibility`, or given as rows in place of the circuit.
    """
    if isinstance(circuit, Circuit):
        require(16 * whole_number(samples, "samples", 1), f"The measures of {samples:,} states")
        if any(op.name in NOT_UNITARY and not (op.bit and op.word) for op in circuit.operations):
            raise KetlearnError(
                "The Meyer-Wallach measure needs pure states, but resets, channels and measurements that are "
                "not postselected leave mixed ones."
            )
        n = circuit.n_qubits
        # Bloch vectors need only each qubit's light cone, so a wide, shallow circuit is no harder.
        function = compile(
            circuit, [axis(q) for q in range(n) for axis in (observables.X, observables.Y, observables.Z)]
        )
        batches = random_rows(function, samples, generator(random_state), X, draw, 24 * n)
        measures = np.concatenate([1 - (function(x, w, per_row=True) ** 2).sum(1) / n for x, w in batches])
    else:
        states, n = _ensemble(circuit, 1)
        purities = [(np.abs(reduced_states(states, [q])) ** 2).sum((1, 2)) for q in range(n)]
        measures = 2 - 2 * np.mean(purities, 0)
    measures = np.clip(measures, 0.0, 1.0)
    return EntanglingCapability(float(measures.mean()), measures, (2**n - 2) / (2**n + 1))


def _ensemble(states: Any, least: int) -> tuple[np.ndarray, int]:
    states, n_qubits = checked_states(np.asarray(states))
    if states.ndim != 2 or len(states) < least:
        raise KetlearnError(f"An ensemble is at least {least} state(s) as rows, not shape {states.shape}.")
    return states, n_qubits

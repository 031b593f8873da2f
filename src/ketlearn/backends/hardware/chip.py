"""A device as its calibration describes it, and the choice of good qubits on it."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from typing import Any, NamedTuple

from ketlearn.backends.hardware.names import device_named
from ketlearn.backends.noise.model import NoiseModel
from ketlearn.backends.noise.rules import Wiring
from ketlearn.circuit.checks import whole_number
from ketlearn.errors import KetlearnError, LimitError

Pair = tuple[int, int]

GATES_A_QUBIT = 8  # the one-qubit gates that a shallow model puts on each qubit, to weigh their error
CHAINS_KEPT = 400  # at each length of the search for the best chain
MOST_CHAIN_EXCESS = 1.5  # times the error of the best tree: a long chain cannot avoid bad qubits


class Link(NamedTuple):
    """A working two-qubit gate, under Qiskit's name, with its qubits in the device's own direction."""

    qubits: Pair
    gate: str
    error: float


def calibration_of(hardware: Any) -> NoiseModel:
    """The whole device's noise model, from anything that `hardware=` takes."""
    if isinstance(hardware, str):
        hardware = device_named(hardware)
    if is_device(hardware):
        return NoiseModel.from_qiskit(hardware)
    if not isinstance(hardware, NoiseModel):
        raise KetlearnError(
            "hardware must be a Qiskit BackendV2, its name, or NoiseModel.from_qiskit(device), "
            f"not {type(hardware).__name__}."
        )
    if hardware.wiring is None or not hardware.wiring.errors:
        raise KetlearnError(
            "hardware needs the calibration of a whole device, as NoiseModel.from_qiskit(device) gives without "
            "qubits=. To train under other noise, give backend=Simulator(noise=...)."
        )
    return hardware


def is_device(hardware: object) -> bool:
    """Whether this is a provider's object, which may hold credentials. It does not import Qiskit."""
    return any(kind.__module__.startswith("qiskit.providers.") for kind in type(hardware).__mro__)


@dataclass(frozen=True, eq=False)
class Chip:
    """The working qubits and links of a device. `noise` is the whole device's model."""

    noise: NoiseModel

    @classmethod
    def of(cls, hardware: Any) -> Chip:
        return cls(calibration_of(hardware))

    @property
    def wiring(self) -> Wiring:
        assert self.noise.wiring is not None
        return self.noise.wiring

    @property
    def name(self) -> str:
        return self.wiring.name

    def _gate_errors(self) -> list[tuple[str, tuple[int, ...], float]]:
        """Without those of measurements and resets, which the wiring lists on no qubits."""
        gates = {name for name, places in self.wiring.gates if places}
        return [entry for entry in self.wiring.errors if entry[0] in gates]

    @cached_property
    def qubit_errors(self) -> dict[int, float]:
        """For each working qubit, the chance that reading it, or one of a few gates on it, goes wrong."""
        worst = defaultdict[int, float](float)
        for _, qubits, error in self._gate_errors():
            if len(qubits) == 1:
                worst[qubits[0]] = max(worst[qubits[0]], error)
        misreads = enumerate(self.wiring.misreads)
        return {q: sum(chances) / 2 + GATES_A_QUBIT * worst[q] for q, chances in misreads if worst[q] < 1}

    @cached_property
    def links(self) -> dict[frozenset[int], Link]:
        """The best gate between each pair of qubits that has a working one."""
        best: dict[frozenset[int], Link] = {}
        for name, qubits, error in sorted(self._gate_errors(), key=lambda entry: entry[2]):
            if len(qubits) == 2 and error < 1 and self.qubit_errors.keys() >= set(qubits):
                best.setdefault(frozenset(qubits), Link((qubits[0], qubits[1]), name, error))
        return best

    def links_among(self, qubits: Collection[int]) -> list[Link]:
        chosen = set(qubits)
        return sorted(link for pair, link in self.links.items() if pair <= chosen)

    def pick(self, n_qubits: int) -> tuple[list[int], list[Link]]:
        """So many qubits of little error, and the links that join them with no loop.

        They form a chain, in its order, unless there is none or it is much worse than a tree. Each qubit of
        a tree is linked to one that comes before it. Only where dead links cut the chip are there several trees.
        """
        free = self.qubit_errors
        if whole_number(n_qubits, "n_qubits", 1) > len(free):
            working = f", of which {len(free)} can be used" * (len(free) < self.wiring.n_qubits)
            raise LimitError(
                f"The model needs {n_qubits} qubits, but {self.name} has {self.wiring.n_qubits}{working}."
            )
        steps = {q: dict[int, float]() for q in free}  # the error that each neighbour would add
        for (a, b), _, error in self.links.values():
            steps[a][b], steps[b][a] = error + free[b], error + free[a]
        best = min(_tree(root, n_qubits, free, steps) for root in free)
        chain = _chain(n_qubits, free, steps)
        if chain is not None and (best.pieces > 1 or chain.error <= MOST_CHAIN_EXCESS * best.error):
            best = chain
        return list(best.qubits), [self.links[frozenset(pair)] for pair in best.pairs]


def in_rounds(pairs: Sequence[Pair]) -> list[Pair]:
    """Ordered so that many run at once: two rounds for a chain. That also keeps light cones narrow."""
    busy, rounds = defaultdict[int, set[int]](set), dict[Pair, int]()
    for a, b in pairs:
        rounds[a, b] = first = next(k for k in count() if k not in busy[a] | busy[b])
        busy[a].add(first)
        busy[b].add(first)
    return sorted(pairs, key=rounds.__getitem__)


class _Choice(NamedTuple):
    pieces: int
    error: float
    qubits: Sequence[int]
    pairs: Sequence[Pair]


def _tree(root: int, count: int, errors: dict[int, float], steps: dict[int, dict[int, float]]) -> _Choice:
    """Grown from the root by the cheapest step each time."""
    parents, total = dict[int, int](), 0.0
    frontier = [(errors[root], root, root)]
    while len(parents) < count:
        if not frontier:
            frontier = [min((error, q, q) for q, error in errors.items() if q not in parents)]
        error, q, parent = heapq.heappop(frontier)
        if q not in parents:
            parents[q], total = parent, total + error
            for neighbour, step in steps[q].items():
                heapq.heappush(frontier, (step, neighbour, q))
    pairs = [(parent, q) for q, parent in parents.items() if parent != q]
    return _Choice(count - len(pairs), total, list(parents), pairs)


def _chain(count: int, errors: dict[int, float], steps: dict[int, dict[int, float]]) -> _Choice | None:
    """A beam search: the best chains of each length are made one qubit longer."""
    chains: list[tuple[float, tuple[int, ...]]] = [(error, (q,)) for q, error in errors.items()]
    for _ in range(count - 1):
        longer = (
            (error + step, (*chain, q))
            for error, chain in chains
            for q, step in steps[chain[-1]].items()
            if q not in chain
        )
        chains = heapq.nsmallest(CHAINS_KEPT, longer)
    if not chains:
        return None
    error, qubits = min(chains)
    return _Choice(1, error, qubits, list(pairwise(qubits)))

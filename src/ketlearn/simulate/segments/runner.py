"""The ways to lay a request out as a chain, and a chain's values and gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isqrt

import numpy as np

from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS
from ketlearn.circuit.operations import CHANNEL
from ketlearn.circuit.readouts import State
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import LimitError
from ketlearn.runtime.memory import require, size_text
from ketlearn.simulate.density.method import LEAST_LIVE_BITS
from ketlearn.simulate.method import Executable
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull
from ketlearn.simulate.segments import events as listing
from ketlearn.simulate.segments.branches import Branches
from ketlearn.simulate.segments.call import Array, Back, Call, Source, run
from ketlearn.simulate.segments.events import Event
from ketlearn.simulate.segments.reading import Tap
from ketlearn.simulate.segments.rounds import add_rounds
from ketlearn.simulate.segments.sources import Product

MOST_MIXED_QUBITS = 12
MOST_BRANCHES, FEW_BRANCHES = 4096, 64
MOST_KEPT_BYTES = 2**28  # of states for a gradient; past it, only some are kept and the rest are found again


def ways(request: Request, thorough: bool = True) -> list[Segmented]:
    """Pure states and density matrices, each with and without matrices for the blocks that hold weights.

    Unless `thorough`, it plans only what can beat the other methods on ordinary gates: a few branches, and rounds.
    """
    circuit, events = request.circuit, listing.events_of(request)
    is_noisy = request.channels is not None or any(op.name == CHANNEL for op in circuit.operations)
    is_steered = any(op.condition is not None for op in circuit.operations)
    is_wide = len({wire for event in events for wire in event.wires}) >= LEAST_LIVE_BITS
    kinds = [False] * (not is_noisy)
    if isinstance(request.readout, State):
        if circuit.is_dynamic:
            raise LimitError("Its branches are not one state.")
    elif (is_noisy or circuit.is_dynamic or is_wide) and (thorough or not (is_noisy or is_steered)):
        kinds.append(True)
    found, reasons = [], []
    for mixed in kinds:
        most = MOST_BRANCHES if thorough else FEW_BRANCHES
        try:
            own = list(listing.fused(_narrow(events) if mixed else events, 0))
            found.append(Segmented(request, list(listing.fused(own, ON_WEIGHTS)), mixed, True, most))
            if thorough and found[-1].shares_weights:
                found.append(Segmented(request, own, mixed, False, most))
        except LimitError as refusal:
            reasons.append(str(refusal))
    if not found:
        raise LimitError(
            " ".join(dict.fromkeys(reasons)) or "Density matrices run channels among ordinary gates faster."
        )
    return found


def _narrow(events: Sequence[Event]) -> Sequence[Event]:
    """In the order that keeps the fewest qubits in use at once."""
    width, narrowest = min(
        ((_width(each), each) for each in (events, listing.depth_first(events))), key=lambda p: p[0]
    )
    if width > MOST_MIXED_QUBITS:
        raise LimitError(
            f"A density matrix would hold {width} qubits at once; the limit is {MOST_MIXED_QUBITS}."
        )
    return narrowest


def _width(events: Sequence[Event]) -> int:
    live, most = set[int](), 0
    for event, ended in zip(events, listing.lifetimes(events), strict=True):
        live.update(wire for wire in event.wires if wire < FIRST_BIT)
        most = max(most, len(live))
        live.difference_update(ended)
    return most


def _lay_out(branches: Branches, events: Sequence[Event], with_rounds: bool) -> None:
    ends, position = listing.lifetimes(events), 0
    while position < len(events):
        event, stop = events[position], position + 1
        if (
            with_rounds
            and len(branches.records) == 1
            and (end := add_rounds(branches, events, ends, position))
        ):
            position = end
            continue
        if isinstance(event, Tap):
            while stop < len(events) and isinstance(events[stop], Tap):
                stop += 1
            taps = [each for each in events[position:stop] if isinstance(each, Tap)]
            branches.read(Tap([term for tap in taps for term in tap.terms], taps[-1].outcomes))
        elif not listing.is_idle(event, ends[position]):
            branches.add(event)
        if stop < len(events):
            branches.end([wire for ended in ends[position:stop] for wire in ended])
        position = stop


class Segmented(Executable):
    idea = (
        "The circuit is cut at its matrices and measurements, and the state goes through the pieces in turn."
    )

    def __init__(
        self, request: Request, events: Sequence[Event], mixed: bool, fusing: bool, most: int
    ) -> None:
        branches = Branches(
            request.circuit.n_qubits * mixed, listing.postselected(events), request.misreads, most
        )
        _lay_out(branches, events, mixed and fusing)
        self.of_state, self.columns, chain = (
            isinstance(request.readout, State),
            request.columns,
            branches.chain,
        )
        if self.of_state:
            chain.arrange(range(request.circuit.n_qubits))
        self.dtype = np.result_type(request.dtype, np.complex64) if self.of_state else request.dtype
        self.links, self.branches = chain.links, [count for count, _ in chain.sizes]
        self.sizes = [count * amplitudes for count, amplitudes in chain.sizes]
        self.sources = set(_all_sources([source for link in self.links for source in link.sources]))
        self.shares_weights = any(isinstance(each, Product) and each.depends for each in self.sources)
        kind = "density matrices" if mixed else "branches" if max(self.branches) > 1 else "one state"
        self.name = f"segments on {kind}" + " with blocks as matrices" * self.shares_weights
        self.bits = None if mixed else (max(self.sizes) - 1).bit_length()
        self.state_bytes = 64 * max(self.sizes)
        own = sum(source.size for source in self.sources if source.depends & ON_INPUTS)
        self.numbers_per_row = 8 * max(self.sizes) + 2 * own + sum(link.size for link in self.links)

    def cost(self, rows: int) -> float:
        links = (link.cost(rows * count) for link, count in zip(self.links, self.branches, strict=True))
        return sum(links) + sum(source.cost(rows) for source in self.sources)

    def gradient_cost(self, rows: int) -> float:
        return 3 * self.cost(rows)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        kinds = Counter(link.name for link in self.links if link.name)
        return (
            f"{self.name.capitalize()}: {', '.join(f'{count:,} {name}' for name, count in kinds.items())}; "
            f"up to {max(self.branches):,} branch(es), and {size_text(16 * max(self.sizes))} a row."
        )

    def forward(self, inputs: Array, weights: Array) -> Array:
        return self.vjp(inputs, weights, 0)[0]

    def vjp(self, inputs: Array, weights: Array, wrt: int) -> tuple[Array, Pull]:
        call = Call(inputs, weights, wrt, 0 if self.of_state else self.columns)
        start = np.ones((1, len(inputs), 1), complex)
        if wrt and 32 * len(inputs) * sum(self.sizes) > MOST_KEPT_BYTES:
            state, back = self._checkpointed(start, call)
        else:
            state, back = run(self.links, start, call, False)

        def pull(cotangent: Array) -> tuple[Array, Array]:
            last = np.ascontiguousarray(cotangent[None], complex) if self.of_state else np.empty(0)
            return call.pull(back, cotangent, last)

        return (state[0] if self.of_state else call.outputs).astype(self.dtype), pull

    def _checkpointed(self, state: Array, call: Call) -> tuple[Array, Back]:
        """Keep one state in every so many, about the square root of their number."""
        parts = [self.links[part] for part in row_blocks(len(self.links), isqrt(len(self.links)))]
        require(16 * state.size * max(self.sizes) * (3 * len(parts) + 2), "The gradient of these segments")
        kept, through = [], False
        for links in parts:
            wanted = through or any(map(call.wants, links))
            kept += [(links, state, through)] * wanted
            state, through = run(links, state, call, False)[0], wanted

        def back(cotangent: Array) -> Array:
            for links, before, through in reversed(kept):
                cotangent = run(links, before, call, through)[1](cotangent)
            return cotangent

        return state, back


def _all_sources(sources: Sequence[Source]) -> Iterator[Source]:
    for source in dict.fromkeys(sources):
        yield source
        yield from _all_sources(source.sources)

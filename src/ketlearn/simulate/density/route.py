"""Gates and channels fused into blocks, and where each qubit's digit lies from one block to the next.

A block gathers its qubits' digits from wherever they are and writes them last, so that its matrix product
fills whole vectors. A qubit has no digit before its first block, and after its last keeps only what is
read of it. A small state that the next blocks do not touch is parked until one does. So the state is as
large as the qubits that are entangled and in use at once, and a shallow circuit or a tree may be wide.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from ketlearn.simulate.density.classical import KEPT, classical_after
from ketlearn.simulate.noisy import Event, qubits_of
from ketlearn.simulate.structure import banded_order

SPARE = -1  # the qubit that pads a block of one, so that its rows fill whole vectors
MOST_PARKED = 4**5  # entries; each parked state has its own memory, outside the checkpoints
LARGE = 2**19  # entries; for states of this size it pays to try more orders
APPLY, PARK, JOIN = range(3)

Digits = dict[int, tuple[int, int]]  # each qubit's size and stride, outermost first


class FusedBlock(NamedTuple):
    qubits: tuple[int, ...]
    events: list[Event]
    follows: list[int]  # the blocks before it on its qubits
    classical: frozenset[int] = frozenset()  # the qubits of which it passes on only I and Z


_NOTHING = FusedBlock((), [], [])


class Stop(NamedTuple):
    """What is done, the digits of the state that it reads, and the size of the one that it writes.

    PARK moves the state to a slot, and leaves the number 1. JOIN multiplies it by the state in a slot.
    """

    kind: int
    digits: Digits
    size: int
    block: FusedBlock
    slot: range


class Route(NamedTuple):
    stops: list[Stop]
    parked: int  # the entries of all slots, of which the registers' come first
    last_digits: Digits
    cost: int  # multiply-adds a row, with an allowance for building each block's matrix

    @property
    def sizes(self) -> list[int]:
        return [1, *(stop.size for stop in self.stops)]


def plan_route(
    events: Sequence[Event],
    registers: Sequence[Sequence[int]],
    read_sizes: Mapping[int, int],
    most: int,
    has_bits: bool,
) -> Route | None:
    """The cheapest of a few orders whose states have `most` entries at most. `registers` start parked."""
    blocks, last = _fused(events)
    if has_bits:
        classical = classical_after([block.events for block in blocks], read_sizes)
        blocks = [block._replace(classical=own) for block, own in zip(blocks, classical, strict=True)]
    routes: list[Route] = []
    for tried, order in enumerate(_orders(blocks, last)):
        if route := _route(order, registers, read_sizes, most):
            routes.append(route)
        if tried and min([most, *(max(route.sizes) for route in routes)]) < LARGE:
            break
    return min(routes, key=lambda route: route.cost, default=None)


def _fused(events: Sequence[Event]) -> tuple[list[FusedBlock], dict[int, int]]:
    """The blocks, and the last on each qubit. An event joins a block that is last on all of its qubits."""
    blocks: list[FusedBlock] = []
    last: dict[int, int] = {}
    waiting: dict[int, list[Event]] = defaultdict(list)
    for event in events:
        qubits = qubits_of(event)
        homes = {last.get(q) for q in qubits}
        if len(homes) == 1 and qubits[0] in last:
            blocks[last[qubits[0]]].events.append(event)
        elif len(qubits) == 1:
            waiting[qubits[0]].append(event)
        else:
            earlier = [one for q in qubits for one in waiting.pop(q, ())]
            blocks.append(FusedBlock(qubits, [*earlier, event], [k for k in homes if k is not None]))
            last.update(dict.fromkeys(qubits, len(blocks) - 1))
    for q, alone in waiting.items():
        last[q] = len(blocks)
        blocks.append(FusedBlock((SPARE, q), alone, []))
    return blocks, last


def _orders(blocks: Sequence[FusedBlock], last: Mapping[int, int]) -> Iterator[Sequence[FusedBlock]]:
    """As written; then finishing one qubit after another, by number and along the wiring."""
    yield blocks
    yield _depth_first(blocks, last, sorted(last))
    joints = [block.qubits for block in blocks if SPARE not in block.qubits]
    banded = [q for q in banded_order(joints, max(last) + 1) if q in last]
    for qubits in banded, banded[::-1]:
        yield _depth_first(blocks, last, qubits)


def _depth_first(
    blocks: Sequence[FusedBlock], last: Mapping[int, int], qubits: list[int]
) -> list[FusedBlock]:
    """Each block comes right after those that it needs, and the earliest of `qubits` are served first."""
    place = {SPARE: 0} | {q: k for k, q in enumerate(qubits)}
    ranks = [sum(place[q] for q in block.qubits) / len(block.qubits) for block in blocks]
    done: dict[int, FusedBlock] = {}
    stack = [last[q] for q in reversed(qubits)]
    while stack:
        if needed := [k for k in blocks[stack[-1]].follows if k not in done]:
            stack.append(min(needed, key=ranks.__getitem__))
        else:
            done.setdefault(k := stack.pop(), blocks[k])
    return list(done.values())


def _route(
    blocks: Sequence[FusedBlock], registers: Sequence[Sequence[int]], read_sizes: Mapping[int, int], most: int
) -> Route | None:
    remaining = Counter(q for block in blocks for q in block.qubits if q != SPARE)
    slots: dict[
        int, tuple[range, dict[int, int]]
    ] = {}  # for each parked qubit, with its state's digits' sizes
    digits: Digits = {}
    stops: list[Stop] = []
    parked = cost = 0

    def park(sizes: dict[int, int]) -> range:
        nonlocal parked
        slot = range(parked, parked := parked + prod(sizes.values()))
        slots.update(dict.fromkeys(sizes, (slot, sizes)))
        return slot

    def stop_at(kind: int, sizes: Mapping[int, int], block: FusedBlock, slot: range = range(0)) -> bool:
        """The next state has digits of these sizes. Of a finished qubit's, only the entries that are read count."""
        nonlocal digits, cost
        after, stride = {}, 1
        for q in reversed(list(sizes)):
            useful = sizes[q] if remaining.get(q, 0) > 0 else read_sizes.get(q, 1)
            after[q], stride = (len(KEPT) if q in block.classical else useful, stride), sizes[q] * stride
        stops.append(Stop(kind, digits, stride, block, slot))
        digits = {q: after[q] for q in sizes if after[q][0] > 1}
        cost += (stride + 64) * (4 ** len(block.qubits) if kind == APPLY else 4)
        return stride <= most

    def held(but: Sequence[int] = ()) -> dict[int, int]:
        return {q: size for q, (size, _) in digits.items() if q not in but}

    def join(qubit: int) -> bool:
        slot, sizes = slots[qubit]
        for q in sizes:
            del slots[q]
        return stop_at(JOIN, held() | sizes, _NOTHING, slot)

    for register in registers:
        park(dict.fromkeys(register, 4))
    for block, coming in pairwise([*blocks, _NOTHING]):
        idle = digits.keys().isdisjoint(block.qubits + coming.qubits)
        if idle and 4 <= prod(held().values()) <= MOST_PARKED:
            stop_at(PARK, {}, _NOTHING, park(held()))
        if not all(join(q) for q in block.qubits if q in slots):
            return None
        remaining.subtract(block.qubits)
        if not stop_at(APPLY, held(block.qubits) | dict.fromkeys(block.qubits, 4), block):
            return None
    return Route(stops, parked, digits, cost) if all(join(q) for q in list(slots) if q in slots) else None

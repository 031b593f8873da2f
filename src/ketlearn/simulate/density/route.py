"""Gates and channels fused into blocks, and where each qubit's digit lies from one block to the next.

A block gathers its qubits' digits from wherever they are and writes them last, so that its matrix product
fills whole vectors. A qubit has no digit before its first block, and after its last keeps only what is
read of it: so the state is as large as the qubits in use at once, and a shallow circuit may be wide.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ketlearn.simulate.density.noisy import Event, qubits_of

SPARE = -1  # the qubit that pads a block of one, so that its rows fill whole vectors

Digits = dict[int, tuple[int, int]]  # each qubit's size and stride, outermost first


class FusedBlock(NamedTuple):
    qubits: tuple[int, ...]
    events: list[Event]
    follows: list[int]  # the blocks before it on its qubits


class Stop(NamedTuple):
    """A block, the digits of the state that it reads, and the size of the one that it writes."""

    block: FusedBlock
    digits: Digits
    size: int


class Route(NamedTuple):
    stops: list[Stop]
    first_size: int
    last_digits: Digits

    @property
    def sizes(self) -> list[int]:
        return [self.first_size, *(stop.size for stop in self.stops)]

    @property
    def cost(self) -> int:
        """Multiply-adds a row, with an allowance for building each block's matrix."""
        return self.first_size + sum((stop.size + 64) * 4 ** len(stop.block.qubits) for stop in self.stops)


def plan_route(events: Sequence[Event], prepared: Sequence[int], read_sizes: Mapping[int, int]) -> Route:
    """The cheaper of two orders: as written, or finishing one qubit after another."""
    blocks, last = _fused(events)
    orders = blocks, [blocks[k] for k in _by_qubit(blocks, last)]
    return min((_route(order, prepared, read_sizes) for order in orders), key=lambda route: route.cost)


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


def _by_qubit(blocks: Sequence[FusedBlock], last: Mapping[int, int]) -> list[int]:
    order: dict[int, None] = {}
    for q in sorted(last):
        needed, stack = set(), [last[q]]
        while stack:
            if (k := stack.pop()) not in order and k not in needed:
                needed.add(k)
                stack += blocks[k].follows
        order.update(dict.fromkeys(sorted(needed)))
    return list(order)


def _route(blocks: Sequence[FusedBlock], prepared: Sequence[int], read_sizes: Mapping[int, int]) -> Route:
    remaining = Counter(q for block in blocks for q in block.qubits if q != SPARE)

    def packed(sizes: Mapping[int, int], full: Sequence[int]) -> tuple[Digits, int]:
        """Digits of these sizes, then four entries for each of `full`, of which the useful ones count."""
        digits, stride = {}, 1
        for q in reversed(full):
            digits[q], stride = (4 if remaining[q] > 0 else read_sizes.get(q, 1), stride), 4 * stride
        for q in reversed(list(sizes)):
            digits[q], stride = (sizes[q], stride), sizes[q] * stride
        return {q: digits[q] for q in reversed(digits) if digits[q][0] > 1}, stride

    digits, first_size = packed({}, prepared)
    stops = []
    for block in blocks:
        remaining.subtract(block.qubits)
        after, size = packed(
            {q: size for q, (size, _) in digits.items() if q not in block.qubits}, block.qubits
        )
        stops.append(Stop(block, digits, size))
        digits = after
    return Route(stops, first_size, digits)

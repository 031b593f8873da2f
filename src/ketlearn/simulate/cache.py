"""The one cache of plans. It holds only runners on the CPU, which have no random stream and no changing state.

It takes no lock, so a fork cannot leave one held: threads that race each plan, and the last one's is kept.
"""

from collections.abc import Callable, Hashable
from operator import attrgetter

from ketlearn.simulate.runner import Runner

MOST_PLANS, MOST_BYTES = 128, 2**28
ALWAYS_KEPT = 4  # so that a loop over a few large circuits plans each once
LONGEST_SEARCH = 2**14

_plans: dict[Hashable, Runner] = {}  # the most recently used last
_distinct: set[int] = set()  # the wirings that were asked about since the last repeat


def clear() -> None:
    _plans.clear()
    _distinct.clear()


def is_searching(wiring: Hashable) -> bool:
    """Whether more different wirings have come in a row than the cache holds, so that keeping one seldom pays."""
    if (mark := hash(wiring)) in _distinct or len(_distinct) >= LONGEST_SEARCH:
        _distinct.clear()
    _distinct.add(mark)
    return len(_distinct) > MOST_PLANS


def cached(key: Hashable, make: Callable[[], Runner]) -> Runner:
    key = frozenset([key])  # which, unlike a tuple, keeps its hash
    if (runner := _plans.pop(key, None)) is None:
        runner, others = make(), _plans.copy()
        count, size = len(others) + 1, sum(map(attrgetter("held_bytes"), others.values()), runner.held_bytes)
        for oldest, each in others.items():
            if count <= ALWAYS_KEPT or (count <= MOST_PLANS and size <= MOST_BYTES):
                break
            _plans.pop(oldest, None)
            count, size = count - 1, size - each.held_bytes
    _plans[key] = runner
    return runner

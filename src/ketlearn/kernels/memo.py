"""States and entries that the clones in one search share.

A search clones an estimator for each candidate and fold. The clones hold one memo, which is freed with them
and with their original, and is never saved. Rows are known by their bytes.
"""

import threading
from typing import Any, Self

import numpy as np

from ketlearn.simulate.overlaps.tiles import Embedded, Overlaps, empty_matrix

SHARE_OF_BUDGET = 0.25
# A block may add rows in this proportion to those known: growing copies the table, and fills all of it.
LEAST_GROWTH, MOST_GROWTH = 0.04, 2


class _Table:
    """The Gram matrix of some rows under one kernel."""

    def __init__(self, key: object) -> None:
        self.key = key
        self.index: dict[bytes, int] = {}
        self.states: Embedded = []
        self.gram = np.empty((0, 0))

    @property
    def size(self) -> int:
        return self.gram.nbytes + sum(each.nbytes for each in self.states)

    def extend(self, names: list[bytes], states: Embedded, overlaps: Overlaps) -> None:
        old, total = len(self.index), len(self.index) + len(names)
        gram = overlaps.fill(states, None, empty_matrix(total, total), old, old)
        if old:
            gram[:old, :old] = self.gram
            overlaps.fill(self.states, states, gram, 0, old, mirror=True)
            parts = zip(overlaps.factors, self.states, states, strict=True)
            states = [np.concatenate(factor.alike(a, b)) for factor, a, b in parts]
        self.gram, self.states = gram, states
        self.index |= {name: k for k, name in enumerate(names, old)}


class Memo:
    """Tables of entries, the most recently used last."""

    def __init__(self) -> None:
        self.tables: list[_Table] = []
        self.lock = threading.Lock()

    def matrix(
        self,
        key: object,
        overlaps: Overlaps,
        a: np.ndarray,
        b: np.ndarray | None,
        weights: np.ndarray,
        budget: float,
    ) -> np.ndarray | None:
        """The entries, computing only those that are new; None where keeping them would not pay or fit."""
        room, columns = budget * SHARE_OF_BUDGET, a if b is None else b
        if 8 * max(len(a), len(columns)) ** 2 > room or not self.lock.acquire(blocking=False):
            return None
        try:
            down, across = ([row.tobytes() for row in rows] for rows in (a, columns))
            table = self._table_that_knows(key, across) or _Table(key)
            named = zip(down + across, [*a, *columns], strict=True)
            new = {name: row for name, row in named if name not in table.index}
            total = len(table.index) + len(new)
            pays = b is None or not new or LEAST_GROWTH <= len(new) / max(len(table.index), 1) <= MOST_GROWTH
            if total * (8 * total + overlaps.row_bytes) > room or not pays:
                return None
            if new:
                try:
                    states = overlaps.embed(np.array(list(new.values())), weights)
                except ValueError:
                    return None  # the plain route names the row by the caller's numbering
                table.extend(list(new), states, overlaps)
            self.tables = [each for each in self.tables if each is not table] + [table]
            while sum(each.size for each in self.tables) > room:
                del self.tables[0]
            return table.gram[np.ix_(*([table.index[name] for name in names] for names in (down, across)))]
        finally:
            self.lock.release()

    def _table_that_knows(self, key: object, names: list[bytes]) -> _Table | None:
        known = [(len(table.index.keys() & names), table) for table in self.tables if table.key == key]
        count, table = max(known, key=lambda pair: pair[0], default=(0, None))
        return table if 8 * count >= min(len(set(names)), len(table.index) if table else 1) else None


class SharesMemo:
    """For scikit-learn objects: clones use one memo. An object that is not a clone keeps nothing."""

    _memo: Memo | None = None
    _unsaved: tuple[str, ...] = ("_memo", "_memo_of_clones")

    def _share_memo(self, twin: Self) -> Self:
        twin._memo = self._memo or vars(self).setdefault("_memo_of_clones", Memo())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._unsaved}

"""One pool of threads for routines that release the GIL. It is safe after a fork and under nested use."""

import atexit
import os
import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numba import config, types

from ketlearn.runtime.board import DEPARTURES, RECALLS, lead, linger, new_board
from ketlearn.runtime.cgroups import usable_cpus

T = TypeVar("T")


class _Offer:
    """Work that a pool thread does if it gets there before the caller has finished."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work: Callable[[], Any] | None = work
        self.running = threading.Lock()
        self.error: BaseException | None = None

    def take(self) -> None:
        with self.running:
            try:
                if self.work is not None:
                    self.work()
            except BaseException as error:
                self.error = error
            self.work = None

    def withdraw(self) -> None:
        self.work = None
        with self.running:
            if self.error is not None:
                raise self.error


class _Pool:
    """Waking a thread takes as long as a short call, so those that are invited to the board linger there."""

    def __init__(self) -> None:
        self.board = new_board()
        self.address = self.board.ctypes.data
        self.reset()

    def reset(self) -> None:
        self.offers: SimpleQueue[_Offer] = SimpleQueue()
        self.size, self.board[:] = 0, new_board()
        self.inviting, self.invited, self.invitations = threading.Lock(), 0, list[_Offer]()

    def grow(self, size: int) -> None:
        while self.size < size:
            self.size += 1
            threading.Thread(target=self._serve, name="ketlearn", daemon=True).start()

    def offer(self, work: Callable[[], Any], helpers: int) -> list[_Offer]:
        self.grow(helpers)
        offers = [_Offer(work) for _ in range(helpers)]
        for offer in offers:
            self.offers.put(offer)
        return offers

    def invite(self, helpers: int) -> None:
        """See that so many threads are at the board, or on their way."""
        if (missing := helpers - self.invited + self.board.item(DEPARTURES)) > 0:
            work = partial(_compiled()[1], self.address, self.board.item(RECALLS))
            with self.inviting:
                self.grow(helpers)
                self.invitations = [each for each in self.invitations if each.work] + self.offer(
                    work, missing
                )
                self.invited += missing

    def recall(self) -> None:
        """Free the threads at the board for other work."""
        self.board[RECALLS] += 1

    def dismiss(self) -> None:
        """No thread may be in compiled code while Python takes that apart."""
        self.recall()
        for invitation in self.invitations:
            invitation.withdraw()

    def _serve(self) -> None:
        while True:
            self.offers.get().take()


_pool = _Pool()
atexit.register(_pool.dismiss)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def thread_count() -> int:
    """`NUMBA_NUM_THREADS`, which joblib sets in its workers, or else the CPUs that this process may use."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or usable_cpus(config.NUMBA_DEFAULT_NUM_THREADS))


@cache
def _compiled() -> tuple[Callable[..., bool], Callable[..., None]]:
    """On the caller's thread: one that compiled unseen could hold Numba's lock across a fork."""
    return lead.compile((types.int64, types.int64[:, :, ::1])), linger.compile((types.int64, types.int64))


def share(calls: np.ndarray) -> None:
    """Make the first seat's calls of `Routine.stored` here, and the others' on any threads that come in time."""
    if len(calls) > 1:
        _pool.invite(len(calls) - 1)
    if not _compiled()[0](_pool.address, calls):
        raise RuntimeError("A compiled routine failed.")


def for_each(task: Callable[[T], Any], items: Iterable[T]) -> None:
    """Call `task` on each item, in any order and on any thread. An error or Ctrl-C drops the rest."""
    pending = list(items)[::-1]

    def work() -> None:
        try:
            while True:
                try:
                    item = pending.pop()
                except IndexError:
                    return
                task(item)
        finally:
            pending.clear()

    offers = []
    if len(pending) > 1:
        _pool.recall()
        offers = _pool.offer(work, min(len(pending), thread_count()) - 1)
    try:
        work()
    finally:
        for offer in offers:
            offer.withdraw()

"""One pool of threads for routines that release the GIL. It is safe after a fork and under nested use."""

import os
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Any, TypeVar

from numba import config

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

    def withdraw(self) -> None:
        self.work = None
        with self.running:
            if self.error is not None:
                raise self.error


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.offers: SimpleQueue[_Offer] = SimpleQueue()
        self.size = 0

    def offer(self, work: Callable[[], Any], helpers: int) -> list[_Offer]:
        while self.size < helpers:
            self.size += 1
            threading.Thread(target=self._serve, name="ketlearn", daemon=True).start()
        offers = [_Offer(work) for _ in range(helpers)]
        for offer in offers:
            self.offers.put(offer)
        return offers

    def _serve(self) -> None:
        while True:
            self.offers.get().take()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def thread_count() -> int:
    """`NUMBA_NUM_THREADS`, which joblib sets in its workers, or else the CPUs that this process may use."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or usable_cpus(config.NUMBA_DEFAULT_NUM_THREADS))


def together(work: Callable[[], Any], most: int, helper_work: Callable[[], Any] | None = None) -> None:
    """Call `work` here, and it or `helper_work` on up to `most - 1` free threads.

    The calls must share the job out themselves.
    """
    offers = _pool.offer(helper_work or work, min(most, thread_count()) - 1) if most > 1 else ()
    try:
        work()
    finally:
        for offer in offers:
            offer.withdraw()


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

    together(work, len(pending))

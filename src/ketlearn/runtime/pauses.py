"""Long tasks on threads, which Ctrl-C stops at their next pause."""

from collections.abc import Callable, Iterable
from threading import Event
from typing import TypeVar

from ketlearn.runtime.memory import memory_limit
from ketlearn.runtime.threads import for_each

T = TypeVar("T")


def for_each_pausing(task: Callable[[T], Iterable[None]], items: Iterable[T], bytes_each: int = 0) -> None:
    """As `for_each`, where a task yields between its compiled calls. No more run at once than fit in memory."""
    stop, pending = Event(), list(items)

    def run(item: T) -> None:
        try:
            for _ in task(item):
                if stop.is_set():
                    return
        except BaseException:
            stop.set()
            raise

    most = max(memory_limit() // bytes_each if bytes_each > 2**24 else len(pending), 1)
    try:
        for first in range(0, len(pending), most):
            for_each(run, pending[first : first + most])
    finally:
        stop.set()

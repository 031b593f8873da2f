"""A clock for fits. Compiling a kernel happens once, and is no part of what a model costs."""

import threading
import time
from typing import Any

from numba.core import event


class _Clock(event.Listener):
    """Stands still while Numba compiles a kernel or loads one from disk, in whichever thread."""

    def __init__(self) -> None:
        self.lock, self.depth, self.stopped_at, self.lost = threading.Lock(), 0, 0.0, 0.0

    def on_start(self, happening: Any) -> None:
        with self.lock:
            if not self.depth:
                self.stopped_at = time.perf_counter()
            self.depth += 1

    def on_end(self, happening: Any) -> None:
        with self.lock:
            if self.depth == 1:
                self.lost += time.perf_counter() - self.stopped_at
            self.depth = max(self.depth - 1, 0)  # another thread may have begun before this was imported

    def __call__(self) -> float:
        with self.lock:
            return (self.stopped_at if self.depth else time.perf_counter()) - self.lost


clock = _Clock()
event.register("numba:compiler_lock", clock)

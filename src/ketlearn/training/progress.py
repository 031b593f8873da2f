"""A progress bar with the time left, on standard error."""

import sys
import threading
import time
from contextlib import AbstractContextManager
from typing import Any

QUIET_SECONDS = 2.0
REFRESH_SECONDS = 0.1


class ProgressBar(AbstractContextManager["ProgressBar"]):
    """`verbose=None` shows it only in a terminal or notebook, once a fit has proved to be long."""

    def __init__(self, done: int, total: int, verbose: bool | None) -> None:
        self.done, self.total, self.verbose = done, total, verbose
        self.position, self.loss = float(done), ""
        wanted = _someone_is_watching() if verbose is None else verbose
        self.next_refresh = time.monotonic() + (0 if verbose else QUIET_SECONDS) if wanted else None
        self.bar: Any = None

    def show(self, position: float, loss: float | None = None) -> None:
        """Report the epochs done, which may include a part of one, and the latest loss."""
        if self.next_refresh is None:
            return
        self.position, self.loss = position, self.loss if loss is None else f"loss {loss:.4g}"
        if time.monotonic() >= self.next_refresh:
            self._draw()
            self.next_refresh = time.monotonic() + REFRESH_SECONDS

    def _draw(self) -> None:
        if self.bar is None:
            self.bar = _rich_bar(transient=not self.verbose)
            self.bar.add_task("", total=self.total - self.done)
            self.bar.start()
        text = f"epoch {int(self.position)}/{self.total} {self.loss}"
        (task,) = self.bar.task_ids
        self.bar.update(task, completed=self.position - self.done, description=text, refresh=True)

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self._draw()
            self.bar.stop()


def _someone_is_watching() -> bool:
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return interactive and threading.current_thread() is threading.main_thread()


def _rich_bar(transient: bool) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=transient,
        redirect_stdout=False,
        redirect_stderr=False,
    )

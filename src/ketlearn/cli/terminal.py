"""What the command says: results on standard output, and everything else on standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ketlearn.printing import writable
from ketlearn.study.text import printable

LOG_SECONDS = 10  # between lines of progress where there is no terminal


def say(*lines: str, aside: bool = False) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr if aside else sys.stdout, flush=True)


def say_json(result: Any) -> None:
    finite = json.loads(json.dumps(result), parse_constant=lambda _: None)  # JSON has no NaN or infinity
    print(json.dumps(finite, indent=2))


def say_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [[writable(printable(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(*("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def complain(error: Exception) -> None:
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    elif isinstance(error, ValueError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error}"
    say(*f"error: {message}".split("\n"), aside=True)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {' '.join(str(message).split())}", aside=True)


@contextmanager
def progress(unit: str, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """A function of (done, total) that shows the time left: as a bar in a terminal, or else in lines."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), unit, TimeRemainingColumn(), "left"
    hidden = quiet or not console.is_terminal
    with Progress(
        *columns, console=console, transient=True, disable=hidden, speed_estimate_period=3600
    ) as bar:
        task, logged = bar.add_task("", total=None), time.monotonic()

        def show(done: int, total: int) -> None:
            nonlocal logged
            bar.update(task, completed=done, total=total)
            left = bar.tasks[0].time_remaining
            if hidden and not quiet and left and time.monotonic() - logged > LOG_SECONDS:
                say(f"{done} of {total} {unit}, about {left:.0f} s left", aside=True)
                logged = time.monotonic()

        yield show

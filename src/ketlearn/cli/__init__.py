"""The `ketlearn` command."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from ketlearn.cli.commands import app
from ketlearn.cli.terminal import complain, show_warning
from ketlearn.printing import SPELLED_OUT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Set KETLEARN_TRACEBACK=1 to see where an error arose."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors=SPELLED_OUT)
    # A kill unwinds as Ctrl-C does, so that half-written files and workers are cleared away.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            app(arguments, prog_name="ketlearn", obj=arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        if os.environ.get("KETLEARN_TRACEBACK"):
            raise
        complain(error)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 1

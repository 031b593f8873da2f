"""What the benchmark scripts share. It needs only the standard library, so a peer's environment can run it."""

import argparse
import math
import re
import time
from pathlib import Path

# Left alone, glibc gives large blocks back to the system, and page faults can take half of a JAX step.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_TOP_PAD_": str(2**28),
}


def timed(work, repeats=math.inf, seconds=math.inf, least=1):
    """The best time, which leaves out any compilation, and the last result.

    After `least` calls, it stops at `repeats` calls or once `seconds` are spent.
    """
    best, spent, calls = math.inf, 0.0, 0
    while calls < least or (calls < repeats and spent < seconds):
        result = None  # so that two results are never in memory together
        start = time.perf_counter()
        result = work()
        taken = time.perf_counter() - start
        best, spent, calls = min(best, taken), spent + taken, calls + 1
    return best, result


def peak_mb():
    """This process's peak resident memory, on Linux. `ru_maxrss` would count its parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 // 10**6


def row(*cells):
    """Print one line of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings, text=(0,)):
    """Start a Markdown table. The columns in `text` are set to the left, and the others to the right."""
    print()
    row(*headings)
    row(*("---" if k in text else "--:" for k in range(len(headings))))


def command_line(description):
    """A parser that has the option of every script."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--smoke", action="store_true", help="run a tiny size")
    return parser

"""What the benchmark scripts share. It needs only the standard library, so a peer's environment can run it."""

import argparse
import math
import os
import re
import subprocess
import sys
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


def run_sections(script, description, functions, **paths):
    """Run the sections that the command line names, each in a process of its own.

    `paths` are the script's further options, each with the environment variable that holds its default.
    """
    sections, parser = {each.__name__: each for each in functions}, command_line(description)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)}; by default all"
    )
    for option, variable in paths.items():
        parser.add_argument(f"--{option}", default=os.environ.get(variable, ""))
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section is named {unknown.pop()}")
    if len(options.sections) == 1:
        sections[options.sections[0]](options)
        return
    passed = [f"--{option}={getattr(options, option)}" for option in paths] + ["--smoke"] * options.smoke
    for name in options.sections or sections:
        subprocess.run([sys.executable, script, name, *passed], check=True)

"""Run the benchmarks, and write what each prints between its marks on a page of the manual.

python benchmarks/run.py PAGE [SECTION ...]

A mark names a script and its arguments: <!-- run: kernels.py gram -->, up to <!-- end -->. A section is
chosen by any part of that text. One that fails keeps its old figures, and is named at the end.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from harness import KEEP_FREED_MEMORY

HERE = Path(__file__).resolve().parent
BESIDE_PEERS = (
    "kernels.py",
    "iris.py",
    "formats.py",
    "devices.py",
    "analysis.py",
    "born.py",
    "zoo.py",
    "dense.py",
    "dynamic.py",
    "frameworks.py",
    "pennylane_demos.py",
    "qiskit_ml.py",
    "readouts.py",
    "searching.py",
    "wide.py",
    "wide_methods.py",
)  # in one process


def rewrite(page, command):
    script, *arguments = command.split()
    done = subprocess.run(
        [sys.executable, HERE / script, *arguments],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=HERE.parent,
        env=os.environ | (KEEP_FREED_MEMORY if script in BESIDE_PEERS else {}),
    )
    before, mark, after = page.read_text().partition(f"<!-- run: {command} -->")
    page.write_text(f"{before}{mark}\n\n{done.stdout.strip()}\n\n{after[after.index('<!-- end -->') :]}")


def main(page, chosen):
    failed = []
    for command in re.findall(r"<!-- run: (.*) -->", page.read_text()):
        if not chosen or any(text in command for text in chosen):
            print(time.strftime("%H:%M:%S"), command, file=sys.stderr)
            try:
                rewrite(page, command)
            except subprocess.CalledProcessError:
                failed.append(command)
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

"""The command, timed as whole processes: --help, compare on the penguins, and predict on a million rows.

python benchmarks/command.py [--smoke] [--penguins FILE]
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import command_line, row, table

import ketlearn as kl

PENGUINS = Path(__file__).resolve().parents[2] / "shared" / "data" / "csv" / "penguins.csv"


def run(*words: object) -> tuple[float, float, str]:
    """The seconds, the main process's peak megabytes, and the output of one command."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began, peak = time.perf_counter(), 0
        child = psutil.Popen(
            [sys.executable, "-m", "ketlearn", *map(str, words)], stdout=output, stderr=errors
        )
        while child.poll() is None:
            with suppress(psutil.Error):  # it has just ended
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.005)
        seconds = time.perf_counter() - began
        output.seek(0), errors.seek(0)
        if child.returncode:
            raise subprocess.SubprocessError(errors.read())
        return seconds, peak / 1e6, output.read()


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--penguins", type=Path, default=PENGUINS, help="the Palmer penguins as CSV")
    arguments = parser.parse_args()
    table("Command", "Seconds", "Peak MB of the main process", "Check", text=(0, 3))

    def show(title: str, seconds: float, megabytes: float, check: str) -> None:
        row(title, f"{seconds:.2f}", f"{megabytes:.0f}", check)

    show("`--help`", *min(run("--help")[:2] for _ in range(5)), "best of 5")
    with tempfile.TemporaryDirectory() as name:
        folder, data, target = Path(name), arguments.penguins, "species"
        if arguments.smoke:
            from sklearn.datasets import load_iris

            load_iris(as_frame=True).frame.to_csv(data := folder / "iris.csv", index=False)
            target = "target"
        models = ["kernel"] if arguments.smoke else ["variational", "kernel"]
        for model in models:  # this also fills the cache of compiled kernels
            run("fit", data, "-t", target, "-m", model, "-o", folder / model)
        small = ["-m", "kernel", "--budget", 1, "--cv", 2, "-j", 1] * arguments.smoke
        *cost, output = run(
            "compare", data, "-t", target, "--report", folder / "report.html", "--json", *small
        )
        found = json.loads(output)
        show(
            f"`compare {data.name} --report`",
            *cost,
            f"{len(found['models'])} models; outcome: {found['outcome']}",
        )

        frame = pd.read_csv(data)
        for rows in [2000] if arguments.smoke else [250_000, 1_000_000]:
            chosen = np.random.default_rng(0).integers(len(frame), size=rows)
            frame.iloc[chosen].to_csv(folder / "rows.csv", index=False)
            for model in models:
                *cost, _ = run("predict", folder / model, folder / "rows.csv", "-o", folder / "out.csv")
                expected = kl.load(folder / model).predict(frame)[chosen]
                assert np.array_equal(pd.read_csv(folder / "out.csv")["prediction"], expected)
                show(f"`predict`, {model}, {rows:,} rows", *cost, "equal to the library's predictions")


if __name__ == "__main__":
    main()

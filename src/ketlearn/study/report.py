"""A comparison as one self-contained HTML page."""

import math
import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import jinja2

from ketlearn.store.atomic import replacing
from ketlearn.study.candidates import CHANCE, CLASSICAL, CONTROL, QUANTUM
from ketlearn.study.comparison import Comparison
from ketlearn.study.figures import sections
from ketlearn.study.metrics import METRICS
from ketlearn.study.text import counted, printable

KINDS = {
    QUANTUM: "quantum",
    CONTROL: "quantum, entangling gates removed",
    CLASSICAL: "classical",
    CHANCE: "guessing",
}
PACKAGES = ("ketlearn", "numpy", "scipy", "numba", "scikit-learn", "pandas")
LOWEST_SHOWN = -0.5  # R² has no floor, and one bad model should not flatten the rest


def write_report(
    comparison: Comparison,
    path: str | os.PathLike[str],
    title: str = "Did the quantum model help?",
    command: str = "",
    reading: Sequence[str] = (),
    robustness: Any = None,
) -> None:
    table, problem = comparison.table, comparison.problem
    low = math.floor(20 * max(table["low"].min(), LOWEST_SHOWN)) / 20
    high = max(math.ceil(20 * table["high"].max()) / 20, low + 0.05)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ketlearn.study", ""),
        autoescape=True,
        finalize=printable,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    size = (
        f"{counted(len(problem.y), 'row')} and {counted(problem.X.shape[1], 'column')}, for {problem.task}."
    )
    page = environment.get_template("report.html.jinja").render(
        title=title,
        finding=comparison.finding,
        metric=METRICS[comparison.metric].title,
        rows=table.reset_index().to_dict("records"),
        about={name: candidate.about for name, candidate in comparison.candidates.items()},
        axis=(low, high),
        place=lambda score: round(100 * (min(max(score, low), high) - low) / (high - low)),
        kinds=[(kind, meaning) for kind, meaning in KINDS.items() if kind in set(table["kind"])],
        notes=comparison.notes,
        sections=sections(comparison, robustness),
        reading=reading or [size],
        command=command,
        seed=problem.seed,
        versions=[f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PACKAGES)],
    )
    with replacing(path) as file:
        file.write(page.encode())

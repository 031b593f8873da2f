"""How `fit` and `compare` give results: as text, as JSON and as a report."""

import shlex
import textwrap
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from ketlearn.cli.tables.dataset import Dataset
from ketlearn.cli.terminal import say, say_table
from ketlearn.study.comparison import Comparison
from ketlearn.study.statistics import METRIC_TITLES


def summary(data: Dataset) -> dict[str, Any]:
    """The part of a JSON result that describes the data."""
    return {
        "task": data.task,
        "target": data.target,
        "rows": len(data.y),
        "features": [name for name in data.layout if name in data.X],
        "dropped": data.dropped,
        "reading": data.notes,
    }


def findings(comparison: Comparison) -> dict[str, Any]:
    """The part of a JSON result that describes a comparison."""
    return {
        "metric": comparison.metric,
        "verdict": comparison.verdict,
        "outcome": comparison.outcome,
        "p_value": comparison.p_value,
        "models": comparison.table.reset_index().to_dict("records"),
        "notes": comparison.notes,
    }


def show(comparison: Comparison) -> None:
    rows = [
        (
            str(row.Index),
            row.kind,
            f"{row.score:.3f}",
            f"{row.low:.3f} to {row.high:.3f}",
            f"{row.fit_seconds:.2f} s",
        )
        for row in comparison.table.itertuples()
    ]
    say(*_wrapped(comparison.notes), "")
    say_table(
        [("model", "kind", f"held-out {METRIC_TITLES[comparison.metric]}", "95% interval", "one fit"), *rows]
    )
    say("", comparison.finding.headline, *_wrapped(comparison.finding.sentences))


def _wrapped(sentences: Iterable[str]) -> list[str]:
    return [line for sentence in sentences for line in textwrap.wrap(sentence, 110, subsequent_indent="  ")]


def write_report(arguments: SimpleNamespace, data: Dataset, comparison: Comparison, **more: Any) -> None:
    words = [word for word in arguments.context.obj if word != "--resume"]
    if not any(word.startswith("--seed") for word in words):
        words += ["--seed", str(arguments.seed)]
    title = f"Predicting {data.target} in {arguments.data.name}"
    comparison.report(
        arguments.report, title=title, command=shlex.join(["ketlearn", *words]), reading=data.notes, **more
    )
    say(f"Wrote the report to {arguments.report}.", aside=arguments.json)

"""What `fit` and `compare` share: their data, their checkpoint and how they give results."""

import shlex
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import joblib
import numpy as np
import pandas as pd

import ketlearn as kl
from ketlearn.circuit.circuit import Circuit
from ketlearn.cli.circuits import given_circuit
from ketlearn.cli.paths import check_outputs
from ketlearn.cli.tables.dataset import Choices, Dataset, read_dataset
from ketlearn.cli.tables.options import reading_options
from ketlearn.cli.terminal import say, say_table
from ketlearn.errors import KetlearnError
from ketlearn.store.checkpoints import Checkpoint
from ketlearn.store.codec import encode
from ketlearn.study import catalogue
from ketlearn.study.comparison import Comparison
from ketlearn.study.preparation import preparation
from ketlearn.study.statistics import METRIC_TITLES
from ketlearn.study.text import counted

# These change where results go or how fast they come, not what they are; the data count by their content.
NOT_PART_OF_A_JOB = {
    *("context", "data", "test", "circuit", "output", "report", "json", "quiet", "jobs", "cluster"),
    *("resume", "checkpoint", "checkpoint_every", "robustness"),
}


def checkpoint_path(arguments: SimpleNamespace) -> Path | None:
    beside = getattr(arguments, "output", None) or arguments.report
    return arguments.checkpoint or (beside and Path(f"{beside}.checkpoint"))


def read_inputs(arguments: SimpleNamespace, models: Iterable[str]) -> tuple[Dataset, Circuit | None]:
    """Check the paths, read the table and the circuit, and say how the table was read."""
    outputs = [getattr(arguments, "output", None), arguments.report, checkpoint_path(arguments)]
    check_outputs(outputs, [arguments.data, arguments.test, arguments.circuit])
    if arguments.resume and outputs[-1] is None:
        raise KetlearnError("--resume needs the output, --report or --checkpoint path of the first run.")
    if arguments.test and arguments.group:
        raise KetlearnError("--test and --group are two ways to split the rows; give one of them.")
    circuit = given_circuit(arguments) if arguments.circuit else None
    if circuit is not None and not circuit.n_inputs:
        raise KetlearnError(
            f"{arguments.circuit} takes no features. Name the parameters that hold them with --inputs."
        )
    lists = (arguments.drop or (), arguments.keep or (), arguments.text or ())
    task = arguments.task and arguments.task.value
    by_position = circuit is not None or any(map(catalogue.takes_images, models))
    choices = Choices(arguments.target, task, arguments.group, *lists, by_position=by_position)
    data = read_dataset(arguments.data, reading_options(arguments), choices, arguments.test)
    if circuit is not None:
        data.notes.append(_how_the_circuit_is_fed(data, circuit, arguments.scale))
    say(*data.notes, "", aside=arguments.json)
    return data, circuit


def _how_the_circuit_is_fed(data: Dataset, circuit: Circuit, scale: bool) -> str:
    width = preparation().fit_transform(data.X).shape[1]
    if width < circuit.n_inputs or (width > circuit.n_inputs and not scale):
        raise KetlearnError(
            f"The table gives {counted(width, 'feature')} (one for each number and each category), "
            f"but the circuit has {counted(circuit.n_inputs, 'input')}."
        )
    how = "as they are" if not scale else "scaled to angles (--no-scale passes them as they are)"
    if width > circuit.n_inputs:
        how = f"reduced to {counted(circuit.n_inputs, 'principal component')} and scaled to angles"
    return f"The circuit gets the {counted(width, 'feature')} {how}."


@contextmanager
def checkpoint_for(
    arguments: SimpleNamespace, data: Dataset, circuit: Circuit | None
) -> Iterator[Checkpoint | None]:
    """The job's checkpoint, which is removed once the block has finished."""
    if (path := checkpoint_path(arguments)) is None:
        yield None
        return
    settings = {name: repr(value) for name, value in vars(arguments).items() if name not in NOT_PART_OF_A_JOB}
    matrices: list[np.ndarray] = []
    rows = pd.util.hash_pandas_object(data.X).to_numpy(), repr(data.y.tolist()), data.groups, data.test
    job = joblib.hash([kl.__version__, repr(settings), repr(encode(circuit, matrices)), matrices, rows])
    checkpoint = Checkpoint(path, job, getattr(arguments, "checkpoint_every", 0))
    if checkpoint.foreign and arguments.resume:
        raise KetlearnError(
            f"The checkpoint {path} was made with other data or settings. "
            "Repeat the first command, or leave out --resume to start again."
        )
    # The same job goes on even without --resume: it ends the same, and a forgotten flag loses nothing.
    if checkpoint.state is not None:
        say(f"Resuming from {path}.", aside=True)
    elif checkpoint.foreign:
        say(f"Starting afresh: {path} was made with other data or settings.", aside=True)
    elif arguments.resume:
        say(f"There is no {path}; starting afresh.", aside=True)
    try:
        yield checkpoint
    except KeyboardInterrupt:
        if path.exists():
            say(f"Stopped. Add --resume to the same command to go on from {path}.", aside=True)
        raise
    checkpoint.discard()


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

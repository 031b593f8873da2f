"""`ketlearn benchmark`."""

import pkgutil
import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ketlearn.cli.arguments import check_outputs
from ketlearn.cli.benchmark_data import datasets
from ketlearn.cli.tables.writing import write_text
from ketlearn.cli.terminal import progress, say, say_json, say_table
from ketlearn.datasets import Split
from ketlearn.errors import KetlearnError
from ketlearn.plot.ranks import ranking, ranking_size
from ketlearn.store.atomic import replacing
from ketlearn.study.benchmark.protocol import Benchmark, benchmark
from ketlearn.study.search.catalogue import BENCHMARK_MODELS
from ketlearn.study.search.ledger import SCORED
from ketlearn.study.search.lineup import entrants
from ketlearn.study.text import counted

TABLE, PLOT = "results.csv", "ranking.png"
MOST_REASONS = 10


def run(arguments: SimpleNamespace) -> None:
    models = _models(
        [name.strip() for given in arguments.models or BENCHMARK_MODELS for name in given.split(",")]
    )
    if arguments.output.is_dir():
        check_outputs([arguments.output / TABLE, arguments.output / PLOT], [*map(Path, arguments.data)])
    sets: dict[str, Split] = {}
    for given in dict.fromkeys(arguments.data):
        for name, data in datasets(given, arguments):
            if sets.setdefault(name, data) is not data:
                raise KetlearnError(
                    f"Two data sets are called {name}; give each once, and rename a file if need be."
                )
    with progress("fits", arguments.quiet) as show:
        result = benchmark(
            sets,
            models,
            folder=arguments.output,
            cv=arguments.cv,
            seeds=arguments.seeds,
            retry=arguments.retry,
            n_jobs=arguments.jobs,
            cluster=arguments.cluster,
            progress=show,
        )
    _write(result, arguments.output)
    if arguments.json:
        tables = {"results": result.table, "ranking": result.ranking().reset_index()}
        say_json({name: table.to_dict("records") for name, table in tables.items()})
    else:
        _show(result, arguments.output)
    _explain_missing_scores(result.fits)
    if not result.table["n_seeds"].any():
        raise KetlearnError("No model has a score.")


def _models(names: list[str]) -> dict[str, Any]:
    built_in = [name for name in names if ":" not in name]
    models: dict[str, Any] = entrants(built_in) if built_in else {}
    for given in (name for name in names if ":" in name):
        source, _, name = given.rpartition(":")
        try:
            model = runpy.run_path(source)[name] if source.endswith(".py") else pkgutil.resolve_name(given)
        except Exception as error:
            raise KetlearnError(
                f"Cannot load {name!r} from {source}: {type(error).__name__}: {error}"
            ) from error
        models[given if name in models else name] = model
    return models


def _write(result: Benchmark, folder: Path) -> None:
    with replacing(folder / TABLE) as file:
        write_text([result.table.astype(object).fillna("")], file)
    figure = Figure(ranking_size(result), layout="constrained")
    ranking(result, figure.add_subplot())
    with replacing(folder / PLOT) as file:
        figure.savefig(file, format="png", dpi=150)


def _show(result: Benchmark, folder: Path) -> None:
    rows = [["data set", "model", "test accuracy", "seeds", "fits without a score", "best setting"]]
    for row in result.table.to_dict("records"):
        accuracy = f"{row['test_acc_mean']:.3f} ± {row['test_acc_std']:.3f}" if row["n_seeds"] else "none"
        lost = [f"{row[kind]} {kind.replace('_', ' ')}" for kind in ("failed", "not_converged") if row[kind]]
        setting = "" if pd.isna(row["best_hyperparams"]) else row["best_hyperparams"][1:-1].replace('"', "")
        rows.append([row["dataset"], row["model"], accuracy, str(row["n_seeds"]), ", ".join(lost), setting])
    say_table(rows)
    if result.table["dataset"].nunique() > 1:
        places = [
            [str(name), f"{rank:.2f}", f"{accuracy:.3f}" if sets else "none", str(sets)]
            for name, rank, accuracy, sets in result.ranking().itertuples()
        ]
        say("")
        say_table([["model", "mean rank", "mean test accuracy", "sets with a score"], *places])
    say("", f"Wrote {folder / TABLE} and {folder / PLOT}.")


def _explain_missing_scores(fits: pd.DataFrame) -> None:
    lost = fits[fits["status"] != SCORED].groupby(["model", "status"])["message"]
    for (model, status), messages in list(lost)[:MOST_REASONS]:
        reason = " ".join(messages.iloc[0].split())[:300]
        say(f"warning: {model}: {counted(len(messages), 'fit')} {status}. The first: {reason}", aside=True)

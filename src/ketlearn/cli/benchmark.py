"""`ketlearn benchmark`: its arguments. The work is imported only when it runs, so that help is instant."""

from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

from typer import Argument, Option

from ketlearn.cli import options as o


def benchmark(
    data: Annotated[
        list[str],
        Argument(
            help="A family or set of the paper, such as two_curves or linearly_separable_6d; a "
            "NAME_train.csv beside its NAME_test.csv, or a folder of such pairs; or a table, with --target."
        ),
    ],
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            "-m",
            metavar="NAME",
            help="A model, such as iqp-kernel; a group: tabular, separable, image or classical; or "
            "your own, as FILE.py:NAME or MODULE:NAME. By default tabular and classical. May be repeated.",
        ),
    ] = None,
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="FOLDER", help="Where results are kept. A rerun skips finished fits."
        ),
    ] = Path("benchmark"),
    json: o.Json = False,
    cv: Annotated[int, Option(min=2, metavar="N", help="The folds of the search.")] = 5,
    seeds: Annotated[
        int, Option(min=1, metavar="N", help="How often each winner is refitted and tested.")
    ] = 5,
    retry: Annotated[
        bool, Option("--retry", help="Run again the fits that failed or did not converge.")
    ] = False,
    jobs: Annotated[
        int, Option("--jobs", "-j", metavar="N", help="Worker processes; -1 is one for each core.")
    ] = -1,
    cluster: o.Cluster = None,
    mnist: Annotated[
        Path | None,
        Option(metavar="FILE", help="MNIST as an .npz file with images and labels, for its families."),
    ] = None,
    target: o.Target = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    text: o.Text = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    quiet: o.Quiet = False,
) -> None:
    """Tune and test classifiers on data sets by the protocol of "Better than classical?", and rank them."""
    arguments = SimpleNamespace(**locals())
    from ketlearn.cli.benchmark_run import run

    run(arguments)

"""`ketlearn fit`."""

import ast
from types import SimpleNamespace
from typing import Any

import numpy as np

import ketlearn as kl
from ketlearn.circuit.circuit import Circuit
from ketlearn.cli import results
from ketlearn.cli.backends import set_backend
from ketlearn.cli.checkpoints import checkpoint_for
from ketlearn.cli.inputs import read_inputs
from ketlearn.cli.tables.dataset import Dataset
from ketlearn.cli.terminal import progress, say, say_json
from ketlearn.errors import KetlearnError
from ketlearn.store.checkpoints import Checkpoint
from ketlearn.store.files import save
from ketlearn.study import catalogue
from ketlearn.study.baselines import baseline
from ketlearn.study.clock import clock
from ketlearn.study.comparison import Comparison, leaks, problem_of
from ketlearn.study.preparation import preparation
from ketlearn.study.running import run_trials
from ketlearn.study.splits import Split, check_splits, held_out
from ketlearn.study.text import counted, listing
from ketlearn.study.trials import Candidate, Problem, Trial, pipeline, scored
from ketlearn.study.verdict import CLASSICAL, QUANTUM

MOST_SVM_ROWS = 5000  # past this, boosting is the baseline: an SVM's time grows with the square of the rows


def run(arguments: SimpleNamespace) -> None:
    name = arguments.model and catalogue.quantum_name(arguments.model)
    if (arguments.report or arguments.robustness) and not (arguments.holdout or arguments.test):
        raise KetlearnError(
            "--report and --robustness need held-out rows: raise --holdout above 0, or give --test."
        )
    data, circuit = read_inputs(arguments, [name] if name else [])
    name = name or catalogue.usual_names(circuit)[0]
    problem = problem_of(data.X, data.y, data.groups, data.task, arguments.metric, arguments.seed)
    train, test = split = _split(arguments, data, problem)
    estimator = _estimator(name, arguments, problem, circuit)
    result: dict[str, Any] = {"score": None, "metric": problem.metric, "model": name}
    with checkpoint_for(arguments, data, circuit) as checkpoint:
        say(f"Training the {name} model on {counted(len(train), 'row')}.", aside=arguments.json)
        began = clock()
        steps = preparation(data.layout, data.target)
        rows = steps.fit_transform(problem.X.iloc[train])
        model = pipeline(steps, _trained(estimator, rows, problem.y[train], checkpoint, arguments.quiet))
        seconds = clock() - began
        if arguments.output:
            save(model, arguments.output)
            say(f"Saved the model to {arguments.output}.", aside=arguments.json)
        if len(test):
            trial = scored(model, problem, test, seconds)
            result |= _results(
                name, _beside_baselines(name, trial, problem, split, arguments), data, arguments
            )
    if arguments.json:
        sizes = {"train_rows": len(train), "test_rows": len(test), "seconds": seconds, "seed": arguments.seed}
        say_json(result | sizes | results.summary(data))


def _results(name: str, comparison: Comparison, data: Dataset, arguments: SimpleNamespace) -> dict[str, Any]:
    """Show and report the held-out scores, and return them for --json."""
    table, rival, robustness = comparison.table, comparison.best(CLASSICAL), None
    result = {
        "score": table.score[name],
        "interval": [table.low[name], table.high[name]],
        "baseline": {"model": rival, "score": table.score[rival]},
        **results.findings(comparison),
    }
    if not arguments.json:
        results.show(comparison)
    if arguments.robustness:
        model, problem, test = comparison.fitted(name), comparison.problem, comparison.splits[0][1]
        rows = model[:-1].transform(problem.X.iloc[test])
        robustness = kl.robustness(
            model[-1], rows, problem.y[test], metric=problem.metric, random_state=problem.seed
        )
        result["robustness"] = robustness.to_dict()
        if not arguments.json:
            say("", *str(robustness).split("\n"))
    if arguments.report:
        results.write_report(arguments, data, comparison, robustness=robustness)
    return result


def _split(arguments: SimpleNamespace, data: Dataset, problem: Problem) -> Split:
    if data.test is None:
        split = held_out(problem.units, problem.classes, arguments.holdout, problem.seed)
    else:
        split = np.flatnonzero(~data.test), np.flatnonzero(data.test)
    if arguments.holdout or arguments.test:
        check_splits([split], problem.classes)
    return split


def _estimator(name: str, arguments: SimpleNamespace, problem: Problem, circuit: Circuit | None) -> Any:
    estimator = catalogue.named(name, problem, circuit, arguments.scale).estimator
    set_backend(estimator, arguments)
    known, settings = estimator.get_params(), {}
    if arguments.max_iter is not None:
        if not hasattr(estimator, "resume"):
            raise KetlearnError(f"The {name} model is not trained in epochs; leave out --max-iter.")
        settings["max_iter"] = arguments.max_iter
    for setting in arguments.settings or ():
        key, equals, text = setting.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or key not in known:
            raise KetlearnError(
                f"--set takes NAME=VALUE, not {setting!r}. The {name} model has {listing(known, 40)}."
            )
        try:
            settings[key] = ast.literal_eval(
                {"true": "True", "false": "False", "none": "None"}.get(text, text)
            )
        except (ValueError, SyntaxError):
            settings[key] = text
    return estimator.set_params(**settings)


def _trained(estimator: Any, X: np.ndarray, y: np.ndarray, checkpoint: Checkpoint | None, quiet: bool) -> Any:
    """Fit, or go on from the checkpoint. A model that can resume offers itself to it after each epoch."""
    if not hasattr(estimator, "resume"):
        return estimator.fit(X, y)
    kept = checkpoint and checkpoint.state
    estimator = estimator if kept is None else kept
    estimator.set_params(callback=checkpoint and checkpoint.offer, verbose=not quiet)
    (estimator.fit if kept is None else estimator.resume)(X, y)
    return estimator.set_params(callback=None, verbose=None)


def _beside_baselines(
    name: str, trial: Trial, problem: Problem, split: Split, arguments: SimpleNamespace
) -> Comparison:
    names = ["linear", "svm" if len(split[0]) <= MOST_SVM_ROWS else "boosting"]
    baselines = {other: baseline(other, problem).cut(3) for other in [*names, "dummy"]}
    with progress("classical baselines", arguments.quiet) as show_progress:
        trials = {name: [trial]} | run_trials(baselines, problem, [split], progress=show_progress)
    notes = [
        f"Scores are on {counted(len(split[1]), 'held-out row')}. Only the classical models were tuned; "
        "ketlearn compare is the thorough test.",
        *leaks(problem, [split]),
    ]
    return Comparison(problem, [split], {name: Candidate(QUANTUM, None)} | baselines, trials, notes)

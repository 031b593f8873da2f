"""`ketlearn fit`."""

import ast
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

import ketlearn as kl
from ketlearn.circuit.circuit import Circuit
from ketlearn.cli import results
from ketlearn.cli.arguments import set_backend
from ketlearn.cli.checkpoints import checkpoint_for
from ketlearn.cli.devices import build_for_device
from ketlearn.cli.inputs import read_inputs
from ketlearn.cli.tables.dataset import Dataset
from ketlearn.cli.terminal import progress, say, say_json
from ketlearn.errors import KetlearnError
from ketlearn.estimators.base import Trainable
from ketlearn.store.checkpoints import Checkpoint
from ketlearn.store.files import save
from ketlearn.study.compare.comparison import Comparison
from ketlearn.study.compare.contest import Contest
from ketlearn.study.compare.leaks import repeated_rows, telling_columns
from ketlearn.study.compare.trials import pipeline, scored
from ketlearn.study.data.metrics import METRICS
from ketlearn.study.data.preparation import preparation
from ketlearn.study.data.problem import LearningTask, problem_of
from ketlearn.study.data.splits import Split, check_splits, split_by
from ketlearn.study.search import catalogue
from ketlearn.study.search.baselines import baseline, dummy
from ketlearn.study.search.candidates import CLASSICAL, QUANTUM, Candidate
from ketlearn.study.search.clock import clock
from ketlearn.study.search.fitting import scorer, trained
from ketlearn.study.text import counted, listing

BASELINE_SETTINGS = {"linear": 3, "svm": 3, "boosting": 1}  # boosting is slow to tune, and needs it least


def run(arguments: SimpleNamespace) -> None:
    name = arguments.model and catalogue.quantum_name(arguments.model)
    if (arguments.report or arguments.robustness) and not (arguments.holdout or arguments.test):
        raise KetlearnError(
            "--report and --robustness need held-out rows: raise --holdout above 0, or give --test."
        )
    data, circuit = read_inputs(arguments, [name] if name else [])
    name = name or catalogue.usual_names(circuit)[0]
    problem = problem_of(data.X, data.y, data.groups, data.task, arguments.metric, arguments.seed, data.times)
    train, test = split = problem.held_out(arguments.holdout) if data.test is None else split_by(data.test)
    if arguments.holdout or arguments.test:
        check_splits([split], problem.classes, problem.times is not None)
    estimator, cautions = _estimator(name, arguments, problem, circuit), telling_columns(problem)
    result: dict[str, Any] = {"score": None, "metric": problem.metric, "model": name, "cautions": cautions}
    with checkpoint_for(arguments, data, circuit) as checkpoint:
        results.say_wrapped(cautions, aside=arguments.json)
        if checkpoint and checkpoint.state is not None:
            estimator = checkpoint.state
        weight = getattr(estimator, "class_weight", problem.class_weight)
        weighted = ", with the classes weighted" * bool(weight)
        device = f" for {arguments.hardware}" if arguments.hardware else ""
        say(
            f"Training the {name} model{device} on {counted(len(train), 'row')}{weighted}.",
            aside=arguments.json,
        )
        began = clock()
        steps = preparation(data.layout, data.target)
        rows = steps.fit_transform(problem.X.iloc[train])
        if isinstance(estimator, Trainable):
            _train_in_epochs(estimator, rows, problem.y[train], weight, checkpoint, arguments.quiet)
        else:
            trained(estimator, rows, problem.y[train], weight, problem.metric)
        if arguments.hardware is not None:  # its shots are on record, and a wide model's could not be drawn
            estimator.set_params(backend=None)
        model, seconds = pipeline(steps, estimator), clock() - began
        if arguments.output:
            save(model, arguments.output)
            say(f"Saved the model to {arguments.output}.", aside=arguments.json)
        if len(test):
            with progress("classical baselines", arguments.quiet) as show_progress:
                contest = Contest(problem, [split], _notes(problem, split), show_progress)
                trial = scored(model, problem, test, seconds)
                contest.enter(name, Candidate(QUANTUM, estimator, class_weight=weight), [trial])
                contest.run(_baselines(problem, weight))
                comparison = contest.settle(cautions)
            result |= _results(name, comparison, data, arguments)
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
        results.show(comparison, cautions=False)
    if deployment := results.deployment(comparison, arguments):
        result["deployment"] = deployment.to_dict()
    if arguments.robustness:
        model, problem, test = comparison.fitted(name), comparison.problem, comparison.splits[0][1]
        X, y, metric = model[:-1].transform(problem.X.iloc[test]), problem.y[test], METRICS[problem.metric]
        # An error is in the target's units, so its tolerance is a share of the error of guessing.
        tolerance = 0.01 * (1 if metric.higher_is_better else table.score["dummy"])
        robustness = kl.robustness(
            model[-1], X, y, metric=scorer(problem), tolerance=tolerance, random_state=problem.seed
        )
        robustness = replace(robustness, metric=metric.signed_title)
        result["robustness"] = robustness.to_dict()
        if not arguments.json:
            say("", *str(robustness).split("\n"))
    if arguments.report:
        results.write_report(arguments, data, comparison, robustness=robustness, deployment=deployment)
    return result


def _estimator(name: str, arguments: SimpleNamespace, problem: LearningTask, circuit: Circuit | None) -> Any:
    estimator = catalogue.named(name, problem, circuit, arguments.scale).estimator
    set_backend(estimator, arguments)
    build_for_device([estimator], arguments)
    known, settings = estimator.get_params(), dict[str, Any]()
    if "class_weight" in known:
        settings["class_weight"] = problem.class_weight
    if arguments.max_iter is not None:
        if "max_iter" not in known:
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


def _train_in_epochs(
    estimator: Trainable,
    X: np.ndarray,
    y: np.ndarray,
    weight: Any,
    checkpoint: Checkpoint | None,
    quiet: bool,
) -> None:
    """Fit, or go on if it came from the checkpoint, to which it offers itself after each epoch."""
    known = estimator.get_params(deep=False)
    weights = compute_sample_weight(weight, y) if weight and "class_weight" not in known else None
    watching: dict[str, Any] = {"callback": checkpoint and checkpoint.offer}
    if "verbose" in known:
        watching["verbose"] = not quiet
    estimator.set_params(**watching)
    (estimator.resume if checkpoint and checkpoint.state is estimator else estimator.fit)(X, y, weights)
    estimator.set_params(**dict.fromkeys(watching))


def _notes(problem: LearningTask, split: Split) -> list[str]:
    rows = counted(len(split[1]), "held-out row" if problem.times is None else "later row")
    return [f"Scores are on {rows}; ketlearn compare is the thorough test.", *repeated_rows(problem, [split])]


def _baselines(problem: LearningTask, class_weight: Any) -> dict[str, Candidate]:
    return {
        name: baseline(name, problem).cut(budget)._replace(class_weight=class_weight)
        for name, budget in BASELINE_SETTINGS.items()
    } | {"dummy": dummy(problem)}

"""Quantum models against tuned classical ones, on the same folds."""

import numbers
import os
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.expressions import ON_INPUTS, dependence
from ketlearn.circuit.operations import angles_of
from ketlearn.errors import KetlearnError
from ketlearn.models.unentangled import entangles
from ketlearn.printing import writable
from ketlearn.store.checkpoints import Checkpoint
from ketlearn.study.catalogue import Models, candidates_for
from ketlearn.study.inspection import circuit_of
from ketlearn.study.running import run_trials
from ketlearn.study.splits import Split, check_splits, folds, held_out, own_splits, units_of
from ketlearn.study.statistics import Design, checked_metric, row_scores
from ketlearn.study.targets import CLASSIFICATION, as_labels, checked_task
from ketlearn.study.text import counted, listing
from ketlearn.study.trials import INNER_FOLDS, Candidate, Problem, Trial, fitted
from ketlearn.study.verdict import CLASSICAL, NO_ENTANGLEMENT, QUANTUM, judge


class Comparison:
    """What `compare` found. It unpacks as `table, verdict`.

    `table` has a row for each model, best first; `fold_scores` a column for each. `verdict` is the answer in
    words, `outcome` is "quantum", "classical" or "none", and `p_value` allows for the number of models tried.
    """

    def __init__(
        self,
        problem: Problem,
        splits: list[Split],
        candidates: Mapping[str, Candidate],
        trials: Mapping[str, list[Trial]],
        notes: Sequence[str] = (),
    ) -> None:
        self.problem, self.splits, self.candidates, self.trials = problem, splits, candidates, trials
        kinds = {name: candidate.kind for name, candidate in candidates.items()}
        self.task, self.metric = problem.task, problem.metric
        design = Design(splits, problem.units)
        self.truth = problem.y[design.rows]
        scores = {name: row_scores(self.metric, self.truth, self.predicted(name)) for name in trials}
        self.finding = judge(scores, kinds, design, self.metric)
        self.outcome, self.p_value = self.finding.outcome, self.finding.p_value
        self.fold_scores = pd.DataFrame({name: design.by_fold(values) for name, values in scores.items()})
        rows = [
            (
                name,
                kinds[name],
                scores[name].mean(),
                *design.interval(scores[name], self.metric),
                np.mean([trial.fit_seconds for trial in runs]),
                np.mean([trial.predict_seconds for trial in runs]),
                sum(trial.total_seconds for trial in runs),
                candidates[name].described(statistics.mode(trial.choice for trial in runs)),
            )
            for name, runs in trials.items()
        ]
        columns = ["model", "kind", "score", "low", "high", "fit_seconds", "predict_seconds", "total_seconds"]
        table = pd.DataFrame(rows, columns=[*columns, "setting"]).set_index("model")
        self.table = table.sort_values("score", ascending=False, kind="stable")
        cautions = (f"{name}: {text}" for name, runs in trials.items() for text in runs[0].warnings)
        self.notes = [*notes, *dict.fromkeys(cautions)]

    @property
    def verdict(self) -> str:
        """Whether a quantum model helped, in plain words."""
        return " ".join([self.finding.headline, *self.finding.sentences])

    def predicted(self, model: str) -> np.ndarray:
        """A model's held-out predictions, in the order of `truth`."""
        return np.concatenate([trial.predicted for trial in self.trials[model]])

    def fitted(self, model: str) -> Pipeline:
        """A model as it was fitted on the first split, with its preparation of the columns."""
        trial = self.trials[model][0]
        if trial.model is None:  # a checkpoint keeps results only
            with warnings.catch_warnings(action="ignore"):
                refitted = fitted(self.candidates[model], trial.choice, self.problem, self.splits[0][0])
            self.trials[model][0] = trial._replace(model=refitted)
        return self.trials[model][0].model

    def best(self, kind: str) -> str:
        """The name of the "quantum" or "classical" model with the highest score."""
        return str(self.table.index[self.table["kind"] == kind][0])

    def report(self, path: str | os.PathLike[str], **details: Any) -> None:
        """Write one self-contained HTML page.

        It shows a `title`, a `command`, `reading` notes and a `robustness` result, if they are given.
        """
        from ketlearn.study.report import write_report

        write_report(self, path, **details)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.table, self.verdict))

    def __repr__(self) -> str:
        return writable(f"{self.verdict}\n\n{self.table[['kind', 'score', 'low', 'high']].round(3)}")


def compare(
    X: Any,
    y: Any,
    models: Models = None,
    *,
    baselines: Models = None,
    cv: Any = 5,
    groups: Any = None,
    task: str | None = None,
    metric: str | None = None,
    budget: int = 3,
    ablate: bool = True,
    max_rows: int | None = 2000,
    random_state: int = 0,
    n_jobs: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Comparison:
    """Did a quantum model help? Score quantum and classical models by nested cross-validation.

    X is an array or a DataFrame, which may have text columns and gaps. `models` and `baselines` each take
    names, estimators, or a dict from a name to an estimator or to `(estimator, parameter grid)`. Every model
    tries at most `budget` settings. With `ablate`, each quantum model also runs without its entangling gates.

    `cv` is a number of folds, a scikit-learn splitter or a list of (train, test) rows. With a number,
    duplicate rows and rows of one of the `groups` stay in one fold, and a table longer than `max_rows` is
    sampled. The fits run through joblib, on `n_jobs` workers; `progress(done, total)` hears of each.
    """
    problem = problem_of(X, y, groups, task, metric, random_state)
    candidates = candidates_for(models, baselines, problem, whole_number(budget, "budget", 1), ablate)
    if isinstance(cv, numbers.Integral):
        problem, notes = _sampled(problem, max_rows)
        splits = folds(problem.units, problem.classes, whole_number(cv, "cv", 2), problem.seed)
        notes.append(f"Scores come from {len(splits)}-fold cross-validation on {len(problem.y):,} rows.")
        if len(np.unique(problem.units)) < len(problem.y):
            notes.append(
                f"Duplicate rows{'' if groups is None else ' and rows of one group'} stay in one fold."
            )
    else:
        splits = own_splits(cv, problem.X, problem.y, groups)
        notes = [f"Scores come from {counted(len(splits), 'split')} that you gave.", *leaks(problem, splits)]
    check_splits(splits, problem.classes)
    notes += _tuning_notes(candidates, budget)
    trials = run_trials(candidates, problem, splits, n_jobs, progress, checkpoint)
    comparison = Comparison(problem, splits, candidates, trials, notes)
    if ablate:
        finding = comparison.finding
        comparison.finding = replace(finding, sentences=(*finding.sentences, *_ablation_caveats(comparison)))
    return comparison


def _ablation_caveats(comparison: Comparison) -> Iterator[str]:
    """Why a quantum model has no twin without entangling gates, or one that proves nothing."""
    for name, candidate in comparison.candidates.items():
        if candidate.kind != QUANTUM:
            continue
        twin = NO_ENTANGLEMENT.format(name)
        circuit = circuit_of(comparison.fitted(twin if twin in comparison.candidates else name))
        if twin in comparison.candidates:
            if circuit and not any(dependence(angle) & ON_INPUTS for angle in angles_of(circuit.operations)):
                yield f"Only entangling gates carry the features in {name!r}; without them it sees no data."
        elif circuit is None or any(map(entangles, circuit.operations)):
            yield f"The model {name!r} was not also run without entangling gates."
        else:
            yield f"The model {name!r} has no entangling gates to remove."


def _tuning_notes(candidates: Mapping[str, Candidate], budget: int) -> Iterator[str]:
    if budget == 1:
        yield "No model was tuned."
        return
    yield (
        f"Each model chose among at most {budget} settings, by {INNER_FOLDS}-fold cross-validation "
        "inside its training rows."
    )
    untuned = [n for n, c in candidates.items() if len(c.settings) == 1 and c.kind in (QUANTUM, CLASSICAL)]
    if untuned:
        yield f"Given no grid, and so not tuned: {listing(untuned)}."


def problem_of(X: Any, y: Any, groups: Any, task: str | None, metric: str | None, seed: int) -> Problem:
    """The checked data."""
    if not isinstance(X, pd.DataFrame) and np.ndim(X) != 2:
        raise KetlearnError(f"X must be a dense table of rows and features, not of shape {np.shape(X)}.")
    X = pd.DataFrame(X).infer_objects().reset_index(drop=True).rename(columns=str)
    if X.empty or X.columns.has_duplicates or any(dtype.kind == "c" for dtype in X.dtypes):
        raise KetlearnError("X needs at least one row and one column, distinct column names and real values.")
    y = np.asarray(y)
    if y.shape not in ((len(X),), (len(X), 1)):
        raise KetlearnError(f"y needs one value for each of the {len(X):,} rows of X, not shape {y.shape}.")
    y = y.ravel()
    if y.dtype.kind == "O" and not pd.isna(y).any():
        y = np.array(y.tolist())
    task = checked_task(y, task)
    y = as_labels(y) if task == CLASSIFICATION else y.astype(float)
    seed = whole_number(seed, "The seed")
    return Problem(X, y, units_of(X, groups), task, checked_metric(metric, task), seed)


def leaks(problem: Problem, splits: list[Split]) -> list[str]:
    """A note on test rows that a user's own split lets the models see."""
    seen = sum(int(np.isin(problem.units[test], problem.units[train]).sum()) for train, test in splits)
    note = f"{counted(seen, 'test row')} repeat a training row or share its group, which flatters the scores."
    return [note] if seen else []


def _sampled(problem: Problem, max_rows: int | None) -> tuple[Problem, list[str]]:
    total = len(problem.y)
    if max_rows is None or total <= whole_number(max_rows, "max_rows", 10):
        return problem, []
    rows = held_out(np.arange(total), problem.classes, max_rows / total, problem.seed)[1]
    sample = problem._replace(X=problem.X.iloc[rows], y=problem.y[rows], units=problem.units[rows])
    return sample, [
        f"A random {len(rows):,} of the {total:,} rows were used; raise the row limit to use more."
    ]

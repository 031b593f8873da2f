"""What a comparison found."""

import os
import statistics
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support
from sklearn.pipeline import Pipeline

from ketlearn.errors import KetlearnError
from ketlearn.printing import writable
from ketlearn.study.compare.trials import Trial, fitted
from ketlearn.study.compare.verdict import Judge
from ketlearn.study.data.metrics import METRICS, Scores
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.data.splits import Split
from ketlearn.study.data.statistics import FEWEST_UNITS, HeldOut
from ketlearn.study.deployment.protocol import assessed
from ketlearn.study.deployment.result import Deployment
from ketlearn.study.search.ablation import has_entanglement, shortcut_of
from ketlearn.study.search.candidates import CHANCE, CLASSICAL, QUANTUM, UNENTANGLED, Candidate
from ketlearn.study.search.fitting import outcomes, scorer
from ketlearn.study.text import counted, listing


class Comparison:
    """The result of `compare`. Print it, or unpack it as `table, verdict`.

    Attributes
    ----------
    table : DataFrame
        A row for each model, best first: its `kind`, its `score` with an interval from `low` to `high`, its
        times and its usual setting.
    fold_scores : DataFrame
        The score in each fold, with a column for each model.
    outcome : {"quantum", "classical", "none"}
        The side that won, if either did.
    p_value : float
        That of the best model's lead. It allows for the number of models tried.
    cautions : list of str
        A sentence for each column that gives the target away. Read these first.
    notes : list of str
        How the scores were made.
    shortcuts : dict of str to str
        The method of each entangled model that was simulated at less than exponential cost.
    truth : ndarray
        The true labels or targets of the held-out rows.

    Examples
    --------
    >>> X, y = kl.datasets.linearly_separable(40, random_state=0)
    >>> result = kl.compare(X, y, "kernel", baselines="linear", cv=2, budget=1)
    >>> list(result.by_class(result.best("quantum")).columns)
    ['precision', 'recall', 'rows']
    """

    def __init__(
        self,
        problem: LearningTask,
        splits: list[Split],
        candidates: Mapping[str, Candidate],
        trials: Mapping[str, list[Trial]],
        cautions: Sequence[str],
        notes: Sequence[str],
        missing: str,
    ) -> None:
        self.problem, self.splits, self.candidates, self.trials = problem, splits, candidates, trials
        self.task, self.metric, self.cautions = problem.task, problem.metric, list(cautions)
        self._design = design = HeldOut(splits, problem.units, problem.times)
        self.truth, metric = problem.y[design.rows], METRICS[problem.metric]
        kinds = {name: candidate.kind for name, candidate in candidates.items()}
        self.entangled = [
            name for name in kinds if kinds[name] == QUANTUM and has_entanglement(self.fitted(name))
        ]
        self.shortcuts = {name: way for name in self.entangled if (way := shortcut_of(self.fitted(name)))}
        found = {
            name: outcomes(problem, design.rows, self.predicted(name), self.confidence(name))
            for name in trials
        }
        scores = {name: design.scores(metric, found[name]) for name in trials}
        for name in (name for name in kinds if kinds[name] == CHANCE and np.ptp(scores[name].rows) < 1e-9):
            scores[name] = Scores(scores[name].rows)  # a fixed guess would score just this on any other rows
        judge = Judge(scores, kinds, self.entangled, design, metric, self.shortcuts)
        self.finding = judge.finding("groups" if problem.grouped else "rows", missing)
        self.outcome, self.p_value = self.finding.outcome, self.finding.p_value
        self.fold_scores = pd.DataFrame(
            {n: metric.shown(metric.scores(found[n].take(fold)).mean) for n in trials}
            for fold in design.folds()
        )
        rows = {
            name: (
                kinds[name],
                metric.shown(scores[name].mean),
                *design.interval(scores[name], metric),
                np.mean([trial.fit_seconds for trial in runs]),
                np.mean([trial.predict_seconds for trial in runs]),
                sum(trial.total_seconds for trial in runs),
                candidates[name].described(statistics.mode(trial.choice for trial in runs)),
                name in self.entangled,
            )
            for name, runs in trials.items()
        }
        columns = ["kind", "score", "low", "high", "fit_seconds", "predict_seconds", "total_seconds"]
        table = pd.DataFrame(rows.values(), pd.Index(rows, name="model"), [*columns, "setting", "entangled"])
        self.table = table.sort_values("score", ascending=not metric.higher_is_better, kind="stable")
        warned = (f"{name}: {text}" for name, runs in trials.items() for text in runs[0].warnings)
        self.notes = [*notes, *self._row_limits(), *self._class_notes(), *dict.fromkeys(warned)]

    def _row_limits(self) -> Iterator[str]:
        rows = max(len(train) for train, _ in self.splits)
        for name, candidate in self.candidates.items():
            if candidate.most_rows and candidate.most_rows < rows:
                yield f"The model {name!r} was trained on a sample of {candidate.most_rows:,} rows."

    def _class_notes(self) -> Iterator[str]:
        problem, title = self.problem, METRICS[self.metric].title
        if problem.classes is None:
            return
        quantum, classical = self.best(QUANTUM), self.best(CLASSICAL)
        names = list(map(repr, problem.labels.tolist()))
        table = self.by_class(quantum).set_axis(names)
        if problem.rare is not None:
            share = np.average(problem.y == problem.labels[problem.rare], weights=problem.weights)
            hidden = "" if METRICS[self.metric].weighs_classes else ", which hardly sees a rare class"
            yield (
                f"The classes are uneven: {names[problem.rare]} has {100 * share:.2g}% of the rows. "
                f"The metric is {title}{hidden}."
            )
        if weight := self.candidates[classical].class_weight or self.candidates[quantum].class_weight:
            how = "so that each class counts equally" if weight == "balanced" else f"by {weight}"
            yield f"Every model was trained with the classes weighted {how}."
        if problem.positive is not None and self.metric in ("f1", "average_precision"):
            yield f"The {title} is that of finding the class {names[problem.positive]}."
        if few := [f"{name} ({counted(k, 'row')})" for name, k in table["rows"].items() if k < FEWEST_UNITS]:
            yield f"Too few test rows to judge these classes well: {listing(few, len(few))}."
        if unseen := list(table.index[table["precision"].isna()]):
            yield f"The model {quantum!r} never predicts {listing(unseen, len(unseen))}."

    @property
    def verdict(self) -> str:
        """Whether a quantum model helped, in plain words."""
        return " ".join([self.finding.headline, *self.finding.sentences])

    def predicted(self, model: str) -> np.ndarray:
        """Give a model's predictions for the held-out rows.

        Parameters
        ----------
        model : str
            A model's name, as in the index of `table`.

        Returns
        -------
        ndarray
            The predictions, in the order of `truth`.
        """
        return np.concatenate([trial.predicted for trial in self.trials[model]])

    def confidence(self, model: str) -> np.ndarray | None:
        """Give a model's probabilities or scores for each class, for the held-out rows.

        Parameters
        ----------
        model : str
            A model's name, as in the index of `table`.

        Returns
        -------
        ndarray or None
            They are in the order of `truth`. It is None if the model gives none.
        """
        parts = [trial.confidence for trial in self.trials[model] if trial.confidence is not None]
        return np.concatenate(parts) if parts else None

    def by_class(self, model: str) -> pd.DataFrame:
        """Show how well a classifier finds each class.

        Parameters
        ----------
        model : str
            A model's name, as in the index of `table`.

        Returns
        -------
        DataFrame
            Each class's `precision`, `recall` and number of test `rows`. Precision is NaN for a class that is
            never predicted.
        """
        labels, weights = self.problem.labels, self.problem.weights[self._design.rows]
        found = precision_recall_fscore_support(
            self.truth, self.predicted(model), labels=labels, sample_weight=weights, zero_division=np.nan
        )
        rows = np.bincount(np.searchsorted(labels, self.truth), minlength=len(labels))
        return pd.DataFrame(
            {"precision": found[0], "recall": found[1], "rows": rows}, pd.Index(labels, name="class")
        )

    def leaders_by_class(self) -> dict[str, pd.DataFrame]:
        """Give `by_class` for the best quantum and the best classical model.

        Returns
        -------
        dict of str to DataFrame
            Each table, under its model's name. It is empty in regression.
        """
        sides = () if self.problem.classes is None else (QUANTUM, CLASSICAL)
        return {name: self.by_class(name) for name in map(self.best, sides)}

    def shown_table(self) -> pd.DataFrame:
        """Give `table` as the report shows it.

        Returns
        -------
        DataFrame
            A copy, in which a quantum model without entanglement has a `kind` of its own.
        """
        kinds = self.table["kind"]
        return self.table.assign(kind=kinds.mask((kinds == QUANTUM) & ~self.table["entangled"], UNENTANGLED))

    def merit(self, model: str, X: pd.DataFrame, y: np.ndarray) -> float:
        """Score `fitted(model)` on some rows, by the comparison's metric.

        Parameters
        ----------
        model : str
            A model's name, as in the index of `table`.
        X : DataFrame
            The rows.
        y : ndarray of shape (n_samples,)
            Their labels or targets.

        Returns
        -------
        float
            The score, signed so that higher is better.
        """
        return scorer(self.problem)(self.fitted(model), X, y)

    def fitted(self, model: str) -> Pipeline:
        """Give a model as it was fitted on the first split.

        Parameters
        ----------
        model : str
            A model's name, as in the index of `table`.

        Returns
        -------
        Pipeline
            The preparation of the columns, and then the model.
        """
        trial = self.trials[model][0]
        if trial.model is None:  # a ledger keeps results only
            with warnings.catch_warnings(action="ignore"):
                refitted = fitted(self.candidates[model], trial.choice, self.problem.take(self.splits[0][0]))
            self.trials[model][0] = trial._replace(model=refitted)
        return self.trials[model][0].model

    def best(self, kind: str) -> str:
        """Find the model of one side with the best score. On the quantum side it is an entangled one, if any is.

        Parameters
        ----------
        kind : str
            "quantum" or "classical".

        Returns
        -------
        str
            The model's name.
        """
        return str(self.table["entangled"][self.table["kind"] == kind].idxmax())

    def deployment(self, model: str | None = None, hardware: Any = None) -> Deployment:
        """What `kl.deployment` finds for a quantum model, as it was fitted and tested on the first split.

        Parameters
        ----------
        model : str, default=None
            Its name in `table`. By default, the best of those that have `hardware=`, or else of all quantum models.
        hardware : BackendV2, str or NoiseModel, default=None
            The device, its name or its calibration; by default, the model's own.

        Returns
        -------
        Deployment
        """
        name = model or next(iter(self.on_devices()), self.best(QUANTUM))
        if name not in self.candidates:
            raise KetlearnError(f"There is no model {name!r}. There are {listing(self.candidates)}.")
        problem, (train, test) = self.problem, self.splits[0]
        training, weight = (problem.X.iloc[train], problem.y[train]), self.candidates[name].class_weight
        found = assessed(self.fitted(name), problem.X.iloc[test], problem, test, training, weight, hardware)
        if len(self.splits) > 1:
            found.notes.insert(
                0, f"This is the model {name!r}, on the first of the {len(self.splits)} splits."
            )
        return found

    def on_devices(self) -> list[str]:
        """The quantum models that have `hardware=`, the best first."""
        names = self.table.index[self.table["kind"] == QUANTUM]
        return [name for name in names if getattr(self.fitted(name)[-1], "hardware", None) is not None]

    def report(self, path: str | os.PathLike[str], **details: Any) -> None:
        """Write the whole comparison, with figures, as one HTML page that needs no other file.

        Parameters
        ----------
        path : str or Path
            Where to write it.
        **details : dict
            More for the page to show: a `title`, the `command` that repeats it, notes on the `reading` of the
            table, a `robustness` result and a `deployment`. By default that is the deployment of the best model
            with `hardware=`.
        """
        from ketlearn.study.report.page import write_report

        write_report(self, path, **details)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.table, self.verdict))

    def __repr__(self) -> str:
        table = self.shown_table()[["kind", "score", "low", "high"]].round(3).rename_axis(None)
        words = [textwrap.fill(text, 100, break_on_hyphens=False) for text in (*self.cautions, self.verdict)]
        return writable("\n\n".join([*words, table.to_string()]))

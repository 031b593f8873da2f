"""The one rule of `fit` and `compare`: run the models, and let a quantum win stand only after a wider search."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from ketlearn.errors import KetlearnError
from ketlearn.study.compare.comparison import Comparison
from ketlearn.study.compare.trials import Trial, recorded_trial, trial_of
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.data.splits import Split
from ketlearn.study.search.ablation import unentangled
from ketlearn.study.search.baselines import WIDE_SVM_ROWS, Steps, wide_searches
from ketlearn.study.search.candidates import CHANCE, CLASSICAL, NO_ENTANGLEMENT, QUANTUM, Candidate
from ketlearn.study.search.inspection import final_step
from ketlearn.study.search.ledger import SCORED, Ledger


@dataclass
class Contest:
    """Models on the same splits. `ledger` keeps each trial as it ends, and those already there are not run again."""

    problem: LearningTask
    splits: list[Split]
    notes: list[str]
    progress: Callable[[int, int], None]
    ledger: Ledger = field(default_factory=Ledger)
    n_jobs: int | None = None
    candidates: dict[str, Candidate] = field(default_factory=dict)
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    planned: int = 0
    missing: str = ""  # why the classical side is incomplete

    def enter(self, name: str, candidate: Candidate, trials: list[Trial]) -> None:
        self.candidates[name], self.trials[name] = candidate, trials

    def run(self, candidates: Mapping[str, Candidate]) -> None:
        """Each model on each split. They go split by split, so that the time left can be judged early."""
        tasks = {
            f"{name} {k}": partial(recorded_trial, name, candidate, self.problem, split, keep_model=k == 0)
            for k, split in enumerate(self.splits)
            for name, candidate in candidates.items()
        }
        self.planned = total = self.planned + len(tasks)
        self.ledger.complete(
            tasks, lambda left: self.progress(total - left, total), retry=True, n_jobs=self.n_jobs
        )
        for name, candidate in candidates.items():
            records = [self.ledger[f"{name} {k}"] for k in range(len(self.splits))]
            if failures := [record["message"] for record in records if record["status"] != SCORED]:
                self.notes.append(note := f"The model {name!r} has no score. {failures[0]}")
                self.missing = self.missing if candidate.kind == QUANTUM else note
            else:
                self.enter(name, candidate, [trial_of(record, self.problem) for record in records])

    def settle(self, cautions: Sequence[str]) -> Comparison:
        """The comparison. While a quantum model wins, the classical side gets one more search."""
        if not {QUANTUM, CLASSICAL, CHANCE} <= {candidate.kind for candidate in self.candidates.values()}:
            raise KetlearnError(f"One side has no model left to compare. {self.notes[-1]}")
        judged = partial(
            Comparison, self.problem, self.splits, self.candidates, self.trials, cautions, self.notes
        )
        if (comparison := judged(self.missing)).outcome != QUANTUM:
            return comparison
        self.notes.append("A quantum model led, so the classical side was given a second, much wider search.")
        for name, candidate in self._challengers(comparison):
            self.run({name: candidate})
            if (comparison := judged(self.missing)).outcome != QUANTUM:
                return comparison
        if (rows := max(len(train) for train, _ in self.splits)) > WIDE_SVM_ROWS:
            return judged(
                f"The RBF machine was trained on {WIDE_SVM_ROWS:,} of the {rows:,} rows; use no more."
            )
        return comparison

    def _challengers(self, comparison: Comparison) -> Iterator[tuple[str, Candidate]]:
        name = comparison.best(QUANTUM)
        leader, twin = self.candidates[name], NO_ENTANGLEMENT.format(name)
        weightings = {"": leader.class_weight}
        for label, weight in (", unweighted", None), (", balanced", self.problem.class_weight):
            weightings |= {} if weight in weightings.values() else {label: weight}
        for title, candidate in wide_searches(self.problem, _preparations(comparison.fitted(name))):
            for label, weight in weightings.items():
                yield title + label, candidate._replace(class_weight=weight)
        if twin not in self.candidates and (control := unentangled(leader)):
            yield twin, control


def _preparations(model: Pipeline) -> dict[str, Steps]:
    """How a fitted quantum model prepares the encoded columns, if it does."""
    steps: list[tuple[str, Any]] = [(f"their {name}", step) for name, step in model.steps[2:-1]]
    if (scaler := getattr(final_step(model), "scaler_", None)) is not None and scaler.components_ is not None:
        steps.append(("their scaler", scaler))
    return {"the quantum model's": clone(steps, safe=False)} if steps else {}

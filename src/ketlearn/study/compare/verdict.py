"""The answer in plain words."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from ketlearn.printing import writable
from ketlearn.study.data.metrics import Metric, Scores
from ketlearn.study.data.statistics import FEWEST_UNITS, LEVEL, Estimate, HeldOut
from ketlearn.study.search.candidates import CHANCE, CLASSICAL, CONTROL, NO_ENTANGLEMENT, QUANTUM
from ketlearn.study.text import figure

NONE = "none"
QUANTUM_WIN = "A quantum model did better than every classical model tried."
CLASSICAL_WIN = "A classical model did better than every quantum model tried."
UNENTANGLED_WIN = "The winner has no entanglement, so it is a classical model: this is no quantum win."
NO_DIFFERENCE = "No evidence of a difference between the quantum and the classical models."
NO_SKILL = "Neither side wins: the model in the lead is not shown to beat guessing."
NO_RIVAL = "No quantum win is declared, since a strong classical model is missing."


@dataclass(frozen=True)
class Finding:
    """`outcome` is "quantum", "classical" or "none". `p_value` is under LEVEL just when a side wins."""

    outcome: str
    p_value: float
    headline: str
    sentences: tuple[str, ...]


@dataclass(frozen=True)
class Judge:
    """Each model's scores and kind, and the names of the quantum models that have entanglement."""

    scores: Mapping[str, Scores]
    kinds: Mapping[str, str]
    entangled: Collection[str]
    design: HeldOut
    metric: Metric
    shortcuts: Mapping[str, str] = field(default_factory=dict)  # the method of each that is cheap to simulate

    def finding(self, units: str = "rows", missing: str = "") -> Finding:
        """The best model wins for its side only if it beats every model of the other, and guessing too.

        Needing every test to pass costs no correction. Choosing the winner does: its p-value is multiplied by
        the number of models on its side, and by two for the two sides. `missing` says why the classical side
        is incomplete, if it is.
        """
        quantum = list(self.entangled) or self._of(QUANTUM)
        classical = [name for name in self._of(CLASSICAL, QUANTUM, CONTROL) if name not in quantum]
        leader = max(classical + quantum, key=lambda name: self.scores[name].mean)
        own, rivals = (quantum, classical) if leader in quantum else (classical, quantum)
        if math.isnan(self.scores[leader].mean):
            need = f"They hold a single class, and {self._title} needs two. Test on other rows."
            return Finding(
                NONE, 1.0, "The test rows cannot tell the models apart.", (need, *self._simulated())
            )
        if self.design.too_few:
            need = f"The test rows hold {self.design.n_units} separate {units}; a test needs {FEWEST_UNITS}."
            return Finding(
                NONE, 1.0, f"There are too few {units} to tell the models apart.", (need, *self._simulated())
            )
        p, rival, lead = self._closest(leader, rivals, len(own))
        sentences = [self._contest(leader, rival, rivals, lead, p, len(own), quantum)]
        outcome, headline = NONE, NO_DIFFERENCE
        if p < LEVEL:
            outcome = QUANTUM if leader in self.entangled else CLASSICAL
            headline = (
                QUANTUM_WIN if outcome == QUANTUM else UNENTANGLED_WIN if own is quantum else CLASSICAL_WIN
            )
            skill, dummy, _ = self._closest(leader, self._of(CHANCE), len(own))
            p = max(p, skill)
            if skill >= LEVEL:
                outcome, headline = NONE, NO_SKILL
                sentences.append(
                    f"Guessing has {self._score(dummy)}; against that, a separate test gives {_p(skill)}."
                )
            elif outcome == QUANTUM and missing:
                outcome, headline, p = NONE, NO_RIVAL, 1.0
                sentences.append(missing)
        elif not self._any_beats_guessing(quantum + classical):
            sentences.append(
                f"With the same allowance, these rows do not prove that any model beats guessing in {self._title}."
            )
        return Finding(outcome, p, headline, (*sentences, *self._entanglement(), *self._simulated()))

    @property
    def _title(self) -> str:
        return writable(self.metric.title)

    def _of(self, *kinds: str) -> list[str]:
        return [name for kind in kinds for name in self.scores if self.kinds[name] == kind]

    def _score(self, name: str) -> str:
        return figure(self.metric.shown(self.scores[name].mean))

    def _closest(self, name: str, rivals: list[str], tried: int) -> tuple[float, str, Estimate]:
        """The rival that this model is least sure to beat, with the p-value and the lead."""
        leads = {rival: self.design.lead(self.scores[name], self.scores[rival]) for rival in rivals}
        rival = max(rivals, key=lambda rival: (leads[rival].p_positive(), self.scores[rival].mean))
        return min(1.0, 2 * tried * leads[rival].p_positive()), rival, leads[rival]

    def _contest(
        self,
        leader: str,
        rival: str,
        rivals: list[str],
        lead: Estimate,
        p: float,
        tried: int,
        quantum: list[str],
    ) -> str:
        side = "quantum" if self.entangled else "unentangled"
        ours, theirs = (side, "classical") if leader in quantum else ("classical", side)
        most = self.metric.bounds[1] - self.metric.bounds[0]
        low, high = (figure(min(max(end, -most), most), "+") for end in lead.interval(LEVEL / tried))
        meaning = "Chance does not explain it" if p < LEVEL else "Chance could explain it"
        strongest, aside = max(rivals, key=lambda name: self.scores[name].mean), ""
        if self.scores[strongest].mean > self.scores[rival].mean:
            aside = (
                f" The model {strongest!r} scores better than {rival!r}, with {self._score(strongest)}, but the lead "
                "over it varies less from row to row, so that lead is the surer one."
            )
        return (
            f"The best {ours} model ({leader}) has {self._title} {self._score(leader)}, and the {theirs} "
            f"rival that it is least sure to beat ({rival}) {self._score(rival)}: a lead of {figure(lead.mean)} "
            f"(95% interval {low} to {high}, allowing for the number of models tried). {meaning} ({_p(p)}).{aside}"
        )

    def _any_beats_guessing(self, names: list[str]) -> bool:
        """In a paired test, or by an interval that the table shows to be clear of the guess."""
        guess = max(self.scores[name].mean for name in self._of(CHANCE))
        return any(
            self.design.estimate(self.scores[name]).interval()[0] > guess
            or self._closest(name, self._of(CHANCE), len(names))[0] < 2 * LEVEL
            for name in names
        )

    def _entanglement(self) -> Iterator[str]:
        twins = {name: NO_ENTANGLEMENT.format(name) for name in self._of(QUANTUM)}
        pairs = {name: twin for name, twin in twins.items() if twin in self.scores}
        for name in twins:
            if name in pairs:
                better, worse = sorted([name, pairs[name]], key=lambda each: -self.scores[each].mean)
                meaning = "entanglement helped" if better == name else "entanglement hurt"
                if self._closest(better, [worse], len(pairs))[0] >= LEVEL:
                    meaning = "no evidence that entanglement matters"
                scores = f"from {self._score(name)} to {self._score(pairs[name])}"
                yield f"Without its entangling gates, {name} goes {scores}: {meaning}."
            if name not in self.entangled:
                yield f"The model {name!r} has no entanglement, so it counts as a classical one."

    def _simulated(self) -> Iterator[str]:
        for name, method in self.shortcuts.items():
            yield (
                f"The model {name!r} was simulated with {method}, at a cost that does not grow exponentially with "
                "its width. However well it scores, it can hold no quantum advantage at this size."
            )


def _p(value: float) -> str:
    if value < 0.001:
        return "p < 0.001"
    return f"p = {math.floor(1000 * value) / 1000:.3f}" if value < 0.1 else f"p = {value:.2f}"

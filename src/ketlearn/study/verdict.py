"""The answer in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ketlearn.printing import writable
from ketlearn.study.statistics import LEVEL, METRIC_TITLES, Design

QUANTUM, CONTROL, CLASSICAL, CHANCE = "quantum", "control", "classical", "chance"
NO_ENTANGLEMENT = "{}, no entanglement"
HEADLINES = {
    QUANTUM: "A quantum model did better than every classical model tried.",
    CLASSICAL: "A classical model did better than every quantum model tried.",
    "none": "No evidence of a difference between the quantum and the classical models.",
}


@dataclass(frozen=True)
class Finding:
    """`outcome` is "quantum", "classical" or "none"; `p_value` allows for the number of models tried."""

    outcome: str
    p_value: float
    sentences: tuple[str, ...]

    @property
    def headline(self) -> str:
        return HEADLINES[self.outcome]


def judge(scores: Mapping[str, np.ndarray], kinds: Mapping[str, str], design: Design, metric: str) -> Finding:
    """A side wins only if one of its models beats every model of the other side, and guessing too.

    Needing every test to pass costs no correction. Choosing the winner does: its p-value is multiplied by
    the number of models on its side, and by two for the two sides.
    """
    side = {kind: [name for name in scores if kinds[name] == kind] for kind in (QUANTUM, CLASSICAL, CHANCE)}

    def champion(own: list[str], rivals: list[str]) -> tuple[float, str]:
        p, name = min((max(design.p_greater(scores[a], scores[b]) for b in rivals), a) for a in own)
        return min(1.0, 2 * len(own) * p), name

    claims = {
        QUANTUM: champion(side[QUANTUM], side[CLASSICAL] + side[CHANCE]),
        CLASSICAL: champion(side[CLASSICAL], side[QUANTUM] + side[CHANCE]),
    }
    leader = min(claims, key=claims.__getitem__)
    p_value, winner = claims[leader]
    outcome = leader if p_value < LEVEL else "none"
    best = {kind: max(side[kind], key=lambda name: scores[name].mean()) for kind in claims}
    gap = design.estimate(scores[best[QUANTUM]] - scores[best[CLASSICAL]])
    low, high = gap.interval()
    if metric != "r2":  # models that agree on every row seen may still differ on about 3 in that many
        low, high = min(low, gap.mean - 3 / len(design.rows)), max(high, gap.mean + 3 / len(design.rows))
    sentences = [
        f"The best quantum model ({best[QUANTUM]}) has {writable(METRIC_TITLES[metric])} "
        f"{scores[best[QUANTUM]].mean():.3f} "
        f"and the best classical model ({best[CLASSICAL]}) {scores[best[CLASSICAL]].mean():.3f}: "
        f"a difference of {gap.mean:+.3f} (95% interval {low:+.3f} to {high:+.3f})."
    ]
    if outcome == "none":
        sentences.append(f"Allowing for the number of models tried, chance could explain it ({_p(p_value)}).")
    else:
        sentences.append(
            f"The lead of {winner} holds after allowing for the number of models tried ({_p(p_value)})."
        )
    if side[CHANCE] and champion(side[QUANTUM] + side[CLASSICAL], side[CHANCE])[0] >= 2 * LEVEL:
        sentences.append("These rows do not prove that any model beats guessing.")
    sentences += _entanglement(scores, side[QUANTUM], design)
    return Finding(outcome, p_value, tuple(sentences))


def _entanglement(scores: Mapping[str, np.ndarray], quantum: list[str], design: Design) -> list[str]:
    pairs = {name: scores[twin] for name in quantum if (twin := NO_ENTANGLEMENT.format(name)) in scores}
    sentences = []
    for name, without in pairs.items():
        p = min(design.p_greater(scores[name], without), design.p_greater(without, scores[name]))
        meaning = "entanglement helped" if scores[name].mean() > without.mean() else "entanglement hurt"
        if 2 * len(pairs) * p >= LEVEL:
            meaning = "no evidence that entanglement matters"
        sentences.append(
            f"Without its entangling gates, {name} goes from {scores[name].mean():.3f} "
            f"to {without.mean():.3f}: {meaning}."
        )
    return sentences


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}" if value < 0.1 else f"p = {value:.2f}"

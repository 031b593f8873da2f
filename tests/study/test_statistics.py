"""The verdict's test keeps its level, and finds a difference that is there."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from ketlearn.study.splits import folds, held_out
from ketlearn.study.statistics import Design, row_scores
from ketlearn.study.verdict import CHANCE, CLASSICAL, QUANTUM, judge


def design_of(rows, count, seed=0):
    units = np.arange(rows)
    splits = folds(units, None, count, seed) if count > 1 else [held_out(units, None, 0.5, seed)]
    return splits, Design(splits, units)


def test_row_scores_average_to_scikit_learns_metrics():
    rng = np.random.default_rng(0)
    labels, guesses = rng.choice(3, (2, 50), p=[0.6, 0.3, 0.1])
    for name in "accuracy", "balanced_accuracy", "r2":
        expected = getattr(metrics, f"{name}_score")(labels, guesses)
        assert row_scores(name, labels, guesses).mean() == pytest.approx(expected)


def test_the_error_of_r2_is_its_spread_over_samples():
    rng, (_, design) = np.random.default_rng(0), design_of(400, 1)
    samples = [(truth, 0.3 * truth + rng.normal(0, 0.3, 200)) for truth in rng.normal(size=(400, 200))]
    errors = [design.estimate(row_scores("r2", *sample)).error for sample in samples]
    assert np.mean(errors) == pytest.approx(np.std([metrics.r2_score(*each) for each in samples]), rel=0.1)


def test_folds_that_disagree_get_nadeau_and_bengios_error():
    _, design = design_of(500, 5)
    by_fold = np.array([0.1, 0.3, 0.2, 0.5, 0.15])
    found = design.estimate(by_fold[design.fold])
    assert found.error == pytest.approx(np.sqrt(by_fold.var(ddof=1) * (1 / 5 + 1 / 4)))
    assert found.freedom == pytest.approx(4, rel=0.01)


def test_one_split_gets_the_paired_t_interval():
    _, design = design_of(80, 1)
    differences = np.random.default_rng(0).normal(0.2, 1, 40)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert design.estimate(differences).interval() == pytest.approx(tuple(expected))


def test_a_perfect_score_still_has_an_interval():
    low, high = design_of(100, 5)[1].interval(np.ones(100), "accuracy")
    assert 0.85 < low < 0.97
    assert high == pytest.approx(1)
    kinds = {QUANTUM: QUANTUM, CLASSICAL: CLASSICAL}
    finding = judge(dict.fromkeys(kinds, np.ones(100)), kinds, design_of(100, 5)[1], "accuracy")
    assert "-0.030 to +0.030" in finding.sentences[0]


@pytest.mark.parametrize("count", [2, 5, 10])
def test_the_paired_test_keeps_its_level_when_training_rows_overlap(count):
    """Nearest neighbours on random labels: unstable models whose errors are tied across folds."""
    claims = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        y, (splits, design) = rng.integers(2, size=100), design_of(100, count, seed)
        right = [
            np.concatenate([y[a][np.abs(x[b, None] - x[a]).argmin(axis=1)] == y[b] for a, b in splits]) * 1.0
            for x in rng.normal(size=(2, 100))
        ]
        claims.append(2 * min(design.p_greater(*right), design.p_greater(*right[::-1])) < 0.05)
    assert np.mean(claims) <= 0.05


def outcome(design, rng, quantum, classical):
    chances = [(QUANTUM, quantum), (CLASSICAL, classical), (CHANCE, [0.5])]
    kinds = {f"{kind} {k}": kind for kind, shares in chances for k in range(len(shares))}
    shares = [share for _, each in chances for share in each]
    scores = {
        name: (rng.random(len(design.rows)) < share) * 1.0 for name, share in zip(kinds, shares, strict=True)
    }
    return judge(scores, kinds, design, "accuracy").outcome


def test_trying_many_models_buys_no_claim_but_a_real_lead_does():
    rng, (_, design) = np.random.default_rng(0), design_of(300, 1)
    assert np.mean([outcome(design, rng, [0.8] * 20, [0.8]) != "none" for _ in range(60)]) <= 0.05
    assert outcome(design, rng, [0.97, 0.6], [0.7, 0.75]) == QUANTUM
    assert outcome(design, rng, [0.7, 0.75], [0.97, 0.6]) == CLASSICAL
    assert outcome(design, rng, [0.5], [0.1]) == "none"

"""The verdict's test keeps its level, and finds a difference that is there."""

import re

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

from ketlearn.study.compare.verdict import NO_DIFFERENCE, Judge
from ketlearn.study.data.metrics import METRICS, Outcomes, Scores
from ketlearn.study.data.splits import folds, held_out
from ketlearn.study.data.statistics import HeldOut
from ketlearn.study.search.candidates import CHANCE, CLASSICAL, QUANTUM

ACCURACY = METRICS["accuracy"]


def design_of(rows, count, seed=0):
    units = np.arange(rows)
    splits = folds(units, None, count, seed) if count > 1 else [held_out(units, None, 0.5, seed)]
    return splits, HeldOut(splits, units)


def classified(rng, counts, apart, decimals=9):
    truth = np.repeat(np.arange(len(counts)), counts)
    logits = (rng.normal(size=(len(truth), len(counts))) + apart * np.eye(len(counts))[truth]).round(decimals)
    chances = softmax(apart * logits + np.log(counts), axis=1)
    return Outcomes(
        truth, logits.argmax(axis=1), chances, np.ones(len(truth)), 1 if len(counts) == 2 else None
    )


def regressed(rng, rows):
    predicted = rng.normal(size=rows)
    return Outcomes(predicted + 0.4 * rng.laplace(size=rows), predicted, np.empty((rows, 0)), np.ones(rows))


def right(flags):
    return ACCURACY.scores(
        Outcomes(np.ones(len(flags), int), np.asarray(flags, int), None, np.ones(len(flags)))
    )


@pytest.mark.parametrize("counts", [(40, 9), (30, 12, 8)])
def test_row_scores_average_to_scikit_learns_metrics(counts):
    rng, two = np.random.default_rng(0), len(counts) == 2
    weights = np.repeat(np.arange(len(counts), 0, -1), counts) * 1.0
    found = classified(rng, counts, 1, decimals=0)._replace(weights=weights / weights.mean())  # with ties
    y, said, chances, w = found.truth, found.predicted, found.confidence, {"sample_weight": weights}
    sides, ranked = (y, chances[:, 1]) if two else (np.eye(3)[y], chances)
    expected = {
        "accuracy": metrics.accuracy_score(y, said, **w),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, said, **w),
        "f1": metrics.f1_score(y, said, average="binary" if two else "macro", **w),
        "roc_auc": metrics.roc_auc_score(sides, ranked, **w),
        "average_precision": metrics.average_precision_score(sides, ranked, **w),
        "log_loss": metrics.log_loss(y, chances, **w),
    }
    assert {
        name: METRICS[name].shown(METRICS[name].scores(found).mean) for name in expected
    } == pytest.approx(expected)


def test_regression_scores_average_to_scikit_learns_metrics():
    found = regressed(np.random.default_rng(0), 50)
    own = metrics.r2_score, metrics.mean_absolute_error, metrics.root_mean_squared_error
    for name, expected in zip(["r2", "mae", "rmse"], own, strict=True):
        assert METRICS[name].shown(METRICS[name].scores(found).mean) == pytest.approx(expected(*found[:2]))


def draws(name, rng, scale, counts=(150, 50), apart=1.2):
    if METRICS[name].task == "regression":
        return regressed(rng, scale * sum(counts))
    return classified(rng, scale * np.array(counts), apart)


@pytest.mark.parametrize("name", METRICS)
def test_a_metrics_error_is_its_spread_over_samples(name):
    rng, (_, design), pool = (
        np.random.default_rng(0),
        design_of(1200, 1),
        draws(name, np.random.default_rng(1), 200),
    )
    scores = [METRICS[name].scores(pool.take(rng.integers(len(pool.truth), size=600))) for _ in range(400)]
    errors = [design.estimate(each).error for each in scores]
    assert np.mean(errors) == pytest.approx(np.std([each.mean for each in scores]), rel=0.1)


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(("counts", "apart"), [((20, 20), 1.5), ((990, 10), 2.4), ((200, 25, 25), 2)])
def test_intervals_cover_the_truth(name, counts, apart):
    rng, metric, (_, design) = np.random.default_rng(0), METRICS[name], design_of(2 * sum(counts), 1)
    truth = metric.shown(metric.scores(draws(name, rng, 200_000 // sum(counts), counts, apart)).mean)
    found = (design.interval(metric.scores(draws(name, rng, 1, counts, apart)), metric) for _ in range(300))
    covered = sum(low <= truth <= high for low, high in found)
    assert stats.binomtest(covered, 300, 0.95, "less").pvalue > 0.01


def test_one_wrong_common_row_leaves_balanced_accuracy_a_useful_interval():
    truth = np.repeat([0, 1], [990, 10])
    scores = METRICS["balanced_accuracy"].scores(
        Outcomes(truth, np.append(1, truth[1:]), None, np.ones(1000))
    )
    low, high = design_of(2000, 1)[1].interval(scores, METRICS["balanced_accuracy"])
    assert 0.75 < low < 0.9
    assert high > 0.999


def test_errors_that_come_in_runs_widen_an_interval_in_time():
    rng, rows = np.random.default_rng(0), np.arange(800)
    design = HeldOut([(rows[:400], rows[400:])], rows, times=rows)
    runs = (np.convolve(rng.normal(size=409), np.ones(10), "valid") for _ in range(300))
    intervals = [design.estimate(Scores(errors)).interval() for errors in runs]
    assert stats.binomtest(sum(low < 0 < high for low, high in intervals), 300, 0.95, "less").pvalue > 0.01


def test_folds_that_disagree_get_nadeau_and_bengios_error():
    _, design = design_of(500, 5)
    by_fold = np.array([0.1, 0.3, 0.2, 0.5, 0.15])
    found = design.estimate(Scores(by_fold[design.fold]))
    assert found.error == pytest.approx(np.sqrt(by_fold.var(ddof=1) * (1 / 5 + 1 / 4)))
    assert found.freedom == pytest.approx(4, rel=0.01)


def test_one_split_gets_the_paired_t_interval_and_a_little_more():
    differences = np.random.default_rng(0).normal(0.2, 1, 400)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    found = design_of(800, 1)[1].estimate(Scores(differences))
    assert found._replace(down=0, up=0).interval() == pytest.approx(tuple(expected))
    assert 1 < np.ptp(found.interval()) / np.ptp(expected) < 1.1


def test_a_perfect_score_still_has_an_interval():
    design, perfect = design_of(100, 5)[1], right(np.ones(100))
    low, high = design.interval(perfect, ACCURACY)
    assert 0.85 < low < 0.97
    assert high == pytest.approx(1)
    assert design.lead(perfect, perfect).interval() == pytest.approx((-0.0384, 0.0384), abs=1e-3)


@pytest.mark.parametrize("count", [2, 5, 10])
def test_the_paired_test_keeps_its_level_when_training_rows_overlap(count):
    """Nearest neighbours on random labels: unstable models whose errors are tied across folds."""
    claims = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        y, (splits, design) = rng.integers(2, size=100), design_of(100, count, seed)
        a, b = (
            right(np.concatenate([y[i][np.abs(x[j, None] - x[i]).argmin(axis=1)] == y[j] for i, j in splits]))
            for x in rng.normal(size=(2, 100))
        )
        claims.append(2 * min(design.lead(a, b).p_positive(), design.lead(b, a).p_positive()) < 0.05)
    assert np.mean(claims) <= 0.05


def finding(design, rng, quantum, classical, entangled=True, **options):
    chances = [(QUANTUM, quantum), (CLASSICAL, classical), (CHANCE, [0.5])]
    kinds = {f"{kind} {k}": kind for kind, shares in chances for k in range(len(shares))}
    shares = [share for _, each in chances for share in each]
    scores = {
        name: right(rng.random(len(design.rows)) < share) for name, share in zip(kinds, shares, strict=True)
    }
    names = [name for name in kinds if entangled and kinds[name] == QUANTUM]
    return Judge(scores, kinds, names, design, ACCURACY).finding(**options)


def test_trying_many_models_buys_no_claim_but_a_real_lead_does():
    rng, (_, design) = np.random.default_rng(0), design_of(300, 1)
    assert np.mean([finding(design, rng, [0.8] * 20, [0.8]).outcome != "none" for _ in range(60)]) <= 0.05
    assert finding(design, rng, [0.97, 0.6], [0.7, 0.75]).outcome == QUANTUM
    assert finding(design, rng, [0.7, 0.75], [0.97, 0.6]).outcome == CLASSICAL
    assert finding(design, rng, [0.97], [0.7], entangled=False).outcome == CLASSICAL
    assert finding(design, rng, [0.97], [0.7], missing="No machine ran.").outcome == "none"
    assert "not shown to beat guessing" in finding(design, rng, [0.5], [0.1]).headline


def test_the_words_the_interval_and_the_p_value_agree():
    rng = np.random.default_rng(0)
    for _ in range(300):
        _, design = design_of(rng.integers(20, 400), rng.choice([1, 5]))
        found = finding(design, rng, rng.uniform(0.3, 1, 2), rng.uniform(0.3, 1, 3))
        low = float(re.search(r"interval (\S+) to", found.sentences[0])[1])
        assert (low <= 0) == (found.headline == NO_DIFFERENCE) == ("could explain" in found.sentences[0])
        assert (found.p_value < 0.05) == (found.outcome != "none")


def test_a_rival_with_a_better_score_than_the_quoted_one_is_accounted_for():
    _, design = design_of(300, 1)
    rows = np.arange(len(design.rows))
    hits = {
        "ours": rows >= 20,
        "steady": rows >= 28,
        "erratic": rows < len(rows) - 30,
        "dummy": rows % 2 == 0,
    }
    kinds = {"ours": QUANTUM, "steady": CLASSICAL, "erratic": CLASSICAL, "dummy": CHANCE}

    def said():
        scores = {name: right(each) for name, each in hits.items()}
        return Judge(scores, kinds, ["ours"], design, ACCURACY).finding().sentences[0]

    assert "(erratic)" in said() and "'steady' scores better than 'erratic'" in said()
    del hits["steady"]
    assert "scores better" not in said()

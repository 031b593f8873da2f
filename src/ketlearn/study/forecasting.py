"""A reservoir's forecasts beside those of classical controls that were tuned as much."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from ketlearn.circuit.checks import numeric, real_number, whole_number
from ketlearn.errors import KetlearnError
from ketlearn.estimators.reservoir.base import SequenceTransformer
from ketlearn.estimators.reservoir.controls import EchoStateNetwork, Lags
from ketlearn.estimators.reservoir.quantum import Reservoir
from ketlearn.estimators.validation import bad_input
from ketlearn.study.data.metrics import METRICS, Outcomes
from ketlearn.study.data.statistics import FEWEST_UNITS, LEVEL, HeldOut

Settings: TypeAlias = dict[str, Any]
Propose: TypeAlias = Callable[[int, Settings], Settings]  # from a trial's number, and the best so far

RESERVOIR, ECHO, LAGS, PERSISTENCE = "reservoir", "echo-state network", "linear on lags", "persistence"
ALPHAS = [float(f"1e{power}") for power in range(-13, 5)]
# Each is drawn on a logarithmic scale. A leak rate stops at 1, which half of the draws then have.
RANGES = {
    RESERVOIR: {"time": (0.5, 16), "input_scale": (0.02, 2)},
    ECHO: {"spectral_radius": (0.4, 1.4), "input_scale": (0.02, 2), "leak_rate": (0.2, 5)},
}
NEAR = 0.12  # of a range: how far the later trials stray from the best so far
VALIDATION_SHARE, MOST_WASHOUT_SHARE = 0.25, 0.1


@dataclass(frozen=True, repr=False)
class ForecastComparison:
    """What `compare_forecasts` found. Print it for the table and a verdict.

    Attributes
    ----------
    table : DataFrame
        A row for each model, best first: its `features`, its test `rmse`, that over the deviation of the test
        targets as `nrmse`, the `p` value of its difference from the reservoir, and its chosen `settings`.
    predictions : DataFrame
        For each test row, the target as "truth", and each model's forecast.
    models : dict of Pipeline
        Each model but persistence, fitted on the training rows.

    Examples
    --------
    >>> series = kl.datasets.mackey_glass(300, random_state=0)
    >>> result = kl.compare_forecasts(series, reservoir=kl.Reservoir(3), n_trials=2, random_state=0)
    >>> result.predictions.shape
    (75, 5)
    """

    table: pd.DataFrame
    predictions: pd.DataFrame
    models: dict[str, Pipeline]

    @property
    def verdict(self) -> str:
        """One sentence on the reservoir against the best control."""
        best = self.table.drop(RESERVOIR).iloc[0]
        if not best["p"] < LEVEL:
            return f"The reservoir cannot be told apart from the best control ({best.name})."
        outcome = "beats" if self.table.index[0] == RESERVOIR else "loses to"
        return f"The reservoir {outcome} the best control ({best.name})."

    def __repr__(self) -> str:
        text = self.table.drop(columns="settings").to_string(float_format="{:.3g}".format, na_rep="")
        return f"{text}\n{self.verdict}"


def compare_forecasts(
    X: Any,
    y: Any = None,
    *,
    horizon: int = 1,
    reservoir: Reservoir | None = None,
    test_size: float = 0.25,
    n_trials: int = 20,
    washout: int = 100,
    random_state: Any = None,
) -> ForecastComparison:
    """Score a reservoir on the end of a series, beside persistence, a linear model and an echo-state network.

    Each model but persistence is features, standardised, then `Ridge`. Each tries as many settings and the same
    penalties, on the last quarter of the training rows. The network has as many features as the reservoir, and
    the lags at most as many.

    Parameters
    ----------
    X : array or DataFrame of shape (steps, columns) or (steps,)
        The series, oldest first.
    y : array of shape (steps,), default=None
        Each row's target. By default it is the first column, `horizon` steps later.
    horizon : int, default=1
        How many steps pass until a row's target is known. Persistence repeats the latest known target.
    reservoir : Reservoir, default=None
        The first trial, `Reservoir()` by default. Later trials change its `time`, `input_scale` and seed.
    test_size : float, default=0.25
        The share of the rows, at the end, that only the final models see.
    n_trials : int, default=20
        How many settings each model tries.
    washout : int, default=100
        No model learns from so many first rows, or from the first tenth if that is less.
    random_state : int or Generator, default=None
        Seeds the trials.

    Returns
    -------
    ForecastComparison
        The errors, the forecasts and the fitted models.

    Examples
    --------
    >>> X, y = kl.datasets.narma(400, random_state=0)
    >>> result = kl.compare_forecasts(X, y, reservoir=kl.Reservoir(3), n_trials=2, random_state=0)
    >>> sorted(result.table.index)
    ['echo-state network', 'linear on lags', 'persistence', 'reservoir']
    """
    reservoir = Reservoir() if reservoir is None else reservoir
    if not isinstance(reservoir, Reservoir) or reservoir.each_row != "step":
        raise KetlearnError(f"reservoir must be a Reservoir for one long series, not {reservoir!r:.80}.")
    horizon, n_trials = whole_number(horizon, "horizon", 1), whole_number(n_trials, "n_trials", 1)
    if not 0 < real_number(test_size, "test_size") < 1:
        raise KetlearnError(f"test_size must be a share between 0 and 1, not {test_size!r}.")
    with bad_input():
        frame, rng = pd.DataFrame(X), np.random.default_rng(random_state)
    values = Lags(1).fit_transform(frame)  # refuses gaps, and rows out of order
    targets = np.asarray(values)[horizon:, 0] if y is None else numeric(y, "y", finite=True)
    if y is not None and targets.shape != (len(frame),):
        raise KetlearnError(f"y must have one value for each of the {len(frame)} rows, not {targets.shape}.")
    split = int(len(targets) * (1 - test_size))
    inner = int(split * (1 - VALIDATION_SHARE))
    first = min(whole_number(washout, "washout"), int(len(targets) * MOST_WASHOUT_SHARE))
    if min(inner - first - horizon, split - inner - horizon, len(targets) - split) < FEWEST_UNITS:
        raise KetlearnError(
            f"A series of {len(frame)} steps is too short for a horizon of {horizon}: training, validation and "
            f"the test each need {FEWEST_UNITS} rows beyond it."
        )
    task = _Task(frame.iloc[: len(targets)], targets, horizon, first)
    width = clone(reservoir).fit(frame.iloc[:1]).n_features_out_
    lags = np.unique(np.geomspace(1, max(width // frame.shape[1], 1), n_trials + 1)[1:].round().astype(int))
    near = partial(_next_trial, count=n_trials, rng=rng)
    entrants: dict[str, tuple[SequenceTransformer, int, Propose]] = {
        RESERVOIR: (reservoir, n_trials, partial(near, RANGES[RESERVOIR], reservoir)),
        ECHO: (echo := EchoStateNetwork(width), n_trials, partial(near, RANGES[ECHO], echo)),
        LAGS: (Lags(), len(lags), lambda number, _: {"n_lags": int(lags[number])}),
    }
    models, settings = {}, {}
    predictions = pd.DataFrame({"truth": targets[split:]}, task.frame.index[split:])
    for name, (base, count, propose) in entrants.items():
        best, least, alpha = Settings(), np.inf, ALPHAS[-1]
        for number in range(count):
            errors = task.errors(clone(base).set_params(**(trial := propose(number, best))), inner, split)
            if not number or errors.min() < least:
                best, least, alpha = trial, errors.min(), ALPHAS[errors.argmin()]
        settings[name] = best | {"alpha": alpha}
        models[name] = task.fitted(clone(base).set_params(**best), alpha, split)
        predictions[name] = models[name].predict(task.frame.iloc[split:])
    predictions[PERSISTENCE] = targets[split - horizon : -horizon]
    table = _scores(predictions)
    table.insert(
        0, "features", [models[name][0].n_features_out_ if name in models else 1 for name in table.index]
    )
    return ForecastComparison(
        table.assign(settings=[settings.get(name, {}) for name in table.index]), predictions, models
    )


def _next_trial(
    ranges: dict[str, tuple[float, float]],
    base: SequenceTransformer,
    number: int,
    best: Settings,
    *,
    count: int,
    rng: np.random.Generator,
) -> Settings:
    """The model as given; then, up to half of the trials, anywhere in the ranges; then near the best."""
    given, seed = base.get_params(), int(rng.integers(2**31))
    if not number:
        seed = seed if given["random_state"] is None else given["random_state"]
        return {name: given[name] for name in ranges} | {"random_state": seed}
    is_late = 2 * number >= count
    trial = {"random_state": best["random_state"] if is_late else seed}
    for name, ends in ranges.items():
        low, high = np.log(ends)
        power = rng.normal(np.log(best[name]), NEAR * (high - low)) if is_late else rng.uniform(low, high)
        trial[name] = float(f"{np.exp(min(power, 0) if name == 'leak_rate' else power):.3g}")
    return trial


@dataclass(frozen=True)
class _Task:
    frame: pd.DataFrame
    targets: np.ndarray
    horizon: int
    washout: int

    def fitted(self, transformer: SequenceTransformer, alpha: Any, stop: int) -> Pipeline:
        """On the rows before `stop` whose targets are known by then. Several penalties give a column each."""
        known = slice(self.washout, stop - self.horizon + 1)
        features = transformer.fit_transform(self.frame.iloc[:stop])[known]
        targets = np.multiply.outer(self.targets[known], np.ones(np.shape(alpha)))
        head = make_pipeline(StandardScaler(), Ridge(alpha, solver="svd")).fit(features, targets)
        return make_pipeline(transformer, *head)

    def errors(self, transformer: SequenceTransformer, start: int, stop: int) -> np.ndarray:
        """With each penalty, on the rows from `start` whose targets are known by `stop`."""
        rows = slice(start, stop - self.horizon + 1)
        forecasts = self.fitted(transformer, np.array(ALPHAS), start).predict(self.frame.iloc[rows])
        return np.mean((forecasts - self.targets[rows, None]) ** 2, axis=0)


def _scores(predictions: pd.DataFrame) -> pd.DataFrame:
    truth, rows = predictions["truth"].to_numpy(), np.arange(len(predictions))
    design = HeldOut([(rows[:0], rows)], units=rows, times=rows)
    scores = {
        name: METRICS["rmse"].scores(Outcomes(truth, found.to_numpy(), np.empty(0), np.ones(len(rows))))
        for name, found in predictions.drop(columns="truth").items()
    }
    rmse, own = pd.Series({name: abs(each.mean) for name, each in scores.items()}), scores.pop(RESERVOIR)
    leads = {name: design.lead(*sorted([own, each], key=lambda s: -s.mean)) for name, each in scores.items()}
    p = pd.Series({name: min(2 * lead.p_positive(), 1.0) for name, lead in leads.items()})
    table = pd.DataFrame({"rmse": rmse, "nrmse": rmse / truth.std(), "p": p}, rmse.index)
    return table.sort_values("rmse", kind="stable")

"""`deployment`: a model's predictions, rehearsed on a stand-in for the device."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from ketlearn.backends.hardware.chip import Chip
from ketlearn.backends.noise.rules import BETWEEN_SHOTS
from ketlearn.backends.simulator import Simulator
from ketlearn.circuit.checks import positive, whole_number
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.estimators.hardware import Placement
from ketlearn.estimators.wrappers import backend_of, innermost, swapped
from ketlearn.extras import require_extra
from ketlearn.study.data.metrics import METRICS, Scores
from ketlearn.study.data.problem import LearningTask, problem_of
from ketlearn.study.data.statistics import HeldOut
from ketlearn.study.data.targets import CLASSIFICATION, REGRESSION
from ketlearn.study.deployment.floorplan import Floorplan
from ketlearn.study.deployment.placing import layout_on, usual_shots
from ketlearn.study.deployment.result import EXPECTED, NOISELESS, UNENTANGLED, Deployment
from ketlearn.study.robustness import SHOTS as SHOTS_TRIED
from ketlearn.study.search.ablation import has_entanglement, twin_of
from ketlearn.study.search.candidates import parameters
from ketlearn.study.search.fitting import confidence_of, outcomes, trained
from ketlearn.study.search.inspection import final_step, with_backends
from ketlearn.study.text import figure, listing

if TYPE_CHECKING:
    from ketlearn.study.deployment.rehearsal import Rehearsal, RehearsedCall

HELD_OUT = 0.25
ROWS_DRAWN, MOST_REPEATS = 1000, 20  # few rows are drawn many times, so that the score's mean is steady
ENDLESS_SHOTS = 10**12
SECONDS_A_JOB = 2.0  # IBM's figure for loading a job into the control system


def deployment(
    model: Any,
    X: Any,
    y: Any,
    *,
    train: tuple[Any, Any] | None = None,
    hardware: Any = None,
    shots: int | None = None,
    metric: str | None = None,
    tolerance: float = 0.01,
    random_state: int = 0,
) -> Deployment:
    """What would this model take on a device, and what would it score there? Nothing is sent, and it is not changed.

    Its circuits are transpiled as `QiskitBackend` would send them, and simulated under the device's calibration.
    If the model's back end has a `layout` on that device, they keep to it.

    Parameters
    ----------
    model : estimator or Pipeline
        A classifier or regressor that takes a `backend`. If it is not fitted, a copy is fitted on this machine: on
        `train`, or else on three quarters of the rows.
    X, y : array_like
        Rows that the model was not trained on.
    train : tuple (X, y), default=None
        The training rows. The same circuit is trained on them again without its entangling gates, as a control.
    hardware : BackendV2, str or NoiseModel, default=None
        The device, its name or its calibration; by default, the model's own `hardware`.
    shots : int, default=None
        For each circuit; by default those of the model's back end, or those that it was trained for, or 1,024.
    metric : str, default=None
        As in `compare`.
    tolerance : float, default=0.01
        How much of the score the shots may cost and still be enough. For an error in the target's units, it is a
        share of the target's standard deviation.
    random_state : int, default=0
        For the shots, and for the split.

    Returns
    -------
    Deployment

    References
    ----------
    IBM Quantum, "Workload usage", https://quantum.cloud.ibm.com/docs/guides/estimate-job-run-time.

    Examples
    --------
    >>> X, y = np.arange(40.0).reshape(20, 2), np.arange(20) > 9
    >>> model = kl.VariationalClassifier(hardware="FakeManila", n_qubits=2, max_iter=20, random_state=0)
    >>> result = kl.deployment(model.fit(X[::2], y[::2]), X[1::2], y[1::2], train=(X[::2], y[::2]))
    >>> len(result.qubits), result.two_qubit_gates, result.swaps
    (2, 1, 0)
    """
    model = getattr(model, "best_estimator_", model)
    if not (isinstance(model, BaseEstimator) and (is_classifier(model) or is_regressor(model))):
        raise KetlearnError(f"model must be a classifier or a regressor, not {type(model).__name__}.")
    if train is not None and not (isinstance(train, tuple | list) and len(train) == 2):
        raise KetlearnError("train must be the pair (X, y) of the rows that the model is trained on.")
    problem, fitted = _problem(model, X, y, metric, random_state), _is_fitted(model)
    rows = np.arange(len(problem.y))
    if not fitted and train is None:
        kept, rows = problem.held_out(HELD_OUT)
        X, train = _safe_indexing(X, rows), (_safe_indexing(X, kept), problem.y[kept])
    calibration = _chip(model, hardware).noise  # before any fit, which a missing device would waste
    if train is not None and not fitted:
        model = _fitted_here(clone(model), train, None, problem.metric)
    if problem.classes is not None:
        problem = _with_classes(problem, model.classes_)
    return assessed(model, X, problem, rows, train, None, calibration, shots, tolerance)


def assessed(
    model: Any,
    X: Any,
    problem: LearningTask,
    rows: np.ndarray,
    train: tuple[Any, Any] | None,
    class_weight: Any = None,
    hardware: Any = None,
    shots: int | None = None,
    tolerance: float = 0.01,
) -> Deployment:
    """For a fitted model, where X holds these `rows` of the problem."""
    require_extra("qiskit", "deployment")
    from ketlearn.study.deployment.rehearsal import Rehearsal

    metric, design = METRICS[problem.metric], HeldOut([(rows[:0], rows)], problem.units, problem.times)
    has_units = problem.classes is None and not metric.higher_is_better
    tolerance = positive(tolerance, "tolerance") * (float(problem.y.std()) if has_units else 1.0)
    chip, moved = _chip(model, hardware), _MovedModel(model, X, problem, rows, design)
    shots = usual_shots(moved.backends[-1][0]) if shots is None else whole_number(shots, "shots", 1)
    device = Rehearsal(chip, np.random.default_rng(problem.seed), shots)
    first, further = moved.calls(quiet := replace(device, noisy=False))
    if not first:
        raise KetlearnError("The model runs no circuit to predict, so there is nothing to put on a device.")
    scores = dict.fromkeys([EXPECTED], Scores(np.full(len(rows), np.nan)))
    notes, needed, gain = list[str](), None, None
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            scores[EXPECTED] = moved.scores(device)
        notes += dict.fromkeys(str(each.message) for each in caught if issubclass(each.category, UserWarning))
        with warnings.catch_warnings(action="ignore"):
            needed = _shots_needed(moved, device, tolerance)
            if not has_entanglement(model):
                notes.append("The circuit has no entanglement, so an ordinary computer runs it just as well.")
            elif train is None:
                notes.append("Give train=(X, y) to set it beside the same circuit without entanglement.")
            elif (twin := twin_of(model)) is not None:
                twin = _fitted_here(twin, train, class_weight, problem.metric)
                scores[UNENTANGLED] = _MovedModel(twin, X, problem, rows, design).scores(device)
                lead = design.lead(scores[EXPECTED], scores[UNENTANGLED])
                notes.append(_verdict(gain := (lead.mean, *lead.interval()), metric.title))
    except LimitError as refusal:
        notes.append(f"A score is unknown, as it cannot be simulated here. {str(refusal).splitlines()[0]}")
    with warnings.catch_warnings(action="ignore"):
        scores[NOISELESS] = moved.scores(quiet, repeats=1)
    notes += _cautions(moved.placement, chip)
    table = [(metric.shown(each.mean), *design.interval(each, metric)) for each in scores.values()]
    natives = [call.native for call in first]
    largest = max(natives, key=lambda native: (len(native.pairs), native.depth))
    return Deployment(
        device=chip.name,
        date=chip.wiring.date[:10],
        two_qubit_gates=len(largest.pairs),
        swaps=largest.swaps,
        depth=largest.depth,
        shots=shots,
        shots_needed=needed,
        tolerance=tolerance,
        rows=len(rows),
        circuits=sum(call.circuits for call in first),
        seconds=_running_time(first, shots, chip) + SECONDS_A_JOB * _jobs(first, shots),
        seconds_per_row=_running_time(further, shots, chip) / len(rows),
        metric=metric.title,
        gain=gain,
        notes=notes,
        table=pd.DataFrame(table, pd.Index(scores, name="run"), ["score", "low", "high"]),
        floorplan=Floorplan.of(
            chip,
            (q for each in natives for q in each.qubits),
            (pair for each in natives for pair in each.pairs),
        ),
        model=model,
    )


class _MovedModel:
    """A copy of a fitted model, and its held-out rows as they reach its first circuit."""

    def __init__(self, model: Any, X: Any, problem: LearningTask, rows: np.ndarray, design: HeldOut) -> None:
        while isinstance(model, Pipeline) and len(model) > 1 and not with_backends(model[:1]):
            X, model = model[:1].transform(X), model[1:]
        self.model, self.X = copy.deepcopy(model), X
        self.problem, self.rows, self.design = problem, rows, design
        self.backends = [(part, backend_of(part)) for part in with_backends(self.model)]
        self.placement: Placement | None = vars(self.backends[-1][0]).get("hardware_")

    def _move(self, device: Rehearsal) -> None:
        for part, backend in self.backends:
            placed = replace(device, layout=layout_on(device.chip.name, backend))
            part.set_params(backend=swapped(backend, placed))

    def calls(self, device: Rehearsal) -> tuple[list[RehearsedCall], list[RehearsedCall]]:
        """What a first prediction of the rows sends, with any calibration, and what a second one does."""
        self._move(device := replace(device, calls=[]))
        with warnings.catch_warnings(action="ignore"):
            self.model.predict(self.X)
            first = len(device.calls)
            self.model.predict(self.X)
        return device.calls[:first], device.calls[first:]

    def scores(self, device: Rehearsal, repeats: int | None = None) -> Scores:
        """Each row's mean score over several draws of the shots."""
        metric, found = METRICS[self.problem.metric], []
        for _ in range(repeats or min(math.ceil(ROWS_DRAWN / len(self.rows)), MOST_REPEATS)):
            self._move(replace(device))  # a new back end, so that any calibration run is drawn again too
            sure = confidence_of(self.model, self.X, self.problem.labels) if metric.needs_confidence else None
            answers = outcomes(self.problem, self.rows, self.model.predict(self.X), sure)
            found.append(self.design.scores(metric, answers))
        return Scores(*(np.mean(part, axis=0) for part in zip(*found, strict=True)))


def _shots_needed(moved: _MovedModel, device: Rehearsal, tolerance: float) -> int | None:
    enough, needed = moved.scores(replace(device, shots=ENDLESS_SHOTS), repeats=1).mean - tolerance, None
    for shots in reversed(SHOTS_TRIED):
        if not moved.scores(replace(device, shots=shots)).mean >= enough:
            break
        needed = shots
    return needed


def _running_time(calls: Sequence[RehearsedCall], shots: int, chip: Chip) -> float:
    """Each shot takes the wait between shots, a reset and the circuit."""
    seconds = dict(chip.wiring.seconds)
    between = seconds.get(BETWEEN_SHOTS, math.nan) + seconds.get("reset", 0.0)
    return sum(call.circuits * shots * (between + call.seconds) for call in calls)


def _jobs(calls: Sequence[RehearsedCall], shots: int) -> int:
    from ketlearn.backends.hardware.program import MOST_EXECUTIONS

    return sum(math.ceil(call.circuits * shots / MOST_EXECUTIONS) for call in calls)


def _verdict(gain: tuple[float, float, float], title: str) -> str:
    mean, low, high = gain
    if math.isnan(low):
        return "There are too few held-out rows to tell whether entanglement helps."
    change = f"{'better' if mean > 0 else 'worse'} by {figure(abs(mean))}" if mean else "the same"
    ends = sorted(math.copysign(1, mean) * end for end in (low, high))
    finding = "it helps" if low > 0 else "it harms" if high < 0 else "no evidence that it helps"
    return f"With entanglement, the {title} is {change} (95% interval {' to '.join(map(figure, ends))}): {finding}."


def _cautions(placement: Placement | None, chip: Chip) -> Iterator[str]:
    if placement is None or placement.device != chip.name:
        yield "The model was not built for this device. With hardware=, its circuit would follow the chip's links."
    if chip.name.startswith("fake_"):
        yield f"{chip.name} is a stored calibration, not a physical device."
    elif chip.name.startswith("ibm_"):
        yield "The cost is for one row a circuit. Several may run at once on separate parts of the chip, for less."
    yield "The scores are simulated. A real machine also has crosstalk and drift, and the time leaves out its queue."


def _problem(model: Any, X: Any, y: Any, metric: str | None, seed: int) -> LearningTask:
    """The rows themselves are the model's to check: they may be complex, or pictures."""
    table = X if isinstance(X, pd.DataFrame) else np.abs(X) if np.iscomplexobj(X) else X
    return problem_of(table, y, None, CLASSIFICATION if is_classifier(model) else REGRESSION, metric, seed)


def _with_classes(problem: LearningTask, classes: np.ndarray) -> LearningTask:
    """The model may know classes that the held-out rows lack."""
    if unknown := [label for label in problem.labels.tolist() if label not in classes.tolist()]:
        raise KetlearnError(f"The model has no class {listing(unknown, 5)}. It has {listing(classes)}.")
    rare = None if problem.rare is None else classes.tolist().index(problem.labels[problem.rare])
    return problem._replace(labels=classes, rare=rare)


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _chip(model: Any, hardware: Any) -> Chip:
    if not (parts := with_backends(model)):
        raise KetlearnError(
            f"{type(final_step(model)).__name__} has no backend parameter, so it cannot go on a device."
        )
    if hardware is None and (hardware := parts[-1].get_params(deep=False).get("hardware")) is None:
        raise KetlearnError("The model has no device of its own. Name one, as in hardware='FakeTorino'.")
    return Chip.of(hardware)


def _fitted_here(model: Any, train: tuple[Any, Any], class_weight: Any, metric: str) -> Any:
    """A back end that is no simulator is set aside for the fit, so that nothing is sent."""
    asked = parameters(model, "backend")
    away = {key: each for key, each in asked.items() if not isinstance(innermost(each), Simulator | None)}
    model.set_params(**{key: swapped(backend, Simulator()) for key, backend in away.items()})
    return trained(model, train[0], np.ravel(train[1]), class_weight, metric).set_params(**away)

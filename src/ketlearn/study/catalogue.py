"""The models that a comparison knows by name, each with the settings that it may try, likeliest first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from ketlearn.circuit import feature_maps
from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.kernels.fidelity import FidelityKernel
from ketlearn.models.kernel_classifier import KernelClassifier
from ketlearn.models.kernel_regressor import KernelRegressor
from ketlearn.models.variational import VariationalClassifier, VariationalRegressor
from ketlearn.study.ablation import unentangled
from ketlearn.study.baselines import BASELINES, baseline
from ketlearn.study.grids import settings_of
from ketlearn.study.inspection import final_step
from ketlearn.study.targets import CLASSIFICATION
from ketlearn.study.text import listing
from ketlearn.study.trials import Candidate, Problem
from ketlearn.study.verdict import CHANCE, CLASSICAL, NO_ENTANGLEMENT, QUANTUM

Models = str | Sequence[Any] | Mapping[str, Any] | None

DEFAULT_MODELS = ("variational", "kernel", "entangled-kernel")
MOST_ENTANGLED_QUBITS = 10
PENALTIES = (1, 10, 100, 0.1, 3, 0.3)
RIDGES = (1, 0.1, 0.001, 0.01, 10, 1e-5)


def quantum_name(name: str) -> str:
    """The usual spelling of a quantum model's name."""
    usual = name.strip().lower().replace("_", "-")
    return usual if usual in DEFAULT_MODELS else _from_zoo(name).short_name


def _from_zoo(name: str) -> Any:
    from ketlearn.zoo.registry import CLASSES, model_named  # slow, and the default models do without it

    if (kind := model_named(name)) and kind.quantum:
        return kind
    known = [*DEFAULT_MODELS, *(kind.short_name for kind in CLASSES.values() if kind.quantum)]
    raise KetlearnError(f"There is no quantum model named {name!r}. There are {listing(known, 40)}.")


def takes_images(name: str) -> bool:
    return name not in DEFAULT_MODELS and _from_zoo(name).takes_images


def usual_names(circuit: Circuit | None) -> Sequence[str]:
    """The quantum models to run where none is named."""
    if circuit is None:
        return DEFAULT_MODELS
    return ["variational" if circuit.n_weights else "kernel"]


def named(name: str, problem: Problem, circuit: Circuit | None = None, scale: bool = True) -> Candidate:
    """A quantum model by name, on a user's circuit if one is given."""
    name, classify = quantum_name(name), problem.task == CLASSIFICATION
    common: dict[str, Any] = {"random_state": problem.seed}
    if name not in DEFAULT_MODELS:
        if circuit is not None or not classify:
            raise KetlearnError(f"The {name} model is a classifier with a circuit of its own.")
        kind = _from_zoo(name)
        return Candidate(QUANTUM, kind(**common), [{}, *_grid(kind.grid, problem.seed)])
    if circuit is not None:
        common["scale_features"] = scale
    if name == "variational":
        estimator = (VariationalClassifier if classify else VariationalRegressor)(circuit, **common)
        settings: list[dict[str, Any]] = [{}, {"learning_rate": 0.01}, {"learning_rate": 0.1}]
        settings += [{"early_stopping": True}, {"learning_rate": 0.003}, {"learning_rate": 0.03}]
        return Candidate(QUANTUM, estimator, settings, "trained circuit")
    kernel = None
    if circuit is not None:
        kernel = FidelityKernel(circuit, bandwidth="auto" if scale else 1.0)
    elif name == "entangled-kernel":
        # Each column gives at least one feature in every fold, whichever categories the fold holds.
        width = min(problem.X.shape[1], MOST_ENTANGLED_QUBITS)
        kernel, common["scale_features"] = FidelityKernel(feature_maps.iqp(width, 2), bandwidth="auto"), True
    if classify:
        return Candidate(
            QUANTUM,
            KernelClassifier(kernel, **common),
            [{"C": C} for C in PENALTIES],
            "quantum kernel machine",
        )
    return Candidate(
        QUANTUM, KernelRegressor(kernel, **common), [{"alpha": a} for a in RIDGES], "quantum kernel ridge"
    )


def candidates_for(
    models: Models, baselines: Models, problem: Problem, budget: int, ablate: bool
) -> dict[str, Candidate]:
    """Every model of a comparison, each cut to `budget` settings. Guessing is always among them."""
    found: dict[str, Candidate] = {}

    def add(name: str, candidate: Candidate) -> None:
        if name in found:
            raise KetlearnError(f"Two models are named {name!r}; name them in a dict.")
        found[name] = candidate

    for kind, given in (QUANTUM, models), (CLASSICAL, baselines):
        usual = DEFAULT_MODELS if kind == QUANTUM else list(BASELINES)
        if not (listed := _by_name(usual if given is None else given)):
            raise KetlearnError(f"A comparison needs at least one {kind} model.")
        for name, model in listed:
            candidate = _candidate(name, model, kind, problem)
            add(name, candidate := candidate.cut(budget))
            if kind == QUANTUM and ablate and (twin := unentangled(candidate)):
                add(NO_ENTANGLEMENT.format(name), twin)
    if CLASSICAL not in (candidate.kind for candidate in found.values()):
        raise KetlearnError("A comparison needs a classical model besides the dummy.")
    if not any(candidate.kind == CHANCE for candidate in found.values()):
        add("dummy", baseline("dummy", problem))
    return found


def _by_name(given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        return [(str(name), model) for name, model in given.items()]
    models = given if isinstance(given, (list, tuple)) else [given]
    return [
        (model if isinstance(model, str) else type(final_step(model)).__name__, model) for model in models
    ]


def _candidate(name: str, model: Any, kind: str, problem: Problem) -> Candidate:
    if isinstance(model, Candidate):
        return model
    if isinstance(model, str):
        return named(model, problem) if kind == QUANTUM else baseline(model, problem)
    estimator, grid = model if isinstance(model, tuple) and len(model) == 2 else (model, {})
    suits = is_classifier if problem.task == CLASSIFICATION else is_regressor
    if isinstance(estimator, type) or not hasattr(estimator, "get_params") or not suits(estimator):
        raise KetlearnError(f"The model {name!r} is not a scikit-learn estimator for {problem.task}.")
    estimator = clone(estimator)
    unseeded = [k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None]
    estimator.set_params(**dict.fromkeys(unseeded, problem.seed))
    try:
        candidate = Candidate(kind, estimator, _grid(grid, problem.seed))
        candidate.configured(0)
    except LimitError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise KetlearnError(f"The grid of the model {name!r} is wrong: {error}") from error
    return candidate


def _grid(grid: Any, seed: int) -> list[dict[str, Any]]:
    """A grid's points in random order, so that the first few are a fair sample of it."""
    points = settings_of(grid)
    return [points[k] for k in np.random.default_rng(seed).permutation(len(points))]

"""Which models of the catalogue take part: in a comparison, and in a benchmark."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import is_classifier, is_regressor

from ketlearn.errors import KetlearnError
from ketlearn.study.data.problem import LearningTask
from ketlearn.study.search import catalogue
from ketlearn.study.search.ablation import unentangled
from ketlearn.study.search.baselines import ALWAYS, BASELINES, dummy
from ketlearn.study.search.candidates import CLASSICAL, NO_ENTANGLEMENT, QUANTUM, Candidate, parameters


def candidates_for(
    models: Any, baselines: Any, problem: LearningTask, budget: int, ablate: bool
) -> dict[str, Candidate]:
    """Every model of a comparison, each cut to `budget` settings, and all under one weighting of the classes."""
    found: list[tuple[str, Candidate]] = []
    for name, model in _listed(catalogue.DEFAULT_MODELS if models is None else models, QUANTUM):
        found.append((name, candidate := _candidate(name, model, QUANTUM, problem).cut(budget)))
        if ablate and (twin := unentangled(candidate)):
            found.append((NO_ENTANGLEMENT.format(name), twin))
    given = _listed(list(BASELINES) if baselines is None else baselines, CLASSICAL)
    taken = {name for name, _ in [*found, *given]}
    for name, model in [*given, *((name, name) for name in ALWAYS if name not in taken)]:
        if name != "dummy":
            found.append((name, _candidate(name, model, CLASSICAL, problem).cut(budget)))
    own = (
        weight for _, candidate in found if candidate.kind == QUANTUM for weight in _class_weights(candidate)
    )
    weight = next(own, problem.class_weight)
    return _distinct(
        [*((name, c._replace(class_weight=weight)) for name, c in found), ("dummy", dummy(problem))]
    )


def _class_weights(candidate: Candidate) -> Iterator[Any]:
    for choice in range(len(candidate.settings)):
        yield from filter(None, parameters(candidate.configured(choice), "class_weight").values())


def _listed(given: Any, kind: str) -> list[tuple[str, Any]]:
    if not (listed := catalogue.by_name(given)):
        raise KetlearnError(f"A comparison needs at least one {kind} model.")
    return [(name or catalogue.label(model), model) for name, model in listed]


def _candidate(name: str, model: Any, kind: str, problem: LearningTask) -> Candidate:
    if isinstance(model, Candidate):
        return model
    if isinstance(model, str):
        return catalogue.named(model, problem) if kind == QUANTUM else catalogue.classical(model, problem)
    candidate = catalogue.entry(model, kind, searched=False)
    if not (is_regressor if problem.classes is None else is_classifier)(candidate.estimator):
        raise KetlearnError(f"The model {name!r} is not a scikit-learn estimator for {problem.task}.")
    return catalogue.seeded(candidate, problem.seed)


def entrants(models: Any) -> dict[str, Candidate]:
    """Every model of a benchmark, with its whole grid. One that is named twice runs once."""
    found: dict[Any, tuple[str, Candidate]] = {}
    for k, (name, model) in enumerate(catalogue.by_name(models)):
        candidate = model if isinstance(model, Candidate) else catalogue.entry(model, CLASSICAL)
        full = name or type(candidate.estimator).__name__
        found[full if isinstance(model, str) else k] = full, candidate
    if not found:
        raise KetlearnError("A benchmark needs at least one model.")
    return _distinct(list(found.values()))


def _distinct(named: list[tuple[str, Candidate]]) -> dict[str, Candidate]:
    names = [name for name, _ in named]
    if twice := [name for name in names if names.count(name) > 1]:
        raise KetlearnError(f"Two models are called {twice[0]}; pass a dict that names each.")
    return dict(named)

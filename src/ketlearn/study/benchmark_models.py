"""The models that a benchmark can name, each with its search grid."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from ketlearn.errors import KetlearnError, LimitError
from ketlearn.models.kernel_classifier import KernelClassifier
from ketlearn.models.variational import VariationalClassifier
from ketlearn.study.grids import settings_of
from ketlearn.zoo.base import PENALTIES, RATES, ZooModel
from ketlearn.zoo.registry import CLASSES, MODELS, model_named, spelling


class Entrant(NamedTuple):
    """An unfitted estimator, and the settings to search, in the order that breaks ties."""

    estimator: Any
    settings: list[dict[str, Any]]


OTHERS: dict[str, tuple[Any, dict[str, list[Any]]]] = {
    "SVC": (SVC(), {"C": PENALTIES, "gamma": [0.001, 0.01, 0.1, 1.0]}),
    "MLPClassifier": (
        MLPClassifier(batch_size=32, max_iter=3000),
        {
            "alpha": [0.01, 0.001, 0.0001],
            "hidden_layer_sizes": [(100,), (10, 10, 10, 10), (50, 10, 5)],
            "learning_rate_init": RATES,
        },
    ),
    "VariationalClassifier": (VariationalClassifier(), {}),
    "KernelClassifier": (KernelClassifier(), {"C": PENALTIES}),
}


def _group_of(kind: type[ZooModel]) -> str:
    return "image" if kind.takes_images else "separable" if "Separable" in kind.__name__ else "tabular"


GROUPS = {
    group: [kind.short_name for kind in CLASSES.values() if _group_of(kind) == group and not kind.costly]
    for group in ("tabular", "separable", "image")
} | {"classical": ["svc", "mlp"]}
DEFAULT_MODELS = ("tabular", "classical")


def entrants(models: Any) -> dict[str, Entrant]:
    """From names, groups, estimators and `(estimator, grid)` pairs: listed, or in a dict that names them."""
    if isinstance(models, Mapping):
        named = [(str(name), _entrant(model)[1]) for name, model in models.items()]
    else:
        single = isinstance(models, str) or hasattr(models, "fit") or _is_pair(models)
        listed = _without_groups([models] if single else models)
        named = [_entrant(model) for model in listed]
    names = [name for name, _ in named]
    if not names:
        raise KetlearnError("A benchmark needs at least one model.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise KetlearnError(f"Two models are called {twice[0]}; pass a dict that names each.")
    return dict(named)


def _without_groups(models: Iterable[Any]) -> list[Any]:
    """Each group's members in its place, and each name once."""
    found: dict[Any, Any] = {}
    for k, model in enumerate(models):
        if isinstance(model, str):
            found |= {_named(name)[0]: name for name in GROUPS.get(model.lower(), [model])}
        else:
            found[k] = model
    return list(found.values())


def _is_pair(model: Any) -> bool:
    return isinstance(model, tuple) and len(model) == 2 and isinstance(model[1], (Mapping, list))


def _named(name: str) -> tuple[str, Any, Any]:
    if kind := model_named(name):
        return kind.__name__, kind(), kind.grid
    for full, (estimator, grid) in OTHERS.items():
        if spelling(name) == spelling(full):
            return full, estimator, grid
    raise KetlearnError(
        f"There is no model named {name!r}. The models are {', '.join([*MODELS, *map(spelling, OTHERS)])}; "
        f"the groups are {', '.join(GROUPS)}."
    )


def _entrant(model: Any) -> tuple[str, Entrant]:
    model, grid = model if _is_pair(model) else (model, None)
    if isinstance(model, str):
        name, estimator, own_grid = _named(model)
    elif not all(hasattr(model, method) for method in ("fit", "predict", "get_params")):
        raise KetlearnError(
            f"A model is a name, a scikit-learn classifier or (classifier, grid), not {model!r}."
        )
    else:
        estimator = model() if isinstance(model, type) else model
        name, own_grid = type(estimator).__name__, getattr(estimator, "grid", {})
    try:
        settings = settings_of(own_grid if grid is None else grid) or [{}]
        for setting in {tuple(setting): setting for setting in settings}.values():
            configured(estimator, setting)
    except LimitError:
        raise
    except (TypeError, ValueError) as error:
        raise KetlearnError(f"The grid of {name} cannot be used: {error}") from error
    return name, Entrant(estimator, settings)


def configured(estimator: Any, setting: Mapping[str, Any], seed: int | None = None) -> Any:
    """A fresh copy with these parameters, and with `seed` as every `random_state` in it."""
    model = clone(estimator).set_params(**clone(dict(setting), safe=False))
    seeded = [name for name in model.get_params() if name.rpartition("__")[2] == "random_state"]
    return model if seed is None else model.set_params(**dict.fromkeys(seeded, seed))

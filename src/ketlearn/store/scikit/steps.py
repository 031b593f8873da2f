"""What the declarations of scikit-learn's steps share."""

from collections.abc import Callable
from typing import Any

import sklearn

from ketlearn.schema import ANYTHING, FEATURES, JOBS, Kind, declare, expect

BEFORE_1_8 = sklearn.__version__.startswith("1.7.")


def declare_step(
    kind: type, settings: str, learned: dict[str, Kind], build: Callable[..., Any] | None = None, **more: Any
) -> None:
    """`settings` lists names, whose values scikit-learn checks. `build` may suit them to its version."""

    def checked(**given: Any) -> Any:
        step = (build or kind)(**given)
        step._validate_params()
        return step

    kinds = {name: JOBS if name == "n_jobs" else ANYTHING for name in settings.split()}
    declare(kind, settings=kinds, learned=FEATURES | learned, build=checked, **more)


def needs_1_8(what: str) -> None:
    expect(not BEFORE_1_8, f"{what} needs scikit-learn 1.8 or newer, not {sklearn.__version__}")


def outputs_of(step: Any) -> int | None:
    """How many columns a step gives, if that is known. It never lists more names than the file holds."""
    if hasattr(step, "steps"):
        return outputs_of(step.steps[-1][1])
    if hasattr(step, "output_indices_"):
        return max(columns.stop for columns in step.output_indices_.values())
    if hasattr(step, "n_features_out_") or hasattr(step, "features_"):
        return step.n_features_out_ if hasattr(step, "n_features_out_") else len(step.features_)
    if any(hasattr(step, name) for name in ("categories_", "statistics_", "components_", "variances_")):
        return len(step.get_feature_names_out()) if hasattr(step, "get_feature_names_out") else None
    return getattr(step, "n_features_in_", None)


def inputs_of(step: Any) -> int | None:
    return inputs_of(step.steps[0][1]) if hasattr(step, "steps") else getattr(step, "n_features_in_", None)


def agree(one: int | None, other: int | None) -> bool:
    return one is None or other is None or one == other

"""A model that takes part in a comparison or a benchmark, with the settings that it may try."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sklearn.base import clone

QUANTUM, CONTROL, CLASSICAL, CHANCE = "quantum", "control", "classical", "chance"
UNENTANGLED = "unentangled"  # how a quantum model without entanglement is shown
NO_ENTANGLEMENT = "{}, no entanglement"


class Candidate(NamedTuple):
    """An unfitted estimator, with the settings to choose among. The first wins a tie.

    `ready` holds an estimator for each setting, where `set_params` alone cannot make them. `class_weight` is
    the weighting that it is trained with. It is tuned on `tuning_rows` at most, and trained on `most_rows`.
    """

    kind: str
    estimator: Any
    settings: Sequence[Mapping[str, Any]] = ({},)
    about: str = ""
    ready: Sequence[Any] = ()
    class_weight: Any = None
    tuning_rows: int | None = None
    most_rows: int | None = None

    def described(self, choice: int) -> str:
        return ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in self.settings[choice].items())

    def cut(self, budget: int) -> "Candidate":
        return self._replace(settings=self.settings[:budget])

    def configured(self, choice: int) -> Any:
        """A new estimator with one of the settings."""
        return clone(self.ready[choice]) if self.ready else configured(self.estimator, self.settings[choice])


def configured(estimator: Any, setting: Mapping[str, Any], seed: int | None = None) -> Any:
    """A fresh copy with these parameters, and with `seed`, if given, as every `random_state` in it."""
    model = clone(estimator).set_params(**clone(dict(setting), safe=False))
    seeds = {} if seed is None else dict.fromkeys(parameters(model, "random_state"), seed)
    return model.set_params(**seeds)


def parameters(estimator: Any, name: str) -> dict[str, Any]:
    """The parameters of this name, in the estimator and in its parts."""
    return {key: value for key, value in estimator.get_params().items() if key.rpartition("__")[2] == name}

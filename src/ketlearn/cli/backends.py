"""--shots and --noise."""

from types import SimpleNamespace
from typing import Any

import ketlearn as kl
from ketlearn.errors import KetlearnError


def set_backend(estimator: Any, arguments: SimpleNamespace) -> None:
    """Move a model to a simulator with the shots and noise asked for, if any were."""
    if arguments.shots is None and arguments.noise is None:
        return
    if "backend" not in estimator.get_params(deep=False):
        raise KetlearnError(f"A {type(estimator).__name__} runs no circuit; leave out --shots and --noise.")
    noise = kl.Channel.depolarizing(arguments.noise) if arguments.noise else None
    estimator.set_params(backend=kl.Simulator(shots=arguments.shots, noise=noise, seed=arguments.seed))

"""Random streams. Copies of a seeded stream repeat it; copies of an unseeded one never do."""

import os
from typing import Any
from weakref import WeakSet

import numpy as np

from ketlearn.errors import KetlearnError


class _Unseeded(np.random.Generator):
    """Starts afresh when it is pickled or copied, and in a forked child."""

    def __init__(self) -> None:
        self.renew()
        _living.add(self)

    def renew(self) -> None:
        super().__init__(np.random.PCG64())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unseeded, ()


_living: WeakSet[_Unseeded] = WeakSet()


def _renew_all() -> None:
    for each in _living:
        each.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)


def stream(seed: Any) -> np.random.Generator:
    return _Unseeded() if seed is None else np.random.default_rng(seed)


def legacy_stream(random_state: Any) -> np.random.RandomState:
    """As scikit-learn reads a `random_state`, but it may be a `Generator` too."""
    from sklearn.utils import check_random_state

    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    try:
        return check_random_state(random_state)
    except ValueError as error:
        raise KetlearnError(f"random_state: {error}") from error

"""Random arguments for a circuit, and readouts that several analyses use."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import matmul
from typing import Any, TypeAlias

import numpy as np

from ketlearn.backends.function import Function
from ketlearn.circuit.observables import Observable, Z
from ketlearn.errors import KetlearnError
from ketlearn.transforms.partials import blocks

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
# (generator, shape) -> an array of that shape
Draw: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def generator(random_state: Seed) -> np.random.Generator:
    """A `RandomState` cannot spawn streams, so it only gives the seed."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    return np.random.default_rng(random_state)


def uniform_angles(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.uniform(0, 2 * np.pi, shape)


def parity(n_qubits: int) -> Observable:
    return reduce(matmul, map(Z, range(n_qubits)))


def random_rows(
    function: Function,
    samples: int,
    rng: np.random.Generator,
    X: Any = None,
    draw: Draw = uniform_angles,
    bytes_each: int = 0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of inputs and weights, a set for each row. Inputs are rows of `X`, or else uniform angles."""
    circuit = function.circuit
    pool = None if X is None else checked_inputs(function, X)
    for_inputs, for_weights = rng.spawn(2)  # apart, so that the draws do not depend on the batch size
    for block in blocks(samples, bytes_each + 16 * (circuit.n_inputs + circuit.n_weights)):
        count = block.stop - block.start
        if pool is None:
            inputs = uniform_angles(for_inputs, (count, circuit.n_inputs))
        else:
            inputs = pool[for_inputs.integers(len(pool), size=count)]
        yield inputs, draw(for_weights, (count, circuit.n_weights))


def checked_inputs(function: Function, X: Any) -> np.ndarray:
    inputs = function.arguments(X, np.zeros(function.circuit.n_weights), False)[0]
    if not len(inputs):
        raise KetlearnError("X has no rows.")
    return inputs

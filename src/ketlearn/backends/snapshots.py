"""Measuring each qubit in a basis of its own for every shot: X, Y or Z, for a recipe of 0, 1 or 2."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from math import pi

import numpy as np

from ketlearn.backends.function import Function
from ketlearn.backends.protocol import Backend, plan_on, runner_for, settings_of
from ketlearn.backends.samples import shuffled_bits, tallies
from ketlearn.circuit.arguments import NamingFaults
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.dense import MOST_STRING_QUBITS
from ketlearn.circuit.readouts import Probs
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import LimitError
from ketlearn.simulate.runner import Runner
from ketlearn.transforms.reduced import all_strings, state_of

NUMBERS_PER_BLOCK = 2**20
OUTCOMES_PER_CALL = 2**24
# For each basis and outcome: what is left of the first qubit's amplitudes, or of its I, X, Y and Z.
ON_AMPLITUDES = np.array([[[1, 1], [1, -1]], [[1, -1j], [1, 1j]], np.sqrt(2) * np.eye(2)]) / np.sqrt(2)
ON_STRINGS = np.array([[np.eye(4)[0] + sign * axis for sign in (1, -1)] for axis in np.eye(4)[1:]]) / 2
TURNS_TO_Z = -pi / 2 * np.array([[0, 1], [1, 1], [0, 0]])  # the angles of an RZ and then an RY


def measured_bits(
    circuit: Circuit,
    qubits: Sequence[int],
    backend: Backend,
    inputs: np.ndarray,
    weights: np.ndarray,
    recipes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The outcomes for `(rows, snapshots, qubits)` recipes, in the same shape."""
    backend = settings_of(backend).without_shots() or backend
    if backend.exact:
        with suppress(LimitError):
            if found := state_of(circuit, qubits, plan_on(backend)):
                with NamingFaults(circuit, inputs, weights):
                    return _from_states(*found, ON_AMPLITUDES, inputs, weights, recipes, rng)
    turned = circuit.copy()
    for q, (about_z, about_y) in zip(qubits, turned.inputs(len(qubits), 2), strict=True):
        turned.rz(about_z, q).ry(about_y, q)
    function = Function(turned, Probs(qubits), backend)
    if function.runner.shots is None and len(qubits) <= MOST_STRING_QUBITS:
        strings = all_strings(qubits)
        runner = runner_for(circuit, strings, backend)
        return _from_states(runner, len(strings), ON_STRINGS, inputs, weights, recipes, rng)
    return _from_runs(function, inputs, weights, recipes, rng)


def _from_states(
    runner: Runner,
    size: int,
    maps: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    recipes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """One simulation a row. Each bit comes from a uniform number, so the blocks do not change the result."""
    bits, draws = np.empty_like(recipes), rng.random(recipes.shape)
    for rows in row_blocks(len(inputs), NUMBERS_PER_BLOCK // size):
        owners = np.arange(rows.stop - rows.start).repeat(recipes.shape[1])
        own = (each[rows].reshape(len(owners), -1) for each in (recipes, draws))
        found = _collapsed(runner.forward(inputs[rows], weights), owners, maps, *own)
        bits[rows] = found.reshape(bits[rows].shape)
    return bits


def _collapsed(
    states: np.ndarray, owners: np.ndarray, maps: np.ndarray, recipes: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    """Measure the first qubit of each snapshot's state, `states[owners]`, and then the rest of what is left.

    Snapshots that agree so far share a state, and states halve: so most of them cost next to nothing.
    """
    bits = np.empty_like(recipes)
    if not recipes.shape[1]:
        return bits
    pairs, places = np.unique(3 * owners + recipes[:, 0], return_inverse=True)
    for block in row_blocks(len(pairs), NUMBERS_PER_BLOCK // states.shape[1]):
        own = np.flatnonzero((places >= block.start) & (places < block.stop))
        state, basis = np.divmod(pairs[block], 3)
        halves = maps[basis] @ states[state].reshape(len(state), maps.shape[2], -1)
        masses = np.vecdot(halves, halves).real if maps is ON_AMPLITUDES else halves[..., 0].clip(0)
        place = places[own] - block.start
        bits[own, 0] = draws[own, 0] * masses.sum(axis=1)[place] >= masses[place, 0]
        left = halves.reshape(2 * len(state), -1)
        bits[own, 1:] = _collapsed(left, 2 * place + bits[own, 0], maps, recipes[own, 1:], draws[own, 1:])
    return bits


def _from_runs(
    function: Function, inputs: np.ndarray, weights: np.ndarray, recipes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A row's snapshots with the same recipe take the shots of one run, or of more if those are too few."""
    rows, snapshots, width = recipes.shape
    keys = np.column_stack([np.arange(rows).repeat(snapshots), recipes.reshape(-1, width)])
    kinds, places, needs = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    bits, order = np.empty((len(keys), width), np.int8), np.argsort(places.ravel(), kind="stable")
    ends, shots = np.cumsum(needs), function.runner.shots
    while len(runs := np.arange(len(kinds)).repeat(-(-needs // (shots or snapshots)))):
        for block in row_blocks(len(runs), OUTCOMES_PER_CALL >> width):
            own = kinds[runs[block]]
            features = np.hstack([inputs[own[:, 0]], TURNS_TO_Z[own[:, 1:]].reshape(len(own), -1)])
            if shots:
                found = tallies(function, features, weights)
            else:
                chances = function(features, weights).astype(float).clip(0)
                found = rng.multinomial(needs[runs[block]], chances / chances.sum(axis=1, keepdims=True))
            for kind, tally in zip(runs[block], found, strict=True):
                drawn = shuffled_bits(tally, rng)[: needs[kind]]
                bits[order[ends[kind] - needs[kind] :][: len(drawn)]] = drawn
                needs[kind] -= len(drawn)
    return bits.reshape(recipes.shape)

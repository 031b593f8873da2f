"""Moves and readings on lists of states, compiled both for one row and for a row in each lane.

An array is `(groups, entries)` for the first, and `(groups, entries, lanes)` for the second. A state has each
amplitude's real part, then its imaginary part. A move's slot holds its cosine, then its sine.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import Vector, load, splat, store, unsigned
from ketlearn.simulate.ones.finding import LIKE_X, LIKE_Y, PHASE


def get(array: np.ndarray, index: int) -> Vector: ...
def put(array: np.ndarray, index: int, value: Vector) -> None: ...
def zero(array: np.ndarray) -> Vector: ...


@overload(get, inline="always")
def _get(array, index) -> Any:  # type: ignore[no-untyped-def]
    return (
        (lambda array, index: load(array, index))
        if array.ndim == 2
        else lambda array, index: array[unsigned(index)]
    )


@overload(put, inline="always")
def _put(array, index, value) -> Any:  # type: ignore[no-untyped-def]
    def one(array, index, value):  # type: ignore[no-untyped-def]
        array[unsigned(index)] = value

    return (lambda array, index, value: store(array, index, value)) if array.ndim == 2 else one


@overload(zero, inline="always")
def _zero(array) -> Any:  # type: ignore[no-untyped-def]
    return (lambda array: splat(array, 0.0)) if array.ndim == 2 else lambda array: 0.0


@inlined(_nrt=False)
def _planes(kind: int, a: int, b: int) -> tuple[int, int, int, int]:
    """Times -i, an action takes entry q to p, and p to -q; likewise for r and s, unless it is a phase."""
    if kind == PHASE:
        return 2 * a, 2 * a + 1, 0, 0
    if kind == LIKE_X:
        return 2 * a, 2 * b + 1, 2 * b, 2 * a + 1
    return 2 * b, 2 * a, 2 * b + 1, 2 * a + 1


@inlined(_nrt=False)
def _rotate(state: np.ndarray, p: int, q: int, cos: Vector, sin: Vector) -> tuple[Vector, Vector]:
    u, v = get(state, p), get(state, q)
    put(state, p, cos * u + sin * v)
    put(state, q, cos * v - sin * u)
    return u, v


@inlined(_nrt=False)
def _undo(state: np.ndarray, costate: np.ndarray, p: int, q: int, cos: Vector, sin: Vector) -> Vector:
    (u, v), (by_u, by_v) = _rotate(state, p, q, cos, sin), _rotate(costate, p, q, cos, sin)
    return by_u * v - by_v * u


@entry(_nrt=False)
def move(entries: np.ndarray, lists: np.ndarray, turns: np.ndarray, states: np.ndarray) -> None:
    for group in range(len(states)):
        state, own = states[group], turns[group]
        for each in entries:
            kind, first, second = each.kind, lists[each.first :], lists[each.second :]
            cos, sin = get(own, 2 * each.slot), get(own, 2 * each.slot + 1) * each.share
            for k in range(each.count):
                p, q, r, s = _planes(kind, np.int64(first[k]), np.int64(second[k]))
                _rotate(state, p, q, cos, sin)
                if kind != PHASE:
                    _rotate(state, r, s, cos, sin)


@entry(_nrt=False)
def move_back(
    entries: np.ndarray,
    lists: np.ndarray,
    turns: np.ndarray,
    states: np.ndarray,
    costates: np.ndarray,
    slopes: np.ndarray,
) -> None:
    for group in range(len(states)):
        state, costate, own = states[group], costates[group], turns[group]
        for each in entries[::-1]:
            kind, first, second = each.kind, lists[each.first :], lists[each.second :]
            cos, sin = get(own, 2 * each.slot), get(own, 2 * each.slot + 1) * -each.share
            slope, other = zero(state), zero(state)
            for k in range(each.count):
                p, q, r, s = _planes(kind, np.int64(first[k]), np.int64(second[k]))
                slope += _undo(state, costate, p, q, cos, sin)
                if kind != PHASE:
                    other += _undo(state, costate, r, s, cos, sin)
            put(slopes[group], each.slot, get(slopes[group], each.slot) + (slope + other) * each.share)


@inlined(_nrt=False)
def _partners(kind: int, a: int, b: int) -> tuple[int, int, int, int, float]:
    """A reading is entry p times q, plus a sign times r times s; twice that, unless it is a phase."""
    if kind != LIKE_Y:
        return 2 * a, 2 * b, 2 * a + 1, 2 * b + 1, 1.0
    return 2 * a, 2 * b + 1, 2 * a + 1, 2 * b, -1.0


@entry(_nrt=False)
def read(entries: np.ndarray, lists: np.ndarray, states: np.ndarray, outputs: np.ndarray) -> None:
    for group in range(len(states)):
        state = states[group]
        for each in entries:
            kind, first, second, value = each.kind, lists[each.first :], lists[each.second :], zero(state)
            for k in range(each.count):
                p, q, r, s, sign = _partners(kind, np.int64(first[k]), np.int64(second[k]))
                value += get(state, p) * get(state, q) + get(state, r) * get(state, s) * sign
            value *= each.share if kind == PHASE else 2 * each.share
            put(outputs[group], each.slot, get(outputs[group], each.slot) + value)


@entry(_nrt=False)
def read_back(
    entries: np.ndarray, lists: np.ndarray, states: np.ndarray, costates: np.ndarray, cotangents: np.ndarray
) -> None:
    for group in range(len(states)):
        state, costate = states[group], costates[group]
        for each in entries:
            kind, first, second = each.kind, lists[each.first :], lists[each.second :]
            share = get(cotangents[group], each.slot) * (2 * each.share)
            for k in range(each.count):
                p, q, r, s, sign = _partners(kind, np.int64(first[k]), np.int64(second[k]))
                put(costate, p, get(costate, p) + share * get(state, q))
                put(costate, r, get(costate, r) + share * get(state, s) * sign)
                if kind != PHASE:
                    put(costate, q, get(costate, q) + share * get(state, p))
                    put(costate, s, get(costate, s) + share * get(state, r) * sign)

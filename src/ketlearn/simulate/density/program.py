"""A route as the flat arrays that the kernels interpret."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from math import cos, isqrt, sin
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, dependence
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.paulis import NEGLIGIBLE, digit, transfer_matrix, turn_parts, widened
from ketlearn.circuit.steps import Flip
from ketlearn.simulate.density.classical import KEPT
from ketlearn.simulate.density.reading import Picks, offsets
from ketlearn.simulate.density.route import APPLY, SPARE, Route, Stop
from ketlearn.simulate.noisy import Event, Placed, Varying, Wave
from ketlearn.simulate.structure import union

# The fields of a block. Each table of positions is a start in `tables`, then a length.
# N_SHARED counts the factors, from the first, that do not depend on inputs.
SIDE, SIZE, OUTER, N_OUTER, INNER, N_INNER, OWN, N_OWN = range(8)
FACTORS, N_FACTORS, N_SHARED, STAGES, MATRIX, DEPENDS, KIND, SLOT, N_SLOT = range(8, 17)
MOST_INNER_DIGITS = 4
KEPT_ENTRIES = 2**22  # up to this many, the backward pass keeps every state and recomputes none

# All four of a qubit's entries, from a digit of each size: a fresh |0><0|, a bit, or a qubit.
_WHOLE = {1: np.array([[1.0], [0], [0], [1]]), 2: np.eye(4)[:, KEPT], 4: np.eye(4)}
_FLIPS = {False: np.eye(2)[[1, 0]], True: np.eye(4)[[0, 1, 3, 2]]}


class DensityProgram(NamedTuple):
    """A block's matrix, indexed (in, out), is a product of sparse factors, each with at most one angle.

    `factors` holds (angle or -1, first entry, end of entries), latest in time first. An entry is a value
    with (row, column, kind) in `entries`: by its kind, it is multiplied by 1, the angle's cosine or its sine.
    """

    blocks: np.ndarray
    tables: np.ndarray
    factors: np.ndarray
    entries: np.ndarray
    values: np.ndarray
    pick_firsts: np.ndarray
    pick_columns: np.ndarray
    pick_entries: np.ndarray
    pick_coefficients: np.ndarray


class Places(NamedTuple):
    """Where each state lies in a workspace of this size, and the checkpoint that starts each run."""

    states: np.ndarray
    runs: np.ndarray
    size: int


def assemble(route: Route, picks: Picks) -> tuple[DensityProgram, list[Wave]]:
    """The program, and the waves that its factors refer to."""
    blocks: list[list[int]] = []
    factors: list[tuple[int, int, int]] = []
    waves: list[Wave] = []
    tables, entries, values = [np.empty(0, np.int64)], [np.empty((3, 0), np.int64)], [np.empty(0)]
    n_positions = n_entries = n_stages = n_matrices = 0
    for stop in route.stops:
        side, own = (
            (4 ** len(stop.block.qubits), list(_factors(stop))[::-1]) if stop.kind == APPLY else (0, [])
        )
        fields = [side, stop.size]
        for table in _tables(stop):
            fields += [n_positions, len(table)]
            tables.append(table)
            n_positions += len(table)
        depends = [0 if wave is None else dependence(wave.angle) for wave, _ in own]
        shared = next((k for k, on in enumerate(depends) if on & ON_INPUTS), len(own))
        fields += [len(factors), len(own), shared, n_stages, n_matrices, union(depends)]
        blocks.append([*fields, stop.kind, stop.slot.start, len(stop.slot)])
        n_stages, n_matrices = n_stages + (len(own) + 1) * side**2, n_matrices + side**2
        for wave, parts in own:
            kinds, outs, ins = np.nonzero(np.abs(parts) > NEGLIGIBLE)
            entries.append(np.array([ins * side, outs * side, kinds]))
            values.append(parts[kinds, outs, ins])
            factors.append((-1 if wave is None else len(waves), n_entries, n_entries + len(kinds)))
            n_entries += len(kinds)
            waves += [] if wave is None else [wave]
    arrays = np.array(blocks, np.int64).reshape(-1, N_SLOT + 1), np.concatenate(tables)
    sparse = np.array(factors, np.int64).reshape(-1, 3), np.hstack(entries).T.copy(), np.concatenate(values)
    return DensityProgram(*arrays, *sparse, *picks), waves


def _tables(stop: Stop) -> list[np.ndarray]:
    """The positions of the digits that a block leaves alone, in two levels, and of its own."""
    others = [place for q, place in stop.digits.items() if q not in stop.block.qubits]
    own = [stop.digits[q] for q in stop.block.qubits if q in stop.digits]
    return [offsets(others[:-MOST_INNER_DIGITS]), offsets(others[-MOST_INNER_DIGITS:]), offsets(own)]


def _factors(stop: Stop) -> Iterator[tuple[Wave | None, np.ndarray]]:
    """A block's turns and channels that vary, in time order, each with the constant maps beside it folded in."""
    qubits, classical, wave = stop.block.qubits, stop.block.classical, None
    parts = _entering(tuple(stop.digits[q][0] if q in stop.digits else 1 for q in qubits))
    for own, transfer in _maps(stop.block.events, qubits):
        if own is not None and wave is not None:
            yield wave, parts
            parts = transfer
        else:
            parts = transfer @ parts
        wave = wave if own is None else own
    yield wave, _leaving(tuple(q in classical for q in qubits)) @ parts if classical else parts


def _maps(events: Sequence[Event], qubits: tuple[int, ...]) -> Iterator[tuple[Wave | None, np.ndarray]]:
    for event in events:
        if isinstance(event, Placed | Varying):
            transfer = widened(event.transfer, tuple(map(qubits.index, event.qubits)), len(qubits))
            yield event.wave if isinstance(event, Varying) else None, transfer
            continue
        for step in event.steps() if isinstance(event, Operation) else [event]:
            if isinstance(step, Flip):
                acted = ((step.controls.bit_length() - 1,) if step.controls else ()) + (step.target,)
                yield None, _flip(tuple(map(qubits.index, acted)), len(qubits))
            elif step.x | step.z:
                parts = turn_parts(tuple(0 if q == SPARE else digit(step.x, step.z, q) for q in qubits))
                if dependence(step.angle):
                    yield Wave(step.angle), parts
                else:
                    yield None, parts[0] + cos(step.angle) * parts[1] + sin(step.angle) * parts[2]


@cache
def _entering(sizes: tuple[int, ...]) -> np.ndarray:
    return reduce(np.kron, [_WHOLE[size] for size in sizes])[None]


@cache
def _leaving(classical: tuple[bool, ...]) -> np.ndarray:
    """The map that puts the two entries of each bit first in its digit."""
    return reduce(np.kron, [np.eye(4, 2) @ _WHOLE[2].T if each else np.eye(4) for each in classical])


@cache
def _flip(places: tuple[int, ...], width: int) -> np.ndarray:
    return widened(transfer_matrix(_FLIPS[len(places) == 2][None]), places, width)


def forward_places(sizes: Sequence[int]) -> Places:
    """Two buffers, taken in turn."""
    largest = _aligned(max(sizes))
    return Places(np.arange(len(sizes)) % 2 * largest, np.zeros(0, np.int64), 2 * largest)


def backward_places(sizes: Sequence[int]) -> Places:
    """A channel cannot be undone stably, so states are kept: all, or about the square root of their number.

    The two buffers of the cotangent come first, then the checkpoints, then the states of one run.
    """
    sizes = [_aligned(size) for size in sizes]
    largest, total = max(sizes), sum(sizes)
    room = total if total <= KEPT_ENTRIES else isqrt(total * largest)
    runs, within, used = [0], [0], 0
    for k, size in enumerate(sizes[1:], 1):
        if used + size > room:
            runs.append(k)
        within.append(used)
        used = 0 if runs[-1] == k else used + size
    checkpoints = 2 * largest + np.cumsum([0, *(sizes[k] for k in runs)])
    states = checkpoints[-1] + np.array(within)
    states[runs] = checkpoints[:-1]
    return Places(states, np.array([*runs, len(sizes)]), int((states + sizes).max()))


def _aligned(size: int) -> int:
    return -(-size // 16) * 16

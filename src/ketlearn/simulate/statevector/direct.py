"""Expectations straight from the rotations, in their own order, for a call too short to gain from a schedule.

A program saves such a call some 20 microseconds at best, and takes some hundreds to write.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ketlearn.circuit.checks import numeric
from ketlearn.circuit.expressions import Angle, Expression
from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import DOUBLES, aligned, load, parity, splat, store, total, unsigned
from ketlearn.runtime.native import Routine
from ketlearn.simulate.recording import Recording, Replay
from ketlearn.simulate.statevector.compile.assemble import measured_terms
from ketlearn.simulate.statevector.compile.readers import Expectations
from ketlearn.simulate.statevector.compile.rotations import Rotations
from ketlearn.simulate.statevector.compile.tiers import words
from ketlearn.simulate.statevector.cpu.angles import sine_and_cosine

MOST_CYCLES, MOST_BITS = 100_000, 7  # a wider state fills the lanes of a program even for one row
CYCLES_PER_NUMBER, CYCLES_PER_TURN = 2, 60
LARGEST_SQUARE = 1e6  # of all angles together; past it, the order of their arithmetic would show

_aligned = inlined(aligned)


class Direct:
    """For rotations that start from |0...0>, in double precision. It runs only if it `is_linear`."""

    def __init__(self, rotations: Rotations, reader: Expectations) -> None:
        angles, terms = rotations.steps_angles, measured_terms(rotations, reader)
        # An input's position from 1, a weight's from -1, or 0 for a number.
        sources = [a.needs[0] - a.needs[1] if isinstance(a, Expression) else 0 for a in angles]
        factors = [1.0 if isinstance(a, Expression) and not a.operands else _factor(a) for a in angles]
        read = words([number for column, axis, _ in terms for number in (column, axis.flip, axis.select)])
        turns = words(sources), np.array(factors, float), rotations.signs, rotations.homes
        self._tables = (
            *turns,
            rotations.flips,
            rotations.selects,
            read,
            np.array([t[2] for t in terms], float),
        )
        self._size, self._columns, self.is_linear = 2 << rotations.bits, reader.columns, None not in factors

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """None if an angle is large, or not finite."""
        *_, outputs, faults = arguments = self._arguments(inputs, weights)
        _run(*arguments)
        return None if faults[0] else outputs

    def record(self, inputs: np.ndarray, weights: np.ndarray) -> Recording:
        """The values for one set."""
        *_, outputs, faults = arguments = self._arguments(inputs[0], weights[0])
        calls, unused = Routine(_run, arguments).stored([[arguments]]), np.empty((1, 0, 0))
        replay = Replay(calls, arguments, [outputs, faults], faults, unused)
        return Recording(outputs[None], unused, unused, unused, replay, replay)

    def _arguments(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
        inputs, weights = numeric(inputs.real, "inputs"), numeric(weights, "weights")
        results = np.zeros((len(inputs), self._columns)), np.zeros(1, np.int64)
        return *self._tables, self._size, inputs, weights if weights.ndim == 2 else weights[None], *results


def most_rows(rotations: Rotations, n_terms: int) -> int:
    """Those of the longest call that is short enough."""
    if rotations.bits > MOST_BITS:
        return 0
    numbers = (rotations.count + n_terms + 1) << rotations.bits + 1
    return DOUBLES * (MOST_CYCLES // (CYCLES_PER_NUMBER * numbers + CYCLES_PER_TURN * len(rotations.homes)))


def _factor(angle: Angle) -> float | None:
    """A number itself, or what its one symbol is multiplied by. Any other angle has none."""
    factor = 1.0
    while isinstance(angle, Expression):
        match angle.op, angle.operands:
            case _, ():
                return factor
            case "negative", (angle,):
                factor = -factor
            case "multiply", (float(number), angle) | (angle, float(number)):
                factor *= number
            case _:
                return None
    return angle


@entry
def _run(
    sources: np.ndarray,
    factors: np.ndarray,
    signs: np.ndarray,
    homes: np.ndarray,
    flips: np.ndarray,
    selects: np.ndarray,
    read: np.ndarray,
    coefficients: np.ndarray,
    size: int,
    inputs: np.ndarray,
    weights: np.ndarray,
    outputs: np.ndarray,
    faults: np.ndarray,
) -> None:
    """Each lane holds a row. The vectors of `room` are the state, a spare one, and each rotation's half angle."""
    spare, first_angle = size, size + 1
    room = _aligned(np.empty, DOUBLES * (first_angle + len(flips)))
    zero = splat(room, 0)
    for first in range(0, len(inputs), DOUBLES):
        squares, used = zero, 1
        for k in range(first_angle + len(flips)):
            store(room, k, zero if k else zero + 1)
        for k in range(len(sources)):
            source, value = sources[k], zero + 1
            if source < 0 and len(weights) == 1:
                value = splat(room, weights[0, -source - 1])
            elif source:
                for lane in range(DOUBLES):
                    row = min(first + lane, len(inputs) - 1)
                    room[spare * DOUBLES + lane] = (inputs if source > 0 else weights)[row, abs(source) - 1]
                value = load(room, spare)
            half, at = value * (factors[k] * signs[k] / 2), first_angle + homes[k]
            store(room, at, load(room, at) + half)
            squares += half * half
        if not total(squares) < LARGEST_SQUARE:
            faults[0] = 1
            return
        for k in range(len(flips)):
            flip, select, pivot = flips[k], selects[k], flips[k] & -flips[k]
            sine, cosine = sine_and_cosine(room, load(room, first_angle + k), 0.0)
            while used <= flip:  # the rest of the state is still zero
                used *= 2
            for pair in range(used // 2):
                one = unsigned((pair & -pivot) << 1 | pair & pivot - 1)
                one ^= flip * parity(one & select)
                a, b = load(room, one), load(room, one ^ flip)
                store(room, one, a * cosine - b * sine)
                store(room, one ^ flip, b * cosine + a * sine)
        for k in range(len(coefficients)):
            flip, select, value = read[3 * k + 1], read[3 * k + 2], zero
            for at in range(used):
                value += load(room, at) * load(room, at ^ flip) * (1 - 2 * parity(at & select))
            store(room, spare, value * coefficients[k] if flip | select else zero + coefficients[k])
            for lane in range(min(DOUBLES, len(inputs) - first)):
                outputs[first + lane, read[3 * k]] += room[spare * DOUBLES + lane]

"""Evaluate a section of the tape, in double precision with one row a lane, and carry gradients back over it."""

import math
from typing import Any

import numpy as np

from ketlearn.runtime.jit import inlined
from ketlearn.runtime.lanes import (
    DOUBLES,
    Vector,
    at_least,
    fused,
    load,
    load_doubles,
    magnitude,
    rounded,
    splat,
    store,
    total,
    width,
)
from ketlearn.simulate.statevector.compile.program import COSINE, FUNCTIONS, SINE, TANGENT, Program, Space

(
    NUMBER, INPUT, WEIGHT, ADD, SUBTRACT, MULTIPLY, NEGATIVE, DIVIDE, POWER, SIN, COS,
    TAN, ARCSIN, ARCCOS, ARCTAN, TANH, EXP, LOG, SQRT, ABSOLUTE, SIGN,
) = range(len(FUNCTIONS))  # fmt: skip

_PI_REST = 1.2246467991473532e-16  # pi less its nearest double
# Taylor series, highest power first, that are exact to rounding up to pi / 2.
# Not tuples: where LLVM does not unroll the loop, each of their terms would be an indirect jump.
_SINE_SERIES = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1)])
_COSINE_SERIES = np.array([(-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1)])
# A cosine is kept this far from zero, which is below rounding, so that the tangent is finite.
LEAST_DOUBLE_COSINE, _LEAST_SINGLE_COSINE = 2.0**-60, 2.0**-25
_LARGEST_SQUARE = 1e10  # of all angles together; past it the maths library reduces them


@inlined(_nrt=False)
def _rare_function(function: int, a: float, b: float) -> float:
    if function == POWER:
        return a * a if b == 2 else a**b
    if function == SIN:
        return math.sin(a)
    if function == COS:
        return math.cos(a)
    if function == TAN:
        return math.tan(a)
    if function == ARCSIN:
        return math.asin(a)
    if function == ARCCOS:
        return math.acos(a)
    if function == ARCTAN:
        return math.atan(a)
    if function == TANH:
        return math.tanh(a)
    if function == EXP:
        return math.exp(a)
    if function == LOG:
        return math.log(a)
    if function == SQRT:
        return math.sqrt(a)
    return abs(a) if function == ABSOLUTE else np.sign(a)


@inlined(_nrt=False)
def sine_and_cosine(values: np.ndarray, angle: Vector, least: float) -> tuple[Vector, Vector]:
    turns = rounded(angle * (1 / math.pi))
    rest = fused(turns, -_PI_REST, fused(turns, -math.pi, angle))
    sign = magnitude(turns * 0.5 - rounded(turns * 0.5)) * -4 + 1
    square, sine, cosine = rest * rest, splat(values, 0), splat(values, 0)
    for k in range(len(_SINE_SERIES)):
        sine, cosine = sine * square + _SINE_SERIES[k], cosine * square + _COSINE_SERIES[k]
    return sine * rest * sign, at_least(cosine, least) * sign


@inlined(_nrt=False)
def evaluate(program: Program, space: Space, part: int, symbols: np.ndarray, rows: np.ndarray) -> bool:
    """Set the section's values and its turns' factors, from one row of `symbols` a lane. False if not finite."""
    section, values, factors = program.sections[part], space.values, space.factors
    lanes = width(factors)
    vectors = lanes // DOUBLES
    for k in range(section.first_node, section.stop_node):
        node: Any = program.nodes[k]
        function, left, right = node.function, node.left, node.right
        if function == INPUT or function == WEIGHT:  # noqa: SIM109 (a tuple would compile to a loop)
            for lane in range(lanes):
                values[k * lanes + lane] = symbols[rows[lane], left]
        elif function > DIVIDE:
            for lane in range(len(rows)):  # not a constant, which would be unrolled and slow to compile
                first, second = values[left * lanes + lane], values[right * lanes + lane]
                values[k * lanes + lane] = _rare_function(function, first, second)
        else:
            for v in range(vectors):
                a, b = load(values, left * vectors + v), load(values, right * vectors + v)
                if function == MULTIPLY:
                    result = a * b
                elif function == ADD:
                    result = a + b
                elif function == SUBTRACT:
                    result = a - b
                elif function == NUMBER:
                    result = splat(values, node.number)
                else:
                    result = a * -1 if function == NEGATIVE else a / b
                store(values, k * vectors + v, result)
    least = LEAST_DOUBLE_COSINE if vectors == 1 else _LEAST_SINGLE_COSINE
    squares = splat(values, 0)
    for k in range(section.first_slot, section.stop_slot):
        slot: Any = program.slots[k]
        for v in range(vectors):
            angle = load(values, slot.node * vectors + v) * slot.factor
            squares += angle * angle
            sine, cosine = sine_and_cosine(values, angle, least)
            store(factors, (3 * k + COSINE) * vectors + v, cosine)
            store(factors, (3 * k + SINE) * vectors + v, sine)
            store(factors, (3 * k + TANGENT) * vectors + v, sine / cosine)
    if total(squares) < _LARGEST_SQUARE:
        return True
    finite = True
    for k in range(section.first_slot, section.stop_slot):
        slot = program.slots[k]
        for lane in range(len(rows)):
            wide = values[slot.node * lanes + lane] * slot.factor
            finite &= math.isfinite(wide)
            safe = math.copysign(max(abs(math.cos(wide)), least), math.cos(wide))
            factors[(3 * k + COSINE) * lanes + lane] = safe
            factors[(3 * k + SINE) * lanes + lane] = math.sin(wide)
            factors[(3 * k + TANGENT) * lanes + lane] = math.sin(wide) / safe
    return finite


@inlined(_nrt=False)
def pull_back(
    program: Program, space: Space, part: int, wrt: int, gradient: np.ndarray, live: int, together: bool
) -> None:
    """Empty the section's sums into the gradient by its symbols: a row for each live lane, or one `together`."""
    section, values, adjoints, sums = program.sections[part], space.values, space.adjoints, space.sums
    lanes, zero = width(sums), splat(adjoints, 0)
    vectors = lanes // DOUBLES
    for k in range(section.first_slot, section.stop_slot):
        slot: Any = program.slots[k]
        for v in range(vectors):
            at = slot.node * vectors + v
            store(adjoints, at, load(adjoints, at) + load_doubles(sums, k * vectors + v) * slot.factor)
            store(sums, k * vectors + v, zero)
    for k in range(section.first_link, section.stop_link):
        link: Any = program.links[k]
        for v in range(vectors if link.depends & wrt else 0):
            at = link.target * vectors + v
            gain = load(adjoints, link.source * vectors + v) * load(values, link.slope * vectors + v)
            store(adjoints, at, load(adjoints, at) + gain)
    for k in range(section.first_node, section.stop_node):
        node: Any = program.nodes[k]
        if gradient.size and INPUT <= node.function <= WEIGHT:
            if together:
                for v in range(vectors):
                    gradient[0, node.left] += total(load(adjoints, k * vectors + v))
            else:
                for lane in range(live):
                    gradient[lane, node.left] += adjoints[k * lanes + lane]
        for v in range(vectors):
            store(adjoints, k * vectors + v, zero)

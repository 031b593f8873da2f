"""Angle expressions and their chain rule as tables for the routines."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit.expressions import (
    INPUT,
    ON_INPUTS,
    OPERATORS,
    Angle,
    Expression,
    computed_among,
    dependence,
    walk,
)
from ketlearn.simulate.statevector.compile.program import (
    FUNCTIONS,
    SHARED,
    Node,
    Slot,
    TapeLink,
    TapeSection,
    table,
)

NUMBER = "number"
_CODES = {name: code for code, name in enumerate(FUNCTIONS)}


class Tape(NamedTuple):
    nodes: np.ndarray
    slots: np.ndarray
    links: np.ndarray
    sections: np.ndarray


def record(angles: Sequence[Angle], factors: Iterable[float]) -> Tape:
    """The tape with a slot for each angle and its factor. Those that depend on inputs must come last."""
    computed = used = _operators(angles)
    slopes = [OPERATORS[node.op].slopes(node, *node.operands) for node in used]
    if computed_among(extra := [*chain.from_iterable(slopes)]):
        computed = _operators(used + extra)
    leaves: tuple[list[Angle], list[Angle]] = [], []  # for each section
    for angle in chain(angles, extra, *[node.operands for node in computed]):
        if not isinstance(angle, Expression):
            leaves[SHARED].append(angle)
        elif not angle.operands:
            leaves[angle.op == INPUT].append(angle)
    nodes, links, sections = list[tuple[Any, ...]](), list[tuple[int, ...]](), []
    number = _CODES[NUMBER]
    places: dict[int, int] = {}  # by each object's id
    stops = bisect_right(angles, 0, key=lambda angle: dependence(angle) & ON_INPUTS), len(angles)
    for own, on_inputs, slots in zip(leaves, (0, ON_INPUTS), pairwise((0, *stops)), strict=True):
        first_node, first_link, distinct = len(nodes), len(links), dict[tuple[Any, ...], int]()
        for leaf in own:
            row = (
                (_CODES[leaf.op], leaf.index, 0, 0.0)
                if isinstance(leaf, Expression)
                else (number, 0, 0, leaf)
            )
            places[id(leaf)] = distinct.setdefault(row, first_node + len(distinct))
        nodes += distinct
        for node in computed:
            if node.depends & ON_INPUTS == on_inputs:
                places[id(node)], operands = len(nodes), node.operands
                nodes.append((_CODES[node.op], places[id(operands[0])], places[id(operands[-1])], 0.0))
        links += [
            (places[id(operand)], places[id(node)], places[id(slope)], operand.depends)
            for node, group in zip(reversed(used), reversed(slopes), strict=True)
            if node.depends & ON_INPUTS == on_inputs
            for operand, slope in zip(node.operands, group, strict=True)
            if isinstance(operand, Expression)
        ]
        sections.append((first_node, len(nodes), *slots, first_link, len(links)))
    turned = zip(map(places.__getitem__, map(id, angles)), factors, strict=True)
    return Tape(
        table(Node, nodes), table(Slot, [*turned]), table(TapeLink, links), table(TapeSection, sections)
    )


def _operators(angles: Sequence[Angle]) -> list[Expression]:
    """Those under these angles, each after its operands."""
    return computed_among(walk(computed_among(angles)))

"""Angle expressions and their chain rule as tables for the routines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, OPERATORS, Angle, Expression, dependence, walk
from ketlearn.simulate.statevector.compile.program import FUNCTIONS, Node, Slot, TapeLink, TapeSection, table

_CODES = {name: code for code, name in enumerate(FUNCTIONS)}


class Tape(NamedTuple):
    nodes: np.ndarray
    slots: np.ndarray
    links: np.ndarray
    sections: np.ndarray


def record(turns: Sequence[tuple[Angle, float]]) -> Tape:
    """The tape with a slot for each `(angle, factor)`. Those that depend on inputs must come last."""
    angles = [angle for angle, _ in turns]
    expressions = walk(angles)
    used = [node for node in expressions if node.operands]
    slopes = [OPERATORS[node.op].slopes(node, *node.operands) for node in used]
    wanted = angles + [slope for group in slopes for slope in group]
    expressions = walk(wanted) if used else expressions
    operands = [operand for node in expressions for operand in node.operands]
    numbers = dict.fromkeys(float(value) for value in wanted + operands if not isinstance(value, Expression))
    nodes = [Node(_CODES["number"], number=number) for number in numbers]
    places: dict[object, int] = {("number", number): k for k, number in enumerate(numbers)}

    def key(angle: Angle) -> object:
        if not isinstance(angle, Expression):
            return "number", angle
        return id(angle) if angle.operands else (angle.op, angle.index)

    links: list[TapeLink] = []
    sections, first_node, first_slot = [], 0, 0
    for on_inputs in (0, ON_INPUTS):
        first_link = len(links)
        for node in expressions:
            if node.depends & ON_INPUTS == on_inputs and (name := key(node)) not in places:
                places[name] = len(nodes)
                arguments = [places[key(operand)] for operand in node.operands] or [node.index]
                nodes.append(Node(_CODES[node.op], *arguments))
        for node, group in zip(reversed(used), reversed(slopes), strict=True):
            links += [
                TapeLink(places[key(operand)], places[id(node)], places[key(slope)], operand.depends)
                for operand, slope in zip(node.operands, group, strict=True)
                if isinstance(operand, Expression) and node.depends & ON_INPUTS == on_inputs
            ]
        n_slots = sum(dependence(angle) & ON_INPUTS <= on_inputs for angle in angles)
        sections.append(TapeSection(first_node, len(nodes), first_slot, n_slots, first_link, len(links)))
        first_node, first_slot = len(nodes), n_slots
    slots = [Slot(places[key(angle)], factor) for angle, factor in turns]
    return Tape(table(Node, nodes), table(Slot, slots), table(TapeLink, links), table(TapeSection, sections))

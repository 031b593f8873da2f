"""Find whether steps keep the number of ones: group their turns into hops, and check that each is balanced.

Clifford steps go into a frame first, so a gate is found however it is written. Turns that flip the same qubits
and commute add up to one rotation between each pattern of those qubits and its opposite. They keep the number of
ones if the angle is zero wherever the two patterns have different numbers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from math import pi
from typing import NamedTuple

from ketlearn.circuit.expressions import INPUT, ON_INPUTS, Angle, Expression, dependence
from ketlearn.circuit.linear import Form, Parts, summed
from ketlearn.circuit.steps import Flip, Step, subsets, support
from ketlearn.errors import LimitError
from ketlearn.simulate.statevector.compile.frame import Frame, Pauli

PHASE, LIKE_X, LIKE_Y = range(3)
MOST_FLIPPED = 8
UNBALANCED = "Its gates change the number of ones."


class Action(NamedTuple):
    """A Hermitian operator: the parity Z**z, times a projector or an X or Y between `pattern` and its opposite.

    `pattern` is on the qubits of `x`. It acts only where each mask of `within` has the parity beside it.
    """

    kind: int
    x: int
    pattern: int
    z: int
    within: tuple[tuple[int, int], ...] = ()


class Found(NamedTuple):
    """Each move is exp(-i angle action). The start has the `ones`, and each qubit of `set_by` is a feature."""

    ones: int
    set_by: Mapping[int, int]
    moves: list[tuple[Action, Form]]
    parts: Parts
    frame: Frame


def patterns(pauli: Pauli) -> Iterator[tuple[Action, int]]:
    """A Pauli string as a sum of actions with signs."""
    x, z, power = pauli
    kind, lowest = LIKE_X + power % 2 if x else PHASE, x & -x
    for rest in subsets(x ^ lowest):
        sign = (-1) ** ((z & (rest | lowest)).bit_count() + power // 2)
        yield Action(kind, x, rest | lowest, z & ~x), sign


def is_balanced(action: Action) -> bool:
    return 2 * action.pattern.bit_count() == action.x.bit_count()


def find(steps: Iterable[Step], from_rows: bool) -> Found:
    """Raises `LimitError` at the first turn that shows it cannot."""
    ones, touched, parts, frame = 0, 0, Parts(), Frame(False, every_quarter=True)
    set_by: dict[int, int] = {}
    moves: list[tuple[Action, Form]] = []
    unfinished: dict[tuple[int, int, int], list[tuple[Pauli, Form]]] = {}
    open_x = open_z = 0  # they cover the unfinished turns
    for step in steps:
        qubits = support(step)
        if qubits.bit_count() <= 1 and not qubits & touched:
            if isinstance(step, Flip) or (step.x and not dependence(step.angle) and abs(step.angle) == pi):
                ones ^= qubits
                continue
            if not step.x:
                continue
            if (feature := _bit_feature(step.angle, parts)) is not None and from_rows:
                set_by[qubits.bit_length() - 1], touched = feature, touched | qubits
                continue
        touched |= qubits
        for pauli, angle in frame.absorb([step]):
            if pauli.x.bit_count() % 2 or pauli.x.bit_count() > MOST_FLIPPED:
                raise LimitError(UNBALANCED)
            near = unfinished.values() if pauli.x & open_z or pauli.z & open_x else ()
            if any(_clash(pauli, other) for turns in near for other, _ in turns):
                raise LimitError(UNBALANCED)
            key = pauli.x, pauli.z & ~pauli.x, pauli.power % 2
            unfinished.setdefault(key, []).append((pauli, parts.form(angle)))
            if (finished := _finished(unfinished[key])) is not None:
                moves += finished
                del unfinished[key]
            open_x, open_z = (open_x | pauli.x, open_z | pauli.z) if unfinished else (0, 0)
    if unfinished:
        raise LimitError(UNBALANCED)
    if from_rows and not set_by:
        raise LimitError("No feature sets a qubit, as in feature_maps.basis.")
    return Found(ones, set_by, moves, parts, frame)


def _bit_feature(angle: Angle, parts: Parts) -> int | None:
    """The feature, if the angle is pi times one."""
    if dependence(angle) == ON_INPUTS and len(form := parts.form(angle)) == 1:
        ((number, share),) = form.items()
        if isinstance(part := parts.parts[number], Expression) and part.op == INPUT and abs(share) == pi:
            return part.index
    return None


def _clash(a: Pauli, b: Pauli) -> bool:
    return ((a.x & b.z) ^ (a.z & b.x)).bit_count() % 2 == 1


def _finished(turns: list[tuple[Pauli, Form]]) -> list[tuple[Action, Form]] | None:
    """The moves that these turns add up to, if all are balanced."""
    moves = []
    for signed in zip(*(patterns(pauli) for pauli, _ in turns), strict=True):
        if angle := summed((sign / 2, form) for (_, sign), (_, form) in zip(signed, turns, strict=True)):
            if not is_balanced(action := signed[0][0]):
                return None
            moves.append((action, angle))
    return moves

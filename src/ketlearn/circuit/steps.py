"""The two primitives that every gate reduces to, and how they take controls.

Sets of qubits are bit masks: bit q stands for qubit q.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import pi
from typing import NamedTuple, TypeAlias

from ketlearn.circuit.expressions import Angle

# Up to this many controls, one turn per subset of them is shorter than splitting them in halves.
MOST_EXPANDED_CONTROLS = 5


class Turn(NamedTuple):
    """exp(-i angle P / 2). P has X where only `x` is set, Z where only `z` is, and Y where both are.

    With neither set it is a global phase.
    """

    x: int
    z: int
    angle: Angle

    def spelt(self) -> tuple[str, tuple[int, ...]]:
        """P as a word such as "XYZ", and the qubit of each letter."""
        qubits = tuple(members(self.x | self.z))
        return "".join("IXZY"[(self.x >> q & 1) + 2 * (self.z >> q & 1)] for q in qubits), qubits


class Flip(NamedTuple):
    """X on the `target` qubit where all of `controls` read 1. Outside this module there is at most one."""

    controls: int
    target: int


Step: TypeAlias = Turn | Flip


def members(mask: int) -> list[int]:
    """The positions of the set bits, lowest first."""
    if not mask & (mask - 1):
        return [mask.bit_length() - 1] if mask else []
    positions = []
    while mask:
        positions.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return positions


def mask_of(qubits: Iterable[int]) -> int:
    return sum(1 << q for q in qubits)


def subsets(mask: int) -> Iterator[int]:
    subset = 0
    while True:
        yield subset
        if subset == mask:
            return
        subset = (subset - mask) & mask


def support(step: Step) -> int:
    return step.x | step.z if isinstance(step, Turn) else step.controls | 1 << step.target


def turn(word: str, angle: Angle, qubits: Sequence[int]) -> Turn:
    """The turn about a Pauli word such as "XIZ", one letter for each qubit."""
    x = z = 0
    for letter, q in zip(word, qubits, strict=True):
        x |= (letter in "XY") << q
        z |= (letter in "YZ") << q
    return Turn(x, z, angle)


def turns_to_z(x: int, z: int) -> list[Turn]:
    """Quarter turns after which Z on each qubit reads what this Pauli string did before them."""
    return [Turn(1 << q, 0, pi / 2) if z >> q & 1 else Turn(1 << q, 1 << q, -pi / 2) for q in members(x)]


def with_controls(steps: Iterable[Step], controls: int) -> list[Step]:
    """The same steps, acting only where all of `controls` read 1. Exact, global phase included."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Turn):
            result += _controlled_turn(step, controls) if controls else [step]
            continue
        every, target = step.controls | controls, 1 << step.target
        if every.bit_count() <= 1:
            result.append(Flip(every, step.target))
        else:
            sign_flip = _controlled_turn(Turn(0, 0, -2 * pi), every | target)
            result += [Turn(target, target, -pi / 2), *sign_flip, Turn(target, target, pi / 2)]
    return result


def _controlled_turn(step: Turn, controls: int) -> list[Step]:
    count = controls.bit_count()
    if count <= MOST_EXPANDED_CONTROLS:
        # The projector on "all ones" is the product of (1 - Z) / 2.
        shares = step.angle * 0.5**count, step.angle * -(0.5**count)
        return [Turn(step.x, step.z | s, shares[s.bit_count() & 1]) for s in subsets(controls)]
    x, z, angle = step
    if not x | z:
        last = controls & -controls
        rest = controls ^ last
        return _controlled_turn(Turn(0, last, -angle / 2), rest) + _controlled_turn(
            Turn(0, 0, angle / 2), rest
        )
    # Half of the controls reverse the axis between two half turns, which otherwise cancel.
    first = mask_of(members(controls)[: count // 2])
    second = controls ^ first
    axis = (0, x & -x) if x else (z & -z, 0)
    return [
        *_controlled_turn(Turn(*axis, pi), first),
        *_controlled_turn(Turn(x, z, -angle / 2), second),
        *_controlled_turn(Turn(*axis, -pi), first),
        *_controlled_turn(Turn(x, z, angle / 2), second),
    ]

"""Gates that cost nothing: X, CNOT, SWAP, CZ and S change what later Pauli strings mean, and move no data."""

from collections.abc import Iterable
from math import pi
from typing import NamedTuple

from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.steps import Flip, Step, members

_QUARTERS = {k * pi / 2: k % 4 for k in range(-8, 9)}


def quarters_in(angle: Angle) -> int | None:
    """From 0 to 3, if a turn by this angle is a Clifford gate."""
    return _QUARTERS.get(angle) if isinstance(angle, float) else None


class Pauli(NamedTuple):
    """i**power X**x Z**z, with masks over qubits."""

    x: int
    z: int
    power: int = 0

    def times(self, other: "Pauli", power: int = 0) -> "Pauli":
        swaps = (self.z & other.x).bit_count()
        return Pauli(self.x ^ other.x, self.z ^ other.z, (self.power + other.power + power + 2 * swaps) & 3)


class _Images(dict[int, Pauli]):
    def __init__(self, x: int, z: int) -> None:
        self.x, self.z = x, z

    def __missing__(self, qubit: int) -> Pauli:
        return Pauli(self.x << qubit, self.z << qubit)


class Frame:
    """What X and Z on each qubit do to the stored state, given the gates absorbed so far.

    With `keep_phase` it absorbs only gates that permute amplitudes, so the stored ones are the true ones.
    With `every_quarter` it absorbs quarter turns about any axis, and so all Clifford gates.
    """

    def __init__(self, keep_phase: bool, every_quarter: bool = False) -> None:
        self.every_quarter = every_quarter
        self.keep_phase, self.of_x, self.of_z = keep_phase, _Images(1, 0), _Images(0, 1)

    def image(self, x: int, z: int) -> Pauli:
        """The image of a Hermitian Pauli string, with masks as in `Turn`."""
        if (both := x | z).bit_count() == 1:  # the usual turn, about one qubit's axis
            q = both.bit_length() - 1
            return self.of_x[q].times(self.of_z[q], 1) if x & z else (self.of_x if x else self.of_z)[q]
        result = Pauli(0, 0, (x & z).bit_count() & 3)
        for images, mask in ((self.of_x, x), (self.of_z, z)):
            for q in members(mask):
                result = result.times(images[q])
        return result

    def absorb(self, steps: Iterable[Step]) -> list[tuple[Pauli, Angle]]:
        """Take in these steps, and return the turns that must still be applied to the stored state."""
        left = []
        for step in steps:
            if isinstance(step, Flip):
                self._flip(step)
                continue
            quarters = quarters_in(step.angle)
            if quarters is not None and not self.keep_phase and (self.every_quarter or not step.x):
                self._quarter_turns(step.x, step.z, quarters)
            elif self.keep_phase or step.x | step.z:
                left.append((self.image(step.x, step.z), step.angle))
        return left

    def _flip(self, flip: Flip) -> None:
        if not flip.controls:
            self.of_z[flip.target] = self.of_z[flip.target].times(Pauli(0, 0, 2))
            return
        control = flip.controls.bit_length() - 1
        self.of_x[control] = self.of_x[control].times(self.of_x[flip.target])
        self.of_z[flip.target] = self.of_z[flip.target].times(self.of_z[control])

    def _quarter_turns(self, x: int, z: int, count: int) -> None:
        """A quarter turn about Q takes each P that anticommutes with it to -i P Q."""
        axis = self.image(x, z) if count & 1 else Pauli(0, 0)
        for q in members(z):
            self.of_x[q] = self.of_x[q].times(axis, -count)
        for q in members(x):
            self.of_z[q] = self.of_z[q].times(axis, -count)

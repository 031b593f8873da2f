"""Keep real circuits real, in half the memory and with half the arithmetic.

Where no product of the flips is bit 0 alone, each amplitude stays on the real axis or on the imaginary one, and
its index says which. So RY with CNOT, CZ or H is real, and RX with CZ is as good. Bit 0 is then not stored, and
the first qubit takes its place.
"""

from typing import Any

from ketlearn.simulate.statevector.compile.rotations import Axis, Rotations


def real_if_possible(rotations: Rotations) -> Rotations:
    """Any first state must be real."""
    if len(rotations.flips) < rotations.count or not rotations.bits:
        return rotations
    imaginary, reached = 1, 2 << rotations.start_bits
    for flip in rotations.flips.tolist():
        if flip >= reached:  # the first use of a bit, whose flip is just that bit and perhaps bit 0
            imaginary, reached = imaginary | reached * (flip & 1), reached << 1
        elif (flip & imaginary).bit_count() & 1:
            return rotations
    return RealRotations(rotations, imaginary)


class RealRotations(Rotations):
    """For a state that is zero wherever its real index has odd parity with `imaginary`."""

    is_real = keep_phase = True  # a rotation of bit 0 alone is no longer a global phase

    def __init__(self, whole: Rotations, imaginary: int) -> None:
        self._whole, self._imaginary = whole, imaginary
        self.bits, self.start_bits = whole.bits - 1, max(whole.start_bits - 1, 0)
        self.flips, self.selects = whole.flips >> 1, self._select(whole.selects)
        self.count, self.work = whole.count, whole.work / 2
        self.steps_angles, self.signs, self.homes = whole.steps_angles, whole.signs, whole.homes

    def measured(self, x: int, z: int) -> Axis | None:
        axis = self._whole.measured(x, z)
        if axis is None or (axis.flip & self._imaginary).bit_count() & 1:
            return None
        return Axis(axis.flip >> 1, self._select(axis.select), axis.sign)

    def _select(self, select: Any) -> Any:
        """Bit 0 is the parity of the other bits of `imaginary`."""
        return (select ^ (select & 1) * self._imaginary) >> 1

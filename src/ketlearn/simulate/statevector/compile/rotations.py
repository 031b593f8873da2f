"""A circuit as real rotations of the stored state, with the order that they must keep.

The state's index gets one bit for each independent flip, in order of first use. So a state starts as one
amplitude and doubles only when a gate needs it to, and a qubit that stays classical costs nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.steps import Step, members
from ketlearn.simulate.statevector.compile.frame import Frame, Pauli
from ketlearn.simulate.statevector.compile.gf2 import Span, parities
from ketlearn.simulate.structure import union

WINDOW = 2048  # rotations are reordered only within runs this long, which keeps planning linear


class Axis(NamedTuple):
    """sign * X**flip Z**select on the real index, whose bit 0 tells real parts from imaginary ones."""

    flip: int
    select: int
    sign: int


class Rotation(NamedTuple):
    """exp(axis * angle / 2). `after` has a bit for each earlier rotation of its window that it must follow."""

    axis: Axis
    angle: Angle
    after: int


class Rotations:
    """The rotations of some steps, on a state whose `start_qubits` are given, the first as the high bit."""

    def __init__(self, steps: Sequence[Step], start_qubits: Sequence[int], keep_phase: bool) -> None:
        self.frame, self.keep_phase, self.start_bits = Frame(keep_phase), keep_phase, len(start_qubits)
        self._windows = list(_merged_windows(self.frame.absorb(steps)))
        flips = (pauli.x for window in self._windows for pauli, _, _ in window)
        self.span = Span([*(1 << q for q in reversed(start_qubits)), *flips])
        self.bits, self.count = len(self.span), sum(map(len, self._windows))

    def work(self) -> float:
        """Roughly the passes over one amplitude that they take, each on the least state that it needs."""
        total, reached, joined = 0.0, self.start_bits, union(self.span.basis[: self.start_bits])
        for window in self._windows:
            alone, at_size = 0, defaultdict[int, int](int)  # sets of the window's rotations
            for k, (pauli, _, after) in enumerate(window):
                qubits = pauli.x | pauli.z
                if qubits.bit_count() == 1 and not qubits & joined and not after & ~alone:
                    alone |= 1 << k  # it is folded into the product that brings its qubit in
                    continue
                bits = max((size for size, earlier in at_size.items() if after & earlier), default=reached)
                bits = max(bits, self.span.add(pauli.x).bit_length())
                at_size[bits] |= 1 << k
                total += (1 if pauli.x else 0.3) * 2.0 ** min(bits, 900)
            reached, joined = max(at_size, default=reached), -1
        return total + 4 * 2.0 ** min(self.bits, 900)

    def windows(self) -> Iterator[list[Rotation]]:
        for window in self._windows:
            yield [Rotation(self._axis(pauli, -1), angle, after) for pauli, angle, after in window]

    def measured(self, x: int, z: int) -> Axis | None:
        """A Pauli string at the end of the circuit; None if it leads out of the state, so that it reads 0."""
        pauli = self.frame.image(x, z)
        return self._axis(pauli, 0) if pauli.x in self.span else None

    def _axis(self, pauli: Pauli, power: int) -> Axis:
        power += pauli.power  # i itself is X Z on bit 0
        flip, select = self.span.add(pauli.x), parities(pauli.z, self.span.basis)
        return Axis(flip << 1 | power & 1, select << 1 | power & 1, -1 if power & 2 else 1)


def _merged_windows(turns: Sequence[tuple[Pauli, Angle]]) -> Iterator[list[tuple[Pauli, Angle, int]]]:
    """Turns about one axis become one where nothing between them is in the way."""
    for first in range(0, len(turns), WINDOW):
        window: list[tuple[Pauli, Angle, int]] = []
        with_x: dict[int, int] = defaultdict(int)
        with_z: dict[int, int] = defaultdict(int)
        latest: dict[tuple[int, int], int] = {}
        for pauli, angle in turns[first : first + WINDOW]:
            xs, zs, after = members(pauli.x), members(pauli.z), 0
            for q in xs:
                after ^= with_z[q]
            for q in zs:
                after ^= with_x[q]
            twin = latest.get(pauli[:2], -1)
            if twin >= after.bit_length():
                earlier, total, follows = window[twin]
                total = total + angle if earlier.power == pauli.power else total - angle
                window[twin] = earlier, total, follows
                continue
            bit = 1 << len(window)
            latest[pauli[:2]] = len(window)
            for q in xs:
                with_x[q] |= bit
            for q in zs:
                with_z[q] |= bit
            window.append((pauli, angle, after))
        yield window

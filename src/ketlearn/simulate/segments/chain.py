"""Lay gates out as links. A stretch of ordinary gates is one program, which ends in the order that the next needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, dependence, structure_of
from ketlearn.circuit.matrices import key_of
from ketlearn.circuit.operations import AMPLITUDES, DIAGONAL, EVOLVE, UNITARY, Operation
from ketlearn.circuit.steps import Flip, Step, Turn, members, support
from ketlearn.runtime.memory import require
from ketlearn.simulate.segments import sources
from ketlearn.simulate.segments.call import Link, Source
from ketlearn.simulate.segments.events import Block, depends
from ketlearn.simulate.segments.links import Arrange, Diagonal, Gates, Local, Matrix, Part
from ketlearn.simulate.segments.method import is_dense
from ketlearn.simulate.segments.series import Series
from ketlearn.simulate.statevector.compile.readers import Amplitudes
from ketlearn.simulate.statevector.whole import StateVector

T = TypeVar("T")

# H is diagonalised once up to the first width, and at each call up to the second; past them a series is cheaper.
MOST_DIAGONALISED_QUBITS, MOST_VARYING_QUBITS = 8, 5


class Chain:
    """`axes` are the qubits that the state holds so far, and `known` has what equal operations share."""

    def __init__(self, axes: Sequence[int], known: dict[Hashable, Any]) -> None:
        self.axes, self.known, self.n_branches = list(axes), known, 1
        self.links: list[Link] = []
        self.sizes: list[tuple[int, int]] = []  # the branches, and the amplitudes of each, at each link
        self._before, self._steps = list(axes), list[Step]()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self.known:
            self.known[key] = make()
        return self.known[key]

    def append(self, link: Link, axes: Sequence[int] | None = None) -> None:
        """Add a link after `arrange`. It leaves these axes, if they are others."""
        self.links.append(link)
        self.sizes.append((self.n_branches, 1 << max(len(self.axes), len(axes or ()))))
        self.axes = self._before = list(self.axes if axes is None else axes)

    def arrange(self, first: Sequence[int] = (), last: Sequence[int] = ()) -> None:
        """Finish the waiting steps, and put these axes at the two ends. Those that are new start in |0>."""
        placed = {*first, *last}
        order = [*first, *(axis for axis in self.axes if axis not in placed), *last]
        require(64 * self.n_branches << len(order), f"A state with {len(order)} bits in its index")
        steps, before, self._steps = self._steps, self._before, []
        if steps and not before and self.links:  # the state is a number, which a program cannot start from
            self.append(Arrange(before, order[:1]), before := order[:1])
        if steps:
            local = Local.of(steps)
            self.append(Gates(self.program(local, before, order), [local.inputs], [local.weights]), order)
        elif order != before:
            self.append(Arrange(before, order), order)

    def program(self, local: Local, before: Sequence[int], after: Sequence[int]) -> StateVector:
        key = local.key(), tuple(before), tuple(after)
        return self.once(key, lambda: StateVector(local.steps, Amplitudes(after), float, before))

    def within(self, branches: np.ndarray | slice, controls: int, fill: Callable[[Chain], None]) -> None:
        """What `fill` adds acts only in these branches, and where so many first axes read 1."""
        inner = Chain(axes := self.axes[controls:], self.known)
        fill(inner)
        inner.arrange(axes)
        self.append(Part(inner.links, branches, controls, len(self.axes)))

    def gate(self, event: Operation | Block, shift: int = 0) -> None:
        """With a `shift`, add the gate's conjugate on the axes that much higher."""
        if isinstance(event, Block):
            self.matrix(
                self.product(event, event.wires, event.wires), [q + shift for q in event.wires], shift
            )
        elif event.name == AMPLITUDES:
            self.arrange()
            start, axes = (
                self.once(id(event), partial(sources.Start, event)),
                [q + shift for q in event.qubits],
            )
            self.append(Matrix(start, 0, len(self.axes + axes), shift > 0), self.axes + axes)
        elif not is_dense(event):
            for step in event.steps():
                self._steps.append(_conjugate(step, shift) if shift else step)
                self.axes = self.axes + [q for q in members(support(self._steps[-1])) if q not in self.axes]
        elif not event.qubits:  # a global phase, under many controls
            phase = event.angles[0] if event.name == "gphase" else -event.angles[0] / 2
            self.gate(Operation("phase", (phase,), event.controls[:1], event.controls[1:]), shift)
        elif event.controls:
            self.arrange([q + shift for q in event.controls], [q + shift for q in event.qubits])
            self.within(
                slice(None), len(event.controls), lambda c: c.gate(event._replace(controls=()), shift)
            )
        else:
            self._dense(event, [q + shift for q in event.qubits], shift)

    def matrix(self, source: Source, axes: Sequence[int], shift: int = 0) -> None:
        self.arrange(last=axes)
        self.append(Matrix(source, len(axes), len(self.axes), shift > 0))

    def product(self, block: Block, before: Sequence[int], after: Sequence[int]) -> Source:
        """The block's matrix, from and to these orders of its qubits."""

        def make() -> Source:
            inner = Chain(before, self.known)
            for member in block.members:
                inner.gate(member)
            inner.arrange(after)
            return sources.Product(inner.links, 1 << len(before))

        return self.once((_key(block), tuple(before), tuple(after)), make)

    def _dense(self, op: Operation, axes: Sequence[int], shift: int) -> None:
        key, width = _key(op._replace(qubits=tuple(range(len(axes))))), len(axes)
        if op.name == DIAGONAL:
            self._diagonal(self.once(key, lambda: sources.Phases(op.angles, 1 << width)), axes, shift)
        elif op.name == UNITARY:
            constant = partial(sources.Constant, partial(np.asarray, op.matrix))
            self.matrix(self.once(key, partial(sources.Entries, op) if op.angles else constant), axes, shift)
        elif (
            op.name == EVOLVE
            and not any(map(dependence, op.angles[1:]))
            and (op.matrix is not None or width <= MOST_DIAGONALISED_QUBITS)
        ):
            timeless = _key(op._replace(qubits=(), angles=op.angles[1:]))
            rates, into, back = self.once(timeless, partial(_eigenbasis, op))
            self.matrix(into, axes, shift)
            self._diagonal(
                self.once(key, lambda: sources.Phases(op.angles[:1], 1 << width, rates)), axes, shift
            )
            self.matrix(back, axes, shift)
        elif op.name == EVOLVE and not _is_small(op):
            self.arrange(last=axes)
            shares = self.once(key, lambda: sources.Values([op.angles[0] * share for share in op.angles[1:]]))
            self.append(Series(op.word.split(), shares, len(self.axes), shift > 0))
        else:
            self.matrix(self.once(key, partial(sources.Exponential, op)), axes, shift)

    def _diagonal(self, source: Source, axes: Sequence[int], shift: int) -> None:
        self.arrange(last=axes)
        self.append(Diagonal(source, len(self.axes), shift > 0))


def _is_small(op: Operation) -> bool:
    """Whether an evolution's matrix costs less than its series: with few qubits, or very many terms."""
    width = len(op.qubits)
    return width <= (2 if depends(op) & ON_INPUTS else MOST_VARYING_QUBITS) or len(op.angles) > 4 << width


def _eigenbasis(op: Operation) -> tuple[Source, Source, Source]:
    """The rate of each eigenvector's phase, and the matrices into that basis and back."""
    found = cache(lambda: np.linalg.eigh(op.hamiltonian()))
    parts = (lambda: -found()[0]), (lambda: found()[1].conj().T), (lambda: found()[1])
    rates, into, back = map(sources.Constant, parts)
    return rates, into, back


def _conjugate(step: Step, shift: int) -> Step:
    if isinstance(step, Flip):
        return Flip(step.controls << shift, step.target + shift)
    return Turn(
        step.x << shift, step.z << shift, step.angle if (step.x & step.z).bit_count() & 1 else -step.angle
    )


def _key(event: Operation | Block) -> Hashable:
    if isinstance(event, Block):
        return tuple(map(_key, event.members))
    entries = event.matrix is None or key_of(event.matrix)
    return event.name, *event[2:5], entries, structure_of(event.angles)

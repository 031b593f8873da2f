"""The exact matrix product states of laid-out circuits, and their gradients."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ketlearn.circuit.evaluation import evaluate, pull_back
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import NotFiniteError
from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.memory import require
from ketlearn.runtime.threads import for_each
from ketlearn.simulate.mps.layout import IDENTITY, NO_BIT, PROJECT, TURN, Layout, Link, X, Z
from ketlearn.simulate.mps.sweep import Sweep, plan_sweep
from ketlearn.simulate.runner import Pull

WORK_PER_TASK = 2**18
FLOPS_PER_ACTION = 50.0


class Bonds:
    """How a row's tensors lie in a flat array. Site s starts at `offsets[s]`, as `(left, 2, right)`."""

    def __init__(self, bonds: Sequence[int]) -> None:
        self.bonds = np.array(bonds, np.int64)
        self.offsets = np.concatenate([[0], np.cumsum(2 * self.bonds[:-1] * self.bonds[1:])])
        self.size = int(self.offsets[-1])

    @cached_property
    def sweep(self) -> Sweep:
        """The work in one overlap."""
        return plan_sweep([site[0] for site in self.sites(self._pattern())])

    def _pattern(self) -> np.ndarray:
        """Like one row's tensors: which entries may be nonzero."""
        return np.ones((1, self.size), bool)

    def owner_of(self, tensors: np.ndarray) -> Bonds:
        """The bonds that these tensors have."""
        return self

    def sites(self, tensors: np.ndarray) -> list[np.ndarray]:
        """Views of `tensors`, `(rows, left, 2, right)` for each site."""
        owner = self.owner_of(tensors)
        return [
            tensors[:, owner.offsets[s] : owner.offsets[s + 1]].reshape(len(tensors), owner.bonds[s], 2, -1)
            for s in range(len(self.bonds) - 1)
        ]

    def write(self, sites: Sequence[np.ndarray], tensors: np.ndarray) -> None:
        """Put each site in its corner of `tensors`, which are zeros."""
        for padded, site in zip(self.sites(tensors), sites, strict=True):
            padded[:, : site.shape[1], :, : site.shape[3]] = site

    def widened(self, tensors: np.ndarray, owner: Bonds) -> np.ndarray:
        """The same states with another owner's bonds, which are no smaller."""
        if tensors.shape[1] == owner.size:
            return tensors
        require(16 * len(tensors) * owner.size, "The matrix product states of these rows")
        padded = np.zeros((len(tensors), owner.size), complex)
        self.write(self.sites(tensors), padded)
        return padded


class States(Bonds, ABC):
    """Makes a flat array of tensors for each row."""

    flops_per_row: float  # the time to make one row's tensors, as that of so many vectorised operations
    max_bond: int | None = None
    may_give_up = False

    def __init__(self, links: Sequence[Link], bonds: Sequence[int]) -> None:
        super().__init__(bonds)
        self.angles = [link.angle for link in links if link.angle is not None]
        self.gradient_size = self.size  # the entries that `vjp` holds for each row

    def errors(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A bound on the angle between each row's state and the true one."""
        return np.zeros(len(inputs))

    @abstractmethod
    def tensors(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`(rows, size)`, complex."""

    @abstractmethod
    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[Bonds, np.ndarray, Pull]:
        """Bonds and tensors of the same states that have a derivative. A cotangent is dL/dRe + i dL/dIm."""

    def _values(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values = np.ascontiguousarray(evaluate(self.angles, inputs.real, weights))
        if not np.isfinite(values).all():
            raise NotFiniteError("An angle is not finite.")
        return values


class Chain(States):
    """Several layouts, end to end."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        bits = [0, *(count for layout in layouts for count in layout.bits[1:])]
        super().__init__([link for layout in layouts for link in layout.links], [1 << int(b) for b in bits])
        programs: list[list[tuple[int, int, int, int]]] = []
        turns = 0
        for layout in layouts:
            numbers = turns + np.cumsum([link.angle is not None for link in layout.links], dtype=np.int64) - 1
            programs += _programs(layout, numbers)
            turns = numbers[-1] + 1 if len(numbers) else turns
        self.program = np.array([action for site in programs for action in site], np.int64).reshape(-1, 4)
        self.starts = np.cumsum([0, *map(len, programs)])
        self.work = int(np.diff(self.starts) @ np.diff(self.offsets)) + 1
        self.flops_per_row = FLOPS_PER_ACTION * self.work

    def _pattern(self) -> np.ndarray:
        """Projections leave exact zeros, and arbitrary angles leave no others."""
        tensors = np.zeros((2, self.size), complex)
        self._run(np.random.default_rng(0).uniform(0.6, 2.5, (2, len(self.angles))), tensors, backward=False)
        return np.asarray(tensors.any(axis=0, keepdims=True))

    def _run(self, values: np.ndarray, tensors: np.ndarray, backward: bool) -> None:
        structure = self.program, self.starts, self.bonds, self.offsets
        blocks = row_blocks(len(values), WORK_PER_TASK // self.work)
        for_each(lambda rows: _build(*structure, values[rows], tensors[rows], backward), blocks)

    def tensors(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        tensors = np.zeros((len(inputs), self.size), complex)
        self._run(self._values(inputs, weights), tensors, backward=False)
        return tensors

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[Bonds, np.ndarray, Pull]:
        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slopes = self._values(inputs, weights)
            self._run(slopes, np.ascontiguousarray(cotangent), backward=True)
            return pull_back(self.angles, inputs.real, weights, slopes, wrt)

        return self, self.tensors(inputs, weights), pull


def _programs(layout: Layout, turn_of_link: np.ndarray) -> list[list[tuple[int, int, int, int]]]:
    """Each site's rows of (kind, axis, mask, turn). Masks pick the left bond's bits, then the right's."""
    programs = []
    left: list[int] = []
    for site, actions in enumerate(layout.actions):
        passing = [bit for bit in left if layout.flights[bit][1] > site]
        right = passing + [action.writes for action in actions if action.writes != NO_BIT]
        read = {NO_BIT: 0} | {bit: 1 << k for k, bit in enumerate(left)}
        written = {NO_BIT: 0} | {bit: 1 << k for k, bit in enumerate(right, len(left))}
        programs.append(
            [(PROJECT, IDENTITY, read[bit] | written[bit], 0) for bit in passing]
            + [(a.kind, a.axis, read[a.reads] | written[a.writes], turn_of_link[a.link]) for a in actions]
        )
        left = right
    return programs


@inlined
def _pauli(axis: int, u: complex, v: complex) -> tuple[complex, complex]:
    if axis == IDENTITY:
        return u, v
    if axis == X:
        return v, u
    if axis == Z:
        return u, -v
    return complex(v.imag, -v.real), complex(-u.imag, u.real)


@inlined
def _sign(bits: int) -> float:
    sign = 1.0
    while bits:
        sign, bits = -sign, bits & (bits - 1)
    return sign


@inlined
def _act(
    kind: int, axis: int, sign: float, cos: float, sin: float, u: complex, v: complex
) -> tuple[complex, complex]:
    p, q = _pauli(axis, u, v)
    if kind == TURN:
        return cos * u - 1j * (sign * sin) * p, cos * v - 1j * (sign * sin) * q
    if kind == PROJECT:
        return 0.5 * (u + sign * p), 0.5 * (v + sign * q)
    return (u, v) if sign > 0 else (p, q)


@entry
def _build(
    program: np.ndarray,
    starts: np.ndarray,
    bonds: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    tensors: np.ndarray,
    backward: bool,
) -> None:
    """Fill `tensors` from the angles; or read it as a cotangent, and put each angle's slope in its place."""
    cos, sin = np.ones(values.shape[1] + 1), np.zeros(values.shape[1] + 1)
    trail = np.empty((len(program), 2), np.complex128)
    for row in range(len(values)):
        for turn in range(values.shape[1]):
            cos[turn], sin[turn] = np.cos(values[row, turn] / 2), np.sin(values[row, turn] / 2)
            values[row, turn] = 0.0
        for site in range(len(bonds) - 1):
            lefts, rights = bonds[site], bonds[site + 1]
            for left in range(lefts):
                for right in range(rights):
                    bits, u, v, vanished = left + right * lefts, 1 + 0j, 0j, False
                    for k in range(starts[site], starts[site + 1]):
                        kind, axis, turn = program[k, 0], program[k, 1], program[k, 3]
                        sign = _sign(bits & program[k, 2])
                        if axis == IDENTITY and sign < 0:
                            vanished = True
                            break
                        u, v = _act(kind, axis, sign, cos[turn], sin[turn], u, v)
                        trail[k, 0], trail[k, 1] = u, v
                    if vanished:
                        continue
                    at = offsets[site] + 2 * left * rights + right
                    if not backward:
                        tensors[row, at], tensors[row, at + rights] = u, v
                        continue
                    u, v = tensors[row, at], tensors[row, at + rights]
                    for k in range(starts[site + 1] - 1, starts[site] - 1, -1):
                        kind, axis, turn = program[k, 0], program[k, 1], program[k, 3]
                        sign = _sign(bits & program[k, 2])
                        if kind == TURN:
                            p, q = _pauli(axis, trail[k, 0], trail[k, 1])
                            values[row, turn] += 0.5 * sign * (u.conjugate() * p + v.conjugate() * q).imag
                        u, v = _act(kind, axis, sign, cos[turn], -sin[turn], u, v)

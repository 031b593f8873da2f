"""Matrix product states by singular value decompositions, for bonds that the structure alone overstates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ketlearn.circuit.evaluation import pull_back
from ketlearn.circuit.expressions import dependence
from ketlearn.circuit.rows import row_blocks
from ketlearn.errors import KetlearnError, TooEntangledError
from ketlearn.runtime.threads import for_each
from ketlearn.simulate.mps.chain import Bonds, States
from ketlearn.simulate.mps.layout import MOST_BITS, Layout, Link
from ketlearn.simulate.mps.tangents import ROUNDING, Tangents, after
from ketlearn.simulate.runner import Pull

MOST_ROUNDING = 1e-12  # what a cap may cut from an exact state, in all: rounding can raise a rank
ENTRIES_PER_TASK = 2**19
LEAST_DECOMPOSITION_FLOPS = 3e5


class Compressed(States):
    """States whose bonds are cut to their ranks after each gate, and to `max_bond` if the user gave one.

    `bonds` is only a guess at the last ranks. Rows that need more get the tensors of a wider twin.
    """

    may_give_up = True

    def __init__(self, layout: Layout, bonds: Sequence[int], max_bond: int | None = None) -> None:
        super().__init__(layout.links, bonds)
        self.layout, self.max_bond = layout, max_bond
        self._most = np.minimum(1 << np.minimum(layout.least_bits, MOST_BITS), max_bond or 1 << MOST_BITS)
        spans = sum(link.sites[-1] - link.sites[0] for link in layout.links)
        self.flops_per_row = spans * (LEAST_DECOMPOSITION_FLOPS + 3000.0 * max(bonds) ** 3)
        self.gradient_size = self.size * (16 + 4 * len(self.angles) // len(layout.order))  # a guess

    @cached_property
    def _wider(self) -> Compressed:
        return Compressed(self.layout, self._most.clip(self.bonds, 2 * self.bonds).tolist(), self.max_bond)

    def owner_of(self, tensors: np.ndarray) -> Bonds:
        return self if tensors.shape[1] == self.size else self._wider.owner_of(tensors)

    def tensors(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.tensors_and_errors(inputs, weights)[0]

    def errors(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        blocks = row_blocks(len(inputs), 16 * ENTRIES_PER_TASK // self.size)
        return np.concatenate([self.tensors_and_errors(inputs[rows], weights)[1] for rows in blocks])

    def tensors_and_errors(self, inputs: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With a bound on the angle between each row's state and the true one."""
        values = self._values(inputs, weights)
        tensors, errors = np.zeros((len(values), self.size), complex), np.empty(len(values))
        outgrown: list[tuple[Compressed, slice, list[np.ndarray]]] = []

        def build(rows: slice) -> None:
            batch, owner = self._batch(values[rows]), self
            errors[rows] = batch.errors
            while (owner.bonds < batch.bonds).any():
                owner = owner._wider
            if owner is self:
                self.write(batch.sites, tensors[rows])
            else:
                outgrown.append((owner, rows, batch.sites))

        for_each(build, row_blocks(len(values), min(ENTRIES_PER_TASK // self.size, 128)))
        if outgrown:
            widest = max((owner for owner, _, _ in outgrown), key=lambda owner: owner.size)
            tensors = self.widened(tensors, widest)
            for _, rows, sites in outgrown:
                widest.write(sites, tensors[rows])
        return tensors, errors

    def _batch(self, values: np.ndarray) -> _Batch:
        batch = _Batch(len(values), len(self.bonds) - 1)
        if not batch.run(self.layout.links, values, self.max_bond or 1 << MOST_BITS, not self.max_bond):
            raise TooEntangledError(
                "These rows are too entangled for an exact matrix product state: they need a bond dimension "
                f"over {1 << MOST_BITS}."
            )
        batch.cut(0, len(batch.sites) - 1, self._most)
        return batch

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[Bonds, np.ndarray, Pull]:
        if self.max_bond:
            raise KetlearnError("States that max_bond truncates have no gradient. Train without max_bond.")
        wanted = [bool(dependence(angle) & wrt) for angle in self.angles]
        tangents = Tangents(self.layout.links, self._values(inputs, weights), wanted, len(self.bonds) - 1)
        sites = tangents.sites()
        bonds = Bonds([1, *(site.shape[3] for site in sites)])

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slopes = tangents.slopes(bonds.sites(cotangent), len(wanted))
            return pull_back(self.angles, inputs.real, weights, slopes, wrt)

        return bonds, np.concatenate([site.reshape(len(inputs), -1) for site in sites], axis=1), pull


def generic_bonds(layout: Layout, limit: int) -> list[int] | None:
    """The ranks that arbitrary angles lead to, or None if any passes `limit` on the way.

    Others may lead to higher ones: a branch can be below rounding at these angles, and large at a row's.
    """
    rng = np.random.default_rng(0)
    angles = [link.angle for link in layout.links if link.angle is not None]
    values = np.array([[rng.uniform(0.6, 2.5) if dependence(angle) else angle for angle in angles]])
    batch = _Batch(1, len(layout.order))
    return batch.bonds if batch.run(layout.links, values, limit, give_up=True) else None


class _Batch:
    """The states of some rows, in canonical form about the site `centre`."""

    def __init__(self, rows: int, n_sites: int) -> None:
        self.sites = [np.tile(np.array([[[1], [0j]]]), (rows, 1, 1, 1)) for _ in range(n_sites)]
        self.centre, self.errors, self.cut_by_caps = 0, np.zeros(rows), 0.0

    @property
    def bonds(self) -> list[int]:
        return [1, *(site.shape[3] for site in self.sites)]

    def run(self, links: Sequence[Link], values: np.ndarray, max_bond: int, give_up: bool) -> bool:
        caps, halves = np.full(len(self.sites) + 1, max_bond), iter(values.T[:, :, None, None, None] / 2)
        for link in links:
            self._apply(link, 0.0 if link.angle is None else next(halves), caps)
            if give_up and self.cut_by_caps > MOST_ROUNDING:
                return False
        return True

    def _apply(self, link: Link, half: np.ndarray | float, caps: np.ndarray) -> None:
        first, last = link.sites[0], link.sites[-1]
        if first < last:
            self._move(int(np.clip(self.centre, first, last)))
        self.sites[first : last + 1] = link.applied(self.sites[first : last + 1], np.cos(half), np.sin(half))
        if first < last:
            self.centre = first
            self.cut(first, last, caps)

    def _move(self, target: int) -> None:
        for s in range(self.centre, target):
            rows, left = self.sites[s].shape[:2]
            q, r = np.linalg.qr(self.sites[s].reshape(rows, 2 * left, -1))
            self.sites[s], self.sites[s + 1] = q.reshape(rows, left, 2, -1), after(r, self.sites[s + 1])
        for s in range(self.centre, target, -1):
            q, r = np.linalg.qr(self._unfolded(s).mT)
            self._hand_left(s, r.mT, q.mT)
        self.centre = target

    def _unfolded(self, s: int) -> np.ndarray:
        return self.sites[s].reshape(*self.sites[s].shape[:2], -1)

    def _hand_left(self, s: int, factor: np.ndarray, isometry: np.ndarray) -> None:
        rows, left = self.sites[s - 1].shape[:2]
        self.sites[s] = isometry.reshape(rows, isometry.shape[1], 2, -1)
        product = self.sites[s - 1].reshape(rows, 2 * left, -1) @ factor
        self.sites[s - 1] = product.reshape(rows, left, 2, -1)

    def cut(self, first: int, last: int, caps: np.ndarray) -> None:
        """Cut the bonds between two sites to their ranks, or to `caps`, and keep the norm at 1."""
        self._move(last)
        for s in range(last, first, -1):
            u, singular, v = np.linalg.svd(self._unfolded(s), full_matrices=False)
            needed = np.count_nonzero(singular.max(axis=0) > ROUNDING)
            rank = min(needed, caps[s])
            kept, lost = (np.linalg.norm(part, axis=1) for part in (singular[:, :rank], singular[:, rank:]))
            self.errors += np.arctan2(lost, kept)
            self.cut_by_caps += lost.max() if rank < needed else 0.0
            self._hand_left(s, u[..., :rank] * (singular[:, :rank] / kept[:, None])[:, None], v[:, :rank])
        self.centre = first

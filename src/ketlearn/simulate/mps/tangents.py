"""The derivatives of compressed matrix product states, carried through the circuit beside them.

A decomposition has no derivative where a singular value is zero, and a branch that it cuts there may still
have one. So each turn's derivative is a state of its own. It shares one chain of bases to the left of its
site and one to the right, and these are cut to what the state and all of its derivatives need.
"""

from collections.abc import Sequence

import numpy as np

from ketlearn.runtime.memory import require
from ketlearn.simulate.mps.layout import Link

ROUNDING = 1e-14  # singular values below this are taken for zeros
Sites = list[np.ndarray]


class Tangents:
    """With `stacks[s][k]` as site s, between `lefts` and `rights`, a chain is the state if k is 0, and
    otherwise its derivative by turn `turns[s][k - 1]`. A cut's scales say how much each basis vector matters.
    """

    def __init__(self, links: Sequence[Link], values: np.ndarray, wanted: Sequence[bool], n: int) -> None:
        zero, one = np.tile(np.array([[[1], [0j]]]), (len(values), 1, 1, 1)), np.ones((len(values), 1))
        self.lefts, self.rights, self.stacks = [zero] * n, [zero] * n, [zero[None]] * n
        self.left_scales, self.right_scales = [one] * n + [0 * one], [0 * one] + [one] * n
        self.turns: list[list[int]] = [[] for _ in range(n)]
        halves, held = enumerate(values.T[:, :, None, None, None] / 2), 0
        for link in links:
            turn, half = (-1, 0.0) if link.angle is None else next(halves)
            span = slice(link.sites[0], link.sites[-1] + 1)
            before = sum(stack.nbytes for stack in self.stacks[span])
            require(held + 16 * before, "The gradient of these matrix product states")
            state, cos, sin = self.stacks[span.start][:1], np.cos(half), np.sin(half)
            for chain in self.lefts, self.rights, self.stacks:
                chain[span] = link.applied(chain[span], cos, sin)
            if turn >= 0 and wanted[turn]:
                slope = link.applied([state], -sin / 2, cos / 2)[0]
                self.stacks[span.start] = np.concatenate([self.stacks[span.start], slope])
                self.turns[span.start].append(turn)
            if len(link.sites) > 1:
                self._compress(span.start, span.stop)
            held += sum(stack.nbytes for stack in self.stacks[span]) - before

    def _compress(self, first: int, stop: int) -> None:
        """A gate changes no scale outside its own span."""
        lefts, rights = self.lefts[first:stop], mirrored(self.rights[first:stop])
        _orthonormalise(lefts, stacks := self.stacks[first:stop])
        _orthonormalise(rights, stacks := mirrored(stacks))
        self.right_scales[first + 1 : stop] = _cut(rights, stacks, self.right_scales[first])
        stacks = mirrored(stacks)
        self.left_scales[first + 1 : stop] = _cut(lefts, stacks, self.left_scales[stop])[::-1]
        self.lefts[first:stop], self.rights[first:stop] = lefts, mirrored(rights)
        self.stacks[first:stop] = stacks

    def sites(self) -> Sites:
        """The state as one chain in which each derivative is a change of one site's upper right corner."""
        sites = []
        for left, right in zip(self.lefts, self.rights, strict=True):
            rows, height, _, width = left.shape
            site = np.zeros((rows, height + right.shape[1], 2, width + right.shape[3]), complex)
            site[:, :height, :, :width], site[:, height:, :, width:] = left, right
            sites.append(site)
        sites[0] = np.concatenate([self.lefts[0], self.stacks[0][0]], axis=3)
        sites[-1] = sites[-1][..., 1:]
        return sites

    def slopes(self, by_sites: Sites, count: int) -> np.ndarray:
        """`(rows, turns)`, for a cotangent of `sites`."""
        slopes = np.zeros((len(by_sites[0]), count))
        for turns, stack, by_site in zip(self.turns, self.stacks, by_sites, strict=True):
            corner = by_site[:, : stack.shape[2], :, -stack.shape[4] :]
            slopes[:, turns] = np.einsum("rapb,trapb->rt", corner.conj(), stack[1:]).real
        return slopes


def mirrored(sites: Sequence[np.ndarray]) -> Sites:
    return [site.swapaxes(-3, -1) for site in reversed(sites)]


def after(matrix: np.ndarray, site: np.ndarray) -> np.ndarray:
    """A site with this matrix on its left bond."""
    product = matrix @ site.reshape(*site.shape[:-2], -1)
    return product.reshape(*product.shape[:-1], 2, -1)


def _orthonormalise(bases: Sites, stacks: Sites) -> None:
    for s in range(1, len(bases)):
        rows, left = bases[s - 1].shape[:2]
        q, r = np.linalg.qr(bases[s - 1].reshape(rows, 2 * left, -1))
        bases[s - 1] = q.reshape(rows, left, 2, -1)
        bases[s], stacks[s] = after(r, bases[s]), after(r, stacks[s])


def _cut(bases: Sites, stacks: Sites, scales: np.ndarray) -> Sites:
    """Keep the basis vectors that any later site's states use. Returns their scales, the last cut's first."""
    found = []
    for s in range(len(bases) - 1, 0, -1):
        users = bases[s] * scales[:, None, None], np.moveaxis(stacks[s], 0, 2)
        unfolded = np.concatenate([user.reshape(*user.shape[:2], -1) for user in users], axis=2)
        triangle = np.matrix_transpose(np.linalg.qr(unfolded.mT, mode="r"))
        u, scales, _ = np.linalg.svd(triangle, full_matrices=False)
        rank = np.count_nonzero((scales > ROUNDING * scales[:, :1]).any(axis=0))
        u, scales = u[..., :rank], scales[:, :rank]
        bases[s - 1] = bases[s - 1] @ u[:, None]
        bases[s], stacks[s] = after(u.conj().mT, bases[s]), after(u.conj().mT, stacks[s])
        found.append(scales)
    return found

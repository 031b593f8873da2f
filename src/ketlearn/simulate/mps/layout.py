"""Put a circuit's qubits on a line, and count the bits that must cross each cut.

A turn about a Pauli word depends on all but its last qubit only through the product of their
eigenvalues. So each of those qubits projects on an eigenvalue and sends one bit down the line, and the last
turns one way or the other; a CNOT is alike. A bond is the set of bits in flight, summed over. Nothing
is factorised or dropped, so that tiny overlaps keep their relative accuracy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.steps import Step, Turn, members
from ketlearn.simulate.structure import Body, banded_order

IDENTITY, X, Z, Y = range(4)
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[1, 0], [0, -1]], [[0, -1j], [1j, 0]]])
# What a site does, given the parity of some bits: keep that eigenspace of the axis; turn about the axis,
# backwards if odd; apply the axis if odd.
PROJECT, TURN, FLIP = range(3)
NO_BIT = -1
MOST_BITS = 6  # a bond of 64


class Link(NamedTuple):
    """A turn about the Pauli word `axes` on `sites`. Without an angle, -1 where both sites' axes read -1."""

    sites: tuple[int, ...]
    axes: tuple[int, ...]
    angle: Angle | None

    def applied(self, tensors: Sequence[np.ndarray], cos: Any, sin: Any) -> list[np.ndarray]:
        """The `(..., left, 2, right)` tensors from its first site on, after it; `cos` and `sin` of half its angle.

        It is a sum of two products of one-qubit matrices, so it doubles the bonds that it spans.
        """
        first, last, axes = self.sites[0], self.sites[-1], dict(zip(self.sites, self.axes, strict=True))
        result = []
        for s, plain in enumerate(tensors, first):
            turned = PAULIS[axes[s]] @ plain if s in axes else plain
            if s == first and self.angle is None:
                plain, turned = (plain + turned) / 2, (plain - turned) / 2
            elif s == first:
                plain, turned = cos * plain, -1j * sin * turned
            if first < s < last:
                zeros = np.zeros_like(plain)
                plain = np.concatenate([plain, zeros], axis=-1)
                turned = np.concatenate([zeros, turned], axis=-1)
            axis = -1 if s == first else -3
            result.append(plain + turned if first == last else np.concatenate([plain, turned], axis))
        return result


class Action(NamedTuple):
    """One site's share of a link. `reads` and `writes` are bit numbers."""

    kind: int
    axis: int
    reads: int
    writes: int
    link: int


@dataclass(frozen=True)
class Layout:
    """A circuit on a line, up to a global phase. Site s is qubit `order[s]`; cut k lies before site k."""

    order: list[int]
    links: list[Link]
    actions: list[list[Action]]
    flights: list[list[int]]  # for each bit, the site that sends it and the last that reads it
    bits: np.ndarray

    @property
    def least_bits(self) -> np.ndarray:
        """`bits`, capped by the number of qubits on the shorter side of each cut."""
        cuts = np.arange(len(self.bits))
        return np.minimum(self.bits, np.minimum(cuts, cuts[::-1]))


def lay_out(circuit: Circuit, body: Body | None = None) -> Layout:
    """The cheapest of a few orders of the qubits, for the whole circuit or this part of it."""
    n = circuit.n_qubits
    links = [link for step in (body or Body.of(circuit)).steps if (link := _link(step)).sites]
    best = _route(links, list(range(n)))
    if best.bits.max() <= 1:
        return best
    banded = banded_order((link.sites for link in links), n)
    orders = [best.order[::-1], *([] if best.order in (banded, banded[::-1]) else [banded, banded[::-1]])]
    others = [_route(links, order) for order in orders]
    return min([best, *others], key=lambda layout: np.logaddexp2.reduce(3.0 * layout.bits))


def _link(step: Step) -> Link:
    if isinstance(step, Turn):
        qubits = tuple(members(step.x | step.z))
        return Link(qubits, tuple((step.x >> q & 1) + 2 * (step.z >> q & 1) for q in qubits), step.angle)
    if step.controls:
        return Link((*members(step.controls), step.target), (Z, X), None)
    return Link((step.target,), (X,), np.pi)


def _route(links: list[Link], order: list[int]) -> Layout:
    site_of = {qubit: site for site, qubit in enumerate(order)}
    actions: list[list[Action]] = [[] for _ in order]
    flights: list[list[int]] = []
    # A bit stays true, and is used again, until its site acts along another axis.
    sent: list[dict[int, int]] = [{} for _ in order]
    placed = []
    for number, link in enumerate(links):
        sites, axes = zip(*sorted(zip((site_of[q] for q in link.sites), link.axes, strict=True)), strict=True)
        placed.append(link._replace(sites=sites, axes=axes))
        bit = NO_BIT
        for site, axis in zip(sites, axes, strict=True):
            if actions[site] and actions[site][-1].axis != axis:
                sent[site].clear()
            if bit != NO_BIT:
                flights[bit][1] = max(flights[bit][1], site)
            if site == sites[-1]:
                actions[site].append(Action(FLIP if link.angle is None else TURN, axis, bit, NO_BIT, number))
                break
            if bit not in sent[site]:
                sent[site][bit] = len(flights)
                actions[site].append(Action(PROJECT, axis, bit, len(flights), number))
                flights.append([site, site])
            bit = sent[site][bit]
    changes = np.zeros(len(order) + 1, np.int64)
    for first, last in flights:
        changes[first + 1] += 1
        changes[last + 1] -= 1
    return Layout(order, placed, actions, flights, np.cumsum(changes))

"""Where a chip's qubits are drawn, from its links alone, and the drawing as text."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csgraph, csr_array
from sklearn.decomposition import KernelPCA
from sklearn.manifold import smacof

from ketlearn.backends.hardware.chip import Chip, Pair
from ketlearn.backends.hardware.names import snapshot_links
from ketlearn.study.text import listing

MOST_COLUMNS = 24  # of qubits in a drawing as text


@dataclass(frozen=True)
class Floorplan:
    """A chip, with the qubits and links that a model uses. `errors` has every link's; a dead one's is 1."""

    n_qubits: int
    errors: Mapping[Pair, float]
    qubits: Collection[int]
    links: Collection[Pair]

    @classmethod
    def of(cls, chip: Chip, qubits: Iterable[int], links: Iterable[Iterable[int]]) -> Self:
        """A calibration leaves out dead links. Qiskit's snapshot of the machine, if it has one, shows them."""
        errors = {(min(pair), max(pair)): link.error for pair, link in chip.links.items()}
        built = links_of(snapshot_links(chip.name, chip.wiring.n_qubits))
        dead = dict.fromkeys(sorted(built), 1.0) if built >= errors.keys() else {}
        return cls(chip.wiring.n_qubits, dead | errors, sorted(set(qubits)), sorted(links_of(links)))

    @cached_property
    def grid(self) -> np.ndarray | None:
        """Each qubit's column and row, if they are numbered as a page is read, which most makers do.

        A link between consecutive numbers then runs along a row, and any other down a column.
        """
        order, parents = csgraph.breadth_first_order(self._graph(), 0, directed=False)
        places = np.zeros((self.n_qubits, 2), int)
        for q in order[1:]:
            places[q] = places[parents[q]] + np.sign(q - parents[q]) * _step(q, parents[q])
        fits = all((places[b] - places[a] == _step(a, b)).all() for a, b in self.errors)
        if not fits or len(np.unique(places, axis=0)) < self.n_qubits:
            return None
        places -= places.min(axis=0)
        return places if places[:, 0].max() >= places[:, 1].max() else places[:, ::-1]

    @cached_property
    def places(self) -> np.ndarray:
        """Points of a plane, in which a link is about 1 long."""
        if self.grid is not None:
            return self.grid.astype(float)
        # A piece that no link reaches lies by its neighbour in number.
        pieces = csgraph.connected_components(self._graph(), directed=False)[1]
        joins = [(q - 1, q) for q in np.unique(pieces, return_index=True)[1] if q]
        steps = csgraph.shortest_path(self._graph(joins), directed=False, unweighted=True)
        if steps.max() == 1:  # every pair is linked
            turns = 2 * np.pi * np.arange(self.n_qubits) / self.n_qubits
            return np.column_stack([np.cos(turns), np.sin(turns)]) * max(self.n_qubits / (2 * np.pi), 1)
        # Classical scaling lays it out flat and the long way across; then the links' lengths are evened.
        flat = KernelPCA(2, kernel="precomputed", eigen_solver="dense").fit_transform(-(steps**2) / 2)
        return smacof(steps, init=flat, n_init=1, eps=1e-9)[0]

    def _graph(self, more: Iterable[Pair] = ()) -> csr_array:
        pairs = np.array([*self.errors, *more], np.int32).reshape(-1, 2)
        return csr_array((np.ones(len(pairs)), tuple(pairs.T)), (self.n_qubits,) * 2)

    def lines(self) -> list[str]:
        """The qubits in use by number, with their links, and the others as dots; off a grid, a list."""
        if self.grid is None or self.grid[:, 0].max() >= MOST_COLUMNS:
            pairs = listing((f"{a}-{b}" for a, b in sorted(self.links)), 20)
            return [f"Qubits {listing(sorted(self.qubits), 20)}{f'; links {pairs}' * bool(pairs)}."]
        digits = len(str(self.n_qubits - 1))
        middle = digits // 2 + (digits + 2) * self.grid[:, 0]
        page = np.full((2 * self.grid[:, 1].max() + 1, middle.max() + digits), " ")
        spots = list(zip(2 * self.grid[:, 1], middle, strict=True))
        for a, b in self.links:
            (top, left), (bottom, right) = sorted([spots[a], spots[b]])
            page[top : bottom + 1, left : right + 1] = "─" if top == bottom else "│"
        for q, (row, column) in enumerate(spots):
            label = str(q) if q in self.qubits else "."
            page[row, column - len(label) // 2 :][: len(label)] = list(label)
        return [line for row in page if (line := "".join(row).rstrip())]


def links_of(pairs: Iterable[Iterable[int]]) -> set[Pair]:
    """Each with its lower qubit first."""
    return {(a, b) for a, b in map(sorted, pairs)}


def _step(a: int, b: int) -> np.ndarray:
    return np.array([1, 0] if abs(a - b) == 1 else [0, 1])

"""Observables as sums of terms, each the value of its own network."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ketlearn.circuit.formulas import Angles
from ketlearn.circuit.rows import row_blocks
from ketlearn.runtime.lanes import DOUBLES, VECTOR_BYTES, aligned
from ketlearn.runtime.memory import size_text
from ketlearn.runtime.pauses import for_each_pausing
from ketlearn.simulate.method import Executable
from ketlearn.simulate.network import routines
from ketlearn.simulate.network.planning import Planned
from ketlearn.simulate.runner import ROWS_EXPLAINED, Pull

CYCLES_PER_CALL, CYCLES_PER_TERM, CYCLES_PER_ANGLE = 300_000, 30_000, 80
MOST_TASKS = 16  # for each network


class Networks(Executable):
    """It works in double precision, whatever that of its outputs."""

    polynomial = True

    def __init__(self, name: str, planned: Planned, dtype: Any) -> None:
        angles, self.networks, self.shares, self.constants = planned
        self.name, self.dtype, self.angles, self.n_angles = name, dtype, Angles(angles), len(angles)
        self.state_bytes = VECTOR_BYTES * max((each.tables.size for each in self.networks), default=0)
        self.numbers_per_row = 6 * len(angles) + sum(2 * len(each.tables.turns) + 2 for each in self.networks)

    def cost(self, rows: int) -> float:
        contracting = sum(CYCLES_PER_TERM + -(-rows // DOUBLES) * each.cycles for each in self.networks)
        return CYCLES_PER_CALL + CYCLES_PER_ANGLE * rows * self.n_angles + contracting

    def gradient_cost(self, rows: int) -> float:
        return 3 * self.cost(rows)  # a product has two more for its pullback

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        contractions = sum(len(each.tables.contractions) for each in self.networks)
        rank = max((each.rank for each in self.networks), default=0)
        return (
            f"{len(self.networks):,} tensor network(s), one for each term: {contractions:,} contractions, with up to "
            f"{1 << rank:,} entries in a tensor. Memory: {size_text(self.state_bytes)} for {DOUBLES} rows at a time."
        )

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.vjp(inputs, weights, 0)[0]

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        """A network has one value, so all its slopes are found with it, and no tensor is kept for the pullback."""
        rows, groups = len(inputs), -(-len(inputs) // DOUBLES)
        angles = np.zeros((groups * DOUBLES, self.n_angles))
        angles[:rows] = self.angles.values(inputs, weights) / 2
        by_lane = angles.reshape(groups, DOUBLES, self.n_angles).mT
        halves = np.stack([np.cos(by_lane), np.sin(by_lane)], axis=2).ravel().reshape(groups, -1)
        results = [
            np.empty((groups, (1 + len(each.tables.turns) * bool(wrt)) * DOUBLES)) for each in self.networks
        ]

        def run(task: tuple[int, slice]) -> Iterator[None]:
            tables, walk = self.networks[task[0]].tables, np.zeros(2 * routines.SUMMED, np.int64)
            room = aligned(np.empty, tables.size * DOUBLES)
            for own, result in zip(halves[task[1]], results[task[0]][task[1]], strict=True):
                yield routines.run_group(tables, own, room, walk, result)

        blocks = row_blocks(groups, -(-groups // MOST_TASKS))
        for_each_pausing(run, [(k, block) for k in range(len(results)) for block in blocks], self.state_bytes)
        found = [
            each.reshape(groups, -1, DOUBLES).mT.reshape(groups * DOUBLES, -1)[:rows] for each in results
        ]
        values = np.array([each[:, 0] for each in found]).reshape(-1, rows)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slopes = np.zeros((rows, self.n_angles))
            for each, own, shares in zip(self.networks, found, self.shares @ cotangent.T, strict=True):
                slopes[:, each.tables.turns[: own.shape[1] - 1, 1]] += own[:, 1:] * shares[:, None]
            return self.angles.pull(inputs, weights, slopes, wrt)

        return (values.T @ self.shares + self.constants).astype(self.dtype, copy=False), pull

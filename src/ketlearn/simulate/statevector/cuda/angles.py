"""A tape on the device, in double precision: one torch call for all nodes of one depth and function."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ketlearn.circuit.expressions import INPUT, ON_INPUTS, ON_WEIGHTS, OPERATORS, WEIGHT
from ketlearn.simulate.statevector.compile.program import FUNCTIONS
from ketlearn.simulate.statevector.cuda.device import upload
from ketlearn.simulate.statevector.cuda.linear import Sparse

Gradients = tuple[Tensor | None, Tensor | None]  # by inputs and by weights; None stands for zeros


def _sign(values: Tensor, out: Tensor) -> Tensor:
    """torch.sign alone would turn NaN into 0."""
    return torch.where(values.isnan(), values, values.sign(), out=out)


_SPELT_OTHERWISE: dict[str, Callable[..., Tensor]] = {"power": torch.pow, "sign": _sign}


class DeviceTape:
    """The tables of a `Tape`. Values are `(nodes, rows)`, with nodes sorted by depth and function."""

    def __init__(self, nodes: np.ndarray, slots: np.ndarray, links: np.ndarray, device: torch.device) -> None:
        names = [FUNCTIONS[code] for code in nodes["function"].tolist()]
        depths: list[int] = []
        for name, pair in zip(names, nodes[["left", "right"]].tolist(), strict=True):
            depths.append(1 + max((depths[k] for k in pair[: _arity(name)]), default=-1))
        order = np.lexsort((nodes["function"], np.array(depths)))
        place = np.argsort(order)
        self.size, self.leaves = len(nodes), dict[str, tuple[slice, Tensor]]()
        self.calls: list[tuple[slice, Any, list[Tensor]]] = []
        for (_, name), group in groupby(order.tolist(), lambda k: (depths[k], names[k])):
            run = list(group)
            span, own = slice(int(place[run[0]]), int(place[run[-1]]) + 1), nodes[run]
            if name in OPERATORS:
                operands = [upload(place[own[side]], device) for side in ("left", "right")[: _arity(name)]]
                self.calls.append((span, _SPELT_OTHERWISE.get(name) or getattr(torch, name), operands))
            elif name in (INPUT, WEIGHT):
                self.leaves[name] = span, upload(own["left"], device)
            else:
                self.leaves[name] = span, upload(own["number"][:, None], device, float)
        turned = place[slots["node"]]
        self.turned, self.factors = upload(turned, device), upload(slots["factor"], device, float)
        self.seeds = Sparse(self.size, turned, np.arange(len(slots)), slots["factor"], device)
        self.links = []  # deepest first, so that a node's adjoint is whole before it is passed on
        rising, targets = np.sort(depths), np.array(depths, int)[links["target"]]
        for depth in np.unique(targets)[::-1]:
            own, (low, high) = links[targets == depth], np.searchsorted(rising, [depth, depth + 1]).tolist()
            adder = Sparse(high - low, place[own["target"]] - low, np.arange(len(own)), 1.0, device)
            sources, slopes = (upload(place[own[side]], device) for side in ("source", "slope"))
            self.links.append((slice(low, high), adder, sources, slopes))
        self.row_bytes = 8 * (4 * len(nodes) + 3 * len(links) + 2 * len(slots))

    def evaluate(self, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The slots' angles as contiguous `(rows, slots)`, and the values that `pull` needs."""
        values = weights.new_empty((self.size, len(inputs)))
        for name, (span, table) in self.leaves.items():
            symbols = inputs.real if name == INPUT else torch.atleast_2d(weights)
            values[span] = symbols.T.index_select(0, table) if name in (INPUT, WEIGHT) else table
        for span, function, operands in self.calls:
            function(*(values.index_select(0, operand) for operand in operands), out=values[span])
        return (values.T.index_select(1, self.turned) * self.factors).contiguous(), values

    def pull(self, inputs: Tensor, weights: Tensor, values: Tensor, by_angles: Tensor, wrt: int) -> Gradients:
        """Carry `(slots, rows)` gradients back to the symbols."""
        adjoints = self.seeds @ by_angles
        for span, adder, sources, slopes in self.links:
            adjoints[span].add_(adder @ (adjoints.index_select(0, sources) * values.index_select(0, slopes)))

        def by(name: str, symbols: Tensor, flag: int) -> Tensor | None:
            if not wrt & flag or name not in self.leaves:
                return None
            span, positions = self.leaves[name]
            found = adjoints[span].T if symbols.ndim == 2 else adjoints[span].sum(1)
            return adjoints.new_zeros(symbols.shape).index_copy_(symbols.ndim - 1, positions, found)

        return by(INPUT, inputs, ON_INPUTS), by(WEIGHT, weights, ON_WEIGHTS)


def added(first: Gradients, second: Gradients) -> Gradients:
    a, b = (y if x is None else x if y is None else x + y for x, y in zip(first, second, strict=True))
    return a, b


def _arity(name: str) -> int:
    return OPERATORS[name].ufunc.nin if name in OPERATORS else 0

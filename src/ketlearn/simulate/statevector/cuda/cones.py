"""Separate light cones on the device."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ketlearn.simulate.statevector.cones import LightCones
from ketlearn.simulate.statevector.cuda.angles import Gradients, added
from ketlearn.simulate.statevector.cuda.device import upload
from ketlearn.simulate.statevector.cuda.linear import Sparse
from ketlearn.simulate.statevector.cuda.whole import CALL_COST, Pull


class DeviceCones:
    """The sums of products that a `LightCones` found, over its `parts` on the device."""

    def __init__(self, host: LightCones, parts: Sequence[Any], device: torch.device) -> None:
        self.host, self.parts, self.bits, self.device = host, parts, host.bits, device
        self.state_bytes = max((part.state_bytes for part in parts), default=0)

    @cached_property
    def _tables(self) -> tuple[Tensor, Sparse, Sparse, Sparse]:
        """Each term's factors; the maps from terms to columns and back; and that from factors to values."""
        columns, coefficients = self.host.columns, self.host.coefficients.ravel()
        terms, factors = np.arange(len(columns)), self.host.factors
        return (
            upload(factors, self.device),
            Sparse(int(columns.max()) + 1, columns, terms, coefficients, self.device),
            Sparse(len(terms), terms, columns, coefficients, self.device),
            Sparse(self.host.n_values, factors.ravel(), np.arange(factors.size), 1.0, self.device),
        )

    def cost(self, rows: int) -> float:
        return CALL_COST + sum(part.cost(rows) for part in self.parts)

    def row_bytes(self, backward: bool) -> int:
        """Each part's last state is kept for a gradient; otherwise only one is held at a time."""
        each = [part.row_bytes(backward) for part in self.parts]
        return (sum(each) if backward else max(each, default=0)) + 64 * self.host.factors.size

    def explain(self) -> str:
        widest = sorted(self.parts, key=lambda part: -part.bits)[:1]
        head = f"{len(self.parts)} separate light cone(s), multiplied and added."
        return " The widest: ".join([head, *(part.explain() for part in widest)])

    def vjp(self, inputs: Tensor, weights: Tensor, wrt: int) -> tuple[Tensor, Pull]:
        places, sums, shares, gathers = self._tables
        found, pulls = [weights.new_ones((1, len(inputs)))], []
        for part in self.parts:
            outputs, pull_part = part.vjp(inputs, weights, wrt)
            found.append(outputs.T)
            pulls += [pull_part] if wrt else []
        factors, counts = torch.cat(found)[places], [len(each) for each in found]

        def pull(cotangent: Tensor) -> Gradients:
            # torch's gradient of a product counts zeros on the host, which cannot be recorded.
            others = (shares @ cotangent.T.to(torch.float64)).repeat(len(factors), 1, 1)
            others[1:] *= factors[:-1].cumprod(0)
            others[:-1] *= factors[1:].flip(0).cumprod(0).flip(0)
            by_parts = (gathers @ others.flatten(0, 1)).split(counts)[1:]
            gradients: Gradients = None, None
            for pull_part, by_part in zip(pulls, by_parts, strict=True):
                gradients = added(gradients, pull_part(by_part.T))
            return gradients

        return (sums @ factors.prod(0)).T, pull

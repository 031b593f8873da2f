"""Between a circuit's weights as one tensor, and as a tensor for each name."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ketlearn.circuit.circuit import Circuit


class WeightNames:
    """Blocks that share a name are one flat tensor, in order of declaration, as in `Circuit.weight_names`."""

    def __init__(self, circuit: Circuit) -> None:
        self.shape, self.shapes = circuit.weight_shape, dict[str, tuple[int, ...]]()
        self._blocks: list[tuple[str, int, int]] = []  # each one's name, and its place in that name's tensor
        sizes: dict[str, int] = {}
        for block in circuit.weight_blocks:
            first = sizes.get(block.name, 0)
            sizes[block.name] = stop = first + block.size
            self.shapes[block.name] = (stop,) if block.name in self.shapes else block.shape
            self._blocks.append((block.name, first, stop))

    def split(self, weights: Tensor) -> dict[str, Tensor]:
        pieces = weights.reshape(-1).split([stop - first for _, first, stop in self._blocks])
        named = list(zip(self._blocks, pieces, strict=True))
        return {
            name: torch.cat([piece for block, piece in named if block[0] == name]).reshape(shape)
            for name, shape in self.shapes.items()
        }

    def joined(self, parts: Mapping[str, Tensor]) -> Tensor:
        pieces = [parts[name].reshape(-1)[first:stop] for name, first, stop in self._blocks]
        return torch.cat(pieces).reshape(self.shape) if pieces else torch.empty(0)

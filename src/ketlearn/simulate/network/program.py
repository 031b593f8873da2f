"""Places for tensors, and the flat tables of the contractions between them.

Every index has two values. An entry takes two vectors, its real and then its imaginary part, with a row in
each lane. Addresses and strides count vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.steps import mask_of
from ketlearn.simulate.statevector.compile.program import table

MIRROR = -1  # in place of a second operand


class Tensor(NamedTuple):
    at: int
    strides: dict[int, int]  # for each index, the shortest first
    indices: int  # as a mask
    varies: bool  # whether a slope passes through it

    def renamed(self, names: dict[int, int]) -> "Tensor":
        strides = {names[index]: stride for index, stride in self.strides.items()}
        return Tensor(self.at, strides, mask_of(strides), self.varies)


class Contraction(NamedTuple):
    larger: int  # the addresses of its operands, and of its result
    smaller: int
    result: int
    size: int  # of the smaller operand
    first: int = 0  # its rows of `Tables.strides`
    stop: int = 0
    larger_varies: int = False
    smaller_varies: int = False


class Tables(NamedTuple):
    contractions: np.ndarray
    strides: np.ndarray  # for each index of a contraction, in those three tensors; 0 where one lacks it
    turns: np.ndarray  # rows of: the address of a cosine and a sine, and the number of their angle
    places: np.ndarray  # the addresses of the `constants`
    constants: np.ndarray
    spare: int  # the address of room for any smaller operand
    size: int


class Program:
    """Each tensor that varies is an operand once, so that its slope can take its place."""

    def __init__(self) -> None:
        self._contractions, self._strides, self._turns = list[Contraction](), list[int](), list[int]()
        self._constants: dict[bytes, int] = {}
        self._size = self._spare = 0

    def _new(self, indices: Sequence[int], varies: bool, at: int | None = None) -> Tensor:
        if at is None:
            at, self._size = self._size, self._size + (2 << len(indices))
        return Tensor(at, {index: 2 << k for k, index in enumerate(indices)}, mask_of(indices), varies)

    def constant(self, entries: np.ndarray, indices: Sequence[int]) -> Tensor:
        key = np.asarray(entries, complex).tobytes()
        tensor = self._new(indices[::-1], False, self._constants.get(key))
        self._constants[key] = tensor.at
        return tensor

    def turn(self, angle: int, index: int) -> Tensor:
        """The cosine and the sine of half of the angle with this number."""
        self._turns += self._size, angle
        return self._new([index], True)

    def mirror(self, tensor: Tensor) -> Tensor:
        """Its conjugate. The slope through that is the conjugate of its own, and so is not followed."""
        result = self._new(list(tensor.strides), False)
        self._contractions.append(Contraction(tensor.at, MIRROR, result.at, 2 << len(tensor.strides)))
        return result

    def contract(self, a: Tensor, b: Tensor, kept: int) -> Tensor:
        """Their product, summed over the indices that are not in the mask."""
        if len(a.strides) < len(b.strides):
            a, b = b, a
        indices, first = a.strides | b.strides, len(self._strides) // 3
        result = self._new([index for index in indices if kept >> index & 1], a.varies or b.varies)
        for index in indices:
            self._strides += a.strides.get(index, 0), b.strides.get(index, 0), result.strides.get(index, 0)
        size, stop = 2 << len(b.strides), first + len(indices)
        self._contractions.append(Contraction(a.at, b.at, result.at, size, first, stop, a.varies, b.varies))
        self._spare = max(self._spare, size)
        return result

    def tables(self) -> Tables:
        """The last result is the value."""
        contractions, strides = (
            table(Contraction, self._contractions),
            np.array(self._strides, np.int64).reshape(-1, 3),
        )
        turns = np.array(self._turns, np.int64).reshape(-1, 2)
        places = np.concatenate([at + np.arange(len(key) // 8) for key, at in self._constants.items()])
        constants = np.frombuffer(b"".join(self._constants)).copy()
        return Tables(contractions, strides, turns, places, constants, self._size, self._size + self._spare)

"""Numbers for compiled functions, since a torch operator takes only tensors and plain values."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import torch

from ketlearn.backends.function import Function

FUNCTIONS: WeakValueDictionary[int, Function] = WeakValueDictionary()  # by their `id`


class Handle:
    """As a tensor the number is an argument of a compiled graph, so one graph serves all layers of a shape."""

    def __init__(self, function: Function) -> None:
        self.function = FUNCTIONS[id(function)] = function
        self.number = torch.tensor(id(function), device="cpu")

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.function,)

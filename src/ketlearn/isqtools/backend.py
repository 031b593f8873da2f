"""Which kind of array goes in and comes out. Both run the same engine, in double precision."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ketlearn.errors import KetlearnError
from ketlearn.extras import require_extra
from ketlearn.isqtools.program import NamedProgram, as_array


class NumpyBackend:
    """Takes numbers, lists and arrays, and returns NumPy arrays. `dtype` is that of states."""

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = np.dtype(complex if dtype is None else dtype)
        if self.dtype.kind != "c":
            raise KetlearnError(f"dtype must be complex64 or complex128, not {self.dtype}.")

    def evaluate(self, program: NamedProgram, params: Mapping[str, Any]) -> Any:
        parts = program.values(params, as_array)
        function = program.function((False,) * len(parts))
        output = function(np.empty((1, 0)), np.concatenate([np.empty(0), *parts]))
        return output.astype(self.dtype if output.dtype.kind == "c" else np.finfo(self.dtype).dtype)[0]


class TorchBackend:
    """Returns differentiable tensors, also under `torch.vmap`. `dtype` is that of states: complex64."""

    def __init__(self, dtype: Any = None) -> None:
        require_extra("torch", "TorchBackend")
        import torch

        self.dtype = torch.complex64 if dtype is None else dtype
        if self.dtype not in (torch.complex64, torch.complex128):
            raise KetlearnError(f"dtype must be torch.complex64 or torch.complex128, not {self.dtype}.")

    def evaluate(self, program: NamedProgram, params: Mapping[str, Any]) -> Any:
        from ketlearn.isqtools.tensors import evaluate

        output = evaluate(program, params)
        dtype = self.dtype if output.dtype.is_complex else self.dtype.to_real()
        return output if output.dtype is dtype else output.to(dtype)

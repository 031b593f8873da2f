"""A circuit whose parameters are bound by name."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ketlearn.backends.function import Function, compile
from ketlearn.circuit.checks import numeric
from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.expressions import walk
from ketlearn.circuit.operations import angles_of
from ketlearn.circuit.readouts import Readout
from ketlearn.errors import KetlearnError


class NamedProgram:
    """A readout of a circuit whose named parameters are all weights. `blocks` are those that a gate uses."""

    def __init__(self, circuit: Circuit, readout: Readout) -> None:
        self._circuit, self._readout = circuit, readout
        owners = np.repeat(range(len(circuit.weight_blocks)), [b.size for b in circuit.weight_blocks])
        used = {owners[node.index] for node in walk(angles_of(circuit.operations)) if not node.operands}
        self.blocks = [block for k, block in enumerate(circuit.weight_blocks) if k in used]
        self._functions: dict[tuple[bool, ...], Function] = {}

    def function(self, varying: tuple[bool, ...]) -> Function:
        """Compiled with the blocks that vary from row to row as its inputs, and the others as weights."""
        if varying not in self._functions:
            circuit = Circuit(self._circuit.n_qubits)
            symbols = {
                block.name: (circuit.inputs if varies else circuit.weights)(block.size, name=block.name)
                for block, varies in zip(self.blocks, varying, strict=True)
            }
            weights = [s for b in self._circuit.weight_blocks for s in symbols.get(b.name, [0.0] * b.size)]
            self._functions[varying] = compile(circuit.append(self._circuit, weights=weights), self._readout)
        return self._functions[varying]

    def values(self, params: Mapping[str, Any], convert: Callable[[Any, Block], Any]) -> list[Any]:
        """The numbers given for each block, as the flat array or tensor that `convert` makes."""
        if missing := [block.name for block in self.blocks if block.name not in params]:
            raise KetlearnError(f"The circuit needs the parameter {missing[0]}, by name.")
        return [_flat(convert(params[block.name], block), block) for block in self.blocks]


def as_array(value: Any, block: Block) -> np.ndarray:
    return numeric(value, f"values of {block.name}", finite=True)


def _flat(array: Any, block: Block) -> Any:
    """An array or tensor as the block's numbers. An array may be longer than the program reads."""
    size = block.size
    if array.shape == (size,):
        return array
    numbers = (array[:size] if block.shape and array.ndim else array).reshape(-1)
    if numbers.shape != (size,):
        wanted = f"a list of at least {size} numbers" if block.shape else "one number"
        raise KetlearnError(
            f"The parameter {block.name} must be {wanted}, not of shape {tuple(array.shape)}."
        )
    return numbers

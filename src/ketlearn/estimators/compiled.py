"""A model's compiled circuit, which is kept only while the model still describes it."""

from typing import Any

from ketlearn.backends.function import compile, is_unchanged


class Compiled:
    """The function of a model's `circuit_`, `readout_` and `backend`. Users may edit any of them in place."""

    def __init__(self, model: Any) -> None:
        self.function = compile(model.circuit_, model.readout_, model.backend)
        self.circuit, self.readout, self.backend = (
            model.circuit_.copy(),
            _snapshot(model.readout_),
            model.backend,
        )

    def serves(self, model: Any) -> bool:
        return (
            model.backend is self.backend
            and _snapshot(model.readout_) == self.readout
            and is_unchanged(model.circuit_, self.circuit)
            and model.circuit_.measured == self.circuit.measured
        )


def _snapshot(readout: Any) -> Any:
    return list(readout) if hasattr(readout, "__len__") else readout

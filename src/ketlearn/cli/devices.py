"""`--hardware` and its companions. Only `predict --send` reaches a machine; all else uses its calibration."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

import ketlearn as kl
from ketlearn.backends.hardware.chip import Chip, calibration_of
from ketlearn.backends.hardware.names import device_named
from ketlearn.cli.arguments import set_backend
from ketlearn.errors import KetlearnError
from ketlearn.estimators.wrappers import move
from ketlearn.extras import require_extra
from ketlearn.study.deployment.placing import usual_shots
from ketlearn.study.search.inspection import with_backends
from ketlearn.study.text import counted


def build_for_device(estimators: Iterable[Any], arguments: SimpleNamespace) -> None:
    """Give each model the device and the width asked for. The calibration is read once, and holds no account."""
    asked = {
        name: value for name in ("hardware", "n_qubits") if (value := getattr(arguments, name)) is not None
    }
    for estimator in (estimators := list(estimators)):
        if lacking := [name for name in asked if name not in estimator.get_params(deep=False)]:
            raise KetlearnError(
                f"A {type(estimator).__name__} takes no --{lacking[0].replace('_', '-')}; the variational and "
                "kernel models do."
            )
    if "hardware" in asked:
        asked["hardware"] = calibration_of(arguments.hardware)
    for estimator in estimators:
        estimator.set_params(**asked)
        if "hardware" in asked and arguments.shots is not None:
            estimator.set_params(
                backend=kl.Simulator(arguments.shots, asked["hardware"], seed=arguments.seed)
            )


def device_for(estimator: Any, arguments: SimpleNamespace) -> Any:
    """The device that is named, or else the one that a saved model was built for."""
    if not (parts := with_backends(estimator)):
        raise KetlearnError(f"A {type(estimator).__name__} runs no circuit, so it cannot go on a device.")
    settings = parts[-1].get_params(deep=False)
    if (hardware := settings.get("hardware") if arguments.hardware is None else arguments.hardware) is None:
        raise KetlearnError("The model has no device of its own. Name one, as in --hardware FakeTorino.")
    return hardware


def check_sending(arguments: SimpleNamespace) -> None:
    if arguments.send and (arguments.hardware is None or arguments.budget is None):
        raise KetlearnError(
            "--send needs --hardware NAME, and --budget with the most shots that it may spend."
        )
    if not arguments.send and (arguments.budget is not None or arguments.run is not None):
        raise KetlearnError("--budget and --run are for --send; without it, nothing is sent.")


@contextmanager
def on_device(estimator: Any, arguments: SimpleNamespace) -> Iterator[list[str]]:
    """Move a saved model to a simulator, a device or its rehearsal. Afterwards the list says what that took."""
    if arguments.hardware is None or arguments.noise is not None:
        set_backend(estimator, arguments)  # which refuses the two together
        yield []
        return
    hardware, notes = device_for(estimator, arguments), list[str]()
    parts = with_backends(estimator)
    shots = arguments.shots or usual_shots(parts[-1])
    if arguments.send:
        settings = {"budget": arguments.budget, "run": arguments.run, "seed": arguments.seed}
        backend = kl.QiskitBackend(device_named(hardware), shots, **settings)
        for part in parts:
            move(part, backend)
        yield notes
        notes.append(f"The run {backend.run!r} has spent {counted(backend.spent, 'shot')} on {backend.name}.")
        return
    require_extra("qiskit", "A device's calibration")
    from ketlearn.study.deployment.rehearsal import Rehearsal

    chip = Chip.of(hardware)
    rehearsal = Rehearsal(chip, np.random.default_rng(arguments.seed), shots)
    for part in parts:
        move(part, rehearsal)
    yield notes
    circuits = sum(call.circuits for call in rehearsal.calls)
    notes.append(f"Simulated from the calibration of {chip.name}; nothing was sent.")
    notes.append(
        f"--send would take at most {counted(circuits, 'circuit')} and {counted(circuits * shots, 'shot')}."
    )

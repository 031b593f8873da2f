"""The settings of a Qiskit device."""

from __future__ import annotations

import os
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any

from ketlearn import schema
from ketlearn.backends.cost import Cost, cost_of
from ketlearn.backends.hardware.journal import Journal
from ketlearn.backends.hardware.names import device_named
from ketlearn.backends.hardware.providers import is_ibms
from ketlearn.backends.protocol import Settings
from ketlearn.circuit.checks import qubit_tuple, whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import QUBITS, Readout, Resolved
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.extras import require_extra
from ketlearn.simulate.runner import UNMITIGATED, Runner

# Devices that are simulated on this machine, and so hold no credentials.
_LOCAL = ("qiskit_aer.", "qiskit.providers.", "qiskit_ibm_runtime.fake_provider.")


class Detached(str):
    """A device's name in a file or a pickle. It is never looked up, so that opening one reaches no account."""


@dataclass(frozen=True, eq=False, repr=False)
class QiskitBackend(Settings):
    """The back end that runs circuits on a quantum computer, or on any other Qiskit `BackendV2`.

    Give it as `backend=` to `compile`, an estimator, a kernel or a torch layer. Gradients come from parameter
    shifts. It keeps to a budget of shots, and records its jobs, so that a run that is cut short can go on
    without paying twice.

    Parameters
    ----------
    backend : qiskit BackendV2 or str
        The device, real or fake, or a name such as "fake_torino". One that begins with `ibm_` is a real machine,
        from your saved account.
    shots : int, default=1024
        The number of shots for each circuit.
    budget : int or None, default=1_000_000
        The most shots that the whole run may send, or None for no limit. A call that would pass it is refused
        before any of it is sent.
    run : str, default=None
        The name under which job ids and results are recorded in `folder`. By default, a new one. With the name
        of an earlier run, calls that it has already made are read back, and not sent again.
    folder : str or Path, default="ketlearn-runs"
        Where runs are recorded.
    layout : sequence of int, default=None
        The device's qubits that the circuit's qubits start on. By default the transpiler chooses.
    optimization_level : int, default=2
        How hard Qiskit's transpiler tries to shorten the circuit, from 0 to 3.
    job_size : int, default=None
        The most circuits in a job, if fewer than the device allows.
    parts : int, default=None
        The most rows that run at once, on separate parts of the chip. On one of IBM's machines the default is
        as many as there are good parts for, unless you give a `layout`. Otherwise it is 1.
    sampler : qiskit BaseSamplerV2, default=None
        A sampler on this device, set up with a session or options of your own.
    seed : int, default=None
        Seeds the samples, where the device is simulated. The transpiler always makes the same choices.
    verbose : bool, default=True
        Whether each call says what it will cost, on standard error.

    Examples
    --------
    >>> from qiskit.providers.basic_provider import BasicSimulator
    >>> backend = kl.QiskitBackend(BasicSimulator(), shots=100, verbose=False)
    >>> kl.compile(kl.Circuit(1).x(0), kl.Z(0), backend)(), backend.spent
    (array([-1.]), 100)
    """

    backend: Any
    shots: int = 1024
    _: KW_ONLY
    budget: int | None = 1_000_000
    run: str | None = None
    folder: str | os.PathLike[str] = "ketlearn-runs"
    layout: Any = None
    optimization_level: int = 2
    job_size: int | None = None
    parts: int | None = None
    sampler: Any = None
    seed: int | None = None
    verbose: bool = True
    journal: Journal = field(init=False)
    exact = False

    def __post_init__(self) -> None:
        if not isinstance(self.backend, str):
            require_extra("qiskit", "QiskitBackend")
            from qiskit.providers import BackendV2

            if not isinstance(self.backend, BackendV2):
                raise KetlearnError(f"backend must be a Qiskit BackendV2, not {type(self.backend).__name__}.")
        if self.sampler is not None and not callable(getattr(self.sampler, "run", None)):
            raise KetlearnError(f"sampler must be a Qiskit V2 sampler, not {type(self.sampler).__name__}.")
        if whole_number(self.optimization_level, "optimization_level") > 3:
            raise KetlearnError(f"optimization_level must be from 0 to 3, not {self.optimization_level}.")
        run = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}" if self.run is None else self.run
        if not isinstance(run, str) or not re.fullmatch(r"\w[\w.\- ]*", run):
            raise KetlearnError(f"run must be a name of letters, digits, dots and dashes, not {run!r}.")
        folder = Path(self.folder).expanduser().absolute()
        settings: dict[str, Any] = {"shots": whole_number(self.shots, "shots", 1)}
        for name, least in (("budget", 0), ("job_size", 1), ("parts", 1), ("seed", 0)):
            if getattr(self, name) is not None:
                settings[name] = whole_number(getattr(self, name), name, least)
        if self.layout is not None:
            settings["layout"] = qubit_tuple(self.layout, "layout")
        if isinstance(self.backend, str) and not isinstance(self.backend, Detached):
            settings["backend"] = device_named(self.backend)
        journal = Journal(folder / run, resume=self.run is not None)
        vars(self).update(settings, run=run, folder=str(folder), journal=journal)

    @property
    def name(self) -> str:
        return str(self.backend) if isinstance(self.backend, str) else self.backend.name

    @property
    def device(self) -> Any:
        if isinstance(self.backend, str):
            raise KetlearnError(
                f"Only the name of the device {self.name!r} is here: a saved model leaves the device out, as it "
                "holds credentials. Attach one with set_params(backend=QiskitBackend(device))."
            )
        return self.backend

    @property
    def most_parts(self) -> int:
        """The most rows that run at once: `parts`, or its default for this device."""
        if self.parts is None and self.layout is None and is_ibms(self.backend):
            return self.device.num_qubits
        return self.parts or 1

    @property
    def spent(self) -> int:
        """The shots that this run has sent, those of failed jobs included."""
        return self.journal.spent

    def cost(self, circuit: Circuit, readout: Readout, rows: int = 1, wrt: str | None = None) -> Cost:
        """Work out what a call would send to the device, without sending it.

        For a fitted model, ask `model.cost(rows)`: it also counts the probes that precede a first prediction.

        Parameters
        ----------
        circuit : Circuit
            The circuit.
        readout : observable, Probs or list
            What is read from it, as for `compile`.
        rows : int, default=1
            The number of rows.
        wrt : str, default=None
            "weights", "inputs" or "both", if that gradient is wanted too.

        Returns
        -------
        Cost
            A named tuple of the numbers of `circuits` and `shots`.
        """
        return cost_of(self, circuit, readout, rows, wrt)

    def afford(self, circuits: int) -> None:
        """Refuse this many more circuits if they would pass the budget."""
        if circuits and self.budget is not None and self.spent + circuits * self.shots > self.budget:
            raise LimitError(
                f"This call needs {circuits:,} circuits, {circuits * self.shots:,} shots, but run "
                f"{self.run!r} has {max(self.budget - self.spent, 0):,} of its budget of {self.budget:,} "
                "left, so they are not sent. Use fewer rows or shots, or give this run's name again with "
                "a larger budget=."
            )

    def on_qubits(self, device: str, qubits: Sequence[int]) -> QiskitBackend | None:
        """It shares this one's budget and record."""
        if device != self.name or self.layout is not None:
            return None
        placed = object.__new__(type(self))
        vars(placed).update(vars(self), layout=qubit_tuple(qubits, "layout"), parts=self.most_parts)
        return placed

    def runner(self, circuit: Circuit, readout: Resolved) -> Runner:
        require_extra("qiskit", "QiskitBackend")
        from ketlearn.backends.hardware.estimator import OnDevice
        from ketlearn.backends.hardware.placement import abilities, device_request

        width = self.device.num_qubits
        request = device_request(circuit, readout, abilities(self.device), width, self.name)
        n_qubits = request.circuit.n_qubits
        if self.shots > (most := getattr(self.device, "MAX_SHOTS", self.shots)):  # AQT's
            raise LimitError(f"{self.name} takes at most {most:,} shots a circuit, not {self.shots:,}.")
        if self.layout is not None and len(qubit_tuple(self.layout, "layout", width)) < n_qubits:
            deferred = ", with its measurements deferred" * (n_qubits > circuit.n_qubits)
            raise KetlearnError(
                f"The circuit has {n_qubits} qubits{deferred}, but layout lists {len(self.layout)}."
            )
        return OnDevice(self, request, UNMITIGATED)

    def __repr__(self) -> str:
        return f"QiskitBackend({self.name!r}, shots={self.shots}, run={self.run!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> QiskitBackend:
        """Clones of a model draw on one budget and one record."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """The settings as plain data, without the provider's objects."""
        settings = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
        return settings | {"backend": self.name, "sampler": None}

    def __reduce__(self) -> tuple[Any, ...]:
        local = type(self.backend).__module__.startswith(_LOCAL) and self.sampler is None
        return _unpickled, (self.__getstate__() | ({"backend": self.backend} if local else {}),)


def _stored(backend: Any, **settings: Any) -> QiskitBackend:
    return QiskitBackend(Detached(backend) if isinstance(backend, str) else backend, **settings)


def _unpickled(settings: dict[str, Any]) -> QiskitBackend:
    """A copy shares the run's budget, but not the samples of its calls."""
    backend = _stored(**settings)
    vars(backend)["journal"] = Journal(backend.journal.folder, resume=False)
    return backend


schema.declare(
    QiskitBackend,
    settings={
        **dict.fromkeys(["backend", "run", "folder"], schema.TEXT),
        **dict.fromkeys(["shots", "optimization_level"], schema.whole()),
        **dict.fromkeys(["budget", "job_size", "parts"], schema.NONE | schema.whole(0, 10**100)),
        "layout": schema.NONE | QUBITS,
        "seed": schema.SEED,
        "verbose": schema.NONE | schema.FLAG,
    },
    parts=lambda backend: {"backend": backend.name},  # the device and the sampler hold credentials
    left_out=("sampler",),
    build=_stored,
)

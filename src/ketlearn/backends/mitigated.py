"""A back end with less of its noise in the results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np

from ketlearn import schema
from ketlearn.backends.cost import Cost, cost_of
from ketlearn.backends.protocol import Backend, Settings, check_backend, is_ideal, plan_on, settings_of
from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Probs, Readout, Resolved, State
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import ROWS_EXPLAINED, Mitigation, Runner
from ketlearn.transforms import Transform, stacked
from ketlearn.transforms.corrected import calibrated, tolerant
from ketlearn.transforms.extrapolated import extrapolated
from ketlearn.transforms.linear import Passing
from ketlearn.transforms.shots import MOST_JOINT_QUBITS

GAINS, MOST_GAIN = (1, 3, 5), 99
NO_SINGLE_SHOTS = (
    "Mitigated corrects means and probabilities, not single shots. Call the function for corrected "
    "probabilities, or take counts, samples and shadows from the back end that it wraps."
)


@dataclass(frozen=True)
class Mitigated(Settings):
    """Run circuits on a noisy back end, and take some of the noise out of the results.

    The results are sums of runs, so they have gradients. They scatter more than raw ones, and may lie a little
    outside their range: a probability can be negative.

    Parameters
    ----------
    backend : back end
        Where the circuits run. Its shots, budget and record of jobs cover all that is sent.
    readout : bool, default=True
        Undo each qubit's errors of reading. A device measures them before each compiled function's first call.
    extrapolate : bool or sequence of int, default=False
        Run each circuit with its gates' noise multiplied by each of these odd gains, and extrapolate to no
        noise. True stands for (1, 3, 5).
    flips : int, default=0
        In a fidelity kernel, count a string with up to so many ones as all zeros.
    calibration_shots : int, default=4096
        The least number of times that a 0, and a 1, is read from each qubit to find its errors.

    References
    ----------
    Bravyi et al., "Mitigating measurement errors in multi-qubit experiments", arXiv:2006.14044.
    Giurgica-Tiron et al., "Digital zero noise extrapolation for quantum error mitigation", arXiv:2005.10921.
    Agliardi et al., "Mitigating exponential concentration in covariant quantum kernels for subspace and
    real-world data", arXiv:2412.07915.

    Examples
    --------
    >>> noisy = kl.Simulator(noise=kl.NoiseModel().with_readout_error(0.05))
    >>> for backend in noisy, kl.Mitigated(noisy):
    ...     print(kl.compile(kl.Circuit(1).x(0), kl.Z(0), backend)().round(3))
    [-0.9]
    [-1.]
    """

    backend: Backend
    _: KW_ONLY
    readout: bool = True
    extrapolate: bool | Sequence[int] = False
    flips: int = 0
    calibration_shots: int = 4096

    def __post_init__(self) -> None:
        check_backend(self.backend)
        if self.backend is None or isinstance(self.backend, Mitigated):
            raise KetlearnError(
                f"Mitigated wraps one back end, and only once; it cannot wrap {self.backend!r}."
            )
        if not isinstance(self.readout, bool | np.bool_):
            raise KetlearnError(f"readout must be True or False, not {self.readout!r}.")
        inner = settings_of(self.backend)
        vars(self).update(
            readout=bool(self.readout),
            extrapolate=_checked_gains(self.extrapolate),
            flips=whole_number(self.flips, "flips"),
            calibration_shots=whole_number(self.calibration_shots, "calibration_shots", 1),
            shots=inner.shots,
            seed=inner.seed,
            tolerance=inner.tolerance,
        )

    @property
    def exact(self) -> bool:
        return self.backend.exact and not self.flips

    @property
    def is_ideal(self) -> bool:
        return is_ideal(self.backend) and not self.flips

    @property
    def spent(self) -> int:
        """The shots that the wrapped back end has sent to a device, calibrations included."""
        return settings_of(self.backend).spent

    def on_qubits(self, device: str, qubits: Sequence[int]) -> Mitigated | None:
        placed = settings_of(self.backend).on_qubits(device, qubits)
        return None if placed is None else replace(self, backend=placed)

    def cost(self, circuit: Circuit, readout: Readout, rows: int = 1, wrt: str | None = None) -> Cost:
        """Work out what a new function would send to a device, with its calibration and every gain.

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
            A named tuple of the numbers of `circuits` and `shots`. A simulator sends none.
        """
        return cost_of(self, circuit, readout, rows, wrt)

    def runner(self, circuit: Circuit, readout: Resolved) -> Runner:
        request, plan = Request(circuit, readout), plan_on(self.backend)
        if isinstance(readout, State) and (
            self.flips or not (is_ideal(self.backend) or plan(request).overlaps)
        ):
            raise KetlearnError("Mitigated cannot give State(); read Probs() or observables.")
        gains = GAINS if self.extrapolate is True else self.extrapolate or (1,)
        asked = Mitigation(self.readout, tuple(gains), self._flips_for(request), self.calibration_shots)
        if is_ideal(self.backend) or isinstance(readout, State):
            return tolerant(request, plan, asked.flips)
        if not (asked.readout or self.extrapolate or asked.flips):
            return plan(request)
        if isinstance(readout, Probs) and len(readout.qubits or ()) > MOST_JOINT_QUBITS:
            raise LimitError(
                f"The probabilities of over {MOST_JOINT_QUBITS} qubits are too many to list. {NO_SINGLE_SHOTS}"
            )
        if (runner := plan(request).mitigated(asked)) is None:
            transforms: list[Transform] = [partial(tolerant, flips=asked.flips)]
            transforms += [partial(calibrated, shots=self.calibration_shots)] * asked.readout
            runner = stacked(*transforms, partial(extrapolated, gains=gains), over=plan)(request)
            if runner.circuits_per_row(0):
                raise KetlearnError(
                    f"{type(self.backend).__name__} hides which qubits and gates of its device run. Put Mitigated "
                    "inside it, directly round the device's back end."
                )
        return _Means(runner, asked)

    def _flips_for(self, request: Request) -> int:
        """They are for the one readout that a fidelity kernel measures: the chance of zeros on every qubit."""
        width = request.circuit.n_qubits
        columns = request.readout if isinstance(request.readout, tuple) else ()
        if [column.terms for column in columns] != [(Term(1.0, projected=(1 << width) - 1),)]:
            return 0
        if self.flips >= width:
            raise KetlearnError(
                f"flips={self.flips} would count every string of {width} bit(s) as all zeros."
            )
        return self.flips


def _checked_gains(extrapolate: object) -> bool | tuple[int, ...]:
    if isinstance(extrapolate, bool | np.bool_):
        return bool(extrapolate)
    listed = extrapolate.tolist() if isinstance(extrapolate, np.ndarray) else extrapolate
    listed = listed if isinstance(listed, list | tuple | range) else ()
    gains = tuple(whole_number(gain, "Each gain of extrapolate", 1) for gain in listed)
    if not 2 <= len(set(gains)) == len(gains) or not all(gain % 2 and gain <= MOST_GAIN for gain in gains):
        raise KetlearnError(
            f"extrapolate must be True, False, or two or more different odd gains up to {MOST_GAIN}, such as (1, 3); "
            f"not {extrapolate!r}."
        )
    return gains


class _Means(Passing):
    def __init__(self, inner: Runner, mitigation: Mitigation) -> None:
        super().__init__(inner)
        self.mitigation = mitigation

    def tallies(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        raise KetlearnError(NO_SINGLE_SHOTS)

    def explain(self, rows: int = ROWS_EXPLAINED) -> str:
        readout, gains, flips, _ = self.mitigation
        steps = ["readout correction"] * readout + [
            f"extrapolation from runs with {gains} times the noise"
        ] * (len(gains) > 1)
        steps += [f"tolerance of {flips} flipped bit(s)"] * bool(flips)
        return f"Mitigated by {' and '.join(steps)}.\n{self.inner.explain(rows)}"


schema.declare(
    Mitigated,
    settings={
        "backend": schema.BACKEND,
        "readout": schema.FLAG,
        "extrapolate": schema.FLAG | schema.each(schema.whole(1), container=tuple),
        "flips": schema.whole(),
        "calibration_shots": schema.whole(1),
    },
    left_out=("shots", "seed", "tolerance"),
)

"""An isQ or QCIS program, measured with its parameters given by name."""

from __future__ import annotations

import re
from math import pi
from pathlib import Path
from typing import Any

import numpy as np

from ketlearn.circuit.checks import whole_number
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.readouts import Probs, State
from ketlearn.circuit.steps import mask_of
from ketlearn.circuit.terms import Term
from ketlearn.errors import KetlearnError
from ketlearn.formats.files import read_circuit
from ketlearn.formats.languages.qcis import from_qcis
from ketlearn.formats.source import read_text
from ketlearn.isqtools.backend import NumpyBackend, TorchBackend
from ketlearn.isqtools.program import NamedProgram
from ketlearn.runtime.memory import require

_QUBIT = re.compile(r"(?:#|//).*|(?<!\S)[Qq](\d+)(?!\S)")  # a comment matches with no number
_T_AS_TURN = {"t": pi / 4, "tdg": -pi / 4}  # isqtools' T is this RZ, a global phase away from the usual one


class IsqCircuit:
    """Reads a `.isq`, `.qcis` or `.qasm` file, or `qcis` text, with no external compiler.

    With `sample`, measurements are `shots` draws from NumPy's global generator, as in isqtools.
    `int_param` and `double_param` are the arguments of an isQ `main`. `circuit` is the ketlearn circuit.
    """

    def __init__(
        self,
        file: str | Path | None = None,
        backend: NumpyBackend | TorchBackend | None = None,
        sample: bool = False,
        shots: int = 100,
        int_param: Any = None,
        double_param: Any = None,
        target: str = "qcis",
        *,
        qcis: str | None = None,
    ) -> None:
        self.backend, self.sample, self.shots = backend or NumpyBackend(), sample, shots
        if not isinstance(self.backend, (NumpyBackend, TorchBackend)):
            raise KetlearnError(f"backend must come from ketlearn.isqtools.backend, not be {backend!r}.")
        if target != "qcis":
            raise KetlearnError(f"The only target is 'qcis', not {target!r}.")
        if file is not None:
            path = Path(file).expanduser()
            arguments = (
                None if given is None else np.ravel(given).tolist() for given in (int_param, double_param)
            )
            circuit = read_circuit(path, (), *arguments)
            self._load(circuit, read_text(path).strip() if path.suffix.lower() == ".qcis" else None)
        elif qcis is not None:
            self.qcis = qcis
        else:
            raise KetlearnError("Give a file, or the text of a program as qcis=.")

    def _load(self, circuit: Circuit, text: str | None) -> None:
        self.circuit, self._text = circuit, text
        parity = Observable((Term(1.0, z=mask_of(circuit.measured)),))
        self._parity = NamedProgram(circuit, parity)
        self._probabilities = NamedProgram(circuit, Probs() if circuit.measured else [parity])
        self._state: NamedProgram | None = None

    @property
    def qcis(self) -> str:
        """The program as QCIS."""
        if self._text is None:
            used = self.circuit.copy()
            touched = (q for op in used.operations for q in op.qubits + op.controls)
            used.n_qubits = max([0, *used.measured, *touched]) + 1
            lines = used.to_qcis().splitlines()
            self._text = "\n".join(line for line in lines if used.measured or not line.startswith("M "))
        return self._text

    @qcis.setter
    def qcis(self, text: str) -> None:
        self._load(from_qcis(text, ()), text)

    def __repr__(self) -> str:
        return self.circuit.to_isq() if self.circuit.is_dynamic else self.qcis

    def measure(self, **params: Any) -> Any:
        """The probabilities of the measured qubits, the first as the high bit; with `sample`, counts."""
        probabilities = self.backend.evaluate(self._probabilities, params)
        if not self.sample:
            return probabilities
        if params.get("rng_seed") is not None:
            np.random.seed(int(params["rng_seed"]))
        shots = whole_number(self.shots, "shots", 1)
        require(40 * len(probabilities) + 24 * shots, f"Drawing {shots:,} shots")
        odds = np.array(probabilities.tolist())
        draws = np.random.choice(len(odds), shots, p=odds / odds.sum())
        outcomes, counts = np.unique(draws, return_counts=True)
        width = len(self.circuit.measured)
        return {f"{outcome:0{width}b}": int(count) for outcome, count in zip(outcomes, counts, strict=True)}

    def pauli_measure(self, **params: Any) -> Any:
        """The mean of the product of Z over the measured qubits."""
        if not self.sample:
            return self.backend.evaluate(self._parity, params)
        return sum((-1) ** bits.count("1") * n for bits, n in self.measure(**params).items()) / self.shots

    def state(self, **params: Any) -> Any:
        """The state before any measurement. Qubits come in order of first appearance in `qcis`."""
        if self.sample:
            raise KetlearnError("A sampled circuit has no state to read; pass sample=False.")
        if self._state is None:
            self._state = NamedProgram(_as_simulated(self.qcis), State())
        return self.backend.evaluate(self._state, params)

    def dict2array(self, result_dicts: dict[str, int]) -> np.ndarray:
        """Counts as frequencies, in the order of their bit strings."""
        frequencies = np.zeros(2 ** max(map(len, result_dicts), default=0))
        for bits, count in result_dicts.items():
            frequencies[int(bits, 2)] = count / self.shots
        return frequencies

    def sort_dict(self, result_dicts: dict[str, int]) -> dict[str, int]:
        """Counts in the order of their bit strings."""
        return {bits: result_dicts[bits] for bits in sorted(result_dicts, key=lambda bits: int(bits, 2))}


def _as_simulated(qcis: str) -> Circuit:
    """The circuit whose state is isqtools': its qubit order, and its phase of T."""
    circuit = from_qcis(qcis, ())
    order = dict.fromkeys(int(number) for number in _QUBIT.findall(qcis) if number)
    places = {q: place for place, q in enumerate(order)}

    def moved(op: Operation) -> Operation:
        op = op._replace(qubits=tuple(places[q] for q in op.qubits))
        return op._replace(name="rz", angles=(_T_AS_TURN[op.name],)) if op.name in _T_AS_TURN else op

    circuit = circuit.copy(map(moved, circuit.operations))
    circuit.n_qubits, circuit.measured = len(places), []
    return circuit

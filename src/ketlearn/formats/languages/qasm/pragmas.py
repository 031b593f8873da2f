"""Amazon Braket's pragmas that act on qubits: matrices and noise."""

import re
from collections.abc import Callable

import numpy as np

from ketlearn.circuit import matrices
from ketlearn.circuit.channels import Channel, probability
from ketlearn.circuit.operations import CHANNEL, UNITARY, Operation
from ketlearn.circuit.paulis import sum_of_strings
from ketlearn.errors import KetlearnError
from ketlearn.formats.values import require_count

_CALL = re.compile(r"(?:noise\s+)?(\w+)\s*\((.*)\)")
_MATRIX, _ROW = re.compile(r"\[(\[[^\[\]]*\](?:,\[[^\[\]]*\])*)\]"), re.compile(r"\[([^\]]*)\]")


def _paulis(words: list[str], chances: list[float]) -> Channel:
    """Each Pauli word with its chance, and otherwise nothing."""
    shares = [1 - probability(sum(chances), "The sum of the chances"), *chances]
    strings = (sum_of_strings([word], np.ones(1)) for word in ["I" * len(words[0]), *words])
    return Channel.kraus([np.sqrt(share) * string for share, string in zip(shares, strings, strict=True)])


def _damping(gamma: float, p: float) -> Channel:
    """Towards |0> with the chance p, and otherwise towards |1>."""
    down = np.array([[[1, 0], [0, np.sqrt(1 - gamma)]], [[0, np.sqrt(gamma)], [0, 0]]])
    return Channel.kraus([*np.sqrt(p) * down, *np.sqrt(1 - p) * down[:, ::-1, ::-1]])


_NOISE: dict[str, tuple[int, Callable[..., Channel]]] = {
    "bit_flip": (1, Channel.bit_flip),
    "phase_flip": (1, Channel.phase_flip),
    "amplitude_damping": (1, Channel.amplitude_damping),
    "phase_damping": (1, Channel.phase_damping),
    "depolarizing": (1, lambda p: Channel.depolarizing(4 * p / 3)),
    "two_qubit_depolarizing": (1, lambda p: Channel.depolarizing(16 * p / 15, 2)),
    "two_qubit_dephasing": (1, lambda p: _paulis(["IZ", "ZI", "ZZ"], [p / 3] * 3)),
    "pauli_channel": (3, lambda *chances: _paulis(["X", "Y", "Z"], list(chances))),
    "generalized_amplitude_damping": (2, _damping),
}


def operation_of(pragma: str, qubits: tuple[int, ...]) -> Operation:
    """For the text between `#pragma braket` and the qubits."""
    call = _CALL.fullmatch(pragma)
    if not call or call[1] not in (*_NOISE, "kraus", UNITARY):
        raise KetlearnError(f"Braket's pragma {pragma[:40]!r} cannot be read.")
    name, listed = call[1], "".join(call[2].split())
    if name == UNITARY:
        (matrix,) = require_count(name, _matrices(listed), 1)
        return Operation(UNITARY, (), qubits, matrix=matrices.unitary(matrix, len(qubits)))
    if name == "kraus":
        channel = Channel.kraus(_matrices(listed))
    else:
        count, make = _NOISE[name]
        given = require_count(name, _numbers(listed), count)
        channel = make(*(probability(z if z.imag else z.real, f"A chance of {name}") for z in given))
    if channel.n_qubits != len(qubits):
        raise KetlearnError(f"This {name} acts on {channel.n_qubits} qubit(s), not {len(qubits)}.")
    return Operation(CHANNEL, (), qubits, word=channel.name, matrix=np.array(channel.transfer))


def _matrices(listed: str) -> list[list[list[complex]]]:
    if _MATRIX.sub("", listed).strip(","):
        raise KetlearnError("A matrix is a list of rows, such as [[0, -1im], [1im, 0]].")
    return [[_numbers(row) for row in _ROW.findall(matrix)] for matrix in _MATRIX.findall(listed)]


def _numbers(listed: str) -> list[complex]:
    try:
        return [
            complex(z.replace("+-", "-").replace("--", "+").replace("im", "j")) for z in listed.split(",")
        ]
    except ValueError:
        raise KetlearnError(f"Expected numbers between commas, not {listed[:40]!r}.") from None

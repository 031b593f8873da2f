"""The gates that IBM's devices, Quantinuum and Amazon Braket use without defining them."""

import re
from collections.abc import Callable
from functools import partial
from math import pi

from ketlearn.circuit.expressions import Angle
from ketlearn.circuit.operations import DIAGONAL, PAULI_ROT, Operation
from ketlearn.formats.builder import Definition, table_gate
from ketlearn.formats.languages.qasm.library import library

_QUANTINUUM_INCLUDES = ("hqslib1.inc", "hqslib1_dev.inc")
INCLUDES = ("qelib1.inc", "stdgates.inc", *_QUANTINUUM_INCLUDES, "braket_gates.inc")
SCRATCH = "tk_SCRATCH_BIT"  # how the names of pytket's own registers start; they are no part of the result
_INCLUDE = re.compile(r"""\binclude\s*["']([^"'\n]*)""")
_DEFINED = re.compile(r"\b(?:gate|def)\s+(\w+)")
_CALLED = re.compile(r"(?:^|[;{}@)])\s*+(\w++)(?=\s*[(\w$])")


def _gate(n_angles: int, n_qubits: int, parts: Callable[..., list[Operation]]) -> Definition:
    """`parts` takes the angles, and then the qubits."""
    return Definition(n_angles, n_qubits, lambda angles, qubits: parts(*angles, *qubits))


def _on(name: str, *qubits: int) -> Operation:
    return Operation(name, (), qubits)


def _turn(word: str, angle: Angle, *qubits: int) -> Operation:
    if len(set(word)) == 1:
        return Operation("r" + word.lower(), (angle,), qubits)
    return Operation(PAULI_ROT, (angle,), qubits, word=word)


def _tilted(parts: list[Operation], *tilts: tuple[Angle, int]) -> list[Operation]:
    """The parts, where on each of these qubits X becomes cos(tilt) X + sin(tilt) Y."""
    return [*(_turn("Z", -t, q) for t, q in tilts), *parts, *(_turn("Z", t, q) for t, q in tilts)]


def _in_plane(angle: Angle, axis: Angle, q: int) -> list[Operation]:
    return _tilted([_turn("X", angle, q)], (axis, q))


def _exchange(by_xx: Angle, by_yy: Angle, a: int, b: int) -> list[Operation]:
    return [_turn("XX", by_xx, a, b), _turn("YY", by_yy, a, b)]


def _phases(states: str, angle: Angle, a: int, b: int) -> list[Operation]:
    """A phase on the listed basis states."""
    return [Operation(DIAGONAL, tuple(angle if str(k) in states else 0.0 for k in range(4)), (a, b))]


_IBM = {
    "ecr": _gate(0, 2, lambda a, b: [_turn("ZX", pi / 2, a, b), _on("x", a)]),
    "rzx": _gate(1, 2, lambda t, a, b: [_turn("ZX", t, a, b)]),
    "ryy": table_gate("ryy"),
    "r": _gate(2, 1, _in_plane),
    "iswap": table_gate("iswap"),
    "dcx": _gate(0, 2, lambda a, b: [_on("cnot", a, b), _on("cnot", b, a)]),
    "cs": table_gate("cphase", pi / 2),
    "csdg": table_gate("cphase", -pi / 2),
    "ccz": table_gate("z", n_controls=2),
    "xx_plus_yy": _gate(2, 2, lambda t, f, a, b: _tilted(_exchange(t / 2, t / 2, a, b), (-f, a))),
    "xx_minus_yy": _gate(2, 2, lambda t, f, a, b: _tilted(_exchange(t / 2, -t / 2, a, b), (f, b))),
}
_QUANTINUUM = {
    "Rz": table_gate("rz"),
    "U1q": _IBM["r"],
    "ZZ": table_gate("rzz", pi / 2),
    "RZZ": table_gate("rzz"),
    "sleep": _gate(1, 1, lambda *_: []),
    **{f"{hint}{n}": _gate(0, n, lambda *_: []) for hint in ("order", "group") for n in range(2, 21)},
    "Rxxyyzz": _gate(3, 2, lambda x, y, z, a, b: [*_exchange(x, y, a, b), _turn("ZZ", z, a, b)]),
}
_BRAKET_NAMES = {"cnot": "cnot", "ccnot": "toffoli", "si": "sdg", "ti": "tdg", "v": "sx", "vi": "sxdg"}
_BRAKET_NAMES |= {"phaseshift": "phase", "cphaseshift": "cphase", "xx": "rxx", "yy": "ryy", "zz": "rzz"}
_BRAKET = {
    **{name: table_gate(ours) for name, ours in _BRAKET_NAMES.items()},
    **{f"cphaseshift{k:02b}": _gate(1, 2, partial(_phases, str(k))) for k in range(3)},
    "i": _gate(0, 1, lambda q: []),
    "cv": table_gate("sx", n_controls=1),
    "pswap": _gate(1, 2, lambda t, a, b: [*_phases("12", t, a, b), _on("swap", a, b)]),
    "xy": _gate(1, 2, lambda t, a, b: _exchange(-t / 2, -t / 2, a, b)),
    "prx": _IBM["r"],
    "gpi": _gate(1, 1, lambda f, q: _tilted([_on("x", q)], (f, q))),
    "gpi2": _gate(1, 1, partial(_in_plane, pi / 2)),
    "ms": _gate(3, 2, lambda f, g, t, a, b: _tilted([_turn("XX", t, a, b)], (f, a), (g, b))),
}


def known_gates(text: str, version: int, has_braket_pragmas: bool) -> dict[str, Definition]:
    """The gates that a program may use undefined. Braket's files include nothing, so their names tell them."""
    gates, included = library(version) | _IBM, set(_INCLUDE.findall(text))
    if included.intersection(_QUANTINUUM_INCLUDES):
        return gates | _QUANTINUUM
    if version == 3 and not included.intersection(INCLUDES[:2]):
        undefined = set(_CALLED.findall(text)).difference(_DEFINED.findall(text))
        return (
            gates
            | _BRAKET
            | ({"U": table_gate("u3")} if has_braket_pragmas or undefined & set(_BRAKET) else {})
        )
    return gates

"""The gates of qelib1.inc (with Qiskit's additions) and stdgates.inc."""

from collections.abc import Callable
from functools import cache
from math import pi
from typing import Any

from ketlearn.circuit.operations import Operation
from ketlearn.formats.builder import Definition, table_gate, table_gates


def _phased_u3(phase: Callable[..., Any], *fixed: float) -> Definition:
    def expand(given: Any, q: tuple[int, ...]) -> list[Operation]:
        angles = fixed + given
        return [Operation("u3", angles, q), Operation("gphase", (phase(*angles),), ())]

    return Definition(3 - len(fixed), 1, expand)


def _cu(angles: Any, q: tuple[int, ...]) -> list[Operation]:
    return [Operation("phase", angles[3:], q[:1]), Operation("u3", angles[:3], q[1:], q[:1])]


def _relative_phase_toffoli(n_qubits: int, first: Operation) -> Definition:
    """`first` on the target under all controls but the last, then iX under all of them."""

    def expand(_: Any, q: tuple[int, ...]) -> list[Operation]:
        return [first._replace(qubits=q[-1:], controls=q[:-2]), Operation("rx", (-pi,), q[-1:], q[:-1])]

    return Definition(0, n_qubits, expand)


@cache
def library(version: int) -> dict[str, Definition]:
    """Version 2 cannot observe a global phase, so only version 3 gives U, u2 and u3 theirs."""
    aliases = {"CX": "cnot", "u1": "phase", "phase": "phase", "cu1": "cphase", "cphase": "cphase"}
    aliases |= dict.fromkeys(["U", "u", "u3"], "u3")
    controlled = {"ch": ("h", 1), "csx": ("sx", 1), "cu3": ("u3", 1), "c3x": ("x", 3), "c4x": ("x", 4)}
    controlled["c3sqrtx"] = ("sx", 3)
    gates = {
        **table_gates("qasm"),
        **{alias: table_gate(name) for alias, name in aliases.items()},
        **{alias: table_gate(name, n_controls=count) for alias, (name, count) in controlled.items()},
        **{name: Definition(count, 1, lambda *_: []) for name, count in [("id", 0), ("u0", 1), ("delay", 1)]},
        "u2": table_gate("u3", pi / 2),
        "cu": Definition(4, 2, _cu),
        "rccx": _relative_phase_toffoli(3, Operation("z", (), ())),
        "rc3x": _relative_phase_toffoli(4, Operation("rz", (-pi,), ())),
    }
    if version == 3:
        gates["U"] = _phased_u3(lambda t, f, g: t / 2)
        gates["u3"] = _phased_u3(lambda t, f, g: -(f + g) / 2)
        gates["u2"] = _phased_u3(lambda t, f, g: -(f + g) / 2, pi / 2)
    return gates

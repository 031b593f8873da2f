"""Writing a circuit as OpenQASM, in nothing but the gates of the version's own library."""

from itertools import groupby

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.expressions import limited_to
from ketlearn.circuit.gates import gates_by_name
from ketlearn.circuit.operations import MEASURE, RESET, Operation, angles_of, with_angles
from ketlearn.errors import KetlearnError
from ketlearn.formats.feedback import with_last_measurements
from ketlearn.formats.languages.qasm.conditions import Bits, WholeRegisters
from ketlearn.formats.languages.qasm.library import library
from ketlearn.formats.languages.qasm.model import CONSTANTS, FUNCTION_NAMES
from ketlearn.formats.languages.qasm.syntax import KEYWORDS_OF_3
from ketlearn.formats.lowering import lower
from ketlearn.formats.spelling import Spelling, require_numbers

_NAMES = {gate.name: name for name, gate in gates_by_name("qasm").items()}
_FUNCTIONS = {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "sqrt"}
_NOT_IN_3 = {"sxdg", "rxx", "rzz"}
_NOT_IN_2 = _NOT_IN_3 | {"sx", "swap", "cswap", "crx", "cry", "gphase"}
_GATES = {
    3: {gate: name for gate, name in _NAMES.items() if name not in _NOT_IN_3},
    2: {gate: name for gate, name in _NAMES.items() if name not in _NOT_IN_2}
    | {"phase": "u1", "cphase": "cu1", "u3": "u3"},
}


def to_qasm(circuit: Circuit, version: int = 3) -> str:
    """Write OpenQASM 3, with one `input` for each input and weight, or 2, which has no global phase."""
    if version not in (2, 3):
        raise KetlearnError(f"The version of OpenQASM is 2 or 3, not {version!r}.")
    gates = _GATES[version]
    names = gates | {MEASURE: "measure", RESET: "reset"}
    lowered = lower(circuit, names, gates if version == 3 else (), "OpenQASM")
    if version == 2:
        require_numbers(circuit, "OpenQASM 2")
    operations = [op for op in with_last_measurements(lowered) if op.name in names]
    operations = with_angles(operations, limited_to(angles_of(operations), _FUNCTIONS, "OpenQASM"))
    reserved = {*KEYWORDS_OF_3, *library(3), *CONSTANTS, *FUNCTION_NAMES}
    spelling = Spelling(circuit.copy(operations), reserved, arrays=False)
    q, c = spelling.unused("q"), spelling.unused("c")
    ends = {qubit: k for k, qubit in enumerate(wire for wire in circuit.measured if wire < FIRST_BIT)}
    bits = (Bits if version == 3 else WholeRegisters)(operations, spelling)
    sizes = {name: len(wires) for name, wires in ({c: ends} | bits.registers).items() if wires}
    if version == 2:
        lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg {q}[{circuit.n_qubits}];"]
        lines += [f"creg {name}[{size}];" for name, size in sizes.items()]
    else:
        lines = ["OPENQASM 3.0;", 'include "stdgates.inc";']
        lines += [f"input float[64] {name};" for name, _ in spelling.declared]
        lines += [
            f"qubit[{circuit.n_qubits}] {q};",
            *(f"bit[{size}] {name};" for name, size in sizes.items()),
        ]

    def statement(op: Operation) -> str:
        operands = ", ".join(f"{q}[{qubit}]" for qubit in op.controls + op.qubits)
        if op.name == MEASURE:
            bit = f"{c}[{ends[op.qubits[0]]}]" if op.bit is None else bits.name(op.bit)
            return f"{bit} = measure {operands};" if version == 3 else f"measure {operands} -> {bit};"
        controls = {0: "", 1: "ctrl @ "}.get(len(op.controls), f"ctrl({len(op.controls)}) @ ")
        angles = f"({', '.join(map(spelling.angle, op.angles))})" if op.angles else ""
        return f"{controls}{names[op.name]}{angles} {operands}".rstrip() + ";"

    n_measured = 0
    for (condition, bit), run in groupby(operations, lambda op: (op.condition, op.bit)):
        written = list(map(statement, run))
        lines += written if condition is None else bits.under(condition, written, n_measured)
        n_measured += bit is not None
    return "\n".join([*lines, ""])

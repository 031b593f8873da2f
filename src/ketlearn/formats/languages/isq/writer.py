"""Writing a circuit as isQ."""

from itertools import groupby

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.conditions import FIRST_BIT
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import MEASURE, RESET, UNITARY, Operation
from ketlearn.formats.builder import Builder
from ketlearn.formats.feedback import as_expression, with_last_measurements
from ketlearn.formats.languages.isq.library import library
from ketlearn.formats.languages.isq.syntax import keywords
from ketlearn.formats.lowering import lower
from ketlearn.formats.spelling import Spelling, number

_NAMED = {gate.name: gate.formats["isq"] for gate in GATES.values() if "isq" in gate.formats}
_CALLS = _NAMED | {
    gate.name: f"inv {_NAMED[gate.inverse]}" for gate in GATES.values() if gate.inverse in _NAMED
}


def to_isq(circuit: Circuit) -> str:
    """Write a circuit as an isQ program, global phase included."""
    names = [*_CALLS, UNITARY]
    circuit = lower(circuit, [*names, MEASURE, RESET], names, "isQ")
    spelling = Spelling(circuit, {*keywords(), *library(Builder()).names, "main", "length"})
    register, header = spelling.unused("q"), ["import std;", ""]
    bits = {FIRST_BIT + k: spelling.unused(f"m{k}") for k in range(circuit.n_bits)}
    matrices: dict[bytes, str] = {}

    def statement(op: Operation) -> str:
        operands = [f"{register}[{q}]" for q in op.controls + op.qubits]
        if op.name == MEASURE:
            return ("" if op.bit is None else f"{bits[op.bit]} = ") + f"M({operands[0]});"
        if op.name == RESET:
            return f"{operands[0]} = |0>;"
        if op.matrix is None:
            call = _CALLS[op.name]
        elif not (call := matrices.get(op.matrix.tobytes(), "")):
            call = matrices[op.matrix.tobytes()] = spelling.unused(f"Matrix{len(matrices)}")
            rows = ";\n".join("    " + ", ".join(map(_entry, row)) for row in op.matrix)
            header.extend([f"defgate {call} = [", rows, "];", ""])
        if op.controls:
            call = ("ctrl " if len(op.controls) == 1 else f"ctrl<{len(op.controls)}> ") + call
        return f"{call}({', '.join([*map(spelling.angle, op.angles), *operands])});"

    body = [f"bool {name} = false;" for name in bits.values()]
    for condition, run in groupby(with_last_measurements(circuit), lambda op: op.condition):
        lines = list(map(statement, run))
        if condition is not None:
            lines = [f"if ({as_expression(condition, bits.__getitem__)}) {{", *map(_indented, lines), "}"]
        body += lines
    if spelling.declared:
        header.append(f"param {', '.join(name + '[]' * is_array for name, is_array in spelling.declared)};")
    header += [f"qbit {register}[{circuit.n_qubits}];", ""]
    return "\n".join([*header, "procedure main() {", *map(_indented, body), "}", ""])


def _indented(line: str) -> str:
    return "    " + line


def _entry(value: complex) -> str:
    imaginary = f" {'-' if value.imag < 0 else '+'} {number(abs(value.imag))}j" if value.imag else ""
    return number(value.real) + imaginary

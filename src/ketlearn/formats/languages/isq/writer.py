"""Writing a circuit as isQ."""

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.operations import UNITARY
from ketlearn.formats.builder import Builder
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
    circuit = lower(circuit, names, controllable=names)
    spelling = Spelling(circuit, {*keywords(), *library(Builder()).names, "main", "length"})
    register, header, body = spelling.unused("q"), ["import std;", ""], []
    matrices: dict[bytes, str] = {}
    for op in circuit.operations:
        if op.matrix is None:
            call = _CALLS[op.name]
        elif not (call := matrices.get(op.matrix.tobytes(), "")):
            call = matrices[op.matrix.tobytes()] = spelling.unused(f"Matrix{len(matrices)}")
            rows = ";\n".join("    " + ", ".join(map(_entry, row)) for row in op.matrix)
            header += [f"defgate {call} = [", rows, "];", ""]
        if op.controls:
            call = ("ctrl " if len(op.controls) == 1 else f"ctrl<{len(op.controls)}> ") + call
        arguments = [*map(spelling.angle, op.angles), *(f"{register}[{q}]" for q in op.controls + op.qubits)]
        body.append(f"    {call}({', '.join(arguments)});")
    body += [f"    M({register}[{q}]);" for q in circuit.measured]
    if spelling.declared:
        header.append(f"param {', '.join(name + '[]' * is_array for name, is_array in spelling.declared)};")
    header += [f"qbit {register}[{circuit.n_qubits}];", ""]
    return "\n".join([*header, "procedure main() {", *body, "}", ""])


def _entry(value: complex) -> str:
    imaginary = f" {'-' if value.imag < 0 else '+'} {number(abs(value.imag))}j" if value.imag else ""
    return number(value.real) + imaginary

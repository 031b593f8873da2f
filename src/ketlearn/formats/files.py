"""Circuit files, told apart by their suffix."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.formats.parameters import InputNames
from ketlearn.formats.source import read_text

SUFFIXES = (".isq", ".qcis", ".qasm")


def _suffix(path: str | PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise KetlearnError(f"Cannot tell the format of {path}: its name must end in {', '.join(SUFFIXES)}.")
    return suffix


def read_circuit(
    path: str | PathLike[str],
    inputs: InputNames = None,
    int_args: Iterable[int] | None = None,
    double_args: Iterable[float] | None = None,
) -> Circuit:
    """Read an isQ (.isq), QCIS (.qcis) or OpenQASM (.qasm) file.

    The parameters named by `inputs` (by default `inputs` or `x`) are the features, and the others are
    weights in order of declaration. `int_args` and `double_args` are the arguments of an isQ `main`.
    """
    suffix, text = _suffix(path), read_text(path)
    if suffix == ".isq":
        from ketlearn.formats.isq import from_isq

        return from_isq(text, inputs, int_args, double_args, path=path)
    if any(arguments is not None and list(arguments) for arguments in (int_args, double_args)):
        raise KetlearnError(f"int_args and double_args are for isQ programs, not for {path}.")
    if suffix == ".qcis":
        from ketlearn.formats.qcis import from_qcis

        return from_qcis(text, inputs, path=path)
    from ketlearn.formats.qasm import from_qasm

    return from_qasm(text, inputs, path=path)


def program_text(circuit: Circuit, path: str | PathLike[str], version: int, native: bool) -> str:
    """What a file of this name holds for the circuit."""
    suffix = _suffix(path)
    if native and suffix != ".qcis":
        raise KetlearnError(f"Only QCIS has native gates, and {path} is not a .qcis file.")
    if suffix == ".qasm":
        return circuit.to_qasm(version)
    return circuit.to_qcis(native) if suffix == ".qcis" else circuit.to_isq()

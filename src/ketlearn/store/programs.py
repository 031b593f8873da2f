"""Writing a circuit as a program file."""

from os import PathLike

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.formats.files import program_text
from ketlearn.store.atomic import replacing


def write_circuit(
    circuit: Circuit, path: str | PathLike[str], version: int = 3, native: bool = False
) -> None:
    """Write a circuit in the format that the suffix names. `version` is for OpenQASM, `native` for QCIS.

    If the write fails, a file already at `path` is left as it was.
    """
    text = program_text(circuit, path, version, native)
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise KetlearnError(f"Cannot write {path}: {error.strerror}.") from error

"""Writing a circuit as a program file."""

from os import PathLike
from typing import Any

from ketlearn.circuit.circuit import Circuit
from ketlearn.errors import KetlearnError
from ketlearn.formats.files import writer_for
from ketlearn.store.atomic import replacing


def write_circuit(circuit: Circuit, path: str | PathLike[str], **options: Any) -> None:
    """Write a circuit in the language that the suffix names.

    `options` are that language's own: `version=2` for OpenQASM, or `native=True` for QCIS.
    If the write fails, a file already at `path` is left as it was.
    """
    text = writer_for(path, **options)(circuit)
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise KetlearnError(f"Cannot write {path}: {error.strerror}.") from error

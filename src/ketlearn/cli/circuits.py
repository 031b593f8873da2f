"""`ketlearn draw` and `ketlearn convert`."""

import shutil
import zipfile
from types import SimpleNamespace

from ketlearn.circuit.circuit import Circuit
from ketlearn.cli.arguments import check_outputs, picture_format
from ketlearn.cli.terminal import say
from ketlearn.errors import KetlearnError
from ketlearn.formats.drawing import to_figure, to_text
from ketlearn.formats.files import read_circuit, writer_for
from ketlearn.store.atomic import replacing
from ketlearn.store.programs import write_circuit
from ketlearn.study.text import counted


def given_circuit(arguments: SimpleNamespace) -> Circuit:
    """The circuit in a program, or in a model file with its trained weights."""
    if not zipfile.is_zipfile(arguments.circuit):
        return read_circuit(
            arguments.circuit, arguments.inputs or None, arguments.int_args, arguments.double_args
        )
    from ketlearn.store.files import load
    from ketlearn.study.search.inspection import trained_circuit

    circuit = trained_circuit(model := load(arguments.circuit))
    if circuit is None:
        raise KetlearnError(f"{arguments.circuit} holds no circuit.")
    if circuit is not model and circuit.n_inputs:
        say("The circuit's inputs are the features after the model's own encoding and scaling.", aside=True)
    return circuit


def draw(arguments: SimpleNamespace) -> None:
    output, most = arguments.output, arguments.max_gates or None
    check_outputs([output], [arguments.circuit])
    kind = output and picture_format(output, "txt")
    circuit = given_circuit(arguments)
    if output is None:
        say(*to_text(circuit, shutil.get_terminal_size((100, 24)).columns, most).split("\n"))
        return
    with replacing(output) as file:
        if kind == "txt":
            file.write((to_text(circuit, max_gates=most, spell=str) + "\n").encode())
        else:
            to_figure(circuit, max_gates=most).savefig(file, format=kind, dpi=150)
    say(f"Wrote {output}.")


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in text.split(",")]
    except ValueError as error:
        raise KetlearnError(f"Expected numbers between commas, not {text!r}.") from error


def convert(arguments: SimpleNamespace) -> None:
    check_outputs([arguments.output], [arguments.circuit])
    given = {"version": arguments.qasm_version, "native": arguments.native}
    options = {name: value for name, value in given.items() if value}
    writer_for(arguments.output, **options)  # refuses a wrong suffix or option before any reading
    circuit = given_circuit(arguments)
    if arguments.features or arguments.weights:
        circuit = circuit.bind(_numbers(arguments.features), _numbers(arguments.weights))
    if arguments.native and (circuit.n_inputs or circuit.n_weights):
        raise KetlearnError(
            f"Native QCIS has no parameters. Give numbers for the {counted(circuit.n_inputs, 'input')} "
            f"with --features, and for the {counted(circuit.n_weights, 'weight')} with --weights."
        )
    write_circuit(circuit, arguments.output, **options)
    say(f"Wrote {arguments.output}.")

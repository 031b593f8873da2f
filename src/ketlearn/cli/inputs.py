"""The table and the circuit that `fit` and `compare` are given."""

from collections.abc import Iterable
from types import SimpleNamespace

from ketlearn.circuit.circuit import Circuit
from ketlearn.cli.arguments import check_outputs
from ketlearn.cli.checkpoints import checkpoint_path
from ketlearn.cli.circuits import given_circuit
from ketlearn.cli.tables.dataset import Choices, Dataset, read_dataset
from ketlearn.cli.tables.options import reading_options
from ketlearn.cli.terminal import say
from ketlearn.errors import KetlearnError
from ketlearn.study.data.preparation import preparation
from ketlearn.study.search import catalogue
from ketlearn.study.text import counted, shortened


def read_inputs(arguments: SimpleNamespace, models: Iterable[str]) -> tuple[Dataset, Circuit | None]:
    """Check the paths, read the table and the circuit, and say how the table was read."""
    outputs = [getattr(arguments, "output", None), arguments.report, checkpoint_path(arguments)]
    check_outputs(outputs, [arguments.data, arguments.test, arguments.circuit])
    if arguments.resume and outputs[-1] is None:
        raise KetlearnError("--resume needs the output, --report or --checkpoint path of the first run.")
    if arguments.test and arguments.group:
        raise KetlearnError("--test and --group are two ways to split the rows; give one of them.")
    own_split = "--test" if arguments.test else "--group" if arguments.group else None
    if arguments.time is not None and (other := own_split or (arguments.no_time and "--no-time")):
        raise KetlearnError(f"--time and {other} are two ways to split the rows; give one of them.")
    time = not (own_split or arguments.no_time) if arguments.time is None else arguments.time
    circuit = given_circuit(arguments) if arguments.circuit else None
    if circuit is not None and not circuit.n_inputs:
        raise KetlearnError(
            f"{arguments.circuit} takes no features. Name the parameters that hold them with --inputs."
        )
    lists = (arguments.drop or (), arguments.keep or (), arguments.text or ())
    task = arguments.task and arguments.task.value
    by_position = circuit is not None or any(map(catalogue.takes_images, models))
    choices = Choices(arguments.target, task, arguments.group, *lists, by_position=by_position, time=time)
    data = read_dataset(arguments.data, reading_options(arguments), choices, arguments.test)
    if circuit is not None:
        data.notes.append(_how_the_circuit_is_fed(data, circuit, arguments.scale))
    say(*map(shortened, data.notes), "", aside=arguments.json)
    return data, circuit


def _how_the_circuit_is_fed(data: Dataset, circuit: Circuit, scale: bool) -> str:
    width = preparation().fit_transform(data.X).shape[1]
    if width < circuit.n_inputs or (width > circuit.n_inputs and not scale):
        raise KetlearnError(
            f"The table gives {counted(width, 'feature')} (one for each number and each category), "
            f"but the circuit has {counted(circuit.n_inputs, 'input')}."
        )
    how = "as they are" if not scale else "scaled to angles (--no-scale passes them as they are)"
    if width > circuit.n_inputs:
        how = f"reduced to {counted(circuit.n_inputs, 'principal component')} and scaled to angles"
    return f"The circuit gets the {counted(width, 'feature')} {how}."

"""What isQ's own modules, std and qft, provide."""

from functools import partial
from typing import Any

from ketlearn.formats import values
from ketlearn.formats.builder import Builder, require_distinct, table_gate, table_gates
from ketlearn.formats.languages.isq import registers
from ketlearn.formats.languages.isq.model import Module, Procedure
from ketlearn.formats.languages.qcis import QUARTER_TURNS
from ketlearn.formats.outcomes import combinations, number_of
from ketlearn.formats.scopes import Variable
from ketlearn.formats.source import Source
from ketlearn.formats.values import require_count

LIBRARY_MODULES = ("std", "qft")


def library(builder: Builder) -> Module:
    """The built-in names, adding to `builder`. A program's own names hide them."""

    def measure(arguments: list[Any]) -> Any:
        bits = builder.measure(values.as_qubits(*require_count("M", arguments, 1)))
        return number_of(bits) if isinstance(arguments[0], values.Array) else bits[0]

    def set_bits(arguments: list[Any]) -> None:
        register, number = require_count("set", arguments, 2)
        builder.spend(len(qubits := values.as_qubits(register)))
        for where, (value,) in combinations([number], builder.spend):
            with builder.when(where):
                builder.add(registers.flips(qubits, values.as_int(value)))

    def fourier(inverse: bool, arguments: list[Any]) -> None:
        require_distinct(qubits := values.as_qubits(*require_count("qft", arguments, 1)))
        builder.add(registers.fourier(qubits, inverse))

    names = {
        **values.PI,
        "true": True,
        "false": False,
        **table_gates("isq"),
        **{name: table_gate(*turn) for name, turn in QUARTER_TURNS.items()},
        **{name: Procedure(partial(values.call_function, name)) for name in values.FUNCTIONS},
        "M": Procedure(measure),
        "set": Procedure(set_bits),
        "qft": Procedure(partial(fourier, False), is_gate=True),
        "qft_inv": Procedure(partial(fourier, True), is_gate=True),
    }
    variables = {name: Variable(None, value, is_constant=True) for name, value in names.items()}
    return Module(Source(""), variables, is_library=True)

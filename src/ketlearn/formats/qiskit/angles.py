"""Qiskit's parameter expressions as angles, and back."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qiskit.circuit import Parameter, ParameterExpression

from ketlearn.circuit.checks import real_number
from ketlearn.circuit.expressions import Angle, Expression, apply, fold, limited_to
from ketlearn.errors import KetlearnError
from ketlearn.formats.spelling import ARITHMETIC

# Each of our operators that Qiskit has: how to apply it to Qiskit's expressions, and its name by opcode.
_FUNCTIONS = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "sign")
_WRITTEN = ARITHMETIC | {name: operator.methodcaller(name) for name in _FUNCTIONS}
_NAMES = {name[:3].upper(): name for name in ("add", "subtract", "multiply", "divide", "power", "absolute")}
_NAMES |= {name.replace("arc", "a").upper(): name for name in _FUNCTIONS}
_BINARY = ("ADD", "SUB", "MUL", "DIV", "POW", "RSUB", "RDIV", "RPOW")


def write_angles(angles: Sequence[Angle], parameter: Callable[[Expression], Parameter]) -> list[Any]:
    angles = limited_to(angles, _WRITTEN, "Qiskit")
    return fold(angles, parameter, lambda name, *operands: _WRITTEN[name](*operands))


def read_angle(value: Any, symbols: Mapping[Parameter, Angle]) -> Angle:
    """Replay the steps that built an expression. Its one public form, `sympify()`, passes names to `eval`."""
    if isinstance(value, Parameter):
        return symbols[value]
    if not isinstance(value, ParameterExpression):
        return real_number(value.real if isinstance(value, complex) and not value.imag else value, "An angle")
    if not value.parameters:
        return read_angle(value.numeric(), symbols)
    stack: list[Angle] = []
    for step in value._qpy_replay:
        stack += [read_angle(operand, symbols) for operand in (step.lhs, step.rhs) if operand is not None]
        opcode = str(step.op).removeprefix("OpCode.")
        if opcode in _BINARY:
            right, left = stack.pop(), stack.pop()
            operands = (right, left) if opcode.startswith("R") else (left, right)
            stack.append(_combined(_NAMES[opcode.removeprefix("R")], *operands))
        elif opcode in _NAMES:
            stack.append(apply(_NAMES[opcode], stack.pop()))
        elif opcode != "CONJ":  # angles are real
            raise KetlearnError(f"The angle {value} uses {opcode}, which ketlearn's angles do not have.")
    result = stack.pop()
    return result if isinstance(result, Expression) else real_number(result, f"The angle {value}")


def _combined(name: str, left: Angle, right: Angle) -> Angle:
    """Qiskit keeps a parameter that has cancelled as a product with 0."""
    if name == "multiply" and any(isinstance(factor, float) and not factor for factor in (left, right)):
        return 0.0
    return apply(name, left, right)

"""Which of a Qiskit circuit's parameters are inputs and which are weights, and in what order."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from qiskit.circuit import Parameter, ParameterExpression, ParameterVector, QuantumCircuit

from ketlearn.errors import KetlearnError
from ketlearn.formats.parameters import DEFAULT_INPUTS

METADATA_KEY = "ketlearn"  # where to_qiskit() records the order and the shapes, which Qiskit cannot hold
_INDEXED = re.compile(r"(.+)\[([0-9]{1,9})\]")


class Group(NamedTuple):
    """Parameters that become one block. `length` is None for a scalar."""

    name: str
    length: int | None
    members: dict[int, Parameter]


def arrange(qc: QuantumCircuit, inputs: Any, weights: Any) -> tuple[list[Group], list[Group]]:
    """The groups of inputs and of weights. Together they hold each of the circuit's parameters once."""
    parameters = list(qc.parameters)
    known = _by_name(parameters)
    recorded = (qc.metadata or {}).get(METADATA_KEY, {})
    listed = None if weights is None else _chosen(weights, known, "weights")
    if inputs is None:
        claimed = set(_members(listed or []))
        usual = [known[name] for name in recorded.get("inputs", DEFAULT_INPUTS) if name in known]
        features = [group for group in usual if claimed.isdisjoint(group.members.values())]
    else:
        features = _chosen(inputs, known, "inputs")
    taken = set(_members(features))
    rest = [parameter for parameter in parameters if parameter not in taken]
    if listed is None:
        listed = [known[name] for name in recorded.get("weights", ()) if name in known]
        if set(_members(listed)) != set(rest):
            listed = _in_agreed_order(qc, rest)

    every = _members(features + listed)
    if len(set(every)) < len(every):
        twice = next(a for a, b in pairwise(sorted(p.name for p in every)) if a == b)
        raise KetlearnError(f"The parameter {twice} is listed twice among inputs and weights.")
    if missing := set(parameters).difference(every):
        raise KetlearnError(f"weights leaves out {_listing(p for p in parameters if p in missing)}.")
    return features, listed


def _members(groups: Iterable[Group]) -> list[Parameter]:
    return [parameter for group in groups for parameter in group.members.values()]


def _scalar(parameter: Parameter) -> Group:
    return Group(parameter.name, None, {0: parameter})


def _listing(parameters: Iterable[Any]) -> str:
    names = [str(parameter) for parameter in parameters]
    return ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")


def _by_name(parameters: list[Parameter]) -> dict[str, Group]:
    """Each parameter under its name, and each array (a vector, or names such as x[2]) under its own."""
    arrays: dict[str, dict[int, Parameter]] = {}
    for parameter in parameters:
        if match := _INDEXED.fullmatch(parameter.name):
            arrays.setdefault(match[1], {})[int(match[2])] = parameter
    known = {
        name: Group(name, max(max(found) + 1, len(getattr(found[max(found)], "vector", ()))), found)
        for name, found in arrays.items()
    }
    return known | {parameter.name: _scalar(parameter) for parameter in parameters}


def _chosen(wanted: Any, known: dict[str, Group], role: str) -> list[Group]:
    if isinstance(wanted, ParameterVector):
        return [Group(wanted.name, len(wanted), dict(enumerate(wanted)))]
    if isinstance(wanted, Parameter):
        return [_scalar(wanted)]
    if isinstance(wanted, Iterable) and not isinstance(wanted, str):
        return _merged([group for item in wanted for group in _chosen(item, known, role)])
    if not isinstance(wanted, str) or wanted not in known:
        raise KetlearnError(
            f"{role}: the circuit has no parameter {wanted!r}; it has {_listing(known) or 'none'}."
        )
    return [known[wanted]]


def _merged(groups: list[Group]) -> list[Group]:
    """Scalars named w[0], w[1], ... in that order become the array w, unless w has other elements too."""
    places: dict[str, list[tuple[int, int]]] = {}
    for position, group in enumerate(groups):
        if match := _INDEXED.fullmatch(group.name):
            places.setdefault(match[1], []).append((position, int(match[2])))
    merged: list[Group | None] = list(groups)
    for name, found in places.items():
        start, count = found[0][0], len(found)
        if found == [(start + k, k) for k in range(count)] and all(group.name != name for group in groups):
            array = Group(name, count, dict(enumerate(_members(groups[start : start + count]))))
            merged[start : start + count] = [array, *[None] * (count - 1)]
    return [group for group in merged if group]


def _in_agreed_order(qc: QuantumCircuit, weights: list[Parameter]) -> list[Group]:
    """The order of `qc.parameters`, which sorts by name, if first use or a single vector confirms it."""
    vectors = {getattr(getattr(parameter, "vector", None), "name", None) for parameter in weights}
    if len(vectors) > 1 or None in vectors:
        angles = [*(value for instruction in qc.data for value in instruction.params), qc.global_phase]
        first_use: dict[Parameter, int] = {}
        for position, angle in enumerate(angles):
            if isinstance(angle, (ParameterExpression, QuantumCircuit)):
                for parameter in angle.parameters:
                    first_use.setdefault(parameter, position)
        used = sorted(weights, key=lambda parameter: first_use.get(parameter, len(angles)))
        if any(a is not b for a, b in zip(used, weights, strict=True)):
            raise KetlearnError(
                f"The order of the weights is ambiguous: qc.parameters gives {_listing(weights)}, but first "
                f"use gives {_listing(used)}. Pass weights=[...] in the order you mean."
            )
    return _merged([_scalar(parameter) for parameter in weights])

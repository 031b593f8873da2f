"""Observables as plain data, for model files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ketlearn import schema
from ketlearn.circuit import checks
from ketlearn.circuit.complex import Complex
from ketlearn.circuit.conditions import FIRST_BIT, MOST_BITS
from ketlearn.circuit.dense import Dense, checked_matrix
from ketlearn.circuit.expressions import (
    INPUT,
    OPERATORS,
    WEIGHT,
    Angle,
    dependence,
    flatten,
    symbol,
    unflatten,
)
from ketlearn.circuit.observables import Fidelity, Observable
from ketlearn.circuit.steps import mask_of, members
from ketlearn.circuit.terms import Term

FACTORS = {"X": (1, 0, 0, 0), "Y": (1, 1, 0, 0), "Z": (0, 1, 0, 0), "0": (0, 0, 1, 0), "1": (0, 0, 1, 1)}


def spelled(term: Term) -> list[Any]:
    """A term as it is stored: its coefficient, a letter of FACTORS for each qubit, and those qubits."""
    letters, qubits = {bits: letter for letter, bits in FACTORS.items()}, members(term.support)
    word = "".join(letters[tuple(mask >> q & 1 for mask in term[1:])] for q in qubits)  # type: ignore[index]
    return [term.coefficient, word, qubits]


def _from_spelling(coefficient: Angle, word: str, qubits: list[int]) -> Term:
    factors = list(zip(checks.qubit_tuple(qubits, "a readout", FIRST_BIT + MOST_BITS), word, strict=True))
    return Term(coefficient, *(mask_of(q for q, letter in factors if FACTORS[letter][k]) for k in range(4)))


def _parts(observable: Observable) -> dict[str, Any]:
    """In place of an expression stands a list of one item: its position among the nodes of `angles`."""
    observable.check_hermitian()
    nodes, positions = flatten(observable.expressions)
    places = dict(zip(map(id, observable.expressions), positions, strict=True))

    def stored(angle: Angle) -> Any:
        return [places[id(angle)]] if dependence(angle) else angle

    terms = [[stored(share), *rest] for share, *rest in map(spelled, observable.strings)]
    dense = [
        [
            stored(block.coefficient),
            [*map(stored, block.angles)] or block.entries,
            [*block.qubits],
            block.whole,
        ]
        for block in observable.blocks
    ]
    return {"terms": terms} | {name: items for name, items in (("dense", dense), ("angles", nodes)) if items}


def _built(strings: Sequence[Any], dense: Sequence[Any] = (), angles: Sequence[Any] = ()) -> Observable:
    """Its symbols have no owner, so they stand for those of any circuit, by position."""
    nodes = unflatten(angles, symbol)

    def angle(stored: Any) -> Angle:
        return nodes[stored[0]] if isinstance(stored, list | tuple) else float(stored)

    blocks = []
    for share, entries, listed, whole in dense:
        qubits = checks.qubit_tuple(listed, "a readout")
        if isinstance(entries, list):
            pairs = zip(map(angle, entries[::2]), map(angle, entries[1::2]), strict=True)
            entries = np.array([Complex(*pair) for pair in pairs]).reshape(2 ** len(qubits), -1)
        if isinstance(entries, np.ndarray) and entries.ndim == 2:
            entries = checked_matrix(entries, len(qubits))
        else:
            entries = Fidelity(entries, qubits).blocks[0].entries
        blocks.append(Dense(angle(share), entries, qubits, bool(whole)))
    return Observable(tuple(_from_spelling(angle(share), *rest) for share, *rest in strings), tuple(blocks))


_PLACE, _LIST = schema.whole(0, checks.MOST_DECLARED), schema.instance(list)
_ANGLE = schema.REAL | schema.row(_PLACE)
_UNARY, _BINARY = ([name for name, each in OPERATORS.items() if each.ufunc.nin == n] for n in (1, 2))
_NODE = (
    schema.row(schema.words("number"), schema.REAL)
    | schema.row(schema.words(INPUT, WEIGHT, *_UNARY), _PLACE)
    | schema.row(schema.words(*_BINARY), _PLACE, _PLACE)
)
_ENTRIES = schema.each(_ANGLE) | schema.ANYTHING.that("not a list", lambda it: not isinstance(it, list))
schema.declare(
    Observable,
    settings={
        "terms": schema.each(schema.row(_ANGLE, schema.TEXT, _LIST)).at("strings"),
        "dense": schema.each(schema.row(_ANGLE, _ENTRIES, _LIST, schema.FLAG)),
        "angles": schema.each(_NODE),
    },
    left_out=("blocks", "skew", "owners"),
    parts=_parts,
    build=_built,
)

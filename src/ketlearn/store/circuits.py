"""Circuits as plain data. They are rebuilt gate by gate, so a file gets the checks that a user does."""

from functools import cache
from typing import Any

import numpy as np

from ketlearn.circuit import checks
from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.expressions import INPUT, OPERATORS, WEIGHT, flatten, symbol, unflatten
from ketlearn.circuit.operations import AMPLITUDES, PAULI_ROT, angles_of
from ketlearn.schema import LARGEST, NONE, TEXT, each, expect, fields, instance, real, row, whole

BLOCKS = each(
    row(TEXT, each(whole(0, checks.MOST_SYMBOLS)).that("64 at most", lambda shape: len(shape) <= 64))
)
ITEMS, NUMBER = instance(list), real(-LARGEST, LARGEST)
CIRCUIT = fields(
    qubits=whole(1),
    inputs=BLOCKS,
    weights=BLOCKS,
    measured=ITEMS,
    angles=each(ITEMS),
    gates=each(row(TEXT, ITEMS, ITEMS, ITEMS, TEXT, NONE | instance(np.ndarray))),
)


def circuit_to_data(circuit: Circuit) -> dict[str, Any]:
    nodes, positions = flatten(angles_of(circuit.operations))
    supply = iter(positions)
    return {
        "qubits": circuit.n_qubits,
        "inputs": [[block.name, list(block.shape)] for block in circuit.input_blocks],
        "weights": [[block.name, list(block.shape)] for block in circuit.weight_blocks],
        "measured": list(circuit.measured),
        "angles": nodes,
        "gates": [
            [
                op.name,
                [next(supply) for _ in op.angles],
                list(op.qubits),
                list(op.controls),
                op.word,
                op.matrix,
            ]
            for op in circuit.operations
        ],
    }


def circuit_from_data(data: dict[str, Any]) -> Circuit:
    # Only the symbols in use are made: a few bytes can declare millions.
    circuit = Circuit(data["qubits"])
    circuit.input_blocks, circuit.n_inputs = _blocks(data["inputs"])
    circuit.weight_blocks, circuit.n_weights = _blocks(data["weights"])
    counts = {INPUT: circuit.n_inputs, WEIGHT: circuit.n_weights}
    for place, (op, *arguments) in enumerate(data["angles"]):
        if op == "number":
            fits = len(arguments) == 1 and NUMBER.admits(arguments[0], {})
        else:
            arity, end = (1, counts[op]) if op in counts else (OPERATORS[op].ufunc.nin, place)
            fits = len(arguments) == arity and _are_below(arguments, end)
        expect(fits, f"angle {place} has wrong arguments")
    angles = unflatten(data["angles"], cache(lambda kind, index: symbol(kind, index, circuit._owner)))
    # Each gate is checked on an empty twin, where `amplitudes` has no earlier gates to search.
    empty, busy = circuit.copy(), set[int]()
    for name, positions, qubits, controls, word, matrix in data["gates"]:
        expect(_are_below(positions, len(angles)), f"a gate's angle is not among the {len(angles)}")
        expect(name == PAULI_ROT or not word, f"only {PAULI_ROT} has a Pauli word")
        empty.add(name, [angles[k] for k in positions], qubits, controls, word=word, matrix=matrix)
        expect(name != AMPLITUDES or busy.isdisjoint(qubits), "amplitudes must come first on their qubits")
        circuit.operations.append(empty.operations.pop())
        busy.update(qubits, controls)
    circuit.measured = list(checks.qubit_tuple(data["measured"], "measured", circuit.n_qubits))
    return circuit


def _blocks(data: list[Any]) -> tuple[list[Block], int]:
    blocks = [Block(name, tuple(shape)) for name, shape in data]
    count = sum(block.size for block in blocks)
    expect(
        count <= checks.MOST_SYMBOLS, f"a circuit may have {checks.MOST_SYMBOLS:,} symbols of a kind at most"
    )
    return blocks, count


def _are_below(positions: list[Any], end: int) -> bool:
    return all(type(k) is int and 0 <= k < end for k in positions)

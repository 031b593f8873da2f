"""Circuits as plain data. They are rebuilt gate by gate, so a file gets the checks that a user does."""

from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from ketlearn.circuit import checks
from ketlearn.circuit.circuit import Block, Circuit
from ketlearn.circuit.conditions import FIRST_BIT, MOST_BITS, MOST_CASES, Condition
from ketlearn.circuit.expressions import INPUT, OPERATORS, WEIGHT, flatten, symbol, unflatten
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, EVOLVE, MEASURE, PAULI_ROT, UNITARY, angles_of
from ketlearn.schema import LARGEST, NONE, TEXT, each, expect, fields, instance, real, row, whole

BLOCKS = each(
    row(TEXT, each(whole(0, checks.MOST_SYMBOLS)).that("64 at most", lambda shape: len(shape) <= 64))
)
ITEMS, NUMBER = instance(list), real(-LARGEST, LARGEST)
CASES = each(each(row(whole(0, MOST_BITS - 1), whole(0, 1)))).that(
    f"{MOST_CASES} at most", lambda cases: len(cases) <= MOST_CASES
)
CIRCUIT = fields(
    qubits=whole(1),
    inputs=BLOCKS,
    weights=BLOCKS,
    measured=ITEMS,
    angles=each(ITEMS),
    gates=each(row(TEXT, ITEMS, ITEMS, ITEMS, TEXT, NONE | instance(np.ndarray))),
    conditions=each(row(whole(0), CASES)).if_present,
)


def circuit_to_data(circuit: Circuit) -> dict[str, Any]:
    nodes, positions = flatten(angles_of(circuit.operations))
    supply = iter(positions)
    conditions = [
        [place, [[[wire - FIRST_BIT, value] for wire, value in case] for case in op.condition.cases]]
        for place, op in enumerate(circuit.operations)
        if op.condition is not None
    ]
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
    } | ({"conditions": conditions} if conditions else {})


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
    conditions = dict(data.get("conditions", ()))
    for place, (name, positions, qubits, controls, word, matrix) in enumerate(data["gates"]):
        expect(_are_below(positions, len(angles)), f"a gate's angle is not among the {len(angles)}")
        has_word = name in (PAULI_ROT, MEASURE, CHANNEL) or (name == EVOLVE and matrix is None)
        expect(has_word or not word, f"gate {place} cannot have a Pauli word")
        expect(name in (UNITARY, EVOLVE, CHANNEL) or matrix is None, f"gate {place} cannot have a matrix")
        with empty.when(_condition(conditions.pop(place))) if place in conditions else nullcontext():
            empty.add(name, [angles[k] for k in positions], qubits, controls, word=word, matrix=matrix)
        expect(name != AMPLITUDES or busy.isdisjoint(qubits), "amplitudes must come first on their qubits")
        circuit.operations.append(empty.operations.pop())
        busy.update(qubits, controls)
    expect(not conditions, "a condition belongs to no gate")
    circuit.n_bits = empty.n_bits
    circuit.measured = list(checks.qubit_tuple(data["measured"], "measured", FIRST_BIT + circuit.n_bits))
    checks.qubit_tuple([wire for wire in circuit.measured if wire < FIRST_BIT], "measured", circuit.n_qubits)
    return circuit


def _condition(cases: list[Any]) -> Condition:
    expect(all(len(dict(case)) == len(case) for case in cases), "a condition names a bit twice in one case")
    return Condition(
        tuple(tuple((FIRST_BIT + int(bit), int(value)) for bit, value in case) for case in cases)
    )


def _blocks(data: list[Any]) -> tuple[list[Block], int]:
    blocks, count = [Block(name, tuple(shape)) for name, shape in data], 0
    for block in blocks:
        is_matrix = len(block.shape) > 1 and block.shape[0] == block.shape[1]
        most, count = checks.MOST_DECLARED if is_matrix else checks.MOST_SYMBOLS, count + block.size
        expect(count <= most, f"a circuit may have {most:,} symbols of a kind at most")
    return blocks, count


def _are_below(positions: list[Any], end: int) -> bool:
    return all(type(k) is int and 0 <= k < end for k in positions)

"""Circuits as plain data. They are rebuilt gate by gate, so a file gets the checks that a user does."""

from typing import Any

import numpy as np

from ketlearn.circuit import checks
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.expressions import INPUT, WEIGHT, flatten, unflatten
from ketlearn.circuit.operations import angles_of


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
    circuit = Circuit(data["qubits"])
    symbols = {
        kind: [s for name, shape in blocks for s in np.ravel(declare(*shape, name=str(name)))]
        for kind, declare, blocks in [
            (INPUT, circuit.inputs, data["inputs"]),
            (WEIGHT, circuit.weights, data["weights"]),
        ]
    }
    angles = unflatten(data["angles"], lambda kind, index: symbols[kind][index])
    for name, positions, qubits, controls, word, matrix in data["gates"]:
        circuit.add(name, [angles[k] for k in positions], qubits, controls, word=word, matrix=matrix)
    circuit.measured = list(checks.qubit_tuple(data["measured"], "measured", circuit.n_qubits))
    return circuit

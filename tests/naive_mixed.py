"""The slow twin for measurements, resets and channels: a dense density matrix for each record of bits."""

from functools import reduce
from itertools import product

import numpy as np
from naive import PAULI, act, matrix_of, value

import ketlearn as kl

FIRST_BIT = 10_000
ON = np.diag([1.0, 0]), np.diag([0, 1.0])
DOWN = np.array([[0, 1.0], [0, 0]])


def strings(width):
    return [reduce(np.kron, map(PAULI.get, word)) for word in product("IXYZ", repeat=width)]


def sandwiches(op, x, w):
    """(share, A, B) for each term share * A rho B^H."""
    if op.name == "reset":
        return [(1, k, k) for k in (ON[0], DOWN)]
    if op.name != "channel":
        return [(1, matrix := matrix_of(op, x, w), matrix)]
    basis = strings(len(op.qubits))
    side = len(basis[0])
    if op.matrix is not None:
        images = [sum(op.matrix[i, j] * p for i, p in enumerate(basis)) for j in range(len(basis))]
        choi = sum(np.kron(image, p.T) for image, p in zip(images, basis, strict=True)) / side
        shares, vectors = np.linalg.eigh(choi)
        return [
            (s, v.reshape(side, side), v.reshape(side, side)) for s, v in zip(shares, vectors.T, strict=True)
        ]
    p = value(op.angles[0], x, w)
    if op.word == "depolarizing":
        return [(1 - p, basis[0], basis[0])] + [(p / len(basis), each, each) for each in basis]
    if op.word.endswith("flip"):
        flip = PAULI["X" if op.word == "bit_flip" else "Z"]
        return [(1 - p, basis[0], basis[0]), (p, flip, flip)]
    stay, jump = np.diag([1, np.sqrt(1 - p)]), DOWN if op.word == "amplitude_damping" else ON[1]
    return [(1, stay, stay), (p, jump, jump)]


def sandwich(left, right, qubits, rho):
    return act(right.conj(), [q + rho.ndim // 2 for q in qubits], act(left, list(qubits), rho))


def holds(condition, bits):
    cases = (all(bits[wire - FIRST_BIT] == v for wire, v in case) for case in condition.cases)
    return sum(cases) % 2


def records(circuit, x=(), w=(), misread=(0.0, 0.0)):
    """Each record's unnormalised state. A measurement reads 1 for 0, and 0 for 1, with the chances `misread`."""
    start = np.zeros((2,) * 2 * circuit.n_qubits, complex)
    start.flat[0] = 1
    states = {(): start}
    for op in circuit.operations:
        terms, after = None if op.name == "measure" else sandwiches(op, x, np.ravel(w)), {}
        for bits, rho in states.items():
            if op.condition is not None and not holds(op.condition, bits):
                after[bits + (0,) * (terms is None)] = rho
            elif terms is not None:
                after[bits] = sum(s * sandwich(a, b, op.controls + op.qubits, rho) for s, a, b in terms)
            else:
                zero, one = (sandwich(each, each, op.qubits, rho) for each in ON)
                read = (1 - misread[0]) * zero + misread[1] * one, misread[0] * zero + (1 - misread[1]) * one
                after |= {(*bits, k): read[k] for k in ([int(op.word)] if op.word else [0, 1])}
        states = after
    return states


def expectation(term, bits, rho):
    n, sign = rho.ndim // 2, 1
    for wire in [*range(n), *range(FIRST_BIT, FIRST_BIT + len(bits))]:
        letter = "IXZY"[(term.x >> wire & 1) + 2 * (term.z >> wire & 1)]
        matrix = ON[term.ones >> wire & 1] if term.projected >> wire & 1 else PAULI[letter]
        if wire < n:
            rho = act(matrix, [wire], rho)
        else:
            sign *= matrix.diagonal()[bits[wire - FIRST_BIT]]
    return sign * np.trace(rho.reshape(2**n, -1)).real


def read(circuit, readout, x=(), w=(), misread=(0.0, 0.0)):
    """One row's output, for `Probs`, an observable or a list of them."""
    states = records(circuit, x, w, misread)
    if isinstance(readout, kl.Probs):
        wires = (circuit.measured or range(circuit.n_qubits)) if readout.qubits is None else readout.qubits
        wires = [wire if wire < FIRST_BIT else circuit.bits[wire - FIRST_BIT] for wire in wires]
        readout = [kl.Projector(bits, wires) for bits in product((0, 1), repeat=len(wires))]
    columns = readout if isinstance(readout, (list, tuple)) else [readout]
    kept = sum(np.trace(rho.reshape(2**circuit.n_qubits, -1)).real for rho in states.values())
    values = [
        sum(
            value(term.coefficient, x, np.ravel(w)) * expectation(term, *state)
            for term in column.terms
            for state in states.items()
        )
        for column in columns
    ]
    return (np.array(values) if columns is readout else values[0]) / kept


def run(circuit, readout, X, w=(), misread=(0.0, 0.0)):
    return np.array([read(circuit, readout, x, w, misread) for x in X])

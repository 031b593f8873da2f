"""The slow twin of the engine: textbook matrices, one row at a time. It shares no arithmetic with ketlearn."""

from functools import reduce

import numpy as np
from scipy.linalg import expm

import ketlearn as kl

PAULI = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}


def rotation(word, t):
    axis = reduce(np.kron, (PAULI[letter] for letter in word), np.eye(1))
    return np.cos(t / 2) * np.eye(len(axis)) - 1j * np.sin(t / 2) * axis


def control(matrix, count=1):
    whole = np.eye(len(matrix) << count, dtype=complex)
    whole[-len(matrix) :, -len(matrix) :] = matrix
    return whole


def phase(t):
    return np.diag([1, np.exp(1j * t)])


def u3(t, f, g):
    c, s = np.cos(t / 2), np.sin(t / 2)
    return np.array([[c, -np.exp(1j * g) * s], [np.exp(1j * f) * s, np.exp(1j * (f + g)) * c]])


def excitation(t, low, high, side):
    matrix = np.eye(side, dtype=complex)
    matrix[np.ix_([low, high], [low, high])] = rotation("Y", t)
    return matrix


SWAP = np.eye(4)[[0, 2, 1, 3]]
ISWAP = np.array([[1, 0, 0, 0], [0, 0, 1j, 0], [0, 1j, 0, 0], [0, 0, 0, 1]])
SX = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2
MATRICES = {
    "h": lambda: np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "x": lambda: PAULI["X"],
    "y": lambda: PAULI["Y"],
    "z": lambda: PAULI["Z"],
    "s": lambda: phase(np.pi / 2),
    "sdg": lambda: phase(-np.pi / 2),
    "t": lambda: phase(np.pi / 4),
    "tdg": lambda: phase(-np.pi / 4),
    "sx": lambda: SX,
    "sxdg": lambda: SX.conj(),
    "rx": lambda t: rotation("X", t),
    "ry": lambda t: rotation("Y", t),
    "rz": lambda t: rotation("Z", t),
    "phase": phase,
    "rot": lambda a, b, c: rotation("Z", c) @ rotation("Y", b) @ rotation("Z", a),
    "u3": u3,
    "swap": lambda: SWAP,
    "iswap": lambda: ISWAP,
    "iswapdg": lambda: ISWAP.conj(),
    "rxx": lambda t: rotation("XX", t),
    "ryy": lambda t: rotation("YY", t),
    "rzz": lambda t: rotation("ZZ", t),
    "givens": lambda t: excitation(t, 0b01, 0b10, 4),
    "double_excitation": lambda t: excitation(t, 0b0011, 0b1100, 16),
    "gphase": lambda t: np.exp(1j * t) * np.eye(1),
    "cswap": lambda: control(SWAP),
    "cnot": lambda: control(PAULI["X"]),
    "cy": lambda: control(PAULI["Y"]),
    "cz": lambda: control(PAULI["Z"]),
    "crx": lambda t: control(rotation("X", t)),
    "cry": lambda t: control(rotation("Y", t)),
    "crz": lambda t: control(rotation("Z", t)),
    "cphase": lambda t: control(phase(t)),
    "toffoli": lambda: control(PAULI["X"], 2),
}


def value(angle, x, w):
    if isinstance(angle, float):
        return angle
    if not angle.operands:
        return (x if angle.op == "input" else w)[angle.index]
    return getattr(np, angle.op)(*(value(operand, x, w) for operand in angle.operands))


def act(matrix, qubits, tensor):
    moved = np.moveaxis(tensor, qubits, range(len(qubits)))
    turned = (matrix @ moved.reshape(len(matrix), -1)).reshape(moved.shape)
    return np.moveaxis(turned, range(len(qubits)), qubits)


def matrix_of(op, x=(), w=()):
    """The matrix of an operation on its controls, then its qubits."""
    angles = [value(angle, x, w) for angle in op.entries()]
    side = 2 ** len(op.qubits)
    if op.name == "amplitudes":
        matrix = np.zeros((2 ** len(op.qubits),) * 2, complex)
        matrix[: len(angles), 0] = np.array(angles) / np.linalg.norm(angles)
    elif op.name == "pauli_rot":
        matrix = rotation(op.word, *angles)
    elif op.name == "unitary":
        matrix = np.reshape(angles, (side, side, 2)) @ [1, 1j] if op.matrix is None else op.matrix
    elif op.name == "trained_unitary":
        reals = np.reshape(angles, (side, side))
        matrix = expm(-0.5j * (reals + reals.T) + 0.5 * (reals - reals.T))
    elif op.name == "diagonal":
        matrix = np.diag(np.exp(1j * np.array(angles)))
    elif op.name == "evolve":
        strings = (reduce(np.kron, map(PAULI.get, word)) for word in op.word.split())
        energy = sum(c * p for c, p in zip(angles[1:], strings, strict=True)) if op.word else op.matrix
        matrix = expm(-1j * angles[0] * energy)
    else:
        matrix = MATRICES[op.name](*angles)
    return control(matrix, len(op.controls)) if op.controls else matrix


def evolve(circuit, tensor, x, w):
    for op in circuit.operations:
        tensor = act(matrix_of(op, x, np.ravel(w)), op.controls + op.qubits, tensor)
    return tensor


def state(circuit, x=(), w=()):
    start = np.zeros((2,) * circuit.n_qubits, complex)
    start.flat[0] = 1
    return evolve(circuit, start, x, w).ravel()


def unitary(circuit, x=(), w=()):
    side = 2**circuit.n_qubits
    start = np.eye(side, dtype=complex).reshape((2,) * circuit.n_qubits + (side,))
    return evolve(circuit, start, x, w).reshape(side, side)


def expectation(observable, tensor):
    total = 0.0
    for term in observable.terms:
        image = tensor
        for q in range(tensor.ndim):
            if term.projected >> q & 1:
                image = act(np.diag([0, 1] if term.ones >> q & 1 else [1, 0]), [q], image)
            elif (term.x | term.z) >> q & 1:
                image = act(PAULI["IXZY"[(term.x >> q & 1) + 2 * (term.z >> q & 1)]], [q], image)
        total += term.coefficient * np.vdot(tensor, image).real
    return total


def read(circuit, readout, x=(), w=()):
    """One row's output."""
    tensor = state(circuit, x, w).reshape((2,) * circuit.n_qubits)
    if isinstance(readout, kl.State):
        return tensor.ravel()
    if isinstance(readout, kl.Probs):
        qubits = (circuit.measured or range(tensor.ndim)) if readout.qubits is None else readout.qubits
        moved = np.moveaxis(abs(tensor) ** 2, list(qubits), range(len(qubits)))
        return moved.reshape(2 ** len(qubits), -1).sum(1)
    if isinstance(readout, (list, tuple)):
        return np.array([expectation(observable, tensor) for observable in readout])
    return expectation(readout, tensor)


def run(circuit, readout, X, w=()):
    return np.array([read(circuit, readout, x, w) for x in X])


def slope(function, point, direction, step=2e-3):
    """The derivative along a direction, by a sixth-order central difference."""
    weights = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}
    moved = (w * (function(point + k * step * direction) - function(point - k * step * direction))
             for k, w in weights.items())  # fmt: skip
    return sum(moved) / step

"""Circuits on registers read as numbers, element 0 the low bit, and oracles."""

from collections.abc import Iterator, Sequence
from math import ldexp, pi
from typing import Any

import numpy as np

from ketlearn.circuit.operations import AMPLITUDES, Operation
from ketlearn.circuit.synthesis import multiplexed
from ketlearn.errors import KetlearnError, LimitError
from ketlearn.formats.builder import Builder, require_distinct
from ketlearn.formats.languages.isq.model import Ket, is_quantum
from ketlearn.formats.lowering import turn_operation
from ketlearn.formats.modifiers import controlled
from ketlearn.formats.values import Array, as_angle, as_int, as_qubits, mismatch

MOST_TABLE_BITS = 16  # of an oracle's input, and of a prepared superposition


def bits_of(number: int, count: int) -> list[int]:
    return [number >> k & 1 for k in range(count)]


def flips(qubits: Sequence[int], number: int) -> list[Operation]:
    return [Operation("x", (), (q,)) for k, q in enumerate(qubits) if number >> k & 1]


def fourier(qubits: Sequence[int], inverse: bool) -> Iterator[Operation]:
    # The transform's matrix is symmetric, so its inverse is its conjugate.
    half_turn = -pi if inverse else pi
    for high in reversed(range(len(qubits))):
        yield Operation("h", (), (qubits[high],))
        for low in reversed(range(high)):
            yield Operation("cphase", (ldexp(half_turn, low - high),), (qubits[low], qubits[high]))
    for k in range(len(qubits) // 2):
        yield Operation("swap", (), (qubits[k], qubits[-1 - k]))


def addition(qubits: Sequence[int], addend: Any, subtract: bool) -> Iterator[Operation]:
    """Add a register or an integer, modulo 2^n: each of its bits steps the qubits from that place up."""
    places: list[tuple[int, tuple[int, ...]]]
    if is_quantum(addend):
        require_distinct([*qubits, *as_qubits(addend)])
        places = [(k, (q,)) for k, q in enumerate(as_qubits(addend))]
    else:
        places = [(k, ()) for k, bit in enumerate(bits_of(as_int(addend), len(qubits))) if bit]
    for low, controls in places:
        targets = range(low, len(qubits))
        for k in targets if subtract else reversed(targets):
            yield Operation("x", (), (qubits[k],), (*controls, *qubits[low:k]))


def prepare(builder: Builder, qubits: Sequence[int], state: Any) -> None:
    """Start untouched qubits in a state given as amplitudes or as a sum of kets."""
    if not isinstance(state, (Array, Ket)) or is_quantum(state):
        raise mismatch("amplitudes or a state such as |0>", state)
    given = state.amplitudes if isinstance(state, Ket) else dict(enumerate(state.items()))
    if max(given, default=0).bit_length() > len(qubits):
        raise KetlearnError(f"{len(qubits)} qubit(s) have no state |{max(given)}>.")
    given = {k: v for k, v in given.items() if not isinstance(v, (int, float, complex)) or v}
    if not given:
        raise KetlearnError("The amplitudes of a state cannot all be zero.")
    builder.reset(qubits)
    highest = max(given)
    if len(given) == 1 and isinstance(given[highest], (int, float, complex)):
        phase = float(np.angle(complex(given[highest])))
        builder.add(flips(qubits, highest) + ([Operation("gphase", (phase,), ())] if phase else []))
        return
    width = max(highest.bit_length(), 1)
    if width > MOST_TABLE_BITS:
        raise LimitError(f"A prepared superposition may span {MOST_TABLE_BITS} qubits at most.")
    builder.spend(2**width)
    high_first = qubits[:width][::-1]
    listed = [given.get(k, 0.0) for k in range(2**width)]
    sizes = tuple(abs(v) if isinstance(v, complex) else as_angle(v) for v in listed)
    builder.add([Operation(AMPLITUDES, sizes, tuple(high_first))])
    phases = np.array([np.angle(v) if isinstance(v, complex) else 0.0 for v in listed])
    builder.add(turn_operation(step) for step in multiplexed(0, 0, -2 * phases, high_first))


def oracle(table: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]) -> Iterator[Operation]:
    """XOR `table[x]` into `outputs` where `inputs` read x. Both list their low bit first."""
    for place, target in enumerate(outputs):
        truth = np.array([value >> place & 1 for value in table], bool)
        # The same function as an XOR of ANDs, which is far shorter for sums and parities.
        terms = truth.copy()
        for k in range(len(inputs)):
            halves = terms.reshape(-1, 2, 2**k)
            halves[:, 1] ^= halves[:, 0]
        if terms.sum() <= truth.sum():
            for term in np.flatnonzero(terms).tolist():
                yield Operation("x", (), (target,), tuple(q for k, q in enumerate(inputs) if term >> k & 1))
        else:
            for x in np.flatnonzero(truth).tolist():
                yield from controlled([Operation("x", (), (target,))], inputs, bits_of(x, len(inputs)))

"""A request as tables: a product state, then turns and channels with no Clifford gate left between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import xor
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import ON_INPUTS, Angle, dependence
from ketlearn.circuit.observables import Observable, Projector
from ketlearn.circuit.operations import AMPLITUDES, CHANNEL, Operation
from ketlearn.circuit.readouts import Probs, State
from ketlearn.circuit.steps import members
from ketlearn.errors import LimitError
from ketlearn.simulate.density.dynamic import rewired
from ketlearn.simulate.density.noisy import Placed, Wave, causes, qubits_of, read_qubits
from ketlearn.simulate.density.reading import misreading
from ketlearn.simulate.density.waves import Waves
from ketlearn.simulate.paulis.cliffords import Cliffords, masks_of
from ketlearn.simulate.paulis.start import Chain, Plain, Start
from ketlearn.simulate.paulis.tables import MOST_AXES, Tables
from ketlearn.simulate.request import Request
from ketlearn.simulate.statevector.compile.frame import Pauli

MOST_READ_TOGETHER = 6  # qubits; each of their probabilities is a sum of all their strings
QUBITS_PER_WORD = 32
KINDS = [0, 2, 1, 3]  # the letter of each kind on one qubit: Z anticommutes with the first axis, X


class _Step(NamedTuple):
    axes: Sequence[Pauli]
    angle: Angle | None = None
    table: int = 0
    moves: int = 1  # the axes by which it may multiply a string


class Column(NamedTuple):
    axes: np.ndarray
    coefficients: np.ndarray


class Program:
    """Only the qubits and steps in the readout's light cone are kept.

    Once no later step can change a qubit's letter, a step of its own ends the strings that must then read 0. The
    tables of those steps come last, four kinds for each qubit.
    """

    def __init__(self, request: Request) -> None:
        events, observables = _question(request)
        self._scales: list[float] = []
        self._links: list[list[tuple[int, int, float]]] = []
        self._channels: dict[bytes, tuple[int, int]] = {}
        self._axes: dict[Pauli, int] = {}
        frame, chains = Cliffords(), defaultdict[int, Chain](Chain)
        steps = list(self._renamed(events, frame, chains))
        self.columns: list[Column] = []
        for observable in observables:
            shares = defaultdict[int, float](float)
            for term in (string for each in observable.terms for string in each.paulis()):
                shares[self._axis(frame.image(term.x, term.z))] += term.coefficient
            self.columns.append(Column(np.array([*shares], int), np.array([*shares.values()], float)))
        steps, last_moves = _cone(steps, list(self._axes))
        qubits = sorted(last_moves)
        self.words = max(-(-len(qubits) // QUBITS_PER_WORD), 1)
        self.start = Start([chains[q] for q in qubits])
        angles = [step.angle for step in steps if step.angle is not None]
        depends = np.array([dependence(angle) for angle in angles], int)
        self.waves, self.varies = Waves([Wave(angle) for angle in angles]), depends != 0
        self.reuploads = bool((depends & ON_INPUTS).any())
        self.reach = _reach(steps, qubits)
        self.tables = self._tables(self._with_endings(steps, last_moves), qubits)

    def _axis(self, pauli: Pauli) -> int:
        return self._axes.setdefault(pauli, len(self._axes))

    def _renamed(
        self, events: Sequence[Plain], frame: Cliffords, chains: dict[int, Chain]
    ) -> Iterator[_Step]:
        joined: set[int] = set()
        for event in events:
            qubits = qubits_of(event)
            if len(qubits) == 1 and qubits[0] not in joined:
                chains[qubits[0]].add(event, qubits[0])
                continue
            joined.update(qubits)
            if isinstance(event, Placed):
                axes = [images[q] for q in qubits for images in (frame.of_x, frame.of_z)]
                yield _Step(axes, None, *self._channel(event))
            else:
                yield from (_Step([axis], angle) for axis, angle in frame.turns(event))

    def _channel(self, channel: Placed) -> tuple[int, int]:
        """Its table, and the axes that its links use."""
        if (key := channel.transfer.tobytes()) in self._channels:
            return self._channels[key]
        if 2 * (width := len(channel.qubits)) > MOST_AXES:
            raise LimitError(f"It covers channels on {MOST_AXES // 2} qubits at most.")
        table, moves, size = len(self._scales), 0, 4**width
        self._scales += [0.0] * size
        self._links += [[] for _ in range(size)]
        for source, target in np.argwhere(channel.transfer).tolist():
            a, b = (masks_of(index, range(width)) for index in (source, target))
            kind, share = table + _interleaved(a[1], a[0]), float(channel.transfer[source, target])
            if source == target:
                self._scales[kind] = share
            else:
                x, z, power = Pauli(*b, (b[0] & b[1]).bit_count()).times(Pauli(*a, (a[0] & a[1]).bit_count()))
                self._links[kind].append((_interleaved(x, z), power, share))
                moves |= _interleaved(x, z)
        return self._channels.setdefault(key, (table, moves))

    def _with_endings(self, steps: Sequence[_Step], last_moves: dict[int, int]) -> list[_Step]:
        groups = [[], *([step] for step in steps)]
        for q, possible in zip(sorted(last_moves), self.start.possible, strict=True):
            groups[last_moves[q]].append(_Step([Pauli(1 << q, 0), Pauli(0, 1 << q)], None, len(self._scales)))
            self._scales += possible[KINDS].tolist()
            self._links += [[]] * 4
        return [step for group in groups for step in group]

    def _tables(self, steps: Sequence[_Step], qubits: Sequence[int]) -> Tables:
        rows, step_axes, waves = [], list[int](), 0
        for step in steps:
            rows.append((-1 if step.angle is None else waves, step.table, len(step_axes), len(step.axes)))
            step_axes += map(self._axis, step.axes)
            waves += step.angle is not None
        # The hash of a product is the exclusive or of its factors' hashes.
        bits = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, (len(qubits), 2)).tolist()
        hashes = [each for x, z in bits for each in (0, x, z, x ^ z)]
        place, axes, letters = {q: k for k, q in enumerate(qubits)}, [], list[int]()
        for x, z, power in self._axes:
            own = [4 * place[q] + (x >> q & 1) + 2 * (z >> q & 1) for q in members(x | z) if q in place]
            hashed = reduce(xor, (hashes[letter] for letter in own), 0)
            axes.append((len(letters), len(letters) + len(own), power - (x & z).bit_count(), hashed))
            letters += own
        links = [link for each in self._links for link in each]
        return Tables(
            np.array(rows, np.int64).reshape(-1, 4),
            np.array(step_axes, np.int64),
            np.array(axes, np.int64).reshape(-1, 4),
            np.array(letters, np.int64),
            np.cumsum([0, *map(len, self._links)], dtype=np.int64),
            np.array([link[:2] for link in links], np.int64).reshape(-1, 2),
            np.array([*(sign * link[2] for link in links for sign in (1, -1)), *self._scales], float),
            2 * len(links),
        )


def _question(request: Request) -> tuple[list[Plain], Sequence[Observable]]:
    """The gates and channels that can reach the readout, with readout error as the last of them."""
    noisy, readout = request.noisy, request.readout
    assert not isinstance(readout, State)
    if isinstance(readout, Probs) and len(readout.qubits or ()) > MOST_READ_TOGETHER:
        raise LimitError(f"It gives the probabilities of {MOST_READ_TOGETHER} qubits at most.")
    if request.circuit.is_dynamic or request.channels is not None:
        noisy, readout = rewired(noisy, readout) if request.circuit.is_dynamic else (noisy, readout)
        misreads = [Placed((q,), misreading(*chances)) for q, chances in noisy.misreads.items()]
        read = read_qubits(readout)
        events = causes(noisy.events(), read) + causes(misreads, read)
    else:
        events = [*request.body.starts, *request.body.steps]
    plain: list[Plain] = []
    for event in events:
        if isinstance(event, Operation) and event.name == AMPLITUDES:
            raise LimitError("It cannot start from amplitudes().")
        if isinstance(event, Operation) and event.name == CHANNEL:
            if event.matrix is None or event.controls:
                raise LimitError("It does not cover a channel whose strength varies, or one within when().")
            event = Placed(event.qubits, event.matrix)
        assert isinstance(event, Plain)
        plain.append(event)
    if isinstance(readout, Probs):
        qubits = readout.qubits or ()
        return plain, [Projector(bits, qubits) for bits in np.ndindex((2,) * len(qubits))]
    return plain, readout


def _cone(steps: Sequence[_Step], read: Sequence[Pauli]) -> tuple[list[_Step], dict[int, int]]:
    """The steps that a string may feel, last first; and for each qubit, after how many its letter is final."""
    x = z = 0
    for pauli in read:
        x, z = x | pauli.x, z | pauli.z
    kept, last_moves = [], dict.fromkeys(members(x | z), 0)
    for step in reversed(steps):
        if any(axis.x & z or axis.z & x for axis in step.axes):
            kept.append(step)
            for axis in map(step.axes.__getitem__, members(step.moves)):
                x, z = x | axis.x, z | axis.z
                last_moves |= dict.fromkeys(members(axis.x | axis.z), len(kept))
    return kept, last_moves


def _reach(steps: Sequence[_Step], qubits: Sequence[int]) -> np.ndarray:
    """For each qubit, how many letters a turn that changes its own can clear at once. A Z counts for less."""
    reach = dict.fromkeys(qubits, 1.0)
    for x, z, _ in {step.axes[0] for step in steps if step.angle is not None}:
        if (count := max(x.bit_count(), z.bit_count() / 4)) > 1:
            reach |= {q: max(reach[q], count) for q in members(x | z)}
    return np.array([*reach.values()])


def _interleaved(even: int, odd: int) -> int:
    return sum(1 << 2 * k for k in members(even)) + sum(2 << 2 * k for k in members(odd))

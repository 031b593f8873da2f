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
from ketlearn.simulate.density.waves import Waves
from ketlearn.simulate.noisy import Placed, Wave, causes, misreading, qubits_of, read_qubits
from ketlearn.simulate.paulis import tables as t
from ketlearn.simulate.paulis.cliffords import Cliffords, masks_of
from ketlearn.simulate.paulis.order import qubit_by_qubit
from ketlearn.simulate.paulis.start import History, Plain, Start
from ketlearn.simulate.request import Request
from ketlearn.simulate.statevector.compile.frame import Pauli
from ketlearn.simulate.structure import union

MOST_READ_TOGETHER = 6  # qubits; each of their probabilities is a sum of all their strings
QUBITS_PER_WORD = 32
PLANNING_CYCLES_PER_LETTER = 1000
KINDS = [0, 2, 1, 3]  # the letter of each kind on one qubit: Z anticommutes with the first axis, X


class _Step(NamedTuple):
    axes: Sequence[Pauli]
    angle: Angle | None = None
    table: int = 0
    moves: int = 1  # the axes by which it may multiply a string


class _Link(NamedTuple):
    move: int
    power: int
    reads: int = -1
    share: float = 1.0


class Column(NamedTuple):
    axes: np.ndarray
    coefficients: np.ndarray


class Program:
    """Only the qubits and steps in the readout's light cone are kept.

    Once no later step can feel a qubit's letter, it has a step of its own, whose table comes last. In `shared`,
    that step ends the strings that must then read 0, and the rest can serve any first state. In `folded`, it puts the
    letter's value in its place: strings then merge, so there are far fewer, but each row has its own coefficients.
    """

    def __init__(self, request: Request, most_cycles: float = np.inf) -> None:
        events, observables = _question(request)
        self._scales: list[float] = []
        self._links: list[list[_Link]] = []
        self._channels: dict[bytes, tuple[int, int]] = {}
        self._axes: dict[Pauli, int] = {}
        frame, histories = Cliffords(), defaultdict[int, History](History)
        steps = list(self._renamed(qubit_by_qubit(events), frame, histories))
        letters = sum((axis.x | axis.z).bit_count() for step in steps for axis in step.axes)
        if PLANNING_CYCLES_PER_LETTER * letters > most_cycles:
            raise LimitError("Its Clifford gates spread the other gates over too many qubits.")
        self.columns: list[Column] = []
        for observable in observables:
            shares = defaultdict[int, float](float)
            for term in (string for each in observable.terms for string in each.paulis()):
                shares[self._axis(frame.image(term.x, term.z))] += term.coefficient
            self.columns.append(Column(np.array([*shares], int), np.array([*shares.values()], float)))
        steps, last_felt = _cone(steps, list(self._axes))
        qubits = sorted(last_felt)
        self.words = max(-(-len(qubits) // QUBITS_PER_WORD), 1)
        self.start = Start([histories[q] for q in qubits])
        angles = [step.angle for step in steps if step.angle is not None]
        depends = np.array([dependence(angle) for angle in angles], int)
        self.waves, self.varies = Waves([Wave(angle) for angle in angles]), depends != 0
        self.reuploads = bool((depends & ON_INPUTS).any())
        self.reach = _reach(steps, qubits)
        self.n_steps = len(steps := self._with_endings(steps, last_felt))
        self.shared, self.folded = self._tables(steps, qubits)

    def _axis(self, pauli: Pauli) -> int:
        return self._axes.setdefault(pauli, len(self._axes))

    def _renamed(
        self, events: Sequence[Plain], frame: Cliffords, histories: dict[int, History]
    ) -> Iterator[_Step]:
        joined: set[int] = set()
        for event in events:
            qubits = qubits_of(event)
            if len(qubits) == 1 and qubits[0] not in joined:
                histories[qubits[0]].add(event, qubits[0])
                continue
            joined.update(qubits)
            if isinstance(event, Placed):
                axes = [Pauli(*images[q]) for q in qubits for images in (frame.of_x, frame.of_z)]
                yield _Step(axes, None, *self._channel(event))
            else:
                yield from (_Step([axis], angle) for axis, angle in frame.turns(event))

    def _channel(self, channel: Placed) -> tuple[int, int]:
        """Its table, and the axes that its links use."""
        if (key := channel.transfer.tobytes()) in self._channels:
            return self._channels[key]
        if 2 * (width := len(channel.qubits)) > t.MOST_AXES:
            raise LimitError(f"It covers channels on {t.MOST_AXES // 2} qubits at most.")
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
                self._links[kind].append(_Link(_interleaved(x, z), power, share=share))
                moves |= _interleaved(x, z)
        return self._channels.setdefault(key, (table, moves))

    def _with_endings(self, steps: Sequence[_Step], last_felt: dict[int, int]) -> list[_Step]:
        groups = [[], *([step] for step in steps)]
        for k, q in enumerate(sorted(last_felt)):
            table = len(self._scales) + 4 * k
            groups[last_felt[q]].append(_Step([Pauli(1 << q, 0), Pauli(0, 1 << q)], None, table))
        return [step for group in groups for step in group]

    def _tables(self, steps: Sequence[_Step], qubits: Sequence[int]) -> tuple[t.Tables, t.Tables]:
        rows, step_axes, waves = [], list[int](), 0
        for step in steps:
            wave = (
                waves if step.angle is not None else t.CHANNEL if step.table < len(self._scales) else t.FOLD
            )
            rows.append((wave, step.table, len(step_axes), len(step.axes)))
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
        common = (
            np.array(rows, np.int64).reshape(-1, 4),
            np.array(step_axes, np.int64),
            np.array(axes, np.int64).reshape(-1, 4),
            np.array(letters, np.int64),
        )
        possible = self.start.possible
        folds = [  # a letter times itself is 1, and Y is i X Z
            [_Link(letter, letter == 3, 4 * k + letter)] * bool(letter and own[letter])
            for k, own in enumerate(possible)
            for letter in KINDS
        ]
        return (
            t.Tables(*common, *self._with_last([[]] * len(folds), possible[:, KINDS].ravel().tolist())),
            t.Tables(*common, *self._with_last(folds, [1, 0, 0, 0] * len(possible))),
        )

    def _with_last(
        self, links: list[list[_Link]], scales: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """The channels' tables, followed by these for the qubits' last steps."""
        flat = [link for each in self._links + links for link in each]
        return (
            np.cumsum([0, *map(len, self._links + links)], dtype=np.int64),
            np.array([link[:3] for link in flat], np.int64).reshape(-1, 3),
            np.array(
                [*(sign * link.share for link in flat for sign in (1, -1)), *self._scales, *scales], float
            ),
            2 * len(flat),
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
    """The steps that a string may feel, last first; and for each qubit, after how many no other can feel it."""
    x = z = 0
    for pauli in read:
        x, z = x | pauli.x, z | pauli.z
    kept, last_felt = [], dict.fromkeys(members(x | z), 0)
    for step in reversed(steps):
        if any(axis.x & z or axis.z & x for axis in step.axes):
            kept.append(step)
            for axis in map(step.axes.__getitem__, members(step.moves)):
                x, z = x | axis.x, z | axis.z
            felt = union(axis.x | axis.z for axis in step.axes) & (x | z)
            last_felt |= dict.fromkeys(members(felt), len(kept))
    return kept, last_felt


def _reach(steps: Sequence[_Step], qubits: Sequence[int]) -> np.ndarray:
    """For each qubit, how many letters a turn that changes its own can clear at once. A Z counts for less."""
    reach = dict.fromkeys(qubits, 1.0)
    for x, z, _ in {step.axes[0] for step in steps if step.angle is not None}:
        if (count := max(x.bit_count(), z.bit_count() / 4)) > 1:
            reach |= {q: max(reach[q], count) for q in members(x | z)}
    return np.array([*reach.values()])


def _interleaved(even: int, odd: int) -> int:
    return sum(1 << 2 * k for k in members(even)) + sum(2 << 2 * k for k in members(odd))

"""One program from the rotations of some circuits, and what is read from each."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ketlearn.circuit.expressions import Angle, Expression
from ketlearn.runtime.lanes import lane_count
from ketlearn.simulate.statevector.compile import rotations as ordering
from ketlearn.simulate.statevector.compile.gf2 import Span, add_walk, parities, reduced_basis
from ketlearn.simulate.statevector.compile.program import (
    AMPLITUDES,
    EXPECTATIONS,
    PROBABILITIES,
    Branch,
    Entry,
    Export,
    Instruction,
    Member,
    Program,
    Stage,
    table,
)
from ketlearn.simulate.statevector.compile.readers import Amplitudes, Expectations, Parities, Reader
from ketlearn.simulate.statevector.compile.rotations import Axis, Rotations
from ketlearn.simulate.statevector.compile.schedule import Geometry
from ketlearn.simulate.statevector.compile.tables import Part, tables_for
from ketlearn.simulate.statevector.compile.tape import record
from ketlearn.simulate.statevector.compile.tiers import words

MOST_CACHED_PHASES = 2**21

_READOUTS = {Expectations: EXPECTATIONS, Parities: PROBABILITIES, Amplitudes: AMPLITUDES}
_ROWS = [table(row, []).dtype for row in (Instruction, Member, Branch, Stage)]


class Assembled(NamedTuple):
    """A program, with the sizes that its working memory needs."""

    program: Program
    n_sums: int
    n_cached_phases: int


def assemble(rotations: Rotations, reader: Reader, layout: Geometry, dtype: Any) -> Assembled:
    return assemble_together([(rotations, reader)], layout, dtype)


def assemble_together(
    circuits: Sequence[tuple[Rotations, Reader]], layout: Geometry, dtype: Any
) -> Assembled:
    """One program for one circuit, or for several that read expectations, whose columns it joins."""
    angles, signs, parts = list[Angle](), list[int](), list[int]()
    strings, terms = list[tuple[int, int]](), list[tuple[int, int, float]]()
    n_rotations, n_columns, n_vectors = sum(own.count for own, _ in circuits), 0, 0
    for rotations, reader in circuits:
        first, first_string = len(angles), len(strings)
        own_angles, own_signs = rotations.turns()
        angles += own_angles
        signs += own_signs
        if isinstance(reader, Expectations):
            terms += _numbered(measured_terms(rotations, reader, n_columns), strings)
        start_bits = max(rotations.start_bits - layout.lane_bits, 0)
        ranges = first, len(angles), n_rotations + first_string, n_rotations + len(strings)
        parts += Part(start_bits, rotations.keep_phase, *ranges, n_vectors)
        n_columns += reader.columns
        n_vectors += 2 << max(rotations.bits - layout.lane_bits, 0)
    columns = *columns_of(rotations, reader), rotations.start_bits, rotations.is_real
    exports, walks = _exports(*columns, layout.lane_bits, lane_count(dtype))
    *tables, walks, placed, n_cached_phases = tables_for(
        np.concatenate([*(own.flips for own, _ in circuits), words([flip for flip, _ in strings])]),
        np.concatenate([*(own.selects for own, _ in circuits), words([select for _, select in strings])]),
        np.concatenate([own.left_in_runs() for own, _ in circuits]),
        [angle.depends if isinstance(angle, Expression) else 0 for angle in angles],
        parts,
        walks,
        *layout,
        ordering.WINDOW,
        MOST_CACHED_PHASES,
    )
    operations, members, branches, stages = map(np.ndarray.view, tables, _ROWS)
    entries = [(column, string + len(placed) * (string >= 0), factor) for column, string, factor in terms]
    program = Program(
        operations,
        members,
        branches,
        stages,
        walks,
        *record([angles[k] for k in placed], [signs[k] / 2 for k in placed]),
        table(Entry, entries),
        exports,
        _signs(dtype),
        np.empty(0, dtype),
        n_vectors,
        _READOUTS[type(reader)],
        layout.lane_bits > 0,
    )
    return Assembled(program, len(placed) + len(strings), n_cached_phases)


def measured_terms(
    rotations: Rotations, reader: Expectations, first_column: int = 0
) -> list[tuple[int, Axis, float]]:
    """The column, axis and signed coefficient of each Pauli string that need not read 0."""
    return [
        (column, axis, term.coefficient * axis.sign)
        for column, observable in enumerate(reader.observables, first_column)
        for whole in observable.terms
        for term in (whole.paulis() if whole.projected else [whole])
        if term.coefficient and (axis := rotations.measured(term.x, term.z))
    ]


def _numbered(
    terms: list[tuple[int, Axis, float]], strings: list[tuple[int, int]]
) -> list[tuple[int, int, float]]:
    """Add each distinct flip and select to `strings`. Returns the terms as in `Entry`."""
    numbers: dict[tuple[int, int], dict[int, int]] = {}  # by what a pass shares, and then by select
    for _, (flip, select, _), _ in terms:
        numbers.setdefault((flip, select & 1), {})[select] = -1  # which the identity keeps
    for (flip, _), group in numbers.items():
        for select in group:
            if flip | select:
                group[select] = len(strings)
                strings.append((flip, select))
    return [
        (column, numbers[flip, select & 1][select], factor) for column, (flip, select, _), factor in terms
    ]


def columns_of(rotations: Rotations, reader: Reader) -> tuple[tuple[int, ...], int]:
    """The change of output column that each bit of the real index makes, and the column of index 0."""
    if isinstance(reader, Expectations):
        return (0,) * (rotations.bits + 1), 0
    strings, offset = ([1 << q for q in reader.qubits], 0) if isinstance(reader, Amplitudes) else reader[::2]
    axes = [axis for z in reversed(strings) if (axis := rotations.measured(0, z))]
    selects = [axis.select for axis in axes]
    first = sum((axis.sign < 0) << k for k, axis in enumerate(axes))
    columns = [first ^ offset, *(parities(1 << j, selects) for j in range(rotations.bits + 1))]
    # Past the kept columns only zero matters, so those bits become coordinates, which fit in a word.
    kept, span = (reader.columns - 1).bit_length(), Span()
    first, *changes = (span.add(column >> kept) << kept | column & (1 << kept) - 1 for column in columns)
    return tuple(changes), first


@cache
def _signs(dtype: Any) -> np.ndarray:
    lanes = np.arange(lane_count(dtype))
    odd = np.bitwise_count(lanes[:, None, None] & lanes) + np.arange(2)[:, None]
    return (1 - 2 * (odd % 2)).astype(dtype).ravel()


@lru_cache(maxsize=256)
def _exports(
    columns: tuple[int, ...], first: int, start_bits: int, is_real: bool, lane_bits: int, lanes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the readout and of the start, and their walks."""
    walks: list[int] = []
    ends = (columns, first), ((int(is_real), *(1 << j + is_real for j in range(start_bits))), 0)
    return table(Export, [_export(walks, *end, lane_bits, lanes) for end in ends]), words(walks)


def _export(walks: list[int], columns: Sequence[int], first: int, lane_bits: int, lanes: int) -> Export:
    """Walk the state so that columns rise: the outer array is then written in order."""
    twin, inner, outer = columns[0], columns[1 : 1 + lane_bits], columns[1 + lane_bits :]
    bits = len(outer)
    both = reduced_basis(Span(column << bits | 1 << j for j, column in enumerate(outer)).echelon)
    addresses = add_walk(walks, [(mask & (1 << bits) - 1) << 1 for mask in both], 0)
    steps, lane_columns = add_walk(walks, [mask >> bits for mask in both], 0), [first]
    for column in inner:
        lane_columns += [column ^ other for other in lane_columns]
    walks += lane_columns * (lanes // len(lane_columns))
    return Export(bits, sum(not mask >> bits for mask in both), addresses, steps, len(walks) - lanes, twin)

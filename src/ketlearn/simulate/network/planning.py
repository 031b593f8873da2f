"""From a circuit and its observables to one ordered network for each distinct term."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ketlearn.circuit.expressions import Angle, dependence
from ketlearn.circuit.observables import Observable
from ketlearn.circuit.steps import Flip, Step, Turn, support
from ketlearn.circuit.terms import Term
from ketlearn.errors import LimitError
from ketlearn.runtime.lanes import VECTOR_BYTES
from ketlearn.runtime.memory import require
from ketlearn.simulate.network.order import cheap_tree
from ketlearn.simulate.network.program import Program, Tables
from ketlearn.simulate.network.tensors import network
from ketlearn.simulate.statevector.compile.frame import Frame, quarters_in
from ketlearn.simulate.statevector.cpu.simulation import MOST_REUSED_BYTES
from ketlearn.simulate.structure import Body, axes, light_cones, union

CYCLES_PER_WORK, CYCLES_PER_CONTRACTION = 3, 150
MOST_WORK = 2**28  # of one network; Ctrl-C is seen only between them
MOST_STEPS, MOST_STEPS_EACH = 50_000, 5000  # in the light cones of all terms, and of one
LEEWAY = 3  # the first terms may take so many times their share of the cycles


class Network(NamedTuple):
    tables: Tables
    rank: int  # of its largest tensor
    cycles: float  # for a vector of rows, forwards


class Planned(NamedTuple):
    angles: list[Angle]
    networks: list[Network]
    shares: np.ndarray  # of each network's value in each column
    constants: np.ndarray


def planned(steps: Sequence[Step], observables: Sequence[Observable], most_cycles: float) -> Planned:
    """Raises `LimitError` as soon as it seems that a vector of rows would take over `most_cycles`."""
    steps, angles = _numbered(steps)
    steps, shares = _without_last_cliffords(steps, observables)
    constants = shares.pop(Term(1.0), np.zeros(len(observables)))
    cones = [cone.steps for cone in light_cones(Body([], steps), [axes([term]) for term in shares])]
    if sum(map(len, cones)) > MOST_STEPS or any(len(cone) > MOST_STEPS_EACH for cone in cones):
        raise LimitError(f"A term may see {MOST_STEPS_EACH:,} steps at most, and all terms {MOST_STEPS:,}.")
    networks, spent = list[Network](), 0.0
    for done, (term, cone) in enumerate(zip(shares, cones, strict=True), 1):
        networks.append(_ordered(cone, term, most_cycles * min(LEEWAY * done / len(cones), 1) - spent))
        spent += networks[-1].cycles
    return Planned(angles, networks, np.array([*shares.values()]).reshape(-1, len(observables)), constants)


def _numbered(steps: Sequence[Step]) -> tuple[list[Step], list[Angle]]:
    """The steps with a whole number in place of each angle that varies, and those angles."""
    numbered, angles = list(steps), list[Angle]()
    for k, step in enumerate(steps):
        if isinstance(step, Turn):
            numbered[k] = step._replace(angle=len(angles) if dependence(step.angle) else float(step.angle))
            angles += [step.angle] if dependence(step.angle) else []
    return numbered, angles


def _without_last_cliffords(
    steps: Sequence[Step], observables: Sequence[Observable]
) -> tuple[list[Step], dict[Term, np.ndarray]]:
    """The other steps, and each term as it is read after them, with its share of each column."""
    busy, kept, last = union(term.projected for each in observables for term in each.terms), [], []
    for step in reversed(steps):
        if support(step) & busy or not (isinstance(step, Flip) or quarters_in(step.angle) is not None):
            busy |= support(step)
            kept.append(step)
        else:
            last.append(step)
    frame, shares = Frame(keep_phase=False, every_quarter=True), dict[Term, np.ndarray]()
    frame.absorb(last[::-1])
    for column, observable in enumerate(observables):
        for term in observable.terms:
            x, z, power = frame.image(term.x, term.z)
            own = shares.setdefault(term._replace(coefficient=1.0, x=x, z=z), np.zeros(len(observables)))
            own[column] += float(term.coefficient) * (1 - (power - (x & z).bit_count() & 2))
    return kept[::-1], shares


def _ordered(steps: Sequence[Step], term: Term, most_cycles: float) -> Network:
    program = Program()
    tensors = dict(enumerate(network(program, steps, term)))
    tree = cheap_tree(
        [each.indices for each in tensors.values()], min(most_cycles / CYCLES_PER_WORK, MOST_WORK)
    )
    for node in tree.in_order():
        a, b = map(tensors.pop, tree.pairs[node])
        tensors[node] = program.contract(a, b, tree.indices[node])
    tables = program.tables()
    require(size := VECTOR_BYTES * tables.size, "The tensors of one network")
    cycles = CYCLES_PER_WORK * tree.work() + CYCLES_PER_CONTRACTION * len(tables.contractions)
    return Network(tables, max(map(int.bit_count, tree.indices)), cycles + size * (size > MOST_REUSED_BYTES))

"""The matrices and phases of dense operations, and the chain rule back from them to the symbols."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from ketlearn.circuit import matrices
from ketlearn.circuit.arguments import SlopeError
from ketlearn.circuit.channels import family_parts, strongest
from ketlearn.circuit.expressions import ON_INPUTS, ON_WEIGHTS, Angle, Expression, dependence
from ketlearn.circuit.formulas import ChainRule, Formulas
from ketlearn.circuit.operations import Operation
from ketlearn.circuit.paulis import string_entries, strings
from ketlearn.errors import KetlearnError, NotFiniteError
from ketlearn.simulate.segments.call import Array, Call, Link, Source, Spread, run
from ketlearn.simulate.statevector.starts import Register
from ketlearn.simulate.structure import union


class Constant(Source):
    def __init__(self, find: Callable[[], Array]) -> None:
        self.find = find

    @cached_property
    def value(self) -> Array:
        return self.find()[None]

    def make(self, call: Call) -> tuple[Array, Spread]:
        return self.value, lambda _: None

    def cost(self, rows: int) -> float:
        return 0


class Run(Source):
    """Symbols in a row."""

    def __init__(self, first: Expression, last: Expression) -> None:
        self.place, self.depends = slice(first.index, last.index + 1), first.depends
        self.size = last.index + 1 - first.index

    def make(self, call: Call) -> tuple[Array, Spread]:
        def spread(cotangent: Array) -> None:
            np.atleast_2d(call.by_inputs if self.depends == ON_INPUTS else call.by_weights)[
                :, self.place
            ] += cotangent

        symbols = call.inputs.real if self.depends == ON_INPUTS else np.atleast_2d(call.weights)
        return symbols[:, self.place], spread


class Values(Source):
    """Any angles."""

    def __init__(self, angles: Sequence[Angle]) -> None:
        self.angles, self.depends = angles, union(map(dependence, angles))
        self.size, self.row_cycles = len(angles), 20.0 * len(angles)

    @cached_property
    def _formulas(self) -> Formulas:
        return Formulas(self.angles)

    @cached_property
    def _rules(self) -> dict[int, ChainRule]:
        return {kind: ChainRule(self.angles, kind) for kind in (ON_INPUTS, ON_WEIGHTS) if kind & self.depends}

    def make(self, call: Call) -> tuple[Array, Spread]:
        per_row = self.depends & ON_INPUTS or (self.depends and call.weights.ndim == 2)
        inputs, weights = call.inputs.real[: None if per_row else 1], call.weights
        if not np.isfinite(values := self._formulas(inputs, weights)).all():
            raise NotFiniteError("An angle is NaN or infinite.")

        def spread(cotangent: Array) -> None:
            for kind, rule in self._rules.items():
                if kind & call.wrt:
                    total = call.by_inputs if kind == ON_INPUTS else call.by_weights
                    rule.add_to(total, rule.slopes(inputs, weights) * cotangent[:, rule.owners])

        return values, spread


class Derived(Source):
    """A function of one other source. `derive` gives its value and its pullback."""

    def __init__(self, inner: Source, size: int, row_cycles: float = 0.0) -> None:
        self.inner, self.sources, self.depends = inner, [inner], inner.depends
        self.size, self.row_cycles = size, row_cycles + 10 * size

    @abstractmethod
    def derive(self, values: Array) -> tuple[Array, Callable[[Array], Array]]: ...

    def make(self, call: Call) -> tuple[Array, Spread]:
        result, pull = self.derive(call.value(self.inner))
        return result, lambda cotangent: call.add(self.inner, pull(cotangent))


def _entries(op: Operation) -> Source:
    return Values(op.angles) if op.run is None else Run(*op.run)


class Entries(Derived):
    def __init__(self, op: Operation) -> None:
        self.side = 1 << len(op.qubits)
        super().__init__(_entries(op), 2 * self.side**2)

    def derive(self, values: Array) -> tuple[Array, Callable[[Array], Array]]:
        stack = np.ascontiguousarray(values).view(complex).reshape(-1, self.side, self.side)
        if matrices.unitarity_error(stack).max() > matrices.MOST_DRIFT:
            raise KetlearnError("A matrix is not unitary.")
        return stack, lambda by: np.ascontiguousarray(by).reshape(len(by), -1).view(float)


class Phases(Source):
    """exp(i a) for each angle a; with `rates`, exp(i rates a) for the one angle."""

    def __init__(self, angles: Sequence[Angle], size: int, rates: Source | None = None) -> None:
        self.inner, self.rates, self.size, self.row_cycles = Values(angles), rates, 2 * size, 40 * size
        self.sources, self.depends = [self.inner], self.inner.depends

    def make(self, call: Call) -> tuple[Array, Spread]:
        rates = 1.0 if self.rates is None else call.value(self.rates)
        phases = np.exp(1j * rates * call.value(self.inner))

        def spread(cotangent: Array) -> None:
            by_angles = (cotangent * phases.conj()).imag * rates
            call.add(self.inner, by_angles if self.rates is None else by_angles.sum(axis=1, keepdims=True))

        return phases, spread


class Exponential(Derived):
    """exp(-i H), for a trained unitary or for a few qubits' evolution, through H's eigenvectors."""

    def __init__(self, op: Operation) -> None:
        self.side, self.words = 1 << len(op.qubits), op.word.split()
        inner = Values([op.angles[0] * share for share in op.angles[1:]]) if self.words else _entries(op)
        super().__init__(inner, 8 * self.side**2, 4 * self.side**3 + 400 * self.side**2)

    @cached_property
    def _strings(self) -> sparse.csr_array:
        """Column j is string j's matrix, flat."""
        flips, factors = string_entries(self.words)
        string, index = np.indices(factors.shape).reshape(2, -1)
        places = (index ^ flips[string]) * self.side + index
        return sparse.csr_array((factors.ravel(), (places, string)), (self.side**2, len(flips)))

    def derive(self, values: Array) -> tuple[Array, Callable[[Array], Array]]:
        shape = -1, self.side, self.side
        # Shots and Jacobians give each row its own copy of the weights.
        distinct = values[:1] if len(values) > 1 and (values == values[0]).all() else values
        if self.words:
            generator = (self._strings @ distinct.T).T.reshape(shape)
        else:
            generator = matrices.generator_of(distinct.reshape(shape))
        energies, basis = np.linalg.eigh(generator)
        halves, inverse = np.exp(-0.5j * energies), basis.conj().mT

        def pull(by_matrix: Array) -> Array:
            # The divided differences of exp(-i e), in a form that holds where two energies meet.
            gaps = energies[:, :, None] - energies[:, None]
            slopes = -1j * halves[:, :, None] * halves[:, None] * np.sinc(gaps / (2 * np.pi))
            by_generator = basis @ (slopes.conj() * (inverse @ by_matrix @ basis)) @ inverse
            if self.words:
                return (self._strings.T @ by_generator.reshape(len(values), -1).T.conj()).T.real
            return ((1 - 1j) * by_generator + (1 + 1j) * by_generator.mT).real.reshape(values.shape) / 2

        stack = (basis * halves[:, None] ** 2) @ inverse
        return stack if distinct is values else stack.repeat(len(values), axis=0), pull


def superoperator(transfer: Array) -> Array:
    """A transfer matrix, or a stack, as the matrix that acts on a density matrix's flat entries."""
    basis = strings(transfer.shape[-1].bit_length() // 2)
    flat = basis.reshape(len(basis), -1)
    return flat.T @ transfer @ flat.conj() / basis.shape[1]


class Strength(Derived):
    """The superoperator of a channel that varies."""

    def __init__(self, op: Operation) -> None:
        self.parts = superoperator(family_parts(op.word, len(op.qubits)))
        self.most = strongest(op.word, len(op.qubits))
        super().__init__(Values(op.angles), 2 * self.parts[0].size)

    def derive(self, values: Array) -> tuple[Array, Callable[[Array], Array]]:
        if values.min() < 0 or values.max() > self.most:
            raise KetlearnError("A channel's strength is out of range.")
        (fixed, linear, rooted), p = self.parts, values[:, :, None]
        root = np.sqrt(1 - p) if rooted.any() else np.ones_like(p)

        def pull(by_matrix: Array) -> Array:
            along, across = ((by_matrix * part.conj()).real.sum(axis=(1, 2)) for part in (linear, rooted))
            with np.errstate(divide="ignore", invalid="ignore"):
                slopes = along - np.where(across == 0, 0, across / (2 * root.ravel()))
            if not np.isfinite(slopes).all() and np.isfinite(by_matrix).all():
                raise SlopeError(
                    "A damping channel has an infinite derivative at the strength 1.", (self.depends,)
                )
            return slopes[:, None]

        return fixed + p * linear + root * rooted, pull


class Start(Source):
    """The state of `amplitudes()`, as a matrix of one column."""

    def __init__(self, op: Operation) -> None:
        self.register = Register(op)
        self.depends, self.size = self.register.depends, 2 * self.register.size

    def make(self, call: Call) -> tuple[Array, Spread]:
        inputs, weights = call.inputs, call.weights

        def spread(cotangent: Array) -> None:
            by_inputs, by_weights = self.register.pull(inputs, weights, cotangent[:, :, 0], call.wrt)
            call.by_weights += by_weights
            if call.wrt & ON_INPUTS:
                call.by_inputs += by_inputs

        return self.register.normalised(inputs, weights)[0][:, :, None], spread


class Product(Source):
    """The one matrix of some links that no input reaches: what they make of each basis state."""

    def __init__(self, links: Sequence[Link], side: int) -> None:
        self.links, self.side, self.depends = links, side, union(link.depends for link in links)
        self.sources = [source for link in links for source in link.sources] if self.depends else []
        self._constant: tuple[Array, Spread] | None = None

    def cost(self, rows: int) -> float:
        return sum(link.cost(self.side) for link in self.links) if self.depends else 0

    def make(self, call: Call) -> tuple[Array, Spread]:
        if self._constant is not None:
            return self._constant
        images, back = run(self.links, np.eye(self.side, dtype=complex)[:, None], call, False)

        def spread(cotangent: Array) -> None:
            back(np.ascontiguousarray(cotangent.transpose(2, 0, 1)))

        if not self.depends:
            self._constant = images.transpose(1, 2, 0), lambda _: None
        return images.transpose(1, 2, 0), spread

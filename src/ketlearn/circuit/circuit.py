"""The circuit: a list of operations whose angles are numbers or symbols."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from inspect import Parameter, Signature
from itertools import chain, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ketlearn.circuit import checks, matrices, operations
from ketlearn.circuit.channels import Channel, VaryingChannel
from ketlearn.circuit.complex import SymbolArray
from ketlearn.circuit.conditions import FIRST_BIT, MOST_BITS, Condition, bit_on
from ketlearn.circuit.evolution import evolutions
from ketlearn.circuit.expressions import INPUT, WEIGHT, Angle, Expression, structure_of, symbol
from ketlearn.circuit.gates import GATES, gates_by_name, spelling_hint
from ketlearn.circuit.operations import (
    AMPLITUDES,
    MEASURE,
    UNITARY,
    Operation,
    Renumbered,
    rebound,
)
from ketlearn.circuit.placing import checked
from ketlearn.errors import KetlearnError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Block(NamedTuple):
    """Symbols that were declared together."""

    name: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def names(self) -> list[str]:
        return [self.name + (str(list(index)) if index else "") for index in np.ndindex(self.shape)]


_WHOLE = int, np.integer
_NAME = itemgetter(0)  # of an operation


def _gate_method(name: str) -> Any:
    gate = GATES[name]
    n_angles, n_qubits = gate.n_angles, gate.n_qubits

    def method(self: Circuit, *arguments: Any) -> Circuit:
        angles, qubits = arguments[:n_angles], arguments[n_angles:]
        if len(arguments) != n_angles + n_qubits:
            return self.add(name, angles, qubits)  # which says what is wrong
        if n_qubits == 1 and not isinstance(qubits[0], _WHOLE) and np.iterable(qubits[0]):
            return self._add_to_each(name, angles, qubits[0])
        return self._add_gate(name, angles, checks.qubit_tuple(qubits, name, self.n_qubits))

    angles = _numbered("angle", gate.n_angles)
    controls = _numbered("control", gate.n_controls)
    qubits = _numbered("target" if controls else "qubit", gate.n_qubits - gate.n_controls)
    words = ["self", *angles, *controls, *qubits]
    method.__signature__ = Signature([Parameter(word, Parameter.POSITIONAL_ONLY) for word in words])  # type: ignore[attr-defined]
    entries = [
        *(f"{word} : float or expression\n    In radians." for word in angles),
        *(f"{word} : int\n    The gate acts where this qubit reads 1." for word in controls),
        *(f"{word} : int\n    A qubit that it acts on." for word in qubits),
    ]
    summary = f"Add the {gate.label} gate, and return this circuit. See `Circuit` for how gates are called."
    method.__name__, method.__doc__ = name, "\n".join([summary, "\nParameters\n----------", *entries])
    method.__qualname__ = f"Circuit.{name}"  # which Python's own errors quote
    return method


def _signpost(name: str) -> property:
    """Python's own guess for cx would be crx. A `__getattr__` would slow every attribute of a circuit."""

    def refuse(_: Circuit) -> None:
        raise AttributeError(f"A circuit has no method {name!r}.{spelling_hint(name)}", name=name)

    return property(refuse)


def _numbered(word: str, count: int) -> list[str]:
    return [word] if count == 1 else [f"{word}_{k}" for k in range(count)]


class _StartOfList:
    """A sum's own list, cut on first use from one that the next sum extends. So `c = c + layer` copies nothing."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, circuit: Circuit | None, _: type) -> Any:
        if circuit is None:
            return self
        whole, length = circuit._starts[self.name]
        return vars(circuit).setdefault(self.name, whole[:length])


class Circuit:
    """A quantum circuit, described once, with symbols for its inputs (features) and weights.

    Every qubit starts as 0. Add gates by calling methods, then give the circuit to `compile`, an estimator or a
    kernel. `a + b` is a new circuit that runs `a` and then `b`: they share their inputs, and each keeps its own
    weights. `print(circuit)` draws it.

    Parameters
    ----------
    n_qubits : int
        The number of qubits. Qubit 0 is the high bit of every state, matrix and bit string.

    Attributes
    ----------
    n_inputs : int
        The number of features declared so far.
    n_weights : int
        The number of weights declared so far.
    n_bits : int
        The number of measurements made by `measure`.
    operations : list
        The gates and other operations, in order.
    measured : list of int
        The qubits that are read at the end, if a program file named any. `Probs()` reads these.

    Notes
    -----
    Each gate is a method that takes its angles first, then its qubits (controls before targets), and returns
    the circuit. An angle is a number or an expression of symbols. A one-qubit gate also takes a list of qubits,
    with one angle for all or one for each.

    - Fixed gates: `h`, `x`, `y`, `z`, `s`, `t` and `sx`, and the inverses `sdg`, `tdg` and `sxdg`.
    - Rotations: `rx`, `ry`, `rz` and `phase` with one angle, and `rot` and `u3` with three.
    - On two qubits: `rxx`, `ryy`, `rzz`, `givens`, `swap`, `iswap` and `iswapdg`. On four: `double_excitation`.
    - Controlled gates: `cnot`, `cy`, `cz`, `crx`, `cry`, `crz`, `cphase`, `toffoli` and `cswap`.
    - A phase on the whole state: `gphase`.

    Examples
    --------
    >>> c = kl.Circuit(2)
    >>> x, w = c.inputs(2), c.weights(2)
    >>> c.rx(x, [0, 1]).cnot(0, 1).ry(w[0] * x[0] + w[1], 1)
    <Circuit: 2 qubits, 4 gates, 2 inputs, 2 weights>
    >>> kl.compile(c, kl.Z(1))([[0, 0], [0, np.pi]], [0, 0]).round(6)
    array([ 1., -1.])
    """

    n_bits = 0  # that its measurements have written
    _bit_owners: frozenset[int] = frozenset()  # appended circuits whose bits have kept their numbers
    _condition: Condition | None = None  # within `when`
    _is_sum = False  # and has given out no symbol or bit, so that a longer sum can share its operations
    _starts: dict[str, tuple[list[Any], int]]  # of a sum: the lists that `_StartOfList` cuts, and where

    if not TYPE_CHECKING:
        operations, weight_blocks = _StartOfList("operations"), _StartOfList("weight_blocks")

    def __init__(self, n_qubits: int) -> None:
        self.n_qubits = checks.whole_number(n_qubits, "The number of qubits", 1)
        checks.at_most(self.n_qubits, checks.MOST_QUBITS, "qubits")
        self.operations: list[Operation] = []
        self.input_blocks: list[Block] = []
        self.weight_blocks: list[Block] = []
        self.n_inputs = self.n_weights = 0
        self.measured: list[int] = []
        self._owner = int.from_bytes(os.urandom(16))

    if TYPE_CHECKING:

        def __getattr__(self, gate: str) -> Any: ...

    def inputs(self, *shape: int, name: str = "x") -> Any:
        """Declare the next features, and give symbols that stand for them in angles.

        When the circuit runs, the columns of `X` go to the features in the order in which they were declared.

        Parameters
        ----------
        *shape : int
            The shape of the array of symbols. Leave it out for a single symbol.
        name : str, default="x"
            Their name in drawings and exported programs.

        Returns
        -------
        ndarray of symbols, or one symbol
            They take arithmetic and NumPy's functions, as in `2 * np.tanh(x[0])`.
        """
        return self._array(INPUT, name, shape)

    def weights(self, *shape: int, name: str = "w") -> Any:
        """Declare a block of trainable weights, and give symbols that stand for them in angles.

        Parameters
        ----------
        *shape : int
            The shape of the array of symbols. Leave it out for a single symbol.
        name : str, default="w"
            Their name in drawings and exported programs.

        Returns
        -------
        ndarray of symbols, or one symbol
            Use one symbol in several gates to make them share a weight.
        """
        return self._array(WEIGHT, name, shape)

    def _array(self, kind: str, name: str, shape: Sequence[Any]) -> Any:
        if len(shape) == 1 and isinstance(shape[0], (tuple, list)):
            shape = shape[0]
        block = Block(name, tuple(checks.whole_number(n, f"The number of {kind}s") for n in shape))
        start = self._declare(kind, block, checks.MOST_SYMBOLS)
        self._is_sum = False
        return self._symbols(kind, start, start + block.size).reshape(block.shape).view(SymbolArray)[()]

    def _declare(self, kind: str, block: Block, most: int) -> int:
        """Add a block, and return the position of its first symbol."""
        if not isinstance(block.name, str):
            raise KetlearnError(f"The name of some {kind}s must be a string, not {block.name!r}.")
        start = self.n_inputs if kind == INPUT else self.n_weights
        checks.at_most(start + block.size, most, f"{kind}s")
        if kind == INPUT:
            self.input_blocks.append(block)
            self.n_inputs += block.size
        else:
            self.weight_blocks.append(block)
            self.n_weights += block.size
        return start

    def _symbols(self, kind: str, start: int, stop: int) -> np.ndarray:
        checks.at_most(stop - start, checks.MOST_SYMBOLS, f"{kind}s")
        return np.fromiter(
            map(symbol, repeat(kind), range(start, stop), repeat(self._owner)), object, stop - start
        )

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """The declared shape; flat, in order of declaration, where there are several blocks."""
        return self.weight_blocks[0].shape if len(self.weight_blocks) == 1 else (self.n_weights,)

    @property
    def input_names(self) -> list[str]:
        return _distinct_names(self.input_blocks)

    @property
    def weight_names(self) -> list[str]:
        return _distinct_names(self.weight_blocks)

    def add(
        self,
        name: str,
        angles: Iterable[Any] = (),
        qubits: Any = (),
        controls: Any = (),
        *,
        word: str = "",
        matrix: Any = None,
    ) -> Circuit:
        """Add a gate by its name, with any number of extra controls.

        Parameters
        ----------
        name : str
            The name of the gate's method, such as "ry".
        angles : iterable, default=()
            Its angles: numbers or expressions.
        qubits : int or sequence of int, default=()
            Its qubits.
        controls : int or sequence of int, default=()
            The gate acts only where all of these qubits read 1.
        word : str, default=""
            The Pauli word, for "pauli_rot".
        matrix : array_like, default=None
            The matrix, for "unitary".

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.

        Examples
        --------
        >>> c = kl.Circuit(3).x([0, 1]).add("ry", [np.pi], 2, controls=[0, 1])
        >>> kl.compile(c, kl.Z(2))().round(6)
        array([-1.])
        """
        qubits = checks.qubit_tuple(qubits, name, self.n_qubits)
        controls = checks.qubit_tuple(controls, name, self.n_qubits)
        if controls:
            checks.qubit_tuple(controls + qubits, name, self.n_qubits)
        checks.gate_count(len(self.operations) + 1)
        angles = tuple([self._own(angle, name) for angle in angles])
        bit = FIRST_BIT + self.n_bits if name == MEASURE else None
        operation = checked(Operation(name, angles, qubits, controls, word, matrix, self._condition, bit))
        if name == AMPLITUDES:
            self._check_untouched(qubits)
        elif name == MEASURE:
            checks.at_most(self.n_bits + 1, MOST_BITS, "measurements")
            self.n_bits += 1
        self.operations.append(operation)
        return self

    def _add_gate(self, name: str, angles: tuple[Any, ...], qubits: tuple[int, ...]) -> Circuit:
        """The usual case of `add`: a gate of the table, with the right number of angles, on checked qubits."""
        checks.gate_count(len(self.operations) + 1)
        own: tuple[Angle, ...] = ()
        for angle in angles:
            own += (self._own(angle, name),)
        fields = name, own, qubits, (), "", None, self._condition, None
        self.operations.append(tuple.__new__(Operation, fields))  # twice as quick as calling the class
        return self

    def _add_to_each(self, name: str, angles: Sequence[Any], qubits: Any) -> Circuit:
        qubits = checks.qubit_tuple(qubits, name, self.n_qubits)
        columns = [_flat(angle) if np.iterable(angle) else [angle] * len(qubits) for angle in angles]
        for column in columns:
            if len(column) != len(qubits):
                raise KetlearnError(
                    f"{name}: {len(qubits)} qubits take one angle or as many, not {len(column)}."
                )
        with self._all_or_nothing():
            for q, *own in zip(qubits, *columns, strict=True):
                self.add(name, own, q)
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        lists = [(each, len(each)) for each in (self.operations, self.input_blocks, self.weight_blocks)]
        counts = self.n_inputs, self.n_weights, self.n_bits
        try:
            yield
        except KetlearnError:
            for each, length in lists:
                del each[length:]
            self.n_inputs, self.n_weights, self.n_bits = counts
            raise

    def _own(self, angle: Any, user: str) -> Angle:
        if not isinstance(angle, Expression):
            return checks.real_number(angle, f"{user}: an angle")
        # Copies share an owner, and one of them may have declared more symbols since.
        if angle.owner != self._owner or angle.needs[0] > self.n_inputs or angle.needs[1] > self.n_weights:
            raise KetlearnError(
                f"{user}: {angle} is a symbol from another circuit. "
                "Use this circuit's inputs() and weights(), or append() the other circuit."
            )
        return angle

    def _check_untouched(self, qubits: tuple[int, ...]) -> None:
        for operation in self.operations:
            if set(qubits).intersection(operation.qubits + operation.controls):
                raise KetlearnError(f"amplitudes() must come first on its qubits, but follows {operation}.")

    def pauli_rot(self, angle: Any, word: str, qubits: Any) -> Circuit:
        """Add the rotation `exp(-i * angle * P / 2)` about a product P of Pauli matrices.

        Parameters
        ----------
        angle : float or expression
            The angle.
        word : str
            P, as one letter of I, X, Y or Z for each qubit, such as "XYZ".
        qubits : sequence of int
            The qubit of each letter.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        return self.add(operations.PAULI_ROT, [angle], qubits, word=str(word).upper())

    def unitary(self, matrix: Any, qubits: Any) -> Circuit:
        """Add a gate given by its unitary matrix.

        Parameters
        ----------
        matrix : array-like of shape (2**k, 2**k)
            Its entries are numbers, or expressions such as `np.exp(1j * w)` that keep it unitary for every row.
        qubits : int or sequence of int
            The k qubits that it acts on. The first is the high bit of the matrix's indices.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        array = matrices.square(matrix, len(checks.qubit_tuple(qubits, UNITARY, self.n_qubits)), UNITARY)
        if array.dtype == complex:
            return self.add(UNITARY, (), qubits, matrix=array)
        return self.add(UNITARY, matrices.parts_of(array, UNITARY), qubits)

    def input_unitary(self, qubits: Any, name: str = "x") -> Circuit:
        """Add a unitary matrix that each row of the data brings with it, as its next features.

        For complex matrices `U`, one for each row, those features are `U.reshape(n_rows, -1).view(float)`.

        Parameters
        ----------
        qubits : int or sequence of int
            The k qubits that it acts on. The first is the high bit of the matrix's indices.
        name : str, default="x"
            The name of the new features.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        return self._add_declared(UNITARY, qubits, INPUT, name, 2)

    def trained_unitary(self, qubits: Any, name: str = "w") -> Circuit:
        """Add a gate that can be trained into any unitary matrix.

        It declares a block of weights W, of shape `(2**k, 2**k)`. The gate is `exp(-i H)`, where
        `H = (W + W.T) / 2 + i (W - W.T) / 2`. So weights of zero give the identity.

        Parameters
        ----------
        qubits : int or sequence of int
            The k qubits that it acts on. The first is the high bit of the matrix's indices.
        name : str, default="w"
            The name of the new weights.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        return self._add_declared(operations.TRAINED_UNITARY, qubits, WEIGHT, name)

    def _add_declared(self, gate: str, qubits: Any, kind: str, name: str, *parts: int) -> Circuit:
        qubits = checks.qubit_tuple(qubits, gate, self.n_qubits)
        block = Block(name, (matrices.side_of(len(qubits), gate),) * 2 + parts)
        with self._all_or_nothing():
            start = self._declare(kind, block, checks.MOST_DECLARED)
            return self.add(
                gate, [symbol(kind, k, self._owner) for k in (start, start + block.size - 1)], qubits
            )

    def diagonal(self, phases: Any, qubits: Any) -> Circuit:
        """Add a gate that multiplies basis state j of some qubits by `exp(i * phases[j])`.

        Parameters
        ----------
        phases : array-like of shape (2**k,)
            Numbers or expressions.
        qubits : int or sequence of int
            The k qubits. The first is the high bit of j.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        return self.add(operations.DIAGONAL, _flat(phases), qubits)

    def evolve(self, hamiltonian: Any, time: Any = 1.0, qubits: Any = None) -> Circuit:
        """Let the state evolve under a Hamiltonian H: add exactly `exp(-i * time * H)`.

        Parameters
        ----------
        hamiltonian : observable or array_like
            An observable such as `kl.X(0) @ kl.X(1) + kl.Z(0)`, whose coefficients may be expressions. Or a
            Hermitian matrix.
        time : float or expression, default=1.0
            How long it evolves.
        qubits : sequence of int, default=None
            The qubits that a matrix acts on. Leave them out for an observable.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        if qubits is not None:
            matrix = matrices.square(hamiltonian, len(checks.qubit_tuple(qubits, "evolve")), "evolve")
            return self.add(operations.EVOLVE, [time], qubits, matrix=matrix)
        with self._all_or_nothing():
            for op in evolutions(hamiltonian, self._own(time, "evolve"), self.n_qubits):
                self.add(op.name, op.angles, op.qubits, word=op.word)
        return self

    def measure(self, qubit: Any, reset: bool = False, postselect: int | None = None) -> Any:
        """Measure a qubit at this point of the circuit, and give a symbol for the bit that is read.

        You need this only where later gates depend on the bit, or follow it. The readout measures the last
        state.

        Parameters
        ----------
        qubit : int or sequence of int
            The qubit, or several.
        reset : bool, default=False
            Whether to return the qubit to 0 afterwards.
        postselect : int, default=None
            0 or 1, to keep only the runs that read that value.

        Returns
        -------
        Condition or list of Condition
            The bit, for `when` or a readout. A list of qubits gives a list.
        """
        if not _is_flag(reset):
            raise KetlearnError(f"measure: reset must be True or False, not {reset!r}.")
        kept = (
            "" if postselect is None else str(int(postselect)) if _is_flag(postselect) else repr(postselect)
        )
        bits = []
        with self._all_or_nothing():
            for q in checks.qubit_tuple(qubit, MEASURE, self.n_qubits):
                bits.append(self.add(MEASURE, (), q, word=kept)._bit(self.n_bits - 1))
                self.reset([q] if reset else [])
        return bits if np.iterable(qubit) else bits[0]

    def _bit(self, number: int) -> Condition:
        self._is_sum = False
        return bit_on(FIRST_BIT + number, self._owner)

    @property
    def bits(self) -> list[Condition]:
        """The bit of each measurement, in order."""
        return list(map(self._bit, range(self.n_bits)))

    @property
    def is_dynamic(self) -> bool:
        """Whether it holds a measurement, a reset or a channel."""
        return not self.gate_names().isdisjoint(operations.NOT_UNITARY)

    def gate_names(self) -> set[str]:
        """The names of its operations."""
        return set(map(_NAME, self.operations))

    def reset(self, qubit: Any) -> Circuit:
        """Return a qubit to 0, whatever its state.

        Parameters
        ----------
        qubit : int or sequence of int
            The qubit, or several.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        return self._add_to_each(operations.RESET, (), qubit)

    @contextmanager
    def when(self, condition: Condition) -> Iterator[Circuit]:
        """Make gates depend on measured bits. Use it as `with circuit.when(m):`.

        What is added within the block acts only in the runs where the condition holds.

        Parameters
        ----------
        condition : Condition
            A bit from `measure`, or bits combined with `~`, `&`, `|` and `^`.

        Examples
        --------
        Measure a random bit, then flip the qubit if it read 1. It always ends as 0.

        >>> c = kl.Circuit(1).h(0)
        >>> with c.when(c.measure(0)):
        ...     c = c.x(0)
        >>> kl.compile(c, kl.Z(0))().round(6)
        array([1.])
        """
        if not isinstance(condition, Condition):
            raise KetlearnError(
                f"when takes a bit from measure(), or a condition on bits, not {condition!r}."
            )
        if (
            condition.owner not in (None, self._owner)
            or max(condition.wires, default=0) >= FIRST_BIT + self.n_bits
        ):
            raise KetlearnError(f"when: {condition} uses a bit before this circuit has measured it.")
        outer = self._condition
        both = condition if outer is None else outer & condition
        self._condition = None if both.cases == ((),) else Condition(both.cases)
        try:
            yield self
        finally:
            self._condition = outer

    def channel(self, channel: Any, qubits: Any) -> Circuit:
        """Add noise at this point of the circuit.

        Parameters
        ----------
        channel : Channel
            The noise, such as `Channel.amplitude_damping(p)`.
        qubits : int or sequence of int
            Where it acts. A one-qubit channel acts on each of them.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        if not isinstance(channel, Channel | VaryingChannel):
            raise KetlearnError(f"Expected a Channel, such as Channel.depolarizing(0.01), not {channel!r}.")
        qubits = checks.qubit_tuple(qubits, "channel", self.n_qubits)
        if channel.n_qubits not in (1, len(qubits)):
            raise KetlearnError(f"A channel on {channel.n_qubits} qubits cannot act on {list(qubits)}.")
        with self._all_or_nothing():
            for own in qubits if channel.n_qubits == 1 else [qubits]:
                if isinstance(channel, Channel):
                    self.add(operations.CHANNEL, (), own, word=channel.name, matrix=channel.transfer)
                else:
                    self.add(operations.CHANNEL, [channel.strength], own, word=channel.family)
        return self

    def amplitudes(self, values: Any, qubits: Any = None) -> Circuit:
        """Start some qubits in the state with the given amplitudes. This must come before any gate on them.

        Parameters
        ----------
        values : array_like
            Real numbers or expressions. They are padded with zeros, and scaled to length 1.
        qubits : sequence of int, default=None
            The qubits. By default, all of them.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.
        """
        return self.add(AMPLITUDES, _flat(values), range(self.n_qubits) if qubits is None else qubits)

    def append(
        self, other: Circuit, qubits: Any = None, inputs: Any = None, weights: Any = None, controls: Any = ()
    ) -> Circuit:
        """Add another circuit's gates to the end of this one.

        Parameters
        ----------
        other : Circuit
            The circuit to add.
        qubits : sequence of int, default=None
            The qubit of this circuit for each of the other's. By default, the first ones.
        inputs : array_like, default=None
            Numbers or expressions to put in place of the other's inputs. By default it shares this circuit's
            inputs, by position.
        weights : array_like, default=None
            Numbers or expressions to put in place of the other's weights. By default they are declared as new
            weights.
        controls : int or sequence of int, default=()
            The added gates act only where all of these qubits read 1.

        Returns
        -------
        Circuit
            This circuit, so that calls can be chained.

        Examples
        --------
        Use one block in two places, with the same weights.

        >>> c, block = kl.Circuit(3), kl.ansatze.strongly_entangling(2)
        >>> shared = c.weights(*block.weight_shape)
        >>> c.append(block, [0, 1], weights=shared).append(block, [1, 2], weights=shared).n_weights
        6
        """
        if not isinstance(other, Circuit):
            raise KetlearnError(f"append takes a Circuit, not {type(other).__name__}.")
        places = checks.qubit_tuple(
            range(other.n_qubits) if qubits is None else qubits, "append", self.n_qubits
        )
        if len(places) != other.n_qubits:
            raise KetlearnError(
                f"append: the circuit has {other.n_qubits} qubits, but {len(places)} are given."
            )
        controls = checks.qubit_tuple(controls, "append", self.n_qubits)
        self._check_room(other, weights is None)
        other = other.copy() if other is self else other
        moved = partial(_later_bit, self.n_bits)
        with self._all_or_nothing():
            x = (
                self._share_inputs(other)
                if inputs is None
                else self._stand_ins(inputs, other.n_inputs, "inputs")
            )
            w = (
                self._join_weights(other)
                if weights is None
                else self._stand_ins(weights, other.n_weights, "weights")
            )
            for op in rebound(other.operations, x, w):
                targets = op.qubits if qubits is None else tuple([places[q] for q in op.qubits])
                if op.name in GATES and not (controls or op.controls) and op.condition is None:
                    self._add_gate(op.name, op.angles, targets)
                    continue
                every = controls + tuple(places[q] for q in op.controls)
                with _ANYWAY if op.condition is None else self.when(op.condition.replaced(moved)):
                    self.add(op.name, op.angles, targets, every, word=op.word, matrix=op.matrix)
        if self.n_bits == other.n_bits > 0:
            self._bit_owners = other._bit_owners | {other._owner}
        ends = [places[w] if w < FIRST_BIT else moved(w).wires[0] for w in other.measured]
        self.measured += [wire for wire in ends if wire not in self.measured]
        return self

    def _check_room(self, other: Circuit, new_weights: bool = True) -> None:
        checks.gate_count(len(self.operations) + len(other.operations))
        count = self.n_weights + new_weights * other.n_weights
        declared = count > checks.MOST_SYMBOLS and any(op.run for op in self.operations + other.operations)
        checks.at_most(count, checks.MOST_DECLARED if declared else checks.MOST_SYMBOLS, "weights")

    def _share_inputs(self, other: Circuit) -> Renumbered:
        if not self.n_inputs:
            self.input_blocks += other.input_blocks
        elif other.n_inputs > self.n_inputs:
            self.input_blocks.append(Block("x", (other.n_inputs - self.n_inputs,)))
        self.n_inputs = max(self.n_inputs, other.n_inputs)
        return Renumbered(0, self._owner)

    def _join_weights(self, other: Circuit) -> Renumbered:
        self.weight_blocks += other.weight_blocks
        self.n_weights += other.n_weights
        return Renumbered(self.n_weights - other.n_weights, self._owner)

    def _stand_ins(self, values: Any, count: int, what: str) -> list[Angle]:
        angles = [self._own(value, "append") for value in _flat(values)]
        if len(angles) != count:
            raise KetlearnError(f"append: the circuit has {count} {what}, but {len(angles)} are given.")
        return angles

    def __add__(self, other: Circuit) -> Circuit:
        if not isinstance(other, Circuit):
            return NotImplemented
        if other.n_qubits != self.n_qubits:
            raise KetlearnError(
                f"Circuits of {self.n_qubits} and {other.n_qubits} qubits cannot be added; "
                "use append(other, qubits=...)."
            )
        own = vars(self)
        if own.pop("_is_longest", False) and self._is_sum and own.keys().isdisjoint(self._starts):
            total = self._twin(*(whole for whole, _ in self._starts.values()))
        else:
            self._check_room(other)
            total = self.copy() if self._is_sum else Circuit(self.n_qubits).append(self)
        own = vars(total.append(other))
        starts = {name: (own[name], len(own.pop(name))) for name in ("operations", "weight_blocks")}
        own.update(_starts=starts, _is_sum=True, _is_longest=True)
        return total

    def copy(self, operations: Iterable[Operation] | None = None) -> Circuit:
        """Make a copy, with the same symbols, that later changes to this circuit do not reach.

        Parameters
        ----------
        operations : iterable, default=None
            Operations to put in place of this circuit's, such as some of its own. They are not checked again.

        Returns
        -------
        Circuit
            The copy.
        """
        return self._twin(
            list(self.operations if operations is None else operations), list(self.weight_blocks)
        )

    def _twin(self, operations: list[Operation], weight_blocks: list[Block]) -> Circuit:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _condition=None, _starts={}, _is_longest=False)
        twin.operations, twin.weight_blocks = operations, weight_blocks
        twin.input_blocks, twin.measured = list(self.input_blocks), list(self.measured)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.copy())

    def key(self) -> Hashable:
        """Give a value by which circuits can be compared, or looked up in a dict.

        Returns
        -------
        hashable
            It is equal for circuits with the same gates, angles and names of symbols, however they were built.
        """
        names, angles, qubits, controls, words, arrays, *rest = [*zip(*self.operations, strict=True)] or [
            ()
        ] * 8
        entries = tuple([(k, matrices.key_of(array)) for k, array in enumerate(arrays) if array is not None])
        gates = names, tuple(map(len, angles)), qubits, controls, words, entries, *rest
        symbols = tuple(self.input_blocks), tuple(self.weight_blocks), self.n_inputs, self.n_weights
        return self.n_qubits, symbols, gates, structure_of(chain.from_iterable(angles))

    def __deepcopy__(self, memo: dict[int, Any]) -> Circuit:
        return self.copy()

    def inverse(self) -> Circuit:
        """Make the circuit that undoes this one.

        Returns
        -------
        Circuit
            A new circuit, with the same inputs and weights.
        """
        operations.check_written_out(self.operations)
        return self.copy(operation.inverse() for operation in reversed(self.operations))

    def controlled(self, n: int = 1) -> Circuit:
        """Make a wider circuit that runs this one only where some new control qubits all read 1.

        Parameters
        ----------
        n : int, default=1
            The number of controls. They become the first qubits.

        Returns
        -------
        Circuit
            A new circuit, of `n` more qubits.
        """
        n = checks.whole_number(n, "The number of controls", 1)
        wider = Circuit(self.n_qubits + n)
        return wider.append(self, range(n, wider.n_qubits), controls=range(n))

    def bind(self, inputs: Any = None, weights: Any = None) -> Circuit:
        """Make a copy with numbers in place of the inputs, the weights, or both.

        Parameters
        ----------
        inputs : array-like of shape (n_inputs,), default=None
            One row of features. By default the inputs stay symbols.
        weights : array_like, default=None
            The weights. By default they stay symbols.

        Returns
        -------
        Circuit
            The copy.
        """
        return Circuit(self.n_qubits).append(self, inputs=inputs, weights=weights)

    def __repr__(self) -> str:
        sizes = f"{len(self.operations)} gates, {self.n_inputs} inputs, {self.n_weights} weights"
        return f"<Circuit: {self.n_qubits} qubits, {sizes}>"

    def __str__(self) -> str:
        from ketlearn.formats.drawing import to_text

        return to_text(self)

    def _repr_html_(self) -> str:
        from ketlearn.formats.drawing.notebook import to_html

        return to_html(self)

    def draw(self, **options: Any) -> Figure:
        """Draw the circuit with matplotlib. For a drawing in text, print the circuit.

        Gates that depend on inputs are blue, on weights orange, and on both violet.

        Parameters
        ----------
        **options : dict
            `width` is the number of inches at which the drawing wraps (14). `max_gates` is the number of gates
            after which it is cut (400; None draws all).

        Returns
        -------
        matplotlib Figure
            A new figure.
        """
        from ketlearn.formats.drawing import to_figure

        return to_figure(self, **options)

    def to_isq(self) -> str:
        """Write the circuit in isQ.

        Returns
        -------
        str
            The program.
        """
        from ketlearn.formats.languages.isq import to_isq

        return to_isq(self)

    def to_qcis(self, native: bool = False) -> str:
        """Write the circuit in QCIS, which has no global phase.

        Parameters
        ----------
        native : bool, default=False
            If True, use only the gates that hardware runs: X2P, X2M, Y2P, Y2M, RZ, CZ and M.

        Returns
        -------
        str
            The program. It measures every qubit, unless `measured` names some.
        """
        from ketlearn.formats.languages.qcis import to_qcis

        return to_qcis(self, native)

    def to_qasm(self, version: int = 3) -> str:
        """Write the circuit in OpenQASM.

        Parameters
        ----------
        version : int, default=3
            3 or 2. Version 2 has no symbols, so `bind` them first, and no global phase.

        Returns
        -------
        str
            The program.
        """
        from ketlearn.formats.languages.qasm import to_qasm

        return to_qasm(self, version)

    def to_qiskit(self) -> Any:
        """Convert the circuit for Qiskit.

        Returns
        -------
        qiskit.QuantumCircuit
            The same circuit, with parameters for its inputs and weights.
        """
        from ketlearn.formats.qiskit import to_qiskit

        return to_qiskit(self)

    def to_pennylane(self) -> Any:
        """Convert the circuit for PennyLane.

        Returns
        -------
        callable
            A quantum function of `(inputs, weights)`. Call it inside a QNode to apply the gates.
        """
        from ketlearn.formats.pennylane import to_pennylane

        return to_pennylane(self)


for _name in GATES:
    setattr(Circuit, _name, _gate_method(_name))
for _name in {*gates_by_name("qiskit"), *gates_by_name("pennylane")} - GATES.keys():
    setattr(Circuit, _name, _signpost(_name))


_ANYWAY = nullcontext()


def _is_flag(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) and value in (0, 1)


def _later_bit(count: int, wire: int) -> Condition:
    return bit_on(wire + count)


def _flat(values: Any) -> np.ndarray:
    return np.asarray(values, dtype=object).ravel()


def _distinct_names(blocks: Sequence[Block]) -> list[str]:
    """Blocks that share a name are numbered as one flat array."""
    groups: dict[str, list[Block]] = {}
    for block in blocks:
        groups.setdefault(block.name, []).append(block)
    supplies = {
        name: iter((group[0] if len(group) == 1 else Block(name, (sum(b.size for b in group),))).names())
        for name, group in groups.items()
    }
    return [next(supplies[block.name]) for block in blocks for _ in range(block.size)]

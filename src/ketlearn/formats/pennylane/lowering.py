"""PennyLane's operators as the parts that a circuit can take. Nothing here synthesises gates from a matrix."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import getval
from pennylane.exceptions import DecompositionUndefinedError
from pennylane.ops.qubit.observables import BasisStateProjector
from pennylane.ops.qubit.special_unitary import pauli_basis_strings

from ketlearn.circuit import operations
from ketlearn.circuit.channels import Channel
from ketlearn.circuit.checks import MATRIX_TOLERANCE
from ketlearn.circuit.complex import Complex
from ketlearn.circuit.expressions import Expression
from ketlearn.circuit.gates import gates_by_name
from ketlearn.circuit.matrices import side_of
from ketlearn.errors import LimitError
from ketlearn.formats.pennylane.observables import PAULIS, matrix_of, observed
from ketlearn.formats.pennylane.parts import (
    AMPLITUDES,
    ANGLE,
    BITS,
    COEFFICIENT,
    COEFFICIENTS,
    FEATURES,
    GATE_MATRIX,
    Form,
    Part,
    Role,
    UnsupportedError,
    as_numpy,
    is_symbolic,
    is_traced,
    wires_of,
)

IDLE, PHASE, BASIS, TEMPLATE = "idle", "global phase", "basis state", "template"
MOST_BITS_COMBINED = 12

_GATES = {
    getattr(qml, name): (
        gate.name,
        (ANGLE,) * gate.n_angles,
        issubclass(getattr(qml, name), qml.ops.Controlled),
    )
    for name, gate in gates_by_name("pennylane").items()
    if name.isidentifier()
}
CHANNELS = {
    qml.AmplitudeDamping: "amplitude_damping",
    qml.PhaseDamping: "phase_damping",
    qml.BitFlip: "bit_flip",
    qml.PhaseFlip: "phase_flip",
    qml.DepolarizingChannel: "depolarizing",
}
_VECTOR, _TABLE, _LAYERS = (Role("weights", ndim) for ndim in (1, 2, 3))
# Operators whose gates do not depend on their numbers. They are expanded once for each circuit, so that
# autodiff sees one array in place of every angle.
_TEMPLATES = {
    getattr(qml, name): roles
    for names, roles in (
        ("ECR SISWAP QFT Permute", ()),
        ("U1 IsingXY PSWAP PCPhase CPhaseShift00 CPhaseShift01 CPhaseShift10", (ANGLE,)),
        ("SingleExcitationPlus SingleExcitationMinus", (ANGLE,)),
        ("OrbitalRotation FermionicSWAP FermionicSingleExcitation FermionicDoubleExcitation", (ANGLE,)),
        ("U2", (ANGLE, ANGLE)),
        ("AngleEmbedding IQPEmbedding", (FEATURES,)),
        ("QAOAEmbedding", (FEATURES, _TABLE)),
        ("ArbitraryUnitary ArbitraryStatePreparation AllSinglesDoubles", (_VECTOR,)),
        ("BasicEntanglerLayers RandomLayers ParticleConservingU2 kUpCCGSD", (_TABLE,)),
        ("StronglyEntanglingLayers ParticleConservingU1 GateFabric", (_LAYERS,)),
        ("SimplifiedTwoDesign", (_VECTOR, _LAYERS)),
    )
    for name in names.split()
}


class Lowering:
    """The `parts` of a list of operators. Without `complex_amplitudes`, a complex state is made by gates."""

    def __init__(self, ops: Iterable[Any], complex_amplitudes: bool = False) -> None:
        self.parts: list[Part] = []
        self.bits: dict[Any, int] = {}  # the number of each mid-circuit measurement, or postselected wire
        self.is_dynamic = self.is_random = False
        self._n_bits = 0
        for op in ops:
            if type(op) not in _GATES and isinstance(op, qml.StatePrep):
                self.parts += self._preparation(op, complex_amplitudes)
            else:
                self.parts += self._lowered(op)

    def numbers_of(self, measured: Any) -> tuple[int, ...]:
        """The bits behind a value that is worked out from mid-circuit measurements."""
        if not all(each.meas_uid in self.bits for each in measured.measurements):
            raise UnsupportedError(f"{measured!r} uses a bit before this circuit has measured it.")
        return tuple(self.bits[each.meas_uid] for each in measured.measurements)

    def _preparation(self, op: Any, complex_amplitudes: bool) -> list[Part]:
        state, wires = op.data[0].toarray().ravel() if op.is_sparse else op.data[0], op.wires.labels
        is_fresh = set(wires).isdisjoint(wires_of(form for form, _ in self.parts if form.kind != IDLE))
        if not is_fresh or not (complex_amplitudes or "complex" not in str(state.dtype)):
            return self._lowered(qml.StatePrep(state, wires))
        normalises = bool(op.hyperparameters["normalize"]) or op.hyperparameters["pad_with"] is not None
        return [(Form(operations.AMPLITUDES, wires, (AMPLITUDES,), normalises), (state,))]

    def _lowered(self, op: Any) -> list[Part]:
        kind = type(op)
        if kind in _GATES:
            name, roles, is_controlled = _GATES[kind]
            # PennyLane is slow to join a controlled gate's wires.
            wires = op.control_wires.labels + op.base.wires.labels if is_controlled else op.wires.labels
            return [(Form(name, wires, roles), op.data if roles else ())]
        if kind in _SIMPLE:
            return _SIMPLE[kind](op)
        if op.hyperparameters.get("seed", 0) is None:
            self.is_random = True
        elif kind in _TEMPLATES and (settings := _frozen(tuple(op.hyperparameters.items()))) is not _UNKNOWN:
            return [(Form(TEMPLATE, op.wires.labels, _TEMPLATES[kind], (kind, settings)), op.data)]
        if isinstance(op, qml.ops.Adjoint):
            return [_inverse(*part) for part in reversed(self._gates(op))]
        if isinstance(op, qml.ops.Controlled):
            added = tuple(zip(op.control_wires.labels, map(bool, op.control_values), strict=True))
            return [(form._replace(controls=added + form.controls), data) for form, data in self._gates(op)]
        if isinstance(op, qml.ops.Conditional):
            return self._conditional(op)
        if isinstance(op, qml.ops.MidMeasure | BasisStateProjector | qml.operation.Channel):
            self.is_dynamic = True
            return [_channel(op)] if isinstance(op, qml.operation.Channel) else self._measurements(op)
        if isinstance(op, qml.ops.Exp):
            return [_evolution(op)]
        return [part for each in _decomposition(op) for part in self._lowered(each)]

    def _gates(self, op: Any) -> list[Part]:
        parts = self._lowered(op.base)
        if any(form.kind in operations.NOT_UNITARY for form, _ in parts):
            raise UnsupportedError(f"{op.name} is not supported: {op.base.name} is not a gate.")
        return parts

    def _conditional(self, op: Any) -> list[Part]:
        bits = self.numbers_of(op.meas_val)
        if len(bits) > MOST_BITS_COMBINED:
            raise LimitError(f"A condition may combine {MOST_BITS_COMBINED} bits at most, not {len(bits)}.")
        table = bits, tuple(bool(holds) for _, holds in op.meas_val.items())
        return [(f._replace(conditions=(*f.conditions, table)), data) for f, data in self._lowered(op.base)]

    def _measurements(self, op: Any) -> list[Part]:
        """A projector among the gates postselects."""
        if isinstance(op, qml.ops.MidMeasure):
            listed = [(op.meas_uid, op.wires[0], op.reset, op.postselect)]
        else:
            listed = [(object(), w, False, int(bit)) for w, bit in zip(op.wires, op.data[0], strict=True)]
        for name, *_ in listed:
            self.bits[name], self._n_bits = self._n_bits, self._n_bits + 1
        return [(Form(operations.MEASURE, (wire,), (), tuple(setting)), ()) for _, wire, *setting in listed]


def check_known(op: Any) -> None:
    """A quick refusal of an operator that has no definition to go by."""
    if (
        type(op) in _GATES
        or type(op) in _SIMPLE
        or op.has_matrix
        or op.has_decomposition
        or op.has_sparse_matrix
    ):
        return
    if not isinstance(op, qml.ops.MidMeasure | qml.operation.Channel | qml.ops.SymbolicOp):
        raise UnsupportedError(f"{op.name} is not supported: it has neither a decomposition nor a matrix.")


_UNKNOWN: Any = object()


def _frozen(setting: Any) -> Hashable:
    """A hyperparameter as a value that can be hashed, or _UNKNOWN if it could hide numbers or a state."""
    if isinstance(setting, list | tuple | np.ndarray):
        listed = setting.tolist() if isinstance(setting, np.ndarray) else setting
        if not isinstance(listed, list | tuple):
            return _frozen(listed)
        items = tuple(map(_frozen, listed))
        return _UNKNOWN if any(item is _UNKNOWN for item in items) else items
    if isinstance(setting, type):
        return setting if setting in _GATES or setting in _TEMPLATES else _UNKNOWN
    return (
        setting if isinstance(setting, int | float | str | np.number | qml.wires.Wires | None) else _UNKNOWN
    )


def _inverse(form: Form, data: tuple[Any, ...]) -> Part:
    if form.kind == operations.UNITARY:
        return form, (qml.math.conj(qml.math.swapaxes(data[0], -1, -2)),)
    return form._replace(inverted=not form.inverted), data


def _decomposition(op: Any) -> list[Any]:
    """PennyLane's own or, where it has none, an evolution or the operator's matrix."""
    if isinstance(op, qml.StatePrep) and is_symbolic(op.data[0]):
        raise UnsupportedError(
            f"{op.name} takes symbols only if it is first on its wires, not inverted or controlled."
        )
    if isinstance(op, qml.ops.Pow) and isinstance(op.z, int) and op.z < 0:
        return [qml.adjoint(op.base)] * -op.z
    # A root of a gate has several values, and default.qubit takes its matrix's unless the gate is trained.
    is_root = isinstance(op, qml.ops.Pow) and not isinstance(op.z, int) and op.has_matrix
    if not is_root or any(is_symbolic(value) or qml.math.requires_grad(value) for value in op.data):
        try:
            return op.decomposition()
        except DecompositionUndefinedError:
            if len(op.data) == 1 and op.has_generator:
                return [qml.evolve(op.generator(), -op.data[0])]
    side_of(len(op.wires), op.name)
    return [qml.QubitUnitary(matrix_of(op), op.wires)]


def _is_complex(value: Any) -> bool:
    if is_symbolic(value):
        return any(isinstance(each, Complex | complex) for each in np.ravel(value))
    return isinstance(value, complex) or "complex" in str(getattr(getval(value), "dtype", ""))


def _real(value: Any, op: Any) -> Any:
    """A number that must be real for `op` to be unitary. Where that cannot be checked yet, a fault gives NaN."""
    if not _is_complex(value):
        return value
    if is_symbolic(value):
        array = np.asarray(value)
        stray = [each.imag for each in array.flat]
        is_real = not any(isinstance(part, Expression) or part for part in stray)
        value = np.array([each.real for each in array.flat]).reshape(array.shape)[()]
    else:
        close, value = qml.math.abs(qml.math.imag(value)) <= MATRIX_TOLERANCE, qml.math.real(value)
        if qml.math.get_interface(value) in ("jax", "torch") and is_traced(value):
            return value + qml.math.where(close, 0.0, np.nan)
        is_real = qml.math.all(close)
    if not is_real:
        raise UnsupportedError(f"{op.name} is not supported with these numbers, since it is not unitary.")
    return value


def _evolution(op: Any) -> Part:
    """The parameters are the time, then the Hamiltonian's."""
    time, base = op.param if isinstance(op, qml.ops.Evolution) else 1j * op.coeff, op.base
    while isinstance(base, qml.ops.SProd):
        time, base = time * base.scalar, base.base
    form, data = observed(base)
    if form.kind == PAULIS:
        if isinstance(time, complex) and time.imag and any(map(_is_complex, data)):  # exp(1j * A + 1j * B)
            time, data = 1.0, tuple(time * each for each in data)
        data = tuple(_real(each, op) for each in data)
    elif data and not (is_symbolic(data[0]) or is_traced(data[0])):
        matrix = as_numpy(data[0])
        if not np.allclose(matrix, matrix.conj().mT, atol=MATRIX_TOLERANCE):
            return _unitary(op)[0]
    elif data and not base.is_verified_hermitian:
        return _unitary(op)[0]
    return Form(operations.EVOLVE, form.wires, (COEFFICIENT, *form.roles), form), (_real(time, op), *data)


def _special_unitary(op: Any) -> list[Part]:
    wires = op.wires.labels
    words = tuple(tuple(zip(wires, word, strict=True)) for word in pauli_basis_strings(len(wires)))
    form = Form(operations.EVOLVE, wires, (COEFFICIENT, COEFFICIENTS), Form(PAULIS, wires, (), words))
    return [(form, (-1.0, *op.data))]


def _unitary(op: Any) -> list[Part]:
    side_of(len(op.wires), op.name)
    matrix = op.data[0] if type(op) is qml.QubitUnitary and op.has_matrix else matrix_of(op)
    return [(Form(operations.UNITARY, op.wires.labels, (GATE_MATRIX,)), (matrix,))]


def _diagonal(op: Any) -> list[Part]:
    if is_symbolic(entries := op.data[0]):  # no angle expression gives the phase of a complex one
        matrix = np.zeros((*entries.shape, entries.shape[-1]), object)
        np.einsum("...ii->...i", matrix)[...] = entries
        return _unitary(qml.QubitUnitary(matrix, op.wires))
    phases = _real(-1j * qml.math.log(entries + 0j), op)
    return [(Form(operations.DIAGONAL, op.wires.labels, (_VECTOR,)), (phases,))]


def _channel(op: Any) -> Part:
    if type(op) in CHANNELS:
        return Form(operations.CHANNEL, op.wires.labels, (COEFFICIENT,), CHANNELS[type(op)]), op.data
    if any(is_symbolic(value) or is_traced(value) for value in op.data):
        names = ", ".join(kind.__name__ for kind in CHANNELS)
        raise UnsupportedError(f"{op.name} is supported only with constant parameters, unlike {names}.")
    kraus = op.compute_kraus_matrices(*map(as_numpy, op.data), **op.hyperparameters)
    return Form(operations.CHANNEL, op.wires.labels, (), Channel.kraus(kraus)), ()


def _one(kind: str, *roles: Role, setting: Callable[[Any], Hashable] = lambda op: None) -> Any:
    return lambda op: [(Form(kind, op.wires.labels, roles, setting(op)), op.data[: len(roles)])]


_SIMPLE: dict[type, Callable[[Any], list[Part]]] = {
    qml.Identity: _one(IDLE),
    qml.GlobalPhase: _one(PHASE, ANGLE),
    qml.PauliRot: _one(operations.PAULI_ROT, ANGLE, setting=lambda op: op.hyperparameters["pauli_word"]),
    qml.MultiRZ: _one(operations.PAULI_ROT, ANGLE, setting=lambda op: "Z" * len(op.wires)),
    qml.BasisState: _one(BASIS, BITS),
    qml.BasisEmbedding: _one(BASIS, BITS),
    qml.QubitUnitary: _unitary,
    qml.DiagonalQubitUnitary: _diagonal,
    qml.SpecialUnitary: _special_unitary,
    **dict.fromkeys(
        (qml.Barrier, qml.WireCut, qml.Snapshot, qml.allocation.Allocate, qml.allocation.Deallocate),
        lambda op: [],
    ),
}

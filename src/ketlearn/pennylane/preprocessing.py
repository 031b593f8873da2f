"""The one transform that readies a tape. Each step runs only for tapes that need it."""

from math import pi
from typing import Any

import pennylane as qml
from pennylane.devices import preprocess
from pennylane.devices.default_qubit import accepted_analytic_measurement, accepted_sample_measurement
from pennylane.measurements import ClassicalShadowMP, ShadowExpvalMP, StateMP

from ketlearn.formats.pennylane.operators import decomposition, wire_order
from ketlearn.pennylane.from_state import measure_state
from ketlearn.pennylane.support import is_trainable, takes_measurement, takes_operator, takes_preparation

NAME = "ketlearn.qubit"


@qml.transform
def prepare(tape: Any, wires: Any, config: Any) -> tuple[Any, Any]:
    """Reduce a tape to what a plan holds and, for device gradients, to what it can differentiate."""
    whole_jacobian = bool(config.use_device_gradient and not config.use_device_jacobian_product)
    tape = _decomposed(tape, wires, trainable_arrays=not whole_jacobian)
    [tape], _ = preprocess.validate_device_wires.tape_transform(tape, wires, NAME)
    direct = not tape.shots and all(map(takes_measurement, tape.measurements))
    if not direct:
        preprocess.validate_measurements(
            tape, accepted_analytic_measurement, accepted_sample_measurement, NAME
        )

    finish = _unchanged
    trained_observable = any(m.obs is not None and is_trainable(m.obs) for m in tape.measurements)
    if config.use_device_gradient and not tape.shots and (trained_observable or not direct):
        tape, finish = _through_state(tape)

    # PennyLane's Jacobians and classical shadows have no place for a batch.
    by_row = any(isinstance(m, (ClassicalShadowMP, ShadowExpvalMP)) for m in tape.measurements) or (
        whole_jacobian and any(op.batch_size is not None and is_trainable(op) for op in tape.operations)
    )
    if not by_row:
        return (tape,), lambda results: finish(results[0])
    tapes, stack = qml.transforms.broadcast_expand(tape)
    return tapes, lambda results: finish(stack(results))


def _unchanged(result: Any) -> Any:
    return result


def _decomposed(tape: Any, wires: Any, trainable_arrays: bool) -> Any:
    def taken(op: Any) -> bool:
        return takes_operator(op, trainable_arrays)

    prepared = bool(tape.operations) and takes_preparation(tape.operations[0], trainable_arrays)
    if all(map(taken, tape.operations[prepared:])):
        return tape

    def kept(op: Any) -> bool:
        return taken(op) or isinstance(op, (qml.allocation.Allocate, qml.allocation.Deallocate))

    [tape], _ = qml.defer_measurements(tape, allow_postselect=False)
    [tape], _ = preprocess.decompose(
        tape, kept, skip_initial_state_prep=prepared, decomposer=_parts, name=NAME
    )
    [tape], _ = preprocess.device_resolve_dynamic_wires(tape, wires, allow_resets=False)
    return tape


def _parts(op: Any) -> Any:
    with qml.QueuingManager.stop_recording():
        if isinstance(op, qml.Snapshot):
            return []
        if isinstance(op, qml.BasisState):
            # As angles, every string of bits shares one plan.
            angles = pi * qml.math.cast(qml.math.detach(op.data[0]), float)
            flips = [qml.RX(angles[k], wire) for k, wire in enumerate(op.wires)]
            return [*flips, qml.GlobalPhase(-qml.math.sum(angles) / 2)]
        if isinstance(op, qml.StatePrep) and op.is_sparse:
            return [qml.StatePrep(op.data[0].toarray().ravel(), op.wires)]
    return decomposition(op)


def _through_state(tape: Any) -> tuple[Any, Any]:
    """Measure outside the device, where the user's autodiff library can follow."""
    order, batched = wire_order(tape), tape.batch_size is not None

    def finish(state: Any) -> Any:
        results = measure_state(tape.measurements, state, order, batched)
        return results[0] if len(results) == 1 else results

    return tape.copy(measurements=[StateMP(qml.wires.Wires(order))]), finish

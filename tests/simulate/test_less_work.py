"""The engine's shortcuts against the naive simulator: real states, fusion, links and a readout carried back."""

import naive
import numpy as np
import pytest
from hypothesis import assume, given, settings
from random_circuits import (
    CLIFFORD,
    check_against_naive,
    forced,
    planner_of,
    random_circuit,
    random_readout,
    seeds,
)
from scipy.stats import unitary_group

import ketlearn as kl
from ketlearn.simulate import planner
from ketlearn.simulate.segments.joined import Joined
from ketlearn.simulate.statevector import bundle, matrix, method, middle
from ketlearn.simulate.statevector.compile import fusion, rotations
from ketlearn.simulate.statevector.compile.program import DIAGONAL, PASS
from ketlearn.simulate.statevector.cpu import dispatch, simulation
from ketlearn.simulate.statevector.registers import Registers

TOLERANCES = {"double": 1e-11, "single": 1e-5}
WIDE = {(simulation, "MOST_NARROW_BITS"): 0}
LAYOUTS = [
    {(simulation, "WIDE_PENALTY"): 100},
    {(rotations, "WINDOW"): 7},
    WIDE,
    WIDE | {(simulation, "TILE_BITS"): 2},
    WIDE | {(simulation, "TILE_BITS"): 1, (dispatch, "MOST_PRIVATE_STATE_BYTES"): 0},
    {(bundle.Bundle, "cost"): lambda *_: 0, (method, "LEAST_SPLIT_BITS"): 0},
]
REAL_GATES = [
    ["ry", "ry", "cry", "givens", "double_excitation", "cnot", "cz", "h", "x", "z", "swap"],
    ["rx", "rx", "cz", "z"],
]
CARRIED = {
    (middle, "LEAST_QUBITS"): 1,
    (middle, "LEAST_STEPS"): 0,
    (middle.CarriedBack, "cost"): lambda *_: 0,
}


def real_readout(rng, n):
    while isinstance(readout := random_readout(rng, n), kl.State):
        pass
    return readout


def checked(rng, circuit, readout, precision, per_row=False):
    """The function, after its values, gradients and built-in loss are checked."""
    backend, tolerance = kl.Simulator(precision=precision), TOLERANCES[precision]
    rows, special = int(rng.choice([1, 3, 19])), rng.random() < 0.3
    special &= not any(op.name == "amplitudes" for op in circuit.operations)
    f, X, W = check_against_naive(rng, circuit, readout, backend, rows, per_row, tolerance, special=special)
    if not per_row and f.dtype is not complex:
        out, pull = f.vjp(X, W)
        y = rng.normal(size=out.shape)
        loss, gradient = f.loss_and_grad(X, W, y)
        np.testing.assert_allclose(loss, np.mean((out - y) ** 2), atol=10 * tolerance)
        np.testing.assert_allclose(gradient, pull(2 * (out - y) / out.size)[1], atol=100 * tolerance)
    return f


def program_of(circuit, readout, rows=64):
    way = planner_of(kl.compile(circuit, readout)).executables[0]
    return way, getattr(way, "inner", way).plan(rows).program


@pytest.mark.parametrize("precision", TOLERANCES)
@settings(max_examples=40)
@given(seed=seeds)
def test_real_circuits_match(precision, seed):
    rng = np.random.default_rng(seed)
    n, start = int(rng.integers(1, 9)), rng.random() < 0.3 and "features"
    names = REAL_GATES[not start and rng.random() < 0.3]
    circuit = random_circuit(rng, n, rng.integers(1, 30), 40, names=names, controls=False, amplitudes=start)
    with forced(LAYOUTS[rng.integers(len(LAYOUTS))]):
        checked(rng, circuit, real_readout(rng, n), precision, rng.random() < 0.3)


@pytest.mark.parametrize(("gates", "is_real"), [("ry cnot", True), ("rx cz", True), ("rx cnot", False)])
def test_a_real_state_takes_half_the_memory(gates, is_real):
    circuit = random_circuit(np.random.default_rng(0), 6, 90, names=gates.split(), controls=False)
    way, program = program_of(circuit, kl.Probs())
    assert way.bits == 6 and ("all real" in way.explain()) == is_real
    assert way.state_bytes == 8 * program.state_vectors == (512 if is_real else 1024)


def test_complex_inputs_are_not_given_to_a_real_state():
    rng, circuit = np.random.default_rng(0), kl.feature_maps.amplitude(3) + kl.ansatze.real_amplitudes(3, 2)
    f, W = kl.compile(circuit, readout := [kl.Y(0), kl.Z(1)]), rng.normal(size=circuit.n_weights)
    assert "all real" in f.explain()
    for X in rng.normal(size=(2, 8)), rng.normal(size=(2, 16)).view(complex):
        np.testing.assert_allclose(f(X, W), naive.run(circuit, readout, X, W), atol=1e-13)


@pytest.mark.parametrize("precision", TOLERANCES)
@settings(max_examples=40)
@given(seed=seeds)
def test_fused_rotations_match(precision, seed):
    rng = np.random.default_rng(seed)
    names = ["crx", "cry", "rxx", "ryy", "double_excitation", "toffoli", "rot", "cnot", "s"]
    n, n_inputs = int(rng.integers(2, 9)), 3 * rng.integers(2)
    circuit = random_circuit(
        rng, n, rng.integers(1, 25), n_inputs, names=names, amplitudes=rng.random() < 0.2
    )
    with forced(LAYOUTS[rng.integers(len(LAYOUTS))] | {(fusion, "LEAST_FUSED"): int(rng.integers(2, 4))}):
        checked(rng, circuit, random_readout(rng, n), precision, rng.random() < 0.3)


def test_controlled_rotations_are_fused_by_target_across_other_gates():
    circuit = kl.Circuit(8).append(kl.feature_maps.angle(4, "Y"), range(4))
    pairs = [(control, target) for control in range(4) for target in range(4, 8)]
    for weight, pair in zip(circuit.weights(16), pairs, strict=True):
        circuit.crx(weight, *pair)
    operations = program_of(circuit, kl.Probs())[1].operations
    fused = operations[operations["kind"] == DIAGONAL]
    assert (fused["stop"] - fused["first"]).tolist() == [5] * 4
    assert not operations[operations["kind"] == PASS]["bits"].any()


@pytest.mark.parametrize("precision", TOLERANCES)
@settings(max_examples=30)
@given(seed=seeds)
def test_a_readout_carried_back_to_separate_qubits_matches(precision, seed):
    rng = np.random.default_rng(seed)
    circuit = kl.Circuit(n := int(rng.integers(1, 6)))
    x, w = circuit.inputs(3), circuit.weights(5)
    for q in range(n):
        names = [["rx", "x"], ["ry"], ["rz"], ["h", "rz", "ry", "rot", "s"]][rng.integers(4)]
        circuit.append(random_circuit(rng, 1, rng.integers(3), names=names), [q], inputs=x, weights=w)
    circuit.append(random_circuit(rng, n, rng.integers(15), n_inputs=0), weights=w)
    readout = real_readout(rng, n)
    with forced(CARRIED | {(middle, "NUMBERS_IN_CACHE"): 0, (middle, "LEAST_ROWS"): 7}):
        assume("carried back through" in kl.compile(circuit, readout).explain())
        checked(rng, circuit, readout, precision)


@pytest.mark.parametrize("precision", TOLERANCES)
@settings(max_examples=6)
@given(seed=seeds)
def test_real_amplitudes_take_a_real_product_with_the_closing_matrix(precision, seed):
    rng = np.random.default_rng(seed)
    circuit = kl.feature_maps.amplitude(3, 7) + kl.ansatze.strongly_entangling(3, 2)
    with forced({(matrix.MatrixBlock, "cost"): lambda *_: 0, (matrix, "may_pay"): lambda *_: True}):
        f = checked(rng, circuit, real_readout(rng, 3), precision)
        X, W = rng.normal(size=(2, 7)), rng.normal(size=(2, 3, 3))
        np.testing.assert_allclose(f(1j * X, W), f(X, W), atol=TOLERANCES[precision])


def test_the_readout_is_carried_back_only_where_rows_are_many():
    circuit = kl.feature_maps.angle(6) + kl.ansatze.strongly_entangling(6, 8)
    planner = planner_of(kl.compile(circuit, kl.Z(0)))
    assert isinstance(planner.ranked(10_000, True)[0], middle.CarriedBack)
    assert not isinstance(planner.ranked(32, True)[0], middle.CarriedBack | matrix.MatrixBlock)


def with_matrices(rng, n):
    """Some stretches are empty or Clifford, so a matrix may meet qubits that are not in the state."""
    circuit = kl.Circuit(n)
    x, w = circuit.inputs(3), circuit.weights(5)
    for k in range(2 * rng.integers(1, 4) + 1):
        if k % 2:
            order, width = rng.permutation(n), rng.integers(3, min(n, 5) + 1)
            matrix, controls = unitary_group.rvs(2**width, random_state=rng), order[width:][: rng.integers(2)]
            circuit.add("unitary", (), order[:width], controls, matrix=matrix)
        else:
            names = [CLIFFORD, ["rot", "crx", "cnot", "rzz", "h", "gphase"]][rng.random() < 0.7]
            circuit.append(random_circuit(rng, n, rng.integers(8), names=names), inputs=x, weights=w)
    return circuit


@pytest.mark.parametrize("precision", TOLERANCES)
@settings(max_examples=25)
@given(seed=seeds)
def test_fixed_matrices_within_one_program_match(precision, seed):
    rng = np.random.default_rng(seed)
    circuit, readout = with_matrices(rng, n := int(rng.integers(3, 8))), random_readout(rng, n)
    with forced({(Joined, "cost"): lambda *_: 0}):
        assume("Segments in one program" in kl.compile(circuit, readout).explain())
        checked(rng, circuit, readout, precision, rng.random() < 0.3)


def with_registers(rng, n):
    """Two groups of qubits, in any order, then gates on all. Some of a group's qubits may stay classical."""
    circuit, order = kl.Circuit(n), rng.permutation(n)
    x, w = circuit.inputs(3), circuit.weights(5)
    for qubits in order[: n // 2], order[n // 2 : n - rng.integers(2)], order:
        names = [CLIFFORD, ["rot", "crx", "cnot", "cz", "rzz", "h", "gphase"]][rng.random() < 0.8]
        part = random_circuit(rng, len(qubits), rng.integers(1, 12), names=names)
        circuit.append(part, qubits.tolist(), inputs=x, weights=w)
    return circuit


@pytest.mark.parametrize("precision", TOLERANCES)
@settings(max_examples=30)
@given(seed=seeds)
def test_registers_that_run_apart_match(precision, seed):
    rng = np.random.default_rng(seed)
    circuit, readout = with_registers(rng, n := int(rng.integers(5, 9))), random_readout(rng, n)
    choices = {(method, "LEAST_SPLIT_BITS"): 0, (method, "LEAST_SPARED_SHARE"): 0}
    with forced(choices | {(Registers, "cost"): lambda *_: 0, (planner, "SHORT_CALL_CYCLES"): 0}):
        assume(f"with {Registers.name}." in kl.compile(circuit, readout).explain().splitlines()[0])
        checked(rng, circuit, readout, precision, rng.random() < 0.3)


def test_a_swap_test_runs_its_registers_apart():
    rng, circuit = np.random.default_rng(0), kl.Circuit(11).h(0)
    register = kl.feature_maps.angle(5) + kl.ansatze.strongly_entangling(5, 3)
    x, w = circuit.inputs(10), circuit.weights((2, 3, 5, 3))
    for k in range(2):
        circuit.append(register, range(1 + k, 11, 2), inputs=x[5 * k : 5 * k + 5], weights=w[k])
    for q in range(1, 11, 2):
        circuit.cswap(0, q, q + 1)
    f, X, W = kl.compile(circuit.h(0), kl.Z(0)), rng.normal(size=(64, 10)), rng.normal(size=(2, 3, 5, 3))
    assert isinstance(planner_of(f).chosen(len(X))[0], Registers)
    a, b = map(kl.compile(register, kl.State()), np.hsplit(X, 2), W)
    np.testing.assert_allclose(f(X, W), abs(np.vecdot(a, b)) ** 2, atol=1e-13)


@pytest.mark.parametrize("coupling", ["rzz", "crz", "rxx"])
def test_the_estimate_before_planning_is_near_that_after(coupling):
    circuit = kl.feature_maps.angle(10, "Y")
    for weights in circuit.weights((4, 10, 2)):
        for q in range(10):
            circuit.add(coupling, [weights[q, 0]], [q, (q + 1) % 10]).rx(weights[q, 1], q)
    way = program_of(circuit, kl.Probs())[0]
    assert 0.5 < way.group_cycles / way.plan(64).cycles < 2


def test_a_state_that_the_cache_holds_has_tiles_only_for_threads_to_share():
    circuit = kl.feature_maps.angle(9) + kl.ansatze.strongly_entangling(9, 2)
    with forced({(simulation, "TILE_BITS"): 3, (simulation, "WIDE_OVERHEAD"): 0}):
        one, two = (program_of(circuit, kl.Probs(), rows)[1] for rows in (1, 2))
    assert one.wide and one.stages["tiles"].any()
    assert two.wide and not two.stages["tiles"].any()


@pytest.mark.parametrize("tile_bits", [8, 12])
@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_large_table_of_phases_is_kept_as_two(precision, tile_bits):
    rng, circuit = np.random.default_rng(0), kl.feature_maps.amplitude(12, 50)
    for layer in circuit.weights((3, 12, 3)):
        for q in range(12):
            circuit.ry(layer[q, 0], q)
        for q in range(12):
            circuit.rz(layer[q, 1], q).rzz(layer[q, 2], q, (q + 1) % 12)
    with forced(WIDE | {(simulation, "TILE_BITS"): tile_bits}):
        operations = program_of(circuit, kl.Probs())[1].operations
        assert operations[operations["kind"] == DIAGONAL]["shape"].any()
        backend = kl.Simulator(precision=precision)
        check_against_naive(rng, circuit, kl.Probs(), backend, 1, False, TOLERANCES[precision], ())

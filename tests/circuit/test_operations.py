"""Dense gates, evolutions, measurements and channels, as a circuit holds them."""

from itertools import product

import naive
import naive_mixed
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.stats import unitary_group

import ketlearn as kl

X, Y, Z = (naive.PAULI[letter] for letter in "XYZ")


def test_a_one_qubit_gate_takes_a_list_of_qubits():
    listed, each = kl.Circuit(3), kl.Circuit(3)
    w, v = listed.weights(3), each.weights(3)
    listed.h(range(3)).rot(w, 0.2, [0.1, 0.2, 0.3], [2, 0, 1])
    each.h(0).h(1).h(2).rot(v[0], 0.2, 0.1, 2).rot(v[1], 0.2, 0.2, 0).rot(v[2], 0.2, 0.3, 1)
    assert listed.key() == each.key()
    with pytest.raises(kl.KetlearnError, match="one angle or as many"):
        listed.rx(w, [0, 1])
    with pytest.raises(kl.KetlearnError, match="NaN"):
        listed.rx([0.1, np.nan], [0, 1])
    assert listed.key() == each.key()


def test_complex_expressions_fill_a_matrix():
    c = kl.Circuit(1)
    t, f = c.weights(2)
    c.unitary(
        [[np.cos(t), -1j * np.sin(t) * np.exp(1j * f)], [np.sin(t) / (1j * np.exp(f * 1j)), np.cos(t)]], 0
    )
    expected = expm(-0.3j * (np.cos(0.7) * X - np.sin(0.7) * Y))
    assert_allclose(naive.unitary(c, w=[0.3, 0.7]), expected, atol=1e-14)
    assert_allclose(naive.unitary(c.inverse(), w=[0.3, 0.7]), expected.conj().T, atol=1e-14)
    assert_allclose(c.bind(weights=[0.3, 0.7]).operations[0].matrix, expected, atol=1e-14)


def test_declared_matrices_bind_append_and_invert():
    rng, matrix = np.random.default_rng(0), unitary_group.rvs(4, random_state=0)
    c = kl.Circuit(2).input_unitary([1, 0]).trained_unitary([0, 1])
    x, w = matrix.ravel().view(float), rng.normal(size=(4, 4))
    expected = expm(-0.5j * (w + w.T) + 0.5 * (w - w.T)) @ naive.SWAP @ matrix @ naive.SWAP
    for same in c, kl.Circuit(2).append(c), c.bind(x, w), c.inverse().inverse():
        assert_allclose(naive.unitary(same, x, w), expected, atol=1e-13)
    assert kl.Circuit(12).input_unitary(range(12)).n_inputs == 2 * 4**12


def test_an_evolution_splits_into_factors_that_commute():
    c = kl.Circuit(3)
    t, a = c.weights(2)
    c.evolve(a * kl.X(0) + kl.Z(0) @ kl.Z(1) + 0.5 * kl.Projector([1], [2]) + kl.X(0), t)
    assert [op.name for op in c.operations] == ["evolve", "gphase", "pauli_rot"]
    energy = np.kron(1.4 * np.kron(X, np.eye(2)) + np.kron(Z, Z), np.eye(2)) + np.diag([0, 0.5] * 4)
    assert_allclose(naive.unitary(c, w=[0.9, 0.4]), expm(-0.9j * energy), atol=1e-14)


def test_dense_operations_lower_to_the_same_matrix():
    c, rng = kl.Circuit(3), np.random.default_rng(1)
    w = c.weights(4)
    c.diagonal(w, [2, 0]).evolve(kl.X(0) @ kl.Y(1) + 0.3 * kl.Z(1), w[0]).evolve(X + 2 * Y, 0.4, 2)
    lowered = kl.Circuit(3)
    for op in c.bind(weights=(values := rng.normal(size=4))).operations:
        for step in op.steps():
            lowered.pauli_rot(step.angle, *step.spelt())
    assert_allclose(naive.unitary(lowered), naive.unitary(c, w=values), atol=1e-13)


def test_conditions_follow_their_truth_tables():
    a, b, c = kl.Circuit(3).measure(range(3))
    for formula in (
        lambda a, b, c: ~a & b,
        lambda a, b, c: (a | b) ^ c,
        lambda a, b, c: ~(a & ~b) | (c ^ a),
        lambda a, b, c: a & ~a,
    ):
        for bits in product((0, 1), repeat=3):
            assert naive_mixed.holds(formula(a, b, c), bits) == formula(*map(np.bool_, bits))


def test_teleportation_survives_appending_after_another_measurement():
    c = kl.Circuit(3).ry(0.8, 0).h(1).cnot(1, 2).cnot(0, 1).h(0)
    first, second = c.measure([0, 1])
    with c.when(second):
        c.x(2)
    with c.when(first):
        c.z(2)
    host = kl.Circuit(3).h(0)
    host.measure(0, reset=True)
    found = naive_mixed.read(host + c, [kl.Z(2), kl.X(2)])
    assert_allclose(found, [np.cos(0.8), np.sin(0.8)])


@pytest.mark.parametrize(
    "family", ["depolarizing", "amplitude_damping", "phase_damping", "bit_flip", "phase_flip"]
)
def test_a_channel_is_the_same_with_a_symbol_and_with_a_number(family):
    varying, constant = (kl.Circuit(1).ry(0.9, 0).rz(0.4, 0) for _ in range(2))
    varying.channel(getattr(kl.Channel, family)(varying.weights()), 0)
    constant.channel(getattr(kl.Channel, family)(0.3), 0)
    paulis = [kl.X(0), kl.Y(0), kl.Z(0)]
    assert_allclose(naive_mixed.read(varying, paulis, w=[0.3]), naive_mixed.read(constant, paulis))
    with pytest.raises(kl.KetlearnError, match="must be from 0 to"):
        varying.bind(weights=1.5)


def test_bad_dynamic_circuits_are_named():
    c, other = kl.Circuit(2), kl.Circuit(2)
    early = c.copy()
    m = c.measure(0)
    for words, attempt in {
        "before this circuit has measured": lambda: early.when(m).__enter__(),
        "before this circuit": lambda: other.when(m).__enter__(),
        "never measured": lambda: kl.compile(early, kl.Z(m)),
        "no inverse": c.inverse,
        "cannot control": c.controlled,
        "postselect must be": lambda: c.measure(0, postselect=2),
        "postselect must be None": lambda: c.measure([0, 1], postselect=np.array([0, 1])),
        "reset must be": lambda: c.measure([0, 1], reset=[True, False]),
        "with circuit.when": lambda: bool(m),
        "in place of `if`": lambda: bool(m == 1),
        "no arithmetic": lambda: 2 * m,
        "cannot hold a measured bit": lambda: c.evolve(kl.Z(m)),
        "evolve: qubit 2": lambda: c.evolve(kl.Z(2)),
        "2 x 2 matrix": lambda: c.evolve([[1, 1], [0]], 0.1, 0),
        "must be a string": lambda: c.trained_unitary(0, 1),
        "at least one qubit": lambda: c.trained_unitary([]),
        "an entry has the size": lambda: c.unitary([[1e200, 1e200], [1e200, -1e200]], 0),
        "row 0, the matrix": lambda: kl.compile(kl.Circuit(1).input_unitary(0), kl.Z(0))([[1e200] * 8]),
        "another circuit": lambda: m & other.measure(0),
        "not unitary": lambda: c.unitary([[1, 1], [0, 1]], 0),
        "not Hermitian": lambda: c.evolve([[1, 1], [0, 1]], 0.1, 0),
    }.items():
        with pytest.raises(kl.KetlearnError, match=words):
            attempt()
    assert (len(c.operations), c.n_bits) == (1, 1)


def test_a_bit_compares_with_a_number():
    m = kl.Circuit(1).measure(0)
    assert [m == 1, m == 0, m != 1, m != 0] == [m, ~m, ~m, m]


def test_a_readout_takes_a_bit_only_where_it_has_kept_its_number():
    zero, one = kl.Circuit(1), kl.Circuit(1).x(0)
    zero.measure(0)
    m = one.measure(0)
    for readout in m, -kl.Z(m), kl.Z(m) @ kl.Z(0), 2 * kl.Projector([1], m) - 1, kl.Probs([m]), [kl.Probs(m)]:
        for same in one, one.bind(), (one + zero).bind(), kl.Circuit(1) + one:
            assert kl.compile(same, readout)().flat[-1] == pytest.approx(1)
        for other in zero, zero + one:
            with pytest.raises(kl.KetlearnError, match="another circuit"):
                kl.compile(other, readout)


def test_the_widest_declared_matrices_compose_without_being_written_out():
    wide = kl.Circuit(12).input_unitary(range(12)).trained_unitary(range(12))
    both = (kl.ansatze.hardware_efficient(12) + wide).controlled()
    assert [[end.index for end in op.run] for op in both.operations[-2:]] == [
        [0, 2**25 - 1],
        [24, 4**12 + 23],
    ]


def test_basis_encoding_and_ranges():
    assert_allclose(naive.state(kl.feature_maps.basis(3), [1, 0, 1]), np.eye(8)[5], atol=1e-15)
    pairs = [
        op.qubits
        for op in kl.ansatze.strongly_entangling(4, 2, ranges=[3, 1]).operations
        if op.name == "cnot"
    ]
    assert pairs == [(q, (q + reach) % 4) for reach in (3, 1) for q in range(4)]
    with pytest.raises(kl.KetlearnError, match="ranges"):
        kl.ansatze.strongly_entangling(4, 2, ranges=[4, 1])


@pytest.mark.parametrize("widths", [[12], [10, 10, 10]])
@pytest.mark.parametrize("use", [kl.Circuit.inverse, lambda c: kl.compile(c, kl.Z(0), kl.Simulator(shots=9))])
def test_too_many_entries_are_refused_before_any_is_written_out(widths, use):
    circuit = kl.Circuit(12)
    for width in widths:
        circuit.trained_unitary(range(width))
    with pytest.raises(kl.LimitError, match=f"{sum(4**width for width in widths):,} entries"):
        use(circuit)

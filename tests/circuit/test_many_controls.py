"""Many controls as steps, with no extra qubits."""

from collections import defaultdict
from math import cos, pi, sin

import naive
import numpy as np
import pytest

import ketlearn as kl
from ketlearn.circuit.gates import GATES
from ketlearn.circuit.steps import Turn


def operation(name, controls):
    """Its target is qubit 0."""
    return kl.Circuit(controls + 1).add(
        name, [0.7, 2.1, -1.2][: GATES[name].n_angles], 0, range(controls, 0, -1)
    )


def image(steps, start):
    """Of one basis state, as its amplitudes above rounding. Bit q of an index is qubit q."""
    state = {start: 1.0}
    for x, z, angle in steps:
        after = defaultdict(complex)
        for index, amplitude in state.items():
            sign = 1j ** ((x & z).bit_count() % 4) * (-1) ** (index & z).bit_count()
            after[index] += cos(angle / 2) * amplitude
            after[index ^ x] -= 1j * sin(angle / 2) * sign * amplitude
        state = {index: amplitude for index, amplitude in after.items() if abs(amplitude) > 1e-13}
    return state


@pytest.mark.parametrize("controls", [5, 6, 7, 8, 9, 10, 11, 12])
@pytest.mark.parametrize("name", ["x", "ry", "rz", "phase"])
def test_every_amplitude_is_right(name, controls):
    (op,) = operation(name, controls).operations
    index = np.arange(2 ** (controls + 1))
    state = np.random.default_rng(0).normal(size=(len(index), 2)) @ [1, 1j]
    expected = np.append(state[:-2], naive.MATRICES[name](*op.angles) @ state[-2:])
    for x, z, angle in op.steps():
        signs = 1j ** (x & z).bit_count() * (-1.0) ** np.bitwise_count(index & z)
        state = cos(angle / 2) * state - 1j * sin(angle / 2) * (signs * state)[index ^ x]
    np.testing.assert_allclose(state, expected, atol=1e-13, rtol=0)


@pytest.mark.parametrize(("name", "controls"), [("x", 15), ("x", 16), ("x", 33), ("rx", 33), ("phase", 70)])
def test_wide_gates_act_only_where_every_control_is_set(name, controls):
    (op,) = operation(name, controls).operations
    steps, ones, rng = op.steps(), 2 ** (controls + 1) - 1, np.random.default_rng(0)
    for target in (0, 1):
        found, column = image(steps, ones - 1 + target), naive.MATRICES[name](*op.angles)[:, target]
        np.testing.assert_allclose([found.get(ones - 1, 0), found.get(ones, 0)], column, atol=1e-12, rtol=0)
    for count in [1] * 10 + [2, 3, controls // 2, controls]:
        start = ones - sum(2 << int(q) for q in rng.permutation(controls)[:count])
        assert image(steps, start)[start] == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("controls", [6, 10, 20, 80, 500])
def test_steps_grow_in_proportion_to_the_controls(controls):
    assert len(operation("ry", controls).operations[0].steps()) <= 16 * controls - 64
    assert len(operation("x", controls).operations[0].steps()) <= 30 * controls


def test_a_rotation_needs_only_exact_fractions_of_pi_beside_its_own_angle():
    c = kl.Circuit(31)
    steps = c.add("ry", [c.weights()], 0, range(1, 31)).operations[0].steps()
    fixed = {abs(step.angle) for step in steps if isinstance(step, Turn) and isinstance(step.angle, float)}
    assert fixed == {pi / 4, pi / 16}

"""Gates with too many controls for a state vector."""

import naive
import numpy as np
import pytest

import ketlearn as kl
from ketlearn.transforms.ladders import with_ladders


def test_ladders_leave_the_state_and_their_own_qubits_as_they_were():
    c = kl.Circuit(8)
    c.ry(np.linspace(1.5, 2.9, 8), range(8)).append(
        kl.Circuit(2).h(0).crx(0.4, 0, 1), [3, 7], controls=[6, 0, 1, 2, 4, 5]
    )
    c.rx(0.5, 1).add("gphase", [0.8], (), range(7)).add("y", (), 0, [1, 2])
    wider = with_ladders(c)
    assert (wider.n_qubits, len(wider.operations)) == (14, len(c.operations) + 2 * (5 + 6))
    np.testing.assert_allclose(naive.state(wider)[::64], naive.state(c), atol=1e-14)


@pytest.mark.parametrize("controls", [80, 500])
def test_controls_in_a_product_state_give_values_and_gradients(controls):
    c = kl.Circuit(controls + 1)
    w, angles = c.weights(controls + 1), np.append(np.random.default_rng(0).uniform(3.0, 3.1, controls), 1.1)
    c.ry(w[:-1], range(controls)).add("ry", w[-1:], controls, range(controls))
    f = kl.compile(c, [kl.Z(controls), kl.X(7)])
    ones, turn = np.sin(angles[:-1] / 2) ** 2, angles[-1]
    coherence = np.sin(angles[7]) * (1 - (1 - np.cos(turn / 2)) * ones.prod() / ones[7])
    values, pull = f.vjp(weights=angles)
    np.testing.assert_allclose(values[0], [1 - ones.prod() * (1 - np.cos(turn)), coherence], atol=1e-11)
    slopes = -ones.prod() * np.append((1 - np.cos(turn)) / np.tan(angles[:-1] / 2), np.sin(turn))
    np.testing.assert_allclose(pull(np.array([[1.0, 0]]))[1], slopes, atol=1e-11)

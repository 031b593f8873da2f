"""A reset that changes nothing costs nothing, and every other one stays."""

import naive_mixed
import numpy as np
from hypothesis import given, settings
from random_circuits import random_circuit, seeds

import ketlearn as kl
from ketlearn.simulate.clean_resets import without_clean_resets


@settings(max_examples=40)
@given(seeds)
def test_the_state_is_unchanged(seed):
    rng, circuit = np.random.default_rng(seed), kl.Circuit(3)
    for _ in range(5):
        part = random_circuit(rng, 3, 2, 0, 0, ["h", "x", "cnot", "toffoli", "cz", "rz", "swap"])
        circuit.append(part).append(random_circuit(rng, 3, 1, 0, 0, ["s", "cnot"])).append(part.inverse())
        circuit.reset(rng.integers(3))
    before, after = (naive_mixed.records(each)[()] for each in (circuit, without_clean_resets(circuit)))
    np.testing.assert_allclose(after, before, atol=1e-12)


def test_uncomputed_qubits_may_be_reset_in_a_circuit_too_wide_for_a_density_matrix():
    ladder = kl.Circuit(17).toffoli(0, 1, 9)
    for k in range(7):
        ladder.toffoli(9 + k, 2 + k, 10 + k)
    circuit = kl.Circuit(17).h(range(9))
    for _ in range(2):  # a search for the string of ones
        for change in kl.Circuit(17), kl.Circuit(17).h(range(9)).x(range(9)):
            both = change + ladder
            circuit.append(both).z(16).append(both.inverse()).reset(range(9, 17))
    found = kl.compile(circuit, kl.Probs(range(9)))()[0, -1]
    np.testing.assert_allclose(found, np.sin(5 * np.arcsin(2**-4.5)) ** 2, atol=1e-12)

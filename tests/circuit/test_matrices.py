"""The checks and keys of matrices that are too large for one strip or one hash."""

import numpy as np
import pytest
from scipy.stats import unitary_group

import ketlearn as kl

QUBITS = range(8)
UNITARY = unitary_group.rvs(256, random_state=0)
HERMITIAN = UNITARY + UNITARY.conj().T
PLACES = [(0, 255), (255, 0), (200, 200), (130, 140)]


def changed(matrix, place, by):
    result = matrix.copy()
    result[place] += by
    return result


@pytest.mark.parametrize("place", PLACES)
def test_a_matrix_that_is_hermitian_but_for_rounding_becomes_so(place):
    matrix = changed(HERMITIAN, place, 1e-12j)
    [block] = kl.Hermitian(matrix, QUBITS).blocks
    np.testing.assert_array_equal(block.entries, (matrix + matrix.conj().T) / 2)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("by", "cause"), [(1e-3j, "is not"), (np.nan, "NaN"), (np.inf, "NaN")])
def test_one_wrong_entry_is_refused(place, by, cause):
    with pytest.raises(kl.KetlearnError, match=cause):
        kl.Hermitian(changed(HERMITIAN, place, by), QUBITS)
    with pytest.raises(kl.KetlearnError, match=cause):
        kl.Circuit(8).unitary(changed(UNITARY, place, by), QUBITS)


def test_a_circuit_has_its_own_matrices_and_is_known_by_all_their_entries():
    def circuit(unitary, hermitian):
        return kl.Circuit(8).unitary(unitary, QUBITS).evolve(hermitian, 1.0, QUBITS)

    given = UNITARY.copy(), HERMITIAN.copy()
    keys = {circuit(*given).key()}
    for matrix in given:
        matrix[-1, -1] = 0
    assert circuit(UNITARY, HERMITIAN).key() in keys
    assert circuit(changed(UNITARY, -1, -2 * UNITARY[-1]), HERMITIAN).key() not in keys

"""The choice of qubits on a device, and the scatter of shots that models are trained with."""

from itertools import pairwise, permutations

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import ketlearn as kl
from ketlearn.backends.hardware.chip import Chip
from ketlearn.backends.noise.rules import Wiring
from ketlearn.backends.noise.scatter import Scattered


def chip_of(links, misreads, dead=()):
    """`links` maps each directed pair to its error."""
    singles = tuple((q,) for q in range(len(misreads)))
    errors = [("cx", pair, error) for pair, error in links.items()]
    errors += [("sx", q, float(q[0] in dead)) for q in singles] + [("measure", q, 0.3) for q in singles]
    gates = ("cx", tuple(links)), ("sx", singles), ("measure", ())
    wiring = Wiring("toy", len(misreads), gates, tuple(errors), tuple((p, p) for p in misreads))
    return Chip.of(kl.NoiseModel(wiring=wiring))


def pieces(qubits, links):
    ends = np.array([[qubits.index(q) for q in link.qubits] for link in links], int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(links)), ends), (len(qubits),) * 2), directed=False)[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_chain_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    grid = [(q, q + 1) for q in range(8) if q % 4 < 3] + [(q + 4, q) for q in range(4)]
    links, misreads = dict(zip(grid, rng.uniform(0.01, 0.02, 10), strict=True)), rng.uniform(0.01, 0.02, 8)
    either = links | {pair[::-1]: error for pair, error in links.items()}

    def error(chain):
        return misreads[list(chain)].sum() + sum(either.get(pair, np.inf) for pair in pairwise(chain))

    qubits, chosen = chip_of(links, misreads).pick(4)
    assert error(qubits) == pytest.approx(min(map(error, permutations(range(8), 4))))
    assert [set(link.qubits) for link in chosen] == list(map(set, pairwise(qubits)))
    assert all(links[link.qubits] == link.error and link.gate == "cx" for link in chosen)


def test_a_tree_serves_where_a_chain_is_missing_or_bad():
    star = dict.fromkeys([(0, 1), (0, 2), (0, 3)], 0.01)
    for chip in chip_of(star, [0.01] * 4), chip_of(star | {(3, 4): 0.4}, [0.01] * 5):
        qubits, links = chip.pick(4)
        assert sorted(qubits) == [0, 1, 2, 3]
        assert {link.qubits for link in links} == set(star)


def test_dead_parts_are_left_out():
    chip = chip_of(dict.fromkeys(pairwise(range(7)), 0.01) | {(1, 2): 1.0}, [0.01] * 7, dead=[6])
    assert sorted(chip.pick(4)[0]) == [2, 3, 4, 5]
    qubits, links = chip.pick(6)
    assert (sorted(qubits), len(links), pieces(qubits, links)) == (list(range(6)), 4, 2)
    with pytest.raises(kl.LimitError, match="needs 7 qubits, but toy has 7, of which 6 can be used"):
        chip.pick(7)


def test_what_is_not_a_calibrated_device_is_refused():
    for given, cause in (5, "not int"), (kl.NoiseModel().with_readout_error(0.1), "of a whole device"):
        with pytest.raises(kl.KetlearnError, match=cause):
            Chip.of(given)


def pair():
    circuit = kl.Circuit(2)
    x, w = circuit.inputs(1), circuit.weights(2)
    return circuit.ry(x[0] + w[0], 0).ry(w[1], 1)


@pytest.mark.parametrize(
    "readout", [[kl.Z(0), 2 * kl.Z(0) - 3 * kl.X(1) + 1, kl.Projector("10", [0, 1])], kl.Probs([1, 0])]
)
def test_the_scatter_is_that_of_true_shots(readout):
    noise, rows = kl.NoiseModel().with_readout_error(0.1, 0.02), np.full((4000, 1), 0.5)
    backends = Scattered(kl.Simulator(noise=noise), 200), kl.Simulator(200, noise, seed=0)
    found, true = (kl.compile(pair(), readout, backend)(rows, [0.6, 0.9]) for backend in backends)
    np.testing.assert_allclose(found.mean(axis=0), true.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(found.std(axis=0), true.std(axis=0), rtol=0.07)


def test_repeating_scatter_has_the_gradient_of_its_values():
    f = kl.compile(pair(), [kl.Z(0) + kl.X(1), kl.Projector("0", [1])], Scattered(kl.Simulator(), 30, True))
    rows, weights = np.array([[0.1], [0.8], [-0.6]]), np.array([0.6, 0.9])  # the last row's Z is certain
    outputs, pull = f.vjp(rows, weights)
    slopes = [(f(rows, weights + step) - f(rows, weights - step)).sum() / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(pull(np.ones_like(outputs))[1], slopes, atol=1e-6)

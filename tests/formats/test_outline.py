"""The outline of a circuit shows its layers and what repeats."""

import numpy as np
from matplotlib import pyplot

import ketlearn as kl
from ketlearn.formats.drawing.figure import figure_of
from ketlearn.formats.drawing.outline import outline


def words(circuit):
    figure = figure_of(outline(circuit), 11)
    pyplot.close(figure)
    return [text.get_text() for text in figure.axes[0].texts]


def test_layers_that_repeat_are_drawn_once_with_their_count():
    short, long = (words(kl.feature_maps.angle(3) + kl.ansatze.real_amplitudes(3, n)) for n in (4, 400))
    assert [word.replace("400", "4") for word in long] == short
    assert "4 times" in short and short.count("RY") == 6 and "x[2]" in short


def test_layers_that_differ_are_not_folded():
    circuit = kl.Circuit(3)
    for pair in (0, 1), (1, 0):
        circuit.h(0).h(1).cnot(*pair)
    assert not outline(circuit).repeats and words(circuit).count("H") == 4


def test_many_entanglers_are_one_block_with_their_pattern():
    assert {"RZZ", "all pairs", "2 times"} <= set(words(kl.feature_maps.iqp(8, 2)))
    assert "ring" in words(kl.ansatze.strongly_entangling(12))
    wide = words(kl.ansatze.hardware_efficient(100, 1))
    assert {"chain", "q5", "q95", "89 qubits in the middle are not drawn."} <= set(wide) and "q6" not in wide


def test_a_circuit_with_no_structure_is_cut_and_says_so():
    rng, circuit = np.random.default_rng(0), kl.Circuit(20)
    for first, second in (rng.choice(20, 2, replace=False).tolist() for _ in range(2000)):
        circuit.h(first).cnot(first, second)
    assert "only its start is drawn" in words(circuit)[-1]

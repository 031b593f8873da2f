import io

import numpy as np
import pytest
from hypothesis import given, settings
from matplotlib import pyplot
from random_circuits import random_circuit, seeds
from rich.cells import cell_len

import ketlearn as kl
from ketlearn.formats.drawing import to_figure, to_text
from ketlearn.formats.drawing.figure import figure_of
from ketlearn.formats.drawing.outline import outline


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_text_shows_names_controls_and_measurements():
    c = kl.Circuit(3)
    x, theta = c.inputs(1), c.weights(name="theta")
    c.h(0).rx(2 * x[0] + theta, 1).cnot(2, 0).crz(-np.pi / 2, 0, 1).gphase(0.25)
    c.measured = [2, 0]
    assert str(c).splitlines() == [
        "0: ──H──────────────────╭X─╭●─────────M1──",
        "1: ──RX(2*x[0] + theta)─│──╰RZ(-π/2)──────",
        "2: ─────────────────────╰●────────────M0──",
        "Global phase: 0.25",
    ]


def test_a_fraction_of_pi_inside_an_expression_keeps_its_meaning():
    c = kl.Circuit(1)
    assert "RX(x/(π/2))" in str(c.rx(c.inputs() / (np.pi / 2), 0))


@settings(max_examples=20)
@given(seeds)
def test_wrapped_text_fits_and_loses_nothing(seed):
    c = random_circuit(np.random.default_rng(seed), 4, 40)
    wrapped, whole = to_text(c, width=140), to_text(c, width=10**6)
    assert max(map(len, wrapped.splitlines())) <= 140
    for q in range(4):
        pieces = [line[4:-1] for line in wrapped.splitlines() if line.startswith(f"{q}: ")]
        assert "".join(pieces) == whole.splitlines()[q][4:-1]


def test_long_and_wide_circuits_are_cut_with_a_note():
    c = kl.Circuit(5000)
    for _ in range(3000):
        c.h(4000)
    assert str(c).count("H") == 1000
    assert "first 1,000 of 3,000 gates" in str(c)
    assert "4,999 idle qubits" in str(c)
    assert to_text(c, max_gates=None).count("H") == 3000
    assert texts(c.draw(max_gates=30)).count("H") == 30


def test_an_enormous_expression_is_summarised():
    c = kl.Circuit(1)
    angle = c.weights(1)[0]
    for _ in range(200):
        angle = angle * angle
    assert "RX(f(w[0]))" in str(c.rx(angle, 0))


def test_names_stay_text():
    c = kl.Circuit(1)
    c.rx(c.weights(name="$\\oops$\x1b[2J"), 0)
    assert "\x1b" not in str(c)
    figure = c.draw()
    figure.savefig(io.BytesIO(), format="png")
    assert "$\\oops$?[2J" in texts(figure)


def test_figure_labels_every_gate_and_wraps():
    c = kl.feature_maps.angle(3) + kl.ansatze.strongly_entangling(3, 6)
    figure = to_figure(c, width=8)
    assert figure.get_figwidth() <= 8
    assert texts(figure).count("Rot") == 18
    assert {"x[2]", "w[5,2,0], w[5,2,1], w[5,2,2]"} <= set(texts(figure))
    assert texts(figure).count("q0") > 1


def test_every_kind_of_gate_and_the_empty_circuit_can_be_drawn():
    for c in random_circuit(np.random.default_rng(0), 4, 120, amplitudes=True), kl.Circuit(2):
        assert "q1" in texts(c.draw())
        assert "1: " in str(c)


def test_a_figure_too_large_to_hold_is_refused():
    c = kl.Circuit(9000)
    c.measured = list(range(9000))
    with pytest.raises(kl.LimitError, match="square inches"):
        c.pauli_rot(c.weights(name="a_rather_long_name_for_a_single_weight"), "X", 0).draw()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437", "gbk"])
def test_text_is_drawn_in_any_encoding(encoding, monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    c = kl.Circuit(3)
    c.rx(np.pi, 0).sdg(1).ry(c.weights(name="θ"), 2).toffoli(0, 1, 2)
    print(c)
    stream.seek(0)
    lines = stream.read().splitlines()
    assert len(lines) == 3 and len({cell_len(line) for line in lines}) == 1
    if encoding == "ascii":
        assert lines == ["0: --RX(pi)-----/*--", "1: --Sdg--------|*--", r"2: --RY(\u03b8)-\X--"]


def test_printed_results_fit_an_ascii_stream(monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    X = np.linspace(0, 1, 20)[:, None]
    model = kl.KernelRegressor().fit(X, X[:, 0])
    text = str(kl.robustness(model, X, X[:, 0], shots=[10], noise=[0.1], repeats=2))
    assert text.isascii() and "R^2" in text and "+/-" in text


def steered():
    c = kl.Circuit(3)
    a, b = c.h(0).measure(0, reset=True), c.measure(1, postselect=1)
    with c.when(a):
        c.x(2)
    with c.when(a | ~b):
        c.cnot(1, 2)
    c.measured = [a.bit, 2]
    return c


def test_a_gate_names_the_measurements_that_steer_it_and_follows_them():
    assert str(steered()).splitlines() == [
        "0: ──H────────M(m0)──|0>──────────────────────────",
        "1: ──M(m1=1)──────────────────╭●──────────────────",
        "2: ──────────────────X{if m0}─╰X{if m0 | ~m1}──M──",
        "Measured: m0, q2",
    ]
    figure = steered().draw()
    assert {"m0", "m1=1", "|0>", "if m0", "if m0 | ~m1"} <= set(texts(figure))
    assert sum(line.is_dashed() for line in figure.axes[0].lines) == 3
    assert "X if m" in texts(figure_of(outline(steered()), 14))


def test_channels_dense_gates_and_evolutions_have_labels():
    c = kl.Circuit(12)
    t = c.weights(name="t")
    c.channel(kl.Channel.amplitude_damping(t), 0).channel(kl.Channel.depolarizing(0.01, 2), [0, 1])
    c.evolve(kl.X(0) + kl.Z(0), t).diagonal([0, t], [1]).givens(t, 1, 0).double_excitation(t, 0, 1, 2, 3)
    text = to_text(c.input_unitary(range(12)), width=1000)
    for label in (
        "Amplitude damping(t)",
        "Depolarizing(0.01)",
        "Evolve(t)",
        "Diagonal(0, t)",
        "G:1(t)",
        "G2(t)",
    ):
        assert label in text
    assert "U(x[0,0,0], …, x[4095,4095,1])" in text
    assert "Depolarizing" in texts(c.draw())

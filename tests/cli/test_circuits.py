"""`ketlearn draw`, `convert` and `fit --circuit`."""

from pathlib import Path

import numpy as np
import pytest

import ketlearn as kl
from ketlearn.formats.languages import SUFFIXES

CIRCUIT = kl.feature_maps.angle(2, "Y") + kl.ansatze.real_amplitudes(2, 2)
ROWS = np.random.default_rng(0).normal(size=(5, 2))
WEIGHTS = np.linspace(0, 1, CIRCUIT.n_weights)


@pytest.fixture(autouse=True)
def program(tmp_path):
    kl.write_circuit(CIRCUIT, tmp_path / "c.qasm")


def test_draw(command):
    assert command("draw c.qasm").out.count("RY") == 8
    for suffix, start in ("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml"):
        assert command(f"draw c.qasm -o c.{suffix}").status == 0
        assert Path(f"c.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_convert_keeps_the_probabilities(command, suffix):
    assert suffix in command("convert --help").out
    assert command(f"convert c.qasm out{suffix}").status == 0
    after, before = (
        kl.compile(c, kl.Probs())(ROWS, WEIGHTS) for c in (kl.read_circuit(f"out{suffix}"), CIRCUIT)
    )
    assert np.allclose(after, before, atol=1e-12)


def test_native_qcis_takes_numbers_for_the_parameters(command):
    assert command("convert c.qasm out.qcis --native").refuses("--features")
    command("convert c.qasm out.qcis --native --features=-1,2 --weights", ",".join(map(str, WEIGHTS)))
    found = kl.compile(kl.read_circuit("out.qcis"), kl.Probs())()
    assert np.allclose(found, kl.compile(CIRCUIT, kl.Probs())([[-1, 2]], WEIGHTS))


def test_fit_a_circuit_then_export_it_with_its_weights(command, trees):
    assert command("fit trees.csv -t kind --drop site --circuit c.qasm -o m.ketl --json").json["score"] > 0.85
    assert command("convert m.ketl trained.qasm").status == 0
    found = kl.compile(kl.read_circuit("trained.qasm"), kl.Probs())(ROWS)
    assert np.allclose(found, kl.compile(CIRCUIT, kl.Probs())(ROWS, kl.load("m.ketl")[-1].weights_))


def test_a_circuit_without_weights_is_a_feature_map(command, trees):
    kl.write_circuit(kl.feature_maps.iqp(2), "map.isq")
    assert command("fit trees.csv -t kind --circuit map.isq -o m.ketl --json").json["model"] == "kernel"
    command("convert m.ketl out.qasm")
    exported = kl.FidelityKernel(kl.read_circuit("out.qasm"))
    assert np.allclose(exported(ROWS), kl.load("m.ketl")[-1].kernel_(ROWS))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("convert c.qasm c.qasm", "also an input"),
        ("convert c.qasm c.py", "Cannot tell the format"),
        ("convert c.qasm out.qasm --native", "native is for .qcis files"),
        ("convert c.qasm out.isq --qasm-version 2", "version is for .qasm files"),
        ("convert c.qasm out.qasm --qasm-version 2", "OpenQASM 2 has no parameters"),
        ("draw c.qasm --int-arg 1", "int_args is for .isq files"),
        ("draw c.qasm -o c.gif", "Cannot tell the format"),
        ("draw absent.qasm", "absent.qasm"),
        ("fit trees.csv -t kind --circuit c.qasm --no-scale", "4 features"),
        ("fit trees.csv -t kind --circuit c.qasm -m boltzmann", "circuit of its own"),
    ],
)
def test_bad_input(command, trees, words, cause):
    assert command(words).refuses(cause)


def test_a_mistake_in_a_program_is_placed_and_harms_no_output(command):
    Path("bad.qasm").write_text('OPENQASM 3;\ninclude "stdgates.inc";\nqubit[1] q;\nh q[4];\n')
    Path("out.isq").write_text("old")
    run = command("convert bad.qasm out.isq")
    assert run.status == 1
    assert "bad.qasm" in run.err
    assert "h q[4];" in run.err
    assert Path("out.isq").read_text() == "old"


def test_a_program_with_feedback_is_drawn_and_converted(command):
    Path("steer.qasm").write_text(
        "qubit[2] q; bit[2] c; h q[0]; c[0] = measure q[0]; if (c[0]) x q[1]; c[1] = measure q[1];"
    )
    assert "X{if m0}" in command("draw steer.qasm").out
    assert command("draw steer.qasm -o steer.png").status == 0
    for target in "out.isq", "out.qasm --qasm-version 2":
        assert command(f"convert steer.qasm {target}").status == 0
        found = kl.compile(kl.read_circuit(target.split()[0]), kl.Probs())()
        np.testing.assert_allclose(found, [[0.5, 0, 0, 0.5]], atol=1e-12)
    assert command("convert steer.qasm out.qcis").refuses("QCIS has no mid-circuit measurement")


def test_a_model_reads_a_programs_measured_bits_by_default():
    text = "param x, t; qbit q[2]; procedure main() { Ry(x + t, q[0]); if (M(q[0])) X(q[1]); M(q[1]); }"
    model = kl.VariationalClassifier(kl.from_isq(text), max_iter=1).fit(ROWS[:, :1], [0, 0, 1, 1, 1])
    assert model.predict_proba(ROWS[:, :1]).shape == (5, 2)

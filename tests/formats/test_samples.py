"""Programs whose probabilities were computed elsewhere."""

import json

import numpy as np
import pytest

import ketlearn as kl


@pytest.mark.parametrize("language", ["isq", "qasm"])
def test_samples_give_their_probabilities(shared, language):
    folder = shared / "formats" / language
    programs = json.loads((folder / "expected.json").read_text())["programs"]
    assert len(programs) >= 10
    for name, expected in programs.items():
        arguments = {key: expected.get(key) for key in ("int_args", "double_args")}
        circuit = kl.read_circuit(folder / name, **arguments)
        weights = [v for block in circuit.weight_blocks for v in np.ravel(expected["params"][block.name])]
        assert (circuit.n_qubits, circuit.measured) == (expected["qubits"], expected["measured"]), name
        found = kl.compile(circuit, kl.Probs())(weights=weights)[0]
        np.testing.assert_allclose(found, expected["probabilities"], atol=1e-9, rtol=0, err_msg=name)


def test_the_iris_qcis_names_its_blocks(shared):
    text = json.loads((shared / "formats" / "iris_reference.json").read_text())["qcis"]
    circuit = kl.from_qcis(text)
    assert (circuit.input_blocks, circuit.weight_blocks) == ([("inputs", (4,))], [("weights", (32,))])
    assert circuit.to_qcis().strip() == text.strip()

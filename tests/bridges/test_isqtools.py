"""isqtools' classes on our engine. Reference numbers come from isqtools 1.5.0 or from closed forms."""

import copy
import json
import re
import sys
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from matplotlib import pyplot

import ketlearn as kl
from ketlearn.isqtools import Drawer, IsqCircuit, NumpyBackend, TorchBackend

torch = pytest.importorskip("torch")

QCIS = "RY Q2 theta\nH Q0\nT Q0\nRX Q5 w[1]\nCZ Q2 Q0\nRY Q0 w[0]*theta\nCNOT Q0 Q5\nM Q5\nM Q2"
THETA, W = 0.8, [0.3, -1.1]


def expected(theta=THETA, w=W):
    circuit = kl.Circuit(3).ry(theta, 1).h(0).t(0).rx(w[1], 2).cz(1, 0).ry(w[0] * theta, 0).cnot(0, 2)
    return naive.read(circuit, kl.Probs([2, 1]))


def tutorial_code(text):
    """The code of the tutorial's text, which is every paragraph that is not prose, up to its last section."""
    text = text.partition("\nEnvironment Information\n")[0]
    before, program, after = re.split(r'(?s)(FILE_CONTENT = """.*?""")', text)

    def code(part):
        for paragraph in re.split(r"\n\n+(?=\S)", part):
            try:
                compile(paragraph, "tutorial", "exec")
            except SyntaxError:
                continue
            if not paragraph.strip().isalpha() and not paragraph.startswith("Text("):  # headings, outputs
                yield paragraph

    return "\n".join([*code(before), program, *code(after)])


@pytest.mark.filterwarnings("ignore")
def test_the_iris_tutorial_with_only_its_imports_changed(shared, capsys, monkeypatch):
    code = tutorial_code((shared / "tutorials" / "iris-isq.txt").read_text(encoding="utf-8"))
    pytest.importorskip("torch._dynamo")  # an optimiser loads it, and it must not meet the stand-in below
    monkeypatch.setitem(sys.modules, "tqdm", SimpleNamespace(trange=range))  # only its progress bar
    names = {}
    exec(code.replace("from isqtools", "from ketlearn.isqtools"), names)
    printed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert float(printed["Final validation accuracy"]) == pytest.approx(0.93333, abs=5e-6)
    assert float(printed["Final validation loss"]) == pytest.approx(0.977038, abs=5e-7)
    reference = json.loads((shared / "formats" / "iris_reference.json").read_text())
    for epoch, loss in reference["validation_loss_after_epoch"].items():
        assert names["loss_list"][int(epoch) - 1] == pytest.approx(loss, abs=1e-5)
    assert names["qc"].qcis == reference["qcis"].strip()
    assert "weights[31]" in {text.get_text() for text in names["dr"].fg.axes[0].texts}
    pyplot.close("all")


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [(None, np.float64), (TorchBackend(), torch.float32), (TorchBackend(torch.complex128), torch.float64)],
)
def test_probabilities_and_parity(backend, dtype):
    program = IsqCircuit(qcis=QCIS, backend=backend)
    tolerance = 1e-7 if dtype is torch.float32 else 1e-12
    for w in (W, np.array([*W, 9.0]), torch.tensor(W, dtype=torch.float64)):
        found = program.measure(theta=THETA, w=w, unused=1)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected(), atol=tolerance)
    parity = program.pauli_measure(theta=THETA, w=W)
    assert float(parity) == pytest.approx(expected() @ [1, -1, -1, 1], abs=tolerance)
    np.testing.assert_array_equal(IsqCircuit(qcis="H Q0", backend=backend).measure().tolist(), [1.0])


def test_the_state_has_isqtools_order_of_qubits_and_phase_of_t():
    found = IsqCircuit(qcis="X Q7\nH Q2\nT Q2\nM Q2").state()
    np.testing.assert_allclose(
        found, np.array([0, 0, 1, 1]) * np.exp([0, 0, -1j, 1j] * np.array(np.pi / 8)) / 2**0.5
    )


def test_samples():
    program = IsqCircuit(qcis="X Q0\nRY Q1 t\nM Q1\nM Q0", sample=True, shots=4000)
    counts = program.measure(t=1.0, rng_seed=3)
    assert counts == program.measure(t=1.0, rng_seed=3) != program.measure(t=1.0)
    assert list(program.sort_dict(counts)) == ["01", "11"] and sum(counts.values()) == 4000
    np.testing.assert_allclose(
        program.dict2array(counts), [0, np.cos(0.5) ** 2, 0, np.sin(0.5) ** 2], atol=0.03
    )
    assert program.pauli_measure(t=1.0, rng_seed=3) == (counts["11"] - counts["01"]) / 4000


def test_files_and_the_arguments_of_main(tmp_path):
    path = tmp_path / "program.isq"
    path.write_text("procedure main(int i[], double d[]) { qbit q[i[0]]; Rx(d[0], q[1]); M(q[1]); }")
    program = IsqCircuit(path, int_param=3, double_param=[0.5])
    assert str(program) == "RX Q1 0.5\nM Q1"
    (tmp_path / "program.qcis").write_text(program.qcis)
    np.testing.assert_allclose(IsqCircuit(str(tmp_path / "program.qcis")).measure()[1], np.sin(0.25) ** 2)


@pytest.mark.parametrize("in_dims", [(0, None), (1, None), None])
def test_a_layer_has_the_values_and_gradients_of_each_row_alone(in_dims):
    from ketlearn.isqtools import TorchLayer

    program = IsqCircuit(qcis=QCIS, backend=TorchBackend(torch.complex128))

    def sample(inputs, weights):
        return program.measure(theta=inputs[0] * inputs[1], w=[weights[0], 2 * weights[1]])

    start = torch.tensor(W, dtype=torch.float64)
    layer = TorchLayer(sample, 2, is_vmap=bool(in_dims), in_dims=in_dims, initial_weights=start)
    rows = torch.tensor([[0.3, 1.2], [-0.7, 0.9]], dtype=torch.float64, requires_grad=True)

    def outputs(rows, weights):
        def call(inputs):
            return torch.func.functional_call(layer, {"weights": weights}, inputs)

        return call(rows.T if in_dims[0] else rows) if in_dims else torch.stack([call(row) for row in rows])

    alone = [expected(a * b, [W[0], 2 * W[1]]) for a, b in rows.tolist()]
    np.testing.assert_allclose(outputs(rows, layer.weights).detach(), alone, atol=1e-12)
    assert torch.autograd.gradcheck(outputs, (rows, layer.weights))


def test_nested_maps_and_functional_gradients():
    program = IsqCircuit(qcis="RX Q0 a\nRX Q0 b[0]\nM Q0", backend=TorchBackend(torch.complex128))
    a, b = torch.linspace(0, 1, 3).double(), torch.linspace(1, 2, 2).double()[:, None]

    def parity(a, b):
        return program.pauli_measure(a=a, b=b)

    table = torch.vmap(torch.vmap(parity, (None, 0)), (0, None))(a, b)
    torch.testing.assert_close(table, torch.cos(a[:, None] + b.T))
    torch.testing.assert_close(torch.vmap(torch.func.grad(parity), (0, None))(a, b[0]), -torch.sin(a + 1))
    torch.testing.assert_close(
        torch.func.grad(lambda a: torch.vmap(parity, (0, None))(a, b[0]).sum())(a), -torch.sin(a + 1)
    )
    np.testing.assert_array_equal(copy.deepcopy(program).measure(a=1, b=[2]), program.measure(a=1, b=[2]))


def test_a_layer_may_return_several_tensors():
    from ketlearn.isqtools import TorchLayer

    program = IsqCircuit(qcis="RX Q0 t\nM Q0", backend=TorchBackend())
    layer = TorchLayer(lambda x, w: (program.pauli_measure(t=x), program.pauli_measure(t=w)), 1)
    rows = torch.tensor([0.1, 0.2, 0.3])
    torch.testing.assert_close(layer(rows), (rows.cos(), layer.weights.cos().expand(3)))


def test_the_drawer_saves(tmp_path):
    drawer = Drawer()
    drawer.plot(QCIS, show_param=True)
    drawer.save(tmp_path / "circuit.png")
    assert pyplot.imread(tmp_path / "circuit.png").std() > 0
    pyplot.close(drawer.fg)


@pytest.mark.parametrize("backend", [NumpyBackend(), TorchBackend()])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"w": W}, "needs the parameter theta"),
        ({"theta": 1, "w": [1]}, "at least 2 numbers"),
        ({"theta": 1, "w": [W, W]}, "at least 2 numbers"),
        ({"theta": W, "w": W}, "one number"),
        ({"theta": np.nan, "w": W}, "NaN"),
        ({"theta": "1 + 1", "w": W}, "numbers"),
        ({"theta": None, "w": W}, "values of theta"),
    ],
)
def test_wrong_parameters_are_refused(backend, params, message):
    with pytest.raises(kl.KetlearnError, match=message):
        IsqCircuit(qcis=QCIS, backend=backend).measure(**params)

import numpy as np
import pytest

import ketlearn as kl

STATES, LABELS = np.array([[1, 0], [1j, 0], [0, 1], [0, 1j]] * 5), [0, 0, 1, 1] * 5


@pytest.mark.parametrize("rows", [STATES, STATES.tolist()], ids=["array", "list"])
@pytest.mark.parametrize(
    "name", ["VariationalClassifier", "VariationalRegressor", "KernelClassifier", "KernelRegressor"]
)
def test_default_models_say_how_to_give_states(name, rows):
    with pytest.raises(kl.KetlearnError, match=r"feature_maps\.amplitude\(n_qubits\)"):
        getattr(kl, name)().fit(rows, LABELS)


def test_the_advice_works():
    encoding = kl.feature_maps.amplitude(1)
    for model in (
        kl.VariationalClassifier(encoding + kl.ansatze.strongly_entangling(1), random_state=0),
        kl.KernelClassifier(kl.FidelityKernel(encoding)),
    ):
        assert model.fit(STATES, LABELS).score(STATES, LABELS) == 1

"""Small models that between them hold every class that can be stored.

`python tests/store/sample_models.py` writes those that the current format version has no file for, with their
answers. A file, once written, is never changed: it stands for those that users keep.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn import compose, decomposition, feature_selection, impute, linear_model, preprocessing
from sklearn.base import is_classifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import ketlearn as kl
from ketlearn.backends.hardware.backend import Detached
from ketlearn.backends.noise.model import Wiring
from ketlearn.estimators.unentangled import Unentangled
from ketlearn.store.files import VERSION
from ketlearn.study.compare.trials import Trial, pipeline
from ketlearn.study.data.preparation import preparation
from ketlearn.zoo.registry import CLASSES

SAMPLES = Path(__file__).parent / "samples"
IMAGES = np.sin(np.arange(24 * 16).reshape(24, 16) ** 2.0)
X = IMAGES[:, :3] * np.where(np.arange(24) == 5, 1e4, 1)[:, None]
LABELS = np.array(["ash", "elm", "oak"])[np.arange(24) % 3]
VALUES = IMAGES[:, 0] - IMAGES[:, 1] ** 2
TABLE = pd.DataFrame(
    {
        **dict(zip("abc", IMAGES.T, strict=False)),
        "gaps": np.where(IMAGES[:, 3] > 0.5, np.nan, IMAGES[:, 3]),
        "site": np.array(list("nnnnnnnnnsssssssssseewwx"), object),
        "town": np.array([f"town {k % 15}" for k in range(24)], object),
    }
)
ROWS = {"numbers": X, "images": IMAGES, "table": TABLE}


def own_models():
    iqp = kl.feature_maps.iqp(3)
    circuit = iqp + kl.ansatze.strongly_entangling(3, 1)
    noise = kl.NoiseModel().after(kl.Channel.amplitude_damping(0.1), "cnot", [0, 1]).with_readout_error(0.02)
    readout = [kl.Z(0), kl.X(1) @ kl.Y(2) - 0.5, kl.Projector("10", [2, 0])]
    short = {"max_iter": 2, "random_state": 0, "scale_features": True}
    yield "noisy", kl.VariationalClassifier(circuit, readout, backend=kl.Simulator(noise=noise), **short)
    mitigated = kl.Mitigated(kl.Simulator(noise=noise), extrapolate=(1, 3), flips=1)
    yield "mitigated", kl.VariationalRegressor(circuit, backend=mitigated, **short)
    yield "unentangled", kl.VariationalRegressor(circuit, backend=Unentangled(kl.Simulator()), **short)
    gates = (("cz", ((0, 1),)), *((name, ((0,), (1,))) for name in ("rz", "sx")))
    errors = tuple((name, qubits, 0.01) for name, places in gates for qubits in places)
    device = kl.NoiseModel(
        wiring=Wiring("pair", 2, gates, errors, ((0.01, 0.03), (0.02, 0.05)), "2026-01-02")
    )
    yield "hardware", kl.VariationalClassifier(hardware=device, **short)
    yield "hardware-kernel", kl.KernelClassifier(hardware=device)
    yield "fidelity", kl.KernelClassifier(kl.FidelityKernel(circuit + iqp, max_iter=2), random_state=0)
    narrow = kl.ProjectedKernel(kl.feature_maps.iqp(2), gamma="scale")
    yield "projected", kl.KernelRegressor(narrow, scale_features=True, landmarks=8, random_state=0)
    sequences = kl.Lags(2), kl.EchoStateNetwork(3, random_state=0), kl.Reservoir(3, warm_up=5, random_state=0)
    yield "born", kl.BornMachine(binarize=0.0, n_qubits=4, max_iter=2, random_state=0)
    yield "sequences", make_pipeline(*sequences, linear_model.Ridge())


def scikit_learn_models():
    numbers, p = ["a", "b", "c"], preprocessing
    scalers = (
        p.StandardScaler,
        p.MinMaxScaler,
        p.MaxAbsScaler,
        p.RobustScaler,
        p.Normalizer,
        p.PowerTransformer,
    )
    columns = compose.make_column_transformer(
        *((kind(), numbers) for kind in scalers),
        (p.QuantileTransformer(n_quantiles=5), slice("a", "b")),
        (make_pipeline(feature_selection.VarianceThreshold(), decomposition.TruncatedSVD(2)), [0, 1, 2]),
        (impute.SimpleImputer(add_indicator=True), ["gaps"]),
        (impute.MissingIndicator(), ["gaps"]),
        (p.OneHotEncoder(min_frequency=3, drop="first"), ["site"]),
        (p.OrdinalEncoder(max_categories=3, encoded_missing_value=-1), ["site", "gaps"]),
        ("passthrough", ["c"]),
    )
    yield "columns", make_pipeline(columns, decomposition.PCA(3), linear_model.LogisticRegression())
    chosen = compose.make_column_transformer(
        (impute.SimpleImputer(), numbers), ("drop", slice("gaps", "town"))
    )
    filled = impute.SimpleImputer(strategy="constant", fill_value=2), TABLE.columns[2:4].astype(object)
    rest = compose.make_column_transformer(filled, ("drop", ["site", "town"]), remainder=p.MaxAbsScaler())
    yield "remainder", make_pipeline(rest, linear_model.Ridge())
    yield "ridge", make_pipeline(chosen, linear_model.Ridge()).set_output(transform="pandas")


def fitted_models():
    """Each name, with a fitted model and the key of its rows."""
    listed = [(name, model, "numbers") for name, model in own_models()]
    listed += [(name, model, "table") for name, model in scikit_learn_models()]
    listed.append(("command", pipeline(preparation(), kl.KernelClassifier()), "table"))
    if VERSION > 1:
        listed.append(("against-the-rest", OneVsRestClassifier(linear_model.LogisticRegression()), "images"))
    elif sklearn.__version__.startswith("1.7"):
        listed.append(
            ("liblinear", linear_model.LogisticRegression(penalty="l1", solver="liblinear"), "images")
        )
    for kind in CLASSES.values():
        small = {"max_steps": 2, "n_layers": 1, "n_episodes": 3, "kernel_shape": 1, "n_qchannels": 1}
        model = kind(**{name: small[name] for name in kind().get_params() if name in small})
        listed.append((f"zoo-{kind.short_name}", model, "images" if kind.takes_images else "numbers"))
    for name, model, rows in listed:
        labels = LABELS == "ash" if getattr(model, "takes_images", False) else LABELS
        with warnings.catch_warnings(action="ignore"):
            yield name, model.fit(ROWS[rows], labels if is_classifier(model) else VALUES), rows


def plain_values():
    wired = kl.NoiseModel(wiring=Wiring("pair", 2, (("cz", ((0, 1),)), ("sx", ((0,), (1,))))))
    trial = Trial(LABELS, np.eye(3)[np.arange(24) % 3], 1, 0.5, 0.25, 1.0, [0.7], ["a warning"], None)
    device = kl.QiskitBackend(Detached("some device"), 77, run="first", folder="/runs", layout=[2, 0])
    return {("model", 0): trial, "others": [wired, device, kl.Probs([1, 0]), kl.State()]}


def readouts():
    """A circuit, some readouts of it, and a shadow."""
    circuit = kl.Circuit(4)
    w = circuit.weights(4)
    circuit.ry(w, range(4)).cnot(0, 1)
    dense = kl.Hermitian(IMAGES[:16] + IMAGES[:16].T, range(4)) + kl.Fidelity(kl.Circuit(1).h(0), 2)
    listed = [[w[0] * dense + np.sin(w[1]) * kl.Z(3), kl.Fidelity([0.6, 0.8j], 1)], kl.DensityMatrix([1, 0])]
    first, second = circuit.copy().measure([0, 1])
    return circuit, listed, first & ~second, kl.ClassicalShadow([[[0, 1]]], [[[2, 0]]], [3, 1])


def answers(model, rows):
    if isinstance(model, kl.BornMachine):
        return model.mmd(ROWS[rows])
    return model.predict_proba(ROWS[rows]) if is_classifier(model) else model.predict(ROWS[rows])


def write_missing():
    folder = SAMPLES / f"version-{VERSION}"
    folder.mkdir(exist_ok=True)
    for name, values in ("plain", plain_values), ("readouts", readouts):
        if not (path := folder / f"{name}.ketl").exists():
            kl.save(values(), path)
    for name, model, rows in fitted_models():
        if name in ("columns", "remainder", "ridge", "liblinear"):
            name += "-scikit-learn-" + "-".join(sklearn.__version__.split(".")[:2])
        if not (path := folder / f"{name}.ketl").exists():
            kl.save(model, path)
            found = answers(model, rows)[:8].round(12).tolist()
            path.with_suffix(".json").write_text(json.dumps({"rows": rows, "answers": found}) + "\n")


if __name__ == "__main__":
    write_missing()

"""What a model file holds of a variational model."""

import math
from typing import Any

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import READOUT, State, resolve
from ketlearn.estimators.scaling import AngleScaler, check_width
from ketlearn.schema import (
    ANYTHING,
    AUTO,
    BACKEND,
    COUNT,
    FEATURES,
    LARGEST,
    NONE,
    NUMBER_FOR_FIT,
    NUMBERS,
    POSITIVE,
    SEED,
    TEXT,
    array,
    each,
    expect,
    fields,
    instance,
    mapping,
    real,
    row,
    whole,
)
from ketlearn.training import minimize
from ketlearn.training.plan import STORED_STATE, check_stored_state
from ketlearn.training.steppers import STEPPERS

SETTINGS = {
    "circuit": NONE | instance(Circuit),
    "readout": NONE | READOUT,
    "optimizer": TEXT.that(
        "naming an optimiser", lambda name: minimize.optimizer_name(name) in (*STEPPERS, *minimize.METHODS)
    ),
    "optimizer_options": NONE | mapping(TEXT, ANYTHING),
    "learning_rate": NUMBER_FOR_FIT,
    "weight_decay": NUMBER_FOR_FIT,
    "max_iter": NUMBER_FOR_FIT,
    "batch_size": NUMBER_FOR_FIT,
    "initial_weights": NONE | NUMBERS,
    "random_state": SEED,
    "backend": BACKEND,
    "scale_features": AUTO | instance(bool, np.bool_),
    **dict.fromkeys(["calibrate", "shuffle", "early_stopping", "warm_start"], instance(bool, np.bool_)),
    "validation_fraction": NUMBER_FOR_FIT,
    "tol": NUMBER_FOR_FIT,
    "n_iter_no_change": NUMBER_FOR_FIT,
    "verbose": NUMBER_FOR_FIT,
}
LEARNED = {
    **FEATURES,
    "scaler": NONE | instance(AngleScaler),
    "circuit": instance(Circuit),
    "readout": READOUT,
    "weights": NUMBERS,
    "output_scale": array("outputs"),
    "output_bias": array("outputs"),
    "rate_factor": POSITIVE,
    "decay_factor": real(0),
    "n_iter": whole(),
    "training": fields(
        state=STORED_STATE,
        seed=whole(),
        epochs_before=whole(),
        data=each(whole(), 3, list),
        warm_up=NONE
        | row(
            array("held", "features", of="fc", most=LARGEST),
            array("held", of="iu", least=0) | array("held", None, most=LARGEST),
            array("held", least=0, most=LARGEST),
        ),
        rows=COUNT,
        mean_weight=real(5e-324, LARGEST),
    ),
}


def check_stored(model: Any) -> None:
    circuit, columns = model.circuit_, len(model.output_scale_)
    check_width(model.scaler_, model.n_features_in_, circuit)
    expect(
        np.shape(model.weights_) in (circuit.weight_shape, (circuit.n_weights,)),
        f"weights must be shaped {circuit.weight_shape}",
    )
    readout, shape = resolve(model.readout_, circuit)
    expect(
        not isinstance(readout, State) and math.prod(shape) == columns, f"readout must give {columns} outputs"
    )
    check_stored_state(model.training_["state"], circuit.n_weights + 2 * columns)
    expect(
        model.training_["epochs_before"] <= model.training_["state"]["epochs"], "epochs_before is too large"
    )

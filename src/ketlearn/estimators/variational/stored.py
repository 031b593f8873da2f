"""What a model file holds of a variational model."""

import math

import numpy as np

from ketlearn import schema
from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import READOUT, is_complex, resolve
from ketlearn.estimators.scaling import AngleScaler, check_width
from ketlearn.estimators.variational.base import VariationalModel
from ketlearn.training import minimize
from ketlearn.training.plan import STORED_STATE, check_stored_state
from ketlearn.training.steppers import STEPPERS

BOOLEAN = schema.instance(bool, np.bool_)
SETTINGS = {
    "circuit": schema.NONE | schema.instance(Circuit),
    "readout": schema.NONE | READOUT,
    "optimizer": schema.TEXT.that(
        "naming an optimiser", lambda name: minimize.optimizer_name(name) in (*STEPPERS, *minimize.METHODS)
    ),
    "optimizer_options": schema.NONE | schema.mapping(schema.TEXT, schema.ANYTHING),
    "learning_rate": schema.NUMBER_FOR_FIT,
    "weight_decay": schema.NUMBER_FOR_FIT,
    "max_iter": schema.NUMBER_FOR_FIT,
    "batch_size": schema.NUMBER_FOR_FIT,
    "initial_weights": schema.NONE | schema.NUMBERS,
    "random_state": schema.SEED,
    "backend": schema.BACKEND,
    "scale_features": schema.AUTO | BOOLEAN,
    **dict.fromkeys(["calibrate", "shuffle", "early_stopping", "warm_start"], BOOLEAN),
    "validation_fraction": schema.NUMBER_FOR_FIT,
    "tol": schema.NUMBER_FOR_FIT,
    "n_iter_no_change": schema.NUMBER_FOR_FIT,
    "verbose": schema.NUMBER_FOR_FIT,
}
LEARNED = {
    **schema.FEATURES,
    "scaler": schema.NONE | schema.instance(AngleScaler),
    "circuit": schema.instance(Circuit),
    "readout": READOUT,
    "weights": schema.NUMBERS,
    "output_scale": schema.array("outputs"),
    "output_bias": schema.array("outputs"),
    "input_moments": schema.array(2, None).none_if_absent,
    "rate_factor": schema.POSITIVE,
    "decay_factor": schema.real(0),
    "n_iter": schema.whole(),
    "training": schema.fields(
        state=STORED_STATE,
        seed=schema.whole(),
        epochs_before=schema.whole(),
        data=schema.each(schema.whole(), 3, list),
        warm_up=schema.NONE
        | schema.row(
            schema.array("held", "features", of="fc", most=schema.LARGEST),
            schema.array("held", of="iu", least=0) | schema.array("held", None, most=schema.LARGEST),
            schema.array("held", least=0, most=schema.LARGEST),
        ),
        rows=schema.COUNT,
        mean_weight=schema.real(5e-324, schema.LARGEST),
    ),
}


def check_stored(model: VariationalModel) -> None:
    circuit, columns = model.circuit_, len(model.output_scale_)
    check_width(model.scaler_, model.n_features_in_, circuit)
    fits = np.shape(model.weights_) in (circuit.weight_shape, (circuit.n_weights,))
    schema.expect(fits, f"weights must be shaped {circuit.weight_shape}")
    readout, shape = resolve(model.readout_, circuit)
    fits = not is_complex(readout) and math.prod(shape) == columns
    schema.expect(fits, f"readout must give {columns} outputs")
    moments = model.input_moments_
    schema.expect(
        moments is None or moments.shape[1] == circuit.n_inputs, "input_moments must fit the circuit"
    )
    state = model.training_["state"]
    check_stored_state(state, circuit.n_weights + 2 * columns)
    schema.expect(model.training_["epochs_before"] <= state["epochs"], "epochs_before is too large")

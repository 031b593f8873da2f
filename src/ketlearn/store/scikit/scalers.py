"""Steps that treat each number by itself."""

from typing import Any

import numpy as np
from sklearn.feature_selection import VarianceThreshold
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

from ketlearn.schema import COUNT, LARGEST, NONE, array, expect, instance, real
from ketlearn.store.scikit.steps import declare_step, inputs_of, needs_1_8

# A column with no values at all leaves NaN in every field.
VALUES = array("features", most=LARGEST, gaps=True)
SIZES = array("features", least=0, most=LARGEST, gaps=True)
SCALES = array("features", least=5e-324, most=LARGEST, gaps=True)
SEEN = real(0) | array("features", of="iuf", least=0)


def _check_gaps(*arrays: np.ndarray | None) -> None:
    gaps = [np.isnan(values) for values in arrays if values is not None]
    expect(all(np.array_equal(gaps[0], each) for each in gaps), "a feature's values are only partly NaN")


def _check_shift_and_scale(shifts: bool, shift: Any, scales: bool, scale: Any) -> None:
    expect((shift is not None or not shifts) and (scale is not None or not scales), "a field is missing")
    _check_gaps(shift, scale)


def _max_abs_scaler(clip: bool = False, **settings: Any) -> MaxAbsScaler:
    if clip is False:
        return MaxAbsScaler(**settings)
    needs_1_8("MaxAbsScaler(clip=True)")
    return MaxAbsScaler(clip=clip, **settings)


def _check_quantiles(step: QuantileTransformer) -> None:
    expect(step.n_quantiles_ == len(step.references_), "n_quantiles is not the number of references")
    _check_gaps(step.quantiles_.min(axis=0), np.fmax.reduce(step.quantiles_))


def _check_power(step: PowerTransformer) -> None:
    width = inputs_of(getattr(step, "_scaler", None))
    expect(not step.standardize or width == step.n_features_in_, "scaler must be fitted to the features")


declare_step(
    StandardScaler,
    "copy with_mean with_std",
    {"n_samples_seen": SEEN, "mean": NONE | VALUES, "var": NONE | SIZES, "scale": NONE | SCALES},
    finish=lambda step: _check_shift_and_scale(step.with_mean, step.mean_, step.with_std, step.scale_),
)
declare_step(
    RobustScaler,
    "copy with_centering with_scaling quantile_range unit_variance",
    {"center": NONE | VALUES, "scale": NONE | SCALES},
    finish=lambda step: _check_shift_and_scale(
        step.with_centering, step.center_, step.with_scaling, step.scale_
    ),
)
declare_step(
    MinMaxScaler,
    "copy clip feature_range",
    {"n_samples_seen": SEEN, "scale": SCALES, "data_range": SIZES}
    | dict.fromkeys(["min", "data_min", "data_max"], VALUES),
    finish=lambda step: _check_gaps(step.scale_, step.min_),
)
declare_step(
    MaxAbsScaler,
    "copy clip",
    {"n_samples_seen": SEEN, "max_abs": SIZES, "scale": SCALES},
    _max_abs_scaler,
    finish=lambda step: _check_gaps(step.max_abs_, step.scale_),
)
declare_step(Normalizer, "copy norm", {})
declare_step(
    FunctionTransformer,
    "func inverse_func validate accept_sparse check_inverse feature_names_out kw_args inv_kw_args",
    {},
)
declare_step(
    QuantileTransformer,
    "copy n_quantiles output_distribution ignore_implicit_zeros subsample random_state",
    {
        "n_quantiles": COUNT,
        "references": array("quantiles", least=0, most=1),
        "quantiles": array("quantiles", "features", most=LARGEST, gaps=True),
    },
    finish=_check_quantiles,
)
declare_step(
    PowerTransformer,
    "copy method standardize",
    {"lambdas": array("features"), "scaler": instance(StandardScaler).at("_scaler").if_present},
    finish=_check_power,
)
declare_step(VarianceThreshold, "threshold", {"variances": SIZES})

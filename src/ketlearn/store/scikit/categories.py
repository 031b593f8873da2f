"""Steps for categories and gaps."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from ketlearn.schema import COUNT, FEATURES, FLAG, LARGEST, NONE, array, each, expect, instance
from ketlearn.store.scikit.steps import BEFORE_1_8, declare_step, needs_1_8

POSITIONS = array(None, of="iu", least=0)
CATEGORIES = array(None, of="biufUSOMm", most=float("inf"), gaps=True).that(
    "all different, and numbers in order",
    lambda found: (
        len(found) and (len(set(found)) == len(found) if found.dtype.kind in "USO" else _is_in_order(found))
    ),
)
ENCODER = {
    "categories": each(CATEGORIES, "features"),
    "infrequent": each(NONE | POSITIONS, "features").at("_infrequent_indices").if_present,
}
ENCODER_SETTINGS = "categories dtype handle_unknown min_frequency max_categories "


def _is_in_order(numbers: np.ndarray) -> bool:
    return np.array_equal(np.unique(numbers), numbers, equal_nan=True)


def _finish_encoder(step: Any, uncoded: dict[int, int]) -> None:
    """Work out which code each category has. A feature in `uncoded` gives its last category none."""
    expect(np.dtype(step.dtype).kind in "biufO", "dtype must be a number's")
    step._infrequent_enabled = step.min_frequency is not None or step.max_categories is not None
    if not step._infrequent_enabled:
        return
    step._default_to_infrequent_mappings = []
    for k, (categories, rare) in enumerate(zip(step.categories_, step._infrequent_indices, strict=True)):
        codes = None
        if rare is not None:
            common = np.ones(len(categories) - (k in uncoded), bool)
            common[rare] = False
            expect(0 < len(rare) == np.count_nonzero(~common), "an infrequent category is listed twice")
            codes = np.where(common, np.cumsum(common) - 1, common.sum())
        step._default_to_infrequent_mappings.append(codes)


def _finish_one_hot(step: OneHotEncoder) -> None:
    _finish_encoder(step, {})
    step._set_drop_idx()
    step._n_features_outs = step._compute_n_features_outs()


def _finish_ordinal(step: OrdinalEncoder) -> None:
    lasts = {k: found[-1] for k, found in enumerate(step.categories_) if found.dtype.kind in "fO"}
    step._missing_indices = {k: len(step.categories_[k]) - 1 for k, last in lasts.items() if last != last}
    _finish_encoder(step, step._missing_indices)


def _finish_imputer(step: SimpleImputer) -> None:
    step._fill_dtype = step._fit_dtype
    expect(step._fit_dtype.kind in "iufO", "dtype must be a number's or an object's")
    texts = any(isinstance(value, str) for value in step.statistics_)
    expect(step._fit_dtype.kind == "O" or not texts, "statistics must be numbers")
    if BEFORE_1_8 and step.statistics_.dtype.kind == "O":  # as later versions keep a constant
        step.statistics_ = step.statistics_.astype(step._fit_dtype)
    indicated = getattr(step.indicator_, "_n_features", None)
    expect(not step.add_indicator or indicated == step.n_features_in_, "indicator must fit the features")
    if step.strategy == "constant" and not step.keep_empty_features and pd.isna(step.statistics_).any():
        needs_1_8("dropping an empty column when filling by a constant")


declare_step(
    OneHotEncoder,
    ENCODER_SETTINGS + "drop sparse_output feature_name_combiner",
    ENCODER,
    finish=_finish_one_hot,
    left_out=("drop_idx_",),
)
declare_step(
    OrdinalEncoder, ENCODER_SETTINGS + "unknown_value encoded_missing_value", ENCODER, finish=_finish_ordinal
)
declare_step(
    SimpleImputer,
    "missing_values strategy fill_value copy add_indicator keep_empty_features",
    {
        "dtype": instance(np.dtype).at("_fit_dtype"),
        "statistics": array("features", of="iufO", most=LARGEST, gaps=True),
        "indicator": NONE | instance(MissingIndicator),
    },
    finish=_finish_imputer,
)
declare_step(
    MissingIndicator,
    "missing_values features sparse error_on_new",
    {
        "features": FEATURES["features"].if_present,
        "columns": COUNT.at("_n_features"),
        "takes_mask": FLAG.at("_precomputed"),
        "indicated": POSITIONS.at("features_"),
    },
    finish=lambda step: expect(
        (step.features_ < step._n_features).all(), "an indicated column is out of range"
    ),
)

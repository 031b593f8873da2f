"""A data set in two parts."""

from typing import Any, NamedTuple


class Split(NamedTuple):
    """Training and test rows, in the order that scikit-learn's `train_test_split` returns them."""

    X_train: Any
    X_test: Any
    y_train: Any
    y_test: Any

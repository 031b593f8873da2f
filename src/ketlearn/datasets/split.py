"""A data set in two parts."""

from typing import Any, NamedTuple


class Split(NamedTuple):
    """Training and test rows, in the order that scikit-learn's `train_test_split` returns them."""

    X_train: Any
    X_test: Any
    y_train: Any
    y_test: Any


def transformed(data: Split, step: Any) -> Split:
    return data._replace(X_train=step.fit_transform(data.X_train), X_test=step.transform(data.X_test))

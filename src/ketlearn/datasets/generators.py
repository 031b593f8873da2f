"""The paper's generators. Each returns rows, and labels of -1 and 1.

They draw in the paper's order from NumPy's legacy generator, so that its seeds give its data.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from sklearn.preprocessing import StandardScaler

from ketlearn.circuit.checks import real_number, whole_number
from ketlearn.errors import KetlearnError
from ketlearn.runtime.memory import require
from ketlearn.runtime.streams import legacy_stream

Labelled: TypeAlias = tuple[np.ndarray, np.ndarray]

MOST_ROUNDS = 100


def linearly_separable(
    n_samples: int = 300, n_features: int = 2, margin: float | None = None, random_state: Any = None
) -> Labelled:
    """Make two classes that a plane separates: the easiest task of the benchmark.

    Each feature is uniform from -1 to 1. A row whose sum is above `margin` has the label -1, and one whose sum
    is below `-margin` has the label 1.

    Parameters
    ----------
    n_samples : int, default=300
        The number of rows.
    n_features : int, default=2
        The number of features.
    margin : float, default=None
        Rows whose sum is nearer to 0 than this are left out. By default `0.02 * n_features`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the data. Give a number to get the same data each time.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels, -1 or 1.

    References
    ----------
    Bowles, Ahmed and Schuld, "Better than classical?" (2024), arXiv:2403.07059.

    Examples
    --------
    >>> X, y = kl.datasets.linearly_separable(100, n_features=3, random_state=0)
    >>> X.shape, np.array_equal(y, -np.sign(X.sum(axis=1)))
    ((100, 3), True)
    """
    n_samples, n_features = sizes(n_samples, n_features=n_features)
    rng = stream(random_state, n_samples * (6 * n_features + 8))
    margin = 0.02 * n_features if margin is None else not_negative(margin, "margin")

    def draw() -> Labelled:
        X = 2 * rng.rand(2 * n_samples, n_features) - 1
        return X, (np.abs(X.sum(axis=1)) > margin).astype(int)

    X = first_of_each(draw, {1: n_samples}, "lower margin")
    return X, np.where(X.sum(axis=1) > 0, -1, 1)


def hidden_manifold(
    n_samples: int = 300, n_features: int = 10, manifold_dimension: int = 6, random_state: Any = None
) -> Labelled:
    """Make rows that lie on a curved surface of few dimensions, as real data often do.

    Gaussian points of a small space are labelled by a random neural network, and then bent into a larger space.

    Parameters
    ----------
    n_samples : int, default=300
        The number of rows.
    n_features : int, default=10
        The number of features.
    manifold_dimension : int, default=6
        The number of dimensions of the small space.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the data. Give a number to get the same data each time.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels, -1 or 1.

    References
    ----------
    Bowles, Ahmed and Schuld, "Better than classical?" (2024), arXiv:2403.07059.

    Examples
    --------
    >>> X, y = kl.datasets.hidden_manifold(100, n_features=4, random_state=0)
    >>> X.shape, np.unique(y)
    ((100, 4), array([-1,  1]))
    """
    n_samples, n_features, m = sizes(n_samples, n_features=n_features, manifold_dimension=manifold_dimension)
    rng = stream(random_state, (3 * n_samples + m) * (n_features + m + 1))
    embedding, latent = rng.normal(size=(m, n_features)), rng.normal(size=(n_samples, m))
    X = np.tanh(latent @ embedding / math.sqrt(m) - rng.uniform(-1, 1, n_features))
    scores = np.tanh(latent @ rng.normal(size=(m, m)).T) @ rng.normal(size=m)
    return X, np.where(scores < np.median(scores), -1, 1)


def two_curves(
    n_samples: int = 300,
    n_features: int = 10,
    degree: int = 5,
    offset: float = 0.1,
    noise: float = 0.01,
    random_state: Any = None,
) -> Labelled:
    """Make two classes that lie along two curves, side by side.

    The first half of the rows are noisy points of a random Fourier curve, with the label -1. The rest lie on a
    moved copy of it, with the label 1. The features are standardised.

    Parameters
    ----------
    n_samples : int, default=300
        The number of rows.
    n_features : int, default=10
        The number of features.
    degree : int, default=5
        The curve's highest frequency. A higher one bends it more, which makes the task harder.
    offset : float, default=0.1
        How far the copy is moved along each feature.
    noise : float, default=0.01
        The standard deviation of the Gaussian noise.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the data. Give a number to get the same data each time.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels, -1 or 1.

    References
    ----------
    Bowles, Ahmed and Schuld, "Better than classical?" (2024), arXiv:2403.07059.

    Examples
    --------
    >>> X, y = kl.datasets.two_curves(6, n_features=2, random_state=0)
    >>> y
    array([-1, -1, -1,  1,  1,  1])
    """
    n_samples, n_features, degree = sizes(n_samples, n_features=n_features, degree=degree)
    rng = stream(random_state, 4 * (n_samples * (n_features + degree + 1) + n_features * (degree + 1)))
    offset, noise = real_number(offset, "offset"), not_negative(noise, "noise")
    coefficients = rng.uniform(size=(n_features, degree + 1, 2))
    cosines, sines = (coefficients / np.linalg.norm(coefficients)).T
    # The paper's stream alternates between a point's position and its noise.
    positions, errors = np.empty(n_samples), np.empty((n_samples, n_features))
    for k in range(n_samples):
        positions[k], errors[k] = rng.rand(), rng.normal(0, noise, n_features)
    phases, y = np.pi * np.outer(positions, np.arange(degree + 1)), halves(n_samples)
    X = np.cos(phases) @ cosines + np.sin(phases) @ sines + sines[0] + errors + offset * (y[:, None] > 0)
    return StandardScaler().fit_transform(X), y


def hyperplanes_parity(
    n_samples: int = 300,
    n_features: int = 10,
    n_hyperplanes: int = 3,
    latent_dimension: int = 3,
    random_state: Any = None,
) -> Labelled:
    """Make rows whose label says whether they lie above an even or an odd number of random planes.

    The first half of the rows are even, with the label -1, and the rest are odd, with the label 1. The planes
    cut a small space, which is then mapped linearly to the features. These are standardised.

    Parameters
    ----------
    n_samples : int, default=300
        The number of rows.
    n_features : int, default=10
        The number of features.
    n_hyperplanes : int, default=3
        The number of planes. More make the task harder.
    latent_dimension : int, default=3
        The number of dimensions of the small space.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the data. Give a number to get the same data each time.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        The labels, -1 or 1.

    References
    ----------
    Bowles, Ahmed and Schuld, "Better than classical?" (2024), arXiv:2403.07059.

    Examples
    --------
    >>> X, y = kl.datasets.hyperplanes_parity(100, n_features=4, random_state=0)
    >>> X.shape, int(np.linalg.matrix_rank(X))
    ((100, 4), 3)
    """
    n_samples, n_features, n_hyperplanes, latent_dimension = sizes(
        n_samples, n_features=n_features, n_hyperplanes=n_hyperplanes, latent_dimension=latent_dimension
    )
    per_sample = 4 * n_features + 9 * (n_hyperplanes + latent_dimension + 1)
    rng = stream(random_state, n_samples * per_sample + latent_dimension * (n_hyperplanes + n_features))
    normals, biases = rng.uniform(size=(n_hyperplanes, latent_dimension)), rng.uniform(size=n_hyperplanes)

    def draw() -> Labelled:
        latent = rng.normal(size=(4 * n_samples, latent_dimension))
        return latent, np.sum(latent @ normals.T + biases > 0, axis=1) % 2

    half = n_samples // 2
    latent = first_of_each(draw, {0: half, 1: n_samples - half}, "try another random_state")
    X = latent @ rng.uniform(size=(latent_dimension, n_features))
    return StandardScaler().fit_transform(X), halves(n_samples)


def bars_and_stripes(
    n_samples: int = 1000, side: int = 4, noise: float = 0.5, random_state: Any = None
) -> Labelled:
    """Make noisy square images of horizontal lines (label -1) or vertical lines (label 1).

    Before the noise, each line of pixels is all -1 or all 1, at random.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of images.
    side : int, default=4
        Their width and height, in pixels.
    noise : float, default=0.5
        The standard deviation of the Gaussian noise on each pixel.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the data. Give a number to get the same data each time.

    Returns
    -------
    X : ndarray of shape (n_samples, side**2)
        The images, flattened row by row.
    y : ndarray of shape (n_samples,)
        The labels, -1 or 1.

    References
    ----------
    Bowles, Ahmed and Schuld, "Better than classical?" (2024), arXiv:2403.07059.

    Examples
    --------
    >>> X, y = kl.datasets.bars_and_stripes(10, side=3, noise=0, random_state=0)
    >>> X[y == -1][0].reshape(3, 3).std(axis=1)  # each line is of one shade
    array([0., 0., 0.])
    """
    n_samples, side = sizes(n_samples, side=side)
    rng = stream(random_state, 3 * n_samples * (side**2 + side + 1))
    noise = not_negative(noise, "noise")
    coins, lit, errors = np.empty(n_samples), np.empty((n_samples, side)), np.empty((n_samples, side, side))
    for k in range(n_samples):
        coins[k], lit[k], errors[k] = rng.rand(), rng.rand(side), rng.normal(0, noise, (side, side))
    lines = np.where(lit > 0.5, 1.0, -1.0)
    images = np.where(coins[:, None, None] > 0.5, lines[:, :, None], lines[:, None, :]) + errors
    return images.reshape(n_samples, -1), np.where(coins > 0.5, -1, 1)


def sizes(n_samples: int, **widths: int) -> list[int]:
    """The sizes, checked, as Python's integers, whose products cannot overflow."""
    return [
        whole_number(n_samples, "n_samples", 2),
        *(whole_number(n, name, 1) for name, n in widths.items()),
    ]


def stream(random_state: Any, numbers: int) -> np.random.RandomState:
    """The random stream for data whose making holds so many numbers at once, if they fit."""
    require(8 * numbers, "Data of this size")
    return np.random.RandomState() if random_state is None else legacy_stream(random_state)


def not_negative(value: float, name: str) -> float:
    if real_number(value, name) < 0:
        raise KetlearnError(f"{name} must be at least 0, not {value!r}.")
    return float(value)


def halves(n_samples: int) -> np.ndarray:
    return np.where(np.arange(n_samples) < n_samples // 2, -1, 1)


def first_of_each(draw: Callable[[], Labelled], wanted: dict[int, int], advice: str) -> np.ndarray:
    """Draw until there are as many rows of each kind as wanted, and return the first ones, kind by kind."""
    found: dict[int, list[np.ndarray]] = {kind: [] for kind in wanted}
    missing = dict(wanted)
    for _ in range(MOST_ROUNDS):
        rows, kinds = draw()
        for kind, parts in found.items():
            parts.append(rows[kinds == kind][: missing[kind]])
            missing[kind] -= len(parts[-1])
        if not any(missing.values()):
            return np.concatenate([part for parts in found.values() for part in parts])
    raise KetlearnError(f"Too few of the points drawn belong to each class; {advice}.")

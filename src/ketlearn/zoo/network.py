"""The small convolutional network that ends the image models, with its gradient."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import truncnorm

CHANNELS, HIDDEN_UNITS = (32, 64), 128
CORNERS = [(slice(None), slice(i, None, 2), slice(j, None, 2)) for i in (0, 1) for j in (0, 1)]


class Network:
    """Two rounds of convolution and 2 x 2 max-pooling, a dense layer, a ReLU, and one logit.

    Images are `(rows, side, side, channels)`. Pooling pads an odd side if `pad`, and otherwise crops it.
    """

    def __init__(self, side: int, channels: int, kernel_side: int, pad: bool) -> None:
        self.kernel_side, self.pad = kernel_side, pad
        pooled = -(-side // 4) if pad else side // 4
        self.shapes = [
            (kernel_side**2 * channels, CHANNELS[0]),
            (kernel_side**2 * CHANNELS[0], CHANNELS[1]),
            (pooled**2 * CHANNELS[1], HIDDEN_UNITS),
            (HIDDEN_UNITS, 1),
        ]

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """LeCun-normal weights; each layer's matrix is followed by its zero biases."""
        normal = truncnorm(-2, 2)
        matrices = [normal.rvs(shape, rng) / (normal.std() * math.sqrt(shape[0])) for shape in self.shapes]
        return np.concatenate([np.pad(matrix, [(0, 1), (0, 0)]) for matrix in matrices], axis=None)

    def layers(self, flat: np.ndarray) -> list[np.ndarray]:
        """Views of each layer's matrix, with the biases as its last row."""
        parts = np.split(flat, np.cumsum([(rows + 1) * columns for rows, columns in self.shapes[:-1]]))
        return [part.reshape(-1, shape[1]) for part, shape in zip(parts, self.shapes, strict=True)]

    def vjp(
        self, images: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The logits, and the map from their cotangent to the gradient by the parameters."""
        layers, inputs, unpools = self.layers(parameters), [], []

        def linear(k: int, rows: np.ndarray) -> np.ndarray:
            inputs.append(rows)
            return rows @ layers[k][:-1] + layers[k][-1]

        for k in range(2):
            images, unpool = self._pooled(linear(k, self._patches(images)).reshape(*images.shape[:3], -1))
            unpools.append(unpool)
        hidden = np.maximum(linear(2, images.reshape(len(images), -1)), 0)
        logits = linear(3, hidden)[:, 0]

        def pull(cotangent: np.ndarray) -> np.ndarray:
            gradient = np.empty(len(parameters))
            by_layers = self.layers(gradient)

            def through(k: int, by_outputs: np.ndarray) -> np.ndarray:
                by_outputs = by_outputs.reshape(len(inputs[k]), -1)
                np.matmul(inputs[k].T, by_outputs, out=by_layers[k][:-1])
                by_layers[k][-1] = by_outputs.sum(axis=0)
                return by_outputs @ layers[k][:-1].T if k else by_outputs

            by_map = unpools[1](through(2, through(3, cotangent) * (hidden > 0)).reshape(images.shape))
            through(0, unpools[0](self._gathered(through(1, by_map), *by_map.shape[:2])))
            return gradient

        return logits, pull

    def _patches(self, images: np.ndarray) -> np.ndarray:
        k = self.kernel_side
        margin = (k - 1) // 2, k // 2
        windows = sliding_window_view(np.pad(images, [(0, 0), margin, margin, (0, 0)]), (k, k), (1, 2))
        return np.moveaxis(windows, 3, 5).reshape(-1, k * k * images.shape[3])

    def _gathered(self, by_patches: np.ndarray, rows: int, side: int) -> np.ndarray:
        """The transpose of `_patches`."""
        k = self.kernel_side
        by_patches = by_patches.reshape(rows, side, side, k, k, -1)
        padded = np.zeros((rows, side + k - 1, side + k - 1, by_patches.shape[-1]))
        for i, j in np.ndindex(k, k):
            padded[:, i : i + side, j : j + side] += by_patches[:, :, :, i, j]
        inside = slice((k - 1) // 2, (k - 1) // 2 + side)
        return padded[:, inside, inside]

    def _pooled(self, images: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        side = images.shape[1]
        if side % 2 and self.pad:
            images = np.pad(images, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=-np.inf)
        whole = (slice(None), *[slice(images.shape[1] // 2 * 2)] * 2)
        top_left, top_right, bottom_left, bottom_right = (images[whole][corner] for corner in CORNERS)
        largest = np.maximum(np.maximum(top_left, top_right), np.maximum(bottom_left, bottom_right))

        def unpool(cotangent: np.ndarray) -> np.ndarray:
            """Each cotangent goes to the first of its window's largest entries."""
            by_images, left = np.zeros(images.shape), cotangent
            for corner in CORNERS:
                by_images[whole][corner] = taken = left * (images[whole][corner] == largest)
                left = left - taken
            return by_images[:, :side, :side]

        return largest, unpool

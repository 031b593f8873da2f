"""The settings of a search."""

import math
from typing import Any

from sklearn.model_selection import ParameterGrid

from ketlearn.engine.memory import require

BYTES_PER_SETTING = 500


def settings_of(grid: Any) -> list[dict[str, Any]]:
    """Each point of a scikit-learn grid, if there is room for them all."""
    points = ParameterGrid(grid)
    count = sum(math.prod(map(len, part.values())) for part in points.param_grid)
    require(BYTES_PER_SETTING * count, f"A grid of {count:,} settings")
    return list(points)

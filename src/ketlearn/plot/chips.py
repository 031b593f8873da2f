"""A model's place on a chip."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.patches import Circle
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

if TYPE_CHECKING:
    from ketlearn.study.deployment.result import Deployment

USED, UNUSED, HALO = "#5b3fc4", "#b4bac6", "#d9d1f5"
BY_ERROR = LinearSegmentedColormap.from_list("by error", ["#0d7480", "#e3b23c", "#c2410c"])
MOST_LINKS_A_QUBIT = 4  # on average; past that, those not in use would hide the rest
RADIUS, MARGIN = 0.33, 0.6  # in links


def chip(result: Deployment, *, ax: Axes | None = None) -> Axes:
    """The chip, with the model's qubits numbered, its links widened, and each link in the colour of its error.

    Parameters
    ----------
    result : Deployment
        From `kl.deployment`.
    ax : Axes, default=None
        Where to draw; by default, a new figure in the chip's proportions.

    Returns
    -------
    Axes

    Examples
    --------
    >>> X, y = np.arange(40.0).reshape(20, 2), np.arange(20) > 9
    >>> model = kl.VariationalClassifier(hardware="FakeManila", n_qubits=2, max_iter=5)
    >>> kl.plot.chip(kl.deployment(model.fit(X[::2], y[::2]), X[1::2], y[1::2])).get_title()
    '2 of the 5 qubits of fake_manila'
    """
    plan = result.floorplan
    places = plan.places - plan.places.min(axis=0)
    width, height = places.max(axis=0) + 2 * MARGIN
    if ax is None:
        ax = plt.subplots(figsize=figure_size(result), layout="constrained")[1]
    # The points to a link, with room left for the colour bar and the title.
    box = np.multiply(ax.get_position(original=True).size, ax.figure.bbox.size) * 72 / ax.figure.dpi
    unit = min(box[0] / width, box[1] / height, 55)

    def lines(links: list[tuple[int, int]], **style: Any) -> LineCollection:
        ax.add_collection(drawn := LineCollection([places[list(link)] for link in links], **style))
        return drawn

    crowded = len(plan.errors) > MOST_LINKS_A_QUBIT * plan.n_qubits
    errors = {link: error for link, error in plan.errors.items() if link in plan.links or not crowded}
    known = [link for link, error in errors.items() if 0 < error < 1]
    widths = [unit * (0.16 if link in plan.links else 0.06) for link in known]
    lines(list(plan.links), color=HALO, linewidth=0.45 * unit)
    lines([link for link, error in errors.items() if not error], color=UNUSED, linewidth=0.06 * unit)
    if dead := [link for link, error in errors.items() if error >= 1]:
        lines(dead, color="0.2", linewidth=0.04 * unit, linestyle=":")
    if known:
        values = np.array([errors[link] for link in known])
        norm = LogNorm(values.min() / 1.2, 1.2 * np.quantile(values, 0.95))
        drawn = lines(known, array=values, cmap=BY_ERROR, norm=norm, linewidth=widths)
        label = f"error of a two-qubit gate{' (dotted: dead)' * bool(dead)}"
        steps = (1, 2, 5) if norm.vmax / norm.vmin > 5 else range(1, 10)  # type: ignore[operator]
        bar = ax.figure.colorbar(drawn, ax=ax, label=label, shrink=0.8, ticks=LogLocator(subs=steps))
        bar.ax.yaxis.set(
            major_formatter=FuncFormatter(lambda e, _: f"{100 * e:g}%"), minor_formatter=NullFormatter()
        )
        bar.outline.set_visible(False)
    for q, place in enumerate(places):
        used = q in plan.qubits
        ax.add_patch(Circle(place, RADIUS if used else RADIUS / 2, color=USED if used else UNUSED, zorder=3))
        if used:
            size = unit * (0.33 if len(str(q)) < 3 else 0.3)
            ax.text(
                place[0], place[1], str(q), color="white", ha="center", va="center_baseline", fontsize=size
            )
    ax.set(xlim=(-MARGIN, width - MARGIN), ylim=(height - MARGIN, -MARGIN), aspect="equal")
    ax.set_title(f"{len(plan.qubits)} of the {plan.n_qubits} qubits of {result.device}", parse_math=False)
    ax.set_axis_off()
    return ax


def figure_size(result: Deployment) -> tuple[float, float]:
    """In inches: each link is long enough to show a number, and the whole fits a page."""
    span = np.ptp(result.floorplan.places, axis=0) + 2 * MARGIN
    width, height = span * min(0.75, 7 / span.max())
    return max(width, 3) + 1.3, max(height, 2.2) + 0.5

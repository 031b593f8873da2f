"""A model's score against shots and against noise."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ketlearn.errors import KetlearnError
from ketlearn.plot.canvas import axes, banded_line, literal
from ketlearn.study.robustness import Robustness


def shots_curve(result: Robustness, *, ax: Axes | None = None) -> Axes:
    """The score against shots, from `kl.robustness`, with a band of one standard deviation."""
    return _curve(result, "shots", "shots a circuit", result.shots_needed, "{:,} shots are enough", ax)


def noise_curve(result: Robustness, *, ax: Axes | None = None) -> Axes:
    """The score against the noise after each gate, from `kl.robustness`."""
    return _curve(result, "noise", "noise a gate", result.noise_tolerated, "up to {:g} is tolerated", ax)


def robustness_curves(result: Robustness) -> Figure:
    """Whichever of `shots_curve` and `noise_curve` the result has, side by side."""
    curves = [
        draw for kind, draw in (("shots", shots_curve), ("noise", noise_curve)) if len(result.against(kind))
    ]
    count = max(len(curves), 1)
    figure, panels = plt.subplots(
        1, count, figsize=(5 * count, 4), sharey=True, squeeze=False, layout="constrained"
    )
    for draw, ax in zip(curves, panels.flat, strict=False):
        draw(result, ax=ax).label_outer()
    return figure


def _curve(
    result: Robustness, kind: str, xlabel: str, enough: float | None, verdict: str, ax: Axes | None
) -> Axes:
    if not len(rows := result.against(kind)):
        raise KetlearnError(f"This result has no scores against {kind}.")
    ax, levels = axes(ax), rows["level"]
    banded_line(ax, levels, rows["mean"], rows["std"], f"with {kind}")
    ax.axhline(result.exact, color="0.4", linestyle="--", label="exact")
    if enough is not None:
        ax.axvline(enough, color="0.4", linestyle=":", label=verdict.format(enough))
    ax.set(xscale="log" if levels.min() > 0 else "linear", xlabel=xlabel, ylabel=literal(result.metric))
    ax.legend()
    return ax

"""Plots of a fitted model. They need matplotlib: `pip install matplotlib`.

Each draws on `ax`, or on a new figure, and returns the axes. Components are counted from 0.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from . import _columns
from ._decomposition import Decomposition
from ._input.alignment import require_aligned
from ._input.arrays import as_array
from ._model import for_each_component
from ._plot_points import draw_points
from ._plot_text import LITERAL, shortened, spread_out
from ._summary import largest
from ._types import Array, Matrix

__all__ = ["biplot", "loadings", "scores", "scree"]

# Beyond this many, bars are too thin to tell apart and slow to draw.
MOST_BARS = 40
# More points than this add drawing time and no detail.
MOST_POINTS = 20_000


def scree(model: Decomposition, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance, and the running total."""
    shares = for_each_component(model._fitted(), "explained_variance_ratio_")
    ax, numbers, few = _axes(ax), np.arange(1, len(shares) + 1), len(shares) <= MOST_BARS
    if few:
        ax.bar(numbers, shares, color="C0", label="each")
    else:
        ax.fill_between(numbers, shares, step="mid", color="C0", label="each")
    ax.plot(numbers, np.cumsum(shares), color="C1", marker="." if few else "", label="cumulative")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="component", ylabel="share of variance", xlim=(0.4, len(shares) + 0.6), ylim=(0, None))
    ax.legend(loc="best")
    return ax


def scores(
    model: Decomposition,
    X: Matrix,
    labels: Matrix = None,
    *,
    components: tuple[int, int] = (0, 1),
    max_points: int = MOST_POINTS,
    ax: Axes | None = None,
) -> Axes:
    """The rows of `X` on two components, coloured by `labels`: one class or number for each row.

    Of more than `max_points` rows it draws a fixed sample that keeps the outliers and the rare classes.
    """
    across, up = (_title(model, component) for component in components)
    require_aligned(X, labels, ("X", "labels"))
    points = as_array(model.transform(X))[:, list(components)]
    ax = _axes(ax)
    draw_points(ax, points, labels, max_points)
    ax.set(xlabel=across, ylabel=up)
    return ax


def biplot(
    model: Decomposition,
    X: Matrix,
    labels: Matrix = None,
    *,
    components: tuple[int, int] = (0, 1),
    top: int = 8,
    max_points: int = MOST_POINTS,
    ax: Axes | None = None,
) -> Axes:
    """`scores`, with arrows for the `top` features by their loadings. One factor stretches all arrows."""
    ax = scores(model, X, labels, components=components, max_points=max_points, ax=ax)
    fitted, arrows = model._fitted(), _weights(model)[0][:, list(components)]
    chosen = largest(np.hypot(*arrows.T), top)
    reach = np.abs([ax.get_xlim(), ax.get_ylim()]).max(axis=1)
    tips = arrows[chosen] * 0.8 / (np.abs(arrows[chosen] / reach).max(initial=0) or 1)
    # Room at the sides for the names.
    ax.set(xlim=(-1.6 * reach[0], 1.6 * reach[0]), ylim=(-1.1 * reach[1], 1.1 * reach[1]))
    heights = spread_out(tips[:, 1], tips[:, 0] < 0, gap=0.13 * reach[1], limit=reach[1])
    for column, (x, y), height in zip(chosen, tips, heights, strict=True):
        ax.annotate("", (x, y), (0, 0), arrowprops={"arrowstyle": "->", "color": "0.15", "shrinkA": 0})
        ax.annotate(
            shortened(_columns.label(fitted, column)),
            (x, y),
            (x + (-0.06 if x < 0 else 0.06) * reach[0], height),
            ha="right" if x < 0 else "left",
            va="center",
            fontsize="small",
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 1},
            arrowprops={"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "relpos": (float(x < 0), 0.5)},
            **LITERAL,
        )
    return ax


def loadings(model: Decomposition, component: int = 0, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """The `top` largest loadings of one component. For `TruncatedSVD`, the entries of its axis."""
    title, fitted = _title(model, component), model._fitted()
    matrix, quantity = _weights(model)
    chosen = largest(matrix[:, component], top)
    ax, values, rows = _axes(ax), matrix[chosen, component], -np.arange(len(chosen))
    ax.barh(rows, values, color=["C0" if value >= 0 else "C1" for value in values])
    ax.set_yticks(rows, [shortened(_columns.label(fitted, column)) for column in chosen], **LITERAL)
    ax.locator_params(axis="x", nbins=6)
    ax.axvline(0, color="0.15", linewidth=0.8)
    ax.set_xlabel(f"{quantity} on {title}")
    if len(chosen) < len(matrix):
        ax.set_ylabel(f"largest {len(chosen)} of {len(matrix):,} features")
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # Only here, so that a server that passes its own axes never starts a GUI backend.
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def _title(model: Decomposition, component: int) -> str:
    shares = for_each_component(model._fitted(), "explained_variance_ratio_")
    if not 0 <= component < len(shares):
        raise ValueError(f"there is no component {component}: the model has {len(shares)}, counted from 0")
    return f"{model._component_prefix}{component + 1} ({shares[component]:.1%})"


def _weights(model: Any) -> tuple[Array, str]:
    """How much each feature counts in each component, of shape (p, k), and what that is called."""
    if hasattr(type(model), "loadings_"):
        return model.loadings_, "loading"
    return model._fitted()["components_"].T, "weight"

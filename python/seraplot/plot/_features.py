"""The columns: their loadings, correlations and contributions."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle
from matplotlib.ticker import MaxNLocator

from .._input.arrays import as_array
from .._loaded import is_instance
from .._probabilistic import ProbabilisticPCA
from .._summary import largest
from .._types import Array, Matrix
from ._components import Fitted, feature_names, require_pca, title, two_titles, weights
from ._frame import ALARM, Style, axes, ink, is_linear, mark_origin, styled
from ._names import Names
from ._order import are_ordered, lay_out
from ._text import LITERAL, note, shortened

MOST_BARS = 15
# Up to this many points on a line are marked.
MOST_MARKERS = 25
QUANTITIES = {"q": "contribution to Q", "t2": "contribution to T²", "z": "z-score given the other features"}


def loadings(
    model: Fitted,
    component: int | Sequence[int] = 0,
    *,
    top: int | None = None,
    ordered: bool | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The loadings of one component or of several. For `TruncatedSVD`, the entries of the axes.

    Ordered columns, such as wavelengths, tenors or years, are drawn as a line. Others, or any if `top` is
    given, are drawn as bars: the `top` largest, or 15. `ordered` overrides the guess. `style` goes to `plot`
    or `barh`.
    """
    components = np.ravel(component).tolist()
    if not components:
        raise ValueError("component must name at least one component")
    titles = [title(model, one) for one in components]
    matrix, quantity = weights(model)
    label = f"{quantity} on {titles[0]}" if len(titles) == 1 else quantity
    return _profile(model, matrix[:, components].T, titles, label, top, ordered, ax, style)


def contributions(
    model: ProbabilisticPCA,
    X: Matrix = None,
    kind: str = "z",
    *,
    component: int = 0,
    top: int | None = None,
    ordered: bool | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Which features raised an alarm, or without `X` which make a `component`. It draws as `loadings` does.

    With rows `X`, or one row, it shows the mean of `model.contributions(X, kind)`. Without, it shows each
    feature's percentage of the component, and marks the percentage that all would have if they were equal.
    """
    require_pca(model, "a contribution plot")
    if X is None:
        label = f"contribution to {title(model, component)}, %"
        values = model.variables().contributions[:, component]
    else:
        cells = as_array(model.contributions(_as_rows(X), kind))
        if len(cells) == 0:
            raise ValueError("X is empty: a contribution plot needs at least 1 row")
        label = QUANTITIES[kind] + (f", mean of {len(cells):,} rows" if len(cells) > 1 else "")
        values = cells.mean(axis=0, dtype=np.float64)
    is_line = _is_line(model, top, ordered)
    ax = _profile(model, values[None], [label], label, top, is_line, ax, style)
    if X is None:
        mark = ax.axhline if is_line else ax.axvline
        equal = mark(100 / len(values), color=ALARM, linestyle="--", linewidth=1, label="if all were equal")
        ax.legend(
            handles=[equal], loc="best" if is_line else "lower right", fontsize="small", edgecolor="none"
        )
    return ax


def _as_rows(X: Matrix) -> Matrix:
    if is_instance(X, "pandas", "Series"):
        return X.to_frame().T
    if isinstance(X, Mapping | np.void):
        return [X]
    if isinstance(X, list | tuple):
        return [X] if X and all(cell is None or isinstance(cell, Number) for cell in X) else X
    # The cells of a vector of records are rows.
    is_row = getattr(X, "ndim", None) == 1 and not getattr(X.dtype, "names", None)
    return (X.expand_dims("row") if is_instance(X, "xarray", "DataArray") else X[None]) if is_row else X


def correlation_circle(
    model: ProbabilisticPCA,
    *,
    components: tuple[int, int] = (0, 1),
    top: int = MOST_BARS,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Each feature's correlations with two components. The nearer the circle, the more of it they hold.

    The `top` nearest are arrows with names, and the rest are dots. `style` goes to `FancyArrowPatch`.
    """
    require_pca(model, "a correlation circle")
    across, up = two_titles(model, components)
    variables = model.variables()
    # cos² is the squared correlation, also where the columns are not scaled.
    tips = np.copysign(np.sqrt(variables.cos2), variables.loadings)[:, list(components)]
    chosen = largest(np.hypot(*tips.T), top)
    ax, others = axes(ax), np.delete(tips, chosen, axis=0)
    ax.add_patch(Circle((0, 0), 1, fill=False, edgecolor=ink(), linewidth=0.8, alpha=0.6))
    mark_origin(ax)
    remarks = []
    if len(others):
        size = np.clip(2000 / len(others), 2, 12)
        x, y = others.T
        ax.scatter(x, y, s=size, color="0.65", linewidths=0, rasterized=len(others) > 5000)
        remarks.append(f"arrows: longest {len(chosen):,} of {len(tips):,} features")
    names = Names(ax, others, note(ax, remarks))
    names.add_arrows(tips[chosen], list(map(str, variables.features[chosen])), {"color": "C0"} | style)
    ticks = np.linspace(-1, 1, 5)
    # Room at the sides for the names.
    ax.set(xlim=(-1.85, 1.85), ylim=(-1.2, 1.2), xticks=ticks, yticks=ticks, aspect="equal")
    ax.set(xlabel=f"correlation with {across}", ylabel=f"correlation with {up}")
    return ax


def _is_line(model: Fitted, top: int | None, ordered: bool | None) -> bool:
    if ordered and top is not None:
        raise ValueError("top chooses among bars, but ordered=True draws all features as a line")
    if ordered is not None:
        return ordered
    return top is None and are_ordered(feature_names(model), weights(model)[0][:, :1].sum(axis=1))


def _profile(
    model: Fitted,
    series: Array,
    titles: list[str],
    label: str,
    top: int | None,
    ordered: bool | None,
    ax: Axes | None,
    style: Style,
) -> Axes:
    """Draws each row of `series`, which has a value for each feature."""
    names = feature_names(model)
    if _is_line(model, top, ordered):
        ax = axes(ax)
        _draw_lines(ax, series, titles, names, style)
        ax.set_ylabel(label)
        place: Style = {"loc": "best", "edgecolor": "none"}
    else:
        chosen = largest(np.abs(series).max(axis=0), MOST_BARS if top is None else top)
        # Features that belong to one component stand together.
        chosen.sort(key=lambda column: np.abs(series[:, column]).argmax())
        ax = axes(ax)
        _draw_bars(ax, series[:, chosen], titles, [names[column] for column in chosen], style)
        ax.set_xlabel(label)
        if len(chosen) < len(names):
            ax.set_ylabel(f"largest {len(chosen)} of {len(names):,} features")
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    if len(series) > 1:
        ax.legend(fontsize="small", **place)
    return ax


def _draw_lines(ax: Axes, series: Array, titles: list[str], names: list[str], style: Style) -> None:
    places = lay_out(ax, names)
    for values, name in zip(series, titles, strict=True):
        defaults = {"label": name, "marker": "." if len(names) <= MOST_MARKERS else "", "linewidth": 1.2}
        ax.plot(places, values, **styled(Line2D, defaults, style))
    ax.axhline(0, color=ink(), linewidth=0.6, zorder=0.5)
    ax.margins(x=0.02)


def _draw_bars(ax: Axes, series: Array, titles: list[str], names: list[str], style: Style) -> None:
    rows, height = -np.arange(len(names)), 0.8 / len(series)
    for number, (values, name) in enumerate(zip(series, titles, strict=True)):
        colour = f"C{number}" if len(series) > 1 else ["C0" if value >= 0 else "C1" for value in values]
        defaults = {"color": colour, "label": name, "height": height}
        ax.barh(rows + 0.4 - (number + 0.5) * height, values, **styled(Rectangle, defaults, style))
    ax.set_yticks(rows, shortened(names), **LITERAL)
    ax.margins(y=0.02)
    if is_linear(ax.xaxis):
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.axvline(0, color=ink(), linewidth=0.8)

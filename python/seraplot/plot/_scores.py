"""The rows on two components."""

from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from .._input.alignment import require_aligned
from .._input.arrays import as_array
from .._loaded import is_instance
from .._summary import largest
from .._types import Array, Matrix
from ._components import Fitted, feature_names, two_titles, weights
from ._frame import Style, axes, ink, mark_origin
from ._names import Names
from ._points import Cloud, ellipse, one_for_each_row
from ._text import note

# More points than this add drawing time and no detail.
MOST_POINTS = 20_000
MOST_NAMES = 20
# A biplot has equal units on both axes, so that its angles are true, unless that makes it thinner than this.
THINNEST = 1 / 3
# Arrows under this share of the cloud's size would be a heap of names on one spot.
SHORTEST = 0.04


class Arrows(NamedTuple):
    """The features of a biplot, and how many there are in all."""

    loadings: Array
    names: list[str]
    features: int
    style: Style


def scores(
    model: Fitted,
    X: Matrix,
    labels: Matrix = None,
    *,
    components: tuple[int, int] = (0, 1),
    ellipses: bool | Literal["mean"] = False,
    confidence: float = 0.95,
    names: Matrix = None,
    max_names: int = MOST_NAMES,
    max_points: int = MOST_POINTS,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The rows of `X` on two components, coloured by `labels`: one class or number for each row.

    `ellipses=True` rings the region that holds a share `confidence` of each class, and `"mean"` the
    confidence region of its mean. `names` has a name or None for each row, or is True for the index of `X`;
    the `max_names` outermost are written. Of more than `max_points` rows it draws a fixed sample that keeps
    the outliers and the rare classes. `style` goes to `scatter`.
    """
    plane = _Plane(model, X, labels, components, max_points)
    return plane.draw(ax, ellipses, confidence, _named(X, names, plane.cloud.points, max_names), None, style)


def biplot(
    model: Fitted,
    X: Matrix,
    labels: Matrix = None,
    *,
    components: tuple[int, int] = (0, 1),
    top: int = 8,
    ellipses: bool | Literal["mean"] = False,
    confidence: float = 0.95,
    names: Matrix = None,
    max_names: int = MOST_NAMES,
    max_points: int = MOST_POINTS,
    arrow_style: Style | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """`scores`, with arrows for the `top` features by their loadings. One factor stretches all arrows.

    `arrow_style` goes to `FancyArrowPatch`.
    """
    plane = _Plane(model, X, labels, components, max_points)
    loadings, features = weights(model)[0][:, list(components)], feature_names(model)
    chosen = largest(np.hypot(*loadings.T), top)
    arrows = Arrows(loadings[chosen], [features[j] for j in chosen], len(features), arrow_style or {})
    named = _named(X, names, plane.cloud.points, max_names)
    return plane.draw(ax, ellipses, confidence, named, arrows, style)


class Named(NamedTuple):
    """The rows whose names are written, and how many have one."""

    rows: Array
    names: list[object]
    offered: int


def _named(X: Matrix, names: Matrix, points: Array, most: int) -> Named:
    if not isinstance(most, Integral):
        raise TypeError(f"max_names must be an integer, not {most!r}")
    if most < 0:
        raise ValueError(f"max_names={most} must be at least 0")
    if names is None or names is False:
        return Named(np.empty(0, np.intp), [], 0)
    if names is True:
        names = X.index if is_instance(X, "pandas", "DataFrame") else range(len(points))
    require_aligned(X, names, ("X", "names"))
    if is_instance(names, "pandas", "Index"):
        # As pandas prints them: a date has no time of day.
        names = [", ".join(map(str, name)) for name in names] if names.nlevels > 1 else names.astype(str)
    given = one_for_each_row(names, "names", len(points))
    rows = np.flatnonzero([str(name) not in ("", "None", "nan", "<NA>") for name in given])
    spread = points.std(axis=0, dtype=np.float64) if len(points) else np.ones(2)
    chosen = rows[largest(np.hypot(*(points[rows] / np.where(spread > 0, spread, 1)).T), most)]
    return Named(chosen, [given[row] for row in chosen], len(rows))


class _Plane:
    """Two components, and the rows on them."""

    def __init__(
        self, model: Fitted, X: Matrix, labels: Matrix, components: tuple[int, int], max_points: int
    ) -> None:
        self.across, self.up = two_titles(model, components)
        require_aligned(X, labels, ("X", "labels"))
        self.cloud = Cloud(as_array(model.transform(X))[:, list(components)], labels, max_points)

    def draw(
        self,
        ax: Axes | None,
        ellipses: bool | str,
        confidence: float,
        named: Named,
        arrows: Arrows | None,
        style: Style,
    ) -> Axes:
        if ellipses not in (False, True, "mean"):
            raise ValueError(f"ellipses must be False, True or 'mean', not {ellipses!r}")
        ax, cloud, remarks = axes(ax), self.cloud, []
        cloud.include(named.rows)
        colours = cloud.draw(ax, style)
        mark_origin(ax)
        ax.set(xlabel=self.across, ylabel=self.up)
        if len(cloud.drawn) < len(cloud.points):
            remarks.append(f"{len(cloud.drawn):,} of {len(cloud.points):,} rows")
        if ellipses:
            remarks.append(self._draw_ellipses(ax, colours, confidence, ellipses == "mean"))
        if len(named.rows) < named.offered:
            remarks.append(f"outermost {len(named.rows):,} of {named.offered:,} names")
        tips = _make_room(ax, arrows.loadings) if arrows else np.empty((0, 2))
        if arrows and len(tips) < arrows.features:
            remarks.append(f"longest {len(tips):,} of {arrows.features:,} features")
        if remarks or named.names or arrows:
            ax.margins(0.15 if named.names else 0.08, 0.05 + 0.04 * max(len(remarks), 1))
        if named.names:
            x, y = cloud.points[named.rows].T
            ax.scatter(x, y, s=24, facecolors="none", edgecolors=ink(), linewidths=0.6)
        corner = note(ax, remarks)
        if named.names or arrows:
            texts = Names(ax, cloud.points[cloud.drawn], corner)
            if arrows:
                texts.add_arrows(tips, arrows.names[: len(tips)], arrows.style)
            texts.add(cloud.points[named.rows], named.names, **({"style": "italic"} if arrows else {}))
        return ax

    def _draw_ellipses(self, ax: Axes, colours: Array, confidence: float, of_mean: bool) -> str:
        """Returns what they show."""
        groups, too_small = self.cloud.groups(), 0
        for code in range(groups.proper):
            points = self.cloud.points[groups.codes == code]
            # Two points lie on a line, and say nothing of the spread across it.
            if len(points) < 3:
                too_small += 1
                continue
            ring = ellipse(points, confidence, of_mean)
            ring.set(edgecolor=to_rgba(colours[code], 1), linewidth=1.2, zorder=1.5)
            ring.set_facecolor(to_rgba(colours[code], 0.25 if of_mean else 0.2 / max(groups.proper, 3)))
            ax.add_patch(ring)
        ax.autoscale_view()
        remark = f"{100 * confidence:g}% ellipses of the {'means' if of_mean else 'rows'}"
        return remark + (f"; none for {too_small} with under 3 rows" if too_small else "")


def _make_room(ax: Axes, loadings: Array) -> Array:
    """Stretches the loadings to the size of the cloud, and widens the axes for the visible ones' names."""
    reach = np.abs(ax.dataLim.get_points()).max(axis=0)
    reach = np.where(np.isfinite(reach) & (reach > 0), reach, 1)
    tips: Array = loadings * 0.9 / (np.abs(loadings / reach).max(initial=0) or 1)
    visible = np.flatnonzero(np.hypot(*(tips / reach).T) >= SHORTEST)
    tips = tips[: visible.max(initial=-1) + 1]
    ax.update_datalim([*(tips * [1.6, 1.1]), (0, 0)])
    if reach.min() >= THINNEST * reach.max():
        ax.set_aspect("equal")
    return tips

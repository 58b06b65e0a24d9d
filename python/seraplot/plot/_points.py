"""A scatter plot that stays quick and readable, however many points and classes there are."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from .._input.arrays import as_array
from .._pca import PCA
from .._types import Array, Matrix
from ._classes import Classes, as_numbers, classes_of
from ._frame import GREY, Style, styled
from ._text import LITERAL, legend_beside, name_of

# The parts of a sample that are kept for the outline of the cloud, at most, and for each class.
OUTLINE_SHARE = 0.25
CLASS_SHARE = 0.005
# The arguments of `scatter` that may have a value for each point.
POINTWISE = ("s", "c", "color", "alpha", "linewidth", "edgecolor", "facecolor")


def one_for_each_row(values: Matrix, name: str, rows: int) -> Array:
    array = as_array(values, name)
    if array.shape != (rows,):
        raise ValueError(f"{name} must have shape ({rows},), one for each row, not {array.shape}")
    return array


class Cloud:
    """Points in a plane, with their labels."""

    def __init__(self, points: Array, labels: Matrix, max_points: int) -> None:
        if max_points < 1:
            raise ValueError(f"max_points={max_points} must be at least 1")
        self.points = points
        self.title = name_of(labels)
        self.values = None if labels is None else as_numbers(one_for_each_row(labels, "labels", len(points)))
        self.classes = None if self.values is None else classes_of(labels, self.values)
        self.drawn = _sample(points, None if self.classes is None else self.classes.codes, max_points)

    def include(self, rows: Array) -> None:
        self.drawn = np.concatenate([self.drawn, np.setdiff1d(rows, self.drawn)])

    def draw(self, ax: Axes, style: Style) -> Array:
        """Returns the colours of the classes, or else of the points."""
        rows, style = self.drawn, self._style(style)
        x, y = self.points[rows].T
        if self.classes is not None:
            colours = self.classes.colours(style.pop("cmap", None))
            ax.scatter(x, y, c=colours[self.classes.codes[rows]], **style)
            marker = style.get("marker", "o")
            handles = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour in colours]
            legend_beside(ax, handles, self.classes.names, self.title)
            return colours
        if self.values is None:
            dots = ax.scatter(x, y, **style)
        else:
            dots = ax.scatter(x, y, c=self.values[rows], plotnonfinite=True, **style)
            dots.set_cmap(dots.get_cmap().with_extremes(bad=GREY))
            bar = ax.figure.colorbar(dots, ax=ax)
            bar.set_label(self.title, **LITERAL)
            if bar.solids is not None:
                bar.solids.set_alpha(1)
        return to_rgba_array([*dots.get_facecolor(), "C0"])

    def _style(self, style: Style) -> Style:
        count = len(self.drawn)
        defaults = {
            "s": np.clip(10_000 / max(count, 1), 3, 20),
            "alpha": 0.8 if count < 2000 else 0.5,
            "rasterized": count > 5000,
        }
        style = styled(PathCollection, defaults, style)
        if self.values is not None and style.keys() & {"c", "color", "facecolor"}:
            raise ValueError("the labels set the colours of the points; choose them with cmap")
        # An edge of the face's colour shows as a ring, but some markers are all edge.
        if not style.keys() & {"marker", "edgecolor", "linewidth"}:
            style["linewidth"] = 0
        # The points are shuffled and sampled, so their own styles must follow them.
        for key in style.keys() & POINTWISE:
            if not isinstance(style[key], tuple) and np.shape(style[key])[:1] == (len(self.points),):
                style[key] = np.asarray(style[key])[self.drawn]
        return style

    def groups(self) -> Classes:
        """The classes that get an ellipse each."""
        if self.values is None:
            return Classes(np.zeros(len(self.points), np.intp), [""], 1)
        if self.classes is None:
            raise ValueError("ellipses need labels that are classes, but these are a quantity")
        return self.classes


def ellipse(points: Array, confidence: float, of_mean: bool) -> Ellipse:
    """The region where a new point, or the true mean, lies with this confidence, if the points are normal.

    The first is where T² is within its limit. Seen from the mean of n points, a new one has n + 1 times the
    variance that the true mean has.
    """
    points = points.astype(np.float64)
    pca = PCA(2).fit(points)
    limit = pca.control_limits(points, confidence).t2 / (len(points) + 1 if of_mean else 1)
    width, height = 2 * np.sqrt(limit * pca.explained_variance_)
    across, up = pca.components_[0]
    return Ellipse(tuple(pca.mean_), width, height, angle=np.degrees(np.arctan2(up, across)))


def _sample(points: Array, codes: Array | None, size: int) -> Array:
    """The rows to draw, shuffled so that no class hides the others."""
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) <= size:
        return order
    wanted = np.zeros(len(points), bool)
    # One row from each occupied cell of a grid, so that no region with a row in it looks empty.
    side = int(np.sqrt(OUTLINE_SHARE * size)) + 1
    x, y = ((side - 1) * (column - column.min()) // (np.ptp(column) or 1) for column in points.T)
    cells = np.full(side * side, -1)
    cells[(x * side + y).astype(np.intp)[order]] = order
    wanted[cells[cells >= 0]] = True
    if codes is not None:
        shuffled = codes[order]
        for code in range(codes.max() + 1):
            wanted[order[shuffled == code][: int(CLASS_SHARE * size) + 1]] = True
    # The wanted rows come last, and so on top.
    return order[np.argsort(wanted[order], kind="stable")[-size:]]

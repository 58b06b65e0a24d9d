"""A scatter plot that stays quick and readable, however many points and classes there are."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from ._input.arrays import as_array
from ._plot_text import LITERAL, shortened
from ._types import Array, Matrix

# The length of matplotlib's colour cycle.
MOST_CLASSES = 10
GREY = "0.8"
# The parts of a sample that are kept for the outline of the cloud, at most, and for each class.
OUTLINE_SHARE = 0.25
CLASS_SHARE = 0.005


def draw_points(ax: Axes, points: Array, labels: Matrix, max_points: int) -> None:
    if max_points < 1:
        raise ValueError(f"max_points={max_points} must be at least 1")
    values = None if labels is None else as_array(labels, "labels")
    if values is not None and values.shape != (len(points),):
        raise ValueError(f"labels must have shape ({len(points)},), one for each row, not {values.shape}")
    classes = None if values is None else _classes(values)
    rows = _sample(points, None if classes is None else classes[0], max_points)
    x, y = points[rows].T
    style: dict[str, Any] = {
        "s": np.clip(10_000 / max(len(rows), 1), 3, 20),
        "alpha": 0.8 if len(rows) < 2000 else 0.5,
        "linewidths": 0,
        "rasterized": len(rows) > 5000,
    }
    if classes is not None:
        codes, names, colours = classes
        ax.scatter(x, y, c=to_rgba_array(colours)[codes[rows]], **style)
        _legend(ax, names, colours)
    elif values is not None:
        dots = ax.scatter(x, y, c=values[rows], plotnonfinite=True, **style)
        dots.set_cmap(dots.get_cmap().with_extremes(bad=GREY))
        bar = ax.figure.colorbar(dots, ax=ax)
        bar.set_label(shortened(str(getattr(labels, "name", None) or "")), **LITERAL)
    else:
        ax.scatter(x, y, **style)
    if len(rows) < len(points):
        note = f"{len(rows):,} of {len(points):,} rows"
        ax.text(0.99, 0.01, note, transform=ax.transAxes, ha="right", va="bottom", size="small", color="0.4")


def _classes(values: Array) -> tuple[Array, list[str], list[str]] | None:
    """Each row's class, and the classes' names and colours. None if the values are a quantity."""
    if values.dtype.kind in "fiub":
        distinct, codes = np.unique(values, return_inverse=True)
        if len(distinct) > MOST_CLASSES:
            return None
        names = list(map(str, distinct))
    else:
        # Objects of mixed types, such as words and None, cannot be sorted.
        texts = list(map(str, values.tolist()))
        names = sorted(set(texts))
        numbers = {name: number for number, name in enumerate(names)}
        codes = np.fromiter(map(numbers.__getitem__, texts), np.intp, len(texts))
    if len(names) <= MOST_CLASSES:
        return codes, names, [f"C{i}" for i in range(len(names))]
    # The cycle's own grey is left out, as grey now stands for the rest.
    colours = [f"C{i}" for i in range(MOST_CLASSES) if i != 7]
    common = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: len(colours)])
    merged = np.full(len(names), len(common))
    merged[common] = range(len(common))
    return (
        merged[codes],
        [*(names[i] for i in common), f"{len(names) - len(common):,} others"],
        [*colours, GREY],
    )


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


def _legend(ax: Axes, names: list[str], colours: list[str]) -> None:
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours]
    # The names are set afterwards, because some matplotlib versions drop those that start with "_".
    legend = ax.legend(
        handles, [""] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handletextpad=0
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name), **LITERAL)

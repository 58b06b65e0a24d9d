"""Names beside points and arrows, kept clear of each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Annotation, Text
from matplotlib.transforms import IdentityTransform

from .._types import Array
from ._frame import Style, ink, styled
from ._text import LITERAL, backing, shortened

# The places that a name may take: these distances from its anchor, in points, in each direction.
DISTANCES = np.repeat([3.5, 9, 15, 22, 30, 40, 52, 68, 90], 24)
ANGLES = np.resize(np.arange(24) * np.pi / 12, len(DISTANCES))
DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
# The cost of a place is its distance, and these for what is wrong with it.
OVERLAP_COST = 1000
CROSSING_COST = 40
MISTAKEN_COST = 20
MARK_COST = 25
DOT_COST = 4
INWARD_COST = 4
# More dots than this are sampled.
MOST_DOTS = 1000


class Names(Artist):
    """Places names whenever the figure is drawn, as only then are the sizes of the axes and the text known.

    Each in turn takes its cheapest place. One that has to move away is tied to its anchor by a line.
    """

    # After the data, and before the text that it moves.
    zorder = 2.9

    def __init__(self, ax: Axes, dots: Array | None = None, note: Text | None = None) -> None:
        super().__init__()
        self._ax = ax
        self._note = note
        self._texts: list[Annotation] = []
        self._dots = np.empty((0, 2)) if dots is None else dots[:: len(dots) // MOST_DOTS + 1]
        # Points that no name should hide: the anchors, and the shafts of arrows.
        self._marks = np.empty((0, 2))
        self.set_in_layout(False)
        ax.add_artist(self)

    def add(self, anchors: Array, names: Sequence[object], **style: Any) -> None:
        self._marks = np.vstack([self._marks, anchors])
        for (x, y), name in zip(anchors, shortened(names), strict=True):
            text = self._ax.annotate(name, (x, y), (0, 0), textcoords="offset points", **LITERAL, **style)
            text.set(ha="center", va="center", size="small", bbox=backing(self._ax), in_layout=False)
            self._texts.append(text)

    def add_arrows(self, tips: Array, names: Sequence[object], style: Style) -> None:
        # A patch's `color` would override its `edgecolor` and `facecolor`.
        colour = style.get("color", ink())
        defaults = {"edgecolor": colour, "facecolor": colour, "linewidth": 0.9, "zorder": 2}
        defaults |= {"arrowstyle": "-|>", "mutation_scale": 9, "shrinkA": 0, "shrinkB": 0}
        style = styled(FancyArrowPatch, defaults, {key: style[key] for key in style if key != "color"})
        for x, y in tips:
            self._ax.add_artist(FancyArrowPatch((0, 0), (x, y), transform=self._ax.transData, **style))
        self._marks = np.vstack([self._marks, *(share * tips for share in np.linspace(0, 1, 16)[:-1])])
        self.add(tips, names)

    def draw(self, renderer: Any) -> None:
        point, to_pixels = renderer.points_to_pixels(1), self._ax.transData.transform
        dots, marks, origin = to_pixels(self._dots), to_pixels(self._marks), to_pixels((0, 0))
        # A box is its lower left and its upper right corner.
        taken = np.empty((0, 2, 2))
        if self._note is not None and self._note.axes is not None:
            taken = self._note.get_window_extent(renderer).get_points()[None]
        anchors = to_pixels(np.reshape([text.xy for text in self._texts], (-1, 2)))
        ties = []
        for number, (text, anchor) in enumerate(zip(self._texts, anchors, strict=True)):
            if text.axes is None or not text.get_visible() or not self._ax.bbox.contains(*anchor):
                continue
            half = np.divide(text.get_window_extent(renderer).size, 2) + point * np.array([1.5, 0.25])
            ends = anchor + point * DISTANCES[:, None] * DIRECTIONS
            centres = ends + half * (4 * DIRECTIONS).clip(-1, 1)
            boxes = np.stack([centres - half, centres + half], axis=1)
            within = _shared_area(boxes, self._ax.bbox.get_points()[None])
            spoiled = (_shared_area(boxes, taken) + 4 * half.prod() - within) / (4 * half.prod())
            along = anchor + np.linspace(0.2, 1, 5)[:, None, None] * (ends - anchor)
            outward = np.arctan2(*(anchor - origin)[::-1])
            # A name could be taken for that of any anchor that is as near as its own.
            surroundings = boxes + point * DISTANCES[:, None, None] * np.array([[-1], [1]])
            cost = (
                DISTANCES
                + OVERLAP_COST * ((spoiled > 1e-9) + spoiled)
                + CROSSING_COST * _holds(taken, along.reshape(-1, 2)).reshape(-1, 5, len(ends)).any((0, 1))
                + MISTAKEN_COST * _holds(surroundings, np.delete(anchors, number, axis=0)).any(axis=1)
                + MARK_COST * np.sqrt(_holds(boxes, marks).sum(axis=1))
                + DOT_COST * np.sqrt(_holds(boxes, dots).sum(axis=1))
                - INWARD_COST * np.cos(ANGLES - outward)
            )
            best = cost.argmin()
            text.xyann = tuple((centres[best] - anchor) / point)
            taken = np.concatenate([taken, boxes[best][None]])
            if DISTANCES[best] > DISTANCES[0]:
                ties.append([anchor, ends[best]])
                marks = np.vstack([marks, along[:, best]])
        lines = LineCollection(ties, colors=ink(), alpha=0.5, linewidths=0.5, transform=IdentityTransform())
        lines.set_figure(self._ax.figure)
        lines.draw(renderer)


def _holds(boxes: Array, points: Array) -> Array:
    """Whether each box holds each point."""
    (left, bottom), (right, top) = boxes.transpose(1, 2, 0)[..., None]
    x, y = points.T
    held: Array = (left < x) & (x < right) & (bottom < y) & (y < top)
    return held


def _shared_area(boxes: Array, others: Array) -> Array:
    """The area that each box shares with the others."""
    sides = np.minimum(boxes[:, None, 1], others[:, 1]) - np.maximum(boxes[:, None, 0], others[:, 0])
    area: Array = sides.clip(0).prod(axis=2).sum(axis=1)
    return area

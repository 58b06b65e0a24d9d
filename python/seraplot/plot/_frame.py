"""What all plots share: their axes, their inks and the caller's style."""

from typing import Any

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cbook import normalize_kwargs
from matplotlib.figure import Figure

Style = dict[str, Any]

GREY = "0.8"
ALARM = "tab:red"


def ink() -> Any:
    """The colour of text, which a dark style changes."""
    return rcParams["text.color"]


def new_figure() -> Figure:
    # Only here, so that a server that passes its own axes never starts a GUI backend.
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained")


def axes(ax: Axes | None) -> Axes:
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not an object of type {type(ax).__name__}")
    return new_figure().add_subplot() if ax is None else ax


def is_linear(axis: Axis) -> bool:
    """An axis to which the caller gave another scale keeps it, with its own ticks and limits."""
    return axis.get_scale() == "linear"


def styled(kind: type[Artist], defaults: Style, style: Style) -> Style:
    """The caller's style over our defaults, whichever of matplotlib's aliases it uses."""
    return normalize_kwargs(defaults, kind) | normalize_kwargs(style, kind)


def mark_origin(ax: Axes) -> None:
    for line in (ax.axhline, ax.axvline):
        line(0, color=ink(), alpha=0.25, linewidth=0.6, zorder=0.5)

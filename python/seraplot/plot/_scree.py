"""The components' shares of the variance, and the evidence for their number."""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from .._types import Array
from ._components import Fitted, shares_of
from ._frame import ALARM, GREY, Style, axes, ink, is_linear, styled

# Beyond this many, bars are too thin to tell apart and slow to draw.
MOST_BARS = 40


def scree(model: Fitted, *, log: bool | None = None, ax: Axes | None = None, **style: Any) -> Axes:
    """Each component's share of the variance, and the running total or the curve that chose their number.

    Beyond 40 components it draws a line in place of bars, on a log axis unless `log` is False. `style` goes
    to `bar` or `plot`.
    """
    shares = shares_of(model)
    kept, curve = len(shares), getattr(model, "rank_curve_", None)
    if curve is not None and len(curve.shares):
        # What lies far beyond the choice would squeeze what decided it.
        shares = curve.shares[: max(2 * kept, kept + 12)]
    else:
        curve = None
    count = len(shares)
    ax, numbers, marker = axes(ax), np.arange(1, count + 1), "." if count <= MOST_BARS else ""
    if log is None:
        log = count > MOST_BARS if is_linear(ax.yaxis) else ax.get_yscale() == "log"
    elif not log:
        ax.set_yscale("linear")
    log = log and bool((shares > 0).any())
    # A null direction has no place on a log axis.
    _draw_shares(ax, np.where(shares > 0, shares, np.nan) if log else shares, kept, curve is not None, style)
    right = ax
    if curve is None:
        right = _right_axis(ax, "cumulative share") if log else ax
        right.plot(numbers, np.cumsum(shares), color="C1", marker=marker, label="cumulative")
        right.set_ylim(0, 1.02 if log else None)
    elif curve.errors is None:
        ax.plot(numbers, curve.thresholds[:count], "--", color=ALARM, marker=marker, label="permuted columns")
    else:
        right = _right_axis(ax, "relative error of prediction")
        right.plot(numbers, curve.errors[:count], color="C1", marker=marker, label="cross-validated error")
        right.plot(numbers, curve.thresholds[:count], ":", color=ALARM, label="least + 1 standard error")
        # Errors soar once the axes fit noise, and would flatten the minimum.
        right.set_ylim(0, 1.05 * min(curve.errors[:count].max(), 1.5) or 1)
    if curve is not None:
        ax.axvline(kept + 0.5, color=ink(), linewidth=0.6, alpha=0.5)
    _label_axes(ax, count, log)
    handles = [
        handle for side in dict.fromkeys([ax, right]) for handle in side.get_legend_handles_labels()[0]
    ]
    handles.sort(key=lambda handle: isinstance(handle, Line2D))
    # With two axes "best" would see the data of only one.
    place: Any = "best" if right is ax else "upper right" if curve else "center right"
    right.legend(handles=handles, loc=place, fontsize="small", edgecolor="none")
    return ax


def _draw_shares(ax: Axes, shares: Array, kept: int, was_chosen: bool, style: Style) -> None:
    numbers = np.arange(1, len(shares) + 1)
    draw: Any = ax.bar if len(shares) <= MOST_BARS else ax.plot
    defaults = {"color": "C0", "label": f"{kept} kept" if was_chosen else "each"}
    style = styled(Rectangle if len(shares) <= MOST_BARS else Line2D, defaults, style)
    if kept:
        draw(numbers[:kept], shares[:kept], **style)
    if kept < len(shares):
        grey = dict.fromkeys(style.keys() & {"color", "facecolor"}, GREY)
        draw(numbers[kept:], shares[kept:], **style | grey | {"label": "left out"})


def _right_axis(ax: Axes, label: str) -> Axes:
    right = ax.twinx()
    right.yaxis.set_major_formatter(FuncFormatter(_percent))
    right.set_ylabel(label, color="C1")
    right.grid(False)
    return right


def _label_axes(ax: Axes, count: int, log: bool) -> None:
    margin = max(0.6, 0.015 * count)
    left = 1 - margin if is_linear(ax.xaxis) else 0.5
    ax.set(xlabel="component", ylabel="share of variance", xlim=(left, max(count, 1) + margin))
    ticks = MaxNLocator(8 if count > 15 else 15, integer=True, steps=[1, 2, 5, 10]).tick_values(1, count + 1)
    ax.set_xticks([1, *(tick for tick in ticks if max(1, count / 15) < tick <= count)])
    if log:
        ax.set_yscale("log")
    ax.yaxis.set_major_formatter(FuncFormatter(_percent))
    if not log:
        ax.set_ylim(bottom=0)
        return
    low, high = ax.get_ylim()
    if high < 100 * low:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 6 * low else range(1, 10)))
    ax.yaxis.set_minor_formatter(NullFormatter())


def _percent(share: float, _position: object) -> str:
    digits, _, exponent = f"{100 * share:.4g}".partition("e")
    if exponent:
        digits = f"${'' if digits == '1' else digits + '·'}10^{{{int(exponent)}}}$"
    return digits + (r"\%" if rcParams["text.usetex"] else "%")

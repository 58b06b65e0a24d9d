"""Whether columns have an order, as wavelengths, years and tenors do, and an axis that shows it."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from .._types import Array
from ._classes import natural_order
from ._frame import is_linear
from ._text import LITERAL, shortened

TENOR = re.compile(r"(\d+(?:\.\d+)?)[ _-]?(d|w|m|y)(?:ays?|k|eeks?|o|onths?|r|ears?)?", re.IGNORECASE)
DAYS = {"d": 1, "w": 7, "m": 30.4, "y": 365}
# An axis is a curve if the squares of its steps sum to less than this share of its own squares about their
# mean. In random order the share is 2, and from this many columns on it is never near the limit.
SMOOTH = 0.1
FEWEST_SMOOTH = 16
# About this many characters fit along an axis.
ROOM = 56


def are_ordered(names: list[str], leading_axis: Array) -> bool:
    """Whether the names rise or fall as quantities, or else the leading axis is a smooth curve."""
    if len(names) < 3:
        return False
    if _quantities(names) is not None:
        return True
    if tenors := _all(map(TENOR.fullmatch, names)):
        return _is_monotonic([float(tenor[1]) * DAYS[tenor[2].lower()] for tenor in tenors])
    # Such as "400 nm" and "2020Q1". In "sensor 1" the number only tells the columns apart.
    forms = {re.sub(r"\d+(\.\d+)?", "0", name) for name in names}
    if len(forms) == 1 and forms.pop().startswith("0") and _is_monotonic(list(map(natural_order, names))):
        return True
    axis = leading_axis.astype(np.float64) / (np.abs(leading_axis).max() or 1)
    return len(axis) >= FEWEST_SMOOTH and bool((np.diff(axis) ** 2).mean() < SMOOTH * axis.var())


def _all(matches: Any) -> list[Any]:
    found = list(matches)
    return found if all(found) else []


def _is_monotonic(values: list[Any]) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _quantities(names: list[str]) -> list[Any] | None:
    """The numbers or times that the names spell, if they do and those rise or fall."""
    for parse in (float, datetime.fromisoformat):
        with suppress(ValueError, TypeError):
            if _is_monotonic(values := list(map(parse, names))):
                return values
    return None


def lay_out(ax: Axes, names: list[str]) -> list[Any]:
    """Labels the horizontal axis, and returns the columns' places on it. The first is on the left."""
    places = _quantities(names)
    if places is None:
        places = list(range(len(names)))
        if names == [f"x{place}" for place in places]:
            ax.set_xlabel("column")
        else:
            step = -(-len(names) * (min(max(map(len, names)), 32) + 2) // ROOM)
            ax.set_xticks(places[::step], shortened(names[::step]), **LITERAL)
            return places
    label_quantities(ax, places)
    ax.xaxis.set_inverted(places[0] > places[-1])
    return places


def label_quantities(ax: Axes, places: Any) -> None:
    """Ticks that suit times, or numbers such as years."""
    if isinstance(places[0], datetime):
        ax.xaxis.axis_date(places[0].tzinfo)
        locator = AutoDateLocator(places[0].tzinfo, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, places[0].tzinfo))  # type: ignore[no-untyped-call]
    elif is_linear(ax.xaxis):
        are_whole = bool((np.asarray(places) % 1 == 0).all())
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=are_whole, steps=[1, 2, 5, 10]))
        if isinstance(formatter := ax.xaxis.get_major_formatter(), ScalarFormatter):
            formatter.set_useOffset(False)

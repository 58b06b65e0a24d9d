"""The control chart."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._input.arrays import as_array
from .._loaded import is_instance
from .._probabilistic import ControlLimits, ProbabilisticPCA
from .._types import Array, Matrix
from ._components import require_pca
from ._frame import ALARM, Style, is_linear, new_figure, styled
from ._order import label_quantities
from ._text import LITERAL, name_of

# On a linear axis, a value this many times the limit would flatten all that lies below the limit.
FAR = 20


def control_chart(
    model: ProbabilisticPCA,
    X: Matrix,
    limits: ControlLimits,
    *,
    log: bool | None = None,
    ax: Sequence[Axes] | None = None,
    **style: Any,
) -> tuple[Axes, Axes]:
    """T² and Q of the rows of `X`, one above the other, with the `limits` from `model.control_limits`.

    `ax` is a pair of axes, and so is the result. The axis of a statistic that exceeds 20 times its limit is
    logarithmic, unless `log` says otherwise. `style` goes to `plot`.
    """
    require_pca(model, "a control chart")
    if not isinstance(limits, ControlLimits):
        raise TypeError("limits must come from model.control_limits(rows), with rows of normal operation")
    if ax is not None and np.shape(np.asarray(ax, object)) != (2,):
        raise ValueError("ax must be a pair of axes, one for T² and one for Q")
    t2, q = as_array(model.hotelling_t2(X)), as_array(model.reconstruction_error(X))
    if len(q) == 0:
        raise ValueError("X is empty: a control chart needs at least 1 row")
    upper, lower = new_figure().subplots(2, sharex=True) if ax is None else ax
    places, label = _places(X, len(q))
    for side, values, limit, name in ((upper, t2, limits.t2, "T²"), (lower, q, limits.q, "Q")):
        label_quantities(side, places)
        _draw_statistic(side, places, values, limit, style)
        if log or (log is None and is_linear(side.yaxis) and values.max() > FAR * limit > 0):
            side.set_yscale("log", nonpositive="mask")
        elif log is not None or is_linear(side.yaxis):
            side.set_yscale("linear")
            side.set_ylim(bottom=0)
        side.set_ylabel(name)
    lower.set_xlabel(label, **LITERAL)
    return upper, lower


def _places(X: Matrix, rows: int) -> tuple[Any, str]:
    """The horizontal axis and its label: a rising index of times or numbers, or else row numbers."""
    if is_instance(X, "pandas", "DataFrame") and X.index.is_monotonic_increasing:
        index = X.index.to_timestamp() if is_instance(X.index, "pandas", "PeriodIndex") else X.index
        # matplotlib reads neither Arrow's types nor nullable ones.
        if index.dtype.kind == "M" or index.inferred_type in ("date", "datetime"):
            return sys.modules["pandas"].to_datetime(index.astype(object)), name_of(index)
        if index.dtype.kind in "fiu":
            return index.to_numpy(np.float64), name_of(index) or "row"
    return np.arange(rows), "row"


def _draw_statistic(ax: Axes, places: Any, values: Array, limit: float, style: Style) -> None:
    alarms = values > limit
    defaults = {"color": "C0", "linewidth": 0.8, "marker": "." if len(values) <= 100 else ""}
    ax.plot(places, values, **styled(Line2D, defaults | {"rasterized": len(values) > 20_000}, style))
    line = ax.axhline(limit, color=ALARM, linestyle="--", linewidth=1, label=f"limit {limit:.3g}")
    (dots,) = ax.plot(
        places[alarms],
        values[alarms],
        ".",
        color=ALARM,
        markersize=5 if len(values) <= 1000 else 2,
        rasterized=alarms.sum() > 5000,
        label=f"{alarms.sum():,} of {len(values):,} above",
    )
    ax.margins(x=0.01)
    # Above the axes, where it hides no alarm.
    ax.legend(
        handles=[line, dots],
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=2,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        borderpad=0.2,
        handletextpad=0.4,
    )

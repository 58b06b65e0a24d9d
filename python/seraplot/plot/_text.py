"""The caller's text in a plot, and our notes."""

import re
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Text

from ._frame import Style, ink

# Text properties under which "$" and "_" are not markup.
LITERAL: Style = {"parse_math": False, "usetex": False}
# A longer name would squeeze the plot out of its figure.
LONGEST = 32


def shortened(names: Sequence[object]) -> list[str]:
    """Names that fit on a short line. Those that would then look alike keep the place where they differ."""
    whole = [" ".join(str(name).splitlines()).expandtabs(1) for name in names]
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(whole):
        alike.setdefault(_ends(name), []).append(name)
    short: dict[str, str] = {}
    for brief, group in alike.items():
        short.update(zip(group, [brief] if len(group) == 1 else _differences(group), strict=True))
    return [short[name] for name in whole]


def _ends(name: str) -> str:
    # Generated names tend to differ at their ends.
    return name if len(name) <= LONGEST else f"{name[: LONGEST // 2]}…{name[1 - LONGEST // 2 :]}"


def _differences(names: list[str]) -> list[str]:
    """The names without the words that all of them begin and end with."""
    start = _shared_words(names)
    rests = [name[start:] for name in names]
    end = _shared_words([rest[::-1] for rest in rests])
    middles = shortened([rest[: len(rest) - end] for rest in rests])
    return [f"…{middle.strip('…')}{'…' * (end > 0)}" for middle in middles]


def _shared_words(names: list[str]) -> int:
    return len(re.sub(r"[^\W_]{1,12}\Z", "", commonprefix(names)))  # noqa: RUF071


def name_of(values: Any) -> str:
    """What a Series or an index calls itself."""
    name = getattr(values, "name", None)
    return "" if name is None else shortened([name])[0]


def backing(ax: Axes) -> Style:
    """A box that keeps text readable over points."""
    return {"facecolor": ax.get_facecolor(), "edgecolor": "none", "alpha": 0.7, "pad": 0.5}


def note(ax: Axes, remarks: list[str]) -> Text | None:
    """Says in a corner what the reader must know, such as what is left out."""
    if not remarks:
        return None
    return ax.annotate(
        "\n".join(remarks),
        (1, 0),
        (-4, 3),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="right",
        va="bottom",
        size="small",
        color=ink(),
        alpha=0.65,
        bbox=backing(ax),
    )


def legend_beside(ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str) -> None:
    # The names are set afterwards, because some matplotlib versions drop those that start with "_".
    legend = ax.legend(
        handles,
        [""] * len(names),
        title=title or None,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        alignment="left",
        handletextpad=0,
        columnspacing=0.3,
        borderaxespad=0.2,
        ncols=1 + (len(names) > 14),
        **({"fontsize": "small", "labelspacing": 0.25} if len(names) > 10 else {}),
    )
    legend.get_title().set(**LITERAL)
    for text, name in zip(legend.get_texts(), shortened(names), strict=True):
        text.set(text=name, **LITERAL)

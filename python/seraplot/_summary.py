"""A fitted model as a table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from html import escape
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from . import _columns
from ._model import for_each_component
from ._types import Array

HEADINGS = ("component", "variance", "share", "cumulative")


class Row(NamedTuple):
    """One component. `features` holds the names and values of its largest weights or loadings."""

    component: str
    variance: float
    share: float
    cumulative: float
    features: list[tuple[str, float]]

    def cells(self) -> tuple[str, ...]:
        features = ", ".join(f"{name} ({weight:+.2f})" for name, weight in self.features)
        return self.component, f"{self.variance:.5g}", f"{self.share:.1%}", f"{self.cumulative:.1%}", features


@dataclass(frozen=True, repr=False)
class Summary:
    """A table that prints as text, and shows as HTML in a notebook. `rows` holds its values."""

    rows: list[Row]
    # It says which numbers stand beside the features.
    heading: str

    def __repr__(self) -> str:
        table = [(*HEADINGS, self.heading), *(row.cells() for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), features]).rstrip()
            for name, *figures, features in table
        )

    def _repr_html_(self) -> str:
        body = "".join(_html_row(row.cells(), "td") for row in self.rows)
        # The classes keep MathJax from reading the text between two dollar signs as a formula.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{_html_row((*HEADINGS, self.heading), 'th')}</thead><tbody>{body}</tbody></table>"
        )


def _html_row(cells: tuple[str, ...], tag: str) -> str:
    sides = ("left", "right", "right", "right", "left")
    # Jupyter looks for formulas within one element at a time, whatever its class.
    texts = (escape(cell).replace("$", "<span>$</span>") for cell in cells)
    row = (
        f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in zip(sides, texts, strict=True)
    )
    return f"<tr>{''.join(row)}</tr>"


def largest(weights: Array, top: int) -> list[int]:
    """The positions of the `top` largest magnitudes, largest first."""
    if not isinstance(top, Integral):
        raise TypeError(f"top must be an integer, not {top!r}")
    if top < 0:
        raise ValueError(f"top={top} must be at least 0")
    return list(map(int, np.argsort(-np.abs(weights), kind="stable")[:top]))


def summarize(fitted: dict[str, Any], prefix: str, top: int) -> Summary:
    return tabulate(
        fitted["components_"],
        for_each_component(fitted, "explained_variance_"),
        for_each_component(fitted, "explained_variance_ratio_"),
        label=partial(_columns.label, fitted),
        prefix=prefix,
        top=top,
        heading="top weights (components_)",
    )


def tabulate(
    vectors: Array,
    variances: Array,
    shares: Array,
    *,
    label: Callable[[int], str],
    prefix: str,
    top: int,
    heading: str,
) -> Summary:
    """A row for each of the `vectors`, with its `top` largest entries."""
    figures = np.transpose([variances, shares, np.cumsum(shares)]).tolist()
    rows = []
    for number, (vector, (variance, share, cumulative)) in enumerate(zip(vectors, figures, strict=True), 1):
        features = [(label(column), float(vector[column])) for column in largest(vector, top)]
        rows.append(Row(f"{prefix}{number}", variance, share, cumulative, features))
    return Summary(rows, heading)

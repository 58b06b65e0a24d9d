"""Labels as classes: which are classes at all, their order and their colours."""

import re
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rcParams
from matplotlib.colors import ListedColormap, to_rgba_array

from .._loaded import is_instance
from .._types import Array, Matrix
from ._frame import GREY

# Up to this many distinct numbers are classes, whatever their type.
FEW = 10
# The colours of two qualitative maps, less the greys, which stand for rows without a class of their own.
PALETTE = np.vstack(
    [
        np.delete(colormaps["tab20"](np.r_[0:20:2, 1:20:2]), [7, 17], axis=0),
        colormaps["tab20b"](np.r_[0:20:4, 2:20:4, 1:20:4, 3:20:4]),
    ]
)
# With more classes than colours, this many keep one.
COMMONEST = 9
# How the values that stand for a missing label print.
MISSING = ("None", "nan", "<NA>", "NaT")


class Classes(NamedTuple):
    """`codes` has each row's place among `names`. The first `proper` are classes, and the rest are grey."""

    codes: Array
    names: list[str]
    proper: int

    def colours(self, cmap: Any = None) -> Array:
        cycle = rcParams["axes.prop_cycle"].by_key().get("color", [])
        if cmap is None:
            own = to_rgba_array(cycle) if self.proper <= len(cycle) else PALETTE
        elif isinstance(cmap := colormaps.get_cmap(cmap), ListedColormap) and self.proper <= cmap.N < 64:
            own = cmap(np.arange(self.proper))
        else:
            own = cmap(np.linspace(0, 1, self.proper))
        return np.vstack([own[: self.proper], to_rgba_array([GREY, "0.6"][: len(self.names) - self.proper])])


def classes_of(labels: Matrix, values: Array) -> Classes | None:
    """None if the labels, whose array is `values`, are a quantity."""
    if is_instance(getattr(labels, "dtype", None), "pandas", "CategoricalDtype"):
        categorical = labels.array if hasattr(labels, "array") else labels
        distinct, codes = np.unique(categorical.codes, return_inverse=True)
        names = [str(labels.dtype.categories[code]) if code >= 0 else "nan" for code in distinct]
        missing = distinct < 0
    elif values.dtype.kind in "fiub":
        distinct, codes = np.unique(values, return_inverse=True)
        # NumPy gets nullable integers with a gap as floats.
        kind = getattr(getattr(labels, "dtype", None), "kind", values.dtype.kind)
        present = distinct[~np.isnan(distinct)]
        if len(present) > FEW and not (kind in "iu" and _are_cluster_numbers(present, len(values))):
            return None
        names, missing = [str(number).removesuffix(".0") for number in distinct], np.isnan(distinct)
    else:
        # Objects of mixed types, such as words and None, cannot be sorted.
        keys = _texts(values)
        ordered = sorted(dict.fromkeys(keys), key=lambda key: natural_order(key[0]))
        if is_instance(getattr(labels, "dtype", None), "polars", "Enum"):
            places = {name: place for place, name in enumerate(labels.dtype.categories)}
            ordered.sort(key=lambda key: places.get(key[0], 0))
        numbers = {key: number for number, key in enumerate(ordered)}
        codes = np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
        names, missing = [name for name, _ in ordered], np.array([absent for _, absent in ordered], bool)
    return _merged(codes, names, missing)


def _texts(values: Array) -> list[tuple[str, bool]]:
    """Each label as text, and whether it is missing. The word "None" can be a class, such as a dose."""
    if values.dtype.kind == "M":
        return [(text, text == "NaT") for text in np.datetime_as_string(values, "auto").tolist()]
    # NumPy turns NaN into text in a list of words.
    absent = ("nan",) if values.dtype.kind == "U" else ()
    return [
        (label, label in absent) if isinstance(label, str) else (str(label), str(label) in MISSING)
        for label in values.tolist()
    ]


def as_numbers(values: Array) -> Array:
    """Objects as floats, if they are numbers with fractions, and gaps. They may then be a quantity."""
    if values.dtype.kind != "O":
        return values
    present = [str(label) not in MISSING for label in values.tolist()]
    kinds = set(map(type, values[present]))
    if not all(issubclass(kind, Real | Decimal) for kind in kinds) or all(
        issubclass(kind, Integral) for kind in kinds
    ):
        return values
    return np.where(present, values, np.nan).astype(np.float64)


def _are_cluster_numbers(distinct: Array, rows: int) -> bool:
    """Few enough to colour, or counted from -1, 0 or 1 without a gap. Prices and row numbers are neither."""
    first, last = int(distinct[0]), int(distinct[-1])
    is_counted = abs(first) <= 1 and last - first + 1 == len(distinct)
    return 2 * len(distinct) <= rows and (len(distinct) <= len(PALETTE) or is_counted)


def natural_order(name: str) -> list[Any]:
    """A key under which "cluster 2" comes before "cluster 10"."""
    parts = re.split(r"(\d{1,18})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _merged(codes: Array, names: list[str], missing: Array) -> Classes:
    kept = np.flatnonzero(~missing)
    grey = []
    if len(kept) > len(PALETTE):
        grey.append(f"{len(kept) - COMMONEST:,} others")
        kept = np.sort(kept[np.argsort(-np.bincount(codes)[kept], kind="stable")[:COMMONEST]])
    places = np.full(len(names), len(kept))
    places[kept] = range(len(kept))
    for code in np.flatnonzero(missing)[:1]:
        places[missing] = len(kept) + len(grey)
        grey.append("missing" if names[code] in (names[other] for other in kept) else names[code])
    return Classes(places[codes], [names[code] for code in kept] + grey, len(kept))

"""Labels as classes: which are classes at all, their order and their colours."""

import re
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
    elif values.dtype.kind in "fiub":
        distinct, codes = np.unique(values, return_inverse=True)
        # NumPy gets nullable integers with a gap as floats.
        kind = getattr(getattr(labels, "dtype", None), "kind", values.dtype.kind)
        present = distinct[~np.isnan(distinct)]
        if len(present) > FEW and not (kind in "iu" and _are_cluster_numbers(present, len(values))):
            return None
        names = [str(number).removesuffix(".0") for number in distinct]
    else:
        # Objects of mixed types, such as words and None, cannot be sorted.
        texts = list(map(str, values.tolist() if values.dtype.kind != "M" else values))
        names = sorted(dict.fromkeys(texts), key=natural_order)
        numbers = {name: number for number, name in enumerate(names)}
        codes = np.fromiter(map(numbers.__getitem__, texts), np.intp, len(texts))
    return _merged(codes, names)


def _are_cluster_numbers(distinct: Array, rows: int) -> bool:
    """Few enough to colour, or counted from -1, 0 or 1 without a gap. Prices and row numbers are neither."""
    first, last = int(distinct[0]), int(distinct[-1])
    is_counted = abs(first) <= 1 and last - first + 1 == len(distinct)
    return 2 * len(distinct) <= rows and (len(distinct) <= len(PALETTE) or is_counted)


def natural_order(name: str) -> list[Any]:
    """A key under which "cluster 2" comes before "cluster 10"."""
    parts = re.split(r"(\d{1,18})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _merged(codes: Array, names: list[str]) -> Classes:
    missing = np.array([name in MISSING for name in names], bool)
    kept = np.flatnonzero(~missing)
    grey = []
    if len(kept) > len(PALETTE):
        grey.append(f"{len(kept) - COMMONEST:,} others")
        kept = np.sort(kept[np.argsort(-np.bincount(codes)[kept], kind="stable")[:COMMONEST]])
    places = np.full(len(names), len(kept))
    places[kept] = range(len(kept))
    for code in np.flatnonzero(missing)[:1]:
        places[missing] = len(kept) + len(grey)
        grey.append(names[code])
    return Classes(places[codes], [names[code] for code in kept] + grey, len(kept))

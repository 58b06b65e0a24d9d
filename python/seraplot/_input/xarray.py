"""A 2-D xarray DataArray: the coordinates of its second dimension label the columns."""

import sys
from typing import Any

from .._data import Data
from .._types import Labels, Matrix
from . import blocks, read
from .arrays import require_matrix
from .sources import files_check
from .threads import computed
from .truncation import checked


def read_array(X: Matrix) -> Data:
    require_matrix(X.shape)
    data = _values(X)
    data.dimensions = str(X.dims[0]), str(X.dims[1])
    if (index := index_along(X, X.dims[1])) is not None:
        data.names = index.tolist()
        data.levels = list(map(str, index.names)) if index.nlevels > 1 else None
    return data


def column_labels(X: Matrix) -> Labels | None:
    index = index_along(X, X.dims[-1])
    return None if index is None else list(index.tolist())


def index_along(X: Matrix, dimension: object) -> Any:
    """The index of a dimension, or else the coordinates along it that tell its places apart, if any do.

    One that has no repeats serves alone: text if any is. Otherwise they serve together, as the levels of a
    stacked dimension do, whose index netCDF cannot store. These also replace an index that repeats, or
    that only counts.
    """
    index = X[dimension].to_index() if dimension in X.coords else None
    if index is not None and (index.nlevels > 1 or (index.is_unique and not _only_counts(index))):
        return index
    along = {name: computed(X[name].variable).to_index() for name in X.coords if X[name].dims == (dimension,)}
    distinct = [along[name] for name in sorted(along, key=str) if along[name].is_unique]
    if index is None and (complete := [each for each in distinct if not each.hasnans]):
        return min(complete, key=lambda each: each.inferred_type != "string")
    joint = _joint({name: each for name, each in along.items() if not each.is_unique})
    return index if joint is None else joint


def _only_counts(index: Any) -> bool:
    return index.dtype.kind in "iu" and bool(index.equals(sys.modules["pandas"].RangeIndex(len(index))))


def _joint(coordinates: dict[Any, Any]) -> Any:
    """The index that these repeating coordinates make together, if it has no repeats."""
    if not coordinates:
        return None
    whole = sys.modules["pandas"].MultiIndex.from_arrays(list(coordinates.values()), names=list(coordinates))
    if not whole.is_unique:
        return None
    # A coordinate that is not needed, such as a cell's area or a flag, may differ between files.
    joint = whole
    for name in sorted(coordinates, key=lambda name: not coordinates[name].hasnans):
        if (fewer := joint.droplevel(name)).is_unique:
            joint = fewer
    # `to_stacked_array` leaves NaN where a variable lacks a dimension, and its own index has every level.
    return whole if any(coordinates[name].hasnans for name in joint.names) else joint


def _values(X: Matrix) -> Data:
    # xarray has no public way to ask this, and `data` would load a variable that is still in its file.
    if X.chunks is not None or X.variable._in_memory or hasattr(X.variable._data, "__array_namespace__"):
        return read(X.data)
    rows = checked(lambda start, stop: X.variable[start:stop].values, files_check(X))
    return blocks.read_slices(
        X.shape, X.dtype, rows, X.encoding.get("preferred_chunks", {}).get(X.dims[0], 1)
    )

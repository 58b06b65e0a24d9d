"""A 2-D xarray DataArray: the coordinates of its second dimension label the columns."""

import sys
from functools import partial
from typing import Any

from .._data import Data
from .._loaded import is_instance
from .._types import Labels, Matrix
from . import blocks, read
from .arrays import require_matrix
from .truncation import Check, checked, netcdf_check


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
    stacked dimension do, whose index netCDF cannot store.
    """
    if dimension in X.coords:
        return X[dimension].to_index()
    along = {name: X[name].variable.to_index() for name in X.coords if X[name].dims == (dimension,)}
    complete = {name: index for name, index in along.items() if not index.hasnans}
    if distinct := [complete[name] for name in sorted(complete, key=str) if complete[name].is_unique]:
        return min(distinct, key=lambda index: index.inferred_type != "string")
    if not complete:
        return None
    joint = sys.modules["pandas"].MultiIndex.from_arrays(list(complete.values()), names=list(complete))
    if not joint.is_unique:
        return None
    # A coordinate that is not needed, such as a cell's area or a flag, may differ between files.
    for name in complete:
        if (fewer := joint.droplevel(name)).is_unique:
            joint = fewer
    return joint


def _values(X: Matrix) -> Data:
    source = X.encoding.get("source")
    if X.chunks is not None and source and is_instance(X.data, "dask.array", "Array"):
        return read(X.data.map_blocks(partial(_after, netcdf_check(source)), meta=X.data._meta))
    # xarray has no public way to ask this, and `data` would load a variable that is still in its file.
    if X.chunks is not None or X.variable._in_memory or hasattr(X.variable._data, "__array_namespace__"):
        return read(X.data)
    rows = checked(lambda start, stop: X.variable[start:stop].values, netcdf_check(source or ""))
    return blocks.read_slices(
        X.shape, X.dtype, rows, X.encoding.get("preferred_chunks", {}).get(X.dims[0], 1)
    )


def _after(check: Check, chunk: Matrix) -> Matrix:
    check()
    return chunk

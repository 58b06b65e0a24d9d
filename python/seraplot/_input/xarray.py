"""A 2-D xarray DataArray: a coordinate of its second dimension labels the columns."""

from .._data import Data
from .._types import Labels, Matrix
from . import blocks, read


def read_array(X: Matrix) -> Data:
    if X.ndim > 2:
        raise ValueError(
            f"X must be a 2-D matrix, but has the dimensions {X.dims}; "
            f"to have a row for each {X.dims[0]!r}, pass X.stack(feature={X.dims[1:]})"
        )
    data = _values(X)
    data.names, data.dimensions = column_labels(X), (str(X.dims[0]), str(X.dims[1]))
    return data


def column_labels(X: Matrix) -> Labels | None:
    """The index of the last dimension, or else a coordinate along it that has no repeats: text if any is."""
    dimension = X.dims[-1]
    if dimension in X.coords:
        return list(X[dimension].to_index().tolist())
    along = (X[name] for name in sorted(X.coords, key=str) if X[name].dims == (dimension,))
    indexes = (coordinate.variable.to_index() for coordinate in along)
    distinct = [index for index in indexes if index.is_unique and not index.hasnans]
    distinct.sort(key=lambda index: index.inferred_type != "string")
    return distinct[0].tolist() if distinct else None


def _values(X: Matrix) -> Data:
    # xarray has no public way to ask this, and `data` would load a variable that is still in its file.
    if X.chunks is not None or X.variable._in_memory or hasattr(X.variable._data, "__array_namespace__"):
        return read(X.data)
    chunk_rows = X.encoding.get("preferred_chunks", {}).get(X.dims[0], 1) if X.ndim else 1
    return blocks.read_slices(X.shape, X.dtype, lambda start, stop: X.variable[start:stop].values, chunk_rows)

"""A 2-D xarray DataArray: the coordinate of its second dimension labels the columns."""

from .._data import Data
from .._types import Matrix
from . import blocks, read


def read_array(X: Matrix) -> Data:
    if X.ndim > 2:
        raise ValueError(
            f"X must be a 2-D matrix, but has the dimensions {X.dims}; "
            f"to have a row for each {X.dims[0]!r}, pass X.stack(feature={X.dims[1:]})"
        )
    has_labels = X.ndim == 2 and X.dims[1] in X.coords
    names = X[X.dims[1]].to_index().tolist() if has_labels else None
    # xarray has no public way to ask this, and `data` would load a variable that is still in its file.
    if X.chunks is not None or X.variable._in_memory or hasattr(X.variable._data, "__array_namespace__"):
        return read(X.data, names)
    chunk_rows = X.encoding.get("preferred_chunks", {}).get(X.dims[0], 1) if X.ndim else 1
    data = blocks.read_slices(X.shape, X.dtype, lambda start, stop: X.variable[start:stop].values, chunk_rows)
    data.names = names
    return data

"""Memory maps, h5py datasets, Zarr arrays and netCDF4 variables."""

from typing import Any

import numpy as np

from .._data import Data
from .._types import Array, Matrix
from . import read
from .arrays import require_matrix
from .blocks import read_slices
from .sources import files_check
from .tables import float_type
from .truncation import checked, hdf5_check

# A map up to this size stays in the page cache between passes, so it is treated as memory.
CACHED_MAP_BYTES = 1 << 30


def read_map(X: Array) -> Data:
    """A small map is read in place, and so is a wide one, which needs its transpose."""
    array = np.asarray(X)
    if X.ndim != 2 or X.nbytes <= CACHED_MAP_BYTES or X.shape[0] < X.shape[1]:
        return read(array)
    return read_slices(X.shape, X.dtype, lambda start, stop: array[start:stop], 1)


def read_zarr(X: Matrix) -> Data:
    require_matrix(X.shape)
    # A whole shard takes one request, and a part of it takes one for each chunk.
    unit = getattr(X, "shards", None) or X.chunks
    return read_slices(X.shape, X.dtype, lambda start, stop: X[start:stop], unit[0])


def read_hdf5(X: Matrix) -> Data:
    """Even a contiguous dataset is copied: a map of a file that is then truncated kills the process."""
    if not X:
        raise ValueError("X is an h5py dataset whose file is closed")
    require_matrix(X.shape)
    from h5py import h5d

    dtype, p = X.dtype, X.shape[1]
    # Zeros take time, and are needed only under chunks that were never written.
    allocate = np.empty if X.id.get_space_status() == h5d.SPACE_STATUS_ALLOCATED else np.zeros

    def rows(start: int, stop: int) -> Array:
        block = allocate((stop - start, p), dtype)
        X.read_direct(block, np.s_[start:stop])
        return block

    return read_slices(X.shape, dtype, checked(rows, hdf5_check(X.file)), X.chunks[0] if X.chunks else 1)


def read_netcdf(X: Matrix) -> Data:
    """The library unpacks the values and masks the missing ones. These become NaN, as in a frame."""
    require_matrix(X.shape)

    def rows(start: int, stop: int) -> Any:
        block = X[start:stop]
        if not np.ma.is_masked(block):
            return np.asarray(block)
        return block.astype(float_type([block.dtype])).filled(np.nan)

    check, chunks = files_check(X), X.chunking()
    # `scale_factor` changes the type.
    dtype = X[:1].dtype
    return read_slices(X.shape, dtype, checked(rows, check), chunks[0] if isinstance(chunks, list) else 1)

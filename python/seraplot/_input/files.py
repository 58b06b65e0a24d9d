"""Memory maps, h5py datasets, Zarr arrays and netCDF4 variables."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data import Data
from .._types import Array, Matrix
from . import read
from .arrays import require_matrix
from .blocks import read_slices

# A map up to this size stays in the page cache between passes, so it is treated as memory.
CACHED_MAP_BYTES = 1 << 30

ReadRows = Callable[[int, int], Matrix]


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

    return read_slices(X.shape, dtype, hdf5_guard(X.file, rows), X.chunks[0] if X.chunks else 1)


def read_netcdf(X: Matrix) -> Data:
    """The library unpacks the values and masks the missing ones. These become NaN, as in a frame."""
    require_matrix(X.shape)

    def rows(start: int, stop: int) -> Any:
        block = X[start:stop]
        if not np.ma.is_masked(block):
            return np.asarray(block)
        return block.astype(np.result_type(block.dtype, np.float32)).filled(np.nan)

    # `scale_factor` changes the type.
    dtype = X[:1].dtype
    chunks, path = X.chunking(), X.group().filepath()
    guarded: ReadRows = rows
    if os.path.isfile(path):
        path = os.path.abspath(path)
        guarded = _guard(rows, path, lambda: os.path.getsize(path), os.path.getsize(path))
    return read_slices(X.shape, dtype, guarded, chunks[0] if isinstance(chunks, list) else 1)


def hdf5_guard(file: Any, rows: ReadRows) -> ReadRows:
    if file.driver not in ("sec2", "windows"):  # the default driver has both names
        return rows

    def size() -> int:
        return os.fstat(file.id.get_vfd_handle()).st_size

    # A writer may have allotted space that the file does not have yet.
    is_settled = file.mode == "r" and not file.swmr_mode
    opened_size = file.id.get_filesize() - file.userblock_size if is_settled else 0
    return _guard(rows, file.filename, size, max(opened_size, size()))


def _guard(rows: ReadRows, name: str, size: Callable[[], int], expected: int) -> ReadRows:
    """`rows`, raising if the file has shrunk. HDF5 and netCDF read zeros past its end, without a word."""

    def guarded(start: int, stop: int) -> Matrix:
        block = rows(start, stop)
        if (found := size()) < expected:
            raise OSError(f"{name} was truncated while it was open, from {expected} to {found} bytes")
        return block

    return guarded

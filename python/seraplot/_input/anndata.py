"""The sparse matrices of a backed AnnData object, in HDF5 or Zarr."""

from collections.abc import Callable

import scipy.sparse

from .._data import Data
from .._loaded import is_instance
from .._types import Matrix
from . import blocks
from .sparse import checked_sparse
from .truncation import checked, hdf5_check

# A value and its index.
ENTRY_BYTES = 12


def read_csr(X: Matrix) -> Data:
    return _read(X, lambda start, stop: X[start:stop], 1)


def read_csc(X: Matrix) -> Data:
    """Each block of rows takes a pass over the whole file, so the blocks are as tall as memory allows."""
    n, p = X.shape
    step = max(1, blocks.BLOCK_BYTES * p // _bytes(X))

    def rows(start: int, stop: int) -> Matrix:
        bands = (checked_sparse(X[:, first : first + step], "X") for first in range(0, p, step))
        return scipy.sparse.hstack([band[start:stop] for band in bands], format="csc")

    return _read(X, rows, max(n, 1))


def _read(X: Matrix, rows: Callable[[int, int], Matrix], chunk_rows: int) -> Data:
    values = X.group["data"]
    if is_instance(values, "h5py", "Dataset"):
        rows = checked(rows, hdf5_check(values.file))
    row_bytes = max(1, _bytes(X) // max(X.shape[0], 1))
    source = blocks.Slices(rows, X.shape[0], chunk_rows, row_bytes)
    return blocks.FileData(blocks.Rows(X.shape, X.dtype, source, row_bytes, values.shape[0]))


def _bytes(X: Matrix) -> int:
    return max(1, int(X.group["data"].shape[0]) * ENTRY_BYTES)

"""The readers, which turn the caller's object into `Data` on the host.

To add a container, write a function from it to `Data` in this folder, and give it a row in `READERS`.
A reader's module is imported when its first object arrives, so it may import its library at the top.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module

import numpy as np

from .._data import Data
from .._loaded import is_instance
from .._types import Matrix

# The first class that an object belongs to names its reader.
READERS = {
    "numpy.memmap": "files.read_map",
    "pandas.DataFrame": "frames.read_pandas",
    "polars.DataFrame": "frames.read_polars",
    "polars.LazyFrame": "frames.read_lazy",
    "pyarrow.Table": "frames.read_arrow",
    "pyarrow.RecordBatch": "frames.read_arrow",
    "scipy.sparse.sparray": "arrays.read_sparse",
    "scipy.sparse.spmatrix": "arrays.read_sparse",
    "h5py.Dataset": "files.read_dataset",
    "zarr.Array": "files.read_zarr",
    "dask.array.Array": "dask.read_array",
    "dask.dataframe.DataFrame": "dask.read_frame",
}


def read(X: Matrix) -> Data:
    if is_plain(X):
        return Data(X, X.shape)
    return _imported(_reader_of(X) or "arrays.read")(X)


def is_known(X: Matrix) -> bool:
    """Whether `X` has a reader of its own. All else is asked for its values as an array."""
    return _reader_of(X) is not None


def is_plain(X: Matrix) -> bool:
    """Whether `X` can be read as it is. Asking after the other kinds takes longer than transforming a row."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in "df"


def _reader_of(X: Matrix) -> str | None:
    return next((reader for kind, reader in READERS.items() if is_instance(X, *kind.rsplit(".", 1))), None)


@cache
def _imported(reader: str) -> Callable[[Matrix], Data]:
    module, function = reader.split(".")
    found: Callable[[Matrix], Data] = getattr(import_module(f".{module}", __name__), function)
    return found

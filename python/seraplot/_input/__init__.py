"""The readers, which turn the caller's object into `Data` on the host.

To add a container, write a function from it to `Data` in this folder, and give it a row in `READERS`.
A reader's module is imported when its first object arrives, so it may import its library at the top.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module

import numpy as np

from .._data import Data
from .._loaded import is_subclass
from .._types import Labels, Matrix
from . import arrays
from .refusals import NotAMatrixError

# The first class that an object belongs to names its reader.
READERS = {
    "numpy.memmap": "files.read_map",
    "numpy.ndarray": "records.read_array",
    "builtins.list": "records.read_rows",
    "builtins.tuple": "records.read_rows",
    "collections.deque": "records.read_rows",
    "collections.UserList": "records.read_rows",
    "scipy.sparse.sparray": "sparse.read_scipy",
    "scipy.sparse.spmatrix": "sparse.read_scipy",
    "sparse.SparseArray": "sparse.read_pydata",
    "pandas.DataFrame": "pandas.read_frame",
    "pandas.Series": "pandas.read_series",
    "polars.DataFrame": "polars.read_frame",
    "polars.Series": "polars.read_series",
    "pyarrow.Table": "arrow.read_table",
    "pyarrow.RecordBatch": "arrow.read_table",
    "pyarrow.Array": "arrow.read_column",
    "pyarrow.ChunkedArray": "arrow.read_column",
    "pyarrow.dataset.Dataset": "parquet.read_dataset",
    "pyarrow.parquet.ParquetFile": "parquet.read_file",
    "xarray.DataArray": "xarray.read_array",
    "h5py.Dataset": "files.read_hdf5",
    "zarr.Array": "files.read_zarr",
    "netCDF4.Variable": "files.read_netcdf",
    "anndata.abc.CSRDataset": "anndata.read_csr",
    "anndata.abc.CSCDataset": "anndata.read_csc",
    "dask.array.Array": "dask.read_array",
    "dask.dataframe.DataFrame": "dask.read_frame",
}


def read(X: Matrix, names: Labels | None = None) -> Data:
    """`X` as data. A reader that has unwrapped it passes the `names` that it found for its columns."""
    if is_plain(X):
        return Data(X, X.shape, names)
    try:
        data = X if isinstance(X, Data) else (_reader(X.__class__) or arrays.read)(X)
    except NotAMatrixError as error:
        # The advice is for the caller's object, not for what a reader has unwrapped.
        error.advise(X)
        raise
    if names is not None:
        data.names = names
    return data


def is_plain(X: Matrix) -> bool:
    """Whether `X` can be read as it is. Asking after the other kinds takes longer than transforming a row."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in "df"


def is_known(X: Matrix) -> bool:
    """Whether `X` has a reader of its own. All else is asked for its values as an array."""
    return _reader(X.__class__) is not None


@lru_cache
def _reader(kind: type) -> Callable[[Matrix], Data] | None:
    for container, reader in READERS.items():
        if is_subclass(kind, container):
            module, function = reader.split(".")
            found: Callable[[Matrix], Data] = getattr(import_module(f".{module}", __name__), function)
            return found
    return None

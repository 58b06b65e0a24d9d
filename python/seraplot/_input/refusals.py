"""What to say of an object that cannot be read."""

import math
from collections.abc import Sequence

import numpy as np

from .._loaded import is_instance, is_subclass
from .._types import Matrix

BY_BATCHES = "use IncrementalPCA.fit, which reads one batch at a time"
A_PATH = "open the file first, with numpy.load, pandas.read_csv, h5py.File or the like"
A_MEMBER = "pass one of its arrays, as X[name]"
# The first class that an object belongs to gives the advice.
ADVICE = {
    "anndata.AnnData": "pass its matrix, adata.X, or one of adata.layers",
    "polars.LazyFrame": f"pass X.collect(), or {BY_BATCHES}",
    "pyarrow.RecordBatchReader": f"pass X.read_all(), or {BY_BATCHES}",
    "pyarrow.dataset.Scanner": "pass X.to_table(), or pass X.to_reader() to IncrementalPCA.fit",
    "torch.utils.data.DataLoader": (
        "pass iter(X) to IncrementalPCA.fit, if each batch is a matrix with one sample in each row"
    ),
    "pyarrow.parquet.ParquetDataset": (
        "pass X.read(), or open the files with pyarrow.dataset.dataset and the same partitioning and filter"
    ),
    "xarray.Dataset": (
        "pass one variable, as X[name], or all as columns, with X.reset_coords(drop=True).to_dataframe()"
    ),
    "h5py.Group": A_MEMBER,
    "zarr.Group": A_MEMBER,
    "netCDF4.Dataset": A_MEMBER,
    # The variable of an `MFDataset`.
    "netCDF4._netCDF4._Variable": "pass X[:]",
    "scipy.io.netcdf_variable": "open the file with maskandscale=True, and pass X[:]",
    "numpy.lib.npyio.NpzFile": A_MEMBER,
    "collections.abc.Mapping": (
        "pass one of its values, or pandas.DataFrame(X) if they are the columns, or [X] if it is one row"
    ),
    "builtins.str": A_PATH,
    "os.PathLike": A_PATH,
    "collections.abc.Iterator": f"pass list(X) if it yields rows. If it yields batches of rows, {BY_BATCHES}",
}
# These are sliced to give an array, which keeps the mask of a netCDF variable.
FILES = ("h5py.Dataset", "zarr.Array", "netCDF4.Variable")


class UnreadableError(TypeError, ValueError):
    """The cause is a type, but scikit-learn raises ValueError here, and its users catch that."""


def unreadable(value: object, name: str) -> UnreadableError:
    kind = type(value)
    if name != "X":
        return UnreadableError(f"{name} must be an array or a list, not an object of type {kind.__name__}")
    general = "convert it to a NumPy array, a SciPy sparse matrix or a frame"
    if hasattr(kind, "__arrow_c_stream__"):
        general = "pass pyarrow.table(X)"
    advice = next((advice for path, advice in ADVICE.items() if is_subclass(kind, path)), general)
    return UnreadableError(
        f"X must be a 2-D matrix of numbers, not an object of type {kind.__name__}; {advice}"
    )


class NotAMatrixError(ValueError):
    """X does not have two dimensions."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.advise(np.empty(0))

    def advise(self, X: Matrix) -> None:
        """Words the message with calls that `X` has."""
        advice = _flattening(X, self.shape) if len(self.shape) > 2 else _expanding(X)
        # scikit-learn's checks match "Reshape your data".
        self.args = (f"X must be a 2-D matrix, but has shape {self.shape}. Reshape your data: {advice}.",)

    def __reduce__(self) -> tuple[object, ...]:
        return ValueError, self.args


def _expanding(X: Matrix) -> str:
    column, row = f"{_as_array(X)}.reshape((-1, 1))", f"{_as_array(X)}.reshape((1, -1))"
    # These keep the labels, by which a sample is matched.
    if is_instance(X, "pandas", "Series"):
        column, row = "X.to_frame()", "X.to_frame().T"
    elif is_instance(X, "xarray", "DataArray") and X.ndim:
        new = _new_dimension(X, "new")
        column, row = f"X.expand_dims({new!r}, axis=1)", f"X.expand_dims({new!r})"
    return f"pass {column} for a single feature, or {row} for a single sample"


def _flattening(X: Matrix, shape: tuple[int, ...]) -> str:
    if is_instance(X, "xarray", "DataArray"):
        return f"pass X.stack({_new_dimension(X, 'feature')}={X.dims[1:]}) for a row for each {X.dims[0]!r}"
    # Joining the arrays of labelled items would pair the columns by position.
    items = _items(X)
    if items and all(is_instance(item, "xarray", "DataArray") for item in items):
        row, column = _new_dimension(X[0], "sample"), _new_dimension(X[0], "feature")
        return (
            f"pass xarray.concat(X, {row!r}, join='outer').stack({column}={X[0].dims}) "
            "if each X[i] is one sample, or concatenate them along their rows"
        )
    if any(hasattr(item, "columns") for item in items):
        return "concatenate the tables, or pass iter(X) to IncrementalPCA.fit"
    batches = "; if each X[i] is a batch of rows, pass iter(X) to IncrementalPCA.fit" * bool(items)
    return (
        f"pass {_as_array(X)}.reshape((-1, {math.prod(shape[1:])})) if each X[i] is one sample, such as an "
        f"image, or {_as_array(X)}.reshape((-1, {shape[-1]})) if only the last axis holds the features"
    ) + batches


def _items(X: Matrix) -> Sequence[Matrix]:
    # A buffer of several dimensions cannot be iterated.
    return X if isinstance(X, Sequence) and not isinstance(X, memoryview) else ()


def _new_dimension(X: Matrix, name: str) -> str:
    while name in X.dims or name in X.coords:
        name += "_"
    return name


def _as_array(X: Matrix) -> str:
    """An expression for `X` that has `reshape`, and keeps masks."""
    if any(is_subclass(type(X), path) for path in FILES):
        return "X[...]"
    if hasattr(type(X), "reshape"):
        return "X"
    if any(is_instance(item, "netCDF4", "Variable") for item in _items(X)):
        return "numpy.ma.array([item[...] for item in X])"
    return "numpy.ma.array(X)" if any(map(np.ma.isMaskedArray, _items(X))) else "numpy.array(X)"

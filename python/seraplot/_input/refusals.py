"""What to say of an object that cannot be read."""

from .._loaded import is_subclass

BY_BATCHES = "use IncrementalPCA.fit, which reads one batch at a time"
A_PATH = "open the file first, with numpy.load, pandas.read_csv, h5py.File or the like"
A_MEMBER = "pass one of its arrays, as X[name]"
# The first class that an object belongs to gives the advice.
ADVICE = {
    "anndata.AnnData": "pass its matrix, adata.X, or one of adata.layers",
    "polars.LazyFrame": f"pass X.collect(), or {BY_BATCHES}",
    "pyarrow.RecordBatchReader": f"pass X.read_all(), or {BY_BATCHES}",
    "pyarrow.dataset.Scanner": "pass X.to_table(), or pass X.to_reader() to IncrementalPCA.fit",
    "torch.utils.data.DataLoader": "pass iter(X) to IncrementalPCA.fit, with one matrix in each batch",
    "pyarrow.parquet.ParquetDataset": "open the files with pyarrow.dataset.dataset",
    "xarray.Dataset": "pass one variable, as X[name], or all as columns, with X.to_dataframe()",
    "h5py.Group": A_MEMBER,
    "zarr.Group": A_MEMBER,
    "netCDF4.Dataset": A_MEMBER,
    "numpy.lib.npyio.NpzFile": A_MEMBER,
    "collections.abc.Mapping": "pass one of its values, or pandas.DataFrame(X) if they are the columns",
    "builtins.str": A_PATH,
    "os.PathLike": A_PATH,
    "collections.abc.Iterator": f"pass list(X) if it yields rows. If it yields batches, {BY_BATCHES}",
}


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

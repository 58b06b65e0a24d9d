"""Lists of rows, and NumPy arrays of rows or records. Rows that carry labels are matched by them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._columns import positions
from .._data import Data
from .._loaded import is_instance
from .._types import Array, Labels, Matrix
from . import arrays, read, xarray
from .tables import column_epsilons, float_type, not_numbers, ragged


def read_array(X: Array) -> Data:
    if X.ndim == 1 and X.dtype.names:
        return _read_fields(X, list(X.dtype.names))
    if X.ndim == 1 and holds_rows(X):
        return read_rows(list(X))
    return arrays.read(X)


def holds_rows(column: Array) -> bool:
    """Whether the cells of a 1-D array are vectors. The first that is not missing decides."""
    if column.dtype.kind != "O":
        return False
    first = next((cell for cell in column if cell is not None and not isinstance(cell, float)), None)
    return _is_row(first)


def read_rows(X: Sequence[Any]) -> Data:
    names = None
    if not set(map(type, X)) <= {list, tuple, np.ndarray}:
        if any(is_instance(X[0], "scipy.sparse", kind) for kind in ("sparray", "spmatrix")):
            raise TypeError("X is a list of sparse matrices; pass scipy.sparse.vstack(X)")
        X, names = _aligned(X)
    try:
        array = arrays.masked_as_nan(X)
    except ValueError:
        _refuse_ragged(X)
        raise
    return read(array, names)


def _read_fields(X: Array, names: Labels) -> Data:
    if len(names) == 1 and X[names[0]].ndim == 2:
        return read(X[names[0]])
    for name in names:
        if X.dtype[name].kind not in "fiubO":
            raise not_numbers(name, X.dtype[name])
    columns = [X[name] for name in names]
    stack = np.ma.stack if np.ma.isMaskedArray(X) else np.stack
    values = arrays.masked_as_nan(stack(columns).T)
    arrays.require_matrix(values.shape)
    values = arrays.numbers(values)
    dtypes = [column.dtype for column in columns]
    return read(values.astype(float_type(dtypes), copy=False), names).typed(column_epsilons(dtypes))


def _aligned(X: Sequence[Any]) -> tuple[list[Any], Labels | None]:
    """The values of each row, in the order of the first row that has labels, and those labels."""
    rows: list[Any] = []
    names = None
    for number, row in enumerate(X):
        values, labels = _split(row)
        if names is None:
            names = labels
        elif labels is not None and labels != names:
            values = [values[position] for position in positions(labels, names, f"row {number} of X")]
        rows.append(values)
    return rows, names


def _split(row: Any) -> tuple[Any, Labels | None]:
    """A row's values, and its labels if it has any."""
    if isinstance(row, Mapping):
        return list(row.values()), list(row)
    if is_instance(row, "pandas", "Series"):
        return row.to_numpy(), row.index.tolist()
    if is_instance(row, "xarray", "DataArray") and row.ndim == 1:
        return arrays.as_array(row), xarray.column_labels(row)
    if isinstance(row, np.void | np.ma.mvoid) and row.dtype.names:
        return [row[name] for name in row.dtype.names], list(row.dtype.names)
    # Named tuples, and the rows of SQLAlchemy and Spark.
    fields = getattr(row, "_fields", None) or getattr(row, "__fields__", None)
    if not fields or not isinstance(row, Sequence):
        return row, None
    # `DataFrame.itertuples` puts the index first.
    first = int(type(row).__name__ == "Pandas" and fields[0] == "Index")
    return list(row)[first:], list(fields)[first:]


def _is_row(cell: Matrix) -> bool:
    return isinstance(cell, list | tuple | Mapping) or getattr(cell, "ndim", 0) == 1


def _refuse_ragged(X: Sequence[Any]) -> None:
    lengths = [len(row) if _is_row(row) else None for row in X]
    width = next((length for length in lengths if length is not None), None)
    for row, length in enumerate(lengths):
        if length != width:
            raise ragged(row, length, width) from None

"""pandas frames and columns of vectors. A missing value becomes NaN, which the native pass reports."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._data import Data
from .._types import Array, Matrix
from . import read
from .records import holds_rows
from .tables import column_epsilons, float_type, not_numbers


def read_frame(X: Matrix) -> Data:
    dtypes, names = X.dtypes.tolist(), X.columns.tolist()
    distinct = set(dtypes)
    if len(distinct) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "fiub":
        # One block of any type is read in place.
        return read(X.to_numpy(), names)
    if len(dtypes) == 1 and _holds_vectors(X.iloc[:, 0]):
        return read_series(X.iloc[:, 0])
    common = float_type(map(_numpy_type, distinct))
    epsilons = column_epsilons(map(_numpy_type, dtypes))
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in distinct):
        return read(X.to_numpy(common), names).typed(epsilons)
    columns = [column for _, column in X.items()]
    # `get_dummies(sparse=True)` leaves the numeric columns dense.
    if 2 * sum(map(_is_sparse, dtypes)) > len(dtypes):
        return Data(_compressed_columns(columns, X.shape, common), X.shape, names).typed(epsilons)
    values = np.empty(X.shape, common, order="F")
    for target, column in zip(values.T, columns, strict=True):
        target[:] = _floats(column, common)
    return read(values, names).typed(epsilons)


def read_series(X: Matrix) -> Data:
    return read(X.array.__arrow_array__() if isinstance(X.dtype, pd.ArrowDtype) else X.to_numpy())


def _holds_vectors(column: Any) -> bool:
    if isinstance(column.dtype, pd.ArrowDtype):
        return column.dtype.type is list or hasattr(column.dtype.pyarrow_dtype, "permutation")
    return column.dtype == object and holds_rows(column.to_numpy())


def _numpy_type(dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return dtype.subtype if isinstance(dtype, pd.SparseDtype) else getattr(dtype, "numpy_dtype", dtype)


def _is_sparse(dtype: Any) -> bool:
    """Whether the cells that a column leaves out are zeros."""
    is_numeric = isinstance(dtype, pd.SparseDtype) and dtype.kind in "fiub"
    return is_numeric and not pd.isna(dtype.fill_value) and dtype.fill_value == 0


def _compressed_columns(columns: list[Any], shape: tuple[int, int], dtype: Any) -> tuple[Any, ...]:
    """The columns as the native module takes a CSC matrix."""
    rows, values = [], []
    for column in columns:
        if _is_sparse(column.dtype):
            rows.append(column.array.sp_index.to_int_index().indices)
            values.append(column.array.sp_values)
        else:
            dense = _floats(column, dtype)
            rows.append(np.flatnonzero(dense))
            values.append(dense[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int64)
    entries = np.concatenate(values, dtype=np.promote_types(dtype, np.float32))
    return shape, False, (starts, np.concatenate(rows, dtype=np.int64)), entries


def _floats(column: Any, dtype: Any) -> Array:
    values: Array
    if column.dtype.kind not in "fiub":
        return _objects(column)
    if isinstance(column.dtype, pd.SparseDtype):
        # pandas cannot convert a fill value of NA.
        fill = column.dtype.fill_value
        values = np.full(len(column), np.nan if pd.isna(fill) else fill, dtype)
        values[column.array.sp_index.to_int_index().indices] = column.array.sp_values
    else:
        values = column.to_numpy(dtype, na_value=np.nan)
    return values


def _objects(column: Any) -> Array:
    """A column of objects, decimals or categories as floats, if they all are numbers."""
    if column.dtype.kind != "O":
        raise not_numbers(column.name, column.dtype)
    values: Array = column.astype(object).to_numpy(na_value=np.nan, copy=True)
    kinds = {kind for kind in set(map(type, values)) if not issubclass(kind, Real | Decimal | np.bool_)}
    if kinds:
        row = next(row for row, value in enumerate(values) if type(value) in kinds)
        raise ValueError(
            f"column {column.name!r} of X holds {values[row]!r:.60} at row {row}; "
            "it must hold numbers. Drop or encode it"
        )
    return values.astype(np.float64)

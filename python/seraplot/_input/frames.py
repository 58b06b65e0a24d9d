"""pandas, polars and Arrow tables as arrays. A missing value becomes NaN, which the native pass reports."""

from numbers import Real
from typing import Any

import numpy as np

from .._data import Data
from .._types import Array, Labels, Matrix
from . import read


def read_pandas(X: Matrix) -> Data:
    return _named(_pandas_values(X), X.columns.tolist())


def read_polars(X: Matrix) -> Data:
    return _named(_polars_values(X), X.columns)


def read_arrow(X: Matrix) -> Data:
    return _named(_arrow_values(X), X.schema.names)


def read_lazy(X: Matrix) -> Data:
    raise TypeError("X is a polars LazyFrame; pass X.collect()")


def _named(values: Matrix, names: Labels) -> Data:
    data = read(values)
    data.names = names
    return data


def _not_numbers(label: object, dtype: object) -> Exception:
    return ValueError(f"column {label!r} of X has type {dtype}; it must hold numbers. Drop or encode it")


def _pandas_values(frame: Any) -> Matrix:
    dtypes = frame.dtypes.tolist()
    distinct = set(dtypes)
    if len(distinct) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "fiub":
        # One block of any type is read in place.
        return frame.to_numpy()
    import pandas  # type: ignore[import-untyped, unused-ignore]

    if any(dtype.kind not in "fiub" for dtype in distinct):
        frame = frame.copy(deep=False)
        for position, dtype in enumerate(dtypes):
            if dtype.kind not in "fiub":
                frame.isetitem(position, _pandas_objects(frame.iloc[:, position]))
        return _pandas_values(frame)
    if distinct and all(isinstance(d, pandas.SparseDtype) and d.fill_value == 0 for d in distinct):
        return frame.sparse.to_coo()
    single = all(dtype.kind == "f" and getattr(dtype, "itemsize", 8) == 4 for dtype in distinct)
    common = np.float32 if single else np.float64
    if not all(isinstance(dtype, np.dtype) for dtype in distinct):
        return frame.to_numpy(common, na_value=np.nan)
    return frame.to_numpy(common)


def _pandas_objects(column: Any) -> Any:
    """A column of objects, decimals or categories as floats, if they all are numbers."""
    from decimal import Decimal

    if column.dtype.kind != "O":
        raise _not_numbers(column.name, column.dtype)
    values = column.astype(object).to_numpy(na_value=np.nan, copy=True)
    kinds = {kind for kind in set(map(type, values)) if not issubclass(kind, Real | Decimal | np.bool_)}
    if kinds:
        row = next(row for row, value in enumerate(values) if type(value) in kinds)
        raise ValueError(
            f"column {column.name!r} of X holds {values[row]!r:.60} at row {row}; "
            "it must hold numbers. Drop or encode it"
        )
    return values.astype(np.float64)


def _polars_values(frame: Any) -> Matrix:
    import polars

    dtypes = frame.dtypes
    distinct = set(dtypes)
    for dtype in sorted(distinct, key=dtypes.index):
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
            raise _not_numbers(frame.columns[dtypes.index(dtype)], dtype)
    # These have a NumPy twin, so one block of them is read in place.
    twins = {polars.Float32, polars.Float64, polars.Int8, polars.Int16, polars.Int32, polars.Int64}
    twins |= {polars.UInt8, polars.UInt16, polars.UInt32, polars.UInt64}
    # Beside a Float64 column, `to_numpy` widens the others itself.
    ready = distinct <= twins and (len(distinct) == 1 or polars.Float64 in distinct)
    return (frame if ready else frame.cast(polars.Float64)).to_numpy()


def _arrow_values(table: Any) -> Array:
    from pyarrow import types  # type: ignore[import-untyped, unused-ignore]

    dtype = np.float32 if all(map(types.is_float32, table.schema.types)) else np.float64
    values = np.empty(table.shape, dtype, order="F")
    for target, name, column in zip(values.T, table.schema.names, table.columns, strict=True):
        kind = column.type
        if types.is_boolean(kind) or types.is_decimal(kind) or types.is_null(kind):
            # NumPy would get these as Python objects.
            column = column.cast("float64", safe=False)
        elif not (types.is_floating(kind) or types.is_integer(kind)):
            raise _not_numbers(name, kind)
        start = 0
        for chunk in getattr(column, "chunks", [column]):
            target[start : start + len(chunk)] = chunk.to_numpy(zero_copy_only=False)
            start += len(chunk)
    return values

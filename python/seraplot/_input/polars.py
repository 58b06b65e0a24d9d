"""polars frames and columns of vectors. A null becomes NaN, which the native pass reports."""

from typing import Any

import numpy as np
import polars as pl

from .._data import Data
from .._types import Array, Matrix
from . import read
from .tables import column_epsilons, is_stored_index, not_numbers, ragged, read_chunks

# Older releases have no Float16.
NARROW_FLOATS: dict[Any, Any] = {
    getattr(pl, "Float16", pl.Float32): np.dtype(np.float16),
    pl.Float32: np.dtype(np.float32),
}
# These have a NumPy twin, so one block of them is read in place.
TWINS = {
    *NARROW_FLOATS,
    pl.Float64,
    pl.Int8,
    pl.Int16,
    pl.Int32,
    pl.Int64,
    pl.UInt8,
    pl.UInt16,
    pl.UInt32,
    pl.UInt64,
}


def read_frame(X: Matrix) -> Data:
    if index := [name for name in X.columns if name.startswith("__") and is_stored_index(name)]:
        X = X.drop(index)
    dtypes = X.dtypes
    if len(dtypes) == 1 and isinstance(dtypes[0], pl.Array | pl.List):
        return read_series(X.to_series())
    distinct = set(dtypes)
    for dtype in sorted(distinct, key=dtypes.index):
        if not _is_number(dtype):
            raise not_numbers(X.columns[dtypes.index(dtype)], dtype)
    epsilons = column_epsilons(map(NARROW_FLOATS.get, dtypes))
    # Beside a Float64 column, `to_numpy` widens the others itself.
    ready = distinct <= TWINS and (len(distinct) == 1 or pl.Float64 in distinct)
    common = pl.Float32 if distinct <= NARROW_FLOATS.keys() else pl.Float64
    values = _as_numpy(X, dtypes) if ready else X.cast(common).to_numpy()
    return read(values, X.columns).typed(epsilons)


def read_series(X: Matrix) -> Data:
    if isinstance(X.dtype, pl.Struct):
        return read_frame(X.struct.unnest())
    if not isinstance(X.dtype, pl.Array | pl.List):
        return read(X.to_numpy())
    if not _is_number(X.dtype.inner):
        raise not_numbers(X.name, X.dtype)
    if X.has_nulls():
        raise ragged(X.is_null().arg_max(), None, None)
    width = X.dtype.size if isinstance(X.dtype, pl.Array) else _common_length(X)
    dtype = pl.Array(X.dtype.inner if X.dtype.inner in TWINS else pl.Float64, width)
    return read_chunks([_as_numpy(chunk.cast(dtype), [dtype.inner]) for chunk in X.get_chunks() or [X]])


def _as_numpy(X: Matrix, dtypes: list[Any]) -> Array:
    """polars gives short integers as float32 once they hold a null, but integers make a float64 model."""
    values: Array = X.to_numpy()
    was_widened = values.dtype == np.float32 and not NARROW_FLOATS.keys() >= set(dtypes)
    return values.astype(np.float64) if was_widened else values


def _common_length(lists: Any) -> int:
    lengths = lists.list.len()
    width: int = lengths[0] if len(lengths) else 0
    if len(wrong := (lengths != width).arg_true()):
        raise ragged(wrong[0], lengths[wrong[0]], width)
    return width


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype in (pl.Boolean, pl.Null))

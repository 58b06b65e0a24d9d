"""Selecting, scaling and clipping columns. Sparse data stays sparse, and lazy data stays lazy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import _columns, _input, _native
from ._data import Data
from ._input.arrays import as_array, numbers
from ._input.blocks import FileData
from ._input.sparse import is_sparse, sparse_matrix
from ._loaded import is_instance
from ._types import Array, Call, Labels, Matrix


def selected(X: Matrix, mask: Array, call: Call) -> Matrix:
    return _map_blocks(X, partial(_select, mask, call), int(mask.sum()))


def scaled(X: Matrix, names: Labels, centre: bool, max_value: float | None, call: Call) -> Matrix:
    """`clip((X - mean) / std, -max_value, max_value)`, but for a constant in each column.

    Without `centre` it is `min(X / std, max_value)`, exactly. A constant column has std 1.
    """
    data = _input.read(X)
    n, p = data.shape
    run_pass = _columns.naming(names, _run_pass)
    moments = run_pass("diagonal", data, call)
    # A pass may give the whole scatter matrix in place of its diagonal.
    squares = moments["squares"] if "squares" in moments else moments["scatter"].diagonal()
    if not np.isfinite(squares).all():
        # This pass names a cell that is not finite.
        run_pass("extent", data, call)
        raise ValueError("the variance of a gene exceeds the float type; rescale X")
    std = np.sqrt(squares.clip(min=0) / max(n - 1, 1))
    std[std == 0] = 1
    mean = moments["origin"] + moments["offset"] if centre else np.zeros(p)
    reach = std * (np.inf if max_value is None else max_value)
    low = mean - reach if centre else np.full(p, -np.inf)
    sparse = is_sparse(X) or getattr(data.native, "entries", None) is not None
    return _map_blocks(X, partial(_clip, low, mean + reach, mean, std, sparse, call), p)


def _run_pass(name: str, data: Data, call: Call) -> Any:
    request = {"pass": name}
    data.attend(call)
    if hasattr(data.native, "reduce"):
        return data.native.reduce(request)
    return _native.run_pass(request, [(0, data.native)], call)


def _select(mask: Array, call: Call, rows: Matrix) -> Matrix:
    if not is_sparse(rows):
        return np.compress(mask, as_array(rows), axis=1)
    return _like(rows, _native.select_columns(sparse_matrix(rows), mask, call), int(mask.sum()))


def _clip(low: Array, high: Array, mean: Array, std: Array, sparse: bool, call: Call, rows: Matrix) -> Matrix:
    if is_sparse(rows) != sparse:
        # The two kinds are shifted by different constants.
        raise ValueError("X has both sparse and dense chunks; convert them to one kind")
    if sparse:
        return _like(rows, _native.clip_columns(sparse_matrix(rows), low, high, std, call), len(std))
    rows = numbers(as_array(rows))
    result = np.empty(rows.shape, _float_type(rows.dtype))
    # Subtracting in float64 keeps the digits beside a large mean.
    np.subtract(rows, mean, out=result, casting="same_kind")
    result.clip((low - mean).astype(result.dtype), (high - mean).astype(result.dtype), out=result)
    result /= std.astype(result.dtype)
    return result


def _like(rows: Matrix, arrays: tuple[Array, Array, Array], width: int) -> Matrix:
    import scipy.sparse

    kind = scipy.sparse.csc_matrix if rows.format == "csc" else scipy.sparse.csr_matrix
    values, indices, starts = arrays
    # Adding up repeated entries leaves room unused.
    return kind((values[: starts[-1]], indices[: starts[-1]], starts), (rows.shape[0], width))


def _map_blocks(X: Matrix, function: Callable[[Matrix], Matrix], width: int) -> Matrix:
    """`function`, which gives `width` columns, of each block of rows."""
    if is_instance(X, "dask.array", "Array"):
        meta = X._meta.astype(_float_type(X.dtype))
        return X.rechunk({1: -1}).map_blocks(function, chunks=(X.chunks[0], (width,)), meta=meta)
    if is_sparse(X) or not isinstance(data := _input.read(X), FileData):
        return function(X)
    return FileData(data.rows.mapped(function, width, _float_type(data.rows.dtype)))


def _float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32 if dtype.char in "ef" else np.float64)

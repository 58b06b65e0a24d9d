"""SciPy and pydata sparse matrices in the form that the native module reads in place."""

import sys
from typing import Any

import numpy as np

from .._data import Data
from .._types import Array, Matrix
from .arrays import as_array, numbers, require_matrix

_INT32, _INT64, _FLOAT32, _FLOAT64 = map(np.dtype, ("i4", "i8", "f4", "f8"))


def read_scipy(X: Matrix) -> Data:
    return Data(sparse_matrix(X), X.shape)


def read_pydata(X: Matrix) -> Data:
    require_matrix(X.shape)
    if X.fill_value != 0:
        raise ValueError(f"X is a sparse array whose fill value is {X.fill_value}, not 0; pass X.todense()")
    return read_scipy(pydata_as_scipy(X))


def pydata_as_scipy(X: Matrix) -> Matrix:
    return (X if hasattr(X, "to_scipy_sparse") else X.asformat("coo")).to_scipy_sparse()


def is_sparse(X: Matrix) -> bool:
    # A sparse matrix can only exist once SciPy has been imported.
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(X))


def is_csr(X: Matrix) -> bool:
    return is_sparse(X) and X.format == "csr"


def sparse_matrix(X: Matrix) -> tuple[Any, ...]:
    """`(shape, is_csr, (indptr, indices), data)`. The arrays of CSR and CSC are shared."""
    require_matrix(X.shape)
    if X.format not in ("csr", "csc"):
        X = _compressed(X)
    if X.data.dtype.kind == "b":
        # True twice is True, whereas the native module adds repeated entries.
        X = _with_checked_indices(X.copy())
        X.sum_duplicates()
    index = _INT32 if X.indptr.dtype == X.indices.dtype == _INT32 else _INT64
    indices = _packed(X.indptr, index), _packed(X.indices, index)
    return X.shape, X.format == "csr", indices, _floats(X.data)


def checked_sparse(X: Matrix, name: str) -> Matrix:
    """A dense or sparse matrix as a sparse one of floats, which SciPy's own routines can be trusted with."""
    import scipy.sparse

    if not is_sparse(X):
        return scipy.sparse.csr_array(_floats(as_array(X, name)))
    shape, by_rows, (indptr, indices), data = sparse_matrix(X)
    kind = scipy.sparse.csr_array if by_rows else scipy.sparse.csc_array
    return _with_checked_indices(kind((data, indices, indptr), shape))


def _compressed(X: Matrix) -> Matrix:
    # SciPy's conversions trust the index arrays, and add repeated entries in the values' own type.
    if X.format == "bsr":
        X = _with_checked_indices(X.copy())
    elif X.format == "coo":
        X = type(X)((X.data if X.dtype == bool else _floats(X.data), (X.row, X.col)), X.shape)
    elif X.format == "dia":
        X = type(X)((X.data, X.offsets), X.shape)
    elif X.format == "lil" and (len(X.rows) != X.shape[0] or [*map(len, X.rows)] != [*map(len, X.data)]):
        raise ValueError("X is a corrupt sparse matrix: its lists of indices and of values differ in length")
    return X.tocsr()


def _with_checked_indices(X: Matrix) -> Matrix:
    X.check_format(full_check=True)
    # SciPy leaves this test out when the last pointer is 0.
    if (X.indptr[1:] < X.indptr[:-1]).any():
        raise ValueError("X is a corrupt sparse matrix: its index pointers decrease")
    return X


def _floats(values: Array) -> Array:
    if values.dtype.char not in "df":
        values = numbers(values)
    return _packed(values, _FLOAT32 if values.dtype.char in "ef" else _FLOAT64)


def _packed(values: Array, dtype: np.dtype[Any]) -> Array:
    """`values`, contiguous, aligned and of this type. `np.require` takes longer than transforming a row."""
    return values if values.dtype == dtype and values.flags.carray else np.require(values, dtype, ["C", "A"])

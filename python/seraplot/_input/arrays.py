"""Arrays, nested lists and SciPy matrices in the forms that the native module reads in place."""

import sys
from types import NoneType
from typing import Any

import numpy as np

from .._data import Data
from .._loaded import is_instance
from .._types import Array, Matrix


def read(X: Matrix) -> Data:
    array = dense_matrix(X)
    return Data(array, array.shape)


def read_sparse(X: Matrix) -> Data:
    return Data(sparse_matrix(X), X.shape)


def require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        hint = "use X.reshape(-1, 1) for a single feature, or X.reshape(1, -1) for a single sample"
        raise ValueError(
            f"X must be a 2-D matrix, but has shape {tuple(shape)}. "
            f"Reshape your data: {hint if len(shape) < 2 else 'one sample in each row'}."
        )


def refuse_complex(dtype: np.dtype[Any], name: str = "X") -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}")


def dense_matrix(X: Matrix) -> Array:
    """`X` as a 2-D array of real numbers, copied only if its values cannot be read as they are."""
    array = as_array(X)
    if array.ndim == 0 and array.dtype.kind in "OUS":
        raise ValueError(f"X must be a 2-D matrix of numbers, not an object of type {type(X).__name__}")
    require_matrix(array.shape)
    return numbers(array)


def as_array(values: Matrix, name: str = "X") -> Array:
    """`np.asarray`, except that it reads any torch or CuPy array, and never reads through a mask."""
    if is_instance(values, "torch", "Tensor"):
        values = readable_tensor(values, name).numpy(force=True)
    elif is_instance(values, "cupy", "ndarray"):
        values = values.get()
    elif is_instance(values, "numpy.ma", "MaskedArray") and np.ma.is_masked(values):
        place = _place(np.unravel_index(values.mask.argmax(), values.shape))
        raise ValueError(f"{name} has a masked value at {place}; drop or fill the masked values first")
    return np.asarray(values)


def readable_tensor(tensor: Any, name: str = "X") -> Any:
    """`tensor`, on its own device, as plain values of a type that NumPy has."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is a sparse tensor; pass a dense tensor or a SciPy sparse matrix")
    tensor = tensor.detach().resolve_neg()
    # NumPy has no bfloat16 or float8. Like float16, they give a float64 model.
    foreign = tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64)
    return tensor.double() if foreign else tensor


def _place(index: tuple[Any, ...]) -> str:
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))


def numbers(array: Array, name: str = "X") -> Array:
    """`array` with a real dtype that the native module reads."""
    dtype = array.dtype
    if dtype.kind in "fiub":
        return array if dtype.itemsize <= 8 else array.astype(np.float64)
    refuse_complex(dtype, name)
    if dtype.kind not in "OUST":
        raise TypeError(f"{name} has dtype {dtype}, which does not hold numbers")
    kinds = set(map(type, array.flat)) if dtype.kind == "O" else {str}
    if any(issubclass(kind, str | bytes) for kind in kinds):
        _refuse_text(array, name)
    if dtype.kind == "O":
        _refuse_objects(array, name, {kind for kind in kinds if not _converts_to_float(kind)})
    return array.astype(np.float64)


def _converts_to_float(kind: type) -> bool:
    # NumPy would read a date as a count of days, and drop an imaginary part. None becomes NaN.
    misread = issubclass(kind, np.datetime64 | np.timedelta64 | np.complexfloating)
    return not misread and (kind is NoneType or hasattr(kind, "__float__") or hasattr(kind, "__index__"))


def _refuse_objects(array: Array, name: str, kinds: set[type]) -> None:
    if kinds:
        index, value = next(cell for cell in np.ndenumerate(array) if type(cell[1]) in kinds)
        # scikit-learn's checks match "argument must be .* string.* number".
        raise TypeError(
            f"{name} holds {value!r:.60} at {_place(index)}; "
            "the argument must be free of strings, dates and all else that is not a real number"
        )


def _refuse_text(array: Array, name: str) -> None:
    # NumPy would read "1.5" as a number, and it turns a whole list into text for one word in it.
    texts = ((index, value) for index, value in np.ndenumerate(array) if isinstance(value, str | bytes))
    first = None
    for index, value in texts:
        first = first or (index, value)
        try:
            float(value)
        except ValueError:
            first = (index, value)
            break
    if first:
        place = _place(first[0])
        raise ValueError(f"{name} holds the text {str(first[1])!r} at {place}; it must hold numbers")


def is_sparse(X: Matrix) -> bool:
    # A sparse matrix can only exist once SciPy has been imported.
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(X))


def sparse_matrix(X: Matrix) -> tuple[Any, ...]:
    """`(shape, is_csr, (indptr, indices), data)`. The arrays of CSR and CSC are shared."""
    require_matrix(X.shape)
    if X.format not in ("csr", "csc"):
        X = _compressed(X)
    index = np.int32 if X.indptr.dtype == X.indices.dtype == np.int32 else np.int64
    indices = np.require(X.indptr, index, ["C", "A"]), np.require(X.indices, index, ["C", "A"])
    return X.shape, X.format == "csr", indices, _floats(X.data)


def checked_sparse(X: Matrix, name: str) -> Matrix:
    """A dense or sparse matrix as a sparse one of floats, which SciPy's own routines can be trusted with."""
    import scipy.sparse  # type: ignore[import-untyped, unused-ignore]

    if not is_sparse(X):
        return scipy.sparse.csr_array(_floats(as_array(X, name)))
    shape, is_csr, (indptr, indices), data = sparse_matrix(X)
    kind = scipy.sparse.csr_array if is_csr else scipy.sparse.csc_array
    return _with_checked_indices(kind((data, indices, indptr), shape))


def _compressed(X: Matrix) -> Matrix:
    # SciPy's conversions trust the index arrays, and add repeated entries in the values' own type.
    if X.format == "bsr":
        X = _with_checked_indices(X.copy())
    elif X.format == "coo":
        X = type(X)((_floats(X.data), (X.row, X.col)), X.shape)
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
    values = numbers(values)
    return np.require(values, np.float32 if values.dtype == np.float32 else np.float64, ["C", "A"])

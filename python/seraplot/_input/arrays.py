"""Arrays, tensors and nested lists in the forms that the native module reads in place."""

import sys
from collections.abc import Collection, Mapping, Sequence
from numbers import Number
from types import NoneType
from typing import Any

import numpy as np

from .._data import Data
from .._loaded import is_instance, is_subclass
from .._types import Array, Matrix
from .half import bfloat16_cells, stand_in_dtype
from .refusals import NotAMatrixError, unreadable
from .sources import files_check
from .threads import computed

ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def read(X: Matrix) -> Data:
    array = dense_matrix(X)
    # The frames of other libraries, such as Modin, give their values as an array and have these labels.
    columns = getattr(X, "columns", None)
    has_labels = isinstance(columns, Collection) and len(columns) == array.shape[1]
    return Data(array, array.shape, list(X.columns) if has_labels else None)


def require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise NotAMatrixError(tuple(shape))


def refuse_complex(dtype: np.dtype[Any], name: str = "X") -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}")


def dense_matrix(X: Matrix) -> Array:
    """`X` as a 2-D array for the native module, copied only if its values cannot be read as they are."""
    is_foreign_tensor = is_instance(X, "torch", "Tensor") and stand_in_dtype(X) is not None
    array = plain_tensor(X).cpu() if is_foreign_tensor else masked_as_nan(X)
    require_matrix(array.shape)
    stand_in = stand_in_dtype(array)
    return numbers(array) if stand_in is None else bfloat16_cells(array, stand_in)


def masked_as_nan(X: Matrix) -> Array:
    array = _with_mask(X, "X")
    values, mask = np.asarray(array), _mask(array)
    if mask is None:
        return values
    # What lies under a mask need not be a number.
    return np.where(mask, np.nan, values if values.dtype.kind == "O" else numbers(values))


def as_array(values: Matrix, name: str = "X") -> Array:
    """`np.asarray`, except that it never reads through a mask, and refuses at once what is not an array."""
    array = _with_mask(values, name)
    if (mask := _mask(array)) is not None:
        place = _place(np.unravel_index(mask.argmax(), mask.shape))
        raise ValueError(f"{name} has a masked value at {place}; drop or fill the masked values first")
    return np.asarray(array)


def _mask(array: Array) -> Array | None:
    """Its mask, if that hides a cell. Not only NumPy's masked arrays have one: so do astropy's."""
    mask = getattr(array, "mask", None)
    return mask if isinstance(mask, np.ndarray) and mask.dtype == bool and mask.any() else None


def _with_mask(values: Matrix, name: str) -> Array:
    if isinstance(values, np.ndarray):
        return values
    if is_instance(values, "torch", "Tensor"):
        # It moves first, because not every device has every type.
        tensor = plain_tensor(values, name).cpu()
        values = (tensor if stand_in_dtype(tensor) is None else tensor.float()).numpy(force=True)
    elif is_instance(values, "cupy", "ndarray"):
        values = values.get()
    elif is_instance(values, "pyarrow", "ChunkedArray"):
        # Its own conversion turns a null of a dictionary column into one of the values.
        values = values.combine_chunks().to_numpy(zero_copy_only=False)
    elif isinstance(values, Mapping | str | bytes) or is_instance(values, "anndata", "AnnData"):
        # Some of these have `__array__`, only to raise in it.
        raise unreadable(values, name)
    elif isinstance(values, Number | memoryview) or any(hasattr(values, way) for way in ARRAY_PROTOCOLS):
        check = files_check(values)
        values = np.asanyarray(computed(values))
        check()
    elif isinstance(values, Sequence):
        return _stacked(values, name)
    elif hasattr(values, "__dlpack__"):
        return np.from_dlpack(values)
    else:
        try:
            values = memoryview(values)
        except TypeError:
            # NumPy would walk through anything that has a length, which can take minutes.
            raise unreadable(values, name) from None
    array: Array = np.asanyarray(values)
    return array


def _stacked(items: Sequence[Any], name: str) -> Array:
    """The items as one array. NumPy would drop their masks, and walk through those that are not arrays."""
    plain = (list, tuple, Number, np.generic, str, bytes)
    unusual = {
        kind for kind in set(map(type, items)) if kind is not np.ndarray and not issubclass(kind, plain)
    }
    if not any(hasattr(kind, "__len__") for kind in unusual):
        return np.asarray(items)
    arrays = [_with_mask(item, name) if type(item) in unusual else np.asarray(item) for item in items]
    masks = [np.broadcast_to(getattr(array, "mask", False), array.shape) for array in arrays]
    return np.ma.MaskedArray(np.asarray([np.asarray(array) for array in arrays]), masks)


def plain_tensor(tensor: Any, name: str = "X") -> Any:
    """`tensor`, on its own device, as strided values without a gradient."""
    if is_instance(tensor, "torch.masked", "MaskedTensor"):
        values = f"{name}.get_data()" + ("" if tensor.dtype.is_floating_point else ".double()")
        raise TypeError(
            f"{name} is a MaskedTensor; pass {values}.where({name}.get_mask(), torch.nan), "
            "which has NaN in the gaps"
        )
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor; pass torch.stack({name}.unbind())")
    if tensor.is_quantized:
        raise TypeError(f"{name} is a quantized tensor; pass {name}.dequantize()")
    if tensor.is_mkldnn:
        raise TypeError(f"{name} is an MKL-DNN tensor; pass {name}.to_dense()")
    if tensor.layout != sys.modules["torch"].strided:
        raise TypeError(f"{name} is a sparse tensor; pass {name}.to_dense() or a SciPy sparse matrix")
    return tensor.detach().resolve_neg()


def _place(index: tuple[Any, ...]) -> str:
    axes = ("matrix", "row", "column") if len(index) == 3 else ("row", "column")
    return ", ".join(f"{axis} {i}" for axis, i in zip(axes, index, strict=False))


def numbers(array: Array, name: str = "X") -> Array:
    """`array` with a real dtype that the native module reads."""
    dtype = array.dtype
    if dtype.type.__module__ == "ml_dtypes" and np.can_cast(dtype, np.float32):
        return array.astype(np.float32)
    if dtype.kind in "fiub":
        return array if dtype.itemsize <= 8 else array.astype(np.float64)
    refuse_complex(dtype, name)
    if dtype.kind not in "OUST":
        raise TypeError(f"{name} has dtype {dtype}, which does not hold numbers")
    kinds = set(map(type, array.flat)) if dtype.kind == "O" else {str}
    if any(issubclass(kind, str | bytes) for kind in kinds):
        _refuse_text(array, name)
    if nulls := {kind for kind in kinds if is_subclass(kind, "pandas.api.typing.NAType")}:
        # The rows of a frame with nullable columns hold it.
        is_null = np.fromiter((type(cell) in nulls for cell in array.flat), bool, array.size)
        array, kinds = np.where(is_null.reshape(array.shape), np.nan, array), kinds - nulls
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

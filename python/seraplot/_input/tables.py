"""What the readers of tables, and of columns of vectors, have in common."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import _native
from .._data import Data
from .._types import Array
from . import read

NARROW_EPSILONS = {code: float(np.finfo(code).eps) for code in "ef"}


def not_numbers(label: object, dtype: object) -> ValueError:
    return ValueError(
        f"column {label!r} of X has type {dtype}; it must hold numbers. Drop or encode it, "
        "or pass it alone if it holds a vector for each row"
    )


def ragged(row: int, length: int | None, width: int | None) -> ValueError:
    if length is None:
        return ValueError(f"row {row} of X is missing or is not a vector; drop or fill it")
    return ValueError(
        f"X has an inhomogeneous shape: row {row} has {length} values, and the first has {width}"
    )


def is_stored_index(name: str) -> bool:
    """Whether this is the name under which pandas writes an unnamed index to Arrow and Parquet."""
    return name == "__null_dask_index__" or re.fullmatch(r"__index_level_\d+__", name) is not None


def float_type(dtypes: Iterable[Any]) -> type[np.floating[Any]]:
    """The type of one array for columns of these NumPy types."""
    codes = {getattr(dtype, "char", None) for dtype in dtypes}
    return np.float16 if codes == {"e"} else np.float32 if codes <= {"e", "f"} else np.float64


def column_epsilons(dtypes: Iterable[Any]) -> Array | None:
    """`Data.column_epsilons` for columns of these NumPy types."""
    epsilons = np.array(list(map(narrow_epsilon, dtypes)))
    return epsilons if epsilons.any() and (epsilons != NARROW_EPSILONS["f"]).any() else None


def narrow_epsilon(dtype: Any) -> float:
    """The eps of a narrow float, and 0 for all other types, which count as exact."""
    return NARROW_EPSILONS.get(getattr(dtype, "char", "d"), 0.0)


def read_chunks(chunks: list[Array]) -> Data:
    """The matrix whose rows are those of `chunks`, in place."""
    if len(chunks) == 1:
        return read(chunks[0])
    # Integers become floats in a chunk that has a null.
    dtype = np.result_type(*{chunk.dtype for chunk in chunks})
    rows = _native.ChunkedRows([np.ascontiguousarray(chunk, dtype) for chunk in chunks])
    return Data(rows, (sum(map(len, chunks)), chunks[0].shape[1]))


def regrouped(chunks: Iterable[Array], height: int) -> Iterator[Array]:
    """The same rows in blocks: chunks far below `height` rows are joined, and the others stay in place."""
    pending: list[Array] = []
    rows = 0
    for chunk in chunks:
        if len(chunk) >= height // 4 and pending:
            yield np.concatenate(pending)
            pending, rows = [], 0
        pending.append(chunk)
        rows += len(chunk)
        if rows >= height or len(chunk) >= height // 4:
            yield np.concatenate(pending) if len(pending) > 1 else chunk
            pending, rows = [], 0
    if pending:
        yield np.concatenate(pending)

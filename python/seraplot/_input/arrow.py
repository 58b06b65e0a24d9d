"""Arrow tables and columns of vectors. A null becomes NaN, which the native pass reports."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from .._data import Data
from .._types import Array, Matrix
from . import read
from .tables import column_epsilons, float_type, is_stored_index, not_numbers, ragged, read_chunks

NARROW_FLOATS = {pa.float16().id: np.dtype(np.float16), pa.float32().id: np.dtype(np.float32)}


def read_table(X: Matrix) -> Data:
    table = X.select(feature_positions(X.schema))
    if is_one_vector_column(table.schema):
        return read_column(table.column(0))
    return read(table_values(table), table.schema.names).typed(epsilons(table.schema))


def read_column(X: Matrix) -> Data:
    if types.is_struct(X.type):
        return read_table(pa.table(X.flatten(), names=[field.name for field in X.type]))
    if not _is_vector(X.type):
        return read(X.to_numpy(zero_copy_only=False))
    width, start = vector_width(X), 0
    if types.is_fixed_size_list(X.type) and not X.null_count:
        # Checking each chunk takes as long as fitting a thousand short vectors.
        _require_numbers(X.type.value_field.name, X.type.value_type)
        if parts := _chunks(pc.list_flatten(X)):
            return read_chunks([_numbers(part).reshape(-1, width) for part in parts])
    chunks = []
    for chunk in _chunks(X) or [pa.nulls(0, X.type)]:
        chunks.append(vectors(chunk, width, start))
        start += len(chunk)
    return read_chunks(chunks)


def feature_positions(schema: Any) -> list[int]:
    """The columns that are data: all but those in which pandas has stored its index."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [i for i, name in enumerate(schema.names) if name not in index and not is_stored_index(name)]


def is_one_vector_column(schema: Any) -> bool:
    return len(schema) == 1 and _is_vector(schema.types[0])


def table_values(table: Any) -> Array:
    dtypes = (NARROW_FLOATS.get(_value_type(kind).id) for kind in table.schema.types)
    values = np.empty(table.shape, float_type(dtypes), order="F")
    for target, name, column in zip(values.T, table.schema.names, table.columns, strict=True):
        _require_numbers(name, column.type)
        start = 0
        for chunk in _chunks(column):
            target[start : start + len(chunk)] = _numbers(chunk)
            start += len(chunk)
    return values


def epsilons(schema: Any) -> Array | None:
    return column_epsilons(NARROW_FLOATS.get(_value_type(kind).id) for kind in schema.types)


def vector_width(column: Any) -> int:
    """The length that the column's type gives its vectors, or else that of the first."""
    kind = getattr(column.type, "storage_type", column.type)
    if types.is_fixed_size_list(kind):
        return int(kind.list_size)
    return next((len(row) for row in column if row.is_valid), 0)


def vectors(chunk: Any, width: int, first_row: int) -> Array:
    """One chunk of a column of vectors as a matrix, in place if NumPy has its type."""
    chunk = getattr(chunk, "storage", chunk)
    _require_numbers(chunk.type.value_field.name, chunk.type.value_type)
    if chunk.null_count or getattr(chunk.type, "list_size", None) != width:
        lengths = pc.list_value_length(chunk)
        wrong = np.flatnonzero(lengths.to_numpy(zero_copy_only=False) != width)
        if len(wrong):
            raise ragged(first_row + wrong[0], lengths[wrong[0]].as_py(), width)
    return _numbers(chunk.flatten()).reshape(len(chunk), width)


def _is_vector(kind: Any) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        # A permutation would put the stored values in another order than the tensor's.
        return list(kind.permutation or ()) == sorted(kind.permutation or ())
    return isinstance(kind, pa.FixedSizeListType | pa.ListType | pa.LargeListType)


def _chunks(column: Any) -> list[Any]:
    return [chunk for chunk in getattr(column, "chunks", [column]) if len(chunk)]


def _value_type(kind: Any) -> Any:
    return kind.value_type if types.is_dictionary(kind) or types.is_run_end_encoded(kind) else kind


def _require_numbers(name: str, kind: Any) -> None:
    tests = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null
    if not any(test(_value_type(kind)) for test in tests):
        raise not_numbers(name, kind)


def _numbers(chunk: Any) -> Array:
    if isinstance(chunk, pa.DictionaryArray):
        chunk = chunk.dictionary_decode()
    elif isinstance(chunk, pa.RunEndEncodedArray):
        chunk = pc.run_end_decode(chunk)
    if not isinstance(chunk, pa.FloatingPointArray | pa.IntegerArray):
        # NumPy would get these as Python objects.
        chunk = chunk.cast("float64", safe=False)
    values: Array = chunk.to_numpy(zero_copy_only=False)
    return values

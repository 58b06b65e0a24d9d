"""Parquet files and Arrow data sets, decoded a batch at a time in each pass."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from .._data import Data
from .._types import Array, Matrix
from . import arrow, blocks
from .tables import regrouped

# Gives the named columns in order, in record batches of at most so many rows.
Batches = Callable[[list[str], int], Iterator[Any]]
# Without a buffer of its own, the reader holds a column of a whole row group.
BUFFER_BYTES = 1 << 20


def read_file(X: Matrix) -> Data:
    return _read(X.schema_arrow, X.metadata.num_rows, lambda names, rows: X.iter_batches(rows, columns=names))


def read_dataset(X: Matrix) -> Data:
    options: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0}
    if isinstance(getattr(X, "format", None), ds.ParquetFileFormat):
        options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=BUFFER_BYTES, pre_buffer=False
        )

    def batches(names: list[str], rows: int) -> Iterator[Any]:
        yield from X.to_batches(columns=names, batch_size=rows, **options)

    return _read(X.schema, X.count_rows(), batches)


def _read(schema: Any, n: int, batches: Batches) -> Data:
    schema = pa.schema([schema.field(position) for position in arrow.feature_positions(schema)])
    holds_vectors = arrow.is_one_vector_column(schema)
    if n == 0:
        return arrow.read_table(schema.empty_table())
    if holds_vectors:
        first = next(batch for batch in batches(schema.names, 1) if len(batch)).column(0)
        sample = arrow.vectors(first, arrow.vector_width(first), 0)
    else:
        sample = arrow.table_values(schema.empty_table())
    p = sample.shape[1]

    def decoded(height: int) -> Iterator[Array]:
        start = 0
        for batch in batches(schema.names, height):
            yield arrow.vectors(batch.column(0), p, start) if holds_vectors else arrow.table_values(batch)
            start += len(batch)

    rows = blocks.Rows((n, p), sample.dtype, lambda height: regrouped(decoded(height), height))
    return blocks.FileData(rows, None if holds_vectors else schema.names)

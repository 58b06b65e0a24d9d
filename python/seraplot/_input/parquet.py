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
# Without a buffer of its own, the reader holds a row group's stored bytes beside its values.
BUFFER_BYTES = 1 << 20
# The row groups of one scan are decoded side by side.
BATCHES_IN_A_SCAN = 2


def read_file(X: Matrix) -> Data:
    def batches(names: list[str], rows: int) -> Iterator[Any]:
        # By default the reader keeps the bytes of all the row groups that it is asked for.
        for group in range(X.num_row_groups):
            yield from X.iter_batches(rows, [group], names)

    return _read(X.schema_arrow, X.metadata.num_rows, batches)


def read_dataset(X: Matrix) -> Data:
    """A threaded scan runs ahead of a slower pass without limit, so each covers only a few row groups."""
    options: dict[str, Any] = {}
    if isinstance(getattr(X, "format", None), ds.ParquetFileFormat):
        options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=BUFFER_BYTES, pre_buffer=False
        )

    try:
        fragments = list(X.get_fragments())
    except ValueError:
        # A filtered data set shows none.
        fragments = None
    schema = _widened(X.schema, fragments or [])

    def batches(names: list[str], rows: int) -> Iterator[Any]:
        if fragments is None:
            # A serial scan waits, but runs to its end when it is dropped.
            serial = {"use_threads": False, "batch_readahead": 1, "fragment_readahead": 0}
            yield from X.to_batches(columns=names, batch_size=rows, **serial, **options)
            return
        for fragment in fragments:
            for part in _parts(fragment, BATCHES_IN_A_SCAN * rows):
                yield from part.to_batches(schema=schema, columns=names, batch_size=rows, **options)

    return _read(schema, X.count_rows(), batches)


def _widened(schema: Any, fragments: list[Any]) -> Any:
    """A data set has the types of its first file, where a column of floats may hold only whole numbers."""
    whole = {field.name: position for position, field in enumerate(schema) if pa.types.is_integer(field.type)}
    for physical in (fragment.physical_schema for fragment in fragments if whole):
        for field in physical:
            if field.name in whole and pa.types.is_floating(field.type):
                schema = schema.set(whole.pop(field.name), field.with_type(pa.float64()))
    return schema


def _parts(fragment: Any, most_rows: int) -> Iterator[Any]:
    """Runs of the fragment's row groups, each with at most so many rows or with only one group."""
    if not isinstance(fragment, ds.ParquetFileFragment):
        yield fragment
        return
    run: list[int] = []
    rows = 0
    for group in fragment.row_groups:
        if run and rows + group.num_rows > most_rows:
            yield fragment.subset(row_group_ids=run)
            run, rows = [], 0
        run.append(group.id)
        rows += group.num_rows
    if run:
        yield fragment.subset(row_group_ids=run)


def _read(schema: Any, n: int, batches: Batches) -> Data:
    schema = pa.schema([schema.field(position) for position in arrow.feature_positions(schema)])
    holds_vectors = arrow.is_one_vector_column(schema)
    if n == 0:
        return arrow.read_table(schema.empty_table())
    if holds_vectors:
        first = pa.nulls(0, schema.types[0])
        if not arrow.vector_width(first):
            first = next(batch for batch in batches(schema.names, blocks.LEAST_ROWS) if len(batch)).column(0)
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
    return blocks.FileData(rows, None if holds_vectors else schema.names).typed(arrow.epsilons(schema))
